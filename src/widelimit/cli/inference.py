"""Deciding what each column of a training table is, and which are left out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from widelimit.cli.reading import categories
from widelimit.cli.reading.cells import Cells, matching
from widelimit.cli.reading.dates import looks_like_dates
from widelimit.cli.reading.names import quote
from widelimit.cli.reading.numbers import looks_numeric, usual_unit
from widelimit.cli.reading.settings import MAX_CATEGORIES
from widelimit.cli.schema import STAND_INS, Column, Kind
from widelimit.runtime.arrays import Floats

_THING = "row|record|serial|sample|case|obs|observation|customer|client|user|patient|subject|account|invoice"
# "Store ID" is surely a label. "Row" and "invoice no" are if few values repeat; "Reynolds number" never is.
_LABEL_NAME = re.compile(rf"(.* )?(id|uuid|guid)|(id|uuid|guid) .*|({_THING}|order|product|item)id")
_NUMBERING_NAME = re.compile(
    rf"|{_THING}|key|code|ref|reference|sku|barcode|unnamed \d+|index level \d+"
    rf"|(({_THING}|order|line|s|sl|sr) ?)?(no|nr|num|number|idx|index)"
)
_FEW_LEVELS = 20
_GAPS_TO_LEARN_FROM = 5
_DAY, _WEEK, _YEAR = 1.0, 7.0, 365.2425


@dataclass(frozen=True)
class LeftOut:
    """A column that is no input, and why."""

    name: str
    reason: str


def classify(cells: Cells, forced: Kind | None) -> Column | LeftOut:
    """What the column holds, judged from its name and its cells unless the user has `forced` a kind."""
    name, filled = cells.name, int(cells.filled.sum())
    if not filled:
        return LeftOut(name, "it is empty")
    if not name:
        return LeftOut(f"column {cells.position + 1}", "it has no name")
    kind = forced
    if kind is None:
        distinct = pc.count_distinct(cells.text).as_py()
        rarely_repeats = distinct == filled or distinct > max(filled / 2, _FEW_LEVELS)
        kind = "date" if looks_like_dates(cells) else "number" if looks_numeric(cells) else "category"
        words = _words(name)
        measured = kind == "number" and matching(cells.text, r".*[.,]\d*[1-9].*").any()
        if kind != "date" and not measured:
            label = _LABEL_NAME.fullmatch(words)
            if (label and distinct > MAX_CATEGORIES) or (
                rarely_repeats and (label or _NUMBERING_NAME.fullmatch(words))
            ):
                return LeftOut(name, f"it is an identifier (--{kind} keeps it)")
            kind = "category" if label else kind
        if kind == "category" and rarely_repeats:
            return LeftOut(name, "its text hardly repeats, as in names or notes (--category keeps it)")
    if kind == "category":
        return _category(cells)
    return Column(name, kind, usual_unit(cells) if kind == "number" else "")


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def _category(cells: Cells) -> Column:
    _, texts = categories.spellings(cells)
    match_case = categories.case_matters(texts)
    levels = sorted({categories.level(text, match_case) for text in texts})
    if len(levels) > MAX_CATEGORIES:
        raise ValueError(
            f"{cells.table.name}: column {quote(cells.name)} has {len(levels):,} categories, and the "
            f"limit is {MAX_CATEGORIES:,}; merge the rare ones, or leave it out with --ignore."
        )
    return Column(cells.name, "category", levels=levels, match_case=match_case)


def summarise(column: Column, values: Floats, weights: Floats) -> Column:
    """`column` with what it needs to encode dates and to stand in for missing values."""
    known = ~np.isnan(values)
    shares = [0.5, *(np.arange(STAND_INS) + 0.5) / STAND_INS]
    median, *stand_ins = np.quantile(values[known], shares, weights=weights[known], method="inverted_cdf")
    return replace(
        column,
        cycles=_cycles(values[known]) if column.kind == "date" else [],
        median=float(median),
        marks_gaps=bool((~known).sum() >= _GAPS_TO_LEARN_FROM),
        stand_ins=[float(value) for value in stand_ins],
    )


def _cycles(days: Floats) -> list[float]:
    """The periods that the dates cover more than once, and within which they vary."""

    def varies(period: float) -> bool:
        return bool(abs(np.exp(2j * np.pi * days / period).mean()) < 0.99)

    return [period for period in (_DAY, _WEEK, _YEAR) if np.ptp(days) > 1.5 * period and varies(period)]


def row_counters(columns: Sequence[Column], values: Floats) -> list[str]:
    """Inputs that count the rows one by one. They stay, since a day or a step does that too."""
    counts = (np.diff(values, axis=0) == 1).all(axis=0) & (len(columns) > 1) & (len(values) > _FEW_LEVELS)
    return [column.name for column, it in zip(columns, counts, strict=True) if it and column.kind == "number"]
