"""How far the scaled theory can be trusted, under known dynamics."""

from typing import NamedTuple, Self

import numpy as np

from widelimit.estimate.blend import TINY, Blend, blend, fitted_misfit
from widelimit.estimate.samples import degrees_of_freedom, sample_variance
from widelimit.law.spread import upper_bound
from widelimit.runtime.arrays import Floats

# Relative errors of the variance, fitted by the `constants` of benchmarks/tables.py and networks.py.
# Of the levels that known dynamics give: a floor, what too low a rank adds, what a high leverage adds when
# there is one network, and that of the jitter.
_LEVEL_ERROR, _LOW_RANK_ERROR, _OWN_NEURONS_ERROR, _JITTER_ERROR = 0.15, 0.7, 0.8, 0.25
_SHAPE_ERROR = 0.15  # From one query to the next.
REMOTE_ERROR = 0.5  # Far from the rows, where no probe checks the theory.
USELESS_WIDTH, _USELESS_SITES = 12, 6  # With so few neurons or sites, the error reaches 100%.


class Accuracy(NamedTuple):
    """What is left in doubt.

    Attributes:
        shape: The squared relative error of the theory from one query to the next.
        slow: That of the slow part's level.
        fast: That of the jitter's level.
        kurtosis: The usual excess kurtosis of the runs.
        modes: How many independent modes share the variance, in a stored form of version 2.
    """

    shape: float
    slow: float
    fast: float
    kurtosis: float = 0.0
    modes: float = np.inf

    @classmethod
    def usual(cls, width: int, sites: int, fullness: float, own_leverage: float = 0.0) -> Self:
        """Before any run has checked the theory. The levels' errors are those of known dynamics.

        `own_leverage` is the rows' mean leverage if there is one network, whose neurons are then all inside
        the kernel, which cancels them too well.
        """
        level = _LEVEL_ERROR + _LOW_RANK_ERROR * fullness**3 + _OWN_NEURONS_ERROR * own_leverage
        shape = _SHAPE_ERROR**2 + (USELESS_WIDTH / width) ** 2 + (_USELESS_SITES / sites) ** 2
        return cls(shape, level**2, _JITTER_ERROR**2)

    def checked(self, theory: Floats, values: Floats, independent: float) -> Self:
        """With the shape error that the runs' `values` show, at so many `independent` sites."""
        freedom = degrees_of_freedom(values, self.kurtosis)
        return self._replace(
            shape=fitted_misfit(theory, sample_variance(values), freedom, self.shape, independent)
        )

    def blend(self, slow: Floats, fast: Floats, values: Floats, remoteness: Floats | float = 0.0) -> Blend:
        """Blend the two parts of the theory's variance with that of the runs' `values`."""
        share = (slow + TINY) / (slow + fast + TINY)
        misfit = self.shape + share * self.slow + (1 - share) * self.fast + (REMOTE_ERROR * remoteness) ** 2
        freedom = degrees_of_freedom(values, self.kurtosis)
        blended = blend(slow + fast, sample_variance(values), freedom, misfit)
        if np.isinf(self.modes):
            return blended
        highest = upper_bound(self.modes * freedom)
        return blended._replace(error=np.maximum(blended.error, (highest - 1) / 3))
