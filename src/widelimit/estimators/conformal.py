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
_MOST_DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True)
class Calibration:
    """Out-of-fold residuals, each divided by the standard deviation that was stated for it."""

    scores: Floats
    weights: Floats

    def subset(self, which: NDArray[np.bool_]) -> Self:
        return type(self)(self.scores[which], self.weights[which])

    def factors(self, level: float) -> Floats:
        """For the lower and the upper end, the multiples of the inside and the distance deviations.

        Few held-out rows lie far from the data, so that part never gets less than a normal law's multiple.
        """
        count, upper = effective_count(self.weights), (1 + level) / 2
        tails = 1 if count < _FEWEST_FOR_TWO_TAILS else 2
        sides = [np.abs(self.scores)] * 2 if tails == 1 else [-self.scores, self.scores]
        rank = (level if tails == 1 else upper) * (count + 1) / count
        multiples = np.maximum([quantile(side, min(rank, 1), self.weights) for side in sides], 0)
        if rank > 1:  # No error was rare enough for this level: go on from the largest as Student's law does.
            degrees = np.clip(count - 1, 2, _MOST_DEGREES_OF_FREEDOM)
            largest = stdtrit(degrees, 1 - tails / (2 * (count + 1)))
            multiples = np.maximum(multiples / max(largest, 1), 1) * stdtrit(degrees, upper)
        return np.column_stack([multiples, np.maximum(multiples, ndtri(upper))])


def bounds(factors: Floats, predictions: Floats, inside: Floats, distance: Floats) -> tuple[Floats, Floats]:
    """The lower and upper ends, given `Calibration.factors`."""
    below, above = np.sqrt(factors[:, :1] ** 2 * inside + factors[:, 1:] ** 2 * distance)
    return predictions - below, predictions + above
