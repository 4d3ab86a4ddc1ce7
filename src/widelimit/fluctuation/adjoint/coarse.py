"""The law of real networks from the backward equation along coarse runs, and its measured error.

The runs come in pairs. The first of a pair gives the answer. The second checks it, by changing all that the
answer should not depend on: it has half the particles, steps twice as long, and the noise of real batches.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.adjoint.coarse_run import Coarseness, CoarseRun
from widelimit.fluctuation.adjoint.coarse_sweep import CoarseCourse
from widelimit.fluctuation.adjoint.covariance import Answer, answer, covariance, reading_times
from widelimit.fluctuation.observables import Observables
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, bucket, chunks, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map

_TOLERANCE, _MOST_PAIRS, _MOST_ROWS_PER_SWEEP = 0.14, 4, 2048
# A run that saves less than this factor of the steps has large steps, which one check cannot vouch for.
_LEAST_SAVING = 10
# A lone check gets this share of the batches' variance, since it cannot tell their scatter from a bias.
_FIRST_NOISE = 0.1
# The error, from the gap between checks and answers; from the width, times it; and at the least.
_GAP_SHARE, WIDTH_ERROR, _LEAST_ERROR = 0.7, 6.0, 0.025
# Nominal seconds: of a run, of a step, of a node and a particle, and of those for each parameter and block.
_START, _STEP, _ACTIVATION, _PRODUCT = 2e-3, 2e-5, 2.5e-9, 1e-9
_USUAL_STEPS = 80


class Estimate(NamedTuple):
    """A law's arrays with their errors, and the excess kurtosis that real runs should show."""

    mean: Floats
    variance: Floats
    error: Floats
    mean_error: Floats
    kurtosis: Floats


class _Pair(NamedTuple):
    answer: Answer
    check: Answer
    steps: int  # That the first run took.


def _pooled(squares: Floats) -> Floats:
    """Two runs often agree by chance at one query, but seldom at all of them."""
    return np.maximum(squares, squares.mean(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class CoarseAdjoint:
    """Some `pairs` of coarse runs at one `level`. Each level doubles the particles and halves the steps."""

    problem: Problem
    observables: Observables
    seed: int
    level: int = 0
    pairs: tuple[_Pair, ...] = ()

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
    def seconds(self) -> float:
        """The nominal time that the `pairs` took."""
        return sum(self._pair_seconds(pair.steps) for pair in self.pairs)

    @property
    def next_seconds(self) -> float:
        """That of `refined`."""
        if not self.pairs:
            usual = _USUAL_STEPS * (len(self._stops) + 3) / 4 * min(self._stops[-1] / 2000, 1) ** 0.3
            return self._pair_seconds(min(self._stops[-1], usual))
        count = len(self.pairs)
        return self.seconds * (4 if count == _MOST_PAIRS else _MOST_PAIRS / count - 1)

    @property
    def needs_more_checks(self) -> bool:
        """Whether the steps are so large that one check cannot vouch for the answer."""
        return len(self.pairs) == 1 and _LEAST_SAVING * self.pairs[0].steps > self._stops[-1]

    @property
    def expected_seconds(self) -> float:
        """The nominal time of a first answer, with all the checks that it is likely to need."""
        return self.next_seconds * (_MOST_PAIRS if self._stops[-1] < _LEAST_SAVING * _USUAL_STEPS / 2 else 1)

    def _course(self, number: int, *, check: bool = False, most_steps: float = np.inf) -> CoarseCourse:
        rng = np.random.default_rng([self.seed, self.level, number, check])
        coarseness = self._coarseness._replace(check=check, noise=check * (1.0 if number else _FIRST_NOISE))
        return CoarseCourse(CoarseRun(self.problem, coarseness, self._stops, rng, most_steps))

    def extended(self, count: int, seconds: float) -> "CoarseAdjoint":
        """With more pairs, until there are `count`."""
        most_steps = seconds / (1.6 * self._step_seconds() * (count - len(self.pairs)))

        def solved(job: tuple[int, bool]) -> tuple[Answer, int]:
            with np.errstate(all="ignore"):  # An explosion shows in the error.
                course = self._course(job[0], check=job[1], most_steps=most_steps)
                return answer(self.problem, course, self._padded), course.run.taken

        jobs = [(number, check) for number in range(len(self.pairs), count) for check in (False, True)]
        share = (
            2
            * _START
            * len(self._stops)
            / (self.seconds / len(self.pairs) if self.pairs else self.next_seconds)
        )
        with single_blas_thread():
            found = list(ordered_map(solved, jobs, python_share=share))
        more = (_Pair(one[0], check[0], one[1]) for one, check in zip(found[::2], found[1::2], strict=True))
        return replace(self, pairs=(*self.pairs, *more))

    def refined(self, seconds: float) -> "CoarseAdjoint":
        """With a first pair, with more pairs, or else at the next level.

        Raises:
            UnresolvedError: A run blows up, or this would take more than so many nominal `seconds`.
        """
        if len(self.pairs) == _MOST_PAIRS:
            return replace(self, level=self.level + 1, pairs=()).extended(_MOST_PAIRS, seconds)
        return self.extended(_MOST_PAIRS if self.pairs else 1, seconds)

    def _asked(self, array: Floats) -> Floats:
        return array[:, : len(self.observables.queries)].reshape(self.observables.shape + array.shape[2:])

    @cached_property
    def estimate(self) -> Estimate:
        """What the pairs say together. The error is infinite where they have exploded."""
        sides = zip(*(pair[:2] for pair in self.pairs), strict=True)
        answers, checks = (Answer(*map(np.array, zip(*side, strict=True))) for side in sides)
        count, width = len(self.pairs), self.problem.network.width
        trained = reading_times(self.problem, self.observables)[:, 1:] > 0
        with np.errstate(all="ignore"):
            mean, variance = answers.mean.mean(axis=0), np.maximum(answers.variance.mean(axis=0), 0)

            def squared_error(own: Floats, gaps: Floats) -> Floats:
                scatter = own.var(axis=0) / max(count - 1, 1)
                return _pooled(scatter + (_GAP_SHARE * gaps.mean(axis=0)) ** 2)

            gaps = np.log(ratio(checks.variance, variance, 1.0))
            # Noise that moves a check by a share ε leaves terms of second order, of about ε².
            nonlinear = _pooled((gaps**2).mean(axis=0))
            # A network's neurons are a sample, and a few of them may carry much of the variance.
            neurons, batches = (ratio(part.mean(axis=0), variance**2) for part in answers[3:5])
            narrow = trained * (WIDTH_ERROR / width + 2 * neurons)
            # Real runs round at every step, and that can be all the variance that is left.
            rounded = np.finfo(np.float32).eps ** 2 * mean**2 * self._stops[-1] / width
            left_out = nonlinear**2 + narrow**2 + np.minimum(ratio(rounded, variance), 9) ** 2
            error = np.sqrt(
                squared_error(ratio(answers.variance, variance), gaps) + left_out + _LEAST_ERROR**2
            )
            # A term that changes the variance by a share ε² shifts the mean by about ε deviations.
            std = np.sqrt(variance)
            squares = (
                squared_error(ratio(answers.mean, std), ratio(checks.mean - mean, std))
                + np.hypot(left_out**0.5, _LEAST_ERROR) / 2
            )
            error[~np.isfinite(error + squares + variance)] = np.inf
        return Estimate(*map(self._asked, (mean, variance, error, std * np.sqrt(squares), neurons + batches)))

    def init_share(self) -> Floats:
        """The share of the variance that comes from the initial weights."""
        parts = np.mean([(pair.answer.init, pair.answer.variance) for pair in self.pairs], axis=0)
        return self._asked(ratio(*parts))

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
        count = min(
            int(seconds / (self.pairs[0].steps * self._step_seconds(len(table.y)) + _START)), _MOST_PAIRS
        )
        if count < 2:
            raise UnresolvedError("The table is too long.")
        rule, size, runs = table.rule(), min(bucket(len(table.y)), _MOST_ROWS_PER_SWEEP), []
        with single_blas_thread():
            for course in map(self._course, range(count)):
                parts = (
                    rule._replace(x=rule.x[part], target=rule.target[part], weights=rule.weights[part])
                    for part in chunks(len(table.y), size)
                )
                courses = (replace(course, table=part.padded(size, np.float32)) for part in parts)
                effects = [answer(self.problem, each, self.observables).row_effects for each in courses]
                runs.append(
                    self._asked(
                        np.concatenate([np.broadcast_to(e, (*e.shape[:2], size)) for e in effects], axis=2)[
                            ..., : len(table.y)
                        ]
                    )
                )
        return (runs - (runs @ rule.weights)[..., None]) / table.count
