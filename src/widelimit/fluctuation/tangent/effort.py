"""How the tangent method shares its time between real runs and linear algebra, in nominal CPU seconds."""

from typing import NamedTuple

import numpy as np

from widelimit.dynamics.members import batch_rows, step_sizes
from widelimit.fluctuation.cost import USUAL_SECONDS, row_seconds, run_seconds
from widelimit.fluctuation.tangent.accuracy import USELESS_WIDTH
from widelimit.fluctuation.tangent.cloud import KERNEL_NETWORKS, Dynamics
from widelimit.fluctuation.tangent.comparison import COMPARED_SITES
from widelimit.fluctuation.tangent.runs import nearby_steps
from widelimit.fluctuation.tangent.theory import SITES_PER_LANDMARK, landmark_count
from widelimit.problem.data import Table
from widelimit.problem.networks import MLP
from widelimit.problem.spec import Problem

_RANK, _LOW_RANK, _RANKS = 512, 384, (512, 768, 1024)
# The rates of the machine in docs/benchmarks.md.
_START, _PRODUCT, _PER_RANK_CUBED = 0.02, 1.6e-11, 2.5e-10
_PYTORCH_STEP, _PYTORCH_LAYER, _PYTORCH_MOMENTS = 6e-5, 3.5e-5, 3.5e-5
# In the papers' setting: the runs that the algebra may cost, and the runs that short training is worth.
_ALGEBRA_IN_RUNS, _MOST_USUAL_RUNS = 2.0, 32
_COSTLY_RUN, _LONG_RUN = 0.06, 0.3  # Past these seconds, three runs will do; and then two.
_SOLVE_SHARE, _MOST_REPLAYS = 0.9, 128  # Elsewhere: the share of a PyTorch run's time, and the most runs.
_USUAL_ERROR = 0.27  # Of the theory's variance, fitted by `benchmarks/tables.py accuracy`.


def usual_rank(dynamics: Dynamics | None) -> int:
    """A ridge that is fitted makes up for a lower rank."""
    return _LOW_RANK if dynamics is None else _RANK


def algebra_seconds(problem: Problem, rank: int, queries: int = 0) -> float:
    """Building a form of this rank, scaling it, and reading it at so many `queries`."""
    rows = len(problem.data.y) * problem.outputs if isinstance(problem.data, Table) else np.inf
    sites, rank = (
        min(rows, SITES_PER_LANDMARK * rank),
        landmark_count(rows, rank, known_dynamics=problem.mean_field),
    )
    network, read = problem.network, sites + COMPARED_SITES + queries * problem.outputs
    if isinstance(network, MLP):
        entry = problem.data.dim + 2 * sum(network.hidden)
    else:
        entry = min(step_sizes(problem)[1], 2**18 // KERNEL_NETWORKS)
    return _START + _PER_RANK_CUBED * rank**3 + _PRODUCT * read * rank * (KERNEL_NETWORKS * entry + 4096)


def read_run_seconds(problem: Problem, queries: int = 0) -> float:
    """One run, with each of its iterates read at the probes and the `queries`."""
    return run_seconds(
        problem, (1 + len(nearby_steps(problem))) * (COMPARED_SITES + queries * problem.outputs)
    )


def pytorch_seconds(problem: Problem) -> float:
    """One run in an eager PyTorch loop, where each step's overhead outweighs small layers' arithmetic."""
    layers = len(problem.network.hidden) + 1 if isinstance(problem.network, MLP) else 2
    overhead = _PYTORCH_STEP + layers * (_PYTORCH_LAYER + _PYTORCH_MOMENTS * problem.recipe.adaptive)
    return problem.schedule.steps * (overhead + batch_rows(problem) * row_seconds(problem))


def affordable_runs(problem: Problem, rank: int, share: float) -> int:
    """How many runs, beside the algebra, fit in this `share` of the time of one in PyTorch."""
    left = min(share * pytorch_seconds(problem), USUAL_SECONDS) - algebra_seconds(problem, rank)
    return int(np.clip(left // read_run_seconds(problem), 0, _MOST_REPLAYS))


class Effort(NamedTuple):
    """How many networks a solve trains at first, and the rank of its form."""

    runs: int
    rank: int


def plan(problem: Problem, rtol: float | None) -> Effort:
    """The usual effort, which does not depend on the queries."""
    run = read_run_seconds(problem)
    if not problem.mean_field:
        rank = _LOW_RANK
        return Effort(
            max(affordable_runs(problem, rank, _SOLVE_SHARE), KERNEL_NETWORKS + 1) if rtol is None else 8,
            rank,
        )
    costly = rtol is None and run > _COSTLY_RUN
    budget = run * max(_ALGEBRA_IN_RUNS, 0 if rtol is None else 0.1 / rtol**2)
    ranks = (rank for rank in _RANKS if algebra_seconds(problem, rank) <= budget)
    rank = max([_LOW_RANK if costly else _RANK, *ranks])
    if costly:
        return Effort(KERNEL_NETWORKS - (run > _LONG_RUN), rank)
    # Runs that cost little beside the algebra are worth having.
    runs = int(np.clip(algebra_seconds(problem, rank) // run, KERNEL_NETWORKS, _MOST_USUAL_RUNS))
    return Effort(runs if rtol is None or rtol > _USUAL_ERROR else max(runs, 8), rank)


class Forecast(NamedTuple):
    """What the tangent method should cost and give.

    Attributes:
        runs: The real runs that it should train.
        seconds: Its whole time.
        error: The typical `error` that it should reach.
    """

    runs: int
    seconds: float
    error: float


def forecast(problem: Problem, queries: int, rtol: float | None) -> Forecast:
    """From the problem's sizes alone."""
    runs, rank = plan(problem, rtol)
    worth = 2 / (_USUAL_ERROR**2 + (USELESS_WIDTH / problem.network.width) ** 2)
    if rtol is not None:
        runs = max(runs, int(2 / rtol**2 - worth) + 1)
    seconds = algebra_seconds(problem, rank, queries) + runs * read_run_seconds(problem, queries)
    return Forecast(runs, seconds, float(np.sqrt(2 / (runs - 1 + worth))))
