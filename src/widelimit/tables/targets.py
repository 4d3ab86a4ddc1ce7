"""Single columns with a job of their own: the target, the groups and the times."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.arrow import to_arrow
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.frame import Frame, Origin
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import read, recognise

# Nines, and the null values of well logs, GIS rasters and netCDF. One such cell is suspect.
_TELLTALE = re.compile(r"-99|-?99+([789]|\.9+)|-999\.25|-?(3\.402823e\+38|9\.96921e\+36)")
# These are also ordinary values, so they must recur and lie twice as far off.
_ROUND = re.compile(r"-([1789]|\d0+|\d99+|(\d)\2+|32768)|-?(9[789]|88+8|77+7|32767)|65535")
# Fill values such as 1e20 have no one spelling, and are told by being this many spreads away.
_FILL_DISTANCE = 1e9
_MOST_CODES = 4


def _cells(column: Any, name: str) -> Cells:
    if isinstance(column, Cells):
        return column
    array = to_arrow(column)
    header = [str(getattr(column, "name", None) or name)]
    return Cells.of(Frame(Origin(name, header), np.arange(len(array)), [array]), 0)


def numbers(column: Any, name: str = "y") -> Floats:
    """A column of any type as floats: durations in seconds, dates in days since 1970, and NaN for a gap."""
    cells = _cells(column, name)
    typed = cells.stored_as == "number" and name != "times"  # Only there is 20240131 a date.
    found = Column(name) if typed or not cells.filled.any() else recognise(cells, strict=True)
    kinds = {"category": "number", "time": "duration"}
    return read(cells, replace(found, kind=kinds.get(found.kind, found.kind)))  # type: ignore[arg-type]


def codes(column: Any, name: str = "groups") -> Indices:
    """Labels of any type as 0, 1, 2 and so on. Each row with no label is a group by itself."""
    rows, texts = categories.spellings(_cells(column, name))
    levels, _ = categories.levels(rows, texts)
    found = pd.factorize(np.where(levels == "", np.array(None), levels), sort=True)[0][rows]
    found[found < 0] = found.max(initial=-1) + 1 + np.arange((found < 0).sum())
    return found


def suspect_code(values: Floats) -> float | None:
    """A value such as −200 or 9999 that looks like a code for "no reading": a round one, far from the rest.

    Zero is never one, nor is a cap, since other values lie close to that.
    """
    seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    for inwards, repeats in ((seen, counts), (seen[::-1], counts[::-1])):
        # Codes may come in a run, as 98 for "do not know" and 99 for "refused", and so hide each other.
        for at in range(min(_MOST_CODES, len(seen) - 3)):
            code, rest = inwards[at], inwards[at + 1 :]
            written = f"{code:.0f}" if 1e7 < abs(code) < 1e15 else f"{code:.7g}"  # All that float32 holds.
            gap = abs(rest[0] - code)
            telltale = _TELLTALE.fullmatch(written) or gap > _FILL_DISTANCE * max(np.ptp(rest), 1)
            if not (telltale or _ROUND.fullmatch(written)):
                break
            step = np.median(np.abs(np.diff(rest)))
            lone_negative = code < 0 <= rest.min() and len(rest) >= 10
            spread = min(np.ptp(rest), 5 * step) if lone_negative else np.ptp(rest)
            far = gap > spread if telltale else gap > 2 * spread and repeats[: at + 1].sum() > 1
            # 999 is a price where the others are 199 and 299.
            if far and not all(f"{value:.7g}".endswith("9") for value in rest[:10]):
                return float(inwards[0])
    return None
