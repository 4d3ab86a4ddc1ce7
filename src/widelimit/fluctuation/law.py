"""The result of every fluctuation method."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from widelimit.fluctuation.what_if import WhatIf, count_for
from widelimit.problem.checks import real_number, whole_number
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
        """How each prediction moves when a row gains one copy, of shape (queries, rows). Built on demand.

        The tangent method gives the effect of the row's last copy, so its negative is that of dropping it.
        """
        if not isinstance(self.problem.data, Table):
            raise ValueError("influence is about the rows of a Table; a Population has none.")
        require_memory(8 * self.mean.size * len(self.problem.data.y), "influence", "solve for fewer queries")
        return self.details.influence()

    def what_if(
        self,
        *,
        width: int | None = None,
        batch_size: int | None = None,
        rows: float | None = None,
        networks: int = 1,
    ) -> WhatIf:
        """The variance under other settings, at the same step size and steps, without solving again.

        These are leading-order rules; docs/methods.md measures how far they carry.

        Args:
            width: Another width. The initial part falls as 1/width.
            batch_size: Another batch size. The part from the batches falls as 1/batch_size.
            rows: Another number of rows from the same source. The data's part falls as 1/rows.
            networks: The prediction is the mean of this many networks trained on the same data.
        """
        problem, init, sgd, data = self.problem, self.init_variance, self.sgd_variance, 1.0
        if width is not None:
            self._require_no_injected_noise("width")
            init = init * problem.network.width / whole_number("width", width)
        if batch_size is not None:
            self._require_no_injected_noise("batch_size")
            sgd = sgd * problem.training.batch_size / whole_number("batch_size", batch_size)
        if rows is not None:
            if not isinstance(problem.data, Table):
                raise ValueError("rows is the size of a Table; a Population gives fresh rows at every step.")
            data = problem.data.count / real_number("rows", rows, positive=True)
        networks = whole_number("networks", networks)
        return WhatIf(init / networks, sgd / networks, lambda: data * self.data_variance)

    def width_for(self, std: ArrayLike) -> Floats:
        """The least width at which each query's standard deviation over retrainings is at most `std`.

        It is infinite where no width is enough, since only the initial part falls with width.
        """
        self._require_no_injected_noise("width")
        return count_for(std, self.init_variance * self.problem.network.width, self.sgd_variance)

    def networks_for(self, std: ArrayLike) -> Floats:
        """How many networks must be averaged for each query's standard deviation to be at most `std`."""
        return count_for(std, self.variance, 0.0)

    def _require_no_injected_noise(self, setting: str) -> None:
        if self.problem.training.weight_noise:
            raise ValueError(
                f"With weight_noise, sgd_variance mixes two parts that follow {setting} differently; "
                f"solve again with the other {setting}."
            )

    def sample(self, members: int, *, seed: int = 0) -> Floats:
        """Joint draws from the Gaussian law, one row each: ensemble members that nobody trained."""
        shape = (whole_number("members", members), self.mean.size)
        require_memory(16 * shape[0] * shape[1], "Sampling", "draw fewer members")
        values, vectors = np.linalg.eigh(self.covariance.reshape(self.mean.size, -1))
        noise = np.random.default_rng(seed).standard_normal(shape) * np.sqrt(np.maximum(values, 0))
        return self.mean + (noise @ vectors.T).reshape(-1, *self.mean.shape)
