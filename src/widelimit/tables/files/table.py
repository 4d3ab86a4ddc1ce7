"""Any table file as frames, read a batch of rows at a time."""

import lzma
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, TextIO

import numpy as np
import pyarrow as pa

from widelimit.tables.arrow import from_objects, to_arrow
from widelimit.tables.files import layout, sources
from widelimit.tables.files.sources import Row, Splitter
from widelimit.tables.frame import Frame, Origin, categorical_positions, concatenate
from widelimit.tables.names import counted, listing, quote
from widelimit.tables.settings import MAX_COLUMNS, SEPARATORS, Settings

_BATCH_CELLS, _MOST_BATCH_ROWS = 2**19, 2**15
_FOOTER_ROWS = 100
_DAMAGE = (OSError, EOFError, RuntimeError, pa.ArrowInvalid, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


@dataclass
class OpenTable(Origin):
    """A file whose header has been read. Its rows come from `batches`."""

    has_header: bool = True
    batches: Iterator[Frame] = field(default_factory=lambda: iter(()))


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
def open_table(path: Path, settings: Settings, expected: Expected) -> Iterator[OpenTable]:
    """Open a table of any supported format, which its first bytes tell. "-" is standard input."""
    table = OpenTable("standard input" if str(path) == "-" else str(path), settings=settings, is_file=True)
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if str(path) == "-" or not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        batches = stack.enter_context(closing(_batches(table, file, expected, path.suffix.lower())))
        table.batches = chain(list(islice(batches, 1)), batches)
        yield table


def _batches(
    table: OpenTable, file: IO[bytes], expected: Expected, suffix: str
) -> Generator[Frame, None, None]:
    """The table's rows. The header is known once the first batch has been asked for."""
    try:
        start = file.read(8)
        if start.startswith(b"PAR1") and suffix not in (".csv", ".tsv", ".txt"):
            yield from _parquet_batches(table, file)
        elif data := sources.unpacked(file, table.name, start):
            with sources.decode(data, table.settings.encoding) as text:
                yield from _text_batches(table, text, expected)
        else:
            yield from _sheet_batches(table, file, expected)
    except UnicodeError:
        raise ValueError(
            f"{table.name} is not {table.settings.encoding or 'UTF-8'} text throughout; if it is text, give "
            "--encoding, such as cp1252 for Western European Windows."
        ) from None
    except _DAMAGE as error:
        cause = "".join(str(error).splitlines()[:1])
        raise ValueError(f"{table.name} is damaged or incomplete: {quote(cause)}.") from None


def _parquet_batches(table: OpenTable, file: IO[bytes]) -> Iterator[Frame]:
    from pyarrow import parquet

    # In nanoseconds, the default for Spark's timestamps, a date past 2262 would wrap round.
    stored = parquet.ParquetFile(
        file, pre_buffer=False, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
    )
    table.header, table.categorical = stored.schema_arrow.names, categorical_positions(stored.schema_arrow)
    row = 1
    for part in stored.iter_batches(_batch_rows(table), use_threads=False):
        part.validate(full=True)
        yield Frame(table, row + np.arange(len(part)), [to_arrow(column) for column in part.columns])
        row += len(part)


def _sheet_batches(table: OpenTable, file: IO[bytes], expected: Expected) -> Iterator[Frame]:
    """The one sheet that holds the wanted columns; sheets of notes and charts are passed over."""
    sheets = sources.workbook_sheets(file, table.name, table.settings.sheet) or {"": []}
    samples = {title: layout.as_words(rows[: layout.SAMPLE_ROWS]) for title, rows in sheets.items()}
    found = {title: rows and layout.find_header(rows, expected.names)[1] for title, rows in samples.items()}
    title, *rivals = (title for title in found if found[title] == max(found.values()))
    if rivals:
        raise ValueError(f"{table.name} has the sheets {listing([title, *rivals])}; choose one with --sheet.")
    if len(sheets) > 1:
        table.notes.append(f"Read the sheet {quote(title)}.")
    start = _read_header(table, samples[title], expected)
    rows = [row for row in sheets[title][start:] if layout.is_data(row[1], table.header)]
    _batch_rows(table)  # A sheet is one batch, but has the same limit on its width.
    if rows := _without_footer(table, rows, expected):
        lines, cells = zip(*rows, strict=True)
        yield Frame(table, np.array(lines), [from_objects(column) for column in zip(*cells, strict=True)])


def _text_batches(table: OpenTable, text: TextIO, expected: Expected) -> Iterator[Frame]:
    if text.encoding == "cp1252" and not table.settings.encoding:
        table.notes.append("Read as Western European Windows text; if letters look wrong, give --encoding.")
    head = layout.sample(text)
    if head and "\0" in head[0].rstrip("\0\r\n"):
        raise ValueError(f"{table.name} is not a table: save it as CSV, xlsx or Parquet, or give --encoding.")
    chosen = table.settings.separator
    table.separator = mark = SEPARATORS[chosen] if chosen else layout.find_separator(head, expected.names)
    last = next((line for line in reversed(head) if mark in line), "")
    splitter = Splitter(table.name, mark, padded=last.count(mark + " ") == last.count(mark) > 0)
    sample = list(splitter.rows(head, text))
    held = sample[_read_header(table, sample, expected) :]
    usual, size = layout.usual_width(held or sample), _batch_rows(table)
    ready: list[Frame] = []
    # The last rows of each block wait for the next, since they may turn out to be a footer.
    while block := list(islice(text, size)):
        if ready:
            yield concatenate(ready)
        line, columns = splitter.line, splitter.columns(block[:-_FOOTER_ROWS], table.header)
        if columns:
            ready = [*_frames(table, held, usual), Frame(table, np.arange(line, splitter.line), columns)]
            held = list(splitter.rows(block[-_FOOTER_ROWS:], text))
        else:
            held += splitter.rows(block, text)
            ready, held = _frames(table, held[:-_FOOTER_ROWS], usual), held[-_FOOTER_ROWS:]
    if ready := ready + _frames(table, _without_footer(table, held, expected), usual):
        yield concatenate(ready)


def _read_header(table: OpenTable, sample: list[Row], expected: Expected) -> int:
    """Name the table's columns, and say how many of the first rows are no data."""
    if not sample:
        raise ValueError(f"{table.name} is empty.")
    start, found = layout.find_header(sample, expected.names)
    line, cells = sample[start]
    if start:
        table.notes.append(f"The table starts at {table.line_word} {line}; what is above it was skipped.")
    given = table.settings.header
    table.has_header = bool(found or _is_header(table, sample[start], expected)) if given is None else given
    start += table.has_header
    width = layout.usual_width(sample[start:] or [(line, cells)])
    if not table.has_header:
        numbered = [str(position + 1) for position in range(width)]
        table.header = list(next((order for order in expected.orders if len(order) == width), numbered))
        return start
    commented = table.separator == " " and cells[0] == "#" and len(cells) == width + 1  # As NumPy writes it.
    table.header = cells[1:] if commented else cells
    if sample[start:] and layout.holds_units(sample[start:], expected.categories):
        units = listing([cell for cell in sample[start][1] if cell.strip()])
        table.notes.append(f"Skipped {table.line_word} {sample[start][0]} ({units}) as part of the header.")
        start += 1
    return start


def _is_header(table: OpenTable, row: Row, expected: Expected) -> bool:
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


def _batch_rows(table: OpenTable) -> int:
    if (width := len(table.header)) > MAX_COLUMNS:
        raise ValueError(f"{table.name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    return int(np.clip(_BATCH_CELLS // max(width, 1), 10 * _FOOTER_ROWS, _MOST_BATCH_ROWS))


def _without_footer(table: OpenTable, rows: list[Row], expected: Expected) -> list[Row]:
    last = rows[-_FOOTER_ROWS:] if table.separator else layout.as_words(rows[-_FOOTER_ROWS:])
    if length := layout.footer_length(last, len(table.header), expected.categories):
        line, cells = last[-length]
        label = quote(next(cell for cell in cells if cell.strip()))
        table.notes.append(f"Skipped totals or notes from {table.line_word} {line} ({label}) to the end.")
    return rows[: len(rows) - length]


def _frames(table: OpenTable, rows: list[Row], usual: int) -> list[Frame]:
    """The rows of a text file as one frame, or none if none of them is data."""
    width = len(table.header)
    rows = [row for row in rows if layout.is_data(row[1], table.header)]
    evened = (row[1] if len(row[1]) == width else _evened(table, row, usual) for row in rows)
    cells, starts = pa.array(list(chain.from_iterable(evened)), pa.string()), np.arange(len(rows)) * width
    lines = np.array([line for line, _ in rows], np.int64)
    return [Frame(table, lines, [cells.take(starts + column) for column in range(width)])] if rows else []


def _evened(table: OpenTable, row: Row, usual: int) -> list[str]:
    """The row at the header's width, if all that differs is a separator that ends every row or the header."""
    (line, cells), width = row, len(table.header)
    surplus = cells[width:] + table.header[len(cells) :]
    if len(cells) != usual or "".join(surplus).strip():
        remedy = "quote cells that hold the separator" if len(cells) > width else "complete or remove it"
        remedy += ", or name the column of row names" * (len(cells) == usual == width + 1)
        raise ValueError(
            f"{table.name}, line {line}: the row has {counted(len(cells), 'cell')} and the table has "
            f"{counted(width, 'column')}; {remedy}."
        )
    return (cells + [""] * len(surplus))[:width]
