"""Fitting the theory's two scales to real runs at the probes, and judging how far it can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import poch

from widelimit.dynamics.moments import Moments
from widelimit.dynamics.network import outputs
from widelimit.fluctuation.tangent.form import USELESS_WIDTH, TangentForm
from widelimit.fluctuation.tangent.rows import REMOTE_ERROR
from widelimit.fluctuation.tangent.runs import Reading, settling_steps
from widelimit.runtime.arrays import Floats

# The constants here are typical relative errors of the theory's variance, measured against ensembles.
# In its two scales; the first grows when the rank is too low.
_SLOW_PRIOR, _FULL_RANK_PRIOR, _FAST_PRIOR = 0.1, 0.4, 0.15
# From one query to the next: a floor, and a multiple of the error of taking so few neurons for their law.
_SHAPE_ERROR, _SAMPLING_FACTOR = 0.13, 1.6
# A scale that is off by a factor e comes with this much error from one query to the next.
_SHAPE_ERROR_PER_SCALE = 0.25
# The probes are not quite new rows, so however many runs there are, a scale from them has this error.
_PROBE_ERROR = 0.12
# The mean square of the misfit exceeds its typical square by this multiple.
_TAILS = 1.5
_RUNS_WITH_SNAPSHOTS = 8
_INDEPENDENT_SNAPSHOTS = 4
_TINY = 1e-30


class Calibration(NamedTuple):
    """What the runs say of the theory.

    Attributes:
        slow: The factor for the variance from the neurons' spread.
        fast: The factor for the variance from the last batches.
        misfit: The squared relative error of the scaled theory at a query among the rows.
        noise: That of the runs' own sample variance.
    """

    slow: float
    fast: float
    misfit: float
    noise: float

    def trust(self, remoteness: Floats) -> Floats:
        """The weight of the theory in its best blend with the sample variance, at each query."""
        return self.noise / (self.noise + self.misfit + (REMOTE_ERROR * remoteness) ** 2)

    def error(self, remoteness: Floats) -> Floats:
        """The relative error of that blend."""
        return np.sqrt(self.noise * (1 - self.trust(remoteness)))


def _belief(surprise: float, prior: float, noise: float) -> float:
    """The weight of a measurement against a prior variance, which widens past two standard errors."""
    spread = max(prior, surprise**2 - 4 * noise)
    return spread / (spread + noise)


def _visible(variance: Floats) -> NDArray[np.bool_]:
    return variance > max(1e-8 * variance.mean(), _TINY)


def _redundancy(covariance: Floats) -> float:
    """One over the number of independent probes."""
    seen = _visible(np.diagonal(covariance))
    deviations = np.sqrt(np.diagonal(covariance)[seen])
    correlations = covariance[seen][:, seen] / deviations / deviations[:, None]
    return min(float(np.mean(correlations**2)), 1.0) if seen.any() else 1.0


def _scale(real: Floats, theory: Floats, freedom: float, prior: float) -> tuple[float, float]:
    """The factor that takes a `theory` covariance to `real` sample variances, and its squared error."""
    seen = _visible(np.diagonal(theory))
    if not seen.any():
        return 1.0, 1.0
    # Averaging standard deviations tames the probes where the theory is far too small.
    ratio = np.sqrt(real[seen] / np.diagonal(theory)[seen]).mean()
    surprise = 2 * np.log(ratio * np.sqrt(freedom / 2) / poch(freedom / 2, 0.5) + _TINY)
    noise = 2 * _redundancy(theory) / freedom + _PROBE_ERROR**2
    belief = _belief(surprise, prior**2, noise)
    return float(np.exp(belief * surprise)), belief * noise


class Comparison:
    """The theory of some forms at fixed probes, and the real runs that it is held against."""

    def __init__(self, forms: Sequence[TangentForm], probes: Floats) -> None:
        self._probes, self._width = probes, forms[0].network.width
        training = forms[0].problem.training
        windows = (1, settling_steps(training), training.averaged_steps)
        covariances = np.zeros((4, len(probes), len(probes)))
        sampling = np.zeros(len(probes))
        for form in forms:
            by_network = form.response.at(probes, self._width)[0].astype(np.float64)
            contributions = by_network.reshape(len(probes), -1)
            modes = form.jitter.at(probes)
            fast = {w: modes @ form.jitter.covariance(training.steps, w) @ modes.T for w in set(windows)}
            covariances += [contributions @ contributions.T, *(fast[window] for window in windows)]
            sampling += (by_network**2).var(axis=2).sum(axis=1) * by_network.shape[2]
        slow, last, settled, returned = covariances / len(forms)
        self._persistent, self._jitter = slow + settled, last - settled
        self._slow, self._fast = np.diagonal(slow), np.diagonal(returned)
        self._lasting = float(np.clip(np.trace(settled) / (np.trace(returned) + _TINY), 0, 1))
        # A few neurons can carry most of the spread, and then one network is a poor sample of them.
        self._sampling = float(np.mean(np.sqrt(sampling / len(forms)) / (self._slow + self._fast + _TINY)))
        self._prior = _SLOW_PRIOR + _FULL_RANK_PRIOR * float(forms[0].response.fullness) ** 3
        self._settled: list[Floats] = []
        self._returned: list[Floats] = []
        self._shaken: list[Floats] = []

    def add(self, run: Reading) -> None:
        """Read one more run at the probes."""
        self._settled.append(run.settled.predict(self._probes))
        self._returned.append(run.returned.predict(self._probes))
        if len(self._shaken) < _RUNS_WITH_SNAPSHOTS:
            snapshots = [outputs(run.settled.neuron, theta, self._probes) for theta in run.snapshots]
            self._shaken.append(np.array(snapshots) - self._settled[-1])

    def calibrate(self) -> Calibration:
        """The best scales, and the errors, given the runs so far; there must be two or more."""
        freedom = len(self._settled) - 1
        slow, doubt = _scale(np.var(self._settled, axis=0, ddof=1), self._persistent, freedom, self._prior)
        shaking, shaking_doubt = _scale(
            np.var(self._shaken, axis=0, ddof=1).mean(axis=0),
            self._jitter,
            (len(self._shaken) - 1) * _INDEPENDENT_SNAPSHOTS,
            _FAST_PRIOR,
        )
        fast = self._lasting * slow + (1 - self._lasting) * shaking
        theory = slow * self._slow + fast * self._fast
        overall = np.log((theory.sum() + _TINY) / (self._slow.sum() + self._fast.sum() + _TINY))
        misfit = _SHAPE_ERROR**2 + (_SAMPLING_FACTOR * self._sampling) ** 2
        misfit += (_SHAPE_ERROR_PER_SCALE * overall) ** 2 + (USELESS_WIDTH / self._width) ** 2

        runs = Moments.of(np.array(self._returned))
        noise = max(2 / freedom, float(np.mean(runs.error**2)))
        seen = _visible(theory)
        if seen.any() and (ratios := runs.variance[seen] / theory[seen]).any():
            # With enough runs, the misfit shows as scatter beyond that of the sample variances.
            scatter = np.mean(ratios**2) / ratios.mean() ** 2 / (1 + noise) - 1
            blur = 8 * _redundancy(self._persistent) * (misfit + noise) ** 2 * (1 + noise)
            misfit += _belief(scatter - misfit, misfit**2, blur) * max(scatter - misfit, 0)
        fleeting = (1 - self._lasting) * self._fast.sum() / (self._slow.sum() + self._fast.sum() + _TINY)
        misfit += (1 - fleeting) ** 2 * doubt + fleeting**2 * shaking_doubt
        # Rare large misfits barely move a typical error, but are what is left once the runs have taken over.
        misfit *= 1 + _TAILS * misfit / (misfit + noise)
        return Calibration(slow, fast, float(misfit), noise)
