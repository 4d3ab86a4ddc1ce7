"""Telling which kind of values a column holds, and reading it as that kind."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats
from widelimit.tables.arrow import as_text, distinct, floats, matching
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column, Kind
from widelimit.tables.kinds import categories, dates, durations, numbers

# Past this many different values, a column that is partly numbers is no list of categories.
FEW_LEVELS = 20
_REPEATS_OF_A_LEVEL = 5
_SAMPLE_CELLS = 2**11
_SINGLE_PRECISION = 2e-7
_NO_VALUE = r"#[A-Z/0]+[!?]|(?i:[-+]?inf(?:inity)?)"
# Databases write 0001-01-01 for "not set" and 9999-12-31 for "no end yet".
_FIRST_DATE, _LAST_DATE = np.array(["0002-01-01", "9999-01-01"], "datetime64[s]").astype(float)
_WORKBOOK_DAY_ZERO = np.datetime64("1899-12-31", "s").astype(float)


def recognise(cells: Cells, *, strict: bool = False) -> Column:
    """The column's kind and unit, from a sample of its cells, of which there must be some.

    A few numbers beside a word that recurs, as in 1, 2 and 3+, are categories unless `strict`.
    """
    column = Column(cells.name, missing=[code for code in cells.missing if code != "none"])
    part = max(cells.parts, key=lambda it: it.filled.sum())
    rows = np.flatnonzero(cells.filled)
    if len(rows) > _SAMPLE_CELLS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE_CELLS, replace=False))
    if part.stored_as not in ("text", "number") or (cells.stored_as == "number" and not cells.origin.named):
        timed = {"time", "duration"} <= {it.stored_as for it in cells.parts}
        return replace(column, kind=cast(Kind, "duration" if timed else part.stored_as))
    if cells.stored_as == "number":
        days = floats(cells.array)[rows]
        compact = days.min() > 1e7 and matching(as_text(cells.array.take(rows)), dates.COMPACT).all()
        return replace(column, kind="date") if compact else column
    return _recognise_text(cells[rows].text, column, strict)


def _recognise_text(text: pa.Array, column: Column, strict: bool) -> Column:
    if matching(text, r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?").all():
        return replace(column, kind="date") if matching(text, dates.COMPACT).all() else column
    variety = pc.unique(text)
    if len(variety) <= FEW_LEVELS and categories.looks_boolean(variety.to_pylist()):
        return replace(column, kind="boolean")
    # Among many codes such as PC 17599, whole numbers that repeat are codes too. Others stay numbers.
    codes = matching(variety, r"[A-Z].*\d.*")
    if not strict and codes.sum() > FEW_LEVELS and 2 * matching(variety, r"\d+").sum() > (~codes).sum():
        measured = min(len(variety), numbers.amounts(text).valid.sum()) > len(text) / 2
        return replace(column, style={"words": "gaps"}) if measured else replace(column, kind="category")
    if not matching(variety, r".*\d.*").any():
        return replace(column, kind="category")
    is_number, unit, style = numbers.judge_numbers(text)
    is_date, is_duration = dates.looks_like_dates(text) & ~is_number, durations.looks_like_durations(text)
    # 21.30.00 is a time and 21.03.24 a date, though each has the shape of both.
    if (is_duration >= is_date).all() and matching(text, r"00\..*|\d+\.(?:00|1[3-9]|[2-5]\d)\..*").any():
        is_date = np.zeros_like(is_date)
    is_clock = matching(text, f"(?i){durations.CLOCK}")
    candidates = [
        (is_date, replace(column, kind="date")),
        (is_duration, replace(column, kind="time" if (is_clock >= is_duration).all() else "duration")),
        (is_number, replace(column, unit=unit, style=style)),
    ]
    few = len(variety) <= min(FEW_LEVELS, len(text) / 2)
    listed = few and not (strict or matching(variety, _NO_VALUE).any())
    for fits, candidate in candidates:
        fitting, words = (len(pc.unique(text.filter(which))) for which in (fits, ~fits))
        if listed and (~fits).sum() >= _REPEATS_OF_A_LEVEL:
            continue
        varied = fitting > max(words, FEW_LEVELS) and fits.sum() >= is_number.sum()
        if varied or 2 * fits.sum() + strict > len(text):
            return candidate
    return replace(column, kind="category")


def read(cells: Cells, column: Column, remedy: str = "") -> Floats:
    """The values of `cells` as `column` defines them. `remedy` ends the error for a cell of another kind."""
    cells = cells.without(column.missing)
    if column.kind == "category":
        return categories.read_categories(cells, column)
    if column.kind == "boolean":
        return categories.read_booleans(cells)
    values = reduce(np.fmax, (_measured(part, column, remedy) for part in cells.parts))
    for code in cells.missing if column.kind == "number" else ():
        with suppress(ValueError):
            number = float(code.replace(",", "."))
            # A file of single precision holds -999.9 as -999.900024.
            tolerance = 0 if number.is_integer() and abs(number) < 1e15 else _SINGLE_PRECISION
            values = np.where(np.isclose(values, number, rtol=tolerance, atol=0), np.nan, values)
    if column.kind in ("time", "duration"):
        durations.check_lead(cells, values, column)
    if column.kind == "date":
        dates.refuse_swapped(cells)
        values = np.where((values > _FIRST_DATE) & (values < _LAST_DATE), values, np.nan)
    return values / durations.SECONDS_A_DAY + column.offset if column.kind in ("date", "time") else values


def _measured(cells: Cells, column: Column, remedy: str) -> Floats:
    kinds = {cells.stored_as, column.kind}
    if kinds <= {"number", "boolean"}:
        values = floats(cells.array)
        if cells.stored_as == "number" and not {"inf", "-inf"} & set(cells.missing):
            cells.refuse(np.isinf(values), "is infinite; correct or empty the cell.")
        return numbers.in_units(cells, values, column, remedy)
    if kinds == {"date"}:
        dates.check_zone(cells, column)
    if kinds <= {"date"} or kinds <= {"time", "duration"}:
        return floats(cells.array)
    if cells.stored_as == "date" and column.kind in ("time", "duration"):
        # Among a workbook's times of day, 24:00 comes as 1 January 1900.
        elapsed = floats(cells.array) - _WORKBOOK_DAY_ZERO
        among_times = Cells.of(cells.frame, cells.position).stored_as == "mixed"
        if among_times and not (np.abs(elapsed) > 31 * durations.SECONDS_A_DAY).any():
            return elapsed
    if (cells.stored_as, column.kind) == ("duration", "number"):  # pandas saves whole days as "3 days".
        (unit,) = durations.seconds(pa.array([f"1 {column.unit}"]))
        if unit > 0:
            return floats(cells.array) / unit
    if not cells.filled.any():
        return np.full(len(cells.lines), np.nan)
    if column.style.get("words") == "gaps":
        cells = replace(cells, array=pc.if_else(matching(cells.text, r"[^\pL]*"), cells.text, None))
    if column.kind == "number":
        return numbers.read_numbers(cells, column, remedy)
    rows, _ = distinct(cells.text)
    first = np.flatnonzero(np.diff(np.maximum.accumulate(rows), prepend=-1))
    reader = dates.read_dates if column.kind == "date" else durations.read_durations
    return reader(cells[first], column, remedy)[rows]
