"""What work would cost, in nominal CPU seconds.

Costs follow from sizes and are never timed, so that a seed gives the same answer however busy the machine is.
The rates are those of the machine in docs/benchmarks.md.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from widelimit.dynamics.members import batch_rows, lanes_for, step_sizes
from widelimit.problem.data import Population
from widelimit.problem.networks import MLP
from widelimit.problem.spec import Problem
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import worker_count
from widelimit.runtime.progress import progress_bar

# Without `rtol`, a solve plans to end within this time, unless its first few runs alone take longer.
USUAL_SECONDS = 10.0
_LONG_SECONDS = 20.0
_SMALLEST_RTOL = 0.005  # About 100,000 runs.

_START, _STEP = 2e-4, 5e-7  # Of a member that shares them with others; one that trains alone pays four times.
_DRAWN_INPUT, _TABLE_INPUT, _DRAWN_WEIGHT = 1.2e-8, 4e-9, 2e-8
_ACTIVATION, _SLOW_ACTIVATION, _PRODUCT, _MOVED_WEIGHT = 4e-10, 2e-9, 3e-11, 1e-9
_QUERY_ROWS = 8  # Predictions are in float64, so a query costs as much as this many rows of a batch.


def row_seconds(problem: Problem) -> float:
    """The arithmetic of one row of one step."""
    (activations, weights), rows = step_sizes(problem), batch_rows(problem)
    slow = getattr(problem.model, "activation", None) in ("softplus", "gelu", "elu")
    return activations / rows * (_SLOW_ACTIVATION if slow else _ACTIVATION) + weights * _PRODUCT


def run_seconds(problem: Problem, queries: int = 0) -> float:
    """One member of an ensemble, read at so many `queries`."""
    recipe, weights, overhead = problem.recipe, step_sizes(problem)[1], 1 if lanes_for(problem) > 1 else 4
    drawing = problem.data.dim * (_DRAWN_INPUT if isinstance(problem.data, Population) else _TABLE_INPUT)
    moving = _MOVED_WEIGHT * isinstance(problem.network, MLP) + _DRAWN_WEIGHT * bool(recipe.weight_noise)
    step = overhead * _STEP + batch_rows(problem) * (drawing + row_seconds(problem)) + weights * moving
    reading = _QUERY_ROWS * queries / problem.outputs * row_seconds(problem)
    return overhead * _START + 3 * _DRAWN_WEIGHT * weights + problem.schedule.steps * step + reading


def require_affordable(rtol: float | None) -> None:
    """Refuse an `rtol` that real runs would take too long to reach."""
    if rtol is not None and rtol < _SMALLEST_RTOL:
        raise UnresolvedError(
            f"rtol={rtol:g} would take about {2 / rtol / rtol:.0g} training runs; ask for at least "
            f"{_SMALLEST_RTOL}, or for limit=True."
        )


def announced(
    description: str, jobs: int, seconds_each: float, progress: bool | None
) -> AbstractContextManager[Callable[[int], None]]:
    """A progress bar that starts with the time that these jobs should take on this machine's cores."""
    seconds = jobs * seconds_each
    show = seconds > _LONG_SECONDS if progress is None else progress
    expected = seconds / min(worker_count(None), jobs) if show else None
    return progress_bar(description, jobs, show=show, expected_seconds=expected)
