"""Intervals whose width comes from the quantiles of out-of-fold errors, not from a normal law."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from widelimit.estimators.rows import effective_count, quantile
from widelimit.runtime.arrays import Floats

# With fewer errors than this, each tail alone is too thin to measure, and intervals are symmetric.
_FEWEST_FOR_TWO_TAILS = 400


@dataclass(frozen=True)
class Calibration:
    """Out-of-fold residuals, with the variances stated for them inside the data and for their distance."""

    residuals: Floats
    inside: Floats
    distance: Floats
    weights: Floats

    def subset(self, which: NDArray[np.bool_]) -> Self:
        return type(self)(*(array[which] for array in vars(self).values()))

    def factors(self, level: float) -> Floats:
        """For the lower and the upper end, the squared multiples of the inside and distance deviations.

        Few held-out rows lie far from the data, so the distance part keeps the multiple of a normal law.
        """
        normal = ndtri((1 + level) / 2) ** 2
        scores = np.maximum(self.residuals**2 - normal * self.distance, 0) / self.inside
        count = effective_count(self.weights)
        if count < _FEWEST_FOR_TWO_TAILS:
            sides, share = [scores, scores], level
        else:
            sides, share = [scores * (self.residuals < 0), scores * (self.residuals > 0)], (1 + level) / 2
        rank, stretch = share * (count + 1) / count, 1.0
        if rank > 1:  # No error was rare enough for this level: go on from the largest as Student's law does.
            largest = 1 - (1 - level) / (1 - share) / (count + 1) / 2
            degrees = np.clip(count - 1, 2, 8)
            stretch = (stdtrit(degrees, (1 + level) / 2) / stdtrit(degrees, largest)) ** 2
        return np.array([[stretch * quantile(side, min(rank, 1), self.weights), normal] for side in sides])


def bounds(factors: Floats, predictions: Floats, inside: Floats, distance: Floats) -> tuple[Floats, Floats]:
    """The lower and upper ends, given `Calibration.factors`."""
    below, above = np.sqrt(factors[:, :1] * inside + factors[:, 1:] * distance)
    return predictions - below, predictions + above
