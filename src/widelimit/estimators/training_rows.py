"""The rows that a model was fitted to. A model in memory keeps them, and its file only on request."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.estimators.model import Queries, TableModel
from widelimit.estimators.uncertainty.copies import DistinctRows, distinct_rows
from widelimit.estimators.uncertainty.rows import Scaling
from widelimit.runtime.arrays import Arrays, Floats, Indices, chunks
from widelimit.tables.frame import Frame
from widelimit.tables.inference import fit_schema
from widelimit.tables.schema import Schema

MAX_CLASSES = 1_000
_LARGEST_TARGET = 1e150
_ENTRIES_AT_ONCE = 2**21


@dataclass(frozen=True, eq=False)
class GivenRows:
    """The arguments of `fit`, as numbers.

    Attributes:
        values: The user's columns, (rows, columns), with NaN for gaps.
        y: Targets, or places in `classes`, (rows, targets).
        target_axis: Whether `y` was given with an axis of targets.
    """

    schema: Schema
    values: Floats
    y: Floats
    weights: Floats
    groups: Indices | None
    times: Floats | None
    classes: NDArray[Any] | None
    target_axis: bool

    @classmethod
    def read(
        cls,
        X: Frame,
        y: NDArray[Any],
        weights: Floats,
        groups: Indices | None,
        times: Floats | None,
        *,
        labels: bool,
        schema: Schema | None = None,
    ) -> Self:
        """`y` holds `labels`, or else numbers. A fitted model's `schema` reads the rows as its fit did."""
        classes = _classes(y[weights > 0]) if labels else None
        numbers = y if classes is None else pd.Index(classes).get_indexer(y)
        numbers = numbers.astype(np.float64).reshape(len(y), -1)
        if (largest := np.abs(numbers).max()) > _LARGEST_TARGET:
            raise ValueError(
                f"The target reaches {largest:.3g}, whose variance no float can hold; rescale it."
            )
        read = (
            (schema, schema.training_values(X, weights)) if schema else fit_schema(X, weights, numbers[:, 0])
        )
        return cls(*read, numbers, weights, groups, times, classes, y.ndim == 2)

    @cached_property
    def distinct(self) -> DistinctRows:
        return distinct_rows(self.values, self.y, self.weights, self.groups, self.times)

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the values, so that the same table is recognised however it was saved."""
        digest = hashlib.sha256()
        for array in (self.values, self.y, self.weights, self.groups, self.times):
            if array is not None:
                digest.update(
                    np.ascontiguousarray(np.where(np.isnan(array), np.inf, array + 0.0), "<f8").data
                )
        return digest.hexdigest()

    def standardised(self, schema: Schema, scaling: Scaling) -> Floats:
        """The distinct rows' inputs, in single precision."""
        first = self.distinct.first
        x = np.empty((len(first), schema.width), np.float32)
        for part in chunks(len(first), _ENTRIES_AT_ONCE // schema.width):
            x[part] = scaling(schema.encode(self.values[first[part]]))
        return x


def _classes(labels: NDArray[Any]) -> NDArray[Any]:
    classes = np.sort(pd.unique(labels))
    if len(classes) < 2:
        raise ValueError(f"The target has only one class, {classes.tolist()[0]!r}; a fit needs two.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}; merge rare ones."
        )
    return classes


@dataclass(frozen=True, eq=False)
class HeldOutResults:
    """One target's results on rows that a network had not seen.

    Attributes:
        rows: Which distinct rows they are, in rising order.
        columns: Their `account`, at level 0.9.
        odd: Distinct rows whose errors are far beyond all others'.
        heavy: Distinct rows whose weights dwarf all others'.
    """

    rows: Indices
    columns: Arrays
    odd: Indices
    heavy: Indices


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The distinct training rows.

    Attributes:
        x: Their standardised inputs.
        y: Their targets as given, or class numbers, (rows, targets).
        copies: Their weights, and how they relate to the rows that `fit` was given.
        held_out: One for each target; none if the rows were supplied again after loading.
    """

    x: Floats
    y: Floats
    copies: DistinctRows
    held_out: tuple[HeldOutResults, ...]

    @classmethod
    def again(cls, model: TableModel, given: GivenRows) -> Self:
        """The rows of a model whose file left them out."""
        if model.digest is None:
            raise ValueError(
                "Version 0.1 fitted this model and kept no digest; its original file holds the rows."
            )
        if given.digest != model.digest:
            raise ValueError("These are not the rows that the model was fitted to, in the same order.")
        x = given.standardised(model.schema, model.scaling)
        return cls(x, given.y[given.distinct.first], given.distinct, ())

    def targets(self, classes: NDArray[Any] | None) -> pd.DataFrame:
        """Indexed by the numbers of the given rows."""
        y = self.y[self.copies.distinct]
        return pd.DataFrame(y if classes is None else classes[y.astype(np.intp)], self.copies.given)

    def validation(self, target: int) -> pd.DataFrame:
        """Indexed by the numbers of the given rows. Copies of a row share its result."""
        held, copies = self.held_out[target], self.copies
        listed = np.isin(copies.distinct, held.rows)
        places = np.searchsorted(held.rows, copies.distinct[listed])
        columns = {name: column[places] for name, column in held.columns.items()}
        return pd.DataFrame(columns, copies.given[listed])

    def influential(self, model: TableModel, X: Frame | Floats, count: int) -> list[tuple[Indices, Floats]]:
        """For each target, the given rows that move each prediction most, and by how much."""
        from widelimit.estimators.selection.influence import influential

        count = min(count, len(self.x))

        def ask(target: int, queries: Queries) -> Arrays:
            part, y = model.targets[target], self.y[:, target]
            y = y.astype(np.intp) if part.scaling is None else part.scaling(y)
            x = queries.pooled(queries.x)  # An unknown input takes the mean of its stand-ins.
            rows, effects = influential(part.committee, x, self.x, y, self.copies.weights, count)
            return {"rows": self.copies.first[rows], "effects": effects * part.unit}

        return [(found["rows"], found["effects"]) for found in model.answers(X, ask)]
