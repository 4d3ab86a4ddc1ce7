"""The law of predictions over retrainings, whichever method found it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widelimit.law.flips import LeadingLogits
from widelimit.law.labels import chosen_classes
from widelimit.law.metrics import Metric, Spread, scorer
from widelimit.law.outputs import Outputs
from widelimit.law.summary import printed, to_frame
from widelimit.law.what_if import WhatIf, count_for, least_count
from widelimit.runtime.arrays import Floats, chunks, ratio
from widelimit.runtime.checks import checked_seed, real_number, whole_number
from widelimit.runtime.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = 1024  # They give the correlations between logits to 3%, and a metric's spread to 2%.
_NUMBERS_AT_ONCE = 2**24


class Solved(Protocol):
    """What a law reads of the `Problem` that was solved."""

    @property
    def output_kind(self) -> Outputs: ...

    @property
    def table_rows(self) -> int: ...

    def size_of(self, setting: Literal["width", "batch_size", "rows"]) -> float: ...


AnyProblem = TypeVar("AnyProblem", bound=Solved | None)


class Details(ABC):
    """What a method keeps, so that the large or costly parts of its answer can be built when asked for."""

    @property
    def of_outputs(self) -> bool:
        """Whether the law is of the network's outputs, and not of a test function."""
        return True

    @property
    def output_kind(self) -> Outputs:
        """Asked only where there is no problem to tell."""
        raise NotImplementedError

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


@dataclass(frozen=True, eq=False, repr=False)
class Law(Generic[AnyProblem]):
    """How predictions vary over retrainings.

    Arrays are (queries,), or (queries, outputs), after a leading axis for any `times`. With classes they
    describe the logits, centred over the classes; two classes usually have one logit.

    Attributes:
        problem: What was solved; None for the law of given runs.
        mean: The mean prediction.
        variance: The variance of the prediction over retrainings on the same data.
        error: The relative standard error of `variance`, as a distance from real retrainings. Only
            `limit=True` and the grid, which ask for the limit, measure against the limit.
        mean_error: The standard error of `mean`, in its units.
        method: The method that gave this answer.
        reason: Why that method was chosen.
    """

    problem: AnyProblem
    mean: Floats
    variance: Floats
    error: Floats
    mean_error: Floats
    method: str
    details: Details
    reason: str = ""

    @property
    def output_kind(self) -> Outputs:
        """How many outputs a query has, and the classes if they are logits."""
        return self.details.output_kind if self.problem is None else self.problem.output_kind

    def __repr__(self) -> str:
        title = f"The law over retrainings, by the {self.method} method. {self.reason}".strip()
        return printed(self, title, of_outputs=self.details.of_outputs)

    def to_frame(self) -> "pd.DataFrame":
        """The whole table that `print` shows the start of."""
        return to_frame(self, of_outputs=self.details.of_outputs)

    @property
    def std(self) -> Floats:
        """√variance."""
        return np.sqrt(self.variance)

    @cached_property
    def init_variance(self) -> Floats:
        """The part of `variance` that comes from the initial weights."""
        return np.clip(self.details.init_variance(), 0, self.variance)

    @property
    def sgd_variance(self) -> Floats:
        """The part that comes from the order of the batches, and from injected noise."""
        return self.variance - self.init_variance

    @cached_property
    def covariance(self) -> Floats:
        """The covariance between queries, of shape `mean.shape` twice over. Built on demand."""
        require_memory(24 * self.mean.size**2, "The covariance", "solve for fewer queries")
        return self.details.covariance()

    @cached_property
    def data_variance(self) -> Floats:
        """What a fresh sample of as many rows would add to `variance`; zero for a `Population`."""
        return self.details.data_variance() if not self._on_population else np.zeros_like(self.mean)

    @cached_property
    def data_error(self) -> Floats:
        """The relative standard error of `data_variance`."""
        return self.details.data_error() if not self._on_population else np.zeros_like(self.mean)

    @property
    def _on_population(self) -> bool:
        return self.problem is not None and not self.problem.table_rows

    @cached_property
    def influence(self) -> Floats:
        """How each prediction moves when a row gains one copy, of shape (*mean.shape, rows). Built on demand.

        The tangent method gives the effect of the row's last copy, so its negative is that of dropping it.
        """
        if self._on_population:
            raise ValueError("influence is about the rows of a Table; a Population has none.")
        if self.problem is not None:
            require_memory(8 * self.mean.size * self.problem.table_rows, "influence", "ask for fewer queries")
        return self.details.influence()

    @cached_property
    def _covariance_root(self) -> Floats:
        values, vectors = np.linalg.eigh(self.covariance.reshape(self.mean.size, -1))
        return vectors * np.sqrt(np.maximum(values, 0))

    def _deviations(self, count: int, seed: int = 0) -> Iterator[Floats]:
        """Joint draws about the mean, a block at a time."""
        rng = np.random.default_rng(seed)
        for part in chunks(count, max(_NUMBERS_AT_ONCE // self.mean.size, 1)):
            size = part.stop - part.start
            if (draws := self.details.draws(size, rng)) is None:
                draws = rng.standard_normal((size, self.mean.size)) @ self._covariance_root.T
            yield draws.reshape(size, *self.mean.shape)

    def sample(self, members: int, *, seed: int = 0) -> Floats:
        """Joint draws from the Gaussian law, one row each: ensemble members that nobody trained."""
        members = whole_number("members", members)
        require_memory(24 * members * self.mean.size, "Sampling", "draw fewer members")
        return self.mean + np.concatenate(list(self._deviations(members, checked_seed(seed))))

    @property
    def _query_shape(self) -> tuple[int, ...]:
        if not self.details.of_outputs:
            raise ValueError("This needs the law of predictions; solve for queries, not a test function.")
        return self.mean.shape[:-1] if self.output_kind.count > 1 else self.mean.shape

    @property
    def labels(self) -> NDArray[Any]:
        """The commonest label at each query."""
        return self.output_kind.require_classes("A label")[chosen_classes(self.mean, len(self._query_shape))]

    @cached_property
    def _leading(self) -> LeadingLogits:
        self.output_kind.require_classes("The chance that a label changes")
        shape = math.prod(self._query_shape), -1
        arrays = self.mean, self.std, self.error, self.mean_error
        mean, std, error, mean_error = (array.reshape(shape) for array in arrays)
        return LeadingLogits.of(mean, std, error, mean_error, self._deviations(_DRAWS))

    @cached_property
    def flip_probability(self) -> Floats:
        """For each query, the chance that a retraining gives another label than the commonest."""
        return self._leading.flips()[0].reshape(self._query_shape)

    @cached_property
    def churn(self) -> Any:
        """The expected share of queries on which two retrainings disagree."""
        return self._churn(1)

    def _churn(self, networks: int) -> Any:
        return self._leading.flips(networks)[1].reshape(self._query_shape).mean(axis=-1)

    def spread(self, metric: Metric, y: ArrayLike, *, networks: int = 1) -> Spread:
        """The mean and the standard deviation over seeds of a test metric, with the queries as test rows.

        Args:
            metric: `"accuracy"` or `"log_loss"` for classes, and else `"rmse"` or `"mae"`. Or a function
                `metric(y, outputs)`, whose outputs are shaped as `mean`.
            y: The true target or label of each query.
            networks: The outputs or logits are the mean of this many networks.
        """
        if len(self._query_shape) > 1:
            raise ValueError("spread is about one time; solve again without times.")
        score = scorer(self.output_kind, metric, y, self.mean.shape)
        share = 1 / whole_number("networks", networks)
        # The mean is itself off by mean_error, which is spread that the metric's level has already met.
        met = ratio(self.mean_error**2, self.variance)
        scales = np.sqrt(np.maximum(share - met, 0)), np.sqrt(share)
        blocks = self._deviations(_DRAWS)
        scores = np.array(
            [[score(self.mean + s * draw) for s in scales] for block in blocks for draw in block]
        )
        return Spread(float(scores[:, 0].mean()), float(scores[:, 1].std(ddof=1)))

    def what_if(
        self,
        *,
        width: int | None = None,
        batch_size: int | None = None,
        rows: float | None = None,
        networks: int = 1,
    ) -> WhatIf:
        """The variance under other settings, at the same step size and steps, without solving again.

        These are leading-order rules; the manual measures how far they carry.

        Args:
            width: Another width, for a `Network` under `SGD`. The initial part falls as 1/width.
            batch_size: Another batch size, likewise. The part from the batches falls as 1/batch_size.
            rows: Another number of rows from the same source. The data's part falls as 1/rows.
            networks: The prediction is the mean of this many networks trained on the same data.
        """
        init, sgd, data = 1.0, 1.0, 1.0
        if width is not None:
            init = self._size_of("width") / whole_number("width", width)
        if batch_size is not None:
            sgd = self._size_of("batch_size") / whole_number("batch_size", batch_size)
        if rows is not None:
            data = self._size_of("rows") / real_number("rows", rows, positive=True)
        networks = whole_number("networks", networks)
        parts = self.init_variance * init / networks, self.sgd_variance * sgd / networks
        return WhatIf(*parts, lambda: data * self.data_variance)

    def width_for(self, std: ArrayLike) -> Floats:
        """The least width at which each query's standard deviation over retrainings is at most `std`.

        It is infinite where no width is enough, since only the initial part falls with width.
        """
        return count_for(std, self._size_of("width") * self.init_variance, self.sgd_variance)

    def _size_of(self, setting: Literal["width", "batch_size", "rows"]) -> float:
        if self.problem is None:
            raise ValueError(f"The effect of {setting} needs the training table; use linearise or solve.")
        return self.problem.size_of(setting)

    def networks_for(
        self,
        std: ArrayLike | None = None,
        *,
        churn: float | None = None,
        metric: Metric | None = None,
        y: ArrayLike | None = None,
    ) -> Any:
        """How many networks' outputs or logits must be averaged to reach a wanted spread or churn.

        Args:
            std: The wanted standard deviation: of each query, which gives one count for each, or of `metric`.
            churn: The wanted `churn`, in place of `std`.
            metric: As for `spread`.
            y: As for `spread`.
        """
        if (std is None) == (churn is None) or (metric is None) != (y is None):
            raise ValueError("Give either std or churn; the std of a metric needs both metric and y.")
        if churn is not None:
            wanted = real_number("churn", churn, positive=True, most=1)
            return least_count(lambda count: np.max(self._churn(count)), wanted)
        if metric is None or y is None:
            return count_for(std, self.variance, 0.0)
        spread = partial(self.spread, metric, y)
        return least_count(lambda count: spread(networks=count).std, real_number("std", std, positive=True))
