"""The few choices that the search makes, and the targets and loss that they give."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.networks.link import Link, curve
from widelimit.estimators.selection.design import ROWS_IN_A_SUMMARY
from widelimit.estimators.uncertainty.rows import Rows, capped_weights
from widelimit.runtime.arrays import Floats

_FLOOR_MARGIN = 0.1  # A curved link levels off this share of the mean's distance beyond the short end.
# It goes straight on from the mean of this share of the targets, so that it cannot blow an odd row up.
_TAIL_SHARE = 0.2
_LEAST_LOG_SLOPE = -4.0
# No row has more of the total weight than this, unless that is under a few times the mean weight.
_LARGEST_SHARE, _ALWAYS_ALLOWED = 1 / 50, 5.0


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to train on a table, or on a fold of it.

    Attributes:
        steps: Of Adam, on a schedule that falls to zero.
        penalty: The weight decay times the number of rows.
        ramps: Whether inputs get ramps.
        decorrelated: Whether inputs are replaced by their principal components.
        rough: Whether fine steps between ramps are favoured. It does not go with `decorrelated`.
        activation: `"silu"` or `"sine"`.
        spread: The initial size of a neuron's input.
        skew: 1 or −1 for a link that suits a long right or left tail, and else 0.
        limit: A residual pulls no harder than one of this size, as in Huber's loss.
        trust: A factor on each row's weight, below 1 for gross outliers.
    """

    steps: int
    penalty: float
    ramps: bool = True
    decorrelated: bool = False
    rough: bool = False
    activation: str = "silu"
    spread: float = 2.0
    skew: int = 0
    limit: float = np.inf
    trust: Floats | None = None


class QuasiLikelihood(NamedTuple):
    """Squared loss at rate 0, and else Tweedie's of power 1.5; both as Huber's past `limit`.

    It aims at the mean of y, which a fit to the logarithm of y would fall short of. Its methods take NumPy or
    JAX arrays: outputs (rows, 1) and targets (rows,).
    """

    rate: Any
    top: Any
    limit: Any = np.inf

    def curvature(self, f: Any) -> Any:
        """The expected ∂²ℓ/∂f², which is the root of the link's slope."""
        return f.__array_namespace__().exp((self.rate * f).clip(_LEAST_LOG_SLOPE, self.top) / 2)

    def residual(self, f: Any, y: Any) -> Any:
        """−∂ℓ/∂f."""
        return ((y[:, None] - curve(f, self.rate, self.top)) / self.curvature(f)).clip(
            -self.limit, self.limit
        )


@dataclass(frozen=True, eq=False)
class Targets:
    """What the networks are trained towards.

    Attributes:
        values: Class numbers, or the target less the link's offset, over its factor.
        weights: Of the rows in the loss.
        limit: The recipe's, in the units of `values`.
    """

    values: Floats
    weights: Floats
    link: Link
    classes: int
    limit: float = np.inf

    @classmethod
    def of(cls, rows: Rows, recipe: Recipe) -> Self:
        weights = capped(rows.weights)
        if rows.classes:
            return cls(rows.y.astype(np.int32), weights, Link(), rows.classes)
        y = rows.y
        if recipe.trust is not None:
            trusted = y[recipe.trust == 1]
            y, weights = np.clip(y, trusted.min(), trusted.max()), weights * recipe.trust
        mean = float(np.average(y, weights=weights))
        spread = float(np.sqrt(np.average((y - mean) ** 2, weights=weights)))
        values, rate, top = (y - mean) / (spread or 1), 0.0, 0.0
        if recipe.skew:
            ordered, tail = np.sort(recipe.skew * values), max(int(_TAIL_SHARE * len(y)), ROWS_IN_A_SUMMARY)
            short, long = ordered[:ROWS_IN_A_SUMMARY].mean(), ordered[-tail:].mean()
            if short < 0 < long:
                rate = recipe.skew / (-short * (1 + _FLOOR_MARGIN))
                top = np.log1p(abs(rate) * long)
        link = Link(mean, spread, float(rate), float(top))
        return cls(values.astype(np.float32), weights, link, 0, recipe.limit / (spread or 1))


def capped(weights: Floats) -> Floats:
    """Weights with no row so heavy that the fit would follow its noise."""
    return capped_weights(weights, _LARGEST_SHARE, _ALWAYS_ALLOWED)
