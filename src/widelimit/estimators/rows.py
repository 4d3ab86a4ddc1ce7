"""Training rows as the learners see them: copies merged, values standardised, folds dealt."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats

Indices = NDArray[np.intp]
FOLDS = 5
# Past this many rows, two tenths of the table say as much as five folds would, at a third of the cost.
_MOST_ROWS_ALL_HELD = 12_000
_MOST_ROWS_PER_FOLD = 20_000
_MOST_LEVELS = 32
_FARTHEST = 1e12


@dataclass(frozen=True)
class Scaling:
    """Standardises columns. One of 0s and 1s is only centred, so that a rare level gets no extra say."""

    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, weights: Floats, *, inputs: bool) -> Self:
        """For a matrix of `inputs`, or else one target. A constant target has scale 0."""
        low, span = values.min(axis=0), np.ptp(values, axis=0)
        unit = (values - low) / np.where(span > 0, span, 1)  # Squares of raw values could overflow.
        mean = np.average(unit, axis=0, weights=weights)
        scale = span * np.sqrt(np.average((unit - mean) ** 2, axis=0, weights=weights))
        if not inputs:  # Next to a mean that an outlier has dragged away, rounding would hide the rest.
            return cls(np.asarray(quantile(values, 0.5, weights)), np.asarray(scale))
        scale = np.where(((values == 0) | (values == 1)).all(axis=0) | (span == 0), 1.0, scale)
        return cls(np.asarray(low + span * mean), np.asarray(scale))

    def __call__(self, values: Floats) -> Floats:
        """Rounded to single precision, which makes a fit the same in whatever units it is given."""
        scaled = (values - self.centre) / np.where(self.scale > 0, self.scale, 1)
        return np.clip(scaled, -_FARTHEST, _FARTHEST).astype(np.float32).astype(np.float64)


@dataclass(frozen=True)
class Rows:
    """Standardised inputs and targets, weights, and the fold that holds each row out (−1 for none)."""

    x: Floats
    y: Floats
    weights: Floats
    fold: Indices

    def __len__(self) -> int:
        return len(self.y)

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def held(self) -> NDArray[np.bool_]:
        """Which rows get an out-of-fold prediction."""
        return self.fold >= 0


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The distinct training rows, and how they relate to the rows that `fit` was given.

    Attributes:
        scaling: Standardises inputs.
        x: The distinct rows' standardised inputs.
        y: Their targets as given, (rows,) or (rows, targets).
        first: The number of each one's first copy among the given rows.
        given: The numbers of the given rows that have a positive weight.
        distinct: Which distinct row each of those is.
    """

    scaling: Scaling
    x: Floats
    y: Floats
    first: Indices
    given: Indices
    distinct: Indices


def distinct_rows(X: Floats, y: Floats, weights: Floats) -> tuple[TrainingRows, Floats]:
    """The rows that count, and their weights, of which the median is 1."""
    given = np.flatnonzero(weights)
    first, distinct = _merge_copies(X[given], y[given])
    if len(first) < 2:
        raise ValueError("Only 1 sample is left after dropping copies and zero weights; give at least two.")
    merged: Floats = np.bincount(distinct, weights[given] / weights.max()).astype(np.float64)
    # Whole numbers, where the weights' ratios allow them, are the fastest to draw rows from.
    merged = np.maximum(np.round(merged / np.quantile(merged, 0.5, method="lower"), 12), 1e-12)
    rows = given[first]
    scaling = Scaling.fit(X[rows], merged, inputs=True)
    return TrainingRows(scaling, scaling(X[rows]).astype(np.float32), y[rows], rows, given, distinct), merged


def _merge_copies(X: Floats, Y: Floats) -> tuple[Indices, Indices]:
    """Return the first row of each set of copies, and each row's set.

    A copy left in training would make its held-out twin look easy. But where inputs take few values, equal
    rows are separate observations, and holding all of them out would hide whole cells of the table.
    """
    table = np.column_stack([X, Y])
    keys = np.ascontiguousarray(table + 0.0).view([("", table.dtype)] * table.shape[1]).ravel()
    order = np.argsort(keys, kind="stable")
    changes = np.diff(table[order], axis=0) != 0
    starts = np.r_[True, changes.any(axis=1)]
    distinct, distinct_inputs = starts.sum(), 1 + changes[:, : X.shape[1]].any(axis=1).sum()
    replicated = distinct >= 1.5 * distinct_inputs
    if replicated or (len(X) >= 5 * distinct and all(len(np.unique(c)) <= _MOST_LEVELS for c in X.T)):
        starts[:] = True
    sets = np.empty(len(X), np.intp)
    sets[order] = np.cumsum(starts) - 1
    return order[starts], sets


def deal_folds(y: Floats) -> Indices:
    """Folds that each span the targets' range. They depend on the table alone, not on a seed."""
    hands, kept = min(FOLDS, len(y)), FOLDS
    if len(y) > _MOST_ROWS_ALL_HELD:
        hands, kept = max(10, len(y) // _MOST_ROWS_PER_FOLD), 2
    rounds = np.tile(np.arange(hands), (-(-len(y) // hands), 1))
    fold = np.empty(len(y), np.intp)
    fold[np.argsort(y, kind="stable")] = np.random.default_rng(0).permuted(rounds, axis=1).ravel()[: len(y)]
    return np.where(fold < kept, fold, -1)


def spaced(count: int, most: int) -> Indices:
    """At most `most` of `count` row numbers, a fixed random choice in rising order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def effective_count(weights: Floats) -> float:
    """How many equally weighted rows would tell as much (Kish's formula)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def mean_and_error(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean and its standard error."""
    mean = np.average(values, weights=weights)
    return float(mean), float(np.linalg.norm(weights * (values - mean)) / weights.sum())


def quantile(values: Floats, levels: Any, weights: Floats) -> Floats:
    """Weighted quantiles, each one of the values."""
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")
