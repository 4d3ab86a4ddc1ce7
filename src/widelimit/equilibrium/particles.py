"""The Gibbs minimiser by annealed particles, for neurons with many hidden parameters.

Four independent swarms are cooled, and their snapshots become the nodes of the dual. Weights that look even
do not show that particles have mixed, so the error comes from the swarms' disagreement, and from how far the
answer moves when everything is done afresh with twice the particles and twice the time. Behind high barriers
the share of each well freezes, alike in every swarm and at any effort, so its relaxation counts as well.

The particles interact while they move. Moving them in a fixed field and reweighting them in between fails
when there are few of them for each direction that the data constrain: resampling then empties wells for good.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from widelimit.equilibrium.dual import TOO_COLD, Dual, Expansion, GibbsSolution, Tilt
from widelimit.equilibrium.objective import Objective
from widelimit.equilibrium.relaxation import relaxed, solve_on_draws
from widelimit.equilibrium.swarm import Swarm
from widelimit.problem.rules import resolving_rule
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map

_SWARMS, _SNAPSHOTS = 4, 8
# At effort 1: particles of a swarm, rows of a population, and segments of each phase.
_PARTICLES, _POPULATION_ROWS = 256, 512
_MIXING, _COOLING, _RECOOLING, _SETTLING, _BETWEEN_SNAPSHOTS = 8, 16, 16, 4, 2
_MELTING = 0.5  # Swarms are reheated to this share of the temperature that their spread would have alone.
_MOST_ROWS, _MOST_EFFORT, _MOST_WORK = 50_000, 16, 200_000  # Work is rows × effort².
# Swarms that lag so far that cooling and heating disagree by this share of the free energy are not trusted.
_MOST_HYSTERESIS = 1 / 3


class _Annealed:
    """One swarm, cooled from the prior by giving the loss more and more weight, then watched."""

    def __init__(self, dual: Dual, effort: int, rng: np.random.Generator) -> None:
        # The step shrinks with effort too, so that its bias shows in the comparison.
        self._swarm = swarm = Swarm(dual, _PARTICLES * effort, effort**-0.15, rng)
        # Start where the loss barely moves the amplitudes or the density.
        first = 0.3 / max(np.linalg.norm(dual.target) * (2 * dual.gain) ** 0.5, 1 / dual.decay, 3)
        self.loss_weights = np.geomspace(first, 1, _COOLING * effort)
        for _ in range(0 if dual.objective.quadratic else _MIXING * effort):
            swarm.advance(loss_weight=0.0)
        self.cooling = self.sweep(1)
        # Weighting the loss never lowers the barriers between wells, so heat the swarm and cool it again.
        if (hottest := _MELTING * swarm.virial_ratio) > 1:
            for heating in np.geomspace(hottest, 1, _RECOOLING * effort):
                swarm.advance(heating=heating)
        for _ in range(_SETTLING * effort):
            swarm.advance()
        seen = [(swarm.advance(_BETWEEN_SNAPSHOTS * effort), swarm.theta[1:]) for _ in range(_SNAPSHOTS)]
        self.residual = np.mean([residual for residual, _ in seen], axis=0)
        self.snapshots = np.stack([z for _, z in seen], axis=1).astype(np.float64)

    def sweep(self, direction: int) -> Floats:
        """The residual at each of `loss_weights`, visited upwards (1) or downwards (−1)."""
        residuals = [self._swarm.advance(loss_weight=weight) for weight in self.loss_weights[::direction]]
        return np.array(residuals[::direction])


def _free_energy(dual: Dual, swarms: Sequence[_Annealed]) -> tuple[float, float, float]:
    """∫ loss d(its weight) from 0 to 1, its standard error, and its error from lag. This uses the swarms up.

    Lag makes the integral too large on the way down in temperature, and too small on the way back.
    """
    loss_weights, count, works = swarms[0].loss_weights, len(swarms), []
    heating = list(ordered_map(lambda swarm: swarm.sweep(-1), swarms))
    for residuals in map(np.array, ([swarm.cooling for swarm in swarms], heating)):
        # A swarm's residual times that of the others has no bias from their noise, as its square would.
        areas = (
            np.sum(residuals * (residuals.sum(axis=0) - residuals), axis=2) / (2 * (count - 1)) * loss_weights
        )
        start = (dual.target @ dual.target / 2 * loss_weights[0] + areas[:, 0]) / 2
        works.append(start + np.trapezoid(areas, np.log(loss_weights)))
    middles = np.mean(works, axis=0)
    scatter = 2 * middles.std(ddof=1) / np.sqrt(count)
    return max(0.0, float(middles.mean())), float(scatter), abs(float(np.mean(works[0] - works[1]))) / 2


def _pooled(swarms: Sequence[_Annealed]) -> tuple[Floats, Floats]:
    """Their snapshots (hidden parameters, times, particles), and their mean residual."""
    return np.dstack([one.snapshots for one in swarms]), np.mean([one.residual for one in swarms], axis=0)


def _reweighted(dual: Dual, swarms: Sequence[_Annealed], tolerance: float) -> Tilt:
    """The minimiser of the dual on these swarms' snapshots, taken as draws under their mean field."""
    snapshots, residual = _pooled(swarms)
    z = snapshots.reshape(len(snapshots), -1)
    return solve_on_draws(dual, z, residual, np.full(z.shape[1], -np.log(z.shape[1])), tolerance)


def solve_with_particles(
    objective: Objective, temperature: float, tolerance: float, rng: np.random.Generator
) -> GibbsSolution:
    """The minimiser, to `tolerance` relative to the scale of y."""

    def attempt(effort: int) -> tuple[Dual, list[_Annealed], Tilt]:
        rule = resolving_rule(objective.data, _POPULATION_ROWS * effort, rng, tolerance / 100)
        dual = Dual.on(objective, rule, temperature)
        if len(dual.x) > _MOST_ROWS:
            raise UnresolvedError(
                f"Particles serve at most {_MOST_ROWS:,} rows; got {len(dual.x):,}. Use a sample."
            )
        swarms = list(ordered_map(partial(_Annealed, dual, effort), rng.spawn(_SWARMS)))
        return dual, swarms, _reweighted(dual, swarms, tolerance / 100)

    effort, (dual, swarms, tilt) = 1, attempt(1)
    while True:
        effort, earlier = 2 * effort, Expansion.of(tilt)
        dual, swarms, tilt = attempt(effort)
        replicates = [_reweighted(dual, [swarm], tolerance / 10) for swarm in swarms]
        spread = np.var([one.residual for one in replicates], axis=0, ddof=1).sum() / _SWARMS
        others = earlier, Expansion.of(relaxed(dual, *_pooled(swarms), tolerance / 100))
        gaps = np.array([dual.residual_of(other) - tilt.residual for other in others])
        error = float(np.sqrt(spread + np.sum(gaps**2)))
        excess = error / (tolerance * dual.scale)
        reason = (
            f"leave an error of {error / dual.scale:.2g} sd(y), and tolerance={tolerance:g} is out of reach"
        )
        if excess <= 1:
            energy, scatter, lag = _free_energy(dual, swarms)
            excess, reason = lag / (_MOST_HYSTERESIS * energy + 4 * scatter), "lag far behind the temperature"
            if excess <= 1 or not dual.target.any():
                break
        # Doubling the effort at best halves the error, and cuts that from trapped particles by a sixth.
        # Give up as soon as the most effort would not be enough.
        frozen = np.linalg.norm(gaps[1]) / (tolerance * dual.scale)
        needed = effort * 2 ** np.ceil(np.log2(max(excess, frozen**4)))
        if not (needed <= _MOST_EFFORT and len(dual.x) * needed**2 <= _MOST_WORK):
            raise UnresolvedError(f"Swarms of {_PARTICLES * effort:,} particles still {reason}; {TOO_COLD}.")
    log_partition = max(0.0, -(energy + tilt.loss - float(tilt.residual @ dual.target)) / temperature)
    return GibbsSolution(
        dual=dual,
        tilt=tilt._replace(free_energy=energy, log_partition=log_partition),
        log_prior_mass=dual.log_prior_mass,
        error=error,
        free_energy_error=float(np.hypot(scatter, lag)),
        others=others,
        replicates=tuple(map(Expansion.of, replicates)),
    )
