"""The slow way to a retraining variance: train many networks."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.sgd import Run
from widelimit.montecarlo.moments import Moments
from widelimit.problem.checks import input_rows, whole_number
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.progress import progress_bar


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The moments of real training runs at each query."""

    moments: Moments

    @property
    def members(self) -> int:
        """The number of runs."""
        return self.moments.count

    @property
    def mean(self) -> Floats:
        """The mean prediction."""
        return self.moments.mean

    @property
    def variance(self) -> Floats:
        """The unbiased variance of the predictions."""
        return self.moments.variance

    @property
    def error(self) -> Floats:
        """The relative standard error of `variance`."""
        return self.moments.error


def _predict(problem: Problem, x: Floats, seed: int, bootstrap: bool, member: int) -> Floats:
    return Run(problem, seed, member, bootstrap=bootstrap).finish().predict(x)


def ensemble(
    problem: Problem,
    x: ArrayLike,
    *,
    members: int,
    seed: int = 0,
    bootstrap: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
) -> Ensemble:
    """Train `members` networks and return the moments of their predictions at `x`."""
    queries = input_rows("x", x, problem.data.dim)
    members = whole_number("members", members, least=2)
    total = None
    with progress_bar("Training", members, show=progress) as advance:
        for row in ordered_map(
            partial(_predict, problem, queries, seed, bootstrap), range(members), executor
        ):
            one = Moments.of(row[np.newaxis])
            total = one if total is None else total.merge(one)
            advance(1)
    assert total is not None
    return Ensemble(total)
