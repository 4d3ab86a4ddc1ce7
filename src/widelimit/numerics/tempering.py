"""Sampling a density that has no derivative, by sequential Monte Carlo."""

from collections.abc import Callable

import numpy as np

from widelimit.numerics.resampling import log_sum_exp, systematic_sample
from widelimit.runtime.arrays import Floats

_EFFECTIVE_SHARE = 0.7  # Of the particles, that each stage's weights must leave.
_ACCEPTANCE = 0.3
_MOVES, _MOVES_PER_COORDINATE = 4, 2


def _effective_share(log_weights: Floats) -> float:
    return float(np.exp(2 * log_sum_exp(log_weights) - log_sum_exp(2 * log_weights))) / len(log_weights)


def tempered_sample(
    log_density: Callable[[Floats], Floats],
    deviation: float,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """Points of `shape` (coordinates, count) from exp(`log_density`), and the logarithm of its integral.

    They start from a normal law of this `deviation`, which must cover the density, and reach it through
    geometric mixtures of the two, by resampling and random-walk Metropolis moves.
    """
    size, count = shape

    def log_start(z: Floats) -> Floats:
        return -((z / deviation) ** 2).sum(axis=0) / 2 - size * np.log(np.sqrt(2 * np.pi) * deviation)

    def log_ratio(z: Floats) -> Floats:
        return np.maximum(log_density(z) - log_start(z), -1e100)

    z = deviation * rng.standard_normal(shape)
    ratios, remaining, log_mass, step = log_ratio(z), 1.0, 0.0, 1 / np.sqrt(size)
    while remaining:
        # Points where the density is zero are lost at any increment.
        increment, wanted = remaining, _EFFECTIVE_SHARE * np.mean(ratios > -1e100)
        while _effective_share(increment * ratios) < wanted:
            increment /= 1.5
        total = log_sum_exp(increment * ratios)
        log_mass, remaining = log_mass + total - np.log(count), remaining - increment
        kept = systematic_sample(np.exp(increment * ratios - total), count, rng.random())
        z, ratios = z[:, kept], ratios[kept]
        spread = np.maximum(z.std(axis=1, keepdims=True), 1e-9 * deviation)
        for _ in range(_MOVES + _MOVES_PER_COORDINATE * size):
            # Steps of several lengths suit wells of several widths.
            proposed = z + step * spread * 2 ** rng.uniform(-2, 2, count) * rng.standard_normal(shape)
            new = log_ratio(proposed)
            gain = log_start(proposed) - log_start(z) + (1 - remaining) * (new - ratios)
            accepted = -rng.standard_exponential(count) < gain
            z, ratios = np.where(accepted, proposed, z), np.where(accepted, new, ratios)
            step *= np.exp(accepted.mean() - _ACCEPTANCE)
    return z, float(log_mass)
