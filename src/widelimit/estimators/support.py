"""How far a row lies from the training data. A network's own variance does not grow enough out there."""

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
_RANGE_MARGIN = 0.1
_UNSEEN_CHANGE = 0.5


@dataclass(frozen=True, eq=False)
class Support:
    """Where the training rows lie. Distances weigh inputs by importance, so that the rows' spread is 1.

    Attributes:
        metric: The factor on each standardised input.
        landmarks: Distinct training rows, times `metric`.
        reach: The 95th and 99th percentiles of a training row's distance to the nearest other one.
        limits: The least and the greatest value of each input.
    """

    metric: Floats
    landmarks: Floats
    reach: Floats
    limits: Floats

    @classmethod
    def fit(cls, x: Floats, importance: Floats) -> Self:
        metric = np.maximum(importance / (importance.max() or 1), _LEAST_RELEVANCE) * (np.ptp(x, axis=0) > 0)
        metric /= np.sqrt(max(metric**2 @ x.var(axis=0), 0.25))
        sample = x[spaced(len(x), min(_MOST_LANDMARKS, max(_MOST_ENTRIES // x.shape[1], 512)))]
        landmarks = np.unique(sample, axis=0) * metric
        gaps = _finder(landmarks).kneighbors()[0] if len(landmarks) > 1 else np.zeros(1)
        return cls(
            metric, landmarks, np.quantile(gaps, [0.95, 0.99]), np.array([x.min(axis=0), x.max(axis=0)])
        )

    @cached_property
    def _finder(self) -> NearestNeighbors:
        return _finder(self.landmarks)

    def __call__(self, x: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """The variance to add, in units of the target's, and whether each row is outside the data."""
        nearest = self._finder.kneighbors(x * self.metric, return_distance=False)[:, 0]
        distance = np.linalg.norm(x * self.metric - self.landmarks[nearest], axis=1)
        low, high = self.limits
        beyond = np.maximum(low - x, x - high) > _RANGE_MARGIN * (high - low)
        # No row says what happens when an input that was constant changes.
        excess = np.maximum(distance - self.reach[0], 0) + _UNSEEN_CHANGE * beyond[:, low == high].any(axis=1)
        # The target may drift with a slope and a curvature of its own size.
        return (excess * (1 + excess)) ** 2, beyond.any(axis=1) | (distance > self.reach[1] + _MARGIN)

    def correlation(self, x: Floats) -> Floats:
        """Rows near one another drift together."""
        return np.exp(-cdist(x * self.metric, x * self.metric, "sqeuclidean") / 2)


def _finder(landmarks: Floats) -> NearestNeighbors:
    return NearestNeighbors(n_neighbors=1).fit(landmarks)
