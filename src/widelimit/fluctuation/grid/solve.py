"""Setting up the grid and its mean field, and reading the law off the solution."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.flow import Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.dynamics.network import outputs
from widelimit.fluctuation.adjoint.covariance import batch_covariance
from widelimit.fluctuation.adjoint.limit import solve_limit
from widelimit.fluctuation.grid.proxy import MeanField, proxy_field
from widelimit.fluctuation.grid.scheme import Grid, read, step_back
from widelimit.fluctuation.observables import Observables, evaluate, observe
from widelimit.law.law import Details, Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.smoothness import require_smooth
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.arrays import Floats, bucket, chunks, pad
from widelimit.runtime.checks import checked_seed, finite_array, real_number, whole_number
from widelimit.runtime.compilation import precision
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

_PARTICLES, _INITIAL_DRAWS = 2048, 2**15
_USUAL_NODES = 96**2
_STEPS_PER_CALL = 32
# The nonlocal term is explicit, so a step must be short beside the kernel's fastest mode.
_USUAL_STEP_TIMES_RATE = 0.35
_FEWEST_STEPS = 256
# Nodes × steps × (queries + rows); a core does about 1e9 a second.
_MOST_WORK = 2e13


class _GridSolution(NamedTuple):
    init: Floats
    sgd: Floats
    row_effects: Floats  # I − E[I], of shape (queries, rows).

    @property
    def variance(self) -> Floats:
        return np.diag(self.init + self.sgd)


@dataclass(frozen=True, eq=False)
class _GridDetails(Details):
    solution: _GridSolution
    problem: Problem
    reference: Law  # By the particle method.

    def init_variance(self) -> Floats:
        return np.diag(self.solution.init)

    def covariance(self) -> Floats:
        return self.solution.init + self.solution.sgd

    def influence(self) -> Floats:
        table = self.problem.data
        assert isinstance(table, Table)
        return self.solution.row_effects[:, : len(table.y)] / table.count

    def data_variance(self) -> Floats:
        assert isinstance(self.problem.data, Table)
        return self.influence() ** 2 @ self.problem.data.weights

    def data_error(self) -> Floats:
        return _distance(self.data_variance(), self.reference.data_variance, self.reference.data_error)


def _distance(variance: Floats, reference: Floats, reference_error: Floats) -> Floats:
    return np.hypot((variance - reference) / np.maximum(reference, np.finfo(float).tiny), reference_error)


def _extent(thetas: Floats) -> Floats:
    return np.stack([thetas.min(axis=(0, 2)), thetas.max(axis=(0, 2))], axis=1).astype(np.float64)


def _require_inside(thetas: Floats, bounds: Floats) -> None:
    extent = _extent(thetas)
    if (extent[:, 0] < bounds[:, 0]).any() or (extent[:, 1] > bounds[:, 1]).any():
        raise ValueError(
            f"The particles leave the grid: they reach {extent.round(2).tolist()}, and bounds is "
            f"{bounds.round(2).tolist()}; give wider bounds."
        )


def _box(path: Path, bounds: ArrayLike | None) -> Floats:
    """The user's `bounds`, checked; or else a tenth wider than the particles go."""
    if bounds is None:
        extent = _extent(path.thetas)
        box = extent + 0.1 * max(np.diff(extent).max(), 1e-3) * np.array([-1, 1])
    elif (box := finite_array("bounds", bounds)).shape != (2, 2):
        raise ValueError(f"bounds must be [[w_low, w_high], [b_low, b_high]]; got shape {box.shape}.")
    _require_inside(path.thetas, box)
    return box


def _step_count(duration: float, rate: float, time_step: float | None) -> int:
    if time_step is None:
        return math.ceil(max(_FEWEST_STEPS, duration * rate / _USUAL_STEP_TIMES_RATE))
    return math.ceil(duration / real_number("time_step", time_step, positive=True, most=1 / max(rate, 1e-30)))


def _require_affordable(nodes: float, steps: int, columns: int) -> None:
    require_memory(
        24 * nodes * (columns + 32) + 32 * columns**2,
        "This grid",
        "use a coarser mesh or fewer queries",
    )
    if nodes * steps * columns > _MOST_WORK:
        raise UnresolvedError(
            f"A grid of {nodes:,.0f} nodes and {steps:,} steps would take many hours; use a coarser "
            "mesh, a larger rtol, or method='adjoint'."
        )


def _sweep(
    problem: Problem,
    path: Path,
    observables: Observables,
    mean_field: MeanField,
    initial: Floats,
    bounds: Floats,
    mesh: float,
    steps: int,
    progress: bool,
) -> _GridSolution:
    """Solve (T) from the end of training to its start, and read f there at the `initial` neurons."""
    training, rule, count = problem.training, path.forces.rule, len(observables.queries)
    shape = tuple(max(3, math.ceil(side / mesh) + 1) for side in np.diff(bounds).ravel())
    grid = Grid(bounds[:, :1].astype(np.float32), np.float32(mesh))
    final = evaluate(observables, grid.nodes(shape)).values
    field = pad(final, bucket(count, smallest=8)).T.reshape(*shape, -1)
    times, size = np.linspace(training.duration, 0, steps + 1), training.duration / steps
    sgd, effects = np.zeros((count, count)), np.zeros((count, len(rule.weights)))
    with precision(np.float32), progress_bar(f"Grid at mesh {mesh:.3g}", steps, show=progress) as advance:
        for part in chunks(steps, _STEPS_PER_CALL):
            taken = part.stop - part.start
            thetas, residuals = mean_field(times[part.start : part.stop + 1])
            inputs = tuple(
                pad(array, _STEPS_PER_CALL) for array in (thetas[:-1], (residuals[:-1] + residuals[1:]) / 2)
            )
            field, records = step_back(
                path.neuron, rule, path.forces.decay, grid, field, inputs, taken, np.float32(size)
            )
            responses = np.asarray(records)[:taken, :count]
            weighted = responses * np.sqrt(rule.weights)
            sgd += batch_covariance(rule, weighted, residuals[:-1], np.full(taken, size))
            effects += size * np.einsum("sfn,sn->fn", responses, residuals[:-1])
            advance(taken)
        start = np.asarray(read(grid, field, initial), np.float64)[:, :count]
    return _GridSolution(
        np.cov(start.T, bias=True).reshape(count, count) / problem.network.width,
        sgd * training.step_size / training.batch_size,
        effects - (effects @ rule.weights)[:, None],
    )


def solve_grid(
    problem: Problem,
    x: ArrayLike,
    *,
    seed: int = 0,
    rtol: float | None = None,
    mesh: float | None = None,
    time_step: float | None = None,
    bounds: ArrayLike | None = None,
    proxy_width: int | None = None,
    progress: bool = False,
) -> Law:
    """The limiting law by the paper's grid scheme: `solve(method="grid")`, with the scheme's own settings.

    Interpolation smears f, and two meshes that both smear out the initial part agree with each other.
    So the errors are gaps to the particle method, which costs next to nothing beside the grid.

    Args:
        problem: Its neurons must have two parameters, and its training no injected noise and no averaging.
        x: Queries, of shape (queries, inputs).
        seed: Fixes the particles, or the proxy network.
        rtol: Halve the mesh and the time step until `error` is this small.
        mesh: The spacing of the grid. By default the grid has about 9,000 nodes.
        time_step: In units of step_size·steps; the paper's Δs times α. By default, safely stable.
        bounds: `[[w_low, w_high], [b_low, b_high]]`. By default, a tenth wider than the particles go.
        proxy_width: Take the mean field from one trained network this wide, as the paper does, and not
            from the deterministic flow. The initial part then comes from separate draws of the weights.
        progress: Show a progress bar.

    Returns:
        The law. Its `error` and `mean_error` are distances from the limit, not from real networks.

    Raises:
        MemoryError: The grid is too large for memory.
        UnresolvedError: The grid would take hours.
    """
    problem = checked_problem(problem)
    problem.require_mean_field("solve_grid")
    training = problem.training
    if problem.parameters != 2:
        raise ValueError(
            f"The grid needs neurons with 2 parameters, not {problem.parameters}; use method='adjoint'."
        )
    if training.weight_noise or training.averaged_steps > 1 or not training.steps:
        raise ValueError(
            "The grid needs at least one step, with weight_noise=0 and average=0; use method='adjoint'."
        )
    rtol = None if rtol is None else real_number("rtol", rtol, positive=True)
    observables = observe(problem, x, None)
    require_smooth(problem.network.neuron, problem.data.dim)
    rng = np.random.default_rng(checked_seed(seed))
    path = follow(
        problem, rng, Resolution(_PARTICLES, usual_nodes(problem.data), 1e-4, double=False), limit=True
    )

    initial = path.thetas[0]
    if proxy_width is not None:  # The paper takes V₀ over fresh draws, on which f does not depend.
        proxy_width = whole_number("proxy_width", proxy_width)
        initial = problem.init.sample(rng, _INITIAL_DRAWS, 2).T.astype(np.float32)
    box = _box(path, bounds)
    area, rate = float(np.diff(box).prod()), path.top_rate + training.weight_decay
    mesh = math.sqrt(area / _USUAL_NODES) if mesh is None else real_number("mesh", mesh, positive=True)
    steps = _step_count(training.duration, rate, time_step)

    def along_flow(times: Floats) -> tuple[Floats, Floats]:
        return path.thetas_at(times), path.residuals_at(times)

    exact = solve_limit(problem, observables, seed, rtol and rtol / 3)
    columns = bucket(len(observables.queries), smallest=8) + len(path.forces.rule.weights)
    with single_blas_thread():
        while True:
            _require_affordable(area / mesh**2, steps, columns)
            mean_field: MeanField = along_flow
            if proxy_width is not None:
                mean_field = proxy_field(problem, path.forces.rule, proxy_width, steps, seed)
                _require_inside(mean_field(np.linspace(0, training.duration, 65))[0], box)
            solution = _sweep(problem, path, observables, mean_field, initial, box, mesh, steps, progress)
            error = _distance(solution.variance, exact.variance, exact.error)
            if not np.isfinite(error).all():
                raise UnresolvedError("The grid scheme blew up; use a finer mesh and a shorter time_step.")
            if rtol is None or error.max() <= rtol:
                break
            mesh, steps = mesh / 2, 2 * steps
    mean = outputs(path.neuron, mean_field(np.array([training.duration]))[0][0], observables.queries)
    return Law(
        problem,
        mean,
        solution.variance,
        error,
        np.hypot(mean - exact.mean, exact.mean_error),
        "grid",
        _GridDetails(solution, problem, exact),
    )
