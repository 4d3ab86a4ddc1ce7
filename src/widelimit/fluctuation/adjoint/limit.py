"""The law in the limit of small steps and many neurons: the backward equation along the mean-field flow.

Independent sets of particles, called replicates, are added and refined until they agree.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.flow import Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.fluctuation.adjoint.covariance import Answer, answer, covariance
from widelimit.fluctuation.adjoint.flow_sweep import FlowCourse
from widelimit.fluctuation.observables import Observables
from widelimit.law.law import Details, Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory

_USUAL_ERROR, _USUAL_TOLERANCE = 0.01, 0.001
_PROBES, _MOST_REPLICATES, _MOST_LEVELS = 7, 6, 5
_USUAL_WORK, _MOST_WORK = 1e9, 1e11  # Work is rows × parameters × particles × time steps.
_EXPLODED = 0.12  # Replicates that disagree by this much rest on a few particles that passed a saddle.
# Replicates share the error of their time steps, so their scatter cannot show it. This is its size, over the
# tolerance, against the closed forms in tests/fluctuation/test_limit.py.
_STEPPING_ERROR = 2.5


class _Replicate(NamedTuple):
    path: Path
    answer: Answer  # Its `row_effects` are summed to the variance from the data.


def _path(problem: Problem, seed: int, resolution: Resolution, number: int) -> Path:
    size = problem.parameters * resolution.particles
    require_memory(16 * size * (problem.parameters + 1024), "The adjoint", "use fewer inputs, or real runs")
    rng = np.random.default_rng([seed, resolution.particles, number])
    steps = max(256, int(_MOST_WORK / (3 * size * usual_nodes(problem.data))))
    return follow(problem, rng, resolution, limit=True, variant=number, most_steps=steps)


@dataclass(frozen=True, eq=False)
class _Replicates(Details):
    """So many `replicates` at one resolution. Their arrays are (times, queries and then probes)."""

    problem: Problem
    observables: Observables
    seed: int
    resolution: Resolution
    replicates: tuple[_Replicate, ...] = ()

    def extended(self, count: int) -> "_Replicates":
        """With more replicates, until there are `count`."""
        problem, observables = self.problem, self.observables
        if observables.of_outputs:  # Effort is judged at fixed inputs, so that the queries do not change it.
            probes = problem.data.draw(np.random.default_rng(0), _PROBES)[0]
            observables = observables._replace(queries=np.concatenate([observables.queries, probes]))

        def replicate(number: int) -> _Replicate:
            path = _path(problem, self.seed, self.resolution, number)
            with np.errstate(over="ignore", invalid="ignore"):  # An explosion shows in `error`.
                found = answer(problem, FlowCourse(path), observables)
                data = (found.row_effects**2 * path.forces.rule.weights).sum(axis=2)
            return _Replicate(path, found._replace(row_effects=data / getattr(problem.data, "count", np.inf)))

        more = ordered_map(replicate, range(len(self.replicates), count))
        return replace(self, replicates=(*self.replicates, *more))

    @cached_property
    def _each(self) -> Answer:
        return Answer.stacked(one.answer for one in self.replicates)

    def _mean(self, values: Floats) -> Floats:
        return self.asked(np.maximum(values.mean(axis=0), 0))

    def asked(self, array: Floats) -> Floats:
        return array[:, : len(self.observables.queries)].reshape(self.observables.shape)

    def probed(self, array: Floats) -> Floats:
        return array[:, -_PROBES:] if self.observables.of_outputs else array

    def _squared_error(self, squares: Floats) -> Floats:
        # A few replicates often agree by chance at one query, but seldom at all the probes as well.
        return np.maximum(squares, self.probed(squares).mean(axis=1, keepdims=True)) / len(self.replicates)

    def _relative_error(self, values: Floats) -> Floats:
        squares = ratio(values.var(axis=0, ddof=1), values.mean(axis=0) ** 2)
        squares[~np.isfinite(values).all(axis=0)] = np.inf
        return np.sqrt(self._squared_error(squares) + (_STEPPING_ERROR * self.resolution.tolerance) ** 2)

    @property
    def error(self) -> Floats:
        return self._relative_error(self._each.variance)

    def law(self) -> Law:
        each = self._each
        stepping = self.resolution.tolerance / 5 * np.abs(each.mean[0]).max(axis=1, keepdims=True)
        mean_error = np.sqrt(self._squared_error(each.mean.var(axis=0, ddof=1)) + stepping**2)
        mean, error, mean_error = map(self.asked, (each.mean.mean(axis=0), self.error, mean_error))
        return Law(self.problem, mean, self._mean(each.variance), error, mean_error, "adjoint", self)

    @property
    def of_outputs(self) -> bool:
        return self.observables.of_outputs

    def init_variance(self) -> Floats:
        return self._mean(self._each.init)

    def data_variance(self) -> Floats:
        return self._mean(self._each.row_effects)

    def data_error(self) -> Floats:
        assert isinstance(self.problem.data, Table)
        # The sum of squared influences is the first term of a series in parameters/rows.
        jackknife = min(4 * self.problem.parameters / self.problem.data.count, 1.0)
        return self.asked(np.hypot(self._relative_error(self._each.row_effects), jackknife))

    def covariance(self) -> Floats:
        courses = (FlowCourse(one.path) for one in self.replicates)
        with single_blas_thread():
            return covariance(self.problem, courses, self.observables, self._mean(self._each.variance))

    def influence(self) -> Floats:
        problem, table, paths = self.problem, self.problem.data, [one.path for one in self.replicates]
        assert isinstance(table, Table)
        with single_blas_thread():
            if not table.weights.all():
                # The flow sees a row through its weight, so absent rows get one that only float64 notices.
                faint = Table(table.X, table.y, np.maximum(table.weights, 1e-12 * table.weights.mean()))
                problem, double = replace(problem, data=faint), self.resolution._replace(double=True)
                paths = [_path(problem, self.seed, double, number) for number in range(len(paths))]
            total = sum(answer(problem, FlowCourse(path), self.observables).row_effects for path in paths)
        effects = np.asarray(total)[..., : len(table.y)] / (len(paths) * table.count)
        return effects.reshape(*self.observables.shape, -1)


def solve_limit(problem: Problem, observables: Observables, seed: int, rtol: float | None) -> Law:
    """The limiting law of `observables`. Without `rtol`, it aims at 1% for as long as that is cheap."""
    data, tolerance = problem.data, min(_USUAL_TOLERANCE, (rtol or 1) / 10)
    # With few parameters the error falls much faster than 1/√particles, so a few large replicates are best.
    particles = 1024 if problem.parameters * usual_nodes(data) <= 256 else 512

    def begun(level: int, count: int) -> _Replicates:
        """Each level doubles the particles, and a population's nodes."""
        resolution = Resolution(particles << level, usual_nodes(data, level), tolerance, tolerance < 1e-4)
        return _Replicates(problem, observables, seed, resolution).extended(count)

    level, budget = 0, _MOST_WORK if rtol else _USUAL_WORK
    with single_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        found = begun(level, 2)
        while True:
            path, count, probed = found.replicates[0].path, len(found.replicates), found.probed(found.error)
            work, typical = path.thetas.size * path.residuals.shape[1], probed.mean(axis=1).max()
            excess = found.error.max() / rtol if rtol else probed.max() / _USUAL_ERROR
            # At best the error falls as 1/particles. A population's may be that of a coarse rule.
            reachable = typical <= _EXPLODED and excess <= 2 ** (_MOST_LEVELS - level)
            hopeful = reachable or (level < 2 and np.isfinite(typical) and not isinstance(data, Table))
            if excess <= min(count / 3, 1):  # Two replicates judge their error badly.
                break
            if count < _MOST_REPLICATES and (2 * count * work <= budget or not typical <= _EXPLODED / 2):
                found = found.extended(3 if count == 2 else _MOST_REPLICATES)
            elif hopeful and level < _MOST_LEVELS and 12 * work <= budget and (rtol or excess > 2):
                found = begun(level := level + 1, 3)
            else:
                break
    if not typical <= _EXPLODED:
        raise UnresolvedError(
            "The adjoint explodes: a few neurons pass saddles, where a small change grows without bound. "
            "Leave out limit=True, for the law of real networks."
        )
    if rtol and excess > 1:
        raise UnresolvedError(
            f"The adjoint reached an error of {excess * rtol:.2g}, and rtol={rtol:g} is beyond its limit on "
            "work; ask for a larger rtol."
        )
    return found.law()
