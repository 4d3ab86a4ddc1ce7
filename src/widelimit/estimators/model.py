"""A fitted model, from a user's rows to its answers. Python and the command line both predict through it.

It imports neither JAX nor scikit-learn, so that a short prediction starts quickly.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.estimators.attributions import contributions, summing_to
from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.estimators.uncertainty.classes import ClassBars, ClassDistribution
from widelimit.estimators.uncertainty.distribution import Distribution
from widelimit.estimators.uncertainty.rows import Scaling
from widelimit.numerics.threads import single_blas_thread
from widelimit.runtime.arrays import Arrays, Floats, Indices, Mask, chunks
from widelimit.tables.column import STAND_INS
from widelimit.tables.frame import Frame
from widelimit.tables.schema import Schema

_ROWS_AT_ONCE, _ENTRIES_AT_ONCE = 4096, 2**21
Law = Distribution | ClassDistribution


class Queries(NamedTuple):
    """Some of the user's rows, ready for the networks. A row with an unknown input is there `copies` times.

    Attributes:
        rows: Their numbers.
        values: Their columns, with NaN for what is unknown, (rows · copies, columns).
        x: Standardised inputs, in which stand-ins replace what is unknown, (rows · copies, inputs).
    """

    rows: Indices
    values: Floats
    x: Floats
    copies: int

    def pooled(self, answers: Floats) -> Floats:
        """The mean over each row's copies."""
        return answers.reshape(-1, self.copies, *answers.shape[1:]).mean(axis=1)


@dataclass(frozen=True, eq=False)
class TargetModel:
    """All that is fitted for one target.

    Attributes:
        scaling: Standardises the target; `None` for classes.
        committee: The networks.
        bars: Turns what they say into a predictive distribution.
        baseline: The mean prediction, or probabilities, at the reference rows.
        importances: For each column that is an input, its share of the mean absolute attribution.
        settings: What the fit chose.
        scores: Those of each way of holding rows out. The first is the one that new rows are most like.
    """

    scaling: Scaling | None
    committee: Committee
    bars: ErrorBars | ClassBars
    baseline: Floats
    importances: Floats
    settings: dict[str, Any]
    scores: dict[str, dict[str, Any]]

    @property
    def unit(self) -> float:
        """Turns a change of the committee's prediction into the target's units."""
        return 1.0 if self.scaling is None else float(self.scaling.scale)

    @property
    def findings(self) -> list[str]:
        """What the fit found about the rows' dependence, in sentences."""
        return list(self.bars.dependence.findings.values())

    def mean(self, x: Floats, values: Floats) -> Floats:
        """The prediction in the target's units, (rows,), or the probabilities, (rows, classes)."""
        return self.bars.mean(x, self.committee.predict(x), values)

    def distribution(self, queries: Queries) -> Law:
        each = self.bars.distribution(queries.x, self.committee.moments(queries.x), queries.values)
        return each if queries.copies == 1 else each.pooled(queries.copies)

    def attributions(self, queries: Queries, references: Floats, source: Indices) -> Floats:
        """(rows, columns, outputs), where the outputs are the classes, or the one prediction."""
        shares = queries.pooled(contributions(self.committee, queries.x, references, source)) * self.unit
        return summing_to(queries.pooled(self.mean(queries.x, queries.values)) - self.baseline, shares)


@dataclass(frozen=True, eq=False)
class TableModel:
    """Everything that predictions need, and no training row.

    Its methods take a frame, or the values that the schema read from one, and answer for each target.

    Attributes:
        schema: Turns the user's columns into inputs.
        scaling: Standardises those.
        target_axis: Whether `y` had an axis of targets.
        classes: The labels; `None` for a regression.
        references: The made-up rows from which attributions are measured, standardised.
        digest: Recognises the training rows; `None` for a model that version 0.1 fitted.
    """

    schema: Schema
    scaling: Scaling
    targets: tuple[TargetModel, ...]
    target_axis: bool
    classes: NDArray[Any] | None
    references: Floats
    digest: str | None

    def queries(self, X: Frame | Floats) -> Iterator[Queries]:
        """The rows of `X`, a few thousand at a time, so that memory stays flat."""
        schema = self.schema
        size = int(np.clip(_ENTRIES_AT_ONCE // schema.width, 16 * STAND_INS, _ROWS_AT_ONCE))
        for part in chunks(len(X), size):
            values = self._values(X[part])
            incomplete = schema.unknown(values).any(axis=1)
            if len(rows := np.flatnonzero(~incomplete)):
                yield Queries(part.start + rows, values[rows], self.standardised(values[rows]), 1)
            others = np.flatnonzero(incomplete)
            for rows in (others[some] for some in chunks(len(others), size // STAND_INS)):
                x = self.standardised(schema.stand_in(values[rows]))
                yield Queries(part.start + rows, values[rows].repeat(STAND_INS, axis=0), x, STAND_INS)

    def _values(self, X: Frame | Floats) -> Floats:
        return self.schema.values(X) if isinstance(X, Frame) else X

    def standardised(self, values: Floats) -> Floats:
        return self.scaling(self.schema.encode(values))

    def answers(self, X: Frame | Floats, ask: Callable[[int, Queries], Arrays]) -> list[Arrays]:
        """`ask(target's number, queries)` for all rows of `X`, joined in their order."""
        results: list[Arrays] = [{} for _ in self.targets]
        with single_blas_thread():
            for queries in self.queries(X):
                for target, result in enumerate(results):
                    for name, answer in ask(target, queries).items():
                        if name not in result:
                            result[name] = np.empty((len(X), *answer.shape[1:]), answer.dtype)
                        result[name][queries.rows] = answer
        return results

    def each(self, X: Frame | Floats, ask: Callable[[int, Queries], NDArray[Any]]) -> list[NDArray[Any]]:
        """As `answers`, for one array."""
        return [result[""] for result in self.answers(X, lambda *asked: {"": ask(*asked)})]

    def means(self, X: Frame | Floats) -> list[Floats]:
        return self.each(X, lambda target, it: it.pooled(self.targets[target].mean(it.x, it.values)))

    def from_distribution(self, X: Frame | Floats, read: Callable[[Any], NDArray[Any]]) -> list[NDArray[Any]]:
        """`read(predictive distribution)`, which must give an array with a row for each row."""
        return self.each(X, lambda target, queries: read(self.targets[target].distribution(queries)))

    def explain(
        self, X: Frame | Floats, level: float, quantiles: Sequence[float] = (), y: NDArray[Any] | None = None
    ) -> list[pd.DataFrame]:
        """The `account` of each row. `y` is (rows, targets), and holds numbers, or labels for classes."""

        def ask(target: int, queries: Queries) -> Arrays:
            truth = None if y is None else y[queries.rows, target]
            return account(self.targets[target].distribution(queries), self.classes, level, quantiles, truth)

        return [pd.DataFrame(result, copy=self.classes is not None) for result in self.answers(X, ask)]

    def sample_accounts(self, level: float = 0.9, quantiles: Sequence[float] = ()) -> list[Arrays]:
        """The `account` of one made-up row, which shows its columns, and that the model's parts work."""
        values = self.schema.stand_in(np.full((1, len(self.schema.inputs)), np.nan))[:1]
        row = Queries(np.arange(1), values, self.standardised(values), 1)
        return [account(model.distribution(row), self.classes, level, quantiles) for model in self.targets]

    def covariances(self, X: Frame | Floats) -> list[Floats]:
        """Between new labels at the rows of `X`."""
        values, results = self._values(X), []
        x = self.standardised(self.schema.stand_in(values)[STAND_INS // 2 :: STAND_INS])
        for model, std in zip(self.targets, self.from_distribution(X, lambda it: it.std), strict=True):
            assert isinstance(model.bars, ErrorBars)
            moments, between = model.committee.moments(x), model.committee.covariance(x)
            covariance = model.bars.covariance(x, moments, values, between)
            # An unknown input makes its own row's label more uncertain, and no other's.
            own = np.sqrt(np.diag(covariance))
            shrunk = np.divide(std, own, out=np.ones_like(std), where=own > std)
            covariance *= np.outer(shrunk, shrunk)
            np.fill_diagonal(covariance, std**2)
            results.append(covariance)
        return results

    def attributions(self, X: Frame | Floats) -> list[Floats]:
        """For all of the user's columns, (rows, columns, outputs). One that is left out gets 0."""

        def ask(target: int, queries: Queries) -> Floats:
            shares = self.targets[target].attributions(queries, self.references, self.schema.source)
            return self._by_column(shares)

        return self.each(X, ask)

    def importances(self) -> Floats:
        """For all of the user's columns, averaged over the targets."""
        return self._by_column(np.array([model.importances for model in self.targets])).mean(axis=0)

    def _by_column(self, by_input: Floats) -> Floats:
        result = np.zeros((len(by_input), len(self.schema.names), *by_input.shape[2:]))
        result[:, self.schema.positions] = by_input
        return result


def account(
    distribution: Law,
    classes: NDArray[Any] | None,
    level: float,
    quantiles: Sequence[float] = (),
    truth: NDArray[Any] | None = None,
) -> Arrays:
    """The columns of `explain`, with those that judge the prediction if the `truth` is known."""
    if isinstance(distribution, Distribution):
        lower, upper, *others = distribution.quantiles([(1 - level) / 2, (1 + level) / 2, *quantiles]).T
        columns = {"prediction": distribution.mean, "std": distribution.std, "lower": lower, "upper": upper}
        columns |= {f"quantile_{share:.12g}": each for share, each in zip(quantiles, others, strict=True)}
    else:
        assert classes is not None
        chances = distribution.probabilities
        columns = {"prediction": classes[chances.argmax(axis=1)], "probability": chances.max(axis=1)}
        columns["set"] = _label_sets(distribution.sets(level), classes)
        columns |= {f"probability_{label}": each for label, each in zip(classes, chances.T, strict=True)}
        columns["flip_probability"] = distribution.flip_probability
    columns |= {**distribution.parts, "outside": distribution.outside}
    if truth is None:
        return columns
    if isinstance(distribution, Distribution):
        covering, log_density = distribution.covering_level(truth), distribution.log_density(truth)
    else:
        codes = pd.Index(classes).get_indexer(truth)  # −1 for a label that training lacked.
        covering = np.where(codes < 0, 1, distribution.covering_level(codes.clip(0)))
        with np.errstate(divide="ignore"):
            log_density = np.log(chances[np.arange(len(codes)), codes] * (codes >= 0))
    return {"target": truth, **columns, "covering_level": covering, "log_density": log_density}


def _label_sets(members: Mask, classes: NDArray[Any]) -> NDArray[np.object_]:
    patterns, which = np.unique(np.packbits(members, axis=1), axis=0, return_inverse=True)
    chosen = np.unpackbits(patterns, axis=1, count=len(classes)).astype(bool)
    return np.fromiter((tuple(classes[each].tolist()) for each in chosen), object)[which.ravel()]
