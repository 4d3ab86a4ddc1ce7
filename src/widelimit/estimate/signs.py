"""Signs that an output is unstable, none of which repeats the noise of the runs' own differences.

The main ones are leverages, which are the variances of a linearised model: training pins an output down only
where similar rows pull on it. They are the covariates of a regression for the logarithm of the variance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import expit, softmax

from widelimit.runtime.arrays import Floats, evenly, ratio

NEURON_RUNS = 4  # So many runs lend their neurons.
_DIRECTIONS, _ANCHORS, _NEIGHBOURS = 12, 256, 4
_RIDGE = 0.03  # In mean squares of a feature.
_FLOOR = 0.3  # Added before a logarithm, as a share of the mean, to a distance that can be 0.

# The prior slopes, fitted to real runs of many recipes. Beside the theory, the other signs' are 0.
SLOPES = {"size": 0.0, "square": 0.0, "curvature": 0.33, "isolation": 0.1, "neurons": 0.42, "theory": 1.0}


class Rows(NamedTuple):
    """What runs tell of some rows.

    Attributes:
        values: Outputs or centred logits, (runs, iterates, rows, outputs).
        neurons: Some hidden neurons of a few runs, side by side: (rows, neurons).
        theory: The tangent theory's variance, (rows, outputs).
    """

    values: Floats
    neurons: Floats | None = None
    theory: Floats | None = None

    def take(self, rows: slice | Floats) -> "Rows":
        """Some of the rows, in float64."""
        rest = (None if each is None else each[rows] for each in self[1:])
        return Rows(self.values[:, :, rows].astype(np.float64), *rest)

    @property
    def mean(self) -> Floats:
        return self.values[:, 0].mean(axis=0)


def principal_directions(centred: Floats, count: int) -> Floats:
    """Orthonormal columns that span about the leading directions, by subspace iteration."""
    if centred.shape[1] <= count:
        return np.eye(centred.shape[1])
    directions = np.random.default_rng(0).standard_normal((centred.shape[1], count), centred.dtype.type)
    for _ in range(2):
        directions = np.linalg.qr(centred.T @ (centred @ directions))[0]
    return directions


class Leverage(NamedTuple):
    """How unlike some reference rows a row's neurons are.

    Where runs learnt the same function, their neurons predict each other. Side by side, their leverage also
    counts what they do not share, so each neuron is a sample of how the runs differ.
    """

    centre: Floats
    whitening: Floats
    own: bool  # Whether the rows that will be asked about are the reference rows.

    @classmethod
    def of(cls, neurons: Floats, *, own: bool) -> Self:
        centre = neurons.mean(axis=0)
        # Runs' neurons have their own scales, and a linear probe's are raw columns with their own units.
        spread = neurons.std(axis=0)
        scale = ratio(np.ones_like(spread), spread).astype(np.float32)
        centred = (neurons - centre).astype(np.float32) * scale
        gram = (centred.T @ centred).astype(np.float64)
        gram[np.diag_indices_from(gram)] += _RIDGE * np.trace(gram) / len(gram) + 1e-30
        root = cholesky(gram, check_finite=False)
        return cls(centre, (scale[:, None] * dtrtri(root)[0]).astype(np.float32), own)

    def at(self, neurons: Floats) -> Floats:
        whitened = (neurons - self.centre) @ self.whitening
        found = np.einsum("nd,nd->n", whitened, whitened).astype(np.float64)
        return found / np.maximum(1 - found, 1e-3) if self.own else found


def _products(features: Floats) -> Floats:
    return (features[:, :, None] * features[:, None]).reshape(len(features), -1)


@dataclass(frozen=True, eq=False)
class Signs:
    """The signs' definitions, which some reference rows fix.

    Attributes:
        classifies: Whether the outputs are logits. Otherwise each output has its own units.
        centre: Of each output over the rows.
        scale: The outputs' standard deviation over the rows.
        directions: Map the standardised outputs to a few coordinates.
        precisions: For each output, that of a linear model on the coordinates, under the loss's curvature.
        anchors: The coordinates of some rows.
        leverage: That of the neurons, if there are any.
    """

    classifies: bool
    centre: Floats
    scale: Floats
    directions: Floats
    precisions: Floats
    anchors: Floats
    leverage: Leverage | None

    @classmethod
    def of(cls, mean: Floats, leverage: Leverage | None, *, classifies: bool) -> Self:
        """From the runs' mean outputs (rows, outputs)."""
        variances = mean.var(axis=0)
        scale = np.sqrt(variances.mean() + 0 * variances if classifies else variances)
        standard = ratio(mean - mean.mean(axis=0), scale)
        directions = principal_directions(standard, _DIRECTIONS)
        directions = directions / (np.sqrt(np.square(standard @ directions).sum(axis=1).mean()) or 1)
        features = np.c_[np.ones(len(mean)), standard @ directions]
        curvatures = np.ones((len(mean), 1))
        if classifies:
            chances = softmax(mean, axis=1) if mean.shape[1] > 1 else expit(mean)
            curvatures = chances * (1 - chances) + 1e-30
        size = features.shape[1]
        hessians = (
            (curvatures.T @ _products(features)).reshape(-1, size, size) / curvatures.mean() / len(mean)
        )
        precisions = np.linalg.inv(hessians + 2 * _RIDGE / size * np.eye(size)).reshape(-1, size**2)
        anchors = features[evenly(len(mean), _ANCHORS), 1:].astype(np.float32)
        return cls(classifies, mean.mean(axis=0), scale, directions, precisions, anchors, leverage)

    def coordinates(self, mean: Floats) -> Floats:
        """A constant and the leading directions of the outputs: (rows, 1 + directions)."""
        return np.c_[np.ones(len(mean)), ratio(mean - self.centre, self.scale) @ self.directions]

    def _isolation(self, coordinates: Floats) -> Floats:
        """The mean squared distance to the nearest anchors, among which a row may itself be."""
        near, own = min(_NEIGHBOURS + 1, len(self.anchors)), coordinates.astype(np.float32)
        squares = own @ (-2 * self.anchors.T) + np.square(self.anchors).sum(axis=1)
        squares.sort(axis=1)
        return np.maximum(squares[:, min(1, near - 1) : near].mean(axis=1) + np.square(own).sum(axis=1), 0)

    def at(self, rows: Rows) -> dict[str, Floats]:
        """Each sign, in an array that broadcasts to (rows, outputs)."""
        mean = rows.mean
        features, count = self.coordinates(mean), mean.shape[1]
        size = np.clip(ratio(mean - (0 if self.classifies else self.centre), self.scale), -4, 4)
        leverages = _products(features) @ self.precisions.T
        if self.classifies and count > 1:  # Centring mixes the logits' variances.
            leverages = leverages * (1 - 2 / count) + leverages.mean(axis=1, keepdims=True) / count
        signs = {
            "size": size,
            "square": size**2,
            "curvature": np.log(leverages),
        }
        if self.leverage is not None and rows.neurons is not None:
            signs["neurons"] = np.log(self.leverage.at(rows.neurons)[:, None] + 1e-4)
        if rows.theory is not None:
            signs["theory"] = np.log(rows.theory + 1e-200)
        elif "neurons" not in signs or count > 2:  # Beside neurons, the distance in one output adds nothing.
            signs["isolation"] = np.log(self._isolation(features[:, 1:])[:, None] + self._floor)
        return signs

    @cached_property
    def _floor(self) -> float:
        return _FLOOR * float(self._isolation(self.anchors).mean()) + 1e-6
