"""The predictor itself: the mean of a few networks, with the tangent form of the first."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.estimators.encoding import Encoding
from widelimit.estimators.link import Link
from widelimit.estimators.rows import Indices, Rows, effective_count
from widelimit.estimators.trial import NEURON, Trained
from widelimit.fluctuation.tangent import TangentForm, linearise
from widelimit.problem.data import Table
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.archive import Arrays
from widelimit.runtime.arrays import Floats, chunks

_RANK = 128
_INFLUENCES_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Committee:
    """Networks trained alike on the same rows. Inputs and results are in standardised units.

    Attributes:
        encoding: Turns inputs into the networks' columns.
        link: Turns their mean output into a prediction.
        thetas: Their weights, (members, parameters, neurons).
        training: How they were trained.
        targets: The outputs that they were trained to give, for each row.
        counts: The rows' weights, scaled to sum to the effective number of rows.
        tangent: The arrays of the first network's tangent form.
    """

    encoding: Encoding
    link: Link
    thetas: Floats
    training: SGD
    targets: Floats
    counts: Floats
    tangent: Arrays

    @classmethod
    def of(cls, trained: Trained, link: Link) -> Self:
        encoding, thetas, table, training = trained
        counts = table.weights * effective_count(table.weights) / table.count
        form = linearise(
            TrainedNetwork(thetas[0].T, NEURON), Table(table.X, table.y, counts), training, rank=_RANK
        )
        return cls(encoding, link, np.array(thetas, np.float32), training, table.y, counts, form.to_arrays())

    @cached_property
    def _form(self) -> TangentForm:
        # Only influences read the table, so it is not encoded again until they are asked for.
        blank = Table(np.zeros((1, self.encoding.columns)), [0.0])
        return TangentForm.from_arrays(
            self.tangent, Problem(Network(self.thetas.shape[2], NEURON), blank, self.training)
        )

    @property
    def _shares(self) -> Floats:
        """Members average away the initial weights and the batch order, but they share their data."""
        return np.array([1 / len(self.thetas), 1 / len(self.thetas), 1.0])

    def _output(self, encoded: Floats) -> Floats:
        return sum(outputs(NEURON, theta, encoded) for theta in self.thetas) / len(self.thetas)

    def predict(self, x: Floats) -> Floats:
        return self.link(self._output(self.encoding(x)))

    def moments(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The prediction; its init, sgd and data variances, (3, rows); and one member's total variance."""
        encoded = self.encoding(x)
        output = self._output(encoded)
        variances = np.array(self._form.variances(encoded)) * self.link.slope(output) ** 2
        return self.link(output), variances * self._shares[:, None], variances.sum(axis=0)

    def covariance(self, x: Floats) -> Floats:
        encoded = self.encoding(x)
        slope = self.link.slope(self._output(encoded))
        return self._form.joint(encoded, self._shares) * np.outer(slope, slope)

    def influential(self, x: Floats, training_x: Floats, count: int) -> tuple[Indices, Floats]:
        """The `count` training rows whose presence moves each prediction most, and by how much."""
        table = Table(self.encoding(training_x), self.targets, self.counts)
        form = replace(self._form, problem=replace(self._form.problem, data=table))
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
        folds: For each fold, one network trained the same way without it.
        settings: What was chosen, for the user to read.
    """

    committee: Committee
    folds: list[Committee]
    settings: dict[str, float]

    def held_out(self, rows: Rows) -> tuple[Floats, Floats]:
        """The out-of-fold predictions, and their init, sgd and data variances."""
        fold, x = rows.fold[rows.held], rows.x[rows.held]
        predictions, variances = np.empty(len(x)), np.empty((3, len(x)))
        for index, committee in enumerate(self.folds):
            predictions[fold == index], variances[:, fold == index], _ = committee.moments(x[fold == index])
        return predictions, variances
