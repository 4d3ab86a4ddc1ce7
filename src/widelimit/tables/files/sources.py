"""The cells of a text file, a worksheet or a Parquet file, as libraries give them."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, chain
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import python_calamine as calamine

from widelimit.tables.arrow import mask
from widelimit.tables.names import fold, listing, quote

Row = tuple[int, list[Any]]
_ENCODING_SAMPLE = 2**22
# Left to choose among all encodings, the library takes Western European text for Central European.
_LIKELY_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_LONGEST_CELL = 2**24
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


def unpacked(file: IO[bytes], name: str, start: bytes) -> IO[bytes] | None:
    """The bytes of a text file that begins with `start`, decompressed if need be; `None` for a workbook."""
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        members = [it for it in archive.namelist() if not (it.endswith("/") or it.startswith("__MACOSX"))]
        if len(members) == 1:
            return archive.open(members[0])
        if not any(it.endswith((".xml", ".rels")) for it in members):
            raise ValueError(f"{name} is a compressed folder of {listing(members)}; unpack the one to read.")
    file.seek(0)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return None
    return next((opened(file) for mark, opened in _DECOMPRESSORS.items() if start.startswith(mark)), file)


def decode(file: Any, encoding: str | None) -> io.TextIOWrapper:
    """`file` as text, in the given encoding or the likeliest one."""
    buffered = io.BufferedReader(file, _ENCODING_SAMPLE)
    detect = partial(chardet.detect, max_bytes=_ENCODING_SAMPLE, include_encodings=_LIKELY_ENCODINGS)
    encoding = encoding or detect(buffered.peek())["encoding"] or "utf-8"
    try:
        name = codecs.lookup(encoding).name
        return io.TextIOWrapper(buffered, "utf-8-sig" if name in ("ascii", "utf-8") else name, newline="")
    except LookupError:
        raise ValueError(f"--encoding {quote(encoding)} is unknown; try utf-8, cp1252 or cp1251.") from None


class Splitter:
    """Cuts blocks of lines into cells. `line` is the number of the next; a quoted cell may draw on `rest`."""

    def __init__(self, name: str, separator: str, *, padded: bool, line: int = 1) -> None:
        self.name, self.separator, self.padded, self.line = name, separator, padded or separator == " ", line

    def rows(self, block: list[str], rest: Iterator[str] | tuple[()] = ()) -> Iterator[Row]:
        """The rows that hold anything. If `padded`, spaces after a separator belong to no cell."""
        lines: Iterator[str] = chain(block, rest)
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(_LONGEST_CELL)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True)
        first = self.line
        try:
            while reader.line_num < len(block):
                cells = next(reader)
                if cells and (cells[0].strip() or "".join(cells).strip()):
                    yield self.line, cells
                self.line = first + reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{self.name}, line {self.line}: {error}. A cell that opens with a quotation mark must close "
                "with one."
            ) from None

    def columns(self, block: list[str], header: list[str]) -> list[pa.Array] | None:
        """The block's columns, several times as fast, if each of its lines is a full row of data."""
        data, names = "".join(block).encode(), list(map(str, range(len(header))))
        if self.padded or not block or data.count(b'"') % 2:
            return None
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        blanks = (mask(pc.equal(pc.utf8_trim_whitespace(column), "")) for column in columns)
        has_blank_row = all(rows.any() for rows in accumulate(blanks, np.logical_and))
        if len(table) != len(block) or has_blank_row or pc.equal(columns[-1], header[-1]).true_count:
            return None
        self.line += len(block)
        return columns


def workbook_sheets(file: IO[bytes], name: str, sheet: str | None) -> dict[str, list[Row]]:
    """The rows of the named sheet, or else of each visible sheet that holds anything, by title."""
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        grids = [it for it in book.sheets_metadata if it.typ == calamine.SheetTypeEnum.WorkSheet]
        visible = [it for it in grids if it.visible == calamine.SheetVisibleEnum.Visible]
        chosen = [it for it in grids if fold(it.name) == fold(sheet)] if sheet else visible
        sheets = {it.name: _sheet_rows(book, it.name) for it in chosen}
    except calamine.CalamineError as error:
        raise ValueError(f"{name} cannot be read as a workbook ({error}); save it as CSV.") from None
    if sheet and not sheets:
        raise ValueError(f"{name} has no sheet {quote(sheet)}; its sheets are {listing(book.sheet_names)}.")
    return {title: rows for title, rows in sheets.items() if rows}


def _sheet_rows(book: calamine.CalamineWorkbook, title: str) -> list[Row]:
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:
        sheet, merged = book.get_sheet_by_name(title, load_merged_cells=False), []
    (above, beside), grid = sheet.start or (0, 0), sheet.to_python(preserve_errors=True, empty_as_none=True)
    rows: dict[int, list[Any]] = {
        line: [cell.value if type(cell) is calamine.CellError else cell for cell in cells]
        for line, cells in enumerate(grid, above)
        if any(cell is not None and str(cell).strip() for cell in cells)
    }
    for (top, left), (bottom, right) in merged:
        if top in rows and 0 <= left - beside < sheet.width:
            for cells in filter(None, map(rows.get, range(top, min(bottom + 1, above + len(grid))))):
                # Across, only in rows of data: a title or a header that spans columns names just one.
                span = range(left - beside, min(right - beside + 1, len(cells)))
                for at in span if float in map(type, cells) else span[:1]:
                    cells[at] = rows[top][left - beside]
    return [(line + 1, cells) for line, cells in rows.items()]
