"""Streaming moments up to the fourth, mergeable between batches."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from widelimit.runtime.arrays import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    """The count and mean of some samples, and the sums of the powers of their deviations from it."""

    count: int
    mean: Floats
    squares: Floats
    cubes: Floats
    fourths: Floats

    @classmethod
    def of(cls, samples: Floats) -> Self:
        """The moments of `samples` along their first axis."""
        mean = samples.mean(axis=0)
        deviations = samples - mean
        squares = deviations * deviations
        return cls(
            len(samples), mean, squares.sum(0), (squares * deviations).sum(0), (squares * squares).sum(0)
        )

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / count)
        ours, theirs = self._about(mean), other._about(mean)
        return Moments(count, mean, ours[0] + theirs[0], ours[1] + theirs[1], ours[2] + theirs[2])

    def _about(self, centre: Floats) -> tuple[Floats, Floats, Floats]:
        shift = self.mean - centre
        spread = self.count * shift * shift
        return (
            self.squares + spread,
            self.cubes + shift * (3 * self.squares + spread),
            self.fourths + shift * (4 * self.cubes + shift * (6 * self.squares + spread)),
        )

    @property
    def variance(self) -> Floats:
        """The unbiased variance."""
        return self.squares / (self.count - 1)

    @property
    def error(self) -> Floats:
        """The relative standard error of `variance`, by the plug-in formula of the paper's Appendix A."""
        variance, count = self.variance, self.count
        kurtosis = np.divide(
            self.fourths / count, variance**2, out=np.zeros_like(variance), where=variance > 0
        )
        return np.sqrt(np.maximum(kurtosis - (count - 3) / (count - 1), 0) / count) * (variance > 0)
