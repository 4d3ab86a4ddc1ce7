"""Numbers as people write them: either decimal mark, grouped thousands, currencies, percent and units."""

import re
import unicodedata
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats, Mask
from widelimit.tables.arrow import distinct, floats, groups, mask, matching, rewrite
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.kinds.dates import looks_like_dates
from widelimit.tables.names import quote

_EXPONENT = r"(?:[eE][-+]?\d+)?"
_CODES = ("USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD", "SEK", "PLN", "kr", "Rs", "zł", "Kč")
_CURRENCY = "|".join([r"[A-Z]{0,2}\p{Sc}", *_CODES])
# Accountants write nothing as "$ -", and whole amounts as "5,-".
_DASHES_FOR_ZERO = ((r"^(\p{Sc}) *-$|^- *(\p{Sc})$", r"\1 0\2"), (r"(\d)([.,])--?", r"\1\20"))
_ABBREVIATED = (r"^(\W*(?:Rs|kr))\.", r"\1 ")  # The point of Rs.500 is no decimal mark.
_DECORATED = (
    rf"(?P<open>\(?)(?P<sign>[-+]?) ?(?P<currency>(?:{_CURRENCY})?) *(?P<inner>[-(]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?{_EXPONENT})(?P<trailing>-?) ?"
    r"(?P<unit>(?:[%°\p{Sc}\p{L}](?: ?[\p{L}\p{Sc}/°.²³])*[23]?)?)(?P<close>\)?)"
)
_MULTIPLES = {"k": 1e3, "K": 1e3, "m": 1e6, "M": 1e6, "mn": 1e6, "B": 1e9, "bn": 1e9}
_MULTIPLES |= {"thousand": 1e3, "million": 1e6, "Million": 1e6, "billion": 1e9, "Billion": 1e9}
_MULTIPLES |= {"MM": 1e6, "Mn": 1e6, "Mio": 1e6, "Mio.": 1e6, "Bn": 1e9, "Mrd": 1e9, "Mrd.": 1e9}
_ALSO_UNITS = ("K", "m", "M", "mn", "B", "MM", "Mn")
_UNCLEAR = r"[^\d.,]*[1-9]\d{0,2}[.,]\d{3}(?:[^\d.,].*)?"
_LARGEST = float(np.finfo(np.float32).max)


def _style(decimal: str, group: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{group}]\d{{3}})+|(?:[ ']\d{{3}})+)"
    grouped += rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"  # As in India: 12,34,567.
    return rf"[-+]?(?:(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+){_EXPONENT}"


class Amounts(NamedTuple):
    """Signed digits, the currency or unit beside them, and which cells are valid with each decimal mark."""

    digits: pa.Array
    units: pa.Array
    point: Mask
    comma: Mask

    @property
    def valid(self) -> Mask:
        return self.point | self.comma

    @property
    def mark(self) -> str | None:
        """The decimal mark of most of the cells that can be read in one way only, if there are any."""
        telling = self.point[self.point != self.comma]
        return ("point" if telling.mean() >= 0.5 else "comma") if len(telling) else None


def amounts(text: pa.Array) -> Amounts:
    """Take every cell apart. A cell that is no number is valid with neither mark."""
    digits, units = text, pa.repeat("", len(text))
    if matching(text, rf"[-+]?[\d.,]+{_EXPONENT}").sum() < len(text) - text.null_count:
        part = groups(rewrite(text, _ABBREVIATED, *_DASHES_FOR_ZERO), _DECORATED)
        signs = _join(*(part[name] for name in ("open", "sign", "inner", "trailing", "close")))
        sign = pc.if_else(matching(signs, r"-|\(\)"), "-", pc.if_else(matching(signs, r"\+?"), "", "?"))
        digits, units = _join(sign, part["digits"]), _join(part["currency"], part["unit"]).fill_null("")
    return Amounts(digits, units, matching(digits, _style(".", ",")), matching(digits, _style(",", ".")))


def _join(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _is_currency(unit: str) -> bool:
    """Whether it is a currency and nothing more, as R$ is and €/km is not."""
    sign = re.fullmatch(r"[A-Z]{0,2}(.)", unit)
    return unit in _CODES or bool(sign and unicodedata.category(sign[1]) == "Sc")


def _unit_key(unit: str) -> str:
    """What "Kg" and "kgs." share. Case counts in one letter, and in mW and MW."""
    unit = re.sub(r"(?<=[a-zA-Z]{2})s?\.?$", "", unicodedata.normalize("NFKC", unit))
    return unit.lower() if unit[1:] and unit[0] not in "mM" else unit


def _factor(unit: str, multiples: bool) -> tuple[str, float]:
    """The unit without its k or M, and what that stands for. Alone, m and K may be metres and kelvins."""
    for letters, factor in _MULTIPLES.items():
        # A multiple leads only a plain sign or a code, as in M€: the M of MX$ is Mexico's.
        after = unit.removeprefix(letters).strip()
        for rest in {
            unit.removesuffix(letters).strip(),
            after if len(after) == 1 or after in _CODES else unit,
        }:
            alone = not rest and (multiples or letters not in _ALSO_UNITS)
            if rest != unit and (alone or _is_currency(rest)):
                return rest, factor
    return unit, 1.0


def judge_numbers(text: pa.Array) -> tuple[Mask, str, dict[str, str]]:
    """Which cells are numbers and not labels such as 1st, 4B or 1Fam; their unit; and their style."""
    parts = amounts(text)
    rows, units = distinct(pc.if_else(parts.valid, parts.units, ""))
    written = set(units.to_pylist())
    sizes = {_MULTIPLES.get(unit) for unit in written - {""}}
    metres = "m" in written and not matching(text, r".*[^0 ] ?m").any()  # Races of 800m and 5k.
    multiples = None not in sizes and (len(sizes) > 1 or "k" in written) and not metres
    plain = [unit if metres else _factor(unit, multiples)[0] for unit in units.to_pylist()]
    counts = Counter(np.array(plain)[rows[parts.valid]].tolist())
    usual = [unit for unit, _ in counts.most_common()] or [""]
    unit, numbers = usual[0] or next(filter(_is_currency, usual), ""), parts.valid
    if not _is_currency(unit):
        own = np.array([_unit_key(it) == _unit_key(unit) for it in plain])[rows] & numbers
        foreign = np.array(list(map(bool, plain)))[rows] & ~own
        variety, rivals = (len(pc.unique(text.filter(which))) for which in (own, foreign | ~numbers))
        coded = foreign.any() and matching(text.filter(own), r"\d+(?:[A-Z]|st|nd|rd|th)").all()
        # A unit follows many different numbers. A suffix on few, or among other suffixes, marks labels.
        numbers = numbers & ~foreign & ~(own & bool(unit and (coded or variety <= rivals)))
    return numbers, unit, {"size": "multiples"} if multiples else {}


def read_numbers(cells: Cells, column: Column, remedy: str) -> Floats:
    """The column's values, with NaN where one is missing. `remedy` ends the error for a stray word."""
    comma = (cells.style.get("decimal") or _decimal_mark(cells, column)) == "comma"
    values, units = _bare(cells.text, comma), None
    if values is None:
        parts = amounts(cells.text)
        if (stray := cells.filled & ~parts.valid).any():
            if looks_like_dates(cells.text.filter(stray)[:1]).any():
                remedy = ", or if training has a spreadsheet's serial numbers for dates, format them as dates"
            cells.refuse(stray, f"is not a number; correct or empty the cell{remedy}.")
        odd = cells.filled & ~(parts.comma if comma else parts.point)
        cells.refuse(odd, f"does not have the decimal mark ({',' if comma else '.'}) of the other cells.")
        if not comma and _holding(parts.digits, ",").any():
            cells.style["decimal"] = "grouped"
        digits = rewrite(parts.digits, ("[. ']" if comma else "[, ']", ""), (",", "."))
        values, units = floats(digits.cast("f8")), parts.units
    cells.refuse(np.abs(values) > _LARGEST, f"is infinite or too large; correct or empty the cell{remedy}.")
    return in_units(cells, values, column, remedy, units)


def _bare(text: pa.Array, comma: bool) -> Floats | None:
    """The values, ten times as fast, if the cells are bare digits whose only mark is the decimal one."""
    with suppress(pa.ArrowInvalid):
        if not (comma and _holding(text, ".").any()):
            text = pc.replace_substring(text, ",", ".") if comma else text
            text[:64].cast("f8")  # Failing is slow, so fail on a few.
            return floats(text.cast("f8"))
    return None


def _holding(text: pa.Array, sign: str) -> Mask:
    return mask(pc.match_substring(text, sign))


def _decimal_mark(cells: Cells, column: Column) -> str | None:
    """Settle the column's decimal mark, once it has a cell that needs one."""
    marked = cells.text.filter(matching(cells.text, r".*[.,].*"))
    if not len(marked):
        return None
    mark = amounts(marked[:128]).mark or amounts(marked.filter(~matching(marked, _UNCLEAR))).mark
    if not mark and (unclear := matching(cells.text, _UNCLEAR)).any():
        mark = cells.origin.settings.decimal or _hinted_mark(cells, unclear, column)
    return mark and cells.style.setdefault("decimal", mark)


def _hinted_mark(cells: Cells, unclear: Mask, column: Column) -> str:
    """The one mark that anything speaks for, when no cell does: 1.234 and 1,234 are valid with either."""
    origin = cells.origin
    parts = amounts(cells.text.take(np.r_[np.flatnonzero(unclear)[:1000], np.flatnonzero(~unclear)[:1000]]))
    dotted = _holding(parts.digits, ".").any()
    trained = {"comma": {"comma"}, "grouped": {"point"}}.get(column.style.get("decimal", ""), set())
    # A program that writes 1.200 for 1.2 would not write 15 for 15.000.
    grouped = all(matching(parts.digits, form).any() for form in (r".*[.,]\d\d0", r"[-+]?[1-9]\d*"))
    marks = {"comma" if dotted else "point"} if grouped else set()
    # Whoever writes decimal commas parts cells with semicolons or tabs. A sheet holds 1.234 as a number.
    by_commas = origin.separator not in (";", "\t") or len(origin.header) == 1
    usual = by_commas if origin.separator else not (origin.is_file or grouped or trained)
    if usual if dotted else matching(parts.units, "[$£]").any():
        marks.add("point")
    if origin.marks is None:
        columns = (it[:1000] for at in range(len(origin.header)) for it in Cells.of(cells.frame, at).parts)
        others = (amounts(it.text.drop_null()) for it in columns if it.stored_as == "text")
        origin.marks = {other.mark for other in others if other.mark and other.valid.all()}
    marks |= origin.marks or trained
    advice = origin.advice("give --decimal point or comma", "convert the column to numbers")
    cells.refuse(unclear & (len(marks) != 1), f"may hold decimals or thousands; {advice}.")
    return marks.pop()


def in_units(
    cells: Cells, values: Floats, column: Column, remedy: str, units: pa.Array | None = None
) -> Floats:
    """`values` in the column's unit, given the `units` that stood beside them."""
    bare, own = ~np.isnan(values) & (values != 0), column.unit
    multiples = column.style.get("size") == "multiples"
    rows, found = distinct(units) if units is not None else (np.empty(0, np.intp), pa.nulls(0))
    factors, divisors = np.ones((2, len(found)))  # Times 0.01 would not give a workbook's fractions exactly.
    for at, written in enumerate(found.to_pylist()):
        if not written:
            continue
        bare &= rows != at
        unit, factors[at] = (own, 1) if written == own else _factor(written, multiples)
        # A workbook shows its currency or percent sign only once it is saved as CSV.
        if not own and (_is_currency(unit) or (unit == "%" and column.style.get("range") == "fractions")):
            own = unit
        if _unit_key(unit) != _unit_key(own) and (unit or (own and not _is_currency(own))):
            complaint = f"is not in the column's unit, {quote(own)}" if own else "is not a plain number"
            cells.refuse(rows == at, f"{complaint}; correct or empty the cell{remedy}.")
        divisors[at] = 100 if unit == "%" else 1
    largest = max(map(abs, column.stand_ins), default=1)
    if own == "%" and bare.any():
        # Workbooks and frames store 5% as 0.05. A bare 5 could mean either.
        usual = np.median(np.abs(values[bare])) <= min(10 * largest, 2 * max(largest, 1))
        fractions = cells.stored_as == "number" and usual
        cells.refuse(bare & (not fractions), "has no percent sign in a column of percentages; add one.")
    elif own in _MULTIPLES:
        doubtful = (np.abs(values) > 30 * largest) | (own == "k" or own in found.to_pylist())
        complaint = f"lacks the {quote(own)} of the other cells, which may multiply them; write all alike."
        cells.refuse(bare & doubtful, complaint)
    return values if units is None else values * factors[rows] / divisors[rows]
