"""Training rows as the learners see them: standardised, weighted, and dealt into folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats, Indices, evenly
from widelimit.tables.column import Column
from widelimit.tables.summaries import blurred

Scheme = Literal["random", "new subject", "later"]
CROSS_PARTS = 4  # For cross-validating what needs no network.
_FARTHEST, _SAMPLE_ROWS = 1e12, 8192
# An input is a stray this many times its usual range beyond that range: 25 standard deviations, if normal.
_STRAY_RANGES = 5.0


@dataclass(frozen=True)
class Scaling:
    """Standardises columns. One of 0s and 1s is only centred, so that a rare level gets no extra say."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, weights: Floats, *, inputs: bool) -> Self:
        """For a matrix of `inputs`, or else one target. A constant target has scale 0."""
        values = blurred(without_strays(values)) if inputs else blurred(values[:, None])[:, 0]
        low, span = values.min(axis=0), np.ptp(values, axis=0)
        unit = (values - low) / np.where(span > 0, span, 1)  # Squares of raw values could overflow.
        mean = np.average(unit, axis=0, weights=weights)
        scale = span * np.sqrt(np.average((unit - mean) ** 2, axis=0, weights=weights))
        if not inputs:  # Centred between the quartiles, the bulk keeps its precision despite an outlier.
            first, third = quantile(values, [0.25, 0.75], weights)
            return cls(np.asarray(first / 2 + third / 2), np.asarray(scale))
        flags = ((values == 0) | (values == 1)).all(axis=0)
        # Centred on the median, single precision tells the small values of a skewed column apart.
        medians = np.median(values[evenly(len(values), _SAMPLE_ROWS)], axis=0)
        return cls(np.where(flags, low + span * mean, medians), np.where(flags | (span == 0), 1.0, scale))

    def __call__(self, values: Floats) -> Floats:
        """Rounded to single precision, which makes a fit the same in whatever units it is given."""
        scaled = (values - self.centre) / np.where(self.scale > 0, self.scale, 1)
        return np.clip(scaled, -_FARTHEST, _FARTHEST).astype(np.float32).astype(np.float64)


def without_strays(values: Floats) -> Floats:
    """Inputs with each stray value, such as a slipped decimal point, moved to the end of the usual range.

    Left as it is, one such value would set its column's scale and range, and hide where all other rows lie.
    """
    ordered = np.sort(values[evenly(len(values), _SAMPLE_ROWS)], axis=0)
    strays = max(len(ordered) // 100, min(len(ordered) // 20, 2))
    low, high = ordered[strays], ordered[-1 - strays]
    reach = np.where(high > low, _STRAY_RANGES * (high - low), np.inf)
    stray = (values < low - reach) | (values > high + reach)
    return np.where(stray, np.clip(values, low, high), values) if stray.any() else values


@dataclass(frozen=True, eq=False)
class Fold:
    """One network's training rows, and the rows that test it. A row may be held out by several folds.

    Attributes:
        scheme: How the held rows differ from the training rows.
        selects: Whether settings are chosen on this fold. The others only calibrate the error bars.
    """

    train: Indices
    held: Indices
    scheme: Scheme = "random"
    selects: bool = True


@dataclass(frozen=True, eq=False)
class Rows:
    """The distinct training rows of one target.

    Attributes:
        x: Standardised inputs, (rows, inputs).
        y: The standardised target, or class numbers.
        weights: Their median is 1.
        classes: How many classes there are; 0 for a regression.
        source: The user's column behind each input.
        values: The user's columns, with NaN for gaps.
        columns: Their descriptions.
        order: Each row's number in the user's table.
        groups: Each row's subject, if the user has stated it.
        times: Each row's time, if the user has stated it.
        copies: Each row's set of near copies, if there are any.
    """

    x: Floats
    y: Floats
    weights: Floats
    classes: int
    source: Indices
    values: Floats
    columns: Sequence[Column]
    order: Indices
    groups: Indices | None = None
    times: Floats | None = None
    copies: Indices | None = None
    folds: tuple[Fold, ...] = ()

    @cached_property
    def capped(self) -> Floats:
        """The weights that training and calibration use."""
        return capped_weights(self.weights, self.y)

    @cached_property
    def sample(self) -> Indices:
        return evenly(len(self), _SAMPLE_ROWS)

    @cached_property
    def blurred(self) -> Floats:
        """The inputs of `sample`, in a form that gives no cell away."""
        return blurred(self.x[self.sample])

    def __len__(self) -> int:
        return len(self.y)


def effective_count(weights: Floats) -> float:
    """How many equally weighted rows would tell as much (Kish's formula)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def as_counts(weights: Floats) -> Floats:
    """Scaled to sum to their `effective_count`."""
    return weights * effective_count(weights) / weights.sum()


def dealt(labels: Indices) -> Indices:
    """Each row's part, out of `CROSS_PARTS`, in a fixed random deal of whole labels."""
    numbers = np.unique(labels, return_inverse=True)[1]
    return (np.random.default_rng(0).permutation(numbers.max() + 1) % CROSS_PARTS)[numbers]


def capped_weights(weights: Floats, y: Floats) -> Floats:
    """With none above 2% of their sum, or five average rows, since a fit would follow that row's noise.

    Where `y` holds class numbers, each class is capped by itself and keeps its total.
    """
    capped, classes = weights.copy(), y if y.dtype.kind == "i" else np.zeros(len(y), int)
    for label in np.unique(classes) if np.ptp(weights) else ():
        own = weights[classes == label]
        share, ordered = max(0.02, 5 / len(own)), np.sort(own)
        totals = np.cumsum(ordered) + ordered * np.arange(len(own))[::-1]  # With each as the cap.
        cut = np.minimum(own, share * totals[ordered <= share * totals][-1])
        capped[classes == label] = cut * (own.sum() / cut.sum() if classes is y else 1)
    return capped


def mean_and_error(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    mean = np.average(values, weights=weights)
    return float(mean), float(np.linalg.norm(weights * (values - mean)) / weights.sum())


def quantile(values: Floats, levels: ArrayLike, weights: Floats) -> Floats:
    """Weighted quantiles, each one of the values."""
    return np.quantile(values, np.asarray(levels), weights=weights, method="inverted_cdf")


def tamed(residuals: Floats) -> Floats:
    """Clipped, so that no few rows decide a mean or a correlation."""
    limit = 2 * np.quantile(np.abs(residuals), 0.95, axis=0)
    return np.clip(residuals, -limit, limit)
