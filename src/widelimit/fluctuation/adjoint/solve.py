"""The adjoint along the flow: more and finer clouds of particles, until they agree."""

from typing import NamedTuple

import numpy as np

from widelimit.dynamics.meanfield import Resolution, usual_nodes
from widelimit.fluctuation.adjoint.replicates import MOST_WORK, Flows, Replicates
from widelimit.fluctuation.observables import Observables
from widelimit.law.law import Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.errors import UnresolvedError

_MOST_LEVELS, _MOST_CLOUDS = 5, 6
# Levels and numbers of clouds, in the order tried. A level doubles the particles and a population's nodes.
_LADDER = ((0, 2), *((level, count) for level in range(_MOST_LEVELS + 1) for count in (3, _MOST_CLOUDS)))
_COARSE_RULE_LEVELS = 2  # Below this level, a population's clouds may disagree only because of their rules.
_BLIND_RULE = 0.25  # A rule that misses this share of the squared residual has stepped over something.
_USUAL_ERROR = 0.01
_LIMIT_TOLERANCE, _TOLERANCE = 0.001, 0.003  # Real networks lie too far from the flow to notice the second.
_WORTH_A_LEVEL = 0.02  # A finer level compiles anew, so by default only a larger error pays for one.
_WORK_PER_SECOND, _USUAL_WORK, _ROWS_OF_OVERHEAD, _USUAL_STEPS = 5e8, 1e9, 32, 200

# Fitted; `benchmarks/paper.py` and `benchmarks/solve.py flow` check them.
_PAIR_MARGIN = 0.6  # Two clouds judge their error badly, so they must agree this much better.
# Clouds that disagree so much rest on a few particles that passed a saddle. Few may agree by chance.
_EXPLODED, _SUSPECT = 0.12, 0.05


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


class _Standing(NamedTuple):
    """Where the clouds on one rung of the ladder stand."""

    level: int
    clouds: int
    typical: float  # Their disagreement at the probes.
    excess: float  # The worst error that counts, over its target.
    work: float  # Of one of them.

    @classmethod
    def of(cls, clouds: Replicates, level: int, rtol: float | None) -> "_Standing":
        path, probed = clouds.clouds[0].path, clouds.scatter[:, clouds.judged]
        if rtol:
            excess = np.hypot(clouds.error, clouds.gap).max() / rtol
        else:
            excess = probed.max() / max(_USUAL_ERROR, clouds.gap[:, clouds.judged].max())
        work = path.thetas.size * (path.residuals.shape[1] + _ROWS_OF_OVERHEAD)
        return cls(level, len(clouds.clouds), probed.mean(axis=1).max(), excess, work)

    @property
    def exploded(self) -> bool:
        return not self.typical <= (_EXPLODED if self.clouds == _MOST_CLOUDS else _SUSPECT)

    def worth(self, level: int, count: int, *, table: bool, strict: bool, most_work: float) -> bool:
        """Whether to climb to this rung. Only a `strict` target is chased through every level."""
        finer = level > self.level
        needed = self.exploded or not self.excess <= (_PAIR_MARGIN if self.clouds == 2 else 1)
        # At best the error falls like 1/particles, unless it is the rule's.
        reachable = self.typical <= _EXPLODED and self.excess <= 2 ** (_MOST_LEVELS - self.level)
        coarse_rule = not table and self.level < _COARSE_RULE_LEVELS and np.isfinite(self.typical)
        hopeful = reachable or coarse_rule or self.clouds == 2
        # A table has no rule to refine, and there more particles do little that more clouds do not.
        pays = strict or not finer or (self.excess > _WORTH_A_LEVEL / _USUAL_ERROR and not table)
        budget = most_work if strict or (self.exploded and not finer) else min(most_work, _USUAL_WORK)
        affordable = count * self.work * (2 if table else 4) ** finer <= budget
        return bool(needed and hopeful and pays and affordable)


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

    It gives up as soon as the error is known to exceed `acceptable`, and plans to end within `seconds`.
    """
    most_work = MOST_WORK if seconds is None else seconds * _WORK_PER_SECOND
    flows = Flows(problem, observables, seed, limit, most_work, acceptable)
    table = isinstance(problem.data, Table)
    tolerance = min(_LIMIT_TOLERANCE if limit else _TOLERANCE, (rtol or 1) / 10)

    def climb(level: int, count: int, earlier: Replicates | None) -> tuple[Replicates, _Standing]:
        particles, nodes = _first_particles(problem) << level, usual_nodes(problem.data, level + denser)
        clouds = Replicates(flows, Resolution(particles, nodes, tolerance, tolerance < 1e-4), count, earlier)
        return clouds, _Standing.of(clouds, level, rtol)

    with single_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        denser = 0
        clouds, standing = climb(*_LADDER[0], None)
        # A target with narrow features needs more nodes, and no more particles.
        while clouds.worst_rule_gap > _BLIND_RULE and 8 * standing.work <= min(most_work, _USUAL_WORK):
            denser += 2
            clouds, standing = climb(*_LADDER[0], None)
        for rung in _LADDER[1:]:
            if not standing.worth(*rung, table=table, strict=rtol is not None, most_work=most_work):
                break
            clouds, standing = climb(*rung, clouds)
    if standing.exploded and clouds.worst_rule_gap > _BLIND_RULE:
        raise UnresolvedError(
            "The target has finer features than the adjoint's rule for the inputs can afford to resolve. Use "
            "real runs: the default method without limit=True."
        )
    if standing.exploded:
        raise UnresolvedError(
            "The adjoint explodes on this problem: a few neurons pass saddles, where a small change grows "
            "without the limit that a real network sets. Use fewer steps, or real runs: the default method "
            "without limit=True."
        )
    if rtol and standing.excess > 1:
        raise UnresolvedError(
            f"The adjoint reached an error of {standing.excess * rtol:.2g}, and rtol={rtol:g} is beyond its "
            "limit on work; ask for a larger rtol."
        )
    return clouds.law()
