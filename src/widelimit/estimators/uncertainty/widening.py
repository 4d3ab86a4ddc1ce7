"""Fitting what a new subject or a later time adds to the error, on folds that held out such rows."""

from dataclasses import replace
from itertools import product

import numpy as np

from widelimit.estimators.uncertainty.bars import Widening
from widelimit.estimators.uncertainty.distribution import ALLOWANCE, SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers
from widelimit.estimators.uncertainty.rows import Mask, effective_count, quantile
from widelimit.runtime.arrays import Floats

_STARTS, _POWERS = (0.0, 0.03, 0.15, 1.0), (0.0, 0.5, 1.0)
_TAIL = int(np.searchsorted(SCORES, 1.6))
_LEVEL = 0.896  # Of the central interval that ends at that score.
# Fitted constant; benchmarks/error_bars.py --dependent scores a change to it.
_UNITS_TO_TRUST_A_QUANTILE = 20


def student_factor(scores: Floats | float, count: float) -> Floats:
    """How much further out Student's quantiles lie than the normal ones, for a scale from `count` values."""
    return 1 + (np.square(scores) + 1) / (4 * max(count, 2))


def fit_widening(law: Distribution, answers: Answers, *, later: bool) -> tuple[Widening, Floats]:
    """The widening that `law` needs to hold `answers`, and its variance at each from the other folds."""
    middle, familiar = law.bounds.split(law.centre, law.atoms)[1], law.familiar_variance
    errors = law.bounds.unsquash((answers.y - middle)[:, None], middle)[:, 0]
    between = ~law.bounds.touched(answers.y).any(axis=1)
    if between.sum() < 2:
        return Widening(0.0, np.inf, 0.0), np.zeros(len(errors))
    ends = np.where(errors > 0, law.errors[:, _TAIL], -law.errors[:, -1 - _TAIL])
    shortfalls = (errors**2 - ends * np.abs(ends)) / ALLOWANCE[_TAIL] ** 2
    squares = np.minimum(errors**2, 10 * np.quantile(errors[between] ** 2, 0.98))

    def levelled(form: Widening, used: Mask) -> Widening:
        """Many units can set the level by coverage; a few tell more through their mean square."""
        sizes, weights = form(answers.horizon[used], familiar[used]) + 1e-300, answers.weight[used]
        by_moment = weights @ (squares - familiar)[used] / (weights @ sizes)
        by_coverage = float(quantile(shortfalls[used] / sizes, _LEVEL, weights))
        units = answers.fold[used] if later else answers.unit[used]
        count = effective_count(np.bincount(units, weights))
        level = np.average([by_moment, by_coverage], weights=[_UNITS_TO_TRUST_A_QUANTILE, count])
        return replace(form, level=max(float(level), 0.0) * float(student_factor(SCORES[_TAIL], count)) ** 2)

    def loss(widening: Widening) -> float:
        variances = (familiar + widening(answers.horizon, familiar))[between] + 1e-300
        return float(
            answers.weight[between] @ (np.log(variances) + 9 * np.log1p(squares[between] / variances / 6))
        )

    forms = [Widening(1.0, *form) for form in product(_STARTS if later else [np.inf], _POWERS)]
    form = min(forms, key=lambda form: loss(levelled(form, between)))
    held = np.zeros(len(errors))
    for fold in np.unique(answers.fold):
        inside, others = answers.fold == fold, between & (answers.fold != fold)
        held[inside] = levelled(form, others if others.any() else between)(
            answers.horizon[inside], familiar[inside]
        )
    return levelled(form, between), held
