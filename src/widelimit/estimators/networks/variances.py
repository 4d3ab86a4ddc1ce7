"""Where a network's output varies over retrainings, from its last layer alone.

Near the end of training, the last layer is a ridge regression on the hidden features. The variances then
follow that regression's leverages, which need only the features' covariance and no training row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from widelimit.runtime.arrays import Floats

_RIDGES = np.geomspace(1e-7, 1, 71)  # In units of the largest eigenvalue.
_FULLEST = 0.75


@dataclass(frozen=True, eq=False)
class LastLayer:
    """The ridge regression that stands for a network.

    Attributes:
        centre: The features' mean over the training rows.
        modes: The eigenvectors of their covariance, (features, modes).
        spectrum: Its eigenvalues.
        ridge: The penalty.
        freedom: The network's degrees of freedom, which set the ridge as far as the features allow.
    """

    centre: Floats
    modes: Floats
    spectrum: Floats
    ridge: float
    freedom: float

    @classmethod
    def fit(cls, features: Floats, shares: Floats, freedom: float) -> Self:
        """For rows with these `shares` of the loss's curvature, with this many degrees of `freedom`."""
        centre = shares @ features
        centred = (features - centre) * np.sqrt(shares)[:, None]
        values, modes = np.linalg.eigh(centred.T @ centred)
        values = np.maximum(values, 0)
        ridges = _RIDGES * max(values[-1], 1e-12)
        freedoms = (values / (values + ridges[:, None])).sum(axis=1)
        ridge = float(ridges[np.argmin(np.abs(freedoms - min(freedom, _FULLEST * freedoms[0])))])
        return cls(centre.astype(np.float32), modes.astype(np.float32), values, ridge, float(freedom))

    def coordinates(self, features: Floats) -> Floats:
        """Of rows, (rows, modes + 1). Their inner products are the ridge regression's hat matrix."""
        matrix, shift = self._projection
        along = features @ matrix
        along += shift
        return along

    @cached_property
    def _projection(self) -> tuple[Floats, Floats]:
        matrix = np.pad(self.modes / np.sqrt(self.spectrum + self.ridge), ((0, 0), (0, 1)))
        return matrix, np.r_[-self.centre @ matrix[:, :-1], 1]  # The last coordinate is the intercept's.

    @cached_property
    def filters(self) -> Floats:
        """Weights on the squared coordinates that give the init, sgd and data variances, up to a level."""
        pinned = np.r_[self.spectrum / (self.spectrum + self.ridge), 1]
        return np.array([np.ones_like(pinned), np.ones_like(pinned), pinned])

    def shapes(self, features: Floats) -> Floats:
        """Those variances: (3, rows)."""
        return self.filters @ (self.coordinates(features) ** 2).T
