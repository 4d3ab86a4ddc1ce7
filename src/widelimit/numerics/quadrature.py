"""Point sets on the unit cube."""

import numpy as np

from widelimit.runtime.arrays import Floats

_SOBOL_BITS = 30


def sobol(rng: np.random.Generator, count: int, size: int) -> Floats:
    """`count` scrambled Sobol points strictly inside the unit cube; a power of two is best."""
    from scipy.stats import qmc  # Slow to import, and training alone does not need it.

    points = qmc.Sobol(size, bits=_SOBOL_BITS, rng=rng).random_base2((count - 1).bit_length())
    return points[:count] + 2.0 ** -(_SOBOL_BITS + 1)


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
