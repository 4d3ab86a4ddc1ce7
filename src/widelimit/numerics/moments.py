"""Streaming moments up to the fourth, mergeable between batches."""

from dataclasses import dataclass
from math import comb
from typing import Self

import numpy as np

from widelimit.runtime.arrays import Floats

_POWERS = range(1, 5)
# The excess kurtosis of n normal samples scatters with a variance of 24/n.
_KURTOSIS_NOISE = 24


@dataclass(frozen=True, eq=False)
class Moments:
    """The count of some samples, and the sums of the first four powers of their distances from an origin.

    The origin is one of the samples or their mean, so a large mean costs no digits.
    """

    count: int
    origin: Floats
    sums: Floats  # (4, *origin.shape)

    @classmethod
    def of(cls, samples: Floats) -> Self:
        """The moments of `samples` along their first axis."""
        return cls(0, samples[0], np.zeros((len(_POWERS), *samples.shape[1:]))).extended(samples)

    def extended(self, samples: Floats) -> Self:
        """With further samples. They are added in order, so even the rounding ignores how they were split."""
        powers = np.cumprod(np.broadcast_to(samples - self.origin, (len(_POWERS), *samples.shape)), axis=0)
        powers[:, 0] += self.sums
        return type(self)(self.count + len(samples), self.origin, np.cumsum(powers, axis=1)[:, -1].copy())

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of samples together."""
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / count)
        return Moments(count, mean, self.about(mean) + other.about(mean))

    def about(self, centre: Floats) -> Floats:
        """`sums` for another origin."""
        shift, sums = self.origin - centre, [self.count, *self.sums]
        return np.array([sum(comb(p, k) * sums[k] * shift ** (p - k) for k in range(p + 1)) for p in _POWERS])

    @property
    def mean(self) -> Floats:
        """The mean."""
        return self.origin + self.sums[0] / self.count

    @property
    def variance(self) -> Floats:
        """The unbiased variance."""
        return np.maximum(self.sums[1] - self.sums[0] ** 2 / self.count, 0) / (self.count - 1)

    @property
    def mean_error(self) -> Floats:
        """The standard error of `mean`."""
        return np.sqrt(self.variance / self.count)

    @property
    def error(self) -> Floats:
        """The relative standard error of `variance`: √(2/(n − 1) + κ/n), for an excess kurtosis κ.

        The plug-in κ of the paper's Appendix A is far too low in small samples. This one is unbiased for
        normal samples, and is believed to be negative only as far as there are samples to show it.
        """
        n, (_, squares, _, fourths) = self.count, self.about(self.mean)
        varies = self.variance > 0
        excess = np.zeros_like(squares)
        if n > 3:
            # Dividing twice, since the square of a tiny variance underflows.
            ratio = n * fourths / np.where(varies, squares, 1) / np.where(varies, squares, 1)
            excess = (n - 1) / ((n - 2) * (n - 3)) * ((n + 1) * np.maximum(ratio, 1) - 3 * (n - 1))
            excess = np.where(excess < 0, np.maximum(excess, -2) * n / (n + _KURTOSIS_NOISE), excess)
        return np.sqrt(2 / (n - 1) + excess / n) * varies
