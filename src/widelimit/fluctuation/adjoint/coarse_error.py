"""What pairs of coarse runs say together, and how far that may be from real networks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.adjoint.covariance import Answer
from widelimit.runtime.arrays import Floats, ratio

# `benchmarks/solve.py` checks these. The error is this share of the gap between answers and their checks,
# and at least the second number.
_GAP_SHARE, _LEAST_ERROR = 0.7, 0.025
# Terms that no coarse run has: this over the width, and this times the jitter's share of the residual.
WIDTH_ERROR, _FEEDBACK_ERROR = 6.0, 2.0
# By chance, the initial parts of n other runs reach about n to this power times the least one.
_CHANCE_POWER = 0.18


class Pair(NamedTuple):
    """The answers of a coarse run and of its check; and what the first one tells of itself."""

    answer: Answer
    check: Answer
    steps: int
    feedback: float
    missed: float  # See `missed_inputs`.


class Estimate(NamedTuple):
    """A law's arrays with their errors, and the excess kurtosis that real runs should show."""

    mean: Floats
    variance: Floats
    error: Floats
    mean_error: Floats
    kurtosis: Floats


def _pooled(squares: Floats) -> Floats:
    """Two runs often agree by chance at one query and time, but seldom at most of them."""
    return np.maximum(squares, np.maximum(squares.mean(axis=1, keepdims=True), np.median(squares)))


def _measured(answers: Floats, gaps: Floats) -> Floats:
    """The squared error of the mean of `answers`, from their scatter and their `gaps` to the checks."""
    scatter = answers.var(axis=0) / max(len(answers) - 1, 1)
    return _pooled(scatter + (_GAP_SHARE * gaps.mean(axis=0)) ** 2)


def _inits(pairs: Sequence[Pair]) -> Floats:
    return np.maximum([run.init for pair in pairs for run in (pair.answer, pair.check)], 0)


def parts(pairs: Sequence[Pair]) -> tuple[Floats, Floats]:
    """The variance from the initial weights, and from training.

    A particle near a saddle makes a run far too high, and never too low, so these are geometric means. It
    harms the initial part most, so there a run is left out if it lies further above the least than by chance.
    """
    inits, sgds = _inits(pairs), np.maximum([pair.answer.sgd for pair in pairs], 0)
    with np.errstate(all="ignore"):
        kept = inits <= (len(inits) - 1) ** _CHANCE_POWER * inits.min(axis=0)
        return np.exp(np.log(inits).mean(axis=0, where=kept)), np.exp(np.log(sgds).mean(axis=0))


def estimate(pairs: Sequence[Pair], width: int, steps: Floats) -> Estimate:
    """Arrays are (times, queries), after so many real `steps` (times, 1). An explosion has error inf."""
    answers = Answer.stacked(pair.answer for pair in pairs)
    checks = Answer.stacked(pair.check for pair in pairs)
    with np.errstate(all="ignore"):
        init, sgd = parts(pairs)
        mean, variance = answers.mean.mean(axis=0), init + sgd
        std, gaps = np.sqrt(variance), np.log(ratio(checks.variance, answers.variance, 1.0))
        neurons = np.median(ratio(answers.init_cumulant, answers.variance**2), axis=0)
        kurtosis = neurons + ratio(answers.sgd_cumulant, answers.variance**2).mean(axis=0)
        terms = [
            # Noise that moves a check by a share ε leaves terms of second order, of about ε².
            _pooled((gaps**2).mean(axis=0)),
            # Averaging does not remove errors that all lie on one side, so the least run may be right.
            ratio(init - _inits(pairs).min(axis=0), variance),
            # A network's neurons are a sample, and a few of them may carry much of the variance.
            (steps > 0) * (WIDTH_ERROR / width + 2 * neurons),
            (steps > 0) * _FEEDBACK_ERROR * pairs[0].feedback,
            (steps > 0) * pairs[0].missed,
            # Real runs round at every step, and that can be all the variance that is left.
            np.minimum(ratio((np.finfo(np.float32).eps * mean) ** 2 * steps / width, variance), 9),
        ]
        left_out = np.sqrt(sum(term**2 for term in terms) + _LEAST_ERROR**2)
        error = np.sqrt(_measured(np.log(ratio(answers.variance, variance, 1.0)), gaps) + left_out**2)
        # A term that changes the variance by a share ε² shifts the mean by about ε deviations.
        shift = np.sqrt(_measured(ratio(answers.mean, std), ratio(checks.mean - mean, std)) + left_out / 2)
        error[~np.isfinite(error + shift + variance)] = np.inf
    return Estimate(mean, variance, error, shift * std, kurtosis)
