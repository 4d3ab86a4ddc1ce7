"""The adjoint along the flow: independent clouds of particles, refined until they agree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.flow import Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.fluctuation.adjoint.cloud import Answer, estimate
from widelimit.fluctuation.adjoint.omitted import along_path, jackknife_error, omitted
from widelimit.fluctuation.law import Details, Law
from widelimit.fluctuation.observables import Observables
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory


class _Refinement(NamedTuple):
    level: int  # Each doubles the particles, and a population's nodes.
    clouds: int


_MOST_LEVELS, _MOST_CLOUDS = 5, 6
_LADDER = (
    _Refinement(0, 2),
    *(_Refinement(level, clouds) for level in range(_MOST_LEVELS + 1) for clouds in (3, _MOST_CLOUDS)),
)
_COARSE_RULE_LEVELS = 2  # Below this level, a population's clouds may disagree only because of their rules.
_USUAL_ERROR = 0.01
_LIMIT_TOLERANCE, _TOLERANCE = 0.001, 0.003  # Real networks lie too far from the flow to notice the second.
_WORTH_A_LEVEL = 0.02  # A finer level compiles anew, so by default only a larger error pays for one.

# Fitted; `benchmarks/paper.py` and `benchmarks/solve.py flow` check them.
_PAIR_MARGIN = 0.6  # Two clouds judge their error badly, so they must agree this much better.
_STEPPING_ERROR_PER_TOLERANCE = 2.5  # Clouds share this error, so their spread cannot show it.
# Clouds that disagree so much rest on a few particles that passed a saddle. Few may agree by chance.
_EXPLODED, _SUSPECT = 0.12, 0.05

# Work is rows × parameters × particles × time steps.
_WORK_PER_SECOND, _USUAL_WORK, _MOST_WORK = 5e8, 1e9, 1e11
_ROWS_OF_OVERHEAD, _USUAL_STEPS, _FEWEST_ALLOWED_STEPS = 32, 200, 256
_PROBES, _QUERIES_PER_PASS = 7, 256


class _Cloud(NamedTuple):
    """Arrays are (times, queries), and in `answer` the rows' effects have become the data's variance."""

    path: Path
    answer: Answer

    @property
    def work(self) -> int:
        return self.path.thetas.size * (self.path.residuals.shape[1] + _ROWS_OF_OVERHEAD)


def _first_particles(problem: Problem) -> int:
    # With few parameters the error falls much faster than 1/√particles, so few large clouds are best.
    return 1024 if problem.parameters * usual_nodes(problem.data) <= 256 else 512


def flow_seconds(problem: Problem, observables: Observables) -> float:
    """The nominal cost of two clouds, for a flow that needs a usual number of time steps."""
    work = _first_particles(problem) * problem.parameters * (usual_nodes(problem.data) + _ROWS_OF_OVERHEAD)
    # On a line, many queries are carried as combinations of a few.
    blocks = 1 if problem.data.dim == 1 else 1 + len(observables.queries) // 48
    sweeps = blocks * (1 if observables.times is None else len(observables.times) ** 0.7)
    return _USUAL_STEPS * work * (1 + sweeps) * (4 if problem.training.weight_noise else 1) / _WORK_PER_SECOND


def _passes(problem: Problem, path: Path, observables: Observables) -> Iterator[Answer]:
    """Answers for a bounded number of queries at a time, with a leading axis for the times."""
    for part in chunks(len(observables.queries), _QUERIES_PER_PASS):
        flat = estimate(problem, path, observables._replace(queries=observables.queries[part]))
        yield Answer(*(array.reshape(-1, part.stop - part.start, *array.shape[1:]) for array in flat))


@dataclass(frozen=True)
class _Solver:
    """Everything that fixes a cloud, given its resolution and its number."""

    problem: Problem
    observables: Observables
    seed: int
    limit: bool
    most_work: float

    @property
    def times(self) -> Floats:
        times = self.observables.times
        return np.array([self.problem.training.duration]) if times is None else times

    def path(self, resolution: Resolution, number: int) -> Path:
        problem, size = self.problem, self.problem.parameters * resolution.particles
        numbers = size * (2 * problem.parameters + 8 * _QUERIES_PER_PASS)
        require_memory(8 * numbers, "The adjoint", "use fewer inputs, or method='runs'")
        rng = np.random.default_rng([self.seed, resolution.particles, number])
        steps = max(_FEWEST_ALLOWED_STEPS, int(self.most_work / (3 * size * usual_nodes(problem.data))))
        return follow(problem, rng, resolution, limit=self.limit, variant=number, most_steps=steps)

    def cloud(self, resolution: Resolution, acceptable: float, number: int) -> _Cloud:
        path = self.path(resolution, number)
        if not self.limit:
            _require_close(np.hypot(*along_path(self.problem, path, self.times)).max(), acceptable)
        shares = path.forces.rule.weights / getattr(self.problem.data, "count", np.inf)
        with np.errstate(over="ignore", invalid="ignore"):  # An explosion is reported by the caller.
            passes = _passes(self.problem, path, self.observables)
            parts = [one._replace(row_effects=one.row_effects**2 @ shares) for one in passes]
        return _Cloud(path, Answer(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))))


def _require_close(error: float, acceptable: float) -> None:
    if not error <= acceptable:
        raise UnresolvedError(f"Real networks may be {error:.0%} away from the mean-field flow.")


@dataclass(frozen=True, eq=False)
class _FlowDetails(Details):
    """The large answers come from a second backward pass, so that a solve keeps only its flows."""

    solver: _Solver
    resolution: Resolution
    paths: list[Path]
    init: Floats
    data: Floats
    error_of_data: Floats

    @property
    def of_outputs(self) -> bool:
        return self.solver.observables.of_outputs

    def init_variance(self) -> Floats:
        return self.init

    def data_variance(self) -> Floats:
        return self.data

    def data_error(self) -> Floats:
        return self.error_of_data

    def covariance(self) -> Floats:
        problem, observables = self.solver.problem, self.solver.observables
        with single_blas_thread():
            answers = (estimate(problem, path, observables, joint=True) for path in self.paths)
            total = sum(one.init + one.sgd for one in answers)
        return np.reshape((total + np.transpose(total)) / (2 * len(self.paths)), self.init.shape * 2)

    def influence(self) -> Floats:
        solver, paths, table = self.solver, self.paths, self.solver.problem.data
        assert isinstance(table, Table)
        with single_blas_thread():
            if not table.weights.all():
                # The solver sees a row through its weight, so absent rows get one that only float64 notices.
                faint = Table(table.X, table.y, np.maximum(table.weights, 1e-12 * table.weights.mean()))
                solver = replace(solver, problem=replace(solver.problem, data=faint), most_work=_MOST_WORK)
                paths = [solver.path(self.resolution._replace(double=True), n) for n in range(len(paths))]
            passes = (_passes(solver.problem, path, solver.observables) for path in paths)
            total = sum(np.concatenate([one.row_effects for one in each], axis=1) for each in passes)
        return np.asarray(total)[..., : len(table.y)].reshape(*self.init.shape, -1) / (
            len(paths) * table.count
        )


def _relative_error(values: Floats, judged: slice, tolerance: float) -> Floats:
    """That of the mean of the clouds' `values` (clouds, times, queries)."""
    squared = ratio(values.var(axis=0, ddof=1) / len(values), values.mean(axis=0) ** 2)
    squared[~np.isfinite(values).all(axis=0)] = np.inf
    # A few clouds often agree by chance at one query, but seldom at all the probes as well.
    typical = squared[:, judged].mean(axis=1, keepdims=True)
    return np.sqrt(np.maximum(squared, typical) + (_STEPPING_ERROR_PER_TOLERANCE * tolerance) ** 2)


class _Standing(NamedTuple):
    """Where the clouds of one refinement stand."""

    refinement: _Refinement
    typical: float  # Their disagreement at the probes.
    worst: float  # And at the worst query that counts.
    target: float

    @property
    def exploded(self) -> bool:
        return not self.typical <= (_EXPLODED if self.refinement.clouds == _MOST_CLOUDS else _SUSPECT)

    @property
    def done(self) -> bool:
        return self.worst <= self.target * (_PAIR_MARGIN if self.refinement.clouds == 2 else 1)

    def can_gain(self, following: _Refinement, *, table: bool, strict: bool) -> bool:
        """Whether `following` has a chance of paying off. Only a `strict` target is chased at any level."""
        level = self.refinement.level
        coarse_rule = not table and level < _COARSE_RULE_LEVELS and np.isfinite(self.typical)
        # At best the error falls like 1/particles, unless it is the rule's.
        reachable = self.typical <= _EXPLODED and (
            not strict or self.worst <= self.target * 2 ** (_MOST_LEVELS - level)
        )
        # A table has no rule to refine, and there more particles do little that more clouds do not.
        worthwhile = strict or following.level == level or (self.worst > _WORTH_A_LEVEL and not table)
        return bool(coarse_rule or reachable or following.clouds == 3 > self.refinement.clouds) and worthwhile


def solve_adjoint(
    problem: Problem,
    observables: Observables,
    *,
    seed: int,
    rtol: float | None,
    limit: bool,
    acceptable: float = np.inf,
    seconds: float | None = None,
) -> Law:
    """The law of `observables`. Without `rtol`, it refines while that is cheap and aims at 1%.

    Args:
        acceptable: Give up as soon as the error is known to exceed this.
        seconds: The most nominal time to spend, after the first two clouds.
    """
    count, table = len(observables.queries), isinstance(problem.data, Table)
    most_work = _MOST_WORK if seconds is None else seconds * _WORK_PER_SECOND
    budget = most_work if rtol else min(most_work, _USUAL_WORK)
    solver = probing = _Solver(problem, observables, seed, limit, most_work)
    judged = slice(0, count)
    if observables.of_outputs:
        # The effort is judged at fixed inputs, so that it does not depend on the queries.
        queries = np.concatenate(
            [observables.queries, problem.data.draw(np.random.default_rng(0), _PROBES)[0]]
        )
        probing, judged = (
            replace(solver, observables=observables._replace(queries=queries)),
            slice(count, None),
        )
    tolerance = min(_LIMIT_TOLERANCE if limit else _TOLERANCE, (rtol or 1) / 10)

    clouds: list[_Cloud] = []
    with single_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        for refinement, following in zip(_LADDER, [*_LADDER[1:], None], strict=True):
            particles, nodes = (
                _first_particles(problem) << refinement.level,
                usual_nodes(problem.data, refinement.level),
            )
            resolution = Resolution(particles, nodes, tolerance, double=tolerance < 1e-4)
            new_cloud = partial(probing.cloud, resolution, acceptable)
            # The first goes alone: it may show that the flow will not do, and it compiles for the others.
            clouds = clouds or [new_cloud(0)]
            clouds += ordered_map(new_cloud, range(len(clouds), refinement.clouds))
            each = Answer(
                *(np.array(arrays) for arrays in zip(*(cloud.answer for cloud in clouds), strict=True))
            )
            answer = Answer(*(array.mean(axis=0) for array in each))
            error = _relative_error(each.init + each.sgd, judged, tolerance)
            gap, mean_gap = (
                np.zeros((2, *error.shape))
                if limit
                else omitted(problem, clouds[0].path, solver.times, answer)
            )
            _require_close(gap[:, :count].max(), acceptable)

            total = np.hypot(error, gap)
            target = rtol or max(_USUAL_ERROR, gap[:, judged].max())
            standing = _Standing(
                refinement,
                error[:, judged].mean(axis=1).max(),
                (total if rtol else error[:, judged]).max(),
                target,
            )
            if (
                following is None
                or standing.done
                or not standing.can_gain(following, table=table, strict=bool(rtol))
            ):
                break
            finer = following.level - refinement.level
            needed = following.clouds * clouds[0].work * (2 if table else 4) ** finer
            if needed > (most_work if standing.exploded and not finer else budget):
                break
            clouds = [] if finer else clouds

    if standing.exploded:
        raise UnresolvedError(
            "The adjoint explodes on this problem: a few neurons pass saddles, where a small change grows "
            "without the limit that a real network sets. Use fewer steps, or leave method='auto'."
        )
    if rtol and standing.worst > rtol:
        raise UnresolvedError(
            f"The adjoint reached an error of {standing.worst:.2g}, and rtol={rtol:g} is beyond its limit on "
            "work; ask for a larger rtol."
        )

    def asked(array: Floats) -> Floats:
        return array[:, :count].reshape(observables.shape)

    _require_close(asked(total).max(), acceptable)
    init, sgd = asked(np.maximum(answer.init, 0)), asked(np.maximum(answer.sgd, 0))
    scatter = each.mean.var(axis=0, ddof=1) / len(clouds)
    # The clouds share the error of their time steps, which makes the flow early or late.
    mean_error = np.sqrt(
        np.maximum(scatter, scatter[:, judged].mean(axis=1, keepdims=True))
        + mean_gap**2
        + (tolerance * solver.times[:, None] * answer.speed) ** 2
    )
    data_error = np.hypot(
        _relative_error(each.row_effects, judged, tolerance), gap + jackknife_error(problem)
    )
    paths = [cloud.path for cloud in clouds]
    details = _FlowDetails(solver, resolution, paths, init, asked(answer.row_effects), asked(data_error))
    return Law(problem, asked(answer.mean), init + sgd, asked(total), asked(mean_error), "adjoint", details)
