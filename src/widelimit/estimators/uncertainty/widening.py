"""Fitting what a new subject or a later time adds to the error, on folds that held out such rows."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from widelimit.estimators.uncertainty.distribution import ALLOWANCE, SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers, few_rows_factor
from widelimit.estimators.uncertainty.rows import Indices, Mask, effective_count, quantile, tamed
from widelimit.runtime.arrays import Floats

_STARTS, _POWERS = (0.0, 0.03, 0.15, 1.0), (0.0, 0.5, 1.0)
_TAIL = int(np.searchsorted(SCORES, 1.6))
_LEVEL = 0.896  # Of the central interval that ends at that score.
_STRETCHES, _RECENT = 6, 0.03
# Fitted constants; benchmarks/error_bars.py scores a change to them.
_UNITS_TO_TRUST_A_QUANTILE = 20
# The means of neighbouring stretches of a random walk differ by two thirds of the variance of their middles.
_RATE = 1.5


@dataclass(frozen=True, eq=False)
class Widening:
    """The variance that being a new subject, or a time h ahead, adds: level·growth(h)·size.

    Attributes:
        start: growth(h) is start + h + h², for h as a share of the training rows' span; ∞ for no growth.
        power: size is a familiar row's variance to this power.
        offset: With `rate`, the least that it adds is offset + rate·h, as a random walk would.
    """

    level: float
    start: float
    power: float
    offset: float = 0.0
    rate: float = 0.0

    def __call__(self, horizons: Floats, familiar: Floats) -> Floats:
        growth = self.start + horizons * (1 + horizons) if np.isfinite(self.start) else 1.0
        added = np.maximum(self.level * growth * familiar**self.power, self.offset + self.rate * horizons)
        return np.where(horizons > 0, added, 0)


def fit_widening(
    law: Distribution, answers: Answers, walk: Widening | None, horizons: Floats
) -> tuple[Widening, Floats]:
    """The widening that `law` needs to hold `answers`, and its variance at each from the other folds.

    Args:
        walk: For later rows, the least widening; None for new subjects.
        horizons: What `Dependence.horizon` would make of each of `answers`.
    """
    middle, familiar = law.bounds.split(law.centre, law.atoms)[1], law.familiar_variance
    errors = law.bounds.unsquash((answers.y - middle)[:, None], middle)[:, 0]
    between, least = ~law.bounds.touched(answers.y).any(axis=1), walk or Widening(0.0, np.inf, 0.0)
    if between.sum() < 2:
        return least, least(horizons, familiar)
    ends = np.where(errors > 0, law.errors[:, _TAIL], -law.errors[:, -1 - _TAIL])
    shortfalls = (errors**2 - ends * np.abs(ends)) / ALLOWANCE[_TAIL] ** 2
    squares = np.minimum(errors**2, 10 * np.quantile(errors[between] ** 2, 0.98))

    def levelled(start: float, power: float, used: Mask) -> Widening:
        """Many units can set the level by coverage; a few tell more through their mean square."""
        sizes = Widening(1.0, start, power)(horizons[used], familiar[used]) + 1e-300
        weights = answers.weight[used]
        by_moment = weights @ (squares - familiar)[used] / (weights @ sizes)
        by_coverage = float(quantile(shortfalls[used] / sizes, _LEVEL, weights))
        count = effective_count(np.bincount((answers.fold if walk else answers.unit)[used], weights))
        level = np.average([by_moment, by_coverage], weights=[_UNITS_TO_TRUST_A_QUANTILE, count])
        factor = few_rows_factor(SCORES[_TAIL], count, chose=not walk) ** 2
        # A familiar row's part of the error is well measured in time, but not on the same few subjects.
        usual = 0 if walk else weights @ familiar[used] / (weights @ sizes)
        return Widening(float(max((level + usual) * factor - usual, 0)), start, power)

    def loss(form: tuple[float, float]) -> float:
        """Of Student's law with 8 degrees of freedom. A power must earn its place with a few per cent."""
        variances = (familiar + levelled(*form, between)(horizons, familiar))[between] + 1e-300
        losses = np.log(variances) + 9 * np.log1p(squares[between] / variances / 6)
        return float(np.average(losses, weights=answers.weight[between])) + 0.04 * form[1]

    def floored(widening: Widening) -> Widening:
        return replace(widening, offset=least.offset, rate=least.rate)

    form, held = min(product(_STARTS if walk else [np.inf], _POWERS), key=loss), np.zeros(len(errors))
    for fold in np.unique(answers.fold):
        inside, others = answers.fold == fold, between & (answers.fold != fold)
        held[inside] = floored(levelled(*form, others if others.any() else between))(
            horizons[inside], familiar[inside]
        )
    return floored(levelled(*form, between)), held


def random_walk(later: Answers, usual: Answers, times: Floats) -> Widening:
    """What a random walk would add: from where the errors now stand, at the rate at which they wander.

    A few forward folds are a few draws of the drift, and may all be lucky. Each has many steps, though.
    """
    steps, lengths = 0.0, 1e-300
    for fold in np.unique(later.fold):
        these = later[later.fold == fold]
        moments = np.unique(these.horizon, return_inverse=True)[1]
        stretch = np.unique(moments * _STRETCHES // (moments.max() + 1), return_inverse=True)[1]
        means, noises = _mean_errors(these, stretch)
        steps += np.sum(np.diff(means) ** 2 - noises[1:] - noises[:-1])
        lengths += np.ptp(np.bincount(stretch, these.horizon) / np.bincount(stretch))
    recent = usual[
        times[usual.row] >= np.quantile(times[usual.row], 1 - max(_RECENT, min(5 / len(usual), 1)))
    ]
    mean, noise = _mean_errors(recent, np.zeros(len(recent), np.intp))
    return Widening(
        0.0, np.inf, 0.0, max(float(mean[0] ** 2 - noise[0]), 0.0), _RATE * max(float(steps / lengths), 0.0)
    )


def _mean_errors(answers: Answers, stretch: Indices) -> tuple[Floats, Floats]:
    """In each stretch of time, the mean error and the variance that the scatter of rows gives it."""
    errors, counts = tamed(answers.y - answers.prediction), np.bincount(stretch)
    means = np.bincount(stretch, errors) / counts
    return means, np.bincount(stretch, (errors - means[stretch]) ** 2) / (counts * np.maximum(counts - 1, 1))
