"""How a table's columns become a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from widelimit.runtime.arrays import Floats, Indices, Mask, chunks
from widelimit.tables.cells import CellError, Cells
from widelimit.tables.column import STAND_INS, Column
from widelimit.tables.frame import Origin, Table, as_frame, position_names
from widelimit.tables.kinds.split_dates import read_parts
from widelimit.tables.kinds.values import read
from widelimit.tables.names import listing, suggestion, tidy

_CHUNK_CELLS = 2**19


@dataclass(frozen=True)
class LeftOut:
    """A column that is no input, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted to.

    A table has *values*, one for each of `inputs`, and those are encoded as `width` numeric inputs.

    Attributes:
        names: Every column that training was given, in order.
        named: Whether those are the user's names, by which columns are found; if not, position counts.
    """

    inputs: list[Column]
    names: list[str]
    named: bool = True
    left_out: list[LeftOut] = field(default_factory=list)

    @classmethod
    def numeric(cls, names: Sequence[str] | int) -> Self:
        """For columns that are all plain numbers, given their names or their count."""
        listed = position_names(names) if isinstance(names, int) else [str(name) for name in names]
        return cls([Column(tidy(name)) for name in listed], listed, named=not isinstance(names, int))

    @cached_property
    def source(self) -> Indices:
        """For each numeric input, the position in `inputs` of the column that it comes from."""
        return np.repeat(np.arange(len(self.inputs)), [column.width for column in self.inputs])

    @property
    def width(self) -> int:
        return len(self.source)

    @cached_property
    def positions(self) -> list[int]:
        """For each of `inputs`, its position in `names`."""
        origin = Origin("The training table", self.names)
        return [origin.find(column.name) for column in self.inputs]

    @cached_property
    def _plain(self) -> bool:
        """Whether a matrix of numbers is its own values."""
        return all(it.kind == "number" and not (it.unit or it.missing) for it in self.inputs)

    def locate(self, origin: Origin) -> list[int]:
        """Where each of `inputs` stands in a table: by name, unless either side has no names."""
        names = [column.name for column in self.inputs]
        if not (self.named and origin.named):
            if len(origin.names) not in (len(names), len(self.names)):
                raise ValueError(
                    f"{origin.name} has {len(origin.names)} features, but the model is expecting "
                    f"{len(self.names)} features as input."
                )
            return list(range(len(names))) if len(origin.names) == len(names) else self.positions
        if absent := [name for name in names if not origin.matches(name)]:
            found = suggestion(absent[0], origin.names)
            if origin.is_file and any(name[:1].isdigit() for name in origin.names):
                found += " If it has no header, give --no-header."
            raise ValueError(f"{origin.name} lacks {listing(absent)}, which the model needs. {found}")
        positions = [origin.find(name) for name in names]
        if len(set(positions)) < len(names):
            raise ValueError(
                f"{origin.name} needs one column for each of {listing(names)}, in that letter case."
            )
        return positions

    def values(self, X: Table) -> Floats:
        """The values of a frame or an array, as (rows, columns), with NaN for gaps and unseen levels."""
        frame = as_frame(X)
        positions = self.locate(frame.origin)
        if self._plain and isinstance(frame.data, np.ndarray) and not np.isinf(frame.data).any():
            return frame.data if positions == list(range(frame.shape[1])) else frame.data[:, positions]
        values, faults = np.empty((len(frame), len(self.inputs)), order="F"), []
        cells = [
            Cells.of(frame, at).without(it.missing) for at, it in zip(positions, self.inputs, strict=True)
        ]
        for at, column in enumerate(self.inputs):
            try:
                parts = [cells[part] for part in column.parts]
                values[:, at] = read_parts(cells[at], *parts) if parts else read(cells[at], column)
            except CellError as error:
                faults.append(str(error))
        if faults:
            raise CellError(" ".join(dict.fromkeys(faults)))
        return values

    def training_values(self, X: Table, weights: Floats) -> Floats:
        """The values that `fit_schema` gave for the training table, whichever version made this schema."""
        values, rows = np.full((len(weights), len(self.inputs)), np.nan), np.flatnonzero(weights)
        known = self.values(as_frame(X).take(rows))
        unlisted = [len(it.levels) if it.kind == "category" else np.nan for it in self.inputs]
        values[rows] = np.where(np.isnan(known), unlisted, known)
        return values

    def encode(self, values: Floats) -> Floats:
        """The numeric inputs, as (rows, width). Dates need float64 until they have been centred."""
        if self._plain and self.width == len(self.inputs):
            gaps = np.isnan(values)
            filled = np.where(gaps, [it.median for it in self.inputs], values) if gaps.any() else values
            return np.ascontiguousarray(filled, np.float64)
        inputs = np.zeros((len(values), self.width))
        starts = np.searchsorted(self.source, np.arange(len(self.inputs) + 1))
        # Columns are written one by one, which is fast only while the rows stay in the cache.
        for rows in chunks(len(values), max(_CHUNK_CELLS // self.width, 4096)):
            for at, column in enumerate(self.inputs):
                column.encode(values[rows, at], inputs[rows, starts[at] : starts[at + 1]])
        return inputs

    def unknown(self, values: Floats) -> Mask:
        """Which of `values` are gaps or categories that the model has not learnt about."""
        return np.isnan(values) & np.array([not column.marks_gaps for column in self.inputs])

    @cached_property
    def made_up_rows(self) -> Floats:
        """`STAND_INS` rows that run through each column's training values, each column in its own order."""
        if not all(column.stand_ins for column in self.inputs):
            raise ValueError("This model cannot predict rows with gaps (NaN); fill them, or fit it again.")
        return np.random.default_rng(0).permuted([it.stand_ins for it in self.inputs], axis=1).T

    def stand_in(self, values: Floats) -> Floats:
        """Each row `STAND_INS` times over, with its unknown values running through the training values."""
        filled = np.where(self.unknown(values)[:, None], self.made_up_rows, values[:, None])
        return filled.reshape(len(values) * STAND_INS, values.shape[1])

    def unknown_inputs(self, X: Table, values: Floats) -> list[str]:
        """For each row, which inputs were missing and which categories were new."""
        frame = as_frame(X)
        positions, notes = self.locate(frame.origin), np.full(len(values), "", dtype=object)
        for at in np.flatnonzero(np.isnan(values).any(axis=0)):
            column, rows = self.inputs[at], np.flatnonzero(np.isnan(values[:, at]))
            unseen = Cells.of(frame, positions[at])[rows].without(column.missing).filled
            words = np.array([f"missing {column.name}, ", f"unseen {column.name}, "], dtype=object)
            notes[rows] += words[(unseen & (column.kind in ("category", "boolean"))).astype(int)]
        return [note[:-2] for note in notes]
