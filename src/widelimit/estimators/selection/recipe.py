"""The few choices that the search makes, and the targets and loss that they give."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.networks.link import Link, curve
from widelimit.estimators.uncertainty.rows import Rows, quantile
from widelimit.runtime.arrays import Floats
from widelimit.tables.summaries import blurred

_FLOOR_MARGIN = 0.1  # A curved link levels off this share of the mean's distance beyond the short end.
# It goes straight on from the mean of this share of the targets, so that it cannot blow an odd row up.
_TAIL_SHARE = 0.2
_LEAST_LOG_SLOPE = -4.0


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to train on a table, or on a fold of it.

    Attributes:
        steps: Of Adam, on a schedule that falls to zero.
        penalty: The weight decay times the number of rows.
        batch: The rows of each step.
        ramps: Whether inputs get ramps.
        decorrelated: Whether inputs are replaced by their principal components.
        levels: Whether the networks see categories with few rows to a level.
        emphasis: If given, there are twice as many ramps, shared between the inputs in this proportion.
        linear: Whether the networks learn only what ridge regression leaves.
        activation: `"silu"` or `"sine"`.
        spread: The initial size of a neuron's input.
        skew: 1 or −1 for a link that suits a long right or left tail, and else 0.
        limit: A residual pulls no harder than one of this size, as in Huber's loss.
        trust: A factor on each row's weight, below 1 for gross outliers.
    """

    steps: int
    penalty: float
    batch: int
    ramps: bool = True
    decorrelated: bool = False
    levels: bool = True
    emphasis: tuple[float, ...] | None = None
    linear: bool = False
    activation: str = "silu"
    spread: float = 2.0
    skew: int = 0
    limit: float = np.inf
    trust: Floats | None = None


def huber_limit(errors: Floats, weights: Floats) -> float:
    """Past this an error counts linearly, so that a few wild rows decide neither the fit nor the choices."""
    spread = np.sqrt(np.average(errors**2, weights=weights))
    return float(max(2 * spread, quantile(np.abs(errors), 0.98, weights)))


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
        weights: Of the rows in the loss.
        ends: The range of the trusted targets, to which the others are clipped.
    """

    weights: Floats
    link: Link
    classes: int
    ends: tuple[float, float] = (-np.inf, np.inf)

    def values(self, y: Floats) -> Floats:
        """Class numbers, or the target on the link's scale."""
        scaled = (np.clip(y, *self.ends) - self.link.offset) / (self.link.factor or 1)
        return scaled.astype(np.int32 if self.classes else np.float32)

    @classmethod
    def of(cls, rows: Rows, recipe: Recipe, y: Floats) -> Self:
        """For targets `y`, from which the linear part has been taken if the recipe says so."""
        if rows.classes:
            return cls(rows.capped, Link(), rows.classes)
        trust = np.ones(len(y)) if recipe.trust is None else recipe.trust
        weights, ends = rows.capped * trust, (y[trust == 1].min(), y[trust == 1].max())
        y = np.clip(y, *ends)
        mean = float(np.average(y, weights=weights))
        spread, rate, top = float(np.sqrt(np.average((y - mean) ** 2, weights=weights))), 0.0, 0.0
        if recipe.skew:
            ordered = np.sort(blurred(recipe.skew * (y[:, None] - mean) / (spread or 1))[:, 0])
            short, long = ordered[0], ordered[int((1 - _TAIL_SHARE) * len(y)) :].mean()
            if short < 0 < long:
                rate = recipe.skew / (-short * (1 + _FLOOR_MARGIN))
                top = np.log1p(abs(rate) * long)
        return cls(weights, Link(mean, spread, float(rate), float(top)), 0, ends)
