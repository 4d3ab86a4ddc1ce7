"""The predictor itself: the mean of a few networks, with the tangent form of the first."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.estimators.activations import NEURONS
from widelimit.estimators.encoding import Encoding
from widelimit.estimators.link import Link
from widelimit.estimators.rows import Indices, Rows, effective_count, spaced
from widelimit.estimators.trial import Trained
from widelimit.fluctuation.tangent import TangentForm, linearise
from widelimit.problem.data import Table
from widelimit.problem.neurons import Dense
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.archive import Arrays
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.executors import ordered_map

_RANK = 128
# Single rows act through finer modes than variances do; a low rank makes them seem several times too weak.
_INFLUENCE_RANK, _MOST_ROWS_AT_INFLUENCE_RANK = 512, 50_000
_PROBE_ROWS = 1024
_MOST_OWN_SHARE = 0.8
_TINY = 1e-30
_INFLUENCES_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Committee:
    """Networks trained alike on the same rows. Inputs and results are in standardised units.

    Attributes:
        encoding: Turns inputs into the networks' columns.
        link: Turns their mean output into a prediction.
        thetas: Their weights, (members, parameters, neurons).
        activation: Which of the `NEURONS` they are made of.
        training: How they were trained.
        targets: The outputs that they were trained to give, for each row.
        counts: The rows' weights, scaled to sum to the effective number of rows.
        tangent: The arrays of the first network's tangent form.
        levels: Factors on its init, sgd and data variances; see `Learnt.of`.
    """

    encoding: Encoding
    link: Link
    thetas: Floats
    activation: str
    training: SGD
    targets: Floats
    counts: Floats
    tangent: Arrays
    levels: Floats = field(default_factory=lambda: np.ones(3))

    @classmethod
    def of(cls, trained: Trained, link: Link) -> Self:
        encoding, thetas, table, training, activation = trained
        counts = table.weights * effective_count(table.weights) / table.count
        form = linearise(
            TrainedNetwork(thetas[0].T, NEURONS[activation]),
            Table(table.X, table.y, counts),
            training,
            rank=_RANK,
        )
        return cls(
            encoding,
            link,
            np.array(thetas, np.float32),
            activation,
            training,
            table.y,
            counts,
            form.to_arrays(),
        )

    @property
    def neuron(self) -> Dense:
        return NEURONS[self.activation]

    @cached_property
    def _form(self) -> TangentForm:
        # Variances do not read the table, so it need not be encoded again.
        blank = Table(np.zeros((1, self.encoding.columns)), [0.0])
        return TangentForm.from_arrays(
            self.tangent, Problem(Network(self.thetas.shape[2], self.neuron), blank, self.training)
        )

    @property
    def _shares(self) -> Floats:
        """Members average away the initial weights and the batch order, but they share their data."""
        return np.array([1 / len(self.thetas), 1 / len(self.thetas), 1.0])

    def _output(self, encoded: Floats) -> Floats:
        return np.mean([outputs(self.neuron, theta, encoded) for theta in self.thetas], axis=0)

    def mean_variances(self, x: Floats) -> Floats:
        """The form's own init, sgd and data variances of one member's output, averaged over rows `x`."""
        return np.mean(self._form.variances(self.encoding(x)), axis=1)

    def predict(self, x: Floats) -> Floats:
        return self.link(self._output(self.encoding(x)))

    def moments(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The prediction; its init, sgd and data variances, (3, rows); and one member's total variance."""
        encoded = self.encoding(x)
        output = self._output(encoded)
        variances = (
            np.array(self._form.variances(encoded)) * self.levels[:, None] * self.link.slope(output) ** 2
        )
        return self.link(output), variances * self._shares[:, None], variances.sum(axis=0)

    def covariance(self, x: Floats) -> Floats:
        encoded = self.encoding(x)
        slope = self.link.slope(self._output(encoded))
        seeds, _, data = self._shares * self.levels
        both, without_data = (self._form.covariance(encoded, data=wanted) for wanted in (True, False))
        return (data * both + (seeds - data) * without_data) * np.outer(slope, slope)

    def influential(self, x: Floats, training_x: Floats, count: int) -> tuple[Indices, Floats]:
        """The `count` training rows whose presence moves each prediction most, and by how much."""
        table = Table(self.encoding(training_x), self.targets, self.counts)
        rank = _INFLUENCE_RANK if len(training_x) <= _MOST_ROWS_AT_INFLUENCE_RANK else _RANK
        form = linearise(TrainedNetwork(self.thetas[0].T, self.neuron), table, self.training, rank=rank)
        rows, effects = np.empty((len(x), count), np.intp), np.empty((len(x), count))
        for part in chunks(len(x), max(_INFLUENCES_AT_ONCE // len(training_x), 16)):
            encoded = self.encoding(x[part])
            every = form.influence(encoded) * self.counts
            top = np.argpartition(-np.abs(every), count - 1, axis=1)[:, :count]
            order = np.argsort(-np.abs(np.take_along_axis(every, top, axis=1)), axis=1)
            rows[part] = np.take_along_axis(top, order, axis=1)
            slope = self.link.slope(self._output(encoded))
            effects[part] = np.take_along_axis(every, rows[part], axis=1) * slope[:, None]
        return rows, effects


@dataclass(frozen=True, eq=False)
class Learnt:
    """What a regressor hands to the shared error bars.

    Attributes:
        committee: The predictor, trained on all rows.
        predictions: For each held-out row, that of one network trained the same way without its fold.
        variances: That network's init, sgd and data variances, (3, held-out rows).
        settings: What was chosen, for the user to read.
    """

    committee: Committee
    predictions: Floats
    variances: Floats
    settings: dict[str, float | str]

    @classmethod
    def of(
        cls,
        rows: Rows,
        link: Link,
        final: Trained,
        folds: list[Trained],
        twin: Trained,
        settings: dict[str, float | str],
    ) -> Self:
        """Linearise the networks. `twin` is the first fold's network, trained again from another seed.

        A tangent form small enough for fast prediction tells where the variance is large, but can miss its
        level manyfold. So real networks set the level: the twins differ by their seeds alone, and the
        folds' networks are a jackknife.
        """
        committee, *others = ordered_map(partial(Committee.of, link=link), [final, *folds])
        fold, x = rows.fold[rows.held], rows.x[rows.held]
        predictions, variances = np.empty(len(x)), np.empty((3, len(x)))
        for index, other in enumerate(others):
            predictions[fold == index], variances[:, fold == index], _ = other.moments(x[fold == index])

        twins, probes = [folds[0], twin], rows.x[spaced(len(rows), _PROBE_ROWS)]
        unseen = x[fold == 0][spaced(int(np.sum(fold == 0)), _PROBE_ROWS)]
        seeds = _spread(twins, unseen) / (others[0].mean_variances(unseen)[:2].sum() + _TINY)
        jackknife, left_out = _spread(folds, probes), np.mean(rows.fold == 0)
        data = max(jackknife - _spread(twins, probes), 0.05 * jackknife) * (1 - left_out) ** 2 / left_out
        levels = np.array([seeds, seeds, data / (committee.mean_variances(probes)[2] + _TINY)])

        # The jackknife overstates, most of all where rows are interpolated; no part exceeds the whole error.
        weights, squares = rows.weights[rows.held], (rows.y[rows.held] - predictions) ** 2
        parts = levels * (variances @ weights)
        room = max(_MOST_OWN_SHARE * (squares @ weights) - parts[:2].sum(), 0.1 * parts[2])
        levels[2] *= min(1, room / (parts[2] + _TINY))
        committee = replace(committee, levels=levels)
        return cls(committee, predictions, variances * levels[:, None], settings)


def _spread(groups: list[Trained], x: Floats) -> float:
    """The variance between all these networks' outputs, averaged over rows `x`."""
    values = np.vstack([group.outputs(x) for group in groups])
    return float(np.var(values, axis=0, ddof=1).mean())
