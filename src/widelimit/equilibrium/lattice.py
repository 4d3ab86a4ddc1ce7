"""The Gibbs measure by quadrature, for neurons with at most three hidden parameters.

The trapezoidal rule converges exponentially for a smooth density, so lattices are made finer until two in a
row agree. Their points differ, and each picks its own cells, so the agreement checks the domain too.
"""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import FEW_ROWS, TOO_COLD, Dual, Expansion, Tilt
from widelimit.equilibrium.solution import GibbsSolution
from widelimit.equilibrium.support import Coverage, HiddenSupport, TooManyNodesError
from widelimit.numerics.resampling import log_sum_exp
from widelimit.problem.data import Data, Rule, Table
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

MOST_HIDDEN = 3
_USUAL_TOLERANCE = 1e-6
_MOST_NODES, _MOST_ENTRIES = 600_000, 6 * 10**8
_MOST_SOLVES = 100  # On one lattice, while its cells move to where the mass is.
# A population's rule along each input, by the number of inputs.
_RULE_SIZES = {1: (24, 36, 64, 128, 256, 512, 1024, 2048), 2: (12, 18, 27, 40, 60)}


def solve_on_lattice(dual_on: Callable[[Rule], Dual], data: Data, tolerance: float | None) -> GibbsSolution:
    """The measure, to `tolerance` relative to the dual's scale. A population's rule is refined too."""
    if isinstance(data, Table):
        return _refine(dual_on(data.rule()), tolerance)
    rng = np.random.default_rng(0)
    sizes = [size ** min(data.dim, 2) for size in _RULE_SIZES[min(data.dim, 2)]]
    rules, densest = (data.rule(size, rng) for size in sizes), data.rule(sizes[-1], np.random.default_rng(1))
    coarse = _refine(dual_on(next(rules)), tolerance)
    for rule in rules:
        fine = _refine(dual := dual_on(rule), tolerance)
        other = Expansion.of(coarse.tilt)
        moved = float(np.linalg.norm(dual.residual_of(other) - fine.tilt.residual))
        moved = max(moved, rule.gap_to(densest))
        energy_gap = abs(fine.tilt.free_energy - coarse.tilt.free_energy)
        gap = max(moved, energy_gap / dual.scale) / dual.scale
        # The rules cannot agree much more closely than their lattices are resolved.
        aim = tolerance or np.clip(3 * coarse.error / dual.scale, _USUAL_TOLERANCE, dual.acceptable)
        coarse = fine._replace(
            error=max(moved, fine.error),
            free_energy_error=max(energy_gap, fine.free_energy_error),
            others=(*fine.others, other),
        )
        if gap <= aim:
            break
    if gap > (tolerance or dual.acceptable):
        raise UnresolvedError(
            f"Rules of up to {len(rule.x):,} points for the population's inputs still disagree by {gap:.1e}, "
            "as they do when the target has jumps; pass a larger tolerance, or a Table of rows."
        )
    return coarse


class _Lattice:
    """Solves on lattices of any step, each from the last solution, on the cells that hold the mass."""

    def __init__(self, dual: Dual, negligible: float) -> None:
        self._dual = dual
        self.support = HiddenSupport(dual, negligible, min(_MOST_NODES, _MOST_ENTRIES // len(dual.x)))
        self.support.update(np.zeros(len(dual.x)), None)
        self.step, self.log_prior_mass = self.support.spacing, 0.0  # Of the last solve.
        self._last: Tilt | None = None

    def solve(self, step: Floats | None, accuracy: float, *, keep_hessian: bool = False) -> Tilt:
        """Solve and move the cells until they hold all the mass; with no `step`, most, at one node a cell."""
        for _ in range(_MOST_SOLVES):
            self.step = self.support.spacing if step is None else step
            tilt = self._minimise(self.step, accuracy, keep_hessian)
            coverage: Coverage = self.support.update(tilt.residual, tilt.log_partition + self.log_prior_mass)
            if coverage == "all" or (coverage == "most" and step is None):
                return tilt
            keep_hessian = coverage == "most"
        raise TooManyNodesError(f"sharp; {TOO_COLD}")

    def _minimise(self, step: Floats, accuracy: float, keep_hessian: bool) -> Tilt:
        dual, z = self._dual, self.support.nodes(step)
        volume = step.prod() * (1 + self.support.mirrored)
        log_masses = np.log(volume) - potential_at(dual.objective, z) / dual.temperature
        self.log_prior_mass = log_sum_exp(log_masses) if dual.log_prior_mass is None else dual.log_prior_mass
        log_masses -= self.log_prior_mass
        last = self._last or Tilt(
            z, np.exp(log_masses), np.zeros(z.shape[1]), np.zeros(len(dual.x)), 0.0, 0.0
        )
        stiff = dual.stiff_directions(last, 512, 1e-2) if len(dual.x) > FEW_ROWS else None
        factor = last.factor if keep_hessian else None
        self._last = dual.minimise(z, log_masses, last.residual, accuracy, stiff, factor)
        return self._last


def _refinements(dual: Dual, aim: float) -> Iterator[tuple[float, GibbsSolution]]:
    """Ever finer solutions, each with its change from those before it, until `TooManyNodesError`."""
    lattice, accuracy = _Lattice(dual, min(aim, 1e-4) * 1e-3), min(aim / 30, 1e-5) * dual.scale
    coarser = deque([lattice.solve(None, 1e-3 * dual.scale)], maxlen=dual.agreeing - 1)
    step, close = lattice.step, False
    while True:
        step = step / (1.37 if close else 2.0)
        fine = lattice.solve(step, accuracy, keep_hessian=close)
        change = max(_change(dual, coarse, fine) for coarse in coarser)
        moved = max(float(np.linalg.norm(fine.residual - coarse.residual)) for coarse in coarser)
        energy_gap = max(abs(fine.free_energy - coarse.free_energy) for coarse in coarser)
        # The tails that were cut off count as error too, and may not take Z* below 1.
        solution = GibbsSolution(
            dual=dual,
            tilt=fine._replace(log_partition=max(fine.log_partition, 0.0)),
            mirrored=lattice.support.mirrored,
            log_prior_mass=lattice.log_prior_mass,
            error=moved + accuracy,
            free_energy_error=energy_gap + aim * 1e-2 * dual.temperature,
            others=tuple(map(Expansion.of, coarser)),
            replicates=(),
        )
        if len(coarser) == coarser.maxlen:
            yield change, solution
        close = _change(dual, coarser[-1], fine) <= max(3e-3, 30 * aim)
        coarser.append(fine)


def _refine(dual: Dual, tolerance: float | None) -> GibbsSolution:
    change, finest = np.inf, None
    try:
        for change, finest in _refinements(dual, tolerance or _USUAL_TOLERANCE):  # noqa: B007
            if change <= (tolerance or _USUAL_TOLERANCE):
                break
    except TooManyNodesError as obstacle:
        if change > (tolerance or dual.acceptable):
            reached = "" if finest is None else f" (the finest two differ by {change:.1e})"
            raise UnresolvedError(
                f"For a lattice on {len(dual.x):,} rows{reached}, the hidden density is too {obstacle}. "
                "method='particles' may give a rougher answer."
            ) from None
    assert finest is not None
    return finest


def _change(dual: Dual, coarse: Tilt, fine: Tilt) -> float:
    """How far apart two solutions are.

    When it is very cold, the predictions settle before the lattice resolves the density. The free energy in
    units of the temperature does not, so it counts too.
    """
    energy = abs(fine.free_energy - coarse.free_energy)
    moved = float(np.linalg.norm(fine.residual - coarse.residual))
    return max(moved / dual.scale, energy / dual.scale**2, 0.01 * energy / dual.temperature)
