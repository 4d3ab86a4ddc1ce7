"""How a network's output becomes a prediction of the standardised target."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from widelimit.runtime.arrays import Floats


def curve(outputs: Any, rate: Any, top: Any) -> Any:
    """(exp(rate·output) − 1)/rate, going straight on past rate·output = `top`, for NumPy or JAX arrays."""
    xp = outputs.__array_namespace__()
    curved = xp.minimum(rate * outputs, top)
    rise = xp.expm1(curved) + (rate * outputs - curved) * xp.exp(top)
    return xp.where(rate == 0, outputs, rise / xp.where(rate == 0, 1, rate))


@dataclass(frozen=True)
class Link:
    """offset + factor·`curve`(output). The default is the identity, which classes use.

    Attributes:
        rate: 0 for a straight line; above 0 for a target with a long right tail, and below for a left one.
        top: The value of rate·output from which it goes straight on.
    """

    offset: float = 0.0
    factor: float = 1.0
    rate: float = 0.0
    top: float = 0.0

    def __call__(self, outputs: Floats) -> Floats:
        return self.offset + self.factor * (curve(outputs, self.rate, self.top) if self.rate else outputs)

    def slope(self, outputs: Floats) -> Floats:
        """The derivative, which carries the networks' variances and influences over to the target."""
        return self.factor * np.exp(np.minimum(self.rate * outputs, self.top))
