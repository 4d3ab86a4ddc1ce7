"""Dates, as seconds since 1970. pandas reads the day, the time and the offset, each by itself.

It is given the formats: left to infer them, it is 20 times as slow, and puts Feb-70 in 2070.
"""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats, Mask
from widelimit.tables.arrow import distinct, floats, groups, matching, rewrite
from widelimit.tables.cells import Cells
from widelimit.tables.column import YEAR, Column
from widelimit.tables.kinds.durations import CLOCK, SECONDS_A_DAY, seconds

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR, _NTH = r"(?:19|20)\d\d", r"\d\d?(?:st|nd|rd|th|\.)?"
COMPACT = rf"{_YEAR}(?:0[1-9]|1[012])(?:0[1-9]|[12]\d|3[01])"
_DAY = (
    rf"\d{{4}}[-/.年]\d\d?[-/.月]\d\d?[.日]?|\d\d?[-/.] ?\d\d?[-/.] ?\d{{4}}|\d\d?[-/]\d\d?[-/]\d\d|{COMPACT}"
    rf"|\d\d\.\d\d\.\d\d|{_NTH}[-/ ]?{_MONTH},?[-/ ]?\d\d(?:\d\d)?|{_MONTH}[-/ ] ?(?:{_NTH},?[-/ ])?\d{{4}}"
    rf"|{_MONTH}(?:-| {_NTH}, )\d\d|{_YEAR}[-/ ]{_MONTH}(?:[-/ ]\d\d?)?|{_YEAR}[-/](?:0\d|1[012])"
    rf"|(?:0?[1-9]|1[012])[-/]{_YEAR}|{_YEAR}[-/ ]?q[1-4]|q[1-4][-/ ]{_YEAR}"
)
_SHAPE = (
    rf"(?i)(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +)?(?P<day>{_DAY})"
    rf"(?:(?:[t_:]|,? +(?:at )?)(?P<clock>{CLOCK}|\d{{4}}(?:\d\d)?)"
    r" ?(?:z|utc|gmt)? ?(?P<offset>(?:[-+](?:1[0-4]|0?\d)(?::?\d\d)?)?)(?: ?utc)?)?"
)
_BEFORE_OFFSET = r"(?i).*\d(?::\d\d|t\d{4})[^-+]*[-+]"
_LATE = (2030 - 1970) * YEAR  # Later dates of two-digit years are as likely to be births.
_NO_SHIFT = (None, "UTC", "Etc/UTC", "GMT", "+00:00")
_RESPELL = (
    (r"(\d)(?:st|nd|rd|th)", r"\1"),
    (r"([a-z]{3})[a-z]*", r"/\1/"),
    (r"^(q\d)\W(\d+)$", r"\2\1"),
    *((f"q{quarter + 1}", f"/{3 * quarter + 1}") for quarter in range(4)),
    (r"[^a-z\d]+", "/"),
    (r"^/|/$", ""),
)
_RESPELL_CLOCK = ((r"^(\d\d)(\d\d)(\d\d)?$", r"\1:\2:\3"), (":$", ""), ("^$", "0:00"))
_RESPELL_OFFSET = (("^$", "+0"), (r"^(.\d\d?)$", r"\1:00"), (r"^\+?(-?\d+?):?(\d\d)$", r"\1:\2"))
_CLEAR = ["%Y/%m/%d", "%d/%b/%Y", "%d/%b/%y", "%b/%d/%Y", "%b/%d/%y", "%b/%Y", "%b/%y", "%Y/%b/%d", "%Y/%b"]
_CLEAR += ["%Y/%m", "%m/%Y", "%Y%m%d"]
_ORDERS = {
    "day-first": ["%d/%m/%Y", "%d/%m/%y"],
    "month-first": ["%m/%d/%Y", "%m/%d/%y"],
    "year-first": ["%y/%m/%d"],
}


def looks_like_dates(text: pa.Array) -> Mask:
    """Which cells have the shape of a date. Seasons, as in 2010-11 and 2011-12, are no months."""
    years = groups(text, r"\d\d(?P<first>\d\d)[-/](?P<second>\d\d)")
    first, second = (floats(part.cast(pa.float64())) for part in years.values())
    seasons = ((first + 1) % 100 == second).all()
    # An unknown time zone leaves it a date, so that it is refused by name and not dropped as text.
    return matching(text, _SHAPE + r"(?: [a-z]{3,4})?") & ~seasons


def read_dates(cells: Cells, column: Column, remedy: str) -> Floats:
    """The column's values, with NaN where one is missing. Times with an offset become UTC."""
    check_zone(cells, column)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):  # ISO 8601, which is tried on a few cells first as failing is slow.
            cells.text[:16].cast(pa.timestamp("us", zone))
            return floats(cells.text.cast(pa.timestamp("us", zone)))
    never = matching(cells.text, r"(?:\d+[-/.]\d+[-/.])?(?:0001|9999)\b.*")  # Past what pandas 2 can hold.
    serial = matching(cells.text, r"\d{5}(?:[.,]\d+)?")  # Which day is 0 differs between workbooks.
    cells.refuse(serial, "is not a date; if it is a spreadsheet's serial number, format the column as dates.")
    parts = groups(cells.text, _SHAPE)
    clock, offset = rewrite(parts["clock"], *_RESPELL_CLOCK), rewrite(parts["offset"], *_RESPELL_OFFSET)
    values = _days(cells, pc.if_else(never, None, parts["day"]), column) + seconds(clock) - seconds(offset)
    complaint = f"is not a date in a known form; write it like 2024-01-31 or 2024-01-31 18:00+01:00{remedy}."
    cells.refuse(cells.filled & ~never & np.isnan(values), complaint)
    days = np.where(matching(parts["day"], r".*\d{4}.*"), np.nan, values / SECONDS_A_DAY)
    cells.refuse(_century_in_doubt(days, column), "could be in two centuries; write the year in full.")
    return values


def _century_in_doubt(days: Floats, column: Column) -> Mask:
    """Which dates of two-digit years would lie nearer to the model's, or to the rest, in another century."""
    others = np.array(column.stand_ins) if column.stand_ins else days[days <= _LATE]
    middle = (others.min() + others.max()) / 2 if len(others) else np.nan
    return np.abs(days - middle) > 50 * YEAR


def _days(cells: Cells, days: pa.Array, column: Column) -> Floats:
    rows, written = distinct(days)
    last_is_a_day = _fills_a_month(written, rf"(?i)(?:\d\d[-/ ]?{_MONTH}[-/ ]?|{_MONTH}-)(?P<number>\d\d)")
    if last_is_a_day and not _fills_a_month(written, r"(?P<number>\d\d?)\D.*"):  # As in Jun-24 or 24-Jun-01.
        cells.refuse(cells.filled, "may give a day or a year; write the year in full.")
    texts = rewrite(pc.ascii_lower(written), *_RESPELL)
    unclear = matching(texts, r"\d\d?/\d\d?/\d+")
    values = _parse(texts, matching(texts, ".+") & ~unclear, _CLEAR)[rows]
    if not unclear.any():
        return values
    mark = next((sign for sign in "./" if sign in written[int(unclear.argmax())].as_py()), "-")
    known = cells.origin.settings.dates or cells.style.get(f"dates{mark}")
    readings = {it: _parse(texts, unclear, _ORDERS[it])[rows] for it in ([known] if known else _ORDERS)}
    # Keep the orders that read most cells before failing. The caller names a cell that none reads.
    reach = {it: np.r_[unclear[rows] & np.isnan(readings[it]), True].argmax() for it in readings}
    possible = [order for order in readings if reach[order] == max(reach.values())]
    if column.style.get(f"dates{mark}") in possible:
        possible = [column.style[f"dates{mark}"]]
    if mark == "." and "day-first" in possible:  # No country writes the month first with points.
        possible = [order for order in possible if order != "month-first"]
    if possible[1:] and possible[-1] == "year-first":
        usual, year_first = (readings[order][unclear[rows]] for order in (possible[0], possible[-1]))
        if not _year_may_lead(written, mark, usual, year_first, column):
            possible.pop()
    advice = cells.origin.advice(f"give --dates {' or '.join(possible)}", "use pandas.to_datetime")
    for order in possible[1:]:
        cells.refuse(np.abs(readings[order] - readings[possible[0]]) > 0, f"could be two dates; {advice}.")
    if len(possible) == 1:
        cells.style[f"dates{mark}"] = possible[0]
    return np.fmax(values, readings[possible[0]])


def _year_may_lead(written: pa.Array, mark: str, usual: Floats, year_first: Floats, column: Column) -> bool:
    """Whether 24/03/15 could well be in 2024. That is rare, except with hyphens, so it needs a sign."""
    trained = column.median * SECONDS_A_DAY
    nearer = column.stand_ins and abs(year_first - trained).mean() < abs(usual - trained).mean()
    in_order = [(np.diff(it) >= 0).all() or (np.diff(it) <= 0).all() for it in (year_first, usual)]
    if nearer or np.ptp(year_first) < np.ptp(usual) or in_order == [True, False]:
        return True
    monthly = matching(written.drop_null(), r".*\D01").all()
    return bool(mark == "-" or monthly) and not _fills_a_month(written, r"(?P<number>\d\d?)\D.*")


def check_zone(cells: Cells, column: Column) -> None:
    """An offset is converted to UTC and a local time is not, so a model of either would misread the other."""
    if cells.stored_as == "date":
        zone = getattr(cells.array.type, "tz", None)
        local, shifted = cells.filled & (not zone), cells.filled & (zone not in _NO_SHIFT)
    else:
        shifted = matching(cells.text, rf"{_BEFORE_OFFSET}[0:]*[1-9].*")
        local = cells.filled & ~matching(cells.text, rf"{_BEFORE_OFFSET}.*|.*(?:z|utc|gmt)")
    trained = column.style.get("zone")
    cells.refuse(local & (trained == "offset"), "has no time zone, and the training times had one; add it.")
    cells.refuse(shifted & (trained == "local"), "has a time zone, and the training times had none; drop it.")
    for way, rows in (("local", local), ("offset", shifted)):
        if rows.any():
            cells.style["zone"] = way if cells.style.get("zone", way) == way else "both"


def refuse_swapped(cells: Cells) -> None:
    """A spreadsheet set to the other order of dates swaps those that it can, and leaves the rest as text."""
    parts = {part.stored_as: part for part in cells.parts if part.filled.any()}
    if {"date", "text"} <= set(parts) and matching(parts["text"].text, r"\d\d?[-/.]\d.*").any():
        days = pd.to_datetime(floats(parts["date"].array.drop_null()), unit="s").day
        swapped = len(days) > 2 and 1 < days.max() <= 12
        complaint = "is text among dates whose days and months look swapped; import the column again."
        cells.refuse(parts["text"].filled & swapped, complaint)


def _parse(texts: pa.Array, which: Mask, formats: list[str]) -> Floats:
    """Seconds since 1970 by the first format that fits, for the texts in `which`."""
    values, strings = np.full(len(texts), np.nan), texts.to_numpy(zero_copy_only=False)
    for form in formats:
        if (unread := which & np.isnan(values)).any():
            values[unread] = floats(pa.array(pd.to_datetime(strings[unread], format=form, errors="coerce")))
    return values


def _fills_a_month(text: pa.Array, pattern: str) -> bool:
    """Whether the pattern's number runs as the days of a month do, which years seldom do."""
    numbers = floats(groups(text, pattern)["number"].drop_null().cast(pa.float64()))
    return bool(len(numbers) and 1 <= numbers.min() <= 7 and 28 <= numbers.max() <= 31)
