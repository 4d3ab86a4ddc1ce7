"""The normal law on NumPy alone, since importing SciPy would take longer than a short prediction."""

import math

import numpy as np

from widelimit.runtime.arrays import Floats

_DEPTHS = np.linspace(-9, 0, 2305)
_LOG_TAILS = np.log([math.erfc(-depth / math.sqrt(2)) / 2 for depth in _DEPTHS])


def normal_cdf(scores: Floats) -> Floats:
    """The chance of a lower score, to a relative error of 2e-6 in either tail."""
    tail = np.exp(np.interp(-np.abs(scores), _DEPTHS, _LOG_TAILS, left=-np.inf))
    return np.where(scores < 0, tail, 1 - tail)


def normal_score(levels: Floats) -> Floats:
    """The inverse of `normal_cdf`, within ±9."""
    depth = np.interp(np.log(np.maximum(np.minimum(levels, 1 - levels), 1e-300)), _LOG_TAILS, _DEPTHS)
    return np.where(levels < 0.5, depth, -depth)
