"""The rows of a text file or a worksheet, as lists of text with their line numbers."""

import codecs
import csv
import io
import warnings
from collections.abc import Iterable, Iterator
from typing import IO, Any

import charset_normalizer
import python_calamine as calamine

from widelimit.cli.reading.names import fold, listing, quote

Row = tuple[int, list[str]]
_ENCODING_SAMPLE = 2**22
# Left to choose among all encodings, the library takes Western European text for Central European.
_LIKELY_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LONGEST_CELL = 2**24
_VISIBLE = calamine.SheetVisibleEnum.Visible


def decode(file: IO[bytes], name: str, encoding: str | None) -> io.TextIOWrapper:
    """`file` as text, in the given encoding or the likeliest one."""
    if encoding is None:
        head = file.read(_ENCODING_SAMPLE) + file.readline(_ENCODING_SAMPLE)
        head += b"\0" * (len(head) % 2)  # A UTF-16 line end has two bytes.
        file.seek(0)
        # The library's scores are made for prose, and took UTF-8 with one minus sign for Windows text. So
        # let none of them rule out an encoding, and rank those that fit in our own order.
        fitting = charset_normalizer.from_bytes(
            head, cp_isolation=_LIKELY_ENCODINGS, threshold=100, preemptive_behaviour=False
        )
        encoding = min((match.encoding for match in fitting), key=_LIKELY_ENCODINGS.index, default="utf_8")
    try:
        utf_8 = codecs.lookup(encoding).name == "utf-8"
        return io.TextIOWrapper(file, "utf-8-sig" if utf_8 else encoding, newline="")
    except LookupError:
        raise ValueError(f"--encoding {quote(encoding)} is unknown; try utf-8, cp1252 or cp1251.") from None


def text_rows(lines: Iterable[str], name: str, separator: str, *, padded: bool = False) -> Iterator[Row]:
    """The rows that hold anything. With `padded`, spaces after a separator belong to no cell."""
    if separator == " ":
        lines, padded = (line.replace("\t", " ").strip() + "\n" for line in lines), True
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=True)
    line = 1
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{name}, line {line}: {error}. A cell that opens with a quotation mark must close with one."
        ) from None


def workbook_sheets(file: IO[bytes], name: str, sheet: str | None) -> dict[str, Iterator[Row]]:
    """The rows of the named sheet, or else of each visible sheet that holds anything, by title."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # About merged cells.
            book = calamine.CalamineWorkbook.from_filelike(file)
            sheets = [
                book.get_sheet_by_name(about.name)
                for about in book.sheets_metadata
                if about.typ == calamine.SheetTypeEnum.WorkSheet
                and (fold(about.name) == fold(sheet) if sheet else about.visible == _VISIBLE)
            ]
    except calamine.CalamineError as error:
        raise ValueError(f"{name} cannot be read as a workbook ({error}); save it as CSV.") from None
    if sheet and not sheets:
        raise ValueError(f"{name} has no sheet {quote(sheet)}; its sheets are {listing(book.sheet_names)}.")
    return {found.name: _sheet_rows(found) for found in sheets if found.height}


def _sheet_rows(sheet: calamine.CalamineSheet) -> Iterator[Row]:
    rows: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
    for line, values in enumerate(rows, 1):
        cells = [value if isinstance(value, str) else _cell_text(value) for value in values]
        if "".join(cells).strip():
            yield line, cells


def _cell_text(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, bool):
        return str(value).upper()
    return value.value if isinstance(value, calamine.CellError) else str(value)
