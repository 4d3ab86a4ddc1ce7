"""A growing set of real runs, and the parts of a law that further runs can measure."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from widelimit.dynamics.batches import Stream
from widelimit.dynamics.members import Members, lanes_for, map_members
from widelimit.fluctuation.cost import USUAL_SECONDS, announced, run_seconds
from widelimit.fluctuation.observables import Observables
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.law.law import Details
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.compilation import as_dtype
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import is_open
from widelimit.runtime.memory import require_memory

FEWEST_RUNS, _MOST_USUAL_RUNS = 8, 224
_RUNS_PER_ROW = 32  # For influence by regression: its noise is then a sixth of std/√rows.


def _read(observables: Observables, members: Members) -> Floats:
    """Train `members`, and give their values: (members, *observables.shape)."""
    problem = members.problem
    if observables.times is None:
        return observables.of(problem, as_dtype(members.finish(), np.float64))
    steps, order = np.unique(observables.steps(problem), return_inverse=True)
    values = [observables.of(problem, as_dtype(members.advance(step), np.float64)) for step in steps]
    members.check()
    return np.stack(values, axis=1)[:, order]


def _read_from_next_start(observables: Observables, seed: int, members: Members) -> Floats:
    """`_read` of runs with these members' batches, but the initial weights of the members after them."""
    following = [number + 1 for number in members.numbers]
    members.restart(Members(members.problem, seed, following, lanes=lanes_for(members.problem)).initial)
    return _read(observables, members)


@dataclass(eq=False)
class PlainRuns:
    """The first members of the ensemble that `seed` gives, read for `observables`. More can be added."""

    problem: Problem
    observables: Observables
    seed: int
    executor: Executor | None = None
    progress: bool | None = False
    samples: Floats = field(init=False)  # (runs, *observables.shape)

    def __post_init__(self) -> None:
        self.samples = np.empty((0, *self.observables.shape))
        self.size = math.prod(self.observables.shape)
        self.seconds = run_seconds(self.problem, self.size)
        # Without `rtol`: enough for an error of 10%, if time allows.
        self.usual = int(np.clip(USUAL_SECONDS / self.seconds, FEWEST_RUNS, _MOST_USUAL_RUNS))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"executor": None}

    def __len__(self) -> int:
        return len(self.samples)

    def train(self, numbers: range, *, bootstrap: bool = False, next_start: bool = False) -> Floats:
        """The values of the members with these `numbers`, which are not kept."""
        require_memory(48 * numbers.stop * self.size, "Keeping the runs", "raise rtol, or use fewer queries")
        read: Callable[[Members], Floats] = partial(_read, self.observables)
        if next_start:
            read = partial(_read_from_next_start, self.observables, self.seed)
        groups = map_members(
            read,
            self.problem,
            self.seed,
            numbers,
            bootstrap=bootstrap,
            executor=self.executor,
            size=self.size,
        )
        with closing(groups), announced("Training", len(numbers), self.seconds, self.progress) as advance:
            parts = []
            for part in groups:
                parts.append(part)
                advance(len(part))
        return np.concatenate(parts)

    def extend(self, until: int) -> None:
        """Train on to `until` runs, and to those that would fill the last batch of members for nothing."""
        lanes = lanes_for(self.problem)
        if numbers := range(len(self), lanes * math.ceil(until / lanes)):
            self.samples = np.concatenate([self.samples, self.train(numbers)])


@dataclass(frozen=True, eq=False)
class RunDetails(Details):
    """The parts of a law that need other runs, which are trained when a part is first read."""

    _runs: PlainRuns
    variance: Floats

    @property
    def runs(self) -> PlainRuns:
        """They go on here if the solve's executor has closed since."""
        if self._runs.executor is not None and not is_open(self._runs.executor):
            self._runs.executor = None
        return self._runs

    @property
    def of_outputs(self) -> bool:
        return self._runs.observables.of_outputs

    @cached_property
    def _factor(self) -> Floats:
        deviations = (self._runs.samples - self._runs.samples.mean(axis=0)).reshape(-1, self.variance.size)
        return deviations * np.sqrt(ratio(self.variance.ravel(), (deviations**2).sum(axis=0)))

    def covariance(self) -> Floats:
        return (self._factor.T @ self._factor).reshape(self.variance.shape * 2)

    def draws(self, count: int, rng: np.random.Generator) -> Floats | None:
        return rng.standard_normal((count, len(self._factor))) @ self._factor

    def init_variance(self) -> Floats:
        """Each new run has the batches of one old run and the start of the next, which shows both parts."""
        old = self.runs.samples
        new = self.runs.train(range(len(old)), next_start=True)[:-1]
        starts, batches = (((new - other) ** 2).sum(axis=0) for other in (old[:-1], old[1:]))
        return self.variance * ratio(starts, starts + batches, 1.0)

    @cached_property
    def _data(self) -> tuple[Floats, Floats]:
        """What bootstrap samples of the rows add. Each has the start of a plain run, which cancels noise."""
        runs, plain = self.runs, self.runs.samples
        if len(plain) < runs.usual:
            plain = np.concatenate([plain, runs.train(range(len(plain), runs.usual))])
        count = len(plain)
        both = runs.train(range(count), bootstrap=True), plain
        added = np.subtract(*((each - each.mean(axis=0)) ** 2 for each in both)) * count / (count - 1)
        value, noise = np.maximum(added.mean(axis=0), 0), added.std(axis=0, ddof=1) / count**0.5
        return value, ratio(noise, np.maximum(value, noise))

    def data_variance(self) -> Floats:
        return self._data[0]

    def data_error(self) -> Floats:
        return self._data[1]

    def influence(self) -> Floats:
        """The slope of bootstrap runs in each row's count, if time allows; or else the tangent form's."""
        runs, table = self.runs, self.runs.problem.data
        assert isinstance(table, Table)
        count = max(_RUNS_PER_ROW * len(table.y), _MOST_USUAL_RUNS)
        final = runs.observables.of_outputs and runs.observables.times is None
        if final and (count * runs.seconds > USUAL_SECONDS or not table.weights.all()):
            return solve_tangent(runs.problem, runs.observables.queries, runs.seed).influence
        if not table.weights.all():
            raise UnresolvedError("Real runs cannot show the influence of a row of weight 0; drop such rows.")
        values = runs.train(range(count), bootstrap=True).reshape(count, -1)
        counts = np.array(
            [table.resampled(rng).weights for rng in Stream.BOOTSTRAP.of(runs.seed, range(count))]
        )
        slopes = np.linalg.lstsq(counts - counts.mean(axis=0), values - values.mean(axis=0), rcond=1e-8)[0]
        return (slopes - table.weights @ slopes / table.count).T.reshape(*self.variance.shape, -1)
