"""The typed frame: named Arrow columns that know where they came from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from widelimit.runtime.arrays import Indices
from widelimit.tables.arrow import as_text, to_arrow
from widelimit.tables.names import column_key, quote, suggestion, tidy
from widelimit.tables.settings import Settings

Table = Any  # Whatever `as_frame` takes. pandas, Polars, Arrow and SciPy share no type.
_DROPPED_COLUMNS = 100
# Arrow lacks these types, and would be handed the addresses of the objects.
_POLARS_ONLY = {"Object", "Int128", "UInt128"}


@dataclass
class Origin:
    """What all the rows of one table share.

    Attributes:
        named: Whether the columns have names of their own; those of an array go by position.
        is_file: Whether the table came through a command, whose options can settle a doubt.
        separator: That of a text file. Other tables store numbers as numbers.
        categorical: The positions of the columns whose type says that they are categories.
        roles: By position, what the user has called a column: target, weight, ignore, category or number.
        styles: By position, the decimal mark, order of dates and so on that earlier rows have shown.
        marks: The decimal marks that its columns show, once they have been looked for.
        notes: Remarks on what was skipped or assumed.
    """

    name: str
    header: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    named: bool = True
    is_file: bool = False
    separator: str | None = None
    categorical: set[int] = field(default_factory=set)
    roles: dict[int, str] = field(default_factory=dict)
    styles: dict[int, dict[str, str]] = field(default_factory=dict)
    marks: set[str] | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def line_word(self) -> str:
        return "line" if self.separator else "row"

    @cached_property
    def names(self) -> list[str]:
        return [tidy(name) for name in self.header] if self.named else self.header

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[column_key(name)].append(position)
        return dict(positions)

    def matches(self, name: str) -> list[int]:
        """The columns called `name`. Letter case counts only where it tells columns apart, as in t and T."""
        alike = self._positions.get(column_key(name), [])
        return [position for position in alike if self.names[position] == tidy(name)] or alike

    def find(self, name: str) -> int:
        """The one column called `name`."""
        found = self.matches(name)
        if not found:
            raise ValueError(f"{self.name} has no column {quote(name)}. {suggestion(name, self.names)}")
        if len(found) > 1:
            raise ValueError(
                f"{self.name} has {len(found)} columns called {quote(name)}; rename all but one."
            )
        return found[0]

    def advice(self, command: str, python: str) -> str:
        """The remedy that is open to this table's user."""
        return command if self.is_file else python


@dataclass(frozen=True, eq=False)
class Frame:
    """Rows of a table. `lines` are their lines in a file, or their positions, from 0, in the user's frame.

    `data` is a list of columns, or a (rows, columns) matrix where all are plain numbers.
    """

    origin: Origin
    lines: NDArray[np.int64]
    data: list[pa.Array] | NDArray[Any]

    @property
    def names(self) -> list[str]:
        return self.origin.names

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    @property
    def written(self) -> list[pa.Array]:
        """Each column as text, which for a text file is exactly what the file holds."""
        return [as_text(self.column(position)).fill_null("") for position in range(len(self.names))]

    def column(self, position: int) -> pa.Array:
        return self.data[position] if isinstance(self.data, list) else pa.array(self.data[:, position])

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> "Frame":
        data = [column[rows] for column in self.data] if isinstance(self.data, list) else self.data[rows]
        return Frame(self.origin, self.lines[rows], data)

    def take(self, rows: Indices) -> "Frame":
        data = [column.take(rows) for column in self.data] if isinstance(self.data, list) else self.data[rows]
        return Frame(self.origin, self.lines[rows], data)


def concatenate(frames: Sequence[Frame]) -> Frame:
    """Batches of one table as one frame."""
    if len(frames) == 1:
        return frames[0]
    columns = [pa.concat_arrays(parts) for parts in zip(*(frame.data for frame in frames), strict=True)]
    return Frame(frames[0].origin, np.concatenate([frame.lines for frame in frames]), columns)


def as_frame(X: Table, name: str = "X") -> Frame:
    """A pandas, Polars or Arrow frame, an array, a list of rows or a sparse matrix, with its types kept."""
    if isinstance(X, Frame):
        return X
    records = isinstance(X, list) and X and isinstance(X[0], dict)
    if records or type(X) is dict or (isinstance(X, np.ndarray) and X.dtype.names):
        X = pd.DataFrame(X)
    if hasattr(X, "iter_columns") and _POLARS_ONLY & set(map(str, X.dtypes)):
        columns = X.iter_columns()
        X = pd.DataFrame(
            {it.name: it.to_list() if str(it.dtype) in _POLARS_ONLY else it.to_pandas() for it in columns}
        )
    if isinstance(X, pd.DataFrame):
        # Small whole numbers are the positions that pandas gave. Years and wavelengths are names.
        named = not (X.columns.dtype.kind in "iu" and (X.columns < X.shape[1] + _DROPPED_COLUMNS).all())
        categorical = {at for at, it in enumerate(X.dtypes) if isinstance(it, pd.CategoricalDtype)}
        header = [str(label) for label in X.columns] if named else position_names(X.shape[1])
        origin = Origin(name, header, named=named, categorical=categorical)
        if all(isinstance(it, np.dtype) and it.kind == "f" for it in X.dtypes):
            return Frame(origin, np.arange(len(X)), X.to_numpy(np.float64))
        return Frame(origin, np.arange(len(X)), [to_arrow(column) for _, column in X.items()])
    if hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", (0, 0))) == 2:
        table = pa.table(X)
        origin = Origin(name, table.column_names, categorical=categorical_positions(table.schema))
        return Frame(origin, np.arange(len(table)), [to_arrow(column) for column in table.columns])
    matrix = _matrix(X, name)
    origin = Origin(name, position_names(matrix.shape[1]), named=False)
    if matrix.dtype.kind in "biuf":
        return Frame(origin, np.arange(len(matrix)), matrix.astype(np.float64, copy=False))
    if matrix.dtype == object and dict in set(map(type, matrix.flat)):
        raise TypeError(
            f"{name} holds a dict; each cell of the argument must be a string, a date or a number."
        )
    return Frame(origin, np.arange(len(matrix)), [to_arrow(column) for column in matrix.T])


def position_names(count: int) -> list[str]:
    """Names for columns that have none, as scikit-learn gives them."""
    return [f"x{position}" for position in range(count)]


def categorical_positions(schema: pa.Schema) -> set[int]:
    return {position for position, type_ in enumerate(schema.types) if pa.types.is_dictionary(type_)}


def _matrix(X: Table, name: str) -> NDArray[Any]:
    if hasattr(X, "toarray"):
        from widelimit.runtime.memory import require_memory

        require_memory(24 * np.prod(X.shape, dtype=float), f"Making {name} dense", "use fewer columns")
        X = X.toarray()
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64 if X.dtype.kind in "biuf" else object), np.nan)
    matrix = np.asarray(X)
    if matrix.dtype.kind == "U" and not isinstance(X, np.ndarray):  # NumPy would turn numbers into text.
        matrix = np.asarray(X, dtype=object)
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported; split {name} into real and imaginary parts.")
    if matrix.ndim != 2:
        raise ValueError(
            f"{name} must have rows and columns, and has shape {matrix.shape}. Reshape your data with "
            "reshape(-1, 1) if it is one column, or reshape(1, -1) if it is one row."
        )
    return matrix
