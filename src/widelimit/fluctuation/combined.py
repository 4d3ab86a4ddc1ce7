"""The law from real runs and the adjoint together, each by its precision. Either may be missing."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widelimit.estimate.blend import blend
from widelimit.fluctuation.adjoint.coarse import CoarseAdjoint
from widelimit.fluctuation.adjoint.coarse_error import Estimate
from widelimit.fluctuation.cost import USUAL_SECONDS
from widelimit.fluctuation.runs import FEWEST_RUNS, PlainRuns, RunDetails
from widelimit.law.law import Law
from widelimit.numerics.moments import Moments
from widelimit.problem.data import Table
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError

_CHANCE = 4.0  # A mean square gap between theory and runs is put down to chance up to this many variances.
_WORST_JACKKNIFE = 0.25  # Past this error, bootstrap runs give the variance from the data.


def _squared_error(stated: Floats, gaps: Floats, noise: Floats) -> Floats:
    """The theory's squared error: as `stated`, or more if its `gaps` to the runs exceed their `noise`.

    A theory that is wrong is usually so at most queries, so they judge it together.
    """
    excess = (gaps**2 - _CHANCE * noise**2).mean(axis=-1, keepdims=True)
    return np.maximum(stated**2, excess)


def _blended(theory: Estimate, samples: Floats) -> Estimate:
    count, variance, error = len(samples), theory.variance, theory.error
    if count >= FEWEST_RUNS:
        sample = Moments.of(samples)
        # Runs that all missed a rare event agree with each other, but the theory knows of its kurtosis.
        noise = np.maximum(sample.error, np.sqrt(np.maximum(theory.kurtosis, 2) / count))
        gaps = 3 * (np.cbrt(ratio(sample.variance, variance, 1.0)) - 1)  # Unlike the ratio, it is not skewed.
        misfit = np.minimum(_squared_error(error, gaps, noise), 1e3)
        both = blend(*(array.ravel() for array in (variance, sample.variance, 2 / noise**2, misfit)))
        variance, error = (array.reshape(variance.shape) for array in both[:2])
        varies = (theory.variance > 0) | (sample.variance > 0)
        variance, error = variance * varies, error * varies
    std, mean = np.sqrt(variance), samples.mean(axis=0)
    squares = _squared_error(
        ratio(theory.mean_error, std), ratio(mean - theory.mean, std), np.array(count**-0.5)
    )
    trust = np.where(std > 0, 1 / (1 + count * squares), 0)
    mean_error = std * np.sqrt((1 - trust) / count)
    return Estimate(mean + trust * (theory.mean - mean), variance, error, mean_error, theory.kurtosis)


def combined_law(runs: PlainRuns, adjoint: CoarseAdjoint | None) -> Law:
    """Its `method` is that of the more precise of the two."""
    count = len(runs)
    if adjoint is None:
        sample = Moments.of(runs.samples)
        arrays, reason = (
            (sample.mean, sample.variance, sample.error, sample.mean_error),
            f"It took {count:,} runs.",
        )
        return Law(runs.problem, *arrays, "runs", RunDetails(runs, sample.variance), reason)
    found = _blended(adjoint.estimate, runs.samples) if count else adjoint.estimate
    reason = f"It took {2 * len(adjoint.pairs)} coarse runs and {count or 'no'} real run{'s' * (count != 1)}."
    if count >= FEWEST_RUNS and np.median(found.error) ** 2 * (count - 1) > 1:
        return Law(runs.problem, *found[:4], "runs", RunDetails(runs, found.variance), reason)
    return Law(runs.problem, *found[:4], "adjoint", _AdjointDetails(runs, found.variance, adjoint), reason)


@dataclass(frozen=True, eq=False)
class _AdjointDetails(RunDetails):
    """The large answers come from solving the same coarse runs again, or else as for real runs."""

    adjoint: CoarseAdjoint

    def init_variance(self) -> Floats:
        return self.adjoint.init_share() * self.variance

    def covariance(self) -> Floats:
        return self.adjoint.covariance(self.variance)

    def draws(self, count: int, rng: np.random.Generator) -> None:
        return None

    @cached_property
    def _influences(self) -> Floats | None:
        with suppress(UnresolvedError):
            return self.adjoint.influences(USUAL_SECONDS)
        return None

    def influence(self) -> Floats:
        return super().influence() if self._influences is None else self._influences.mean(axis=0)

    @cached_property
    def _data(self) -> tuple[Floats, Floats]:
        """The infinitesimal jackknife, which is the first term of a series in parameters/rows.

        A bootstrap moves training further than the batches do, so the linear theory is less sure of it.
        """
        problem = self.adjoint.problem
        assert isinstance(problem.data, Table)
        left_out = 4 * problem.parameters / problem.data.count
        if left_out > _WORST_JACKKNIFE or self._influences is None:
            return super()._data
        each = self._influences**2 @ problem.data.weights
        noise = ratio(each.std(axis=0, ddof=1), each.mean(axis=0)) / len(each) ** 0.5
        return each.mean(axis=0), np.hypot(np.maximum(noise, 1.5 * self.adjoint.estimate.error), left_out)
