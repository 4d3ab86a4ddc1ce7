"""Single columns with a job of their own: the target, the groups and the times."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats
from widelimit.tables.arrow import to_arrow
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.frame import Frame, Origin
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import read, recognise

_NINES = re.compile(r"-?9{2,}(\.9+)?|-?9{2,}[78]")
_ROUND = re.compile(r"-(\d0+|(\d)\2+|32767|32768)")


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


def codes(column: Any, name: str = "groups") -> NDArray[np.intp]:
    """Labels of any type as 0, 1, 2 and so on. Each row with no label is a group by itself."""
    rows, texts = categories.spellings(_cells(column, name))
    match_case = categories.case_matters(rows, texts)
    levels = np.array([categories.level(text, match_case) or None for text in texts], object)
    found = pd.factorize(levels, sort=True)[0][rows]
    found[found < 0] = found.max(initial=-1) + 1 + np.arange((found < 0).sum())
    return found


def suspect_code(values: Floats) -> float | None:
    """A value such as −200 or 9999 that looks like a code for "no reading": a round one, far from the rest.

    Zero is never one, nor is a cap, since other values lie close to that.
    """
    seen, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(seen) < 4:
        return None
    for end, rest in ((0, seen[1:]), (-1, seen[:-1])):
        code, written = float(seen[end]), f"{seen[end]:.10g}"
        gap, step = np.abs(rest - code).min(), np.median(np.diff(rest))
        lone_negative = code < 0 <= rest[0] and len(rest) >= 10
        if _NINES.fullmatch(written):
            suspect = gap > np.ptp(rest) or (lone_negative and gap > 5 * step)
        elif _ROUND.fullmatch(written) or code == -1:
            suspect = counts[end] > 1 and (gap > 2 * np.ptp(rest) or (lone_negative and gap > 10 * step))
        else:
            suspect = False
        if suspect:
            return code
    return None
