"""How the tangent method shares its time between real runs and linear algebra, in nominal CPU seconds."""

import numpy as np

from widelimit.dynamics.members import batch_rows, step_sizes
from widelimit.fluctuation.cost import USUAL_SECONDS, row_seconds, run_seconds
from widelimit.fluctuation.tangent.linearised import KERNEL_NETWORKS
from widelimit.fluctuation.tangent.runs import nearby_steps
from widelimit.fluctuation.tangent.theory import SITES_PER_LANDMARK, landmark_count
from widelimit.problem.data import Table
from widelimit.problem.networks import MLP
from widelimit.problem.spec import Problem

_RANK, _MEAN_FIELD_RANK, _PROBED_SITES = 384, 512, 576
# The rates of the machine in docs/benchmarks.md.
_START, _PRODUCT, _PER_RANK_CUBED = 0.02, 1.6e-11, 2.5e-10
_PYTORCH_STEP, _PYTORCH_LAYER = 6e-5, 3.5e-5
_LONG_RUN = 0.3  # Past these seconds, two runs of a mean-field network will do.
_SOLVE_SHARE, _MOST_RUNS = 0.9, 128  # Of the time of one run in PyTorch; and the most that fit in it.


def usual_rank(problem: Problem) -> int:
    """A mean-field network needs more, since it has no fitted ridge to make up for a low rank."""
    return _MEAN_FIELD_RANK if problem.mean_field else _RANK


def algebra_seconds(problem: Problem, rank: int) -> float:
    """Building a form of this rank, and scaling it."""
    rows = len(problem.data.y) * problem.outputs if isinstance(problem.data, Table) else np.inf
    read, rank = min(rows, SITES_PER_LANDMARK * rank) + _PROBED_SITES, landmark_count(problem, rows, rank)
    if isinstance(problem.network, MLP):
        entry = problem.data.dim + 2 * sum(problem.network.hidden)
    else:
        entry = min(step_sizes(problem)[1], 2**18 // KERNEL_NETWORKS)
    return _START + _PER_RANK_CUBED * rank**3 + _PRODUCT * read * rank * (KERNEL_NETWORKS * entry + 4096)


def read_run_seconds(problem: Problem, queries: int = 0) -> float:
    """One run, with each of its iterates read at the probes and the `queries`."""
    return run_seconds(
        problem, (1 + len(nearby_steps(problem))) * (_PROBED_SITES + queries * problem.outputs)
    )


def affordable_runs(problem: Problem, rank: int, share: float) -> int:
    """How many runs, beside the algebra, fit in this `share` of the time of one in an eager PyTorch loop."""
    layers = len(problem.network.hidden) + 1 if isinstance(problem.network, MLP) else 2
    overhead = _PYTORCH_STEP + layers * _PYTORCH_LAYER * (1 + problem.recipe.adaptive)
    pytorch = problem.schedule.steps * (overhead + batch_rows(problem) * row_seconds(problem))
    left = min(share * pytorch, USUAL_SECONDS) - algebra_seconds(problem, rank)
    return int(np.clip(left // read_run_seconds(problem), 0, _MOST_RUNS))


def first_runs(problem: Problem) -> int:
    """How many networks a solve trains at first: more, if they cost little beside the algebra."""
    if not problem.mean_field:
        return max(affordable_runs(problem, _RANK, _SOLVE_SHARE), KERNEL_NETWORKS + 1)
    # Its higher rank calls for no more runs.
    run, algebra = read_run_seconds(problem), algebra_seconds(problem, _RANK)
    return int(np.clip(algebra // run, KERNEL_NETWORKS - (run > _LONG_RUN), _MOST_RUNS // 4))
