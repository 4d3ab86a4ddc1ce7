"""The one way in which real networks scale the theory.

Training cancels nearly all of the slow part in the kernel's leading modes, so the networks' differences there
are jitter, and set its level. What is left at the probes sets the level of the slow part, and how much less
is left at the sites sets the ridge. Known dynamics fix the ridge, and give the levels a prior.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import poch, softmax

from widelimit.estimate.blend import TINY
from widelimit.estimate.samples import deviations, excess_kurtosis, sample_variance
from widelimit.fluctuation.tangent.accuracy import Accuracy
from widelimit.fluctuation.tangent.comparison import Comparison, ModeVariances
from widelimit.fluctuation.tangent.response import squares
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.runtime.arrays import Floats

# Fitted by `benchmarks/networks.py constants`.
_USUAL_RIDGE, _RIDGE_SPREAD = 0.3, 1.7  # The centre of the ridge's prior, and its width in logs.
_EVIDENCE = 100.0  # How many independent numbers the sites and probes count as, in choosing the ridge.
_RIDGE_IN_RATES = 2.0  # With classes, the least ridge, in units of the rate at which the residuals fall.
_TEMPERATURE_ERROR = 0.5  # Outside plain SGD, jitter comes in bursts, so each run has its own level.
_PROBE_ERROR = 0.12  # The relative error of a level from the probes, which are not quite new rows.
_CHANCE_GAP = 0.7  # In logs, how far the whole variance of two networks lies from the theory's by chance.
# Training follows a changed row as if with this share of the ridge that fits the seeds' differences.
_DATA_RIDGE_SHARE = 0.33

_RIDGES = np.geomspace(0.015, 4, 5)  # In mean diagonals of the kernel.
_NEURON_SHARES = (0.2, 0.5, 0.8)  # Of the slow part; random displacements give the rest.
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
        accuracy: What is left in doubt.
        error: The typical one of the blend at the probes.
    """

    ridge: float
    data_ridge: float
    scales: Floats
    fast: float
    accuracy: Accuracy
    error: float


class _Levels(NamedTuple):
    kinds: Floats  # The factors on the variance of the neurons and of the displacements, besides `slow`.
    slow: float
    fast: float
    log_likelihood: float


def _excess(seen: Floats, theory: Floats, freedom: int) -> float:
    """The ratio of two variances. Averaging its root tames the sites where the theory is far too small."""
    bias = poch(freedom / 2, 0.5) ** 2 * 2 / freedom
    return float(np.mean(np.sqrt(seen / (theory + TINY))) ** 2 / bias)


def _fit_levels(
    comparison: Comparison, seen: ModeVariances, freedom: int, ridge: float, share: float
) -> _Levels:
    """The levels that give the `seen` variances, if the neurons have this `share` of the slow part."""
    expected, probes, kinds = comparison.expected(ridge), comparison.probes, np.array([1.0, 0.0])
    if not comparison.theory.cloud.is_neuron.all():
        typical = np.mean(np.sqrt(expected.rest[:2, probes]), axis=1) ** 2
        kinds = np.array([share, 1 - share]) / np.where(typical > 0, typical, 1)
    slow_part = ModeVariances(*(kinds @ each[:2] + _NOTHING for each in expected))
    fast_part = ModeVariances(*(each[2] + _NOTHING for each in expected))

    def excess(rest: Floats, where: slice = probes) -> float:
        return _excess(seen.rest[where], rest[where], freedom)

    slow, fast = excess(slow_part.rest), float(np.mean(seen.leading / fast_part.leading))
    least = _LEAST_SLOW_SHARE * slow
    for _ in range(_SWEEPS):
        fast *= np.mean(seen.leading / (slow * slow_part.leading + fast * fast_part.leading + TINY))
        slow = max(slow * excess(slow * slow_part.rest + fast * fast_part.rest), least)
    rest = slow * slow_part.rest + fast * fast_part.rest + TINY
    return _Levels(kinds, slow, fast, -np.log(excess(rest, slice(None)) + TINY) - np.mean(np.log(rest)))


def _fit_shape(comparison: Comparison, seen: ModeVariances, freedom: int) -> tuple[float, float, float]:
    """The ridge, that for the rows' effects, and the neurons' share, from their posterior means."""
    theory = comparison.theory
    unit, grid = theory.unit, np.array(list(product(_RIDGES, _NEURON_SHARES)))
    fits = np.array([_fit_levels(comparison, seen, freedom, r * unit, s).log_likelihood for r, s in grid])
    chances = softmax(_EVIDENCE * fits - (np.log(grid[:, 0] / _USUAL_RIDGE) / _RIDGE_SPREAD) ** 2 / 2)
    ridge = float(np.exp(chances @ np.log(grid[:, 0]))) * unit
    share = float(chances @ grid[:, 1])
    if not theory.problem.classifies:
        return ridge, _DATA_RIDGE_SHARE * ridge, share
    # These residuals fall no faster than 1/time, so the rate at which they fall bounds the time. A row's pull
    # saturates, which a linear response overstates, so only that bound is lowered for the rows' effects.
    least = _RIDGE_IN_RATES * theory.residual_rate
    return max(ridge, least), max(ridge, _DATA_RIDGE_SHARE * least), share


def _independent(factor: Floats) -> float:
    """How many independent sites these count as, if `factor` is one of their covariance."""
    lengths = np.sqrt(squares(factor))
    unit = (factor[lengths > 0] / lengths[lengths > 0, None]).astype(np.float32)
    return 1 / float(np.mean((unit @ unit.T) ** 2)) if len(unit) else 1.0


def _shrunk(level: float, noise: float, prior: float, part: Floats, other: Floats) -> tuple[float, float]:
    """A level drawn towards 1, and its squared error, when its `part` was measured together with an `other`.

    The prior widens past two standard errors, so that dynamics which the runs contradict count for nothing.
    """
    noise /= float(np.mean((part + TINY) / (part + other + TINY))) ** 2 + 1e-6
    gap = np.log(level + TINY)
    spread = max(prior, gap**2 - 4 * noise)
    weight = spread / (spread + noise)
    return float(np.exp(weight * gap)), weight * noise


def _effective_modes(factor: Floats, values: Floats) -> float:
    """How many independent modes share the variance, by the theory's `factor` and by the runs' `values`.

    The theory can lack the mode that dominates, and the runs can agree in it by luck. So what each finds of
    the sites' mean squared correlation is added.
    """
    freedom, expected = len(values) - 1, 1 / _independent(factor)
    spread = deviations(values[:, :1])[:, 0] / np.sqrt(squares(factor) + TINY)
    gram = spread @ spread.T
    if freedom == 1 or not gram.any():
        return max(0.5 / expected, 1)
    # With k equal modes, the Gram matrix is Wishart, and this has the mean (freedom + k + 1)/(freedom·k + 2).
    purity = float(np.sum((gram / np.trace(gram)) ** 2))
    return max(1 / (expected + (freedom * purity - 1) / (freedom + 1 - 2 * purity)), 1)


def _whole_level(factor: Floats, values: Floats) -> float:
    """A factor on both parts, if the runs' `values` contradict their sum.

    The levels are fitted to the modes one by one, which is precise while the theory has their sizes right.
    With unscaled inputs or weighted classes it has not, and the sum can be several times too large.
    """
    freedom = len(values) - 1
    gap = np.log(_excess(sample_variance(values[:, :1]), squares(factor), freedom) + TINY)
    weight = gap**2 / (gap**2 + _CHANCE_GAP**2 / freedom)
    return float(np.exp(weight * gap))


def calibrate(comparison: Comparison) -> Calibration:
    """The best scales given the runs so far, of which there must be two."""
    theory, probes, values = comparison.theory, comparison.probes, comparison.values
    freedom, iterates = len(values) - 1, values.shape[1]
    # Further iterates tell of the jitter alone.
    leading = comparison.split(deviations(values).reshape(-1, values.shape[2]).T)[0]
    rest = comparison.split(deviations(values[:, :1])[:, 0].T)[1]
    seen = ModeVariances(squares(leading), squares(rest))
    ridge, data_ridge, share = (1.0, 1.0, 1.0) if theory.dynamics else _fit_shape(comparison, seen, freedom)
    kinds, slow, fast, _ = _fit_levels(comparison, seen, freedom, ridge, share)
    scales = np.sqrt(kinds)[np.where(theory.cloud.is_neuron, 0, 1)]
    net, jitter = comparison.slow(ridge) * scales.astype(np.float32), comparison.fast(ridge)

    independent, problem = _independent(comparison.split(net)[1][probes]), theory.problem
    slow_noise = 2 / (independent * freedom) + _PROBE_ERROR**2
    each = 2 / max(len(leading), 1) + (theory.dynamics is None) * _TEMPERATURE_ERROR**2
    fast_noise = each / (freedom * np.sqrt(iterates)) + _PROBE_ERROR**2
    usual = Accuracy.usual(
        problem.network.width, len(theory.sites.rows), theory.fullness(ridge), classes=problem.classifies
    )
    if theory.dynamics:
        modes, (leaders, others) = np.inf, comparison.expected(ridge)
        slow, slow_noise = _shrunk(slow, slow_noise, usual.slow, others[0, probes], others[2, probes])
        fast, fast_noise = _shrunk(fast, fast_noise, usual.fast, leaders[2], leaders[0])
    else:
        both = np.hstack([net[probes] * np.sqrt(slow), jitter[probes] * np.sqrt(fast)], dtype=np.float64)
        level = _whole_level(both, values[:, :, probes])
        # If the kernel itself has one mode, as on unscaled inputs, no luck of the runs can hide that. Its
        # count is squared, since training spreads the variance over far more modes than an even kernel has.
        modes = min(_effective_modes(both, values[:, :, probes]), _independent(jitter[probes]) ** 2)
        slow, fast = level * slow, level * fast

    slow_part, fast_part = slow * squares(net), fast * squares(jitter)
    # A few neurons can carry most of the spread, and then these networks are a poor sample of them.
    fourths = np.sum(np.square(net[probes], dtype=np.float64) ** 2, axis=1)
    sampling = np.mean(slow * np.sqrt(fourths) / (slow_part + fast_part + TINY)[probes])
    kurtosis = float(np.mean(excess_kurtosis(values[:, :, probes])))
    accuracy = Accuracy(usual.shape + sampling**2, slow_noise, fast_noise, kurtosis, modes)
    accuracy = accuracy.checked(slow_part + fast_part, values, independent)
    errors = accuracy.blend(slow_part[probes], fast_part[probes], values[:, :, probes]).error
    return Calibration(ridge, data_ridge, scales * np.sqrt(slow), fast, accuracy, float(np.mean(errors)))


def unchecked(theory: Theory) -> Calibration:
    """The theory as it stands, for one network under known dynamics."""
    leverage = theory.smoother(1.0).fullness * len(theory.features.moments) / theory.sites.size
    accuracy = Accuracy.usual(
        theory.problem.network.width, len(theory.sites.rows), theory.fullness(1.0), min(leverage, 1)
    )
    error = float(np.sqrt(accuracy.shape + accuracy.slow))
    return Calibration(1.0, 1.0, np.ones(len(theory.cloud.is_neuron)), 1.0, accuracy, error)
