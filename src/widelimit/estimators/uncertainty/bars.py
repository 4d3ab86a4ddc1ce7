"""A regressor's fitted error bars: from the networks' answers at some rows to the laws of their labels."""

from dataclasses import dataclass, replace

import numpy as np

from widelimit.estimators.networks.committee import OutputMoments
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.distribution import Distribution
from widelimit.estimators.uncertainty.familiar import FamiliarErrors
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.support import Support
from widelimit.estimators.uncertainty.widening import Widening
from widelimit.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """Takes standardised inputs `x`, the networks' answers there, and the user's columns `values`.

    Attributes:
        subject: What a new subject adds, if known ones can be told from it.
        later: What a later time adds, if the rows drift.
    """

    bounds: Bounds
    familiar: FamiliarErrors
    support: Support
    dependence: Dependence
    subject: Widening | None
    later: Widening | None

    def mean(self, x: Floats, prediction: Floats, values: Floats | None = None) -> Floats:
        """The mean of `distribution`, at less cost."""
        prediction = prediction.astype(np.float64)
        if np.isfinite(self.bounds.scaled).any():
            prediction = self.bounds.confine(prediction, np.sqrt(self.support(x, prediction)[0]))
        return self.bounds.restore(prediction)

    def distribution(self, x: Floats, moments: OutputMoments, values: Floats) -> Distribution:
        prediction = moments.prediction.astype(np.float64)
        distance, outside = self.support(x, prediction)
        law = self.familiar.law(self.bounds, x, self.bounds.confine(prediction, np.sqrt(distance)), moments)
        added = np.zeros((len(x), 4))
        added[:, 0] = distance
        if self.subject:
            added[:, 1] = self.subject(self.dependence.new_subject(values), law.familiar_variance)
        if self.later:
            added[:, 2] = self.later(self.dependence.horizon(values), law.familiar_variance)
        return replace(law, added=added, outside=outside)

    def covariance(self, x: Floats, moments: OutputMoments, values: Floats, networks: Floats) -> Floats:
        """Between new labels, in the target's units, given that of the `networks`. Noise is not shared."""
        law = self.distribution(x, moments, values)
        parts, allowances = law.parts, law.added[:, :3]
        own = parts["data_variance"] + parts["init_variance"] + parts["sgd_variance"]
        gains = np.sqrt(own / np.maximum(networks.diagonal(), 1e-300))
        total = networks * gains * gains[:, None]
        allowances[:, 1] = np.maximum(allowances[:, 1] - allowances[:, 0], 0)
        shares = allowances / np.maximum(allowances.sum(axis=1, keepdims=True), 1e-300)
        far, subject, later = np.sqrt(shares.T * parts["distance_variance"])
        total += self.support.correlation(x) * np.outer(far, far)
        total += (
            self.dependence.subject_correlation(values) * np.outer(subject, subject) if self.subject else 0
        )
        total += self.dependence.time_correlation(values) * np.outer(later, later) if self.later else 0
        np.fill_diagonal(total, law.std**2)
        return total
