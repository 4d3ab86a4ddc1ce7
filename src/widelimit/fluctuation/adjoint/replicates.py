"""Independent clouds of particles: what they say together, and how far they disagree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.flow import Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.fluctuation.adjoint.cloud import Answer, estimate
from widelimit.fluctuation.adjoint.omitted import along_path, jackknife_error, omitted, rule_gap
from widelimit.fluctuation.observables import Observables
from widelimit.law.law import Details, Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory

MOST_WORK = 1e11  # Work is rows × parameters × particles × time steps.
_FEWEST_ALLOWED_STEPS, _PROBES, _QUERIES_PER_PASS = 256, 7, 256
# Clouds share the error of their time steps, so their spread cannot show it. Fitted to the closed forms in
# tests/fluctuation/test_adjoint.py.
_STEPPING_ERROR_PER_TOLERANCE = 2.5


def _passes(problem: Problem, path: Path, observables: Observables) -> Iterator[Answer]:
    """Answers for a bounded number of queries at a time, with a leading axis for the times."""
    for part in chunks(len(observables.queries), _QUERIES_PER_PASS):
        flat = estimate(problem, path, observables._replace(queries=observables.queries[part]))
        yield Answer(*(array.reshape(-1, part.stop - part.start, *array.shape[1:]) for array in flat))


class ParticleCloud(NamedTuple):
    """One flow and what it gives."""

    path: Path
    answer: Answer  # Arrays are (times, queries and probes), and the rows' effects are summed to a variance.
    rule_gap: Floats


@dataclass(frozen=True)
class Flows:
    """Everything that fixes a cloud, given its resolution and its number.

    Attributes:
        acceptable: Give up as soon as real networks may be further than this from the flow.
    """

    problem: Problem
    observables: Observables
    seed: int
    limit: bool
    most_work: float
    acceptable: float

    @property
    def times(self) -> Floats:
        times = self.observables.times
        return np.array([self.problem.training.duration]) if times is None else times

    @cached_property
    def probed(self) -> Observables:
        """With fixed inputs after the queries. Effort is judged there, so the queries do not change it."""
        if not self.observables.of_outputs:
            return self.observables
        probes = self.problem.data.draw(np.random.default_rng(0), _PROBES)[0]
        return self.observables._replace(queries=np.concatenate([self.observables.queries, probes]))

    def path(self, resolution: Resolution, number: int) -> Path:
        problem, size = self.problem, self.problem.parameters * resolution.particles
        numbers = size * (2 * problem.parameters + 8 * _QUERIES_PER_PASS)
        require_memory(8 * numbers, "The adjoint", "use fewer inputs, or method='runs'")
        rng = np.random.default_rng([self.seed, resolution.particles, number])
        steps = max(_FEWEST_ALLOWED_STEPS, int(self.most_work / (3 * size * usual_nodes(problem.data))))
        return follow(problem, rng, resolution, limit=self.limit, variant=number, most_steps=steps)

    def cloud(self, resolution: Resolution, number: int) -> ParticleCloud:
        path = self.path(resolution, number)
        if not self.limit:
            self.require_close(np.hypot(*along_path(self.problem, path, self.times)))
        shares = path.forces.rule.weights / getattr(self.problem.data, "count", np.inf)
        with np.errstate(over="ignore", invalid="ignore"):  # An explosion is reported by the caller.
            passes = _passes(self.problem, path, self.probed)
            parts = [one._replace(row_effects=one.row_effects**2 @ shares) for one in passes]
        answer = Answer(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))
        rng = np.random.default_rng([self.seed, resolution.particles, number, 1])
        return ParticleCloud(path, answer, rule_gap(self.problem, path, self.times.max(), rng, number))

    def require_close(self, error: Floats) -> None:
        if not error.max() <= self.acceptable:
            raise UnresolvedError(f"Real networks may be {error.max():.0%} away from the mean-field flow.")


class Replicates:
    """So many clouds at one resolution, of which an `earlier` set may have given the first.

    Attributes:
        scatter: The relative error of the variance that the clouds show; (times, queries and probes).
        error: With what all their rules miss: the error of the variance as that of the flow.
        worst_rule_gap: The largest share of the squared residual that one cloud's rule misses.
        gap: What real networks may add to that; or zero, for the limit.
        judged: Where the probes lie in these arrays.
    """

    def __init__(
        self, flows: Flows, resolution: Resolution, count: int, earlier: "Replicates | None" = None
    ) -> None:
        self._flows, self._resolution = flows, resolution
        self.judged = slice(-_PROBES if flows.observables.of_outputs else 0, None)
        cloud = partial(flows.cloud, resolution)
        # The first goes alone: it may show that the flow will not do, and it compiles for the others.
        first = earlier.clouds if earlier and earlier._resolution == resolution else [cloud(0)]
        self.clouds: list[ParticleCloud] = [*first, *ordered_map(cloud, range(len(first), count))]
        self._paths, answers, rule_gaps = zip(*self.clouds, strict=True)
        self._each = Answer(*map(np.array, zip(*answers, strict=True)))
        self._answer = Answer(*(array.mean(axis=0) for array in self._each))
        self.scatter = self._relative_error(self._each.init + self._each.sgd)
        missed_mean, missed_square = np.abs(np.mean(rule_gaps, axis=0))
        self.worst_rule_gap = np.abs(rule_gaps)[:, 1].max()
        init, sgd = self._answer.init, self._answer.sgd
        self.error = np.hypot(self.scatter, missed_square * ratio(sgd, init + sgd))
        # A network takes on a missed part of its target no faster than at its top rate.
        self._missed_mean = missed_mean * np.minimum(self._paths[0].top_rate * flows.times[:, None], 1)
        self.gap = self._mean_gap = np.zeros_like(self.scatter)
        if not flows.limit:
            self.gap, self._mean_gap = omitted(flows.problem, self._paths[0], flows.times, self._answer)
            flows.require_close(self._asked(self.gap))

    def _asked(self, array: Floats) -> Floats:
        observables = self._flows.observables
        return array[:, : len(observables.queries)].reshape(observables.shape)

    def _squared_error(self, squares: Floats) -> Floats:
        # A few clouds often agree by chance at one query, but seldom at all the probes as well.
        return np.maximum(squares, squares[:, self.judged].mean(axis=1, keepdims=True)) / len(self.clouds)

    def _relative_error(self, values: Floats) -> Floats:
        squares = ratio(values.var(axis=0, ddof=1), values.mean(axis=0) ** 2)
        squares[~np.isfinite(values).all(axis=0)] = np.inf
        stepping = _STEPPING_ERROR_PER_TOLERANCE * self._resolution.tolerance
        return np.sqrt(self._squared_error(squares) + stepping**2)

    def law(self) -> Law:
        """The clouds' mean answer at the queries."""
        flows, answer, asked = self._flows, self._answer, self._asked
        init, sgd = asked(np.maximum(answer.init, 0)), asked(np.maximum(answer.sgd, 0))
        error = asked(np.hypot(self.error, self.gap))
        flows.require_close(error)
        late = self._resolution.tolerance * flows.times[:, None] * answer.speed  # By the time steps' error.
        squares = self._squared_error(self._each.mean.var(axis=0, ddof=1)) + self._mean_gap**2 + late**2
        squares += self._missed_mean**2
        data_gap = self.gap + jackknife_error(flows.problem)
        data = (
            asked(answer.row_effects),
            asked(np.hypot(self._relative_error(self._each.row_effects), data_gap)),
        )
        details = _FlowDetails(flows, self._resolution, list(self._paths), init, *data)
        return Law(
            flows.problem, asked(answer.mean), init + sgd, error, asked(squares) ** 0.5, "adjoint", details
        )


@dataclass(frozen=True, eq=False)
class _FlowDetails(Details):
    """The large answers come from a second backward pass, so that a solve keeps only its flows."""

    flows: Flows
    resolution: Resolution
    paths: list[Path]
    init: Floats
    data: Floats
    error_of_data: Floats

    @property
    def of_outputs(self) -> bool:
        return self.flows.observables.of_outputs

    def init_variance(self) -> Floats:
        return self.init

    def data_variance(self) -> Floats:
        return self.data

    def data_error(self) -> Floats:
        return self.error_of_data

    def covariance(self) -> Floats:
        problem, observables = self.flows.problem, self.flows.observables
        with single_blas_thread():
            answers = (estimate(problem, path, observables, joint=True) for path in self.paths)
            total = sum(one.init + one.sgd for one in answers)
        return np.reshape((total + np.transpose(total)) / (2 * len(self.paths)), self.init.shape * 2)

    def influence(self) -> Floats:
        flows, paths, table = self.flows, self.paths, self.flows.problem.data
        assert isinstance(table, Table)
        with single_blas_thread():
            if not table.weights.all():
                # The flow sees a row through its weight, so absent rows get one that only float64 notices.
                faint = Table(table.X, table.y, np.maximum(table.weights, 1e-12 * table.weights.mean()))
                flows = replace(flows, problem=replace(flows.problem, data=faint), most_work=MOST_WORK)
                paths = [flows.path(self.resolution._replace(double=True), n) for n in range(len(paths))]
            passes = (_passes(flows.problem, path, flows.observables) for path in paths)
            total = sum(np.concatenate([one.row_effects for one in each], axis=1) for each in passes)
        return np.asarray(total)[..., : len(table.y)].reshape(*self.init.shape, -1) / (
            len(paths) * table.count
        )
