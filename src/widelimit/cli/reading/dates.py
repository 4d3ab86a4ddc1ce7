"""Dates and times as days since 1970."""

from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pandas as pd

from widelimit.cli.reading.cells import Cells, matching
from widelimit.cli.reading.settings import DateOrder
from widelimit.runtime.arrays import Floats

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*"
_DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|(?:19|20)\d\d-(?:0\d|1[012])|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d[-.]\d\d[-.]\d\d|\d\d?[ -]{_MONTH}[ -]\d\d(?:\d\d)?|{_MONTH} (?:\d\d?,? )?\d{{4}}"
)
_SHAPE = rf"(?:{_DAY})(?:[ T]\d\d?:\d\d.*)?|\d\d?:\d\d(?::\d\d)?(?: [AaPp][Mm])?"
_CLEAR = ["%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y", ""]
_CLEAR += [f"{month} {day}%Y" for month in ("%b", "%B") for day in ("%d, ", "%d ", "")]
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_EPOCH = pd.Timestamp(0, tz="UTC").as_unit("s")


def looks_like_dates(cells: Cells) -> bool:
    """Whether most of the column has the shape of a date or a time."""
    return bool(2 * matching(cells.text, _SHAPE).sum() > cells.filled.sum())


class DateReader:
    """Reads the columns of one file, and remembers in which order each has shown its days and months."""

    def __init__(self) -> None:
        self._orders: dict[int, DateOrder] = {}

    def read(self, cells: Cells, remedy: str = "") -> Floats:
        """The column's values, with NaN where one is missing. Times with an offset become UTC."""
        complaint = f"is not a date in a known form; write it like 2024-01-31{remedy}."
        cells.refuse(cells.filled & ~matching(cells.text, _SHAPE), complaint)
        codes, distinct = pd.factorize(cells.text.to_pandas())
        given = cells.table.settings.dates
        known = given or self._orders.get(cells.position)
        orders: list[DateOrder] = [known] if known else ["day-first", "month-first"]
        iso = _days(pd.Series(distinct).where(distinct.str.match(r"\d{4}-")), "ISO8601")
        readings = {
            order: np.append(_complete(iso, pd.Series(distinct), _formats(order, given)), np.nan)[codes]
            for order in orders
        }
        failures = {order: cells.filled & np.isnan(days) for order, days in readings.items()}
        possible = [order for order in orders if not failures[order].any()]
        if not possible:
            cells.refuse(max(failures.values(), key=np.argmax), complaint)
        first, last = readings[possible[0]], readings[possible[-1]]
        cells.refuse(
            cells.filled & (first != last),
            "may have the day or the month first; give --dates day-first or month-first.",
        )
        if len(possible) == 1:
            self._orders[cells.position] = possible[0]
        return first


def _formats(order: DateOrder, given: DateOrder | None) -> list[str]:
    # No country writes the month first with points, so 01.02.2024 is February unless the user objects.
    orders = {"/": order, "-": order, ".": given or "day-first"}
    unclear = [
        mark.join(["%d", "%m", year] if orders[mark] == "day-first" else ["%m", "%d", year])
        for mark, year in product(orders, ("%Y", "%y"))
    ]
    return [(day + time).strip() for day, time in product(unclear + _CLEAR, _TIMES)]


def _days(texts: pd.Series, form: str) -> Floats:
    moments = pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    return ((moments - _EPOCH) / pd.Timedelta(days=1)).to_numpy(float, copy=True)


def _complete(days: Floats, texts: pd.Series, formats: list[str]) -> Floats:
    """Fill in `days`, taking each format from the first text still unread, until one fits no format."""
    days = days.copy()
    while (unread := np.flatnonzero(np.isnan(days))).size:
        for form in formats:
            with suppress(ValueError):
                datetime.strptime(texts.iloc[unread[0]], form)
                days[unread] = _days(texts.iloc[unread], form)
                break
        if np.isnan(days[unread[0]]):
            break
    return days
