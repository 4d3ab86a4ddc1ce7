"""How a test metric varies over seeds, from a few real runs.

Three scores say little of their variance. But each row varies too, and thousands of rows tell well what the
variance would be if they varied independently. That serves as a prior, as in a moderated t-test. It counts
for less the more that similar rows move together, and the estimate then falls back on the scores alone.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtri, poch, stdtrit

from widelimit.law.metrics import OF_LABELS, Scorer
from widelimit.law.predictions import Predictions
from widelimit.runtime.arrays import Floats, Indices

# Fitted to real runs of many recipes. The usual ratio of the real variance to that of independent rows, and
# its degrees of freedom: for metrics of labels, and for smooth ones, which also feel a run's overall quality.
_LABEL_PRIOR, _SMOOTH_PRIOR = (1.1, 4.0), (1.6, 3.0)
_HALVING_EFFECT = 2.0  # The design effect of similar rows that halves those degrees of freedom.
_EFFECT_POWER = 0.7  # What one cluster gains, another partly loses, so the design effect overstates.
_MIXTURES = 96


@dataclass(frozen=True)
class Spread:
    """A test metric over seeds, on the same test rows. It unpacks as `mean, std`.

    Attributes:
        mean: The metric's mean.
        std: Its standard deviation.
        mean_error: The standard error of `mean`.
        std_error: The standard error of `std`. From few runs it is large, since the truth can lie far above.
    """

    mean: float
    std: float
    mean_error: float
    std_error: float

    def __iter__(self) -> Iterator[float]:
        return iter((self.mean, self.std))

    def __str__(self) -> str:
        errors = f"standard errors {self.mean_error:.2g} and {self.std_error:.2g}"
        return f"{self.mean:.4g} ± {self.std:.2g} ({errors})"


def upper_bound(freedom: ArrayLike) -> Floats:
    """The factor by which a variance exceeds its chi-square estimate once in twenty times."""
    return np.asarray(freedom / chdtri(freedom, 0.95))


def _clusters(runs: Predictions, y: Floats) -> Indices:
    """Rows that a shared mode moves alike: by the two classes at stake, or by the size of the prediction."""
    mean = runs.values.mean(axis=0)
    if runs.kind.classes is None:
        first = mean[:, 0]
        return 2 * np.searchsorted(np.quantile(first, [0.25, 0.5, 0.75]), first) + (first > y[:, 0])
    mean = mean if mean.shape[1] > 1 else np.c_[0 * mean, mean]
    right = mean.argmax(axis=1) == y
    rival = np.where(np.arange(mean.shape[1]) == y[:, None], -np.inf, mean).argmax(axis=1)
    # With two classes, a pair would hold every row.
    pair = (
        y if mean.shape[1] == 2 else np.minimum(y, rival) * (y.max() + mean.shape[1]) + np.maximum(y, rival)
    )
    return np.unique(2 * pair + right, return_inverse=True)[1]


def _design_effect(shares: Floats, clusters: Indices) -> float:
    """The variance of the clusters' sums, over that of their rows."""
    gaps = shares - shares.mean(axis=0)
    together = sum(np.square(np.bincount(clusters, run)).sum() for run in gaps)
    return max(float(together / (np.square(gaps).sum() + 1e-300)), 1.0)


def _mixed_variance(runs: Predictions, scorer: Scorer) -> float:
    """That of the metric when each row comes from a random run, which works for any function."""
    count, rows = runs.values.shape[:2]
    picks = np.random.default_rng(0).integers(count, size=(_MIXTURES, 1, rows), dtype=np.int32)
    scores = [scorer.values(runs.with_values(runs.values[pick, np.arange(rows)])) for pick in picks]
    return float(np.var(scores, ddof=1)) * count / (count - 1)


class Scores(NamedTuple):
    """Two or more runs' scores, and what their rows tell.

    Attributes:
        values: The metric of each run.
        independent: Its variance over seeds, if rows varied independently.
        effect: The design effect of similar rows; infinite if it is unknown.
        of_labels: Whether the metric sees the labels alone.
    """

    values: Floats
    independent: float
    effect: float
    of_labels: bool

    @classmethod
    def of(cls, runs: Predictions, scorer: Scorer) -> Self:
        of_labels = scorer.metric in OF_LABELS or runs.form == "labels"
        if callable(scorer.metric):
            effect = np.inf
            with suppress(ValueError):  # A named metric stands in, if y holds plain targets.
                named = Scorer.of("rmse" if runs.kind.classes is None else "accuracy", scorer.y, runs)
                effect = cls.of(runs, named).effect
            return cls(scorer.values(runs), _mixed_variance(runs, scorer), effect, of_labels)
        shares = scorer.shares(runs)
        independent = float(shares.var(axis=0, ddof=1).sum())
        if scorer.metric in OF_LABELS:  # Runs that agree on every label may still differ on the next.
            independent = max(independent, 1 / (len(runs) * shares.shape[1] ** 2))
        return cls(
            shares.sum(axis=1), independent, _design_effect(shares, _clusters(runs, scorer.y)), of_labels
        )

    def variance(self, least_worth: float = 0.0) -> tuple[float, float]:
        """The metric's variance over seeds, and the degrees of freedom of that estimate."""
        own, variance = len(self.values) - 1, float(self.values.var(ddof=1))
        if np.isinf(self.effect):
            return max(variance, self.independent), own
        excess, worth = _LABEL_PRIOR if self.of_labels else _SMOOTH_PRIOR
        prior = excess * self.effect**_EFFECT_POWER * self.independent
        worth /= 1 + (self.effect / _HALVING_EFFECT) ** 2
        weight = max(worth, least_worth)
        return (weight * prior + own * variance) / (weight + own), worth + own

    def spread(self) -> Spread:
        # A shared mode skews the scores, so that a few of them usually vary less than all do. A test may not
        # lean on the prior then, but an estimate still gains from it.
        variance, freedom = self.variance(least_worth=1.5)
        std = float(np.sqrt(variance * freedom / 2) / poch(freedom / 2, 0.5))  # Unbiased.
        # The truth can lie far above the estimate, and three errors should reach that far. A rare poor run
        # can set a smooth metric's spread, so there the prior counts for only a quarter.
        surety = freedom if self.of_labels else (freedom + 3 * (len(self.values) - 1)) / 4
        error = max(std / np.sqrt(2 * freedom), (np.sqrt(variance * upper_bound(surety)) - std) / 3)
        # Likewise for the mean, which follows Student's t.
        reach = stdtrit(freedom, 0.98) / ndtri(0.98) * np.sqrt(variance / len(self.values))
        return Spread(float(self.values.mean()), std, float(reach), float(error))
