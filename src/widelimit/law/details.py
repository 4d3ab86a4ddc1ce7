"""What a method keeps, so that the large or costly parts of its answer can be built when asked for."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from widelimit.law.predictions import Predictions
from widelimit.runtime.arrays import Floats, Indices

# Fitted to real runs of many recipes: the `level_error` of three runs whose rows share no mode.
PLAIN_LEVEL_ERROR = 0.15


@dataclass(frozen=True, eq=False)
class Evidence:
    """The real runs that a law rests on, at its queries.

    Attributes:
        given: All of them.
        outlying: For a run that looks broken, its number and the reason.
        sound: Those that the law counts.
        level_error: The relative error of the variance that all queries share.
    """

    given: Predictions
    outlying: dict[int, str]
    sound: Predictions
    level_error: float

    @property
    def shared_error(self) -> float:
        """The part of `level_error` that comes from modes which the rows share, up to 1."""
        return float(np.sqrt(np.clip(self.level_error**2 - PLAIN_LEVEL_ERROR**2, 0, 1)))


class Details(ABC):
    """Arrays are shaped as the law's."""

    evidence: Evidence | None = None

    @property
    def of_outputs(self) -> bool:
        """Whether the law is of the network's outputs, and not of a test function."""
        return True

    @abstractmethod
    def init_variance(self) -> Floats: ...

    @abstractmethod
    def covariance(self) -> Floats: ...

    @abstractmethod
    def data_variance(self) -> Floats: ...

    @abstractmethod
    def data_error(self) -> Floats: ...

    @abstractmethod
    def influence(self) -> Floats: ...

    def draws(self, count: int, rng: np.random.Generator) -> Floats | None:
        """Joint normal draws about the mean, one row each; or None, to have them drawn from `covariance`."""
        return None

    def correlations(self, order: Indices) -> Floats | None:
        """Between the logits in `order` at each query; or None, to have them found from draws."""
        return None
