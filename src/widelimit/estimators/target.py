"""Everything that is fitted for one target, and how its pieces add up to error bars."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widelimit.estimators.activations import importance
from widelimit.estimators.committee import Committee, Learnt
from widelimit.estimators.conformal import Calibration, bounds
from widelimit.estimators.noise import ErrorModel
from widelimit.estimators.rows import Indices, Rows, Scaling
from widelimit.estimators.support import Support
from widelimit.runtime.arrays import Floats

_VARIANCES = ("noise_variance", "data_variance", "init_variance", "sgd_variance", "distance_variance")
COLUMNS = ("prediction", "std", "lower", "upper", *_VARIANCES)
_VALIDATION_LEVEL = 0.9
_LEAST_NOISE_SHARE = 0.2


def _noise(error: Floats, own: Floats) -> Floats:
    """An out-of-fold error holds one network's variance too, which must not be counted twice."""
    return np.maximum(error - own, _LEAST_NOISE_SHARE * error)


@dataclass(frozen=True, eq=False)
class TargetModel:
    """Takes standardised inputs, and answers in the target's own units.

    Attributes:
        left_out: How many rows a fold leaves out for each that it trains on.
        held: Which of the distinct training rows were held out.
        validation: Their out-of-fold `COLUMNS`.
    """

    scaling: Scaling
    committee: Committee
    errors: ErrorModel
    support: Support
    calibration: Calibration
    left_out: float
    held: Indices
    validation: Floats

    @classmethod
    def fit(cls, rows: Rows, scaling: Scaling, learnt: Learnt) -> Self:
        committee, held = learnt.committee, np.flatnonzero(rows.held)
        x, weights, fold = rows.x[held], rows.weights[held], rows.fold[held]
        relevance = importance(committee.neuron, committee.encoding, committee.thetas[0], rows.x)
        predictions, variances = learnt.predictions, learnt.variances
        residuals, own = rows.y[held] - predictions, variances.sum(axis=0)
        errors, error = ErrorModel.fit(x, predictions, own, residuals, weights, relevance)
        noise, distance = _noise(error, own), np.empty(len(held))
        for index in range(rows.folds):
            part, others = (
                fold == index,
                Support.fit(rows.x[rows.fold != index], committee.predict, relevance),
            )
            distance[part], _ = others(x[part], predictions[part])
        calibration = Calibration(residuals / np.sqrt(noise + own + distance), weights)
        support = Support.fit(rows.x, committee.predict, relevance)
        left_out = float(np.sum(fold == 0) / np.sum(rows.fold != 0))
        model = cls(scaling, committee, errors, support, calibration, left_out, held, np.empty(0))

        # A fold's intervals take their width from the other folds, so that its coverage is a real test.
        validation = np.empty((len(COLUMNS), len(held)))
        for index in range(rows.folds):
            part, factors = fold == index, calibration.subset(fold != index).factors(_VALIDATION_LEVEL)
            validation[:, part] = model._columns(
                factors, predictions[part], noise[part], variances[:, part], distance[part]
            )
        return replace(model, validation=validation)

    def _columns(
        self, factors: Floats, mean: Floats, noise: Floats, variances: Floats, distance: Floats
    ) -> Floats:
        init, sgd, data = variances
        inside, scale = noise + data + init + sgd, self.scaling.scale
        mean, lower, upper = self.scaling.centre + scale * np.array(
            [mean, *bounds(factors, mean, inside, distance)]
        )
        parts = np.array([noise, data, init, sgd, distance]) * scale**2
        return np.array([mean, scale * np.sqrt(inside + distance), lower, upper, *parts])

    def predict(self, x: Floats) -> Floats:
        return self.scaling.centre + self.scaling.scale * self.committee.predict(x)

    def _moments(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The prediction, the noise's variance, and the init, sgd and data variances."""
        mean, variances, own = self.committee.moments(x)
        # The errors were those of networks with fewer rows, and so with more variance from the data.
        return mean, _noise(self.errors(x, mean, own), own + self.left_out * variances[2]), variances

    def explain(self, x: Floats, factors: Floats) -> Floats:
        """The `COLUMNS`, and a last one that is 1 for rows outside the data: (columns, rows)."""
        mean, noise, variances = self._moments(x)
        distance, outside = self.support(x, mean)
        return np.vstack([self._columns(factors, mean, noise, variances, distance), outside])

    def covariance(self, x: Floats) -> Floats:
        """Between new labels at `x`; each has noise of its own."""
        mean, noise, _ = self._moments(x)
        drift = np.sqrt(self.support(x, mean)[0])
        total = self.committee.covariance(x) + self.support.correlation(x) * np.outer(drift, drift)
        total[np.diag_indices(len(x))] += noise
        return total * self.scaling.scale**2
