"""The law from plain runs. It serves every problem, and the other methods must beat it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widelimit.dynamics.batches import Stream
from widelimit.fluctuation.cost import USUAL_SECONDS
from widelimit.fluctuation.runs import MOST_USUAL_RUNS, PlainRuns, usual_runs
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.fluctuation.variances import (
    Variance,
)
from widelimit.law.law import Details, Law
from widelimit.problem.data import Table
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import is_open

_RUNS_PER_ROW = 32  # For influence by regression: its noise is then a sixth of std/√rows.


def solve_plain(runs: PlainRuns, rtol: float | None) -> Law:
    """The law of the `runs`, once they are finished."""
    runs.finish(rtol)
    value, error = runs.variance()
    mean, details = runs.samples[:, 0].mean(axis=0), RunDetails(runs, value, len(runs))
    nearby = ", each read at several nearby steps" if runs.samples.shape[1] > 1 else ""
    reason = f"It took {len(runs):,} runs{nearby}."
    return Law(runs.problem, mean, value, error, np.sqrt(value / len(runs)), "runs", details, reason)


@dataclass(frozen=True, eq=False)
class RunDetails(Details):
    """The parts of a law that need other runs, which are trained when a part is first read."""

    _runs: PlainRuns
    variance: Floats
    count: int  # The plain runs that these parts rest on, of which `runs` may hold fewer.

    @property
    def runs(self) -> PlainRuns:
        """They go on here if the solve's executor has closed since."""
        if self._runs.executor is not None and not is_open(self._runs.executor):
            self._runs.executor = None
        return self._runs

    def _extended(self, values: Floats, count: int) -> Floats:
        """The first runs' `values`, with those of the next ones until there are `count`."""
        more = range(len(values), count)
        return np.concatenate([values, self.runs.train(more)[:, 0]]) if more else values

    @cached_property
    def _values(self) -> Floats:
        return self._extended(self._runs.samples[:, 0], self.count)

    @property
    def of_outputs(self) -> bool:
        return self._runs.observables.of_outputs

    @cached_property
    def _factor(self) -> Floats:
        samples = self.runs.samples if self.count <= len(self.runs) else self._values
        deviations = (samples - samples.mean(axis=0)).reshape(-1, self.variance.size)
        return deviations * np.sqrt(ratio(self.variance.ravel(), (deviations**2).sum(axis=0)))

    def covariance(self) -> Floats:
        return (self._factor.T @ self._factor).reshape(self.variance.shape * 2)

    def draws(self, count: int, rng: np.random.Generator) -> Floats | None:
        return rng.standard_normal((count, len(self._factor))) @ self._factor

    def init_variance(self) -> Floats:
        """Each new run has the batches of one old run and the start of the next, which shows both parts."""
        old = self._values
        new = self.runs.train(range(len(old)), next_start=True)[:-1, 0]
        starts, batches = (((new - other) ** 2).sum(axis=0) for other in (old[:-1], old[1:]))
        return self.variance * ratio(starts, starts + batches, 1.0)

    @cached_property
    def _data(self) -> Variance:
        """What bootstrap samples of the rows add. Each has the start of a plain run, which cancels noise."""
        runs = self.runs
        plain = self._extended(self._values, usual_runs(runs.problem, runs.size, None))
        count = len(plain)
        both = runs.train(range(count), bootstrap=True)[:, 0], plain
        added = np.subtract(*((each - each.mean(axis=0)) ** 2 for each in both)) * count / (count - 1)
        value, noise = np.maximum(added.mean(axis=0), 0), added.std(axis=0, ddof=1) / count**0.5
        return Variance(value, ratio(noise, np.maximum(value, noise)))

    def data_variance(self) -> Floats:
        return self._data.value

    def data_error(self) -> Floats:
        return self._data.error

    def influence(self) -> Floats:
        """The slope of bootstrap runs in each row's count, if time allows; or else the tangent form's."""
        runs, table = self.runs, self.runs.problem.data
        assert isinstance(table, Table)
        count = max(_RUNS_PER_ROW * len(table.y), MOST_USUAL_RUNS)
        final = runs.observables.of_outputs and runs.observables.times is None
        if final and (count * runs.seconds > USUAL_SECONDS or not table.weights.all()):
            return solve_tangent(runs.problem, runs.observables.queries, seed=runs.seed).influence
        if not table.weights.all():
            raise UnresolvedError("Real runs cannot show the influence of a row of weight 0; drop such rows.")
        values = runs.train(range(count), bootstrap=True)[:, 0].reshape(count, -1)
        counts = np.array(
            [table.resampled(rng).weights for rng in Stream.BOOTSTRAP.of(runs.seed, range(count))]
        )
        slopes = np.linalg.lstsq(counts - counts.mean(axis=0), values - values.mean(axis=0), rcond=1e-8)[0]
        return (slopes - table.weights @ slopes / table.count).T.reshape(*self.variance.shape, -1)
