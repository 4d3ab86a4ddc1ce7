"""How far a row lies from the training data. A network's own variance does not grow enough out there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestNeighbors

from widelimit.estimators.rows import spaced
from widelimit.runtime.arrays import Floats

_MOST_LANDMARKS, _MOST_ENTRIES = 4096, 2**19
# An input that seems not to matter still counts this much: it may matter where no row has been.
_LEAST_RELEVANCE = 0.15
_MARGIN = 0.1
_RANGE_MARGIN = 0.25
_UNSEEN_CHANGE = 0.5


@dataclass(frozen=True, eq=False)
class Support:
    """Where the training rows lie. Distances weigh inputs by importance, so that the rows' spread is 1.

    Attributes:
        metric: The factor on each standardised input.
        landmarks: Distinct training rows, times `metric`.
        profiles: The prediction at each, and its slope and curvature on the way there from the centre.
        reach: The 95th and 99th percentiles of a training row's distance to the nearest other one.
        limits: The least and the greatest value of each input.
    """

    metric: Floats
    landmarks: Floats
    profiles: Floats
    reach: Floats
    limits: Floats

    @classmethod
    def fit(cls, x: Floats, predict: Callable[[Floats], Floats], importance: Floats) -> Self:
        metric = np.maximum(importance / (importance.max() or 1), _LEAST_RELEVANCE) * (np.ptp(x, axis=0) > 0)
        metric /= np.sqrt(max(metric**2 @ x.var(axis=0), 0.25))
        sample = x[spaced(len(x), min(_MOST_LANDMARKS, max(_MOST_ENTRIES // x.shape[1], 512)))]
        sample = np.unique(sample, axis=0)
        landmarks = sample * metric
        gaps = _finder(landmarks).kneighbors()[0] if len(landmarks) > 1 else np.zeros(1)
        there, halfway, centre = predict(sample), predict(sample / 2), predict(0 * sample[:1])
        stride = np.maximum(np.linalg.norm(landmarks, axis=1), 1) / 2
        profiles = np.array([there, (there - halfway) / stride, (there - 2 * halfway + centre) / stride**2])
        limits = np.array([x.min(axis=0), x.max(axis=0)])
        return cls(metric, landmarks, profiles, np.quantile(gaps, [0.95, 0.99]), limits)

    @cached_property
    def _finder(self) -> NearestNeighbors:
        return _finder(self.landmarks)

    def __call__(self, x: Floats, predictions: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """The variance to add, in units of the target's, and whether each row is outside the data."""
        nearest = self._finder.kneighbors(x * self.metric, return_distance=False)[:, 0]
        distance = np.linalg.norm(x * self.metric - self.landmarks[nearest], axis=1)
        excess = np.maximum(distance - self.reach[0], 0)
        # The network's trend beyond the rows may be wholly wrong, and the target may go on as it came.
        height, slope, curvature = self.profiles[:, nearest]
        trend = (predictions - height) / np.where(distance > 0, distance, 1)
        variance = excess**2 * (trend**2 + np.maximum(slope**2, 1) + (curvature * excess / 2) ** 2)
        low, high = self.limits
        overshoot = np.maximum(low - x, x - high)
        # No row says what happens when an input that was constant changes.
        variance += _UNSEEN_CHANGE**2 * (overshoot[:, low == high] > 0).any(axis=1)
        beyond = (overshoot > (high - low) / 2) | (overshoot * self.metric > _RANGE_MARGIN)
        return variance, beyond.any(axis=1) | (distance > self.reach[1] + _MARGIN)

    def correlation(self, x: Floats) -> Floats:
        """Rows near one another drift together."""
        return np.exp(-cdist(x * self.metric, x * self.metric, "sqeuclidean") / 2)


def _finder(landmarks: Floats) -> NearestNeighbors:
    return NearestNeighbors(n_neighbors=1).fit(landmarks)
