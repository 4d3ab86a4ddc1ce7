"""The Gibbs minimiser by annealed particles, for neurons with many hidden parameters.

Each round solves the dual on the particles, which reweights them, then resamples and moves them. A high
effective sample size does not show that they have mixed, so the error comes from independent populations and
from how far the answer moves when the effort doubles.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from scipy.special import exprel

from widelimit.dynamics.objective import Objective
from widelimit.equilibrium.dual import FEW_ROWS, TOO_COLD, Dual, Mixture, Tilt
from widelimit.equilibrium.estimate import Estimate, log_prior_mass
from widelimit.equilibrium.moves import BATCH, Mover
from widelimit.numerics.resampling import log_sum_exp, systematic_sample
from widelimit.problem.data import Table
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

_TOLERANCE = 0.01
_POPULATIONS, _FIRST_PARTICLES, _MOST_PARTICLES = 4, BATCH, 32 * BATCH
_MOVES, _ROUNDS, _KEPT_ROUNDS = 2, 6, 3
_PRIOR_MOVES = 30
_MOST_STAGES = 150
_POPULATION_ROWS = 2048
_MOST_ROWS = 50_000
_MOST_ENTRIES = 5 * 10**7  # Rows × particles of one population.


def _effective_share(tilt: Tilt) -> float:
    return float(1 / (tilt.weights @ tilt.weights) / len(tilt.weights))


class _Population:
    """Particles that follow ν[s] for their own field s."""

    def __init__(self, dual: Dual, rng: np.random.Generator) -> None:
        self._dual, self._rng, objective = dual, rng, dual.objective
        z, residual = rng.standard_normal((objective.hidden_size, _FIRST_PARTICLES)), np.zeros(len(dual.x))
        if objective.quadratic:
            z *= np.sqrt(dual.temperature / objective.hidden_decay)
        self._mover = Mover(z, rng)
        if not objective.quadratic:
            z = self._mover.move(dual, residual, z, _PRIOR_MOVES)
        self._tilt = Tilt(z, np.full(z.shape[1], 1 / z.shape[1]), np.zeros(z.shape[1]), residual, 0.0, 0.0)
        self._last, self._stiff_heat = dual, np.inf
        self._stiff: Floats | None = None
        self._heats: list[float] = []
        self._losses: list[float] = []

    def _round(self, heat: float, count: int, tolerance: float) -> Tilt:
        """Resample to `count` particles, move them, and solve the dual at this `heat`."""
        last, tilt, dual = self._last, self._tilt, self._dual.heated(heat)
        z = tilt.nodes[:, systematic_sample(tilt.weights, count, self._rng.random())]
        z = self._mover.move(last, tilt.residual, z, _MOVES)
        if not np.abs(z).max() < 1e12:
            raise UnresolvedError(
                "The particles ran away; check that the potential grows in every direction."
            )
        log_prior = -last.gain * last.field(tilt.residual, z) ** 2 - np.log(count)
        if len(dual.x) > FEW_ROWS and heat < self._stiff_heat / 1.9:
            self._stiff, self._stiff_heat = dual.stiff_directions(tilt, 256, 0.1), heat
        start = tilt.residual * (dual.decay / last.decay)  # The same s/λ, and so the same density.
        self._tilt = dual.minimise(z, log_prior, start, tolerance / 10 * dual.scale, self._stiff)
        self._last = dual
        return self._tilt

    def anneal(self) -> float:
        """Cool to the wanted temperature, as fast as the weights stay even, and return the loss."""
        dual = self._dual
        heat, pace = max(1.0, 10 * dual.scale * (2 * dual.gain) ** 0.5), 0.5
        for _ in range(_MOST_STAGES):
            tilt = self._round(heat, _FIRST_PARTICLES, _TOLERANCE)
            if heat == 1:
                return tilt.loss
            self._heats.append(heat)
            self._losses.append(tilt.loss)
            pace = float(np.clip(pace * 2 ** (3 * (_effective_share(tilt) - 0.6)), 0.05, 0.7))
            heat = max(1.0, heat * np.exp(-pace))
        raise UnresolvedError(f"The particles could not follow the cooling; {TOO_COLD}.")

    def settle(self, count: int, tolerance: float) -> list[Tilt]:
        """The last rounds of a stretch with `count` particles."""
        self._stiff_heat = np.inf
        return [self._round(1.0, count, tolerance) for _ in range(_ROUNDS)][-_KEPT_ROUNDS:]

    def free_energy(self, loss: float) -> float:
        """∫ loss d(1/heat) from 0 to 1, with the loss a power of the heat between stages.

        The product of the stages' weights gives it too, but is biased: each stage is fitted to its particles.
        """
        colds = 1 / np.array([*self._heats, 1.0])
        areas = colds * np.maximum([*self._losses, loss], 1e-300)
        first = (self._dual.target @ self._dual.target / 2 * colds[0] + areas[0]) / 2
        return float(first + np.sum(areas[:-1] * np.diff(np.log(colds)) * exprel(np.diff(np.log(areas)))))


def _mean_mixture(tilts: Sequence[Tilt]) -> Mixture:
    parts = [Mixture.of(tilt) for tilt in tilts]
    coefficients = np.concatenate([part.coefficients for part in parts]) / len(parts)
    return Mixture(np.hstack([part.nodes for part in parts]), coefficients)


def _pool(dual: Dual, tilts: Sequence[Tilt]) -> tuple[Tilt, Floats]:
    """The particles of many solutions, reweighted to their mean field, and the prior mass of each."""
    residual = np.mean([tilt.residual for tilt in tilts], axis=0)
    fields, log_priors = [], []
    for tilt in tilts:
        fields.append(dual.field(residual, tilt.nodes))
        log_prior = np.log(tilt.weights) - dual.gain * (dual.decay * tilt.amplitudes) ** 2
        log_priors.append(
            log_prior - log_sum_exp(log_prior + dual.gain * fields[-1] ** 2) - np.log(len(tilts))
        )
    field, log_prior = np.concatenate(fields), np.concatenate(log_priors)
    weights = np.exp(log_prior + dual.gain * field**2)
    z = np.hstack([tilt.nodes for tilt in tilts])
    return Tilt(z, weights, -field / dual.decay, residual, 0.0, 0.0), log_prior


def _solve_pooled(dual: Dual, pool: Tilt, log_prior: Floats, start: Floats, tolerance: float) -> Tilt:
    stiff = dual.stiff_directions(pool, 384, 0.03) if len(dual.x) > FEW_ROWS else None
    return dual.minimise(pool.nodes, log_prior, start, tolerance / 1000 * dual.scale, stiff)


def _settle(
    dual: Dual, populations: Sequence[_Population], tolerance: float
) -> tuple[list[list[Tilt]], list[list[Tilt]], float]:
    """Double the particles until the error is small: the last rounds, those before, and the error."""
    most = min(_MOST_PARTICLES, max(2 * _FIRST_PARTICLES, _MOST_ENTRIES // len(dual.x)))
    count, wanted = _FIRST_PARTICLES, tolerance * dual.scale
    rounds = [population.settle(count, tolerance) for population in populations]
    while True:
        count, earlier = 2 * count, rounds
        rounds = [population.settle(count, tolerance) for population in populations]
        now, before = (
            np.array([[tilt.residual for tilt in tilts] for tilts in level]).mean(axis=1)
            for level in (rounds, earlier)
        )
        spread = now.var(axis=0, ddof=1).sum() / len(now)
        error = float(np.sqrt(spread + np.sum((now - before).mean(axis=0) ** 2)))
        if error <= wanted:
            return rounds, earlier, error
        # At best the error falls as 1/particles, so give up as soon as that would not be enough.
        if 2 * count > most or error * count / most > wanted:
            raise UnresolvedError(
                f"With {count:,} particles each, independent populations still disagree by "
                f"{error / dual.scale:.2g} of the scale of y, and tolerance={tolerance:g} is out of reach; "
                f"pass a larger tolerance, {TOO_COLD}."
            )


def solve_with_particles(
    objective: Objective, temperature: float, tolerance: float | None, seed: int
) -> Estimate:
    """The minimiser, to `tolerance` relative to the scale of y."""
    data, tolerance = objective.data, tolerance or _TOLERANCE
    rule_rng, *rngs = np.random.default_rng(seed).spawn(1 + _POPULATIONS)
    dual = Dual.on(objective, data.rule(_POPULATION_ROWS, rule_rng), temperature)
    if len(dual.x) > _MOST_ROWS:
        raise UnresolvedError(
            f"The table has {len(dual.x):,} rows, and particles serve at most {_MOST_ROWS:,}; use a sample."
        )
    populations = [_Population(dual, rng) for rng in rngs]
    first_loss = np.mean([population.anneal() for population in populations])
    rounds, earlier, error = _settle(dual, populations, tolerance)
    pool, log_prior = _pool(dual, list(chain(*rounds)))
    tilt = _solve_pooled(dual, pool, log_prior, pool.residual, tolerance)
    others = [_mean_mixture(list(chain(*earlier)))]

    loss = tilt.loss
    energies = np.array([population.free_energy(loss) for population in populations])
    energy = float(energies.mean())
    # Annealing had few particles and little time; how far off its last loss was tells what that cost.
    lag = abs(first_loss / loss - 1) if loss else 0.0
    energy_error = float(np.hypot(energies.std(ddof=1) / np.sqrt(len(energies)), lag * energy))
    if not isinstance(data, Table):
        rough = Dual.on(objective, data.rule(_POPULATION_ROWS // 2, rule_rng), temperature)
        start = rough.residual_of(Mixture.of(tilt))
        second = _solve_pooled(rough, pool, log_prior, start, tolerance)
        gap = float(np.linalg.norm(second.residual - start))
        if gap > tolerance * dual.scale:
            raise UnresolvedError(
                f"Two rules for the population's inputs disagree by {gap / dual.scale:.2g} of the scale of "
                "y; pass a larger tolerance, or a Table of more rows."
            )
        others.append(Mixture.of(second))
        error = float(np.hypot(error, gap))
        energy_error = float(np.hypot(energy_error, second.free_energy - tilt.free_energy))
    log_partition = max(0.0, -(energy + loss + float(tilt.residual @ dual.target)) / temperature)
    tilt = tilt._replace(free_energy=energy, log_partition=log_partition)
    replicates = tuple(map(_mean_mixture, rounds))
    return Estimate(dual, tilt, False, log_prior_mass(dual), error, energy_error, tuple(others), replicates)
