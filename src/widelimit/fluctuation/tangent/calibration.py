"""How real networks scale the theory's two parts.

Training cancels nearly all of the slow part in the kernel's leading modes, so the networks' differences there
are jitter, and set its level. What is left at the probes sets the level of the slow part, and how much less
is left at the training rows sets the ridge. Known dynamics fix the ridge, and give both levels a prior.
Without them, the scaled theory is one sign among others in the law of any model.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from widelimit.estimate.blend import TINY
from widelimit.estimate.fit import excess
from widelimit.estimate.samples import deviations, excess_kurtosis
from widelimit.fluctuation.tangent.accuracy import Accuracy
from widelimit.fluctuation.tangent.comparison import Comparison, ModeVariances
from widelimit.fluctuation.tangent.response import independent_sites, squares
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.runtime.arrays import Floats

# Fitted by `benchmarks/networks.py`, for unknown dynamics.
_USUAL_RIDGE, _RIDGE_SPREAD = 0.3, 1.7  # The centre of the ridge's prior, and its width in logs.
_EVIDENCE = 100.0  # How many independent numbers the sites and probes count as, in choosing the ridge.
_DATA_RIDGE_SHARE = 0.37  # Training follows a changed row as if with this share of that ridge.
_RIDGE_IN_RATES = 2.0  # With classes, the least ridge, in units of the rate at which the residuals fall.
_PROBE_ERROR = 0.12  # The relative error of a level from the probes, which are not quite new rows.
_BURSTS = 0.3  # The least excess kurtosis of jitter.

_RIDGES = np.geomspace(0.015, 4, 5)  # In mean diagonals of the kernel.
_LEAST_SLOW_SHARE = 0.03  # The jitter can hide a slow part as small as this at the probes.
_SWEEPS = 8
_NOTHING = 1e-100


class Calibration(NamedTuple):
    """The theory's free numbers.

    Attributes:
        ridge: That of the smoother.
        data_ridge: That for the rows' effects.
        scales: The factor on each source of the slow part.
        fast: The factor on the jitter's variance.
        accuracy: What is left in doubt, under known dynamics.
        error: The typical one of the blend at the probes, likewise.
    """

    ridge: float
    data_ridge: float
    scales: Floats
    fast: float
    accuracy: Accuracy | None = None
    error: float = np.nan


class _Levels(NamedTuple):
    kinds: Floats  # The factors on the variance of the neurons and of the displacements, besides `slow`.
    slow: float
    fast: float
    log_likelihood: float


def _levels(comparison: Comparison, seen: ModeVariances, freedom: int, expected: ModeVariances) -> _Levels:
    """The factors on the `expected` variances that give the `seen` ones."""
    probes, kinds = comparison.probes, np.array([1.0, 0.0])
    if not comparison.theory.cloud.is_neuron.all():  # The two kinds of source count alike.
        typical = np.mean(np.sqrt(expected.rest[:2, probes]), axis=1) ** 2
        kinds = 0.5 / np.where(typical > 0, typical, 1)
    slow_part = ModeVariances(*(kinds @ each[:2] + _NOTHING for each in expected))
    fast_part = ModeVariances(*(each[2] + _NOTHING for each in expected))

    def seen_over(theory: Floats, where: slice = probes) -> float:
        return float(excess(seen.rest[where], theory[where], freedom))

    slow, fast = seen_over(slow_part.rest), float(np.mean(seen.leading / fast_part.leading))
    least = _LEAST_SLOW_SHARE * slow
    for _ in range(_SWEEPS):
        fast *= np.mean(seen.leading / (slow * slow_part.leading + fast * fast_part.leading + TINY))
        slow = max(slow * seen_over(slow * slow_part.rest + fast * fast_part.rest), least)
    rest = slow * slow_part.rest + fast * fast_part.rest + TINY
    return _Levels(kinds, slow, fast, -np.log(seen_over(rest, slice(None)) + TINY) - np.mean(np.log(rest)))


def _ridges(comparison: Comparison, seen: ModeVariances, freedom: int) -> tuple[float, float]:
    """The posterior mean of the ridge for the seeds' differences, and the ridge for the rows' effects."""
    theory = comparison.theory
    fits = [_levels(comparison, seen, freedom, comparison.expected(each * theory.unit)) for each in _RIDGES]
    prior = -((np.log(_RIDGES / _USUAL_RIDGE) / _RIDGE_SPREAD) ** 2) / 2
    chances = softmax(_EVIDENCE * np.array([each.log_likelihood for each in fits]) + prior)
    ridge = float(np.exp(chances @ np.log(_RIDGES))) * theory.unit
    if not theory.problem.classifies:
        return ridge, _DATA_RIDGE_SHARE * ridge
    # These residuals fall no faster than 1/time, so the rate at which they fall bounds the time. A row's pull
    # saturates, which a linear response overstates, so only that bound is lowered for the rows' effects.
    least = _RIDGE_IN_RATES * theory.residual_rate
    return max(ridge, least), max(ridge, _DATA_RIDGE_SHARE * least)


def _shrunk(level: float, noise: float, prior: float, part: Floats, other: Floats) -> tuple[float, float]:
    """A level drawn towards 1, and its squared error, when its `part` was measured together with an `other`.

    The prior widens past two standard errors, so that dynamics which the runs contradict count for nothing.
    """
    noise /= float(np.mean((part + TINY) / (part + other + TINY))) ** 2 + 1e-6
    gap = np.log(level + TINY)
    spread = max(prior, gap**2 - 4 * noise)
    weight = spread / (spread + noise)
    return float(np.exp(weight * gap)), weight * noise


def calibrate(comparison: Comparison) -> Calibration:
    """The best scales given the runs so far, of which there must be two."""
    theory, probes, values = comparison.theory, comparison.probes, comparison.values
    # Further iterates tell of the jitter alone.
    leading = comparison.split(deviations(values).reshape(-1, values.shape[2]).T)[0]
    rest = comparison.split(deviations(values[:, :1])[:, 0].T)[1]
    seen, freedom = ModeVariances(squares(leading), squares(rest)), len(values) - 1
    ridge, data_ridge = (1.0, 1.0) if theory.dynamics else _ridges(comparison, seen, freedom)
    leaders, others = expected = comparison.expected(ridge)
    kinds, slow, fast, _ = _levels(comparison, seen, freedom, expected)
    if not theory.dynamics:
        return Calibration(
            ridge, data_ridge, np.sqrt(slow * kinds)[np.where(theory.cloud.is_neuron, 0, 1)], fast
        )

    net, jitter = comparison.slow(ridge), comparison.fast(ridge)
    independent = independent_sites(comparison.split(net)[1][probes])
    slow_noise = 2 / (independent * freedom) + _PROBE_ERROR**2
    fast_noise = 2 / (len(leaders[0]) * freedom * np.sqrt(values.shape[1])) + _PROBE_ERROR**2
    usual = Accuracy.usual(theory.problem.network.width, len(theory.sites.rows), theory.fullness(ridge))
    slow, slow_noise = _shrunk(slow, slow_noise, usual.slow, others[0, probes], others[2, probes])
    fast, fast_noise = _shrunk(fast, fast_noise, usual.fast, leaders[2], leaders[0])

    slow_part, fast_part = slow * squares(net), fast * squares(jitter)
    # A few neurons can carry most of the spread, and then these networks are a poor sample of them.
    fourths = np.sum(np.square(net[probes], dtype=np.float64) ** 2, axis=1)
    sampling = np.mean(slow * np.sqrt(fourths) / (slow_part + fast_part + TINY)[probes])
    # Jitter comes in bursts that last over a run's iterates, so those do not average its heavy tails out.
    kurtosis = float(np.mean(excess_kurtosis(values[:, :, probes])))
    kurtosis += (values.shape[1] - 1) * max(kurtosis, _BURSTS)
    accuracy = Accuracy(usual.shape + sampling**2, slow_noise, fast_noise, kurtosis)
    accuracy = accuracy.checked(slow_part + fast_part, values, independent)
    errors = accuracy.blend(slow_part[probes], fast_part[probes], values[:, :, probes]).error
    return Calibration(1.0, 1.0, np.full(net.shape[1], slow**0.5), fast, accuracy, float(np.mean(errors)))


def unchecked(theory: Theory) -> Calibration:
    """The theory as it stands, for one network under known dynamics."""
    leverage = theory.smoother(1.0).fullness * len(theory.features.moments) / theory.sites.size
    accuracy = Accuracy.usual(
        theory.problem.network.width, len(theory.sites.rows), theory.fullness(1.0), min(leverage, 1)
    )
    error = float(np.sqrt(accuracy.shape + accuracy.slow))
    return Calibration(1.0, 1.0, np.ones(len(theory.cloud.is_neuron)), 1.0, accuracy, error)
