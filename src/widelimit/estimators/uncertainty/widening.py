"""Fitting what a new subject or a later time adds to the error, on folds that held out such rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from widelimit.estimators.uncertainty.distribution import ALLOWANCE, SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers, few_rows_factor
from widelimit.estimators.uncertainty.novelty import USUAL_HORIZON
from widelimit.estimators.uncertainty.rows import effective_count, quantile, spaced, tamed
from widelimit.runtime.arrays import Floats, Indices, Mask

_STARTS, _POWERS = (0.0, 0.03, 0.15, 1.0), (0.0, 0.5, 1.0)
_TAIL = int(np.searchsorted(SCORES, 1.6))
_LEVEL = 0.896  # Of the central interval that ends at that score.
_STRETCHES, _RECENT, _PROBE_ROWS = 6, 0.03, 256
# Fitted constants; benchmarks/error_bars.py scores a change to them.
_UNITS_TO_TRUST_A_QUANTILE = 20
# The means of neighbouring stretches of a random walk differ by two thirds of the variance of their middles.
_RATE = 1.5
# How fast later rows move apart changes from period to period too, and the folds have seen few periods.
_CAUTION = 2.0


@dataclass(frozen=True, eq=False)
class Widening:
    """The variance that being a new subject, or a time h ahead, adds: level·growth(h)·size.

    Attributes:
        start: growth(h) is start + h + h², for h as a share of the training rows' span; ∞ for no growth.
        power: size is a familiar row's variance to this power.
        drift: Coefficients of 1, h and h² in the least variance of what all later rows have in common.
        scatter: The share of level·growth·size that they do not have in common, and which comes on top.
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
    between, least = law.bounds.touched(answers.y).sum(axis=1) == 0, walk or Widening(0.0, np.inf, 0.0)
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
        factor, usual = 1.0, weights @ familiar[used] / (weights @ sizes)
        if not walk:  # The whole error is measured on these few subjects. In time, `walk` allows for luck.
            factor = few_rows_factor(SCORES[_TAIL], count) ** 2
        return Widening(float(max((level + usual) * factor - usual, 0)), start, power)

    def loss(form: tuple[float, float]) -> float:
        """Of Student's law with 8 degrees of freedom. A power must earn its place with a few per cent."""
        variances = (familiar + levelled(*form, between)(horizons, familiar))[between] + 1e-300
        losses = np.log(variances) + 9 * np.log1p(squares[between] / variances / 6)
        return float(np.average(losses, weights=answers.weight[between])) + 0.04 * form[1]

    def floored(widening: Widening) -> Widening:
        return replace(widening, drift=least.drift, scatter=least.scatter)

    form, held = min(product(_STARTS if walk else [np.inf], _POWERS), key=loss), np.zeros(len(errors))
    for fold in np.unique(answers.fold):
        inside, others = answers.fold == fold, between & (answers.fold != fold)
        held[inside] = floored(levelled(*form, others if others.any() else between))(
            horizons[inside], familiar[inside]
        )
    return floored(levelled(*form, between)), held


def least_drift(later: Answers, usual: Answers, times: Floats, turn: float) -> Widening:
    """A few forward folds are a few draws of the drift, and may all be lucky. This does not depend on luck.

    The errors may stay where they now stand, wander on as they did from step to step within the folds, and
    grow by `turn` a span, if the target goes on as it came and the networks do not.
    """
    steps, lengths, common = 0.0, 1e-300, 0.0
    for fold in np.unique(later.fold):
        these = later[later.fold == fold]
        moments = np.unique(these.horizon, return_inverse=True)[1]
        stretch = np.unique(moments * _STRETCHES // (moments.max() + 1), return_inverse=True)[1]
        (means, noises), counts = _mean_errors(these, stretch), np.bincount(stretch)
        steps += np.sum(np.diff(means) ** 2 - noises[1:] - noises[:-1])
        lengths += np.ptp(np.bincount(stretch, these.horizon) / counts)
        common += counts @ means**2 / len(later)
    recent = times[usual.row] >= np.quantile(times[usual.row], 1 - max(_RECENT, min(5 / len(usual), 1)))
    (mean,), (noise,) = _mean_errors(usual[recent], np.zeros(recent.sum(), np.intp))
    excess = np.subtract(*(np.mean(tamed(each.y - each.prediction) ** 2) for each in (later, usual)))
    # The networks smooth over the last rows, so the walk has a head start of about as many.
    rate = _RATE * max(steps / lengths, 0)
    drift = np.array([max(mean**2 - noise, rate * _RECENT), rate, turn**2])
    return Widening(0.0, np.inf, 0.0, drift, _CAUTION * float(1 - common / max(excess, common, 1e-300)))


def turn_of_trend(x: Floats, clock: Mask, predict: Callable[[Floats], Floats]) -> float:
    """How much the networks' trend past the last time differs from their trend before, in a span of time.

    The first of the inputs that `clock` marks is the time itself.
    """
    if not clock.any():
        return 0.0
    index, rows = clock.argmax(), x[spaced(len(x), _PROBE_ROWS)].copy()
    start, end, means = x[:, index].min(), x[:, index].max(), []
    for share in (0, 1, 1 + USUAL_HORIZON):
        rows[:, index] = start + share * (end - start)
        means.append(np.median(predict(rows)))
    return float(means[1] - means[0] - (means[2] - means[1]) / USUAL_HORIZON)


def _mean_errors(answers: Answers, stretch: Indices) -> tuple[Floats, Floats]:
    """In each stretch of time, the mean error and the variance that the scatter of rows gives it."""
    errors, counts = tamed(answers.y - answers.prediction), np.bincount(stretch)
    means = np.bincount(stretch, errors) / counts
    return means, np.bincount(stretch, (errors - means[stretch]) ** 2) / (counts * np.maximum(counts - 1, 1))
