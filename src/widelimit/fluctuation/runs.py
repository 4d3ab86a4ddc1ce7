"""A growing set of real runs: how they are read, what variance they show, and how many are enough."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from widelimit.dynamics.members import Members, batch_rows, lanes_for, map_members
from widelimit.fluctuation.cost import USUAL_SECONDS, announced, require_affordable, run_seconds
from widelimit.fluctuation.observables import Observables
from widelimit.fluctuation.rare_rows import RareRows
from widelimit.fluctuation.variances import (
    INITIAL_NEURONS,
    LEAST_EXPLAINED,
    Variance,
    explained_share,
    has_giant_neurons,
    initial_variance,
    start_is_cheap,
    with_control,
    with_nearby,
)
from widelimit.problem.recipes import SGD
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.compilation import as_dtype
from widelimit.runtime.errors import DivergenceError, UnresolvedError
from widelimit.runtime.memory import require_memory

# By default: this error, from at least so many runs that a rare outcome shows, as far as the time allows.
USUAL_ERROR = 0.1
_FEWEST_RUNS, LEAST_USUAL_RUNS, MOST_USUAL_RUNS = 8, 128, 224
_PILOT_SECONDS, _MOST_PILOT_RUNS = 0.2, 32
# Tails so heavy that an `rtol` takes this many times the runs of a normal law may have no variance to find.
_MOST_TAIL_COST = 32
# Nearby iterates lie within this share of the steps on each side, and must save this factor of the runs.
_NEARBY_SHARE, _LEAST_NEARBY_GAIN = 0.2, 1.3
_READING_SHARE, _MOST_NEARBY_PAIRS = 0.125, 8  # Of a run's time, for the readings on each side.
_MOST_RUNS_WITH_START = 2**14  # Past this, the neurons that tell the start would not fit in memory.
_PAUSE_STEPS, _PAUSE_SECONDS = 6, 3e-4


def usual_runs(problem: Problem, queries: int, rtol: float | None) -> int:
    """The runs that a normal law needs for `rtol`; or, by default, for `USUAL_ERROR` if time allows."""
    needed = max(math.ceil(1 + 2 / (rtol or USUAL_ERROR) ** 2), _FEWEST_RUNS)
    return needed if rtol else min(needed, _affordable_runs(problem, queries))


def _affordable_runs(problem: Problem, queries: int) -> int:
    return max(int(USUAL_SECONDS / run_seconds(problem, queries)), _FEWEST_RUNS)


def _nearby_offsets(problem: Problem, observables: Observables) -> Floats:
    """Where to read around the last step, as shares of it. The first is the step itself."""
    last = observables.windows(problem)
    # A history is asked for where the variance changes quickly, and there nearby steps would bias it.
    if not isinstance(problem.training, SGD) or observables.times is not None or np.diff(last).any():
        return np.zeros(1)
    # In steps: a pause, which a member that trains alone shares with no other, and a row for each query.
    alone = _PAUSE_SECONDS * problem.training.steps / run_seconds(problem) if lanes_for(problem) == 1 else 0
    reading = max(_PAUSE_STEPS, alone) + max(len(observables.queries), 8) / batch_rows(problem)
    pairs = int(min(_READING_SHARE * last.max() / reading, _MOST_NEARBY_PAIRS))
    reach = _NEARBY_SHARE * np.arange(1, pairs + 1) / max(pairs, 1)
    return np.concatenate([[0], reach, -reach])


def _read(problem: Problem, observables: Observables, offsets: Floats, members: Members) -> Floats:
    """Train `members`, and give their values at each offset: (members, offsets, *observables.shape)."""
    first, last = observables.windows(problem).T
    if first[0] < last[0]:
        return observables.of(problem, members.finish())[:, None]
    # Even distances keep the phase of a run that oscillates at the edge of stability.
    wanted = last + 2 * np.trunc(offsets[:, None] * last / 2).astype(int)
    steps, order = np.unique(wanted, return_inverse=True)
    values = []
    for step in steps:
        weights = members.advance(step)
        values.append(observables.of(problem, as_dtype(weights, np.float64) if step in last else weights))
    members.check()
    return np.stack(values, axis=1)[:, order.ravel()].reshape(-1, len(offsets), *observables.shape)


def _read_with_start(read: Callable[[Members], Floats], observables: Observables, members: Members) -> Floats:
    """`read`, with the untrained values as a last offset."""
    values, start = read(members), observables.of(members.problem, members.initial)
    start = np.broadcast_to(start if observables.times is None else start[:, None], values[:, 0].shape)
    return np.concatenate([values, start[:, None]], axis=1)


def _read_from_next_start(read: Callable[[Members], Floats], seed: int, members: Members) -> Floats:
    """`read` of runs with these members' batches, but the initial weights of the members after them."""
    following = [number + 1 for number in members.numbers]
    members.restart(Members(members.problem, seed, following, lanes=lanes_for(members.problem)).initial)
    return read(members)


class _Estimates(NamedTuple):
    """The variance from the same runs: as a sample, with nearby steps, and with all that helps."""

    plain: Variance
    nearby: Variance
    best: Variance

    def gain(self, estimate: Variance) -> float:
        """The factor of runs that an `estimate` saves over the sample variance, at a typical query."""
        return float(np.median(ratio(self.plain.error, estimate.error, 1.0))) ** 2

    @property
    def nearby_pays(self) -> bool:
        return self.gain(self.nearby) >= _LEAST_NEARBY_GAIN


@dataclass(eq=False)
class PlainRuns:
    """The first members of the ensemble that `seed` gives, read for `observables`. More can be added."""

    problem: Problem
    observables: Observables
    seed: int
    executor: Executor | None = None
    progress: bool | None = False
    samples: Floats = field(init=False)  # (runs, offsets, *observables.shape)
    rare_rows: RareRows | None = field(default=None, init=False)  # Known once the adjoint has been tried.

    def __post_init__(self) -> None:
        self._offsets = _nearby_offsets(self.problem, self.observables)
        self.samples = np.empty((0, len(self._offsets), *self.observables.shape))
        self.giant_neurons = has_giant_neurons(self.problem)
        with_start = start_is_cheap(self.problem, self.observables) and not self.giant_neurons
        self._starts = self.samples[:, 0] if with_start else None
        self._initial: dict[int, Variance] = {}
        self._estimates: _Estimates | None = None
        self.size = math.prod(self.observables.shape)
        self.seconds = run_seconds(self.problem, self.size)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"executor": None}

    def __len__(self) -> int:
        return len(self.samples)

    def train(
        self, numbers: range, *, extra: bool = False, bootstrap: bool = False, next_start: bool = False
    ) -> Floats:
        """The samples of the members with these `numbers`, which are not kept.

        With `extra`, they are also read at nearby steps and, if that may help, untrained.
        """
        problem, offsets = self.problem, self._offsets if extra else np.zeros(1)
        size = len(offsets) * self.size
        require_memory(48 * numbers.stop * size, "Keeping the runs", "raise rtol, or solve for fewer queries")
        read: Callable[[Members], Floats] = partial(_read, problem, self.observables, offsets)
        if extra and self._starts is not None:
            read = partial(_read_with_start, read, self.observables)
        if next_start:
            read = partial(_read_from_next_start, read, self.seed)
        if len(offsets) > 1:
            steps = math.ceil(problem.training.steps * (1 + _NEARBY_SHARE))
            problem = replace(problem, training=replace(problem.training, steps=steps))
        groups = map_members(
            read, problem, self.seed, numbers, bootstrap=bootstrap, executor=self.executor, size=size
        )
        with closing(groups), announced("Training", len(numbers), self.seconds, self.progress) as advance:
            parts = []
            for part in groups:
                parts.append(part)
                advance(len(part))
        return np.concatenate(parts)

    def whole_batches(self, start: int, until: int) -> range:
        """The members from `start` to `until`, and those that would fill the last batch for nothing."""
        lanes = lanes_for(self.problem)
        return range(start, lanes * math.ceil(until / lanes))

    def extend(self, until: int) -> None:
        """Train on to at least `until` runs."""
        numbers = self.whole_batches(len(self), until)
        if not numbers:
            return
        if len(self) and not self._estimated().nearby_pays:
            self._forget_nearby()
        try:
            more = self.train(numbers, extra=True)
        except DivergenceError:
            if len(self._offsets) == 1:
                raise
            self._forget_nearby()  # It may be only the steps past the end that diverge.
            more = self.train(numbers, extra=True)
        self.samples, self._estimates = np.concatenate([self.samples, more[:, : len(self._offsets)]]), None
        if self._starts is not None:
            self._starts = np.concatenate([self._starts, more[:, -1]])
            if explained_share(self.samples[:, 0], self._starts).max() < LEAST_EXPLAINED:
                self._starts = None

    @property
    def remember_their_start(self) -> bool:
        """Whether the runs so far are mostly a multiple of their untrained values, at some query."""
        return self._starts is not None

    def _forget_nearby(self) -> None:
        self._offsets, self.samples, self._estimates = self._offsets[:1], self.samples[:, :1], None

    def variance(self) -> Variance:
        """The estimate from the runs so far."""
        value, error = self._estimated().best
        missed = 0 if self.rare_rows is None else self.rare_rows.error(len(self), value)
        return Variance(value, np.maximum(error, missed))

    def _estimated(self) -> _Estimates:
        if self._estimates is None:
            plain = Variance.of(self.samples[:, 0])
            nearby = plain if len(self._offsets) == 1 else with_nearby(self.samples, self._offsets)
            self._estimates = _Estimates(plain, nearby, self._with_start(nearby))
        return self._estimates

    def _with_start(self, nearby: Variance) -> Variance:
        if self._starts is None or not _MOST_PILOT_RUNS <= len(self) < _MOST_RUNS_WITH_START:
            return nearby
        inherited = explained_share(self.samples[:, 0], self._starts) >= LEAST_EXPLAINED
        # The untrained variance must stay well ahead of the runs in precision.
        neurons = INITIAL_NEURONS * 4 ** int(math.log(max(len(self) / 64, 1), 4))
        if neurons not in self._initial:
            self._initial[neurons] = initial_variance(self.problem, self.observables, self.seed, neurons)
        return nearby.where(inherited, with_control(self.samples[:, 0], self._starts, self._initial[neurons]))

    def start(self, rtol: float | None) -> None:
        """Train the few runs that show what more would cost, and that check a theory."""
        few = int(np.clip(_PILOT_SECONDS / self.seconds, _FEWEST_RUNS, _MOST_PILOT_RUNS))
        self.extend(min(few, usual_runs(self.problem, self.size, rtol)))

    def most(self, rtol: float | None) -> int:
        """The runs at which a solve stops, whatever its error."""
        if rtol:
            return _MOST_TAIL_COST * usual_runs(self.problem, self.size, rtol)
        return min(MOST_USUAL_RUNS, _affordable_runs(self.problem, self.size))

    def judge(self, rtol: float | None) -> Callable[..., Any]:
        """What picks the error that must meet the goal. In a history, the hardest moment matters."""
        return np.max if rtol or self.observables.times is not None else np.median

    def finish(self, rtol: float | None) -> None:
        """Train on until every error is below `rtol`, or else make the usual effort."""
        require_affordable(rtol)
        self.start(rtol)
        usual, pilot = usual_runs(self.problem, self.size, rtol), self._estimated()
        most, judge = self.most(rtol), self.judge(rtol)
        if pilot.nearby_pays and not rtol:  # The steps past the end count towards the cap.
            most = int(most / (1 + _NEARBY_SHARE + _READING_SHARE))
        first = max(math.ceil(usual / pilot.gain(pilot.best)), min(usual, LEAST_USUAL_RUNS))
        self.extend(min(first, most))
        while (excess := judge(self.variance().error) / (rtol or USUAL_ERROR)) > 1 and len(self) < most:
            self.extend(min(math.ceil(len(self) * min(1.05 * excess**2, 2)), most))
        if rtol and excess > 1:
            raise UnresolvedError(
                f"After {len(self):,} runs the error is still {excess * rtol:.2g}, because a few rare runs "
                "carry the variance; ask for a larger rtol."
            )
