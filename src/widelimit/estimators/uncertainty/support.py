"""How far a row lies from the training data. A network's own variance does not grow enough out there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.uncertainty.rows import without_strays
from widelimit.runtime.arrays import Floats, Indices, Mask, evenly
from widelimit.tables.summaries import SEVERAL, blurred, row_hashes

_MOST_SAMPLED, _MOST_CENTRES, _LLOYD_STEPS = 4096, 192, 3
# Fitted constants; tests/estimators/uncertainty/test_support.py holds the cases that set them.
# An input that seems not to matter still counts this much: it may matter where no row has been.
# For classes it counts less, or a long tail in an idle column would soften a sure label.
_LEAST_RELEVANCE, _LEAST_RELEVANCE_OF_CLASSES = 0.15, 0.003
_MARGIN, _RANGE_MARGIN = 0.1, 0.25
_UNSEEN_CHANGE = 0.5


def relevance(committee: Committee, x: Floats) -> Floats:
    """How far the prediction moves per standard deviation of each input, between random pairs of rows."""
    x = without_strays(x[np.random.default_rng(0).permutation(evenly(len(x), 128))])
    moves = committee.contributions(x, np.roll(x, 1, axis=0)).reshape(*x.shape, -1)
    return np.sqrt((moves**2).sum(axis=2).mean(axis=0) / np.maximum(2 * x.var(axis=0), 1e-12))


@dataclass(frozen=True, eq=False)
class Support:
    """Where the training rows lie. Distances weigh inputs by importance, so that the rows' spread is 1.

    Attributes:
        metric: The factor on each standardised input.
        centres: Means of clusters of training rows, times `metric`.
        profiles: The prediction at each centre, and its slope and curvature along the line from the mean row.
        reach: Near the 98.5th and the 99.5th percentile of a row's distance to the nearest centre.
        radii: How much further each cluster's own rows lie, as those of a few large subjects do.
        limits: Each input's range.
        constant: Which inputs never varied.
        excused: The inputs that tell the time. Going past their range adds nothing here, but in `Widening`.
        unit: The spread of the target.
        timeless: Whether a later row's distance leaves those inputs out; in version 2 they were only clipped.
    """

    metric: Floats
    centres: Floats
    profiles: Floats
    reach: Floats
    radii: Floats
    limits: Floats
    constant: Mask
    excused: Mask
    unit: float
    timeless: bool = True

    @classmethod
    def fit(
        cls,
        x: Floats,
        predict: Callable[[Floats], Floats],
        relevance: Floats,
        unit: float,
        excused: Mask,
    ) -> Self:
        """`predict` gives (rows,) or (rows, outputs); `relevance` is each input's effect on it."""
        constant, sample = np.ptp(x, axis=0) == 0, _without_copies(x[evenly(len(x), _MOST_SAMPLED)])
        usual = without_strays(sample)
        # A few far values in a column are taken for mistakes, and five or more for real ones.
        sample = blurred(exact := np.where((usual != sample).sum(axis=0) < SEVERAL, usual, sample))
        least = _LEAST_RELEVANCE if predict(sample[:1]).ndim == 1 else _LEAST_RELEVANCE_OF_CLASSES
        metric = np.maximum(relevance / (relevance.max() or 1), least) * ~constant
        metric /= np.sqrt(max(metric**2 @ usual.var(axis=0), 0.25))
        cluster = _clusters(sample * metric)
        means, sizes = _means(sample, cluster), np.bincount(cluster)[cluster]
        # Each row's distance to the mean of the other rows in its cluster, as a new row's would be.
        gaps = np.linalg.norm((exact - means[cluster]) * metric, axis=1) * sizes / np.maximum(sizes - 1, 1)
        radii = 1.5 * pd.Series(gaps).groupby(cluster).median().to_numpy()
        reach = np.minimum(np.quantile(gaps, [0.985, 0.995]), 4 * np.quantile(gaps, 0.9) + _MARGIN)
        there, halfway, middle = (
            predict(each).reshape(len(means), -1) for each in (means, means / 2, 0 * means)
        )
        stride = np.maximum(np.linalg.norm(means * metric, axis=1, keepdims=True), 1) / 2
        slope, curvature = (there - halfway) / stride, (there - 2 * halfway + middle) / stride**2
        # Errors from slope and curvature add, where `__call__` adds their squares; √2 allows for that.
        profiles = np.array(
            [there, np.maximum(np.abs(slope), np.abs(slope + curvature * stride / 2)), 2**0.5 * curvature]
        )
        # The outermost group's mean falls short of the last row, by about half its distance from the next.
        ends = np.sort(sample, axis=0).take([0, -1, SEVERAL, -1 - SEVERAL], axis=0, mode="wrap")
        limits, radii = 1.5 * ends[:2] - 0.5 * ends[2:], np.maximum(radii - reach[0], 0)
        return cls(metric, means * metric, profiles, reach, radii, limits, constant, excused, unit)

    def __call__(self, x: Floats, predictions: Floats) -> tuple[Floats, Mask]:
        """The variance to add to `predictions`, in their shape, and whether each row is outside the data."""
        (low, high), outputs = self.limits, predictions.reshape(len(x), self.profiles.shape[2])
        overshoot = np.maximum(low - x, x - high)
        allowed = np.minimum((high - low) / 2, _RANGE_MARGIN / np.maximum(self.metric, 1e-12))
        beyond = overshoot > np.where(high > low, allowed, np.where(self.constant, 0, np.inf))
        points = (np.where(self.excused, np.clip(x, low, high), x) if self.excused.any() else x) * self.metric
        nearest = _nearest(points, self.centres)
        offsets = points - self.centres[nearest]
        if self.timeless and (later := (overshoot[:, self.excused] > 0).any(axis=1)).any():
            kept = ~self.excused
            nearest[later] = _nearest(points[later] * kept, self.centres * kept)
            offsets[later] = (points[later] - self.centres[nearest[later]]) * kept
        distance = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        past = distance - self.radii[nearest]
        variance, far = np.zeros(outputs.shape), np.flatnonzero(past > self.reach[0])
        # Allow for the networks' trend being wrong, and for the target keeping its slope and curvature.
        excess = past[far, None] - self.reach[0]
        height, slope, curvature = self.profiles[:, nearest[far]]
        trend = (outputs[far] - height) / distance[far, None]
        variance[far] = excess**2 * (
            trend**2 + np.maximum(slope**2, self.unit**2) + (curvature * excess / 2) ** 2
        )
        # No row says what happens when an input that was constant changes.
        variance[beyond[:, self.constant].any(axis=1)] += (_UNSEEN_CHANGE * self.unit) ** 2
        return variance.reshape(predictions.shape), beyond.any(axis=1) | (past > self.reach[1] + _MARGIN)

    def correlation(self, x: Floats) -> Floats:
        """Rows near one another drift together."""
        squares = np.zeros((len(x), len(x)))
        for column in (x * self.metric)[:, self.metric > 0].T:
            squares += np.subtract.outer(column, column) ** 2
        return np.exp(-squares / 2)


def _without_copies(x: Floats) -> Floats:
    """Near copies must not pass for several rows."""
    return x[np.sort(np.unique(row_hashes(x.round(2)), return_index=True)[1])]


def _nearest(points: Floats, centres: Floats) -> Indices:
    scores = points @ centres.T
    scores -= (centres**2).sum(axis=1) / 2
    return scores.argmax(axis=1)


def _means(points: Floats, cluster: Indices) -> Floats:
    order, sizes = np.argsort(cluster, kind="stable"), np.bincount(cluster)
    return np.add.reduceat(points[order], np.cumsum(sizes) - sizes) / sizes[:, None]


def _clusters(points: Floats) -> Indices:
    """k-means, less the clusters of so few rows that their mean would show a row."""
    centres = points[evenly(len(points), int(np.clip(len(points) // (2 * SEVERAL), 2, _MOST_CENTRES)))]
    for _ in range(_LLOYD_STEPS):
        centres = _means(points, np.unique(_nearest(points, centres), return_inverse=True)[1])
    while True:
        cluster = np.unique(_nearest(points, centres), return_inverse=True)[1]
        centres, sizes = _means(points, cluster), np.bincount(cluster)
        bad = np.flatnonzero(sizes < SEVERAL)
        if len(centres) == 1 or not len(bad):
            return cluster
        # Half at a time, so that the others can take in their rows.
        centres = np.delete(
            centres, bad[np.argsort(sizes[bad], kind="stable")][: max(len(bad) // 2, 1)], axis=0
        )
