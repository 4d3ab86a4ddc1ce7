"""The Gibbs minimiser by quadrature, for neurons with at most three hidden parameters.

The trapezoidal rule converges exponentially for a smooth density, so lattices are made finer until two in a
row agree. Their points differ, and each picks its own cells, so the agreement checks the domain too.
"""

from collections.abc import Iterator

import numpy as np

from widelimit.dynamics.objective import Objective
from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import FEW_ROWS, TOO_COLD, Dual, Mixture, Tilt
from widelimit.equilibrium.estimate import Estimate, log_prior_mass
from widelimit.equilibrium.survey import Survey, TooManyNodesError
from widelimit.numerics.resampling import log_sum_exp
from widelimit.problem.data import Table
from widelimit.runtime.arrays import Floats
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


def _solve_on(
    dual: Dual, survey: Survey, step: Floats, last: Tilt | None, accuracy: float
) -> tuple[Tilt, float]:
    """The solution on the survey's cells at this step, from the `last` one, and log ∫exp(−V/β)."""
    z = survey.nodes(step)
    log_masses = (
        np.log(step.prod() * (1 + survey.mirrored)) - potential_at(dual.objective, z) / dual.temperature
    )
    log_prior = log_prior_mass(dual) or log_sum_exp(log_masses)
    log_masses -= log_prior
    last = last or Tilt(z, np.exp(log_masses), np.zeros_like(log_masses), np.zeros(len(dual.x)), 0.0, 0.0)
    stiff = dual.stiff_directions(last, 512, 1e-2) if len(dual.x) > FEW_ROWS else None
    return dual.minimise(z, log_masses, last.residual, accuracy, stiff, last.factor), log_prior


def _refinements(dual: Dual, aim: float) -> Iterator[tuple[float, Estimate]]:
    """Ever finer solutions, each with its change from the one before, until `TooManyNodesError`."""
    survey = Survey(dual, min(aim, _ENOUGH) * 1e-3, min(_MOST_NODES, _MOST_ENTRIES // len(dual.x)))
    survey.update(np.zeros(len(dual.x)), None)
    rough, accuracy = 1e-3 * dual.scale, min(aim / 30, 1e-5) * dual.scale
    step, change, tilt, coarser = survey.spacing, np.inf, None, None
    for _ in range(_MOST_ROUNDS):
        tilt, log_prior = _solve_on(dual, survey, step, tilt, rough if coarser is None else accuracy)
        coverage = survey.update(tilt.residual, tilt.log_partition + log_prior)
        if coverage == "poor":
            step = survey.spacing if coarser is None else step
            tilt = tilt._replace(factor=None)
            continue
        if coarser is not None:
            change = _change(dual, coarser, tilt)
            if coverage == "all":
                error = float(np.linalg.norm(tilt.residual - coarser.residual)) + accuracy
                # The tails that were cut off count too, and may not take Z* below 1.
                energy_error = abs(tilt.free_energy - coarser.free_energy) + aim * 1e-2 * dual.temperature
                final, others = (
                    tilt._replace(log_partition=max(tilt.log_partition, 0.0)),
                    (Mixture.of(coarser),),
                )
                yield (
                    change,
                    Estimate(dual, final, survey.mirrored, log_prior, error, energy_error, others, ()),
                )
            elif change <= aim:
                continue
        coarser, far = tilt, change > max(3e-3, 30 * aim)
        step = step / (2.0 if far else 1.37)
        if far:  # The Hessian is still changing.
            tilt = tilt._replace(factor=None)


def _refine(dual: Dual, tolerance: float | None) -> Estimate:
    change, estimate, obstacle = np.inf, None, f"sharp; {TOO_COLD}"
    try:
        for change, estimate in _refinements(dual, tolerance or _AIM):
            if change <= (tolerance or _AIM):
                return estimate
    except TooManyNodesError as limit:
        obstacle = str(limit)
    if estimate is not None and change <= (tolerance or _ENOUGH):
        return estimate
    reached = "" if estimate is None else f" (the finest two differ by {change:.1e})"
    raise UnresolvedError(
        f"For a lattice on {len(dual.x):,} rows{reached}, the hidden density is too {obstacle}. "
        "method='particles' may give a rougher answer."
    )


def _change(dual: Dual, coarse: Tilt, fine: Tilt) -> float:
    """How far apart two solutions are.

    When it is very cold, the predictions settle before the lattice resolves the density. The free energy in
    units of the temperature does not, so it counts too.
    """
    energy = abs(fine.free_energy - coarse.free_energy)
    moved = float(np.linalg.norm(fine.residual - coarse.residual))
    return max(moved / dual.scale, energy / dual.scale**2, 0.01 * energy / dual.temperature)
