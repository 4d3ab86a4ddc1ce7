"""The Gibbs minimiser by annealed particles, for neurons with many hidden parameters.

Four independent swarms are cooled, and their snapshots become the nodes of the dual. Weights that look even
do not show that particles have mixed, so the error comes from the swarms' disagreement, and from how far the
answer moves when everything is done afresh with twice the particles and twice the time.

The particles interact while they move. Moving them in a fixed field and reweighting them in between fails
when there are few of them for each direction that the data constrain: resampling then empties wells for good.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from widelimit.dynamics.objective import Objective
from widelimit.equilibrium.dual import FEW_ROWS, TOO_COLD, Dual, Mixture, Tilt
from widelimit.equilibrium.estimate import Estimate, log_prior_mass
from widelimit.equilibrium.swarm import Swarm
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map

_TOLERANCE = 0.02
_SWARMS, _SNAPSHOTS = 4, 8
# At effort 1: particles of a swarm, rows of a population, and stretches of each phase.
_PARTICLES, _POPULATION_ROWS = 256, 512
_MIXING, _COOLING, _SETTING, _SETTLING, _BETWEEN_SNAPSHOTS = 8, 16, 16, 4, 2
_MELTING = 0.5
_EFFORTS = (1, 2, 4, 8, 16)
_MOST_ROWS, _MOST_WORK = 50_000, 200_000  # Work is rows × effort².
# Swarms that lag so far that cooling and heating disagree by this share of the free energy are not trusted.
_MOST_HYSTERESIS = 1 / 3


class _Annealed:
    """One swarm, cooled from the prior by giving the loss more and more weight, then watched."""

    def __init__(self, dual: Dual, effort: int, rng: np.random.Generator) -> None:
        self._dual = dual
        # The step shrinks with effort too, so that its bias shows in the comparison.
        self._swarm = swarm = Swarm(dual, _PARTICLES * effort, effort**-0.15, rng)
        first = min(0.3 / (dual.scale * (2 * dual.gain) ** 0.5), 0.1)
        self._colds = np.geomspace(first, 1, _COOLING * effort)
        for _ in range(0 if dual.objective.quadratic else _MIXING * effort):
            swarm.advance(0.0, 1)
        self.cooling_work = self._sweep(1)
        # That path never lowers the barriers between wells, so melt the swarm and let it set again.
        if (warmest := _MELTING * swarm.stretching) > 1:
            for warmth in np.geomspace(warmest, 1, _SETTING * effort):
                swarm.advance(1.0, 1, warmth)
        for _ in range(_SETTLING * effort):
            swarm.advance(1.0, 1)
        seen = [(swarm.advance(1.0, _BETWEEN_SNAPSHOTS * effort), swarm.theta[1:]) for _ in range(_SNAPSHOTS)]
        self.residual = np.mean([residual for residual, _ in seen], axis=0)
        self.nodes = np.hstack([z for _, z in seen]).astype(np.float64)

    def _sweep(self, direction: int) -> float:
        """∫ loss d(coldness) from 0 to 1, which for a slow sweep is the free energy."""
        residuals = [self._swarm.advance(cold, 1) for cold in self._colds[::direction]][::direction]
        areas = np.sum(np.square(residuals), axis=1) / 2 * self._colds
        start = (self._dual.target @ self._dual.target / 2 * self._colds[0] + areas[0]) / 2
        return float(start + np.trapezoid(areas, np.log(self._colds)))

    def heating_work(self) -> float:
        """The same integral on the way back. Lag makes it too small, as it makes `cooling_work` too large."""
        return self._sweep(-1)


def _reweighted(dual: Dual, swarms: Sequence[_Annealed], tolerance: float) -> Tilt:
    """The minimiser of the dual on these swarms' snapshots, taken as draws under their mean field."""
    residual = np.mean([swarm.residual for swarm in swarms], axis=0)
    z = np.hstack([swarm.nodes for swarm in swarms])
    field, weights = dual.field(residual, z), np.full(z.shape[1], 1 / z.shape[1])
    stiff = None
    if len(dual.x) > FEW_ROWS:
        stiff = dual.stiff_directions(Tilt(z, weights, -field / dual.decay, residual, 0.0, 0.0), 384, 0.03)
    return dual.minimise(z, np.log(weights) - dual.gain * field**2, residual, tolerance * dual.scale, stiff)


def solve_with_particles(
    objective: Objective, temperature: float, tolerance: float | None, seed: int
) -> Estimate:
    """The minimiser, to `tolerance` relative to the scale of y."""
    tolerance, rng, earlier = tolerance or _TOLERANCE, np.random.default_rng(seed), None
    for effort in _EFFORTS:
        dual = Dual.on(objective, objective.data.rule(_POPULATION_ROWS * effort, rng), temperature)
        if len(dual.x) > _MOST_ROWS:
            raise UnresolvedError(
                f"The table has {len(dual.x):,} rows, and particles serve at most {_MOST_ROWS:,}; use a sample."
            )
        swarms = list(ordered_map(partial(_Annealed, dual, effort), rng.spawn(_SWARMS)))
        tilt = _reweighted(dual, swarms, tolerance / 100)
        if earlier is not None:
            spread = np.var([swarm.residual for swarm in swarms], axis=0, ddof=1).sum() / _SWARMS
            error = float(np.sqrt(spread + np.sum((dual.residual_of(earlier) - tilt.residual) ** 2)))
            excess = error / (tolerance * dual.scale)
            reason = f"still leave an error of {error / dual.scale:.2g} of the scale of y"
            if excess <= 1:
                energy, energy_error = _free_energy(swarms)
                excess = energy_error / (_MOST_HYSTERESIS * energy + 1e-4 * dual.scale**2)
                reason = "still lag far behind the temperature"
            if excess <= 1:
                break
            # Doubling the effort halves the error at best, so give up as soon as that would not be enough.
            if effort * excess > max(e for e in _EFFORTS if e <= 2 or len(dual.x) * e**2 <= _MOST_WORK):
                raise UnresolvedError(
                    f"Swarms of {_PARTICLES * effort:,} particles {reason}, and tolerance={tolerance:g} is "
                    f"out of reach; pass a larger tolerance, {TOO_COLD}."
                )
        earlier = Mixture.of(tilt)
    assert earlier is not None
    log_partition = max(0.0, -(energy + tilt.loss + float(tilt.residual @ dual.target)) / temperature)
    tilt = tilt._replace(free_energy=energy, log_partition=log_partition)
    replicates = tuple(Mixture.of(_reweighted(dual, [swarm], tolerance / 10)) for swarm in swarms)
    return Estimate(dual, tilt, False, log_prior_mass(dual), error, energy_error, (earlier,), replicates)


def _free_energy(swarms: Sequence[_Annealed]) -> tuple[float, float]:
    """The middle of what cooling and heating give, and its error. This uses the swarms up."""
    cooling = np.array([swarm.cooling_work for swarm in swarms])
    heating = np.array(list(ordered_map(_Annealed.heating_work, swarms)))
    middles = (cooling + heating) / 2
    scatter = middles.std(ddof=1) / np.sqrt(len(swarms))
    return float(middles.mean()), float(np.hypot(scatter, (cooling - heating).mean() / 2))
