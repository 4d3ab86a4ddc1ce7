"""The law of real networks from the backward equation along coarse runs, and its measured error.

The runs come in pairs. The first of a pair gives the answer. The second checks it, by changing all that the
answer should not depend on: it has half the particles, steps twice as long, and the noise of real batches.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from widelimit.fluctuation.adjoint.coarse_error import Estimate, Pair, estimate, parts
from widelimit.fluctuation.adjoint.coarse_run import Coarseness, CoarseRun
from widelimit.fluctuation.adjoint.coarse_sweep import CoarseCourse
from widelimit.fluctuation.adjoint.covariance import Answer, answer, covariance, reading_times
from widelimit.fluctuation.adjoint.rare import missed_inputs
from widelimit.fluctuation.observables import Observables
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, bucket, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map

_TOLERANCE, MOST_PAIRS, _MOST_TABLE_ROWS = 0.14, 4, 2**15
# A run that saves less than this factor of the steps has large steps, which one check cannot vouch for.
_LEAST_SAVING = 10
# A lone check gets this share of the batches' variance, since it cannot tell their scatter from a bias.
_FIRST_NOISE = 0.1
# Nominal seconds: of a run, of a step, of a node and a particle, and of those for each parameter and block.
_START, _STEP, _ACTIVATION, _PRODUCT = 2e-3, 2e-5, 2.5e-9, 1e-9
_USUAL_STEPS = 80


@dataclass(frozen=True, eq=False)
class CoarseAdjoint:
    """Some `pairs` of coarse runs at one `level`. Each level doubles the particles and halves the steps."""

    problem: Problem
    observables: Observables
    seed: int
    level: int = 0
    pairs: tuple[Pair, ...] = ()

    @cached_property
    def _coarseness(self) -> Coarseness:
        data = self.problem.data
        nodes = 64 if isinstance(data, Table) or data.dim > 2 else 16 * data.dim
        return Coarseness((512 if nodes == 16 else 256) << self.level, nodes, _TOLERANCE / 2**self.level)

    @cached_property
    def _stops(self) -> list[int]:
        times = reading_times(self.problem, self.observables)
        return np.unique(np.rint(times / self.problem.training.step_size)).astype(int).tolist()

    @cached_property
    def _padded(self) -> Observables:
        """A few queries are joined by inputs like the data's, which cost nothing and steady the error."""
        observables, missing = self.observables, CoarseCourse.block - math.prod(self.observables.shape)
        if not observables.of_outputs or observables.times is not None or missing <= 0:
            return observables
        more = self.problem.data.draw(np.random.default_rng(0), missing)[0]
        return observables._replace(queries=np.concatenate([observables.queries, more]))

    def _step_seconds(self, table_rows: int = 0) -> float:
        particles, nodes = self._coarseness[:2]
        queries, times = len(self.observables.queries), len(reading_times(self.problem, self.observables))
        if self.problem.data.dim == 1:  # On a line, many queries are carried as mixtures of a few.
            queries, times = queries // 64 + 1, 4 * times
        blocks = math.ceil(queries * (times + 1) / 2 / CoarseCourse.block)
        product = blocks * (self.problem.parameters + 1) * _PRODUCT
        return _STEP + (nodes + table_rows) * particles * (_ACTIVATION + product)

    def _pair_seconds(self, steps: float) -> float:
        return 2 * _START * len(self._stops) + 1.6 * steps * self._step_seconds()

    @property
    def _steps(self) -> float:
        """Those of a first run, as taken or as expected."""
        usual = _USUAL_STEPS * (len(self._stops) + 3) / 4 * min(self._stops[-1] / 2000, 1) ** 0.3
        return self.pairs[0].steps if self.pairs else min(self._stops[-1], usual)

    @property
    def needs_more_checks(self) -> bool:
        """Whether the real steps are so large that one check cannot vouch for the answer."""
        return len(self.pairs) <= 1 and _LEAST_SAVING * self._steps > self._stops[-1]

    def seconds(self, pairs: int) -> float:
        """The nominal time of so many pairs."""
        return pairs * self._pair_seconds(self._steps)

    @property
    def next_seconds(self) -> float:
        """That of `refined`. A pair of the next level costs four of this one's."""
        count = len(self.pairs)
        return self.seconds(4 * count if count == MOST_PAIRS else MOST_PAIRS - count if count else 1)

    def _course(self, number: int, *, check: bool = False, most_steps: float = np.inf) -> CoarseCourse:
        rng = np.random.default_rng([self.seed, self.level, number, check])
        coarseness = self._coarseness._replace(check=check, noise=check * (1.0 if number else _FIRST_NOISE))
        return CoarseCourse(CoarseRun(self.problem, coarseness, self._stops, rng, most_steps))

    def extended(self, count: int, seconds: float) -> "CoarseAdjoint":
        """With more pairs, until there are `count`."""
        most_steps = seconds / (1.6 * self._step_seconds() * (count - len(self.pairs)))

        def solved(job: tuple[int, bool]) -> tuple[Answer, int, float, float]:
            with np.errstate(all="ignore"):  # An explosion shows in the error.
                course = self._course(job[0], check=job[1], most_steps=most_steps)
                missed = 0.0 if any(job) else missed_inputs(course.run, np.random.default_rng(self.seed))
                return (
                    answer(self.problem, course, self._padded),
                    course.run.taken,
                    course.run.feedback,
                    missed,
                )

        jobs = [(number, check) for number in range(len(self.pairs), count) for check in (False, True)]
        python_share = self._pair_seconds(0) / self._pair_seconds(self._steps)
        with single_blas_thread():
            found = list(ordered_map(solved, jobs, python_share=python_share))
        more = (Pair(one[0], check[0], *one[1:]) for one, check in zip(found[::2], found[1::2], strict=True))
        return replace(self, pairs=(*self.pairs, *more))

    def refined(self, seconds: float) -> "CoarseAdjoint":
        """With a first pair, with more pairs, or else at the next level.

        Raises:
            UnresolvedError: A run blows up, or this would take more than so many nominal `seconds`.
        """
        if len(self.pairs) == MOST_PAIRS:
            return replace(self, level=self.level + 1, pairs=()).extended(MOST_PAIRS, seconds)
        return self.extended(MOST_PAIRS if self.pairs else 1, seconds)

    def _asked(self, array: Floats) -> Floats:
        return array[:, : len(self.observables.queries)].reshape(self.observables.shape + array.shape[2:])

    @cached_property
    def estimate(self) -> Estimate:
        """What the pairs say together."""
        steps = reading_times(self.problem, self.observables)[:, 1:] / self.problem.training.step_size
        return Estimate(*map(self._asked, estimate(self.pairs, self.problem.network.width, steps)))

    def init_share(self) -> Floats:
        """The share of the variance that comes from the initial weights."""
        init, sgd = parts(self.pairs)
        return self._asked(ratio(init, init + sgd))

    def covariance(self, variance: Floats) -> Floats:
        """The covariance between the queries, scaled to have this `variance`. The runs are solved again."""
        courses = map(self._course, range(len(self.pairs)))
        with single_blas_thread():
            return covariance(self.problem, courses, self.observables, variance)

    def influences(self, seconds: float) -> Floats:
        """The effect of each row of the table, by each of several runs: (runs, *shape, rows).

        Raises:
            UnresolvedError: Two runs would take more than so many nominal `seconds`.
        """
        table = self.problem.data
        assert isinstance(table, Table)
        count = min(int(seconds / (_START + self._steps * self._step_seconds(len(table.y)))), MOST_PAIRS)
        if count < 2 or len(table.y) > _MOST_TABLE_ROWS:
            raise UnresolvedError("The table is too long.")
        rule = table.rule().padded(bucket(len(table.y)), np.float32)
        with single_blas_thread():
            courses = (replace(self._course(number), table=rule) for number in range(count))
            runs = np.array(
                [self._asked(answer(self.problem, one, self.observables).row_effects) for one in courses]
            )
        return (runs - (runs @ rule.weights)[..., None])[..., : len(table.y)] / table.count
