"""The law of predictions over retrainings, whichever method found it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widelimit.law.churn import Labelling
from widelimit.law.details import Details
from widelimit.law.flips import LeadingLogits, drawn_correlations
from widelimit.law.forecasts import DRAWS, by_slice, spread_of
from widelimit.law.labels import chosen_classes
from widelimit.law.metrics import Metric, Scorer
from widelimit.law.outputs import Outputs
from widelimit.law.predictions import Predictions
from widelimit.law.spread import Spread
from widelimit.law.summary import printed, to_frame
from widelimit.law.what_if import WhatIf, count_for, least_count
from widelimit.runtime.arrays import Floats, Indices, chunks
from widelimit.runtime.checks import checked_seed, real_number, whole_number
from widelimit.runtime.memory import require_memory

if TYPE_CHECKING:
    import pandas as pd

_NUMBERS_AT_ONCE = 2**24


class Solved(Protocol):
    """What a law reads of the `Problem` that was solved."""

    @property
    def output_kind(self) -> Outputs: ...

    @property
    def table_rows(self) -> int: ...

    def size_of(self, setting: Literal["width", "batch_size", "rows"]) -> float: ...


AnyProblem = TypeVar("AnyProblem", bound=Solved | None)


@dataclass(frozen=True, eq=False, repr=False)
class Law(Generic[AnyProblem]):
    """How predictions vary over retrainings.

    Arrays are (queries,), or (queries, outputs), after a leading axis for any `times`. With classes they
    describe the logits, centred over the classes; two classes usually have one logit. Where runs gave
    labels alone, they describe whether each class is chosen, as 0 or 1.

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
        if self.problem is not None:
            return self.problem.output_kind
        assert self.details.evidence is not None
        return self.details.evidence.sound.kind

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

    def deviations(self, count: int, seed: int = 0) -> Iterator[Floats]:
        """Joint draws about the mean, a block at a time."""
        rng = np.random.default_rng(seed)
        for part in chunks(count, max(_NUMBERS_AT_ONCE // self.mean.size, 1)):
            size = part.stop - part.start
            if (draws := self.details.draws(size, rng)) is None:
                draws = rng.standard_normal((size, self.mean.size)) @ self._covariance_root.T
            yield draws.reshape(size, *self.mean.shape)

    def sample(self, members: int, *, seed: int = 0) -> Floats:
        """Joint draws from the Gaussian law, one row each: ensemble members that nobody trained."""
        self.require_outputs("sample")
        members = whole_number("members", members)
        require_memory(24 * members * self.mean.size, "Sampling", "draw fewer members")
        return self.mean + np.concatenate(list(self.deviations(members, checked_seed(seed))))

    @property
    def _query_shape(self) -> tuple[int, ...]:
        if not self.details.of_outputs:
            raise ValueError("This needs the law of predictions; solve for queries, not a test function.")
        return self.mean.shape[:-1] if self.output_kind.count > 1 else self.mean.shape

    @property
    def labels(self) -> NDArray[Any]:
        """The commonest label at each query."""
        return self.output_kind.require_classes("A label")[chosen_classes(self.mean, len(self._query_shape))]

    @property
    def outlying_runs(self) -> dict[int, str]:
        """A given run that lies so far from the others that it looks broken: its number, and the evidence."""
        return {} if self.details.evidence is None else self.details.evidence.outlying

    @property
    def level_error(self) -> float:
        """The part of `error` that all the queries share, so that no mean over them removes it."""
        return (
            float(self.error.mean()) if self.details.evidence is None else self.details.evidence.level_error
        )

    @property
    def _of_labels(self) -> bool:
        return self.details.evidence is not None and self.details.evidence.sound.form == "labels"

    def require_outputs(self, wanted: str) -> None:
        if self._of_labels:
            raise ValueError(f"{wanted} needs the runs' logits or probabilities, and these gave labels.")

    @cached_property
    def labelling(self) -> Labelling:
        self.output_kind.require_classes("The chance that a label changes")
        if self._of_labels:
            return Labelling(None, self.details.evidence, self.mean)

        def correlations(order: Indices) -> Floats:
            known = self.details.correlations(order)
            return drawn_correlations(self.deviations(DRAWS), order) if known is None else known

        shape = math.prod(self._query_shape), -1
        mean, std, error, mean_error = (
            array.reshape(shape) for array in (self.mean, self.std, self.error, self.mean_error)
        )
        return Labelling(
            LeadingLogits.of(mean, std, error, mean_error, correlations), self.details.evidence, mean
        )

    @cached_property
    def flip_probability(self) -> Floats:
        """For each query, the chance that a retraining gives another label than the commonest."""
        return self.labelling.flip_probability.reshape(self._query_shape)

    @cached_property
    def _churns(self) -> Floats:
        rows = np.arange(math.prod(self._query_shape)).reshape(self._query_shape)
        return np.moveaxis(np.apply_along_axis(self.labelling.churn, -1, rows), -1, 0)

    @property
    def churn(self) -> Any:
        """The expected share of queries on which two retrainings disagree."""
        return self._churns[0]

    @property
    def churn_error(self) -> Any:
        """The standard error of `churn`, in its units."""
        return self._churns[1]

    def as_runs(self, outputs: Floats) -> Predictions:
        """Some outputs, each shaped as `mean`, as if real runs had given them."""
        if len(self._query_shape) > 1:
            raise ValueError("A metric is about one time; solve again without times.")
        values, kind = outputs.reshape(len(outputs), len(self.mean), -1), self.output_kind
        if self.details.evidence is not None:
            return self.details.evidence.sound.with_values(values)
        return Predictions(values, kind, "values" if kind.classes is None else "logits")

    def spread(self, metric: Metric, y: ArrayLike, *, networks: int = 1) -> Spread:
        """The mean and the standard deviation over seeds of a test metric, with the queries as test rows.

        Args:
            metric: For classes, `"accuracy"`, `"log_loss"`, `"auc"` or `"f1"`; and else `"rmse"` or `"mae"`.
                With more than two classes, `"auc"` and `"f1"` are means over the classes. Or a function
                `metric(y, outputs)`, whose outputs are of the kind that the runs gave; logits are centred.
            y: The true target or label of each query.
            networks: The outputs or logits are the mean of this many networks.
        """
        scorer = Scorer.of(metric, y, self.as_runs(self.mean[None]))
        return spread_of(self, scorer, slice(None), whole_number("networks", networks))

    def by_slice(
        self, slices: ArrayLike, metric: Metric | None = None, y: ArrayLike | None = None
    ) -> "pd.DataFrame":
        """Where the predictions are unstable: one row for each slice of the queries, least stable first.

        Args:
            slices: The name of each query's slice, such as its language or its true class.
            metric: As for `spread`.
            y: As for `spread`.

        Returns:
            The columns `rows`; `churn` and `churn_error` for classes, and else `std`, the root of the mean
            variance, and `std_error`; and with a metric, its `Spread` as `metric_mean` and so on.
        """
        return by_slice(self, slices, metric, y)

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

        This counts the seed alone. It leaves out new training data, whose changes no averaging removes: an
        ensemble that is retrained on next month's rows will flip more labels than `churn`.

        Args:
            std: The wanted standard deviation: of each query, which gives one count for each, or of `metric`.
            churn: The wanted `churn`, in place of `std`.
            metric: As for `spread`.
            y: As for `spread`.
        """
        if (std is None) == (churn is None) or (metric is None) != (y is None):
            raise ValueError("Give either std or churn; the std of a metric needs both metric and y.")
        self.require_outputs("Averaging networks")
        if churn is not None:
            wanted = real_number("churn", churn, positive=True, most=1)
            shape = self._query_shape
            return least_count(
                lambda count: self.labelling.averaged(count).reshape(shape).mean(-1).max(), wanted
            )
        if metric is None or y is None:
            return count_for(std, self.variance, 0.0)
        spread = partial(self.spread, metric, y)
        return least_count(lambda count: spread(networks=count).std, real_number("std", std, positive=True))
