"""Fitting what a new subject or a later time adds to the error, on folds that held out such rows."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np

from widelimit.estimators.uncertainty.distribution import ALLOWANCE, SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers, few_rows_factor
from widelimit.estimators.uncertainty.novelty import FARTHEST_AHEAD
from widelimit.estimators.uncertainty.rows import effective_count, quantile, tamed
from widelimit.runtime.arrays import Floats, Mask

_STARTS, _POWERS = (0.03, 0.3), (0.0, 0.5, 1.0)
_TAIL = int(np.searchsorted(SCORES, 1.6))
_LEVEL = 0.896  # Of the central interval that ends at that score.
_STRETCHES = 6
# The rate of a walk is itself uncertain. `benchmarks/error_bars.py dependent` scores a change to this.
_CAUTION = 1.3


@dataclass(frozen=True, eq=False)
class Widening:
    """The variance that being a new subject, or a time h ahead, adds: level·growth(h)·size.

    Attributes:
        start: growth(h) is start + h + h², for h as a share of the training rows' span; ∞ for no growth.
        power: size is a familiar row's variance to this power.
        drift: Coefficients of 1, h and h² in the least variance of what they have in common.
        scatter: The share of level·growth·size that later rows do not have in common, which comes on top.
    """

    level: float
    start: float
    power: float
    drift: Floats = field(default_factory=lambda: np.zeros(3))
    scatter: float = 0.0

    def __call__(self, horizons: Floats, familiar: Floats) -> Floats:
        growth = self.start + horizons * (1 + horizons) if np.isfinite(self.start) else 1.0
        measured = self.level * growth * familiar**self.power
        least = self.scatter * measured + np.polyval(self.drift[::-1], horizons * 1.0)
        return np.where(horizons > 0, np.maximum(measured, least), 0)


def fit_widening(law: Distribution, answers: Answers, horizons: Floats | None) -> tuple[Widening, Floats]:
    """The widening that `law` needs to hold `answers`, and its variance at each from the other folds.

    Later rows have `horizons`, and new subjects have none.
    """
    middle, familiar = law.bounds.split(law.centre, law.atoms)[1], law.familiar_variance
    errors = law.bounds.unsquash((answers.y - middle)[:, None], middle)[:, 0]
    between = law.bounds.touched(answers.y).sum(axis=1) == 0
    ahead = answers.ahead if horizons is None else horizons
    if between.sum() < 2:
        return Widening(0.0, np.inf, 0.0), np.zeros(len(answers))
    ends = np.where(errors > 0, law.errors[:, _TAIL], -law.errors[:, -1 - _TAIL])
    shortfalls = (errors**2 - ends * np.abs(ends)) / ALLOWANCE[_TAIL] ** 2
    squares = np.minimum(errors**2, 10 * np.quantile(errors[between] ** 2, 0.98))
    weights, drift, scatter = answers.weight, np.zeros(3), 0.0
    if horizons is not None:
        rate, common = _walk(answers, horizons)
        # No fold has looked a whole span ahead, so a term in h² allows for a trend that is wrong.
        drift, scatter = rate * np.array([_STARTS[0], 1, 1]) + [0, 0, np.median(familiar) / 4], 1 - common
        # Folds that train on more rows are more like the final model, and count for more.
        weights = weights * 3.0**answers.fold / np.bincount(answers.fold)[answers.fold]

    def levelled(start: float, power: float, used: Mask) -> Widening:
        sizes = Widening(1.0, start, power)(ahead[used], familiar[used]) + 1e-300
        level = float(quantile(shortfalls[used] / sizes, _LEVEL, weights[used]))
        if horizons is None:  # The whole error is measured on these few subjects.
            count = effective_count(np.bincount(answers.unit[used], weights[used]))
            usual = weights[used] @ familiar[used] / (weights[used] @ sizes)
            level = (level + usual) * few_rows_factor(SCORES[_TAIL], count) ** 2 - usual
        return Widening(float(max(level, 0)), start, power, drift, scatter)

    def loss(form: tuple[float, float]) -> float:
        """Under Student's law with 8 degrees of freedom, plus a small penalty on the power."""
        variances = (familiar + levelled(*form, between)(ahead, familiar))[between] + 1e-300
        losses = np.log(variances) + 9 * np.log1p(squares[between] / variances / 6)
        return float(np.average(losses, weights=weights[between])) + 0.04 * form[1]

    form = min(product([np.inf] if horizons is None else _STARTS, _POWERS), key=loss)
    held = np.zeros(len(errors))
    for fold in np.unique(answers.fold):
        inside, others = answers.fold == fold, between & (answers.fold != fold)
        held[inside] = levelled(*form, others if others.any() else between)(ahead[inside], familiar[inside])
    return levelled(*form, between), held


def _walk(answers: Answers, horizons: Floats) -> tuple[float, float]:
    """How fast the mean error wanders, as a variance per span; and its share of the squared errors.

    A fold's overall error is one draw, and may be small by luck. So each fold is cut into stretches of time,
    and the rate comes from the steps between their mean errors.
    """
    errors, steps, length, common = tamed(answers.errors)[:, 0], 0.0, 1e-300, 0.0
    ahead = horizons if np.ptp(horizons) else answers.ahead / answers.ahead.max() * FARTHEST_AHEAD
    for fold in np.unique(answers.fold):
        own, when = errors[answers.fold == fold], ahead[answers.fold == fold]
        moments = np.unique(when, return_inverse=True)[1]
        stretch = np.unique(moments * _STRETCHES // (moments.max() + 1), return_inverse=True)[1]
        counts = np.bincount(stretch)
        means = np.bincount(stretch, own) / counts
        noises = np.bincount(stretch, (own - means[stretch]) ** 2) / (counts * np.maximum(counts - 1, 1))
        steps += 2.0**fold * np.sum(np.diff(means) ** 2 - noises[1:] - noises[:-1])
        length += 2.0**fold * np.ptp(np.bincount(stretch, when) / counts)
        common += float(counts @ means**2)
    # The means of neighbouring stretches of a random walk differ by two thirds of their middles' variance.
    return _CAUTION * 1.5 * max(steps / length, 0), common / (errors @ errors + 1e-300)
