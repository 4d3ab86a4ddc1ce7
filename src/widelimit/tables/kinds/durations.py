"""Durations and times of day, in seconds."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats, Mask
from widelimit.tables.arrow import distinct, matching, rewrite
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column

SECONDS_A_DAY, _HOUR = 86_400, 3600
_HOURS_OR_MINUTES = "may count hours or minutes; write it like 0:33:31."
_HALF = r" ?[ap]\.?m\.?"
_SECONDS = r"[0-5]\d(?:[.,]\d+)?"
_TWELVE_HOURS = rf"(?:0?[1-9]|1[012])(?:[:.][0-5]\d(?:[:.]{_SECONDS})?)?{_HALF}"
CLOCK = rf"{_TWELVE_HOURS}|(?:[01]?\d|2[0-4])(?::[0-5]\d(?::{_SECONDS})?|\.[0-5]\d\.[0-5]\d)"
_AMOUNT = r"\d+(?:[.,]\d+)? ?(?:d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?|ms)"
_TWO_PARTS, _THREE_PARTS = rf"-?\d+:{_SECONDS}", r"(?:0 days )?\d+:\d\d:.*\d"
SHAPE = (
    rf"(?i){CLOCK}|{_TWO_PARTS}|-?(?:\d+ ?(?:d|days?),? \+?)?\d+:[0-5]\d:{_SECONDS}|\d+h[0-5]\d"
    rf"|-?{_AMOUNT}(?:,? ?{_AMOUNT})*|p(?:\d+d)?t(?:[\d.]+[hms])+|p\d+d"
)
# Spellings that pandas does not know or misreads (it takes 1,5h for 15 hours, and PT1.5H for 5).
_RESPELL = (
    (rf"^(\d\d?)(?:[:.](\d\d))?(?:[:.]({_SECONDS}))?{_HALF}$", r"\1:0\2:0\3"),
    (r"^(\d\d?)\.(\d\d)\.", r"\1:\2:"),
    (r"^pt?|t(\d)", r"\1"),
    (r"(\d),(\d)", r"\1.\2"),
    (r"(hr|hour|min|sec)s", r"\1"),
    (r"(\d) ?d([^a]|$)", r"\1 days\2"),
    (r"(h\d\d)$", r"\1m"),
)


def looks_like_durations(text: pa.Array) -> Mask:
    """Which cells are times or durations. A column with one unit, as in 1 day, 5 days, is one of numbers."""
    shaped = matching(text, SHAPE)
    endings = pc.unique(rewrite(text.filter(shaped), (r"^[-\d.,]+ ?([a-zA-Z]{2,}?|[a-zA-Z])s?$", r"\1")))
    return shaped & (len(endings) > 1 or not matching(endings, r"[a-zA-Z]+").all())


def seconds(text: pa.Array, lead: str = "hours") -> Floats:
    """The seconds in each text, or NaN. `lead` says what the first part of 1:30 counts."""
    rows, text = distinct(text)
    text = pc.if_else(matching(text, SHAPE), pc.ascii_lower(text), None)
    two_parts = (r"^(-?)(\d+:[\d.]+)$", r"\1\2:00" if lead == "hours" else r"\10:\2")
    spelt = rewrite(text, *_RESPELL, two_parts).to_numpy(zero_copy_only=False)
    values = np.asarray(pd.to_timedelta(spelt, errors="coerce") / pd.Timedelta(seconds=1))
    noon, afternoon = SECONDS_A_DAY / 2, matching(text, r".*p\.?m\.?")
    return np.where(matching(text, _TWELVE_HOURS), values % noon + noon * afternoon, values)[rows]


def read_durations(cells: Cells, column: Column, remedy: str) -> Floats:
    if matching(cells.text, _TWO_PARTS).any() and "lead" not in cells.style:
        cells.style["lead"] = column.style.get("lead") or _lead(cells, column)
    grouped = matching(cells.text, r"(?:.*[^\d:])?[1-9]\d{0,2},\d{3} ?[a-zA-Z].*")
    cells.refuse(grouped, "may hold decimals or thousands; write it without the comma.")
    values = seconds(cells.text, cells.style.get("lead", "hours"))
    values[matching(cells.text, "0")] = 0
    complaint = f"is not a time or a duration; write it like 9:30:00{remedy}."
    cells.refuse(cells.filled & np.isnan(values), complaint)
    return values


def check_lead(cells: Cells, values: Floats, column: Column) -> None:
    """Beside training's 45:10, much shorter times such as 1:02:03 show that it had a stopwatch's minutes."""
    shortest = min(_trained_seconds(column), default=0)
    if column.style.get("lead") == "hours" and shortest >= _HOUR:
        short = (values < shortest / 4) & matching(cells.text, _THREE_PARTS)
        over_an_hour = short & (values >= _HOUR) & (column.kind == "duration")
        with_seconds = short & (values % 60 > 0) & (not (values >= _HOUR).any())
        complaint = "suggests that the training times were minutes; write those like 0:33:31."
        cells.refuse(over_an_hour | with_seconds, complaint)


def _trained_seconds(column: Column) -> Floats:
    return (np.array(column.stand_ins) - column.offset) * (SECONDS_A_DAY if column.kind == "time" else 1)


def _lead(cells: Cells, column: Column) -> str:
    """Whether 1:30 is in hours, as spreadsheets read it, or in minutes, as a stopwatch shows it."""
    short, long = matching(cells.text, _TWO_PARTS), matching(cells.text, _THREE_PARTS)
    if column.kind == "time":  # A workbook stores a lap of 3:31 as the time of day 0:03:31.
        latest = max(_trained_seconds(column), default=np.inf)
        cells.refuse(short & (seconds(cells.text) > 4 * latest), _HOURS_OR_MINUTES)
        return "hours"
    if matching(cells.text, r"-?\d+:\d\d[.,]\d+").any():
        return "minutes"
    if not (long.any() or column.stand_ins):
        return "hours"
    # A stopwatch goes from 59:59 to 1:00:00.
    stopwatch = matching(cells.text, r"[0-5]?\d:\d\d|0?[1-9]\d*:\d\d:\d\d")[short | long].all()
    if not (stopwatch and long.any()):
        cells.refuse(short, _HOURS_OR_MINUTES)
    return "minutes"
