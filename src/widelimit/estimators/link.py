"""How a network's output becomes a prediction of the standardised target."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import exprel

from widelimit.runtime.arrays import Floats


@dataclass(frozen=True)
class Link:
    """offset + factor·(exp(rate·output) − 1)/rate, which is a straight line at rate 0.

    Past `top`, the value of rate·output at the most extreme training target, it goes straight on.
    """

    offset: float
    factor: float
    rate: float = 0.0
    top: float = 0.0

    @classmethod
    def fit(cls, y: Floats, weights: Floats, bend: float) -> tuple[Self, Floats]:
        """A link and the standardised outputs that give `y`.

        With `bend` 0 they are `y` itself. Otherwise they are log(1 + bend·u), where u is the distance from
        the short end of the targets' range in units of its mean; a negative `bend` is for a long left tail.
        """
        end = y.min() if bend > 0 else y.max()
        unit = np.average(y - end, weights=weights) / abs(bend) if bend else 1.0
        warped = np.sign(bend) * np.log1p((y - end) / unit) if bend else y
        mean = np.average(warped, weights=weights)
        spread = np.sqrt(np.average((warped - mean) ** 2, weights=weights))
        outputs = (warped - mean) / (spread or 1.0)
        if not bend:
            return cls(float(mean), float(spread)), outputs
        rate, middle = np.sign(bend) * spread, unit * np.exp(np.sign(bend) * mean)
        return cls(
            float(end - unit + middle), float(middle * rate), float(rate), float((rate * outputs).max())
        ), outputs

    def __call__(self, outputs: Floats) -> Floats:
        if not self.rate:
            return self.offset + self.factor * outputs
        curved = np.minimum(self.rate * outputs, self.top) / self.rate
        rise = curved * exprel(self.rate * curved) + (outputs - curved) * np.exp(self.top)
        return self.offset + self.factor * rise

    def slope(self, outputs: Floats) -> Floats:
        """The derivative, which carries the networks' variances and influences over to the target."""
        return self.factor * np.exp(np.minimum(self.rate * outputs, self.top))

    def unbiased(self, outputs: Floats, y: Floats, weights: Floats) -> Self:
        """Rescaled so that held-out `outputs` have the mean of `y`: exp(mean of logs) alone is too low."""
        if not self.rate:
            return self
        floor = self.offset - self.factor / self.rate
        ratio = float(weights @ (y - floor) / (weights @ (self(outputs) - floor)))
        return replace(self, offset=floor + ratio * (self.offset - floor), factor=ratio * self.factor)
