"""Any table file as frames, read a batch of rows at a time."""

import lzma
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Container, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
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
_SAMPLE_ROWS, _SAMPLE_CHARACTERS, _FOOTER_ROWS = 200, 200_000, 100
_DAMAGE = (OSError, EOFError, RuntimeError, pa.ArrowInvalid, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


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
    categories: Container[str] = ()
    has_header: bool | None = None


class OpenTable(Origin):
    """A file of any supported format whose header has been read. Its rows come from `batches`."""

    def __init__(self, name: str, file: IO[bytes], settings: Settings, expected: Expected) -> None:
        super().__init__(name, settings=settings, is_file=True)
        self.expected, self.has_header = expected, True
        self.reading = self._read(file)
        self.batches = chain(list(islice(self.reading, 1)), self.reading)  # The first one finds the header.

    def _read(self, file: IO[bytes]) -> Generator[Frame, None, None]:
        try:
            start = file.read(8)
            if re.match(rb"PAR1[^\s!-~]", start):
                yield from self._parquet(file)
            elif data := sources.unpacked(file, self.name, start):
                with sources.decode(data, self.settings.encoding) as text:
                    yield from self._text(text)
            else:
                yield from self._workbook(file)
        except UnicodeError:
            raise ValueError(
                f"{self.name} is not {self.settings.encoding or 'UTF-8'} text throughout; if it is text, "
                "give --encoding, such as cp1252 for Western European Windows."
            ) from None
        except _DAMAGE as error:
            cause = "".join(str(error).splitlines()[:1])
            raise ValueError(f"{self.name} is damaged or incomplete: {quote(cause)}.") from None

    def _parquet(self, file: IO[bytes]) -> Iterator[Frame]:
        from pyarrow import parquet

        # In nanoseconds, the default for Spark's timestamps, a date past 2262 would wrap round.
        stored = parquet.ParquetFile(
            file, pre_buffer=False, page_checksum_verification=True, coerce_int96_timestamp_unit="us"
        )
        self._name_columns(stored.schema_arrow.names)
        self.categorical, row = categorical_positions(stored.schema_arrow), 1
        for part in stored.iter_batches(self._batch_rows, use_threads=False):
            part.validate(full=True)
            yield Frame(self, row + np.arange(len(part)), [to_arrow(column) for column in part.columns])
            row += len(part)

    def _workbook(self, file: IO[bytes]) -> list[Frame]:
        """The one sheet that holds the wanted columns; sheets of notes and charts are passed over."""
        sheets = sources.workbook_sheets(file, self.name, self.settings.sheet) or {"": []}
        samples = {title: layout.as_words(rows[:_SAMPLE_ROWS]) for title, rows in sheets.items()}
        wanted = self.expected.names
        found = {title: rows and layout.find_header(rows, wanted)[1] for title, rows in samples.items()}
        titles = [title for title in found if found[title] == max(found.values())]
        if titles[1:]:
            raise ValueError(f"{self.name} has the sheets {listing(titles)}; choose one with --sheet.")
        if len(sheets) > 1:
            self.notes.append(f"Read the sheet {quote(titles[0])}.")
        return self._frames(self._without_footer(sheets[titles[0]][self._read_header(samples[titles[0]]) :]))

    def _text(self, text: TextIO) -> Iterator[Frame]:
        if text.encoding == "cp1252" and not self.settings.encoding:
            self.notes.append("Read as Western European Windows text; give --encoding if letters look odd.")
        head = [*islice(text, 5), *text.readlines(_SAMPLE_CHARACTERS)]
        head, lines = head[:_SAMPLE_ROWS], chain(head[_SAMPLE_ROWS:], text)
        if head and "\0" in head[0].rstrip("\0\r\n"):
            raise ValueError(f"{self.name} is no table: save it as CSV, xlsx or Parquet, or give --encoding.")
        given, wanted = self.settings.separator, self.expected.names
        self.separator = mark = SEPARATORS[given] if given else layout.find_separator(head, wanted)
        last = next((line for line in reversed(head) if mark in line), "")
        splitter = Splitter(self.name, mark, mark == " " or last.count(mark + " ") == last.count(mark) > 0)
        sample = list(splitter.rows(head, lines))
        held, ready = sample[self._read_header(sample) :], list[Frame]()
        # The last rows of each block wait for the next, since they may turn out to be a footer.
        while block := list(islice(lines, self._batch_rows)):
            if ready:
                yield concatenate(ready)
            line, columns = splitter.line, splitter.columns(block[:-_FOOTER_ROWS], self.header)
            if columns:
                ready = [*self._frames(held), Frame(self, np.arange(line, splitter.line), columns)]
                held = list(splitter.rows(block[-_FOOTER_ROWS:], lines))
            else:
                held += splitter.rows(block, lines)
                ready, held = self._frames(held[:-_FOOTER_ROWS]), held[-_FOOTER_ROWS:]
        if ready := ready + self._frames(self._without_footer(held)):
            yield concatenate(ready)

    def _name_columns(self, names: Sequence[str]) -> None:
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{self.name} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
        self.header = list(names)
        self._batch_rows = min(max(_BATCH_CELLS // (len(names) or 1), 10 * _FOOTER_ROWS), _MOST_BATCH_ROWS)

    def _read_header(self, sample: list[Row]) -> int:
        """Name the columns, and say how many of the first rows are no data."""
        if not sample:
            raise ValueError(f"{self.name} is empty.")
        start, found = layout.find_header(sample, self.expected.names)
        (line, names), given = sample[start], self.settings.header
        if start:
            self.notes.append(f"The table starts at {self.line_word} {line}; what is above it was skipped.")
        self.has_header = bool(found or self._is_header(line, names)) if given is None else given
        body = sample[start + self.has_header :]
        self._usual_width = width = layout.usual_width(body or [(line, names)])
        if not self.has_header:
            numbered = [str(position + 1) for position in range(width)]
            names = list(next((order for order in self.expected.orders if len(order) == width), numbered))
        elif body and layout.holds_units(body, self.expected.categories):
            line, units = body.pop(0)
            units = list(filter(str.strip, units))
            self.notes.append(f"Skipped {self.line_word} {line} ({listing(units)}) as part of the header.")
        commented = self.separator == " " and names[0] == "#" and len(names) == width + 1  # As NumPy does.
        self._name_columns(names[1:] if commented else names)
        return len(sample) - len(body)

    def _is_header(self, line: int, row: list[str]) -> bool:
        """Whether the first row names the columns, when no wanted name that is a word stands in it."""
        if self.expected.has_header is not None:
            return self.expected.has_header
        cells, wanted = [cell.strip() for cell in row if cell.strip()], set(self.expected.names)
        if all(map(layout.is_number, cells)):
            # Years or pandas' 0, 1, 2 make a header of numbers; these rise from left to right.
            rising = all(map(str.isdecimal, cells)) and all(int(a) < int(b) for a, b in pairwise(cells))
            if not (rising and wanted <= set(cells)):
                return False
        elif not all(name.isdecimal() and int(name) <= len(row) for name in wanted):
            return True
        raise ValueError(
            f"{self.name}, {self.line_word} {line}: this could be the header or the first row of data; "
            "give --header, or --no-header to call the columns 1, 2, 3 and so on."
        )

    def _without_footer(self, rows: list[Row]) -> list[Row]:
        last = layout.as_words(rows[-_FOOTER_ROWS:])
        if length := layout.footer_length(last, len(self.header), self.expected.categories):
            line, cells = last[-length]
            label = quote(next(filter(str.strip, cells)))
            self.notes.append(f"Skipped totals or notes from {self.line_word} {line} ({label}) to the end.")
        return rows[: len(rows) - length]

    def _frames(self, rows: list[Row]) -> list[Frame]:
        """The rows as one frame, or none if none of them is data."""
        rows = [row for row in rows if layout.is_data(row[1], self.header, self.has_header)]
        width = len(self.header)
        evened = (cells if len(cells) == width else self._evened(line, cells) for line, cells in rows)
        columns = list(map(from_objects, zip(*evened, strict=True)))
        return [Frame(self, np.array([line for line, _ in rows]), columns)] if rows else []

    def _evened(self, line: int, cells: list[str]) -> list[str]:
        """The row at the header's width, if it differs just by a separator that ends the rows or header."""
        width, surplus = len(self.header), cells[len(self.header) :] + self.header[len(cells) :]
        if len(cells) != self._usual_width or "".join(surplus).strip():
            remedy = "quote cells that hold the separator" if len(cells) > width else "complete or remove it"
            remedy += ", or name the column of row names" * (len(cells) == self._usual_width == width + 1)
            sizes = f"the row has {counted(len(cells), 'cell')} and the table has {counted(width, 'column')}"
            raise ValueError(f"{self.name}, line {line}: {sizes}; {remedy}.")
        return (cells + [""] * len(surplus))[:width]


@contextmanager
def open_table(path: Path, settings: Settings, expected: Expected) -> Iterator[OpenTable]:
    """Open a table, whose first bytes tell its format. "-" is standard input."""
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if str(path) == "-" or not file.seekable():
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        table = OpenTable("standard input" if str(path) == "-" else str(path), file, settings, expected)
        stack.callback(table.reading.close)
        yield table
