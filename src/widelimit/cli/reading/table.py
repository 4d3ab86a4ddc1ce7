"""Any table file as named columns of text, read a batch of rows at a time."""

import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from widelimit.cli.reading import layout, sources
from widelimit.cli.reading.names import column_key, counted, listing, quote, suggestion, tidy
from widelimit.cli.reading.settings import MAX_COLUMNS, SEPARATORS, Settings
from widelimit.cli.reading.sources import Row

_BATCH_CELLS, _MOST_BATCH_ROWS = 2**18, 2**13
_FOOTER_ROWS = 100
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows: the line on which each starts, and each column's cells exactly as written."""

    lines: NDArray[np.int64]
    columns: list[pa.Array]

    def __len__(self) -> int:
        return len(self.lines)

    def take(self, rows: NDArray[np.intp]) -> "Batch":
        return Batch(self.lines[rows], [column.take(rows) for column in self.columns])


@dataclass
class Table:
    """An open file. `separator` is `None` for workbooks and Parquet, which store numbers as numbers."""

    name: str
    settings: Settings
    separator: str | None = None
    header: list[str] = field(default_factory=list)
    has_header: bool = True
    batches: Iterator[Batch] = field(default_factory=lambda: iter(()))
    notes: list[str] = field(default_factory=list)

    @property
    def line_word(self) -> str:
        return "line" if self.separator else "row"

    @cached_property
    def names(self) -> list[str]:
        return [tidy(name) for name in self.header]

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


@dataclass(frozen=True)
class Expected:
    """What the caller knows of a table before it is opened.

    Attributes:
        names: Columns to look for, which mark the header.
        orders: Lists of names for a file that has no header; the one of the right length is used.
        categories: Folded words that are data, even if they look like the label of a row of totals.
        has_header: Whether the model's training file had a header, if there is a model.
    """

    names: Sequence[str]
    orders: Sequence[Sequence[str]] = ()
    categories: Collection[str] = ()
    has_header: bool | None = None


@contextmanager
def open_table(path: Path, settings: Settings, expected: Expected) -> Iterator[Table]:
    """Open a table of any supported format, which its first bytes tell. "-" is standard input."""
    table = Table("standard input" if str(path) == "-" else str(path), settings)
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if str(path) == "-" or not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        mark = file.read(4)
        file.seek(0)
        try:
            if mark == b"PAR1" and (path.suffix.lower() not in (".csv", ".tsv", ".txt")):
                _read_parquet(table, file)
            elif mark in _WORKBOOK_MARKS:
                _read_rows(table, _sheet_rows(table, file, expected), expected)
            else:
                _read_rows(table, _text_rows(table, file, expected), expected)
            yield table
        except UnicodeError:
            raise ValueError(
                f"{table.name} is not {settings.encoding or 'UTF-8'} text throughout; if it is text, give "
                "--encoding, such as cp1252 for Western European Windows."
            ) from None


def _text_rows(table: Table, file: IO[bytes], expected: Expected) -> Iterator[Row]:
    text = sources.decode(file, table.name, table.settings.encoding)
    if text.encoding == "cp1252" and not table.settings.encoding:
        table.notes.append("Read as Western European Windows text; if letters look wrong, give --encoding.")
    head = layout.sample(text, len)
    if head and "\0" in head[0].rstrip("\0\r\n"):
        raise ValueError(f"{table.name} is not a table: save it as CSV, xlsx or Parquet, or give --encoding.")
    chosen = table.settings.separator
    table.separator = mark = SEPARATORS[chosen] if chosen else layout.find_separator(head, expected.names)
    last = next((line for line in reversed(head) if mark in line), "")
    padded = last.count(mark + " ") == last.count(mark) > 0
    return sources.text_rows(chain(head, text), table.name, mark, padded=padded)


def _sheet_rows(table: Table, file: IO[bytes], expected: Expected) -> Iterator[Row]:
    """The one sheet that holds the wanted columns; sheets of notes and charts are passed over."""
    sheets = sources.workbook_sheets(file, table.name, table.settings.sheet)
    samples = {title: sample for title, rows in sheets.items() if (sample := layout.sample_rows(rows))}
    if not samples:
        return iter(())
    found = {title: layout.find_header(sample, expected.names)[1] for title, sample in samples.items()}
    title, *rivals = (title for title in found if found[title] == max(found.values()))
    if rivals:
        raise ValueError(f"{table.name} has the sheets {listing([title, *rivals])}; choose one with --sheet.")
    if len(samples) > 1:
        table.notes.append(f"Read the sheet {quote(title)}.")
    return chain(samples[title], sheets[title])


def _read_parquet(table: Table, file: IO[bytes]) -> None:
    from pyarrow import parquet

    def as_text(column: pa.Array) -> pa.Array:
        try:
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:  # Lists, records and raw bytes have no text form in Arrow.
            return pa.array(["" if value is None else str(value) for value in column.to_pylist()])

    def batches() -> Iterator[Batch]:
        done = 0
        for part in stored.iter_batches(_batch_rows(table), use_threads=False):
            yield Batch(done + 1 + np.arange(len(part)), [as_text(column) for column in part.columns])
            done += len(part)

    try:
        stored = parquet.ParquetFile(file, pre_buffer=False)
    except (pa.ArrowException, OSError):
        raise ValueError(f"{table.name} is a damaged or incomplete Parquet file.") from None
    table.header, table.batches = stored.schema_arrow.names, batches()
    _check_width(table, len(table.header))


def _read_rows(table: Table, rows: Iterator[Row], expected: Expected) -> None:
    sample = layout.sample_rows(rows)
    if not sample:
        raise ValueError(f"{table.name} is empty.")
    start, found = layout.find_header(sample, expected.names)
    line, cells = sample[start]
    _check_width(table, len(cells))
    if start:
        table.notes.append(f"The table starts at {table.line_word} {line}; what is above it was skipped.")
    given = table.settings.header
    table.has_header = bool(found or _is_header(table, sample[start], expected)) if given is None else given
    data = sample[start + table.has_header :]
    width = layout.usual_width(data) if data else len(cells)
    if not table.has_header:
        numbered = [str(position + 1) for position in range(width)]
        table.header = list(next((order for order in expected.orders if len(order) == width), numbered))
    elif table.separator == " " and cells[0] == "#" and len(cells) == width + 1:
        table.header = cells[1:]
    else:
        table.header = cells
    table.batches = _batches(table, chain(data, rows), width, expected.categories)


def _is_header(table: Table, row: Row, expected: Expected) -> bool:
    """Whether the first row names the columns, when no wanted name that is a word stands in it."""
    line, cells = row[0], [cell.strip() for cell in row[1] if cell.strip()]
    named = set(expected.names) <= set(cells)
    if expected.has_header is not None:
        return expected.has_header
    if all(map(layout.is_number, cells)):
        # Years or pandas' 0, 1, 2 make a header of numbers; these rise from left to right.
        rising = all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))
        if not (rising and named):
            return False
    elif not all(name.isdecimal() and int(name) <= len(row[1]) for name in expected.names):
        return True
    raise ValueError(
        f"{table.name}, {table.line_word} {line}: this could be the header or the first row of data; "
        "give --header, or --no-header to call the columns 1, 2, 3 and so on."
    )


def _check_width(table: Table, width: int) -> None:
    if width > MAX_COLUMNS:
        raise ValueError(f"{table.name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _batch_rows(table: Table) -> int:
    return int(np.clip(_BATCH_CELLS // max(len(table.header), 1), 4 * _FOOTER_ROWS, _MOST_BATCH_ROWS))


def _batches(table: Table, rows: Iterator[Row], usual: int, categories: Collection[str]) -> Iterator[Batch]:
    """The last rows of each batch wait for the next, since they may turn out to be a footer."""
    size, width = _batch_rows(table), len(table.header)
    block = list(islice(rows, size + _FOOTER_ROWS))
    while more := list(islice(rows, size)):
        yield _columns(table, block[:-_FOOTER_ROWS], usual)
        block = block[-_FOOTER_ROWS:] + more
    if footer := layout.footer_length(block[-_FOOTER_ROWS:], width, categories):
        line, cells = block[-footer]
        label = quote(next(cell for cell in cells if cell.strip()))
        table.notes.append(f"Skipped totals or notes from {table.line_word} {line} ({label}) to the end.")
        del block[-footer:]
    if block:
        yield _columns(table, block, usual)


def _columns(table: Table, block: list[Row], usual: int) -> Batch:
    width = len(table.header)
    lines, rows = zip(*block, strict=True)
    if set(map(len, rows)) != {width}:
        block = [
            (line, cells) for line, cells in block if len(cells) == width or cells[0][:2] not in ("#", "# ")
        ]
        lines, rows = tuple(line for line, _ in block), tuple(_evened(table, row, usual) for row in block)
    cells = pa.array(list(chain.from_iterable(rows)), pa.string())
    starts = np.arange(len(rows)) * width
    return Batch(np.array(lines, np.int64), [cells.take(starts + column) for column in range(width)])


def _evened(table: Table, row: Row, usual: int) -> list[str]:
    """The row at the header's width, if all that differs is a separator that ends every row or the header."""
    (line, cells), width = row, len(table.header)
    surplus = cells[width:] + table.header[len(cells) :]
    if len(cells) not in (width, usual) or "".join(surplus).strip():
        remedy = "quote cells that hold the separator" if len(cells) > width else "complete or remove it"
        raise ValueError(
            f"{table.name}, line {line}: the row has {counted(len(cells), 'cell')} and the table has "
            f"{counted(width, 'column')}; {remedy}."
        )
    return (cells + [""] * len(surplus))[:width]
