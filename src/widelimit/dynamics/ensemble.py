"""The slow way to a retraining variance: train many networks."""

import os
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.checkpoint import Checkpoint
from widelimit.dynamics.moments import Moments
from widelimit.dynamics.sgd import Run
from widelimit.problem.checks import input_rows, whole_number
from widelimit.problem.identity import Identity
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

# A job should outlast the milliseconds that it takes to hand out: about 0.1 s, in activations computed.
_WORK_PER_JOB = 2e8
_FEWEST_JOBS = 32
_PREDICTIONS_PER_JOB = 2**17


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The moments of real training runs at each query."""

    problem: Problem = field(repr=False)
    x: Floats = field(repr=False)
    bootstrap: bool
    seeds: frozenset[int]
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

    def merge(self, other: "Ensemble") -> "Ensemble":
        """Both ensembles as one. They must answer the same question, from different seeds."""
        ours, theirs = (Identity.of(part.problem, part.x, part.bootstrap) for part in (self, other))
        if not ours.matches(theirs):
            raise ValueError("These ensembles differ in their problem, their queries or bootstrap.")
        if shared := self.seeds & other.seeds:
            raise ValueError(
                f"Both ensembles hold the members of seed {min(shared)}; train one with another seed."
            )
        return replace(self, seeds=self.seeds | other.seeds, moments=self.moments.merge(other.moments))


def _predict(problem: Problem, x: Floats, seed: int, bootstrap: bool, members: range) -> Floats:
    return np.array(
        [Run(problem, seed, member, bootstrap=bootstrap).finish().predict(x) for member in members]
    )


def _members_per_job(problem: Problem, queries: int, members: int) -> int:
    training = problem.training
    work = 1e6 + training.steps * (2e3 + training.batch_size * problem.network.width)
    return max(1, min(int(_WORK_PER_JOB / work), members // _FEWEST_JOBS, _PREDICTIONS_PER_JOB // queries))


def ensemble(
    problem: Problem,
    x: ArrayLike,
    *,
    members: int,
    seed: int = 0,
    bootstrap: bool = False,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Ensemble:
    """Train many networks and return the moments of their predictions. Memory does not grow with `members`.

    Args:
        problem: The network, its data and its training.
        x: Queries, of shape (queries, inputs).
        members: How many networks to train.
        seed: Fixes every member, however the work is split.
        bootstrap: Train each member on its own resample of the table.
        executor: Where to train, such as Dask's `client.get_executor()`. By default, on all local cores.
        checkpoint: A file that holds the progress. The same call resumes from it, and a call with more
            `members` extends it.
        progress: Show a progress bar.

    Raises:
        DivergenceError: The step size is too large.
    """
    queries = input_rows("x", x, problem.data.dim)
    members, seed = whole_number("members", members, least=2), whole_number("seed", seed, least=0)
    require_memory(200 * len(queries), "The moments", "use fewer queries")
    store = (
        None
        if checkpoint is None
        else Checkpoint(checkpoint, Identity.of(problem, queries, seed, bool(bootstrap)))
    )
    total = store.load() if store else None
    left = range(total.count if total else 0, members)
    if left.start > members:
        raise ValueError(f"{checkpoint} already holds {left.start} members; ask for at least as many.")
    jobs = (left[part] for part in chunks(len(left), _members_per_job(problem, len(queries), members)))
    results = ordered_map(partial(_predict, problem, queries, seed, bootstrap), jobs, executor)
    with closing(results), progress_bar("Training", members, show=progress) as advance:
        advance(left.start)
        try:
            for predictions in results:
                for row in predictions:  # One at a time, so that even the rounding ignores the split.
                    one = Moments.of(row[np.newaxis])
                    total = total.merge(one) if total else one
                if store and total:
                    store.save(total)
                advance(len(predictions))
        finally:
            if store and total:
                store.save(total, now=True)
    assert total is not None
    return Ensemble(problem, queries, bool(bootstrap), frozenset([seed]), total)
