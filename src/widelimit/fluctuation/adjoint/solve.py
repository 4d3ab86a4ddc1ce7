"""Independent clouds of particles, refined until they agree."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.flow import Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.fluctuation.adjoint.replicate import Estimate, estimate
from widelimit.fluctuation.law import Details, Law
from widelimit.fluctuation.observables import Observables
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory

_TOLERANCE = 0.001
_USUAL_ERROR = 0.01
_MOST_REPLICATES = 6
_WORTH_REFINING = 0.02  # A finer level compiles anew, so by default only a larger error pays for one.
_MOST_BLIND_LEVELS = 2
# Two replicates judge their error badly, so they are enough only when they agree this much better.
_PAIR_MARGIN = 0.6
# Replicates share their time-stepping error, so their spread cannot show it. Measured, it is below this.
_STEPPING_ERROR_PER_TOLERANCE = 2.5
# Replicates that disagree this much rest on a few particles that passed a saddle: linearising has failed.
_WORST_ERROR = 0.12
# Past this, three replicates may be an explosion that agrees by chance, so all of them are run.
_SUSPECT_ERROR = 0.05
# Work is rows × parameters × particles × time steps; a core does about 5e8 a second.
_USUAL_WORK, _MOST_WORK = 1e9, 1e11
_ROWS_OF_OVERHEAD = 32
_MOST_LEVELS = 5
_PROBES = 7
_QUERIES_PER_PASS = 256
_VECTORS_HELD = 8 * _QUERIES_PER_PASS


class _Cloud(NamedTuple):
    path: Path
    mean: Floats
    init: Floats
    sgd: Floats
    data: Floats

    @property
    def work(self) -> int:
        return self.path.thetas.size * (self.path.residuals.shape[1] + _ROWS_OF_OVERHEAD)


def _first_particles(problem: Problem) -> int:
    # With few parameters the error falls much faster than 1/√particles, so few large clouds are best.
    return 1024 if problem.parameters * usual_nodes(problem.data) <= 256 else 512


def least_work(problem: Problem) -> float:
    """About the work of a solve whose flow needs few time steps."""
    return 50.0 * 3 * _first_particles(problem) * problem.parameters * usual_nodes(problem.data)


def _probes(problem: Problem) -> Floats:
    """Fixed inputs on which the effort is judged, so that it does not depend on the queries."""
    return problem.data.draw(np.random.default_rng(0), _PROBES)[0].astype(np.float64)


def _passes(problem: Problem, path: Path, observables: Observables) -> Iterator[Estimate]:
    """Estimates for a bounded number of queries at a time, with a leading axis for the times."""
    for part in chunks(len(observables.queries), _QUERIES_PER_PASS):
        flat = estimate(problem, path, observables._replace(queries=observables.queries[part]))
        yield Estimate(*(array.reshape(-1, part.stop - part.start, *array.shape[1:]) for array in flat))


@dataclass(frozen=True)
class _Solver:
    """Everything that fixes a cloud, given its level of refinement and its number."""

    problem: Problem
    observables: Observables
    seed: int
    limit: bool

    def path(self, resolution: Resolution, number: int, most_work: float = _MOST_WORK) -> Path:
        problem = self.problem
        numbers = problem.parameters * resolution.particles * (2 * problem.parameters + _VECTORS_HELD)
        require_memory(8 * numbers, "The adjoint", "use fewer inputs, or method='tangent'")
        rng = np.random.default_rng([self.seed, resolution.particles, number])
        per_step = resolution.particles * problem.parameters * usual_nodes(problem.data)
        return follow(
            problem,
            rng,
            resolution,
            limit=self.limit,
            variant=number,
            most_steps=max(256, int(most_work / per_step)),
        )

    def cloud(self, resolution: Resolution, most_work: float, number: int) -> _Cloud:
        path = self.path(resolution, number, most_work)
        weights, rows = path.forces.rule.weights, getattr(self.problem.data, "count", np.inf)
        with np.errstate(over="ignore", invalid="ignore"):  # An explosion is reported by the caller.
            parts = [
                (one.mean, one.init, one.sgd, one.row_effects**2 @ weights / rows)
                for one in _passes(self.problem, path, self.observables)
            ]
        return _Cloud(path, *(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))


@dataclass(frozen=True, eq=False)
class _Details(Details):
    """The large answers come from a second backward pass, so that a solve keeps only its flows."""

    solver: _Solver
    resolution: Resolution
    paths: list[Path]
    shape: tuple[int, ...]
    data: Floats
    init: Floats

    def init_variance(self) -> Floats:
        return self.init

    def data_variance(self) -> Floats:
        return self.data

    def covariance(self) -> Floats:
        problem, observables = self.solver.problem, self.solver.observables
        with single_blas_thread():
            estimates = (estimate(problem, path, observables, joint=True) for path in self.paths)
            total = sum(one.init + one.sgd for one in estimates)
        return np.reshape((total + np.transpose(total)) / (2 * len(self.paths)), self.shape * 2)

    def influence(self) -> Floats:
        solver, paths, table = self.solver, self.paths, self.solver.problem.data
        assert isinstance(table, Table)
        with single_blas_thread():
            if not table.weights.all():
                # The solver sees a row through its weight, so absent rows get one that only float64 notices.
                faint = Table(table.X, table.y, np.maximum(table.weights, 1e-12 * table.weights.mean()))
                solver = replace(solver, problem=replace(solver.problem, data=faint))
                paths = [solver.path(self.resolution._replace(double=True), n) for n in range(len(paths))]
            total = sum(
                np.concatenate(
                    [one.row_effects for one in _passes(solver.problem, path, solver.observables)], 1
                )
                for path in paths
            )
        return np.reshape(
            np.asarray(total)[..., : len(table.y)] / (len(paths) * table.count), (*self.shape, -1)
        )


def _relative_error(clouds: list[_Cloud], judged: slice, tolerance: float) -> Floats:
    variances = np.array([cloud.init + cloud.sgd for cloud in clouds])
    mean = variances.mean(axis=0)
    squared = np.divide(
        variances.var(axis=0, ddof=1) / len(clouds), mean**2, out=np.zeros_like(mean), where=mean != 0
    )
    # A few replicates often agree by chance at one query, but seldom at all the probes as well.
    typical = squared[:, judged].mean(axis=1, keepdims=True)
    return np.sqrt(np.maximum(squared, typical) + (_STEPPING_ERROR_PER_TOLERANCE * tolerance) ** 2)


def _next_effort(
    problem: Problem, level: int, clouds: list[_Cloud], error: Floats, judged: slice, rtol: float | None
) -> tuple[int, int] | None:
    """The level and the number of replicates to go on to, or None if these `clouds` will do."""
    count, typical = len(clouds), error[:, judged].mean(axis=1).max()
    worst, target = (error.max(), rtol) if rtol else (error[:, judged].max(), _USUAL_ERROR)
    affordable = (_MOST_WORK if rtol else _USUAL_WORK) / clouds[0].work
    table = isinstance(problem.data, Table)
    can_refine = affordable >= 3 * (2 if table else 4) and level < _MOST_LEVELS
    if not typical <= _WORST_ERROR:
        # A population's replicates also disagree when their quadrature rules are too coarse.
        if np.isfinite(typical) and can_refine and not table and level < _MOST_BLIND_LEVELS:
            return level + 1, 3
        raise UnresolvedError(
            "The adjoint explodes on this problem: a few neurons pass saddles, where a small change grows "
            "without the limit that a real network sets. Use fewer steps or, for final predictions, "
            "method='tangent'."
        )
    if worst <= target * (_PAIR_MARGIN if count == 2 else 1):
        return None
    if count == 2:
        return level, 3
    enough = math.ceil(count * (worst / target) ** 2)
    if enough <= min(_MOST_REPLICATES, affordable):
        return level, enough
    # At best the error falls like 1/particles, unless it is the quadrature's. A hopeless rtol ends here.
    hopeful = worst / target <= 2 ** (_MOST_LEVELS - level) or (not table and level < _MOST_BLIND_LEVELS)
    # A table has no quadrature error, and there more particles do little that more replicates do not.
    if can_refine and (hopeful if rtol else worst > _WORTH_REFINING and not table):
        return level + 1, 3
    if typical > _SUSPECT_ERROR and count < _MOST_REPLICATES:
        return level, _MOST_REPLICATES
    if rtol:
        raise UnresolvedError(
            f"The adjoint reached an error of {worst:.2g}, and rtol={rtol:g} is beyond its limit on work; "
            "ask for a larger rtol."
        )
    return None


def solve_adjoint(
    problem: Problem,
    observables: Observables,
    *,
    seed: int,
    rtol: float | None,
    limit: bool,
    most_work: float = _MOST_WORK,
) -> Law:
    """The law of `observables`. Without `rtol`, it refines while that is cheap and aims at 1%."""
    count = len(observables.queries)
    solver = probing = _Solver(problem, observables, seed, limit)
    judged = slice(0, count)
    if observables.neuron == problem.network.neuron:
        queries = np.concatenate([observables.queries, _probes(problem)])
        probing, judged = (
            replace(solver, observables=observables._replace(queries=queries)),
            slice(count, None),
        )
    tolerance = min(_TOLERANCE, rtol / 10) if rtol else _TOLERANCE
    effort: tuple[int, int] | None = (0, 2)
    level = 0
    clouds: list[_Cloud] = []
    with single_blas_thread():
        while effort:
            if effort[0] > level:
                clouds = []
            level, wanted = effort
            particles, nodes = _first_particles(problem) << level, usual_nodes(problem.data, level)
            resolution = Resolution(particles, nodes, tolerance, double=tolerance < 1e-4)
            clouds += ordered_map(
                partial(probing.cloud, resolution, most_work / 3), range(len(clouds), wanted)
            )
            with np.errstate(over="ignore", invalid="ignore"):
                error = _relative_error(clouds, judged, tolerance)
            effort = _next_effort(problem, level, clouds, error, judged, rtol)

    shape = (count,) if observables.times is None else (len(observables.times), count)
    mean, init, sgd, data = (
        np.mean([getattr(cloud, part) for cloud in clouds], axis=0)[:, :count].reshape(shape)
        for part in ("mean", "init", "sgd", "data")
    )
    details = _Details(solver, resolution, [cloud.path for cloud in clouds], shape, data, init)
    return Law(
        problem,
        mean,
        np.maximum(init, 0) + np.maximum(sgd, 0),
        error[:, :count].reshape(shape),
        np.std([cloud.mean for cloud in clouds], axis=0, ddof=1)[:, :count].reshape(shape)
        / len(clouds) ** 0.5,
        "adjoint",
        details,
    )
