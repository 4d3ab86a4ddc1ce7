"""How a table's columns become the regressor's inputs. A model file keeps this as its metadata."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from widelimit.cli.reading import categories
from widelimit.cli.reading.cells import MISSING, Cells, Mask
from widelimit.cli.reading.dates import DateReader
from widelimit.cli.reading.layout import is_number
from widelimit.cli.reading.names import fold, listing, suggestion
from widelimit.cli.reading.numbers import NumberReader, usual_unit
from widelimit.cli.reading.table import Batch, Expected, Table
from widelimit.runtime.arrays import Floats

VERSION = 1
STAND_INS = 16
Kind = Literal["number", "date", "category"]


@dataclass(frozen=True)
class Column:
    """One column. Its values are numbers, days since 1970 or positions in `levels`, and NaN if unknown.

    Attributes:
        unit: The currency, unit or percent sign that its numbers carry.
        levels: Its categories; "" stands for an empty cell.
        match_case: Whether letter case tells its categories apart.
        cycles: Periods in days; each adds a sine and a cosine of the date to the inputs.
        median: What a missing number or date is replaced by.
        marks_gaps: Whether enough training values were missing to learn from, through a 0/1 input.
        stand_ins: Evenly spaced quantiles of the training values, tried in turn for an unknown one.
    """

    name: str
    kind: Kind
    unit: str = ""
    levels: list[str] = field(default_factory=list)
    match_case: bool = False
    cycles: list[float] = field(default_factory=list)
    median: float = 0.0
    marks_gaps: bool = False
    stand_ins: list[float] = field(default_factory=list)

    @property
    def width(self) -> int:
        """How many inputs it becomes."""
        return len(self.levels) or 1 + 2 * len(self.cycles) + self.marks_gaps

    def encode(self, values: Floats) -> Floats:
        if self.levels:
            return values[:, None] == np.arange(len(self.levels))
        gaps = np.isnan(values)
        values = np.where(gaps, self.median, values)
        angles = (2 * np.pi * (values % period) / period for period in self.cycles)
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        return np.column_stack([values, *waves, *([gaps] if self.marks_gaps else [])])


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted to.

    Attributes:
        header: Every column of the training file, in order.
        has_header: Whether the file named them; if not, they are called 1, 2, 3 and so on.
        source: The training file's name, without its folder.
        line_steps: Pairs of a training row and its line in that file; rows in between follow line by line.
    """

    inputs: list[Column]
    target: Column
    weight: str | None
    header: list[str]
    has_header: bool
    source: str
    line_steps: list[list[int]]

    @cached_property
    def width(self) -> int:
        return sum(column.width for column in self.inputs)

    def encode(self, values: Floats) -> Floats:
        """The regressor's inputs, from `values` with one column for each of `inputs`."""
        parts = [column.encode(values[:, at]) for at, column in enumerate(self.inputs)]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def unknown(self, values: Floats) -> Mask:
        """Which of `values` are gaps or categories that the model has not learnt about."""
        return np.isnan(values) & np.array([not column.marks_gaps for column in self.inputs])

    def lines(self, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """The lines of the training file that these training rows came from."""
        starts, lines = np.array(self.line_steps).T
        step = np.searchsorted(starts, rows, side="right") - 1
        return lines[step] + rows - starts[step]

    def expected(self) -> Expected:
        """What a file of rows for this model looks like."""
        names = [column.name for column in self.inputs]
        unlabelled = [name for name in self.header if name != self.target.name]
        levels = {fold(level) for column in self.inputs for level in column.levels}
        return Expected(names, (self.header, unlabelled, names), levels, self.has_header)

    def to_json(self) -> dict[str, Any]:
        return {"schema_version": VERSION, **asdict(self)}

    @classmethod
    def from_json(cls, stored: Any, path: str) -> Self:
        if not isinstance(stored, dict) or "schema_version" not in stored:
            raise ValueError(
                f"{path} was not written by `widelimit fit`; open it with widelimit.load in Python."
            )
        fields = dict(stored)
        if fields.pop("schema_version") != VERSION:
            raise ValueError(f"{path} describes its columns in a newer format; upgrade widelimit.")
        try:
            columns = [Column(**column) for column in fields.pop("inputs")]
            return cls(columns, Column(**fields.pop("target")), **fields)
        except (KeyError, TypeError):
            raise ValueError(f"{path} is damaged: its list of columns cannot be read.") from None


class ValueReader:
    """Turns the cells of one open table into values."""

    def __init__(self, table: Table) -> None:
        self.table, self._numbers, self._dates = table, NumberReader(), DateReader()

    def cells(self, batch: Batch, name: str) -> Cells:
        return Cells(self.table, batch, self.table.find(name))

    def read(self, cells: Cells, column: Column, remedy: str = "") -> Floats:
        if column.kind == "number":
            return self._numbers.read(cells, column.unit, remedy)
        if column.kind == "date":
            return self._dates.read(cells, remedy)
        rows, texts = categories.spellings(cells)
        codes = {level: float(code) for code, level in enumerate(column.levels)}
        levels = [categories.level(text, column.match_case) for text in texts]
        # "None" or "NA" is a category where training had it, and otherwise an empty cell.
        otherwise = (codes.get("", np.nan) if text.strip().lower() in MISSING else np.nan for text in texts)
        return np.array(list(map(codes.get, levels, otherwise)))[rows]

    def inputs(self, batch: Batch, schema: Schema) -> Floats:
        """The values of every input column, as (rows, columns)."""
        return np.column_stack([self.read(self.cells(batch, c.name), c) for c in schema.inputs])

    def target(self, batch: Batch, column: Column) -> Floats:
        return self.read(self.cells(batch, column.name), column, " (a target must be a number)")

    def weights(self, batch: Batch, name: str | None) -> Floats:
        if name is None:
            return np.ones(len(batch))
        cells = self.cells(batch, name)
        weights = self._numbers.read(cells, usual_unit(cells))
        cells.refuse(~(weights >= 0), "is not a weight; give a number of at least 0.")
        return weights

    def require(self, schema: Schema) -> None:
        """Check that the table has each of the model's input columns once."""
        table, names = self.table, [column.name for column in schema.inputs]
        if absent := [name for name in names if not table.matches(name)]:
            found = suggestion(absent[0], table.names)
            if all(map(is_number, table.names)):
                found += " If it has no header, give --no-header."
            raise ValueError(f"{table.name} lacks {listing(absent)}, which the model needs. {found}")
        widths = sorted({len(order) for order in schema.expected().orders})
        if not table.has_header and len(table.names) not in widths:
            raise ValueError(
                f"{table.name} has no header and {len(table.names)} columns; it needs {widths[-1]}, in the "
                "order of the training file, or one fewer without the target."
            )
        if len({table.find(name) for name in names}) < len(names):
            raise ValueError(
                f"{table.name} needs one column for each of {listing(names)}, in that letter case."
            )
