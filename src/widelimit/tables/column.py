"""What a model knows of one column, and the inputs that it makes of its values."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.names import counted, listing, quote

STAND_INS = 16
DAY, WEEK, YEAR = 1.0, 7.0, 365.2425
Kind = Literal["number", "boolean", "date", "time", "duration", "category"]
_CYCLE_NAMES = {DAY: "time of day", WEEK: "weekday", YEAR: "season"}
_KIND_NAMES = {
    "number": "numbers",
    "boolean": "yes or no",
    "date": "dates",
    "time": "times of day",
    "duration": "durations in seconds",
}
_STYLE_NAMES = {
    "comma": "decimal commas",
    "grouped": "thousands commas",
    "multiples": "k, M and B multiplied out",
    "offset": "converted to UTC",
    "gaps": "other text as missing",
    "hours": "1:30 as hours and minutes",
    "minutes": "1:30 as minutes and seconds",
}


def month_and_day(days: Floats) -> Indices:
    """From days since 1970 to numbers such as 1225 for 25 December."""
    dates = np.floor(days).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    return 100 * (months.astype(np.intp) % 12 + 1) + (dates - months).astype(np.intp) + 1


@dataclass(frozen=True)
class Column:
    """One column. Its values are floats, and NaN where missing or unseen.

    They are numbers, 0 and 1, days since 1970, parts of a day, seconds, or positions in `levels`, by `kind`.

    Attributes:
        unit: The currency, unit or percent sign that its numbers carry.
        style: How the training table wrote it. This settles what later rows leave open.
        missing: Words and numbers that the user named as gaps.
        levels: Its categories, as `categories.stored_level` gives them; "" is an empty cell. Those of one
            training row alone are not listed, and have the value `len(levels)`.
        own_levels: How many of the first levels have an input each.
        shares_input: Whether there are others, which share one more input.
        match_case: Whether letter case tells its categories apart.
        identifier: Whether it is named like a label of subjects, as "store ID" is.
        offset: Added to each value. Models of 0.1 put a time of day on 1 January 1900.
        cycles: Periods in days; each adds a sine and a cosine to the inputs.
        holidays: Days of the year, such as 1225 for 25 December; each adds a 0/1 input.
        parts: For a column of years, the inputs that hold the month and the day. Its values are whole dates.
        median: What a gap is replaced by.
        marks_gaps: Whether enough training values were missing to learn from, through a 0/1 input.
        stand_ins: Evenly spaced quantiles of the training values, tried in turn for an unknown one.
    """

    name: str
    kind: Kind = "number"
    unit: str = ""
    style: dict[str, str] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    own_levels: int = 0
    shares_input: bool = False
    match_case: bool = False
    identifier: bool = False
    offset: float = 0.0
    cycles: list[float] = field(default_factory=list)
    holidays: list[int] = field(default_factory=list)
    parts: list[int] = field(default_factory=list)
    median: float = 0.0
    marks_gaps: bool = False
    stand_ins: list[float] = field(default_factory=list)

    @property
    def width(self) -> int:
        """How many inputs it becomes."""
        if self.kind == "category":
            return self.own_levels + self.shares_input
        return 1 + 2 * len(self.cycles) + len(self.holidays) + self.marks_gaps

    def encode(self, values: Floats, inputs: Floats) -> None:
        """Write the inputs for `values` into `inputs`, which is (rows, width) and holds zeros."""
        gaps = np.isnan(values)
        if self.kind == "category":
            rows = np.flatnonzero(~gaps)
            inputs[rows, np.minimum(values[rows], self.own_levels).astype(np.intp)] = 1
            return
        inputs[:, 0] = values = np.where(gaps, self.median, values)
        for at, period in enumerate(self.cycles):
            angle = 2 * np.pi * (values % period) / period
            inputs[:, 1 + 2 * at], inputs[:, 2 + 2 * at] = np.sin(angle), np.cos(angle)
        if self.holidays:
            start = 1 + 2 * len(self.cycles)
            inputs[:, start : start + len(self.holidays)] = month_and_day(values)[:, None] == self.holidays
        if self.marks_gaps:
            inputs[:, -1] = gaps

    def gaps(self, values: Floats) -> int:
        """How many of `values` came from an empty cell."""
        return int((values == self.levels.index("") if "" in self.levels else np.isnan(values)).sum())

    def describe(self) -> str:
        """How it was read, as in "dates, day-first, with the weekday and season"."""
        if self.kind == "category":
            parts = [f"categories, {counted(sum(map(bool, self.levels)), 'level')}"]
            parts += ["letter case counts"] * self.match_case
            parts += ["rare ones share an input"] * self.shares_input
        else:
            parts = [_KIND_NAMES[self.kind] + (f" in {quote(self.unit)}" if self.unit else "")]
            parts += sorted({way for way in self.style.values() if way.endswith("-first")})
            parts += [_STYLE_NAMES[way] for way in self.style.values() if way in _STYLE_NAMES]
            if self.cycles and self.kind == "date":
                parts.append("with the " + " and ".join(_CYCLE_NAMES[period] for period in self.cycles))
            parts += [f"taking the month{' and day' * len(self.parts[1:])} from beside it"] * bool(self.parts)
            parts += [counted(len(self.holidays), "fixed holiday")] * bool(self.holidays)
        parts += [f"{listing(self.missing)} as missing"] * bool(self.missing)
        return ", ".join(parts + ["gaps marked"] * self.marks_gaps)
