"""How far the theory can be trusted when no regression checks it: for one network, or in an old file."""

from typing import NamedTuple, Self

import numpy as np

from widelimit.estimate.blend import TINY, Blend, blend
from widelimit.estimate.samples import degrees_of_freedom, sample_variance
from widelimit.law.spread import upper_bound
from widelimit.runtime.arrays import Floats

# Relative errors of the variance, fitted by `benchmarks/tables.py constants`. Of the slow part's level: a
# floor, what too low a rank adds, and what a high leverage adds. Then those of the jitter's level and of
# the shape from one query to the next.
LEVEL_ERROR, _LOW_RANK_ERROR, _OWN_NEURONS_ERROR, _JITTER_ERROR, _SHAPE_ERROR = 0.15, 0.7, 0.8, 0.25, 0.15
_USELESS_WIDTH, _USELESS_SITES = 12, 6  # With so few neurons or sites, the error reaches 100%.


def size_error(width: int, sites: float) -> float:
    """The relative error of mean-field theory with so few neurons and sites."""
    return float(np.hypot(_USELESS_WIDTH / width, _USELESS_SITES / sites))


class Accuracy(NamedTuple):
    """Squared relative errors of the theory.

    Attributes:
        shape: From one query to the next.
        slow: Of the slow part's level.
        fast: Of the jitter's level.
        kurtosis: The usual excess kurtosis of the runs, in a stored form of version 2.
        modes: How many independent modes share the variance, likewise.
    """

    shape: float
    slow: float
    fast: float
    kurtosis: float = 0.0
    modes: float = np.inf

    @classmethod
    def usual(cls, width: int, sites: int, fullness: float, leverage: float) -> Self:
        """One network's neurons are all inside the kernel, which cancels them too well at high `leverage`."""
        level = LEVEL_ERROR + _LOW_RANK_ERROR * fullness**3 + _OWN_NEURONS_ERROR * leverage
        return cls(_SHAPE_ERROR**2 + size_error(width, sites) ** 2, level**2, _JITTER_ERROR**2)

    def blend(self, slow: Floats, fast: Floats, values: Floats, doubt: Floats | float = 0.0) -> Blend:
        """The theory's two parts with the runs' `values`. `doubt` is a further relative error of it."""
        share = (slow + TINY) / (slow + fast + TINY)
        misfit = self.shape + share * self.slow + (1 - share) * self.fast + doubt**2
        freedom = degrees_of_freedom(values, self.kurtosis)
        blended = blend(slow + fast, sample_variance(values), freedom, misfit)
        if np.isinf(self.modes):
            return blended
        return blended._replace(error=np.maximum(blended.error, (upper_bound(self.modes * freedom) - 1) / 3))
