"""Dates that are kept as a year, a month and a day in separate columns."""

import re
from collections.abc import Sequence

import numpy as np

from widelimit.runtime.arrays import Floats
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import read

_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {key: float(at) for at, name in enumerate(_NAMES.split(), 1) for key in (name, str(at))}
_MONTH_NAME = re.compile(r"(?i).*(month|monat).*|m|mm|mo|mon|mnth|mes|mois")
_YEAR_NAME, _DAY_NAME = re.compile(r"(?i)year|yr|yy"), re.compile(r"(?i)day|dd|day.?of.?month")


def are_years(values: Floats, name: str = "") -> bool:
    """Two digits count only under a `name` that says so, and where their century is clear."""
    known = values[~np.isnan(values)]
    if _YEAR_NAME.fullmatch(name) and len(known) and np.ptp(_with_century(known)) < 50:
        known = _with_century(known)
    return bool(len(known) and known.min() >= 1800 and known.max() <= 2200 and not (known % 1).any())


def find_parts(at: int, cells: Sequence[Cells], values: Floats) -> list[int]:
    """The places of the month and the day that go with the years at `at`, of the month alone, or of none."""
    near = [it for it in (at + 1, at - 1, at + 2, at - 2) if 0 <= it < len(cells)]
    # Further off, all three must be named for what they are.
    far = [it for it in range(len(cells)) if it not in near and _YEAR_NAME.fullmatch(cells[at].name)]
    days = near + [it for it in far if _DAY_NAME.fullmatch(cells[it].name)]
    days = [
        it for it in days if 28 <= np.fmax.reduce(values[:, it]) <= 31 and not (values[:, it] % 1 > 0).any()
    ]
    for month in near + [it for it in far if cells[it].name.casefold() == "month"]:
        numbers = _months(cells[month])
        if np.isnan(known := numbers[cells[month].filled]).any() or len(np.unique(known)) < 2:
            continue
        for day in (it for it in days if it != month and np.nanmin(values[:, it]) == 1):
            first, following = (_days(values[:, at], numbers + shift, 1) for shift in (0, 1))
            if not (values[:, day] > following - first).any():
                return [month, day]
        if _MONTH_NAME.fullmatch(cells[month].name):  # Without a day, 1 to 12 could count anything.
            return [month]
    return []


def read_parts(year: Cells, month: Cells, day: Cells | None = None) -> Floats:
    """Days since 1970, with NaN where the year or the month is missing."""
    days = 1 if day is None else np.nan_to_num(read(day, Column(day.name)), nan=15)
    return _days(read(year, Column(year.name)), _months(month), days)


def _months(cells: Cells) -> Floats:
    rows, texts = categories.spellings(cells)
    return np.array([_MONTHS.get(categories.level(text)[:3], np.nan) for text in texts])[rows]


def _with_century(years: Floats) -> Floats:
    return np.where((years >= 0) & (years < 100), 1969 + (years - 69) % 100, years)


def _days(years: Floats, months: Floats, days: Floats | int) -> Floats:
    count = 12 * (_with_century(years) - 1970) + months - 1
    starts = np.nan_to_num(count).astype("datetime64[M]").astype("datetime64[D]").astype(np.float64)
    return np.where(np.isnan(count), np.nan, starts + days - 1)
