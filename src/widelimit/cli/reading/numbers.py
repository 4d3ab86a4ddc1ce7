"""Numbers as people write them: either decimal mark, grouped thousands, currencies, percent and units."""

import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.cli.reading.cells import Cells, Mask, mask, matching
from widelimit.cli.reading.names import quote
from widelimit.runtime.arrays import Floats

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_CODES = ("USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD")
_CURRENCY = "|".join([r"[A-Z]{0,2}\p{Sc}", *_CODES])
_DECORATED = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<currency>(?:{_CURRENCY})?) *(?P<inner>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?{_EXPONENT})(?P<trailing>-?) ?"
    r"(?P<unit>(?:[%°\p{Sc}\p{L}][\p{L}/°.²³]{0,7}[23]?)?)(?P<close>\)?)$"
)
_LARGEST = float(np.finfo(np.float32).max)
# Past this many different values, a column that is partly numbers is no list of categories.
_FEW_VALUES = 20


def _style(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})+|(?:[ ']\d{{3}})+)"
    grouped += rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"  # As in India: 12,34,567.
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}"


class Split(NamedTuple):
    """Signed digits, the currency or unit beside them, and which cells are valid with each decimal mark."""

    digits: pa.Array
    units: pa.Array | None
    point: Mask
    comma: Mask

    @property
    def valid(self) -> Mask:
        return self.point | self.comma

    @property
    def marks(self) -> set[str]:
        """The decimal marks of the cells that can be read in one way only."""
        return {mark for mark, only in ((".", ~self.comma), (",", ~self.point)) if (only & self.valid).any()}

    def unit_counts(self) -> Counter[str]:
        if self.units is None:
            return Counter({"": int(self.valid.sum())})
        counts = pc.value_counts(self.units.filter(self.valid)).to_pylist()
        return Counter({entry["values"]: entry["counts"] for entry in counts})


def split(text: pa.Array) -> Split:
    """Take every cell apart. A cell that is no number is valid with neither mark."""
    digits, units = text, None
    if matching(text, rf"[-+]?[\d.,]+{_EXPONENT}").sum() < len(text) - text.null_count:
        text = pc.replace_substring_regex(text, r"\p{Zs}", " ")
        text = pc.replace_substring(pc.replace_substring(text, "−", "-"), "’", "'")
        found = pc.extract_regex(text, _DECORATED)
        part = dict(zip(found.type.names, found.flatten(), strict=True))
        signs = _join(*(part[name] for name in ("open", "sign", "inner", "trailing", "close")))
        sign = pc.if_else(matching(signs, r"-|\(\)"), "-", pc.if_else(matching(signs, r"\+?"), "", "?"))
        digits, units = _join(sign, part["digits"]), _join(part["currency"], part["unit"])
    return Split(digits, units, matching(digits, _style(".", ",")), matching(digits, _style(",", ".")))


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def looks_numeric(cells: Cells) -> bool:
    """Whether the column is one of numbers, so that a word in it is a mistake rather than a category."""
    parts = split(cells.text)
    units, filled = parts.unit_counts(), cells.filled.sum()
    endings = [count for unit, count in units.most_common() if unit and not _is_currency(unit)]
    # One ending is a unit, but 1st, 2nd and 3rd, or 4A and 4B, are labels.
    labels = sum(endings) if 10 * sum(endings[1:]) > sum(endings) else 0
    if 2 * (units.total() - labels) > filled:
        return True
    numbers, words = (len(pc.unique(cells.text.filter(which))) for which in (parts.valid, ~parts.valid))
    return numbers > max(words, _FEW_VALUES)


def usual_unit(cells: Cells) -> str:
    """The unit or percent sign of most cells, or else the currency of any."""
    units = [unit for unit, _ in split(cells.text).unit_counts().most_common()] or [""]
    return units[0] or next(filter(_is_currency, units), "")


def _is_currency(unit: str) -> bool:
    return unit in _CODES or any(unicodedata.category(letter) == "Sc" for letter in unit)


class NumberReader:
    """Reads the columns of one file, and remembers which decimal mark each has shown."""

    def __init__(self) -> None:
        self._marks: dict[int, str] = {}
        self._file_marks: set[str] | None = None

    def read(self, cells: Cells, unit: str, remedy: str = "") -> Floats:
        """The column's values, with NaN where one is missing. `remedy` ends the error for a stray word."""
        parts = split(cells.text)
        cells.refuse(cells.filled & ~parts.valid, f"is not a number; correct or empty the cell{remedy}.")
        digits = parts.digits
        mark = self._decimal_mark(cells, parts)
        for grouping in ("," if mark == "." else ".") + ("" if parts.units is None else " '"):
            digits = pc.replace_substring(digits, grouping, "")
        digits = digits if mark == "." else pc.replace_substring(digits, ",", ".")
        values = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
        cells.refuse(np.abs(values) > _LARGEST, "is too large; rescale the column.")
        return _in_units(cells, parts, values, unit, remedy)

    def _decimal_mark(self, cells: Cells, parts: Split) -> str:
        shown = parts.marks | set(self._marks.get(cells.position, ""))
        if len(shown) > 1:
            mark = self._marks.get(cells.position, "." if parts.point.sum() >= parts.comma.sum() else ",")
            odd = cells.filled & ~(parts.point if mark == "." else parts.comma)
            cells.refuse(odd, f"does not have the decimal mark ({mark}) of the column's other cells.")
        # 1.234 and 1,234 are each valid with both marks, and a thousand times larger with one of them.
        dotted, commas = (
            mask(pc.match_substring(parts.digits, sign)) & parts.point & parts.comma for sign in ".,"
        )
        if shown != {"."} and (dotted | commas).any():
            shown = self._settle(cells, parts, shown, dotted=bool(dotted.any()))
            if len(shown) != 1:
                cells.refuse(
                    dotted | commas, "may hold decimals or thousands; give --decimal point or comma."
                )
        if shown:
            self._marks[cells.position] = shown.pop()
        return self._marks.get(cells.position, ".")

    def _settle(self, cells: Cells, parts: Split, shown: set[str], *, dotted: bool) -> set[str]:
        """The decimal marks that anything speaks for, given those `shown` by the column itself."""
        table = cells.table
        # A program that writes 1.200 for 1.2 would not write 15 for 15.000.
        grouped = all(matching(parts.digits, form).any() for form in (r".*\.\d\d0", r"[-+]?[1-9]\d*"))
        if dotted and table.separator is None and not (shown or grouped):
            return {"."}
        if table.settings.decimal:
            return shown or {"." if table.settings.decimal == "point" else ","}
        marks = set(shown or self._marks_in_file(cells))
        # Whoever writes decimal commas separates cells with semicolons or tabs.
        if dotted and (table.separator not in (";", "\t") or len(table.header) == 1):
            marks.add(".")
        return marks | {","} if grouped else marks

    def _marks_in_file(self, cells: Cells) -> set[str]:
        if self._file_marks is None:
            columns = (Cells(cells.table, cells.batch, at).text for at in range(len(cells.batch.columns)))
            parts = (split(text.drop_null()[:5000]) for text in columns)
            self._file_marks = set().union(*(part.marks for part in parts if part.valid.all()))
        return self._file_marks


def _in_units(cells: Cells, parts: Split, values: Floats, unit: str, remedy: str) -> Floats:
    units = pa.repeat("", len(values)) if parts.units is None else parts.units
    bare, same = mask(pc.equal(units, "")), mask(pc.equal(units, unit))
    if not unit and parts.units is not None:  # A workbook shows its currency only once it is saved as CSV.
        same = mask(pc.equal(units, next(filter(_is_currency, parts.unit_counts()), "")))
    complaint = f"is not in the column's unit, {quote(unit)}" if unit else "is not a plain number"
    cells.refuse(cells.filled & ~(same | bare), f"{complaint}; correct or empty the cell{remedy}.")
    if unit != "%":
        return values
    # Workbooks and Parquet store 5% as 0.05; a bare 5 could mean either.
    unclear = np.abs(values) > (0 if cells.table.separator else 1)
    cells.refuse(bare & unclear, "has no percent sign in a column of percentages; add one.")
    return np.where(same, values / 100, values)
