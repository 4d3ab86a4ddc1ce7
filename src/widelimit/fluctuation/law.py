"""The result of every fluctuation method."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from widelimit.problem.checks import whole_number
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory


class Details(Protocol):
    """What a method keeps, so that the large parts of its answer can be built when asked for."""

    def covariance(self) -> Floats: ...

    def data_variance(self) -> Floats: ...

    def influence(self) -> Floats: ...


@dataclass(frozen=True, eq=False)
class Law:
    """How predictions vary over retrainings. Each array has one entry per query.

    Attributes:
        problem: What was solved.
        mean: The mean prediction.
        init_variance: The part of `variance` that comes from the initial weights.
        sgd_variance: The part that comes from the order of the batches, and from injected noise.
        error: The estimated relative standard error of `variance`.
        method: The method that gave this answer.
    """

    problem: Problem = field(repr=False)
    mean: Floats
    init_variance: Floats
    sgd_variance: Floats
    error: Floats
    method: str
    details: Details = field(repr=False)

    @property
    def variance(self) -> Floats:
        """The variance of the prediction over retrainings on the same data."""
        return self.init_variance + self.sgd_variance

    @cached_property
    def covariance(self) -> Floats:
        """The covariance between queries, of shape (queries, queries). Built on demand."""
        require_memory(24 * self.mean.size**2, "The covariance", "solve for fewer queries")
        return self.details.covariance()

    @cached_property
    def data_variance(self) -> Floats:
        """What a fresh sample of as many rows would add to `variance`; zero for a `Population`."""
        if not isinstance(self.problem.data, Table):
            return np.zeros_like(self.mean)
        return self.details.data_variance()

    @cached_property
    def influence(self) -> Floats:
        """How each prediction moves when a row gains one copy, of shape (queries, rows). Built on demand."""
        if not isinstance(self.problem.data, Table):
            raise ValueError("influence is about the rows of a Table; a Population has none.")
        require_memory(16 * self.mean.size * len(self.problem.data.y), "influence", "solve for fewer queries")
        return self.details.influence()

    def sample(self, members: int, *, seed: int = 0) -> Floats:
        """Joint draws from the Gaussian law, one row each: ensemble members that nobody trained."""
        shape = (whole_number("members", members), self.mean.size)
        require_memory(16 * shape[0] * shape[1], "Sampling", "draw fewer members")
        values, vectors = np.linalg.eigh(self.covariance.reshape(self.mean.size, -1))
        noise = np.random.default_rng(seed).standard_normal(shape) * np.sqrt(np.maximum(values, 0))
        return self.mean + (noise @ vectors.T).reshape(-1, *self.mean.shape)
