"""The Gibbs measure by quadrature, for neurons with at most three hidden parameters.

The trapezoidal rule converges exponentially for a smooth density, so lattices are made finer until two in a
row agree. Their points differ, and each picks its own cells, so the agreement checks the domain too.
"""

from collections.abc import Callable, Iterator

import numpy as np

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import TOO_COLD, Dual, Expansion, GibbsSolution, Tilt
from widelimit.equilibrium.support import HiddenSupport, TooManyNodesError
from widelimit.numerics.resampling import log_sum_exp
from widelimit.problem.data import Data, Rule, Table
from widelimit.runtime.errors import UnresolvedError

MOST_HIDDEN = 3
_USUAL_TOLERANCE = 1e-6
_MOST_NODES, _MOST_ENTRIES = 600_000, 6 * 10**8
_MOST_SOLVES = 200  # A lattice is solved again whenever its cells turn out to miss mass.
# The nodes of a population's rules, for one input and for two.
_RULE_SIZES = (24, 36, 64, 128, 256, 512, 1024, 2048), (12**2, 18**2, 27**2, 40**2, 60**2)


def solve_on_lattice(dual_on: Callable[[Rule], Dual], data: Data, tolerance: float | None) -> GibbsSolution:
    """The measure, to `tolerance` relative to the dual's scale. A population's rule is refined too."""
    if isinstance(data, Table):
        return _refine(dual_on(data.rule()), tolerance)
    rng, sizes = np.random.default_rng(0), _RULE_SIZES[data.dim > 1]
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


def _lattices(dual: Dual, aim: float) -> Iterator[GibbsSolution]:
    """Solutions on ever finer lattices, until `TooManyNodesError`. Each error is that of its solve alone."""
    support = HiddenSupport(dual, min(aim, 1e-4) * 1e-3, min(_MOST_NODES, _MOST_ENTRIES // len(dual.x)))
    accuracy, step, tilt = min(aim / 30, 1e-5) * dual.scale, None, None
    last = np.full(len(dual.x), np.inf)
    for _ in range(_MOST_SOLVES):
        sides = support.spacing if step is None else step  # The first lattice has one node in each cell.
        z, volume = support.nodes(sides), sides.prod() * (1 + support.mirrored)
        log_masses = np.log(volume) - potential_at(dual.objective, z) / dual.temperature
        log_total = log_sum_exp(log_masses) if dual.log_prior_mass is None else dual.log_prior_mass
        log_prior = log_masses - log_total
        start = tilt or Tilt(z, np.exp(log_prior), np.zeros(z.shape[1]), np.zeros(len(dual.x)))
        tilt = dual.minimise(z, log_prior, start, 1e-3 * dual.scale if step is None else accuracy)
        if support.update(tilt.residual, tilt.log_partition + log_total, support.beside_mass(tilt, sides)):
            # The tails that were cut off count as error too, and may not take Z* below 1.
            whole = tilt._replace(log_partition=max(tilt.log_partition, 0.0))
            tails = aim * 1e-2 * min(dual.temperature, dual.scale**2)
            yield GibbsSolution(dual, whole, log_total, accuracy, tails, mirrored=support.mirrored)
            # Once two lattices nearly agree, a slightly finer one is enough to confirm the second.
            close = np.linalg.norm(tilt.residual - last) <= max(3e-3, 30 * aim) * dual.scale
            step, last = sides / (1.37 if close else 2), tilt.residual
    raise TooManyNodesError(f"sharp; {TOO_COLD}")


def _compared(fine: GibbsSolution, coarser: list[Tilt]) -> GibbsSolution:
    """`fine`, with its distance from the `coarser` solutions added to its errors."""
    moved = max(float(np.linalg.norm(fine.tilt.residual - one.residual)) for one in coarser)
    energy = max(abs(fine.tilt.free_energy - one.free_energy) for one in coarser)
    return fine._replace(
        error=fine.error + moved,
        free_energy_error=fine.free_energy_error + energy,
        others=tuple(map(Expansion.of, coarser)),
    )


def _refine(dual: Dual, tolerance: float | None) -> GibbsSolution:
    """The first lattice that agrees with those before it, or else the finest, if that is acceptable."""
    aim, change = tolerance or _USUAL_TOLERANCE, np.inf
    coarser: list[Tilt] = []
    try:
        for solution in _lattices(dual, aim):
            if len(coarser) == dual.agreeing - 1:
                finest = _compared(solution, coarser)
                if (change := _relative_error(finest)) <= aim:
                    break
                del coarser[0]
            coarser.append(solution.tilt)
    except TooManyNodesError as obstacle:
        if change > (tolerance or dual.acceptable):
            reached = f" (the finest two differ by {change:.1e})" if change < np.inf else ""
            raise UnresolvedError(
                f"For a lattice on {len(dual.x):,} rows{reached}, the hidden density is too {obstacle}. "
                "method='particles' may give a rougher answer."
            ) from None
    return finest


def _relative_error(solution: GibbsSolution) -> float:
    """What `tolerance` bounds.

    When it is very cold, the predictions settle before the lattice resolves the density. The free energy in
    units of the temperature does not, so it counts too.
    """
    dual, energy = solution.dual, solution.free_energy_error
    return max(solution.error / dual.scale, energy / dual.scale**2, 0.01 * energy / dual.temperature)
