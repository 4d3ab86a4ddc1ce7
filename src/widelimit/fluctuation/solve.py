"""`solve`: one entry to every method, and the choice between them."""

from concurrent.futures import Executor
from typing import Literal

from numpy.typing import ArrayLike

from widelimit.fluctuation.adjoint.solve import least_work, solve_adjoint
from widelimit.fluctuation.grid.solve import solve_grid
from widelimit.fluctuation.law import Law
from widelimit.fluctuation.observables import Queries, observe
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.problem.checks import real_number, whole_number
from widelimit.problem.data import Table
from widelimit.problem.smoothness import require_smooth
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.errors import DivergenceError, UnresolvedError

_METHODS = ("auto", "adjoint", "tangent", "grid")
# On tables of standardised rows the adjoint is good to this training time, and then starts to explode.
_SHORT_TRAINING = 60.0
_FEW_ROWS = 32
# What `auto` will risk on the adjoint: a few CPU seconds, in the adjoint's units of work.
_TRIAL_WORK = 4e9


def _adjoint_is_worth_trying(problem: Problem) -> bool:
    """Decided from sizes alone, since a failed trial on a real table would cost many training runs."""
    data = problem.data
    if isinstance(data, Table) and len(data.y) > _FEW_ROWS and problem.training.duration > _SHORT_TRAINING:
        return False
    return least_work(problem) <= _TRIAL_WORK / 2


def solve(
    problem: Problem,
    x: Queries,
    *,
    seed: int = 0,
    rtol: float | None = None,
    method: Literal["auto", "adjoint", "tangent", "grid"] = "auto",
    times: ArrayLike | None = None,
    limit: bool = False,
    executor: Executor | None = None,
    progress: bool = False,
) -> Law:
    """The law of a network's predictions over retrainings.

    Args:
        problem: The network, its data and its training.
        x: Queries, of shape (queries, inputs). Or a JAX function from one neuron's parameters to a number
            or a vector: the law is then that of its mean over the neurons (adjoint only).
        seed: Fixes the particles or the runs.
        rtol: The wanted `error`. By default each method makes its usual effort.
        method: `"adjoint"` solves the paper's backward equation on particles; `"tangent"` linearises round
            a few real runs; `"grid"` is the paper's own scheme, for neurons with two parameters. `"auto"`
            takes the adjoint where it is cheap and stable, and else the tangent form.
        times: Training times, from 0 to step_size·steps. Every array of the law then gains a leading axis
            for them, and describes the weights at that time, unaveraged (adjoint only).
        limit: Give the paper's limit of small steps. By default the adjoint also follows the first effects
            of finite steps, which brings it closer to real networks. The grid always gives the limit.
            Injected noise is followed either way.
        executor: Where the tangent method trains its real runs; see `ensemble`.
        progress: Show a progress bar for slow work.

    Raises:
        DivergenceError: The step size is too large.
        UnresolvedError: The chosen method cannot answer this problem, or cannot reach `rtol`.
    """
    problem = checked_problem(problem)
    if method not in _METHODS:
        raise ValueError(f"method must be one of {', '.join(_METHODS)}; got {method!r}.")
    seed = whole_number("seed", seed, least=0)
    rtol = None if rtol is None else real_number("rtol", rtol, positive=True)
    observables = observe(problem, x, times)
    require_smooth(problem.network.neuron, problem.data.dim)

    beyond_outputs = callable(x) or times is not None
    if beyond_outputs and method in ("tangent", "grid"):
        raise ValueError(f"times and test functions need method='adjoint'; got {method!r}.")
    if limit and method == "tangent":
        raise ValueError("The tangent method describes real runs; for limit=True use method='adjoint'.")
    if method == "grid":
        return solve_grid(problem, observables.queries, seed=seed, rtol=rtol, progress=progress)
    if method == "adjoint" or beyond_outputs or limit:
        return solve_adjoint(problem, observables, seed=seed, rtol=rtol, limit=limit)
    if method == "auto" and _adjoint_is_worth_trying(problem):
        try:
            return solve_adjoint(
                problem, observables, seed=seed, rtol=rtol, limit=False, most_work=_TRIAL_WORK
            )
        except (UnresolvedError, DivergenceError):
            pass  # Real runs can answer where the linearisation cannot, and they raise if training diverges.
    return solve_tangent(
        problem, observables.queries, seed=seed, rtol=rtol, executor=executor, progress=progress
    )
