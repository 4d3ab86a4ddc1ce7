"""`solve`: one entry to every method."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Literal

from numpy.typing import ArrayLike

from widelimit.fluctuation.adjoint.limit import solve_limit
from widelimit.fluctuation.cost import announced, require_affordable
from widelimit.fluctuation.grid.solve import solve_grid
from widelimit.fluctuation.observables import Queries, observe, require_differentiable
from widelimit.fluctuation.planner import Planner
from widelimit.fluctuation.runs import PlainRuns
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.interop.networks import runs_of
from widelimit.law.law import Law
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.checks import checked_seed, real_number

_METHODS = ("auto", "adjoint", "tangent", "runs", "grid")
# Added to the seed of the runs, so that they are not those of an `ensemble` that the law is held against.
_OWN_SEEDS = 2**62


def solve(
    problem: Problem,
    x: Queries,
    *,
    seed: int = 0,
    rtol: float | None = None,
    method: Literal["auto", "adjoint", "tangent", "runs", "grid"] = "auto",
    times: ArrayLike | None = None,
    limit: bool = False,
    networks: Sequence[Any] | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Law:
    """The law of a network's predictions over retrainings.

    Args:
        problem: The network, its data and its training.
        x: Queries, of shape (queries, inputs). Or a JAX function from one neuron's parameters to a number
            or a vector: the law is then that of its mean over the neurons. In an `MLP` these are the last
            hidden layer's, as (outgoing weights, incoming weights, bias).
        seed: Fixes the answer. No seed shares its runs with `ensemble` or `train`.
        rtol: The wanted `error` at every query. By default about 10%, or up to 30% if runs are costly.
        method: `"auto"` takes the cheapest method that it can vouch for, and says why in `law.reason`.
            `"adjoint"` solves the backward equation, and adds real runs where it is unsure; `"tangent"`
            linearises round a few real runs; `"runs"` trains many; `"grid"` is the scheme of Descours et
            al., for neurons with two parameters.
        times: Training times, from 0 to step_size·steps, or to the number of epochs. Every array of the law
            gains a leading axis for them, and describes the weights after the nearest step, unaveraged.
        limit: Give the limit of small steps and many neurons, rescaled to this width, with `error` measured
            against that limit. The grid always does. Injected noise is followed either way.
        networks: Your own runs of `problem`, in any form that `linearise` takes. They count as runs of the
            tangent method, and are checked against the stated training.
        executor: Where real runs are trained; see `ensemble`.
        progress: Show a progress bar with the estimated time. By default, only for long work.

    Returns:
        A `Law`, whose `error` and `mean_error` are distances from real retrainings.

    Raises:
        DivergenceError: The step size is too large.
        UnresolvedError: The chosen method cannot answer this problem, or cannot reach `rtol`.

    Example:
        ```python
        law = solve(paper_problem(), [-0.5, 0.5])
        law.std, law.error, law.reason
        ```
    """
    problem = checked_problem(problem)
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}; got {method!r}.")
    seed = checked_seed(seed)
    rtol = None if rtol is None else real_number("rtol", rtol, positive=True)
    observables = observe(problem, x, times, limit=limit)
    if networks is not None:
        if method not in ("auto", "tangent") or limit or callable(x) or times is not None:
            raise ValueError(
                "networks are finished runs for the tangent method; with them, give queries, and leave out "
                "method, times and limit."
            )
        method = "tangent"
    if (callable(x) or times is not None) and method in ("tangent", "grid"):
        raise ValueError(f"times and test functions need method='adjoint', 'runs' or 'auto'; got {method!r}.")
    if limit and method in ("tangent", "runs"):
        raise ValueError(f"method={method!r} describes real runs; for limit=True use method='adjoint'.")
    if limit or method in ("adjoint", "grid"):
        problem.require_mean_field("limit=True" if limit else f"method={method!r}")
        require_differentiable(problem, observables)
    if not limit and method != "grid":
        require_affordable(rtol)

    runs_seed = seed + _OWN_SEEDS
    planner = Planner(PlainRuns(problem, observables, runs_seed, executor, progress), rtol)
    reason = "It was asked for."
    if method == "grid":
        law = solve_grid(problem, observables.queries, seed=seed, rtol=rtol, progress=bool(progress))
    elif limit:
        with announced("Solving the flow", 1, 0.0, progress) as advance:
            law = solve_limit(problem, observables, seed, rtol)
            advance(1)
        reason = "The limit was asked for, and the adjoint along the flow gives it."
    elif method == "tangent":
        own = () if networks is None else runs_of(problem, networks)
        law = solve_tangent(problem, observables.queries, runs_seed, rtol, executor, progress, own)
        reason = "It can use the given networks." if own else reason
    elif method == "auto":
        return planner.cheapest()
    else:
        law = planner.by_adjoint() if method == "adjoint" else planner.by_runs()
    return replace(law, reason=f"{reason} {law.reason}".strip())
