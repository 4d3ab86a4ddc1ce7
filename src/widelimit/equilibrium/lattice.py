"""The Gibbs minimiser by quadrature, for neurons with at most three hidden parameters.

The trapezoidal rule converges exponentially for a smooth density, so lattices are made finer until two in a
row agree. Their points differ, and each picks its own cells, so the agreement checks the domain too.
"""

import numpy as np

from widelimit.dynamics.objective import Objective
from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import FEW_ROWS, TOO_COLD, Dual, Mixture, Tilt
from widelimit.equilibrium.estimate import Estimate, log_prior_mass
from widelimit.equilibrium.survey import Survey, TooManyNodesError
from widelimit.numerics.resampling import log_sum_exp
from widelimit.problem.data import Table
from widelimit.runtime.errors import UnresolvedError

MOST_HIDDEN = 3
# With no tolerance given, we aim at the first, and settle for the second when the budget runs out.
_AIM, _ENOUGH = 1e-6, 1e-4
_MOST_NODES, _MOST_ENTRIES = 600_000, 6 * 10**8
_MOST_ROUNDS = 200
# A population's rule along each input, by the number of inputs.
_RULE_SIZES = {1: (24, 36, 64, 128, 256, 512, 1024, 2048), 2: (12, 18, 27, 40, 60)}


def solve_on_lattice(objective: Objective, temperature: float, tolerance: float | None) -> Estimate:
    """The minimiser, to `tolerance` relative to the scale of y."""
    data, rng = objective.data, np.random.default_rng(0)
    if isinstance(data, Table):
        return _refine(Dual.on(objective, data.rule(), temperature), tolerance)
    last, gap = None, np.inf
    for size in _RULE_SIZES.get(data.dim, _RULE_SIZES[2]):
        rule = data.rule(size ** min(data.dim, 2), rng)
        estimate = _refine(dual := Dual.on(objective, rule, temperature), tolerance)
        if last is not None:
            other = Mixture.of(last.tilt)
            gap = float(np.linalg.norm(dual.residual_of(other) - estimate.tilt.residual))
            energy_gap = abs(estimate.tilt.free_energy - last.tilt.free_energy)
            estimate = estimate._replace(
                error=max(gap, estimate.error),
                free_energy_error=max(energy_gap, estimate.free_energy_error),
                others=(*estimate.others, other),
            )
            gap = max(gap, energy_gap / dual.scale) / dual.scale
            if gap <= (tolerance or max(_AIM, 3 * last.error / dual.scale)) and gap <= (tolerance or _ENOUGH):
                return estimate
        last = estimate
    if gap <= (tolerance or _ENOUGH):
        return estimate
    raise UnresolvedError(
        f"Rules of up to {len(rule.x):,} points for the population's inputs still disagree by {gap:.1e}, as "
        "they do when the target has jumps; pass a larger tolerance, or a Table of rows."
    )


def _refine(dual: Dual, tolerance: float | None) -> Estimate:
    aim, scale, rows = tolerance or _AIM, dual.scale, len(dual.x)
    obstacle = f"sharp; {TOO_COLD}"
    step, change = np.empty(0), np.inf
    tilt: Tilt | None = None
    coarser: Tilt | None = None
    best: tuple[float, Tilt, Tilt, float] | None = None
    residual, log_mass, log_prior = np.zeros(rows), None, 0.0
    try:
        survey = Survey(dual, min(aim, _ENOUGH) * 1e-3, min(_MOST_NODES, _MOST_ENTRIES // rows))
        for _ in range(_MOST_ROUNDS):
            if survey.update(residual, log_mass) and tilt is not None:
                if coarser is not None:
                    change = _change(dual, coarser, tilt)
                    best = change, tilt, coarser, log_prior
                    if change <= aim:
                        break
                coarser = tilt
                step = step / (2.0 if change > 3e-3 and change > 30 * aim else 1.37)
            elif coarser is None:
                step = survey.spacing
            z = survey.nodes(step)
            log_masses = (
                np.log(step.prod() * (1 + survey.mirrored))
                - potential_at(dual.objective, z) / dual.temperature
            )
            log_prior = log_prior_mass(dual) or log_sum_exp(log_masses)
            log_masses -= log_prior
            stiff = None
            if rows > FEW_ROWS:
                masses = np.exp(log_masses - log_masses.max())
                guide = tilt or Tilt(z, masses / masses.sum(), np.zeros_like(masses), residual, 0.0, 0.0)
                stiff = dual.stiff_directions(guide, 512, 1e-2)
            accuracy = min(aim / 30, 1e-5) if coarser else 1e-3
            tilt = dual.minimise(
                z,
                log_masses,
                residual,
                accuracy * scale,
                stiff,
                tilt.factor if tilt and change < 3e-3 else None,
            )
            residual, log_mass = tilt.residual, tilt.log_partition + log_prior
    except TooManyNodesError as limit:
        obstacle = str(limit)
    if best is None or not best[0] <= (tolerance or _ENOUGH):
        reached = "" if best is None else f" (the finest two differ by {best[0]:.1e})"
        raise UnresolvedError(
            f"For a lattice on {rows:,} rows{reached}, the hidden density is too {obstacle}. "
            "method='particles' may give a rougher answer."
        )
    _, tilt, coarser, log_prior = best
    tilt = tilt._replace(log_partition=max(tilt.log_partition, 0.0))  # Z* ≥ 1, but for the cut tails.
    error = float(np.linalg.norm(tilt.residual - coarser.residual)) + min(aim / 30, 1e-5) * scale
    energy_error = abs(tilt.free_energy - coarser.free_energy) + aim * 1e-2 * dual.temperature
    return Estimate(dual, tilt, survey.mirrored, log_prior, error, energy_error, (Mixture.of(coarser),), ())


def _change(dual: Dual, coarse: Tilt, fine: Tilt) -> float:
    """How far apart two solutions are.

    When it is very cold, the predictions settle before the lattice resolves the density. The free energy in
    units of the temperature does not, so it counts too.
    """
    energy = abs(fine.free_energy - coarse.free_energy)
    moved = float(np.linalg.norm(fine.residual - coarse.residual))
    return max(moved / dual.scale, energy / dual.scale**2, 0.01 * energy / dual.temperature)
