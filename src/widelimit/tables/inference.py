"""Deciding what each column of a training table is, which are left out, and what is remembered of them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats
from widelimit.tables.cells import Cells
from widelimit.tables.column import DAY, STAND_INS, WEEK, YEAR, Column
from widelimit.tables.frame import Frame, as_frame
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import FEW_LEVELS, read, recognise
from widelimit.tables.names import listing, quote
from widelimit.tables.schema import LeftOut, Schema
from widelimit.tables.targets import suspect_code

MAX_LEVELS = 1_000
MAX_INPUTS = 5_000
_THING = "row|record|serial|sample|case|obs|observation|customer|client|user|patient|subject|account|invoice"
# "Store ID" is surely a label. "Row" and "invoice no" are if few values repeat; "Reynolds number" never is.
_LABEL_NAME = re.compile(rf"(.* )?(id|uuid|guid)|(id|uuid|guid) .*|({_THING}|order|product|item)id")
_NUMBERING_NAME = re.compile(
    rf"|{_THING}|key|code|ref|reference|sku|barcode|rownames|unnamed \d+|index level \d+"
    rf"|(({_THING}|order|line|s|sl|sr) ?)?(no|nr|num|number|idx|index)"
)
_NOT_INPUTS = ("target", "weight")
_GAPS_TO_LEARN_FROM = 5
# Every number that is kept of a column is a mean over at least this many different rows.
_ROWS_IN_A_SUMMARY = 5
_SUMMARY_SAMPLE = 4096
# The levels of a long table get inputs of their own only while all their cells stay below this.
_LEVEL_CELLS = 10**8


def fit_schema(X: Any, weights: Floats | None = None, target: Any = None) -> tuple[Schema, Floats]:
    """Decide how a training table's columns become inputs.

    Args:
        X: A pandas, Polars or Arrow frame, an array, a sparse matrix or a `Frame`.
        weights: (rows,). Rows of weight 0 are not looked at, and their values are NaN.
        target: (rows, ...), of any type. It only tells which rows are copies of each other.

    Returns:
        The schema, and the table's values as (rows, input columns).
    """
    whole = as_frame(X)
    for size, noun in zip(whole.shape, ("sample(s)", "feature(s)"), strict=True):
        if not size:
            raise ValueError(f"Found 0 {noun} (shape={whole.shape}) while a minimum of 1 is required.")
    weights = np.ones(len(whole)) if weights is None else np.asarray(weights, np.float64)
    rows = slice(None) if weights.all() else np.flatnonzero(weights)
    frame = whole if isinstance(rows, slice) else whole.take(rows)
    columns, left_out, values = _read_columns(frame)
    keys = _row_keys(values, None if target is None else np.asarray(target)[rows])
    _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
    # In the order of their keys the rows are shuffled, whatever their order and however often they repeat.
    totals = np.bincount(copies, weights[rows])
    columns = [
        _summarise(column, values[:, at], weights[rows], first, totals) for at, column in enumerate(columns)
    ]
    origin = frame.origin
    names = [name for at, name in enumerate(origin.header) if origin.roles.get(at) not in _NOT_INPUTS]
    schema = Schema(_limit_levels(columns, values), names, origin.named, left_out)
    if frame is not whole:
        values, kept = np.full((len(whole), len(columns)), np.nan), values
        values[rows] = kept
    return schema, values


def _read_columns(frame: Frame) -> tuple[list[Column], list[LeftOut], Floats]:
    origin = frame.origin
    if isinstance(frame.data, np.ndarray) and not origin.named:
        schema = Schema.numeric(frame.shape[1])
        return schema.inputs, [], schema.values(frame)
    columns: list[Column] = []
    left_out, values = [], np.empty(frame.shape, order="F")
    for position, name in enumerate(frame.names):
        cells = Cells.of(frame, position)
        if origin.roles.get(position) in _NOT_INPUTS or not (name or cells.filled.any()):
            continue
        found = _classify(cells, origin.roles.get(position))
        if isinstance(found, LeftOut):
            left_out.append(found)
            continue
        origin.find(name)  # Columns are matched by name later, so the name must be its own.
        values[:, len(columns)] = found[1]
        columns.append(found[0])
    if not columns:
        reasons = "".join(f" {quote(column.name)} was left out: {column.reason}." for column in left_out[:2])
        raise ValueError(f"{origin.name} has no column to predict from, beside the target.{reasons}")
    return columns, left_out, values[:, : len(columns)]


def _classify(cells: Cells, role: str | None) -> tuple[Column, Floats] | LeftOut:
    """What the column holds, judged from its name and its cells unless the user has given it a `role`."""
    name, origin, filled = cells.name, cells.origin, int(cells.filled.sum())
    if role == "ignore":
        return LeftOut(name, "--ignore names it")
    if not filled:
        return LeftOut(name, "it is empty") if origin.named else (Column(name), read(cells, Column(name)))
    if not name:
        return LeftOut(f"column {cells.position + 1}", "it has no name")
    column = recognise(cells, strict=role == "number")
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    label, numbering = bool(_LABEL_NAME.fullmatch(words)), bool(_NUMBERING_NAME.fullmatch(words))
    typed = cells.position in origin.categorical and column.kind not in ("category", "boolean")
    if role == "category" or (typed and role is None):
        return fit_levels(cells, replace(column, identifier=label))
    if role == "number":
        column = replace(column, kind="number")
    remedy = origin.advice(
        ", or name the column with --category or --ignore", ", or give it the category type"
    )
    # Whatever a model kept of such a column would tell those rows' values.
    if (
        filled < 3
        and len(cells.lines) > FEW_LEVELS
        and origin.named
        and column.kind not in ("category", "boolean")
    ):
        return LeftOut(name, "it is all but empty")
    values = None if column.kind == "category" else read(cells, column, remedy)
    if values is not None and (
        role or column.kind != "number" or not (label or numbering) or (values % 1 > 0).any()
    ):
        return with_style(column, cells, values), values
    variety = pc.count_distinct(cells.text).as_py()
    rarely_repeats = variety == filled or variety > max(filled / 2, FEW_LEVELS)
    if rarely_repeats and origin.named:
        keep = origin.advice(f" (--{column.kind} keeps it)", "")
        if label or numbering:
            return LeftOut(name, f"it is an identifier{keep}", identifier=True)
        return LeftOut(name, f"its text hardly repeats, as in names or notes{keep}")
    if values is None or label:
        return fit_levels(cells, replace(column, identifier=label))
    return with_style(column, cells, values), values


def with_style(column: Column, cells: Cells, values: Floats) -> Column:
    """`column` with all that reading it has shown of how it is written."""
    style = column.style | cells.style
    sizes = np.abs(values[:: len(values) // _SUMMARY_SAMPLE + 1])
    if column.kind == "number" and not column.unit and (sizes <= 1.5).sum() > 9 * (sizes > 1.5).sum():
        style["range"] = "fractions"
    return replace(column, style=style)


def fit_levels(cells: Cells, column: Column) -> tuple[Column, Floats]:
    """The column as categories. A level of one row alone would tell that row's value, so it is not named."""
    rows, texts = categories.spellings(cells)
    match_case = categories.case_matters(rows, texts)
    codes, names = pd.factorize(
        np.array([categories.level(it, match_case) for it in texts], object), sort=True
    )
    named = (np.bincount(codes[rows]) > 1) | (names == "")
    positions = np.where(named, np.cumsum(named) - 1, named.sum())
    return Column(
        column.name,
        "category",
        missing=column.missing,
        levels=names[named].tolist(),
        own_levels=int(named.sum()),
        shares_input=not named.all(),
        match_case=match_case,
        identifier=column.identifier,
    ), positions[codes[rows]].astype(np.float64)


def _limit_levels(columns: list[Column], values: Floats) -> list[Column]:
    """Let the rarest levels share an input where there are too many. `values` get the new positions."""
    counts = np.array([column.own_levels for column in columns])
    room = min(MAX_INPUTS, _LEVEL_CELLS // len(values))
    most = MAX_LEVELS
    while most > FEW_LEVELS and np.minimum(counts, most).sum() > room:
        most -= 1
    for at in np.flatnonzero(counts > most):
        column, codes = columns[at], values[:, at].astype(np.intp)
        commonest = np.argsort(-np.bincount(codes)[: counts[at]], kind="stable")
        order = np.r_[np.sort(commonest[:most]), np.sort(commonest[most:]), counts[at]]
        moved = np.argsort(order).astype(np.float64)
        values[:, at] = moved[codes]
        levels = [column.levels[code] for code in order[:-1]]
        stand_ins = moved[np.array(column.stand_ins, np.intp)].tolist()
        columns[at] = replace(column, levels=levels, own_levels=most, shares_input=True, stand_ins=stand_ins)
    return columns


def _row_keys(values: Floats, target: Any) -> np.ndarray:
    """A hash of each row, which copies share."""
    keys = np.zeros(len(values), np.uint64)
    for column in [*values.T, *([] if target is None else target.reshape(len(values), -1).T)]:
        keys = keys * np.uint64(1_000_003) + pd.util.hash_array(
            column.astype(object) if column.dtype.kind in "US" else np.ascontiguousarray(column)
        )
    return keys


def _summarise(
    column: Column, values: Floats, weights: Floats, different: np.ndarray, totals: Floats
) -> Column:
    """`column` with what it needs to encode dates and to stand in for gaps.

    `different` has one position for each set of equal rows, and `totals` their weights.
    """
    gaps = np.isnan(values)
    known = np.flatnonzero(
        ~gaps[different] if gaps.any() else np.ones(len(different[:_SUMMARY_SAMPLE]), bool)
    )
    known = known[:_SUMMARY_SAMPLE]
    sample, mass = (values[different[known]], totals[known]) if len(known) else (np.zeros(1), np.ones(1))
    order = np.argsort(sample, kind="stable")
    sample, mass = sample[order], np.cumsum(mass[order])
    cycles = _cycles(sample) if column.kind == "date" else [DAY] * (column.kind == "time")
    if column.kind != "category":
        group = np.arange(len(sample)) * max(len(sample) // _ROWS_IN_A_SUMMARY, 1) // len(sample)
        sample = (np.bincount(group, sample) / np.bincount(group))[group]
        if len(sample) == 1:
            sample = np.array([float(f"{sample[0]:.0e}")])
    shares = np.r_[0.5, (np.arange(STAND_INS) + 0.5) / STAND_INS]
    median, *stand_ins = sample[np.searchsorted(mass, shares * mass[-1])].tolist()
    marks_gaps = bool(np.maximum(weights[gaps], 1).sum() >= _GAPS_TO_LEARN_FROM)
    return replace(column, cycles=cycles, median=median, marks_gaps=marks_gaps, stand_ins=stand_ins)


def _cycles(days: Floats) -> list[float]:
    """The periods that the dates cover more than once, and within which they vary."""

    def varies(period: float) -> bool:
        return bool(abs(np.exp(2j * np.pi * days / period).mean()) < 0.99)

    return [period for period in (DAY, WEEK, YEAR) if np.ptp(days) > 1.5 * period and varies(period)]


def _may_be_serial_dates(numbers: Floats) -> bool:
    """Whether all lie in the years 2000 to 2039, as a spreadsheet counts days."""
    return bool(len(numbers) > FEW_LEVELS and 36526 <= np.nanmin(numbers) < np.nanmax(numbers) < 51136)


def remarks(schema: Schema, values: Floats) -> list[str]:
    """What the user should check in the columns that were used."""
    numeric = [(column, values[:, at]) for at, column in enumerate(schema.inputs) if column.kind == "number"]
    notes = [
        f"{quote(column.name)} holds {code:.10g}, far from its other values; if that means no reading, give "
        f"--missing {code:.10g}."
        for column, numbers in numeric
        if (code := suspect_code(numbers[:: len(numbers) // 2**15 + 1])) is not None
    ]
    if serials := [it.name for it, numbers in numeric if _may_be_serial_dates(numbers)]:
        notes.append(f"If {listing(serials)} holds a spreadsheet's dates as numbers, format it as dates.")
    first, named = schema.inputs[0], values[:, 0] != 0
    if (
        first.levels[:1] == [""]
        and named[0]
        and 2 < named.sum() < len(named) / 2
        and not (named[1:] & named[:-1]).any()
    ):
        notes.append(f"If an empty cell of {quote(first.name)} means the same as above, fill it in.")
    # These stay, since a day or a step counts one by one too.
    counters = [column.name for column, numbers in numeric if (np.diff(numbers) == 1).all()]
    if counters and len(schema.inputs) > 1 and len(values) > FEW_LEVELS:
        notes.append(f"{listing(counters)} rises by one a row; --ignore it if it only numbers the rows.")
    return notes
