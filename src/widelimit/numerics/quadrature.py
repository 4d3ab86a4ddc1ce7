"""Point sets on the unit cube."""

from collections.abc import Iterator

import numpy as np

from widelimit.runtime.arrays import Floats

_SOBOL_BITS = 30


def sobol_blocks(rng: np.random.Generator, count: int, size: int) -> Iterator[Floats]:
    """A scrambled Sobol sequence strictly inside the unit cube, a power of two of points at a time."""
    from scipy.stats import qmc  # Slow to import, and training alone does not need it.

    sequence = qmc.Sobol(size, bits=_SOBOL_BITS, rng=rng)
    while True:
        yield sequence.random(count) + 2.0 ** -(_SOBOL_BITS + 1)


def sobol(rng: np.random.Generator, count: int, size: int) -> Floats:
    """The first `count` such points; a power of two is best."""
    return next(sobol_blocks(rng, 1 << (count - 1).bit_length(), size))[:count]


def tensor_rule(nodes: Floats, weights: Floats, size: int) -> tuple[Floats, Floats]:
    """The product of `size` copies of a rule on the line."""
    index = np.indices((len(nodes),) * size).reshape(size, -1).T
    return nodes[index], weights[index].prod(axis=1)


def match_moments(points: Floats, mean: Floats, deviation: Floats) -> Floats:
    """Move `points` as little as an affine map can, to have these exact moments and no correlation."""
    deviation = np.broadcast_to(deviation, points.shape[1:])
    varying = deviation > 0
    if len(points) < 4 * varying.sum():  # Too few points: the map would be far from the identity.
        return points
    standard = (points - points.mean(axis=0))[:, varying] / deviation[varying]
    values, vectors = np.linalg.eigh(standard.T @ standard / len(points))
    white = np.zeros_like(points)
    white[:, varying] = standard @ (vectors / np.sqrt(values)) @ vectors.T
    return mean + white * deviation


def golden_sequence(first: int, count: int) -> Floats:
    """Multiples of the golden ratio, modulo 1. Any consecutive ones cover the unit interval evenly."""
    return np.arange(first, first + count) * (np.sqrt(5) - 1) / 2 % 1


def even_points(rng: np.random.Generator, count: int, size: int) -> Floats:
    """As `sobol`; but on a line or a square, a shifted lattice, which is as even and needs no slow import."""
    if size > 2:
        return sobol(rng, count, size)
    lattice = np.column_stack([golden_sequence(0, count), np.arange(count) / count])
    return np.maximum((lattice[:, -size:] + rng.random(size)) % 1, 2.0**-_SOBOL_BITS)
