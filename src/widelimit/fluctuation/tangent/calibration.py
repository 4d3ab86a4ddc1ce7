"""The one way in which real networks scale the theory, and say how far it can be trusted.

The networks are read at some sites and at probes that stand for new rows. Training cancels nearly all of the
slow part in the kernel's leading modes, so the differences there are jitter, and set its level. What is left
at the probes sets the level of the slow part, and how much less is left at the sites sets the ridge.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import poch, softmax

from widelimit.fluctuation.tangent.blend import TINY, Blend, blend, log_likelihood
from widelimit.fluctuation.tangent.probes import PROBES, probe_rows
from widelimit.fluctuation.tangent.response import output_directions, squares
from widelimit.fluctuation.tangent.runs import (
    Run,
    degrees_of_freedom,
    deviations,
    excess_kurtosis,
    predict_run,
    sample_variance,
)
from widelimit.fluctuation.tangent.sites import thin
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.runtime.arrays import Floats

# Fitted by `benchmarks/networks.py constants` and `benchmarks/tables.py constants`.
# The ridges that are tried, in mean diagonals of the kernel, and the centre and width of their prior.
_RIDGES, _USUAL_RIDGE, _RIDGE_SPREAD = np.geomspace(0.015, 4, 5), 0.3, 1.7
_NEURON_SHARES = np.array([0.2, 0.5, 0.8])  # Of the slow part; random displacements give the rest.
_EVIDENCE = 100.0  # How many independent numbers the probes count as, in choosing between those.
# Relative errors of the variance. Of the levels that known dynamics give: a floor, what too low a rank adds,
# and what a high leverage adds when there is one network.
_LEVEL_ERROR, _LOW_RANK_ERROR, _OWN_NEURONS_ERROR, _JITTER_ERROR = 0.15, 0.7, 0.8, 0.25
_PROBE_ERROR = 0.12  # Of a level from the probes, which are not quite new rows.
_SHAPE_ERROR = 0.15  # From one query to the next, besides that of taking so few neurons for their law.
_REMOTE_ERROR = 0.5  # Far from the rows, where no probe checks the theory.
USELESS_WIDTH = 12  # Here the error of the theory reaches 100%.
_POOLED_SHARE = 1.0

_HELD_SITES, _LEADING_MODES = 384, 20
PROBED_SITES = _HELD_SITES + PROBES
_LEAD = 1.0
_MISFIT_FACTORS, _MISFIT_SPREAD = np.geomspace(1 / 8, 512, 25), 0.8
_SWEEPS = 8


class Accuracy(NamedTuple):
    """How far the scaled theory and the runs can each be trusted.

    Attributes:
        shape: The squared relative error of the theory from one query to the next.
        slow: That of the slow part's level.
        fast: That of the jitter's level.
        kurtosis: The usual excess kurtosis of the runs.
    """

    shape: float
    slow: float
    fast: float
    kurtosis: float

    def blend(self, slow: Floats, fast: Floats, values: Floats, remoteness: Floats | float = 0.0) -> Blend:
        """Blend the two parts of the theory's variance with that of the runs' `values`."""
        share = (slow + TINY) / (slow + fast + TINY)
        levels = share**2 * self.slow + (1 - share) ** 2 * self.fast
        misfit = self.shape + levels + (_REMOTE_ERROR * remoteness) ** 2
        return blend(slow + fast, sample_variance(values), degrees_of_freedom(values, self.kurtosis), misfit)


class Calibration(NamedTuple):
    """The theory's free numbers.

    Attributes:
        ridge: That of the smoother.
        scales: The factor on each source of the slow part.
        fast: The factor on the jitter's variance.
        accuracy: What is left in doubt.
        error: The typical one of the blend at the probes.
    """

    ridge: float
    scales: Floats
    fast: float
    accuracy: Accuracy
    error: float


def _redundancy(factor: Floats) -> float:
    """One over the number of independent probes, if `factor` is one of their covariance."""
    lengths = np.sqrt(squares(factor))
    unit = factor[lengths > 0] / lengths[lengths > 0, None].astype(np.float32)
    return float(np.mean((unit @ unit.T) ** 2)) if len(unit) else 1.0


def _shrunk(level: float, noise: float, prior: float) -> tuple[float, float]:
    """A measured level, drawn towards 1, and its squared error. The prior widens past two standard errors."""
    surprise = np.log(level + TINY)
    spread = max(prior, surprise**2 - 4 * noise)
    weight = spread / (spread + noise)
    return float(np.exp(weight * surprise)), weight * noise


class Comparison:
    """A theory at fixed sites and probes, and the real runs that it is held against."""

    def __init__(self, theory: Theory, given: Floats | None = None) -> None:
        self._theory, problem = theory, theory.problem
        sites, probes = theory.sites, probe_rows(problem.data, given)
        held, chances = thin(sites.shares * sites.importance, _HELD_SITES)
        turns = np.arange(len(probes))
        directions = output_directions(problem, len(probes))[turns, turns % problem.outputs]
        self._x, self._held = np.vstack([sites.take(held).x, probes]), len(held)
        self._directions = np.vstack([sites.directions[held], directions])
        columns, plain, contributions = theory.cloud.at(probes, directions[:, None])
        self._features = np.vstack([theory.features.values.T[held], theory.features.at(columns).T]).T
        self._fast_modes = np.vstack([theory.fast_modes.values[held], plain @ theory.fast_modes.basis])
        self._contributions = np.vstack([theory.tangents.contributions[held], contributions])

        rates = theory.fast_modes.rates
        count = int(np.clip(np.sum(rates > _LEAD * rates.sum() / len(theory.sites.rows)), 1, _LEADING_MODES))
        self._leading, roots = self._fast_modes[:, :count], np.sqrt(sites.weights[held] / chances)
        self._reader = (np.linalg.pinv(self._leading[: self._held] * roots[:, None]) * roots).astype(
            np.float32
        )
        self.values: list[Floats] = []
        self._parts = cache(self._variances)
        self._smoother = theory.smoother
        self._net = lru_cache(1)(self._net)

    def add(self, run: Run) -> None:
        """Read one more run."""
        self.values.append(self.read(run))

    def read(self, run: Run) -> Floats:
        """The outputs of its networks at the sites and the probes: (networks, sites + probes)."""
        return np.einsum("sno,no->sn", predict_run(self._theory.problem, run, self._x), self._directions)

    def split(self, factor: Floats) -> tuple[Floats, Floats]:
        """The leading modes' coefficients in a `factor` (sites + probes, ...), and what they leave of it."""
        leading = self._reader @ factor[: self._held]
        return leading, factor - self._leading @ leading

    def _net(self, ridge: float) -> Floats:
        smoother = self._smoother(ridge)
        return self._contributions - smoother.damped(self._features).T @ smoother.damped(
            self._theory.projections
        )

    def _variances(self, ridge: float) -> tuple[Floats, Floats]:
        """Those of the neurons, the displacements and the jitter: in the leading modes, and in the rest."""
        neurons = np.count_nonzero(self._theory.cloud.is_neuron)
        factors = *np.hsplit(self._net(ridge), [neurons]), self._fast_modes @ self._theory.jitter(ridge)
        leading, rest = zip(*map(self.split, factors), strict=True)
        return np.array(list(map(squares, leading))), np.array(list(map(squares, rest)))

    def _mixture(self, ridge: float, share: float) -> Floats:
        """The factors on the neurons and the displacements that give the neurons this `share`."""
        if self._theory.cloud.is_neuron.all():
            return np.array([1.0, 0.0])
        typical = np.mean(np.sqrt(self._parts(ridge)[1][:2, self._held :]), axis=1) ** 2
        return np.array([share, 1 - share]) / np.where(typical > 0, typical, 1)

    def _levels(
        self, ridge: float, share: float, leading: Floats, rest: Floats
    ) -> tuple[float, float, float]:
        """The levels of the slow and fast parts that give these variances, and their log likelihood."""
        mixture, new, freedom = self._mixture(ridge, share), slice(self._held, None), len(self.values) - 1
        (slow_leading, fast_leading), (slow_rest, fast_rest) = (
            (mixture @ part[:2] + TINY**0.5, part[2] + TINY**0.5) for part in self._parts(ridge)
        )
        # Averaging standard deviations tames the probes where the theory is far too small.
        bias = poch(freedom / 2, 0.5) ** 2 * 2 / freedom
        slow, fast = np.mean(np.sqrt(rest[new] / slow_rest[new])) ** 2, np.mean(leading / fast_leading)
        for _ in range(_SWEEPS):
            fast *= np.mean(leading / (slow * slow_leading + fast * fast_leading + TINY))
            slow *= np.mean(np.sqrt(rest / (slow * slow_rest + fast * fast_rest + TINY))[new]) ** 2 / bias
        expected = slow * slow_rest + fast * fast_rest + TINY
        return slow, fast, -2 * np.log(np.mean(np.sqrt(rest / expected)) + TINY) - np.mean(np.log(expected))

    def _shape(self, leading: Floats, rest: Floats) -> tuple[float, float]:
        """The posterior means of the ridge, on a log scale, and of the neurons' share."""
        theory = self._theory
        if theory.dynamics is not None:
            return 1.0, 1.0
        ridges, shares = (grid.ravel() for grid in np.meshgrid(_RIDGES, _NEURON_SHARES))
        fits = np.array(
            [self._levels(r * theory.unit, s, leading, rest)[2] for r, s in zip(ridges, shares, strict=True)]
        )
        chances = softmax(_EVIDENCE * fits - (np.log(ridges / _USUAL_RIDGE) / _RIDGE_SPREAD) ** 2 / 2)
        return float(np.exp(chances @ np.log(ridges))) * theory.unit, float(chances @ shares)

    def calibrate(self) -> Calibration:
        """The best scales given the runs so far, of which there must be two unless the dynamics are known."""
        theory, new, runs = self._theory, slice(self._held, None), len(self.values)
        values = np.array(self.values)
        # Further iterates tell of the jitter alone.
        leading = np.square(self.split(deviations(values).reshape(-1, len(self._x)).T)[0]).sum(axis=1)
        rest = np.square(self.split(deviations(values[:, :1])[:, 0].T)[1]).sum(axis=1)
        ridge, share = self._shape(leading, rest)
        slow, fast, _ = self._levels(ridge, share, leading, rest)
        scales = np.sqrt(self._mixture(ridge, share) * _POOLED_SHARE)[np.where(theory.cloud.is_neuron, 0, 1)]
        net, jitter = self._net(ridge) * scales.astype(np.float32), self._fast_modes @ theory.jitter(ridge)

        usual = usual_accuracy(theory.problem.network.width, theory.fullness(theory.smoother(ridge)), 0.0)
        redundancy = _redundancy(self.split(net)[1][new])
        slow_noise = 2 * redundancy / (runs - 1) + _PROBE_ERROR**2
        fast_noise = 2 / (len(leading) * (runs - 1) * np.sqrt(values.shape[1])) + _PROBE_ERROR**2
        if theory.dynamics is not None:
            # A part that is small where it is measured is measured badly.
            (slow_leading, _, fast_leading), (slow_rest, _, fast_rest) = self._parts(ridge)
            slow_noise /= np.mean(((slow_rest + TINY) / (slow_rest + fast_rest + TINY))[new]) ** 2 + 1e-6
            fast_noise /= np.mean((fast_leading + TINY) / (slow_leading + fast_leading + TINY)) ** 2 + 1e-6
            slow, slow_noise = _shrunk(slow / _POOLED_SHARE, slow_noise, usual.slow)
            fast, fast_noise = _shrunk(fast, fast_noise, usual.fast)

        parts = slow * squares(net), fast * squares(jitter)
        kurtosis = float(np.mean(excess_kurtosis(values[:, :, new])))
        sample, freedom = sample_variance(values), degrees_of_freedom(values, kurtosis)
        # A few neurons can carry most of the spread, and then these networks are a poor sample of them.
        total = (parts[0] + parts[1])[new] + TINY
        sampling = np.mean(slow * np.sqrt(np.sum(np.square(net[new], dtype=np.float64) ** 2, axis=1)) / total)
        misfits = (usual.shape + sampling**2) * _MISFIT_FACTORS
        fits = log_likelihood(parts[0] + parts[1], sample, freedom, misfits[:, None]).mean(axis=1)
        chances = softmax(fits / redundancy - (np.log(_MISFIT_FACTORS) / _MISFIT_SPREAD) ** 2 / 2)
        accuracy = Accuracy(float(chances @ misfits), slow_noise, fast_noise, kurtosis)
        errors = accuracy.blend(parts[0][new], parts[1][new], values[:, :, new]).error
        return Calibration(ridge, scales * np.sqrt(slow), fast, accuracy, float(np.mean(errors)))


def usual_accuracy(width: int, fullness: float, own_leverage: float) -> Accuracy:
    """That of the theory under known dynamics, before any run has checked it.

    `own_leverage` is the rows' mean leverage if there is one network, whose neurons are then all inside the
    kernel, which cancels them too well.
    """
    level = _LEVEL_ERROR + _LOW_RANK_ERROR * fullness**3 + _OWN_NEURONS_ERROR * own_leverage
    return Accuracy(_SHAPE_ERROR**2 + (USELESS_WIDTH / width) ** 2, level**2, _JITTER_ERROR**2, 0.0)


def unchecked(theory: Theory) -> Calibration:
    """The theory as it stands, for one network under known dynamics."""
    accuracy = usual_accuracy(
        theory.problem.network.width,
        theory.fullness(theory.smoother(1.0)),
        theory.smoother(1.0).fullness * len(theory.features.moments) / theory.sites.size,
    )
    return Calibration(
        1.0,
        np.ones(len(theory.cloud.is_neuron)),
        1.0,
        accuracy,
        float(np.sqrt(accuracy.shape + accuracy.slow)),
    )
