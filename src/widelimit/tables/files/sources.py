"""The cells of a text file or a worksheet, as libraries give them."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, Any

import chardet
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import python_calamine as calamine

from widelimit.tables.arrow import matching
from widelimit.tables.names import fold, listing, quote

Row = tuple[int, list[Any]]
_ENCODING_SAMPLE, _LONGEST_CELL = 2**22, 2**24
# Left to choose among all encodings, the library takes Western European text for Central European.
_LIKELY_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_DECOMPRESSORS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
_MERGED_DOWN_IN_ODS = re.compile(rb'<table:table-cell[^>]*rows-spanned="(?![01]")[^>]*')


def unpacked(file: IO[bytes], name: str, start: bytes) -> IO[bytes] | None:
    """The bytes of a text file that begins with `start`, decompressed if need be; `None` for a workbook."""
    if start.startswith(b"PK\x03\x04") and zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        members = [it for it in archive.namelist() if not (it.endswith("/") or it.startswith("__MACOSX"))]
        if len(members) == 1:
            return archive.open(members[0])
        if not any(it.endswith((".xml", ".rels")) for it in members):
            raise ValueError(f"{name} is a compressed folder of {listing(members)}; unpack the one to read.")
        if "content.xml" in members and _merges_data(archive.read("content.xml")):
            raise ValueError(f"{name} has merged cells, which cannot be read from ods; save it as xlsx.")
    file.seek(0)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return None
    return next((opened(file) for mark, opened in _DECOMPRESSORS.items() if re.match(mark, start)), file)


def _merges_data(ods: bytes) -> bool:
    """Whether cells are merged down, other than in a title above all numbers. calamine gives gaps there."""
    first_number = ods.rfind(b"<table:table-row", 0, ods.find(b'value-type="float"'))
    return any(
        cell.start() > first_number or not re.search(rb'columns-spanned="(?![01]")', cell[0])
        for cell in _MERGED_DOWN_IN_ODS.finditer(ods)
    )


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


@dataclass
class Splitter:
    """Cuts blocks of lines into cells. `line` is the next one's number; `padded` drops leading spaces."""

    name: str
    separator: str
    padded: bool
    line: int = 1

    def rows(self, block: list[str], rest: Iterable[str] = ()) -> Iterator[Row]:
        """The rows that hold anything. A quoted cell may go on in `rest`."""
        lines: Iterator[str] = chain(block, rest)
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        csv.field_size_limit(_LONGEST_CELL)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True)
        first = self.line
        try:
            while reader.line_num < len(block):
                cells = next(reader)
                if any(map(str.strip, cells)):
                    yield self.line, cells
                self.line = first + reader.line_num
        except csv.Error as error:
            remedy = "A cell that opens with a quotation mark must close with one"
            raise ValueError(f"{self.name}, line {self.line}: {error}. {remedy}.") from None

    def columns(self, block: list[str], header: list[str]) -> list[pa.Array] | None:
        """The block's columns, several times as fast, if each of its lines is a full row of data."""
        data, names = "".join(block).encode(), list(map(str, range(len(header))))
        blank = matching(pa.array(block, pa.string()), rf'[\s\pZ"{self.separator}]*')
        if self.padded or blank.any() or data.count(b'"') % 2:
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
        if len(table) != len(block) or pc.any(pc.equal(table.columns[-1], header[-1])).as_py():
            return None
        self.line += len(block)
        return [column.combine_chunks() for column in table.columns]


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
                # Fill across only in rows with other numbers, since a heading that spans columns is one cell.
                span = range(left - beside, min(right - beside + 1, len(cells)))
                others = cells[: span.start] + cells[span.stop :]
                for at in span if {int, float} & set(map(type, others)) else span[:1]:
                    cells[at] = rows[top][left - beside]
    return [(line + 1, cells) for line, cells in rows.items()]
