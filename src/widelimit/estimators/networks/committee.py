"""The predictor itself: the mean of a few networks, and how far it would move on retraining."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widelimit.estimators.networks.layers import ACTIVATIONS, Networks
from widelimit.estimators.networks.link import Link
from widelimit.estimators.networks.variances import LastLayer
from widelimit.runtime.arrays import Floats

_SHORTEST_SECANT = 1e-6  # Over less, rounding changes a secant by more than the curvature does.


class OutputMoments(NamedTuple):
    """A predictor's law at some rows. With classes, each array has a last axis for their centred logits.

    Attributes:
        prediction: (rows,).
        variances: Its init, sgd and data variances, (3, rows).
        member: The total variance of one member, (rows,).
    """

    prediction: Floats
    variances: Floats
    member: Floats


@dataclass(frozen=True, eq=False)
class Predictor:
    """link(networks(x)) + x·slopes. Inputs and results are in standardised units.

    Attributes:
        slopes: The linear part, which carries a trend past the rows; `None` for classes.
    """

    networks: Networks
    link: Link
    slopes: Floats | None

    def linear(self, x: Floats) -> Floats:
        """The linear part, as a column."""
        return np.zeros((len(x), 1)) if self.slopes is None else (x @ self.slopes)[:, None]

    def outputs(self, x: Floats) -> Floats:
        """The predictions as a column, or the logits: (rows, outputs)."""
        return self.link(self.networks(x)) + self.linear(x)

    def predict(self, x: Floats) -> Floats:
        """The predictions, (rows,), or logits, (rows, classes)."""
        return _shaped(self.outputs(x))


@dataclass(frozen=True, eq=False)
class Committee(Predictor):
    """A predictor whose networks were trained alike on the same rows.

    Attributes:
        last_layer: That of the first member, which tells where the variances are large.
        levels: The factors that give one member's init, sgd and data variances, (3, outputs).
    """

    last_layer: LastLayer
    levels: Floats

    @property
    def shares(self) -> Floats:
        """Members average away the initial weights and the batch order, but they share their data."""
        return np.array([1 / self.networks.members, 1 / self.networks.members, 1.0])

    def moments(self, x: Floats) -> OutputMoments:
        """The predictions and their variances, from one pass."""
        networks = self.networks
        outputs, shapes = np.empty((len(x), len(networks.intercept))), np.empty((3, len(x)))
        for part in networks.blocks(len(x)):
            features = networks.features(x[part])
            outputs[part] = networks.read_out(features)
            shapes[:, part] = self.last_layer.shapes(features[:, : networks.width])
        variances = shapes[:, :, None] * self.levels[:, None] * self.link.slope(outputs) ** 2
        prediction, shared = self.link(outputs) + self.linear(x), variances * self.shares[:, None, None]
        return OutputMoments(_shaped(prediction), _shaped(shared), _shaped(variances.sum(axis=0)))

    def covariance(self, x: Floats) -> Floats:
        """Between a regression's predictions, over seeds and samples: (rows, rows)."""
        features = self.networks.features(x)
        weights = (self.shares * self.levels[:, 0]) @ self.last_layer.filters
        factor = self.last_layer.coordinates(features[:, : self.networks.width]) * np.sqrt(weights)
        factor *= self.link.slope(self.networks.read_out(features))
        return factor @ factor.T

    def contributions(self, x: Floats, reference: Floats) -> Floats:
        """Each input's part of `predict(x) − predict(reference)`, for paired rows: (rows, inputs[, classes]).

        This is the backward pass with secants in place of slopes, so the parts add up exactly.
        """
        networks, activation = self.networks, ACTIVATIONS[self.networks.activation]
        parts = np.empty((*x.shape, len(networks.intercept)))
        for part in networks.blocks(len(x)):
            columns, origin = networks.encoding(x[part]), networks.encoding(reference[part])
            z, start = networks.preactivations(columns), networks.preactivations(origin)
            before, stride = activation(start), _at_least(z - start, _SHORTEST_SECANT)
            secants = (activation(start + stride) - before) / stride
            first = networks.read_out(before)
            rise = _at_least(
                secants * (z - start) @ networks.amplitudes / len(networks.biases), _SHORTEST_SECANT
            )
            gains = (self.link(first + rise) - self.link(first)) / rise / len(networks.biases)
            for output, amplitudes in enumerate(networks.amplitudes.T):
                moves = networks.hidden @ (secants * amplitudes).T.astype(np.float32) * (columns - origin).T
                parts[part, :, output] = (networks.encoding.by_input(moves) * gains[:, output]).T
        return _shaped(parts if self.slopes is None else parts + ((x - reference) * self.slopes)[..., None])


def _shaped(array: Floats) -> Floats:
    """Drop the last axis, which is the outputs', unless they are classes."""
    return array if array.shape[-1] > 1 else array[..., 0]


def _at_least(strides: Floats, least: float) -> Floats:
    return np.copysign(np.maximum(np.abs(strides), least), strides)
