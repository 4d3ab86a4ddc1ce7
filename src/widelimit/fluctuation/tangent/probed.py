"""The law of any model, with the tangent theory as its leading sign, fitted at probes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widelimit.estimate.blend import TINY, Blend
from widelimit.estimate.fit import Fit, excess
from widelimit.estimate.samples import sample_variance
from widelimit.estimate.signs import Rows
from widelimit.fluctuation.tangent.accuracy import LEVEL_ERROR, size_error
from widelimit.fluctuation.tangent.response import Response, independent_sites, output_directions, squares
from widelimit.law.spread import upper_bound
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

_SITES, _MOST_SITES, _FEWEST_PROBES = 384, 4096, 64
_CHANCE_GAP = 0.9  # In logs, how far two networks' whole variance lies from the theory's by chance.
_LEVEL_GAIN = 0.8  # The error of the theory's level, over that of the regression's.
_BURST_ERROR = 0.7  # The relative deviation of one run's level of jitter.
_PROBE_GAP = 0.6  # In logs, the most that the probes' level usually differs from the queries'.


def probe_count(problem: Problem) -> int:
    return max(_SITES // problem.outputs, min(_FEWEST_PROBES, _MOST_SITES // problem.outputs), 8)


@dataclass(frozen=True, eq=False)
class Probed:
    """A regression, the rows that it was fitted at, the runs there, and its typical error there."""

    probes: Floats
    values: Floats
    fit: Fit
    error: float

    @classmethod
    def of(cls, problem: Problem, response: Response, probes: Floats, values: Sequence[Floats]) -> Self:
        """From each run's `values` at the probes, (iterates, probes, outputs)."""
        slow, fast, _ = response.at(probes, output_directions(problem, len(probes)))
        theory = (squares(slow) + squares(fast)).reshape(len(probes), -1)
        rows = Rows(np.array(values), theory=theory)
        fit = Fit.of(rows, None, classifies=problem.classifies)
        # The theory's level was fitted mode by mode, which is more precise than the regression's, unless
        # the two differ by more than chance.
        if np.ptp(fit.levels) == 0:
            gap = np.mean(np.log((theory + TINY) / (fit.variance(rows) + TINY)))
            fit = fit.scaled(np.exp(gap / (1 + gap**2 * (len(values) - 1) / _CHANCE_GAP**2)))
        # A kernel with few modes, as on unscaled inputs, leaves the level unsure even if the runs agree. The
        # count is squared, since training spreads the variance over far more modes than the kernel has.
        reach = float(upper_bound((len(values) - 1) * independent_sites(fast[:_SITES]) ** 2) - 1) / 3
        # Jitter comes in bursts, so each run has its own level of it.
        bursts = _BURST_ERROR * np.mean(squares(fast) / (theory.ravel() + TINY)) / np.sqrt(len(values) - 1)
        error = max(_LEVEL_GAIN * fit.modes.level_error, reach, float(bursts))
        if problem.mean_field:  # Here the theory tells the level too.
            error = 1 / np.hypot(1 / error, 1 / LEVEL_ERROR)
            small = size_error(problem.network.width, len(response.resampling))
            fit = replace(fit, misfit=max(fit.misfit, small**2))
        fit = replace(fit, modes=replace(fit.modes, level_error=error))
        return cls(probes, rows.values, fit, float(fit.at(rows).error.mean()))

    def at(self, rows: Rows, doubt: Floats) -> tuple[Blend, float]:
        """The blend at some queries, in flat arrays, and the error of its level.

        The probes set the level, so one query's answer does not depend on the others. But if the queries
        together contradict it, they are unlike the probes, and then they set it themselves.
        """
        fit, (runs, _, count, _) = self.fit, rows.values.shape
        axis = None if fit.signs.classifies else 0
        gap = np.log(excess(sample_variance(rows.values[:, :1]), fit.variance(rows), runs - 1, axis) + 1e-300)
        chance = _PROBE_GAP**2 + 9 * 2 / ((runs - 1) * count)
        fit = fit.scaled(np.exp(gap * np.maximum(1 - chance / gap**2, 0) ** 0.5) if count > 8 else 1.0)
        return fit.at(rows, doubt), fit.modes.level_error
