"""Deciding what each column of a training table is, which are left out, and what is remembered of them."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats
from widelimit.tables.cells import MISSING, CellError, Cells
from widelimit.tables.column import Column
from widelimit.tables.frame import Frame, Table, as_frame
from widelimit.tables.kinds import categories, split_dates
from widelimit.tables.kinds.values import FEW_LEVELS, read, recognise
from widelimit.tables.names import quote
from widelimit.tables.schema import LeftOut, Schema
from widelimit.tables.summaries import SAMPLE_ROWS, summarise

MAX_LEVELS = 1_000
MAX_INPUTS = 5_000
_THING = "row|record|serial|sample|case|obs|observation|customer|client|user|patient|subject|account|invoice"
# These names only raise the question whether whole numbers are identifiers. The values answer it.
_LABEL_NAME = re.compile(rf"(.* )?(id|uuid|guid)|(id|uuid|guid) .*|({_THING}|order|product|item)id")
_NUMBERING_NAME = re.compile(
    rf"{_THING}|key|code|ref|reference|sku|barcode|rownames|unnamed \d+|index level \d+"
    rf"|(({_THING}|order|line|s|sl|sr) ?)?(no|nr|num|number|idx|index)"
)
_NOT_INPUTS = ("target", "weight")
# The levels of a long table get inputs of their own only while all their cells stay below this.
_LEVEL_CELLS = 10**8


def fit_schema(
    X: Table, weights: Floats | None = None, target: ArrayLike | None = None
) -> tuple[Schema, Floats]:
    """Decide how a training table's columns become inputs.

    Args:
        X: A pandas, Polars or Arrow frame, an array, a sparse matrix or a `Frame`.
        weights: (rows,). Rows of weight 0 are not looked at, and their values are NaN.
        target: (rows,), of any type. It tells copies, identifiers and holidays from other rows and columns.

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
    y = np.zeros(len(frame)) if target is None else np.asarray(target)[rows]
    y = (y if y.dtype.kind in "fiub" else pd.factorize(y, sort=True)[0]).astype(np.float64)
    columns, left_out, values = _read_columns(frame, y)
    columns = summarise(columns, values, weights[rows], y)
    origin = frame.origin
    names = [name for at, name in enumerate(origin.header) if origin.roles.get(at) not in _NOT_INPUTS]
    schema = Schema(_limit_levels(columns, values), names, origin.named, left_out)
    if frame is not whole:
        values, kept = np.full((len(whole), len(columns)), np.nan), values
        values[rows] = kept
    return schema, values


def _read_columns(frame: Frame, y: Floats) -> tuple[list[Column], list[LeftOut], Floats]:
    origin = frame.origin
    if isinstance(frame.data, np.ndarray) and not origin.named:
        schema = Schema.numeric(frame.shape[1])
        return _with_dates(frame, schema.inputs, values := schema.values(frame).copy()), [], values
    columns: list[Column] = []
    left_out, faults, values = [], [], np.empty(frame.shape, order="F")
    for position, name in enumerate(frame.names):
        cells = Cells.of(frame, position)
        if origin.roles.get(position) in _NOT_INPUTS or not (name or cells.filled.any()):
            continue
        try:
            found = _classify(cells, origin.roles.get(position), y)
        except CellError as error:
            faults.append(str(error))
            continue
        if isinstance(found, LeftOut):
            left_out.append(found)
            continue
        origin.find(name)  # Columns are matched by name later, so the name must be its own.
        values[:, len(columns)] = found[1]
        columns.append(found[0])
    if faults:
        raise CellError(" ".join(faults))
    if not columns:
        reasons = "".join(f" {quote(column.name)} was left out: {column.reason}." for column in left_out[:2])
        raise ValueError(f"{origin.name} has no column to predict from, beside the target.{reasons}")
    return _with_dates(frame, columns, values), left_out, values[:, : len(columns)]


def _with_dates(frame: Frame, columns: list[Column], values: Floats) -> list[Column]:
    """A column of years beside its months becomes one of dates, in `values` too."""
    for at, column in enumerate(columns):
        if column.kind == "number" and split_dates.are_years(values[:, at], column.name):
            cells = [Cells.of(frame, frame.origin.find(it.name)) for it in columns]
            measured = np.where([it.kind == "number" for it in columns], values[:, : len(columns)], np.nan)
            if parts := split_dates.find_parts(at, cells, measured):
                columns[at] = replace(column, kind="date", parts=parts)
                values[:, at] = split_dates.read_parts(*(cells[part] for part in (at, *parts)))
    return columns


def _classify(cells: Cells, role: str | None, y: Floats) -> tuple[Column, Floats] | LeftOut:
    """What the column holds, judged from its cells unless the user has given it a `role`."""
    name, origin, filled = cells.name, cells.origin, int(cells.filled.sum())
    if role == "ignore":
        return LeftOut(name, "--ignore names it")
    if not filled:
        return LeftOut(name, "it is empty") if origin.named else (Column(name), read(cells, Column(name)))
    if not name:
        return LeftOut(f"column {cells.position + 1}", "it has no name")
    column = recognise(cells, strict=role == "number")
    if role == "number":
        column = replace(column, kind="number")
    words = " ".join(re.findall(r"[^\W_]+|\(", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    label = bool(_LABEL_NAME.fullmatch(words)) and "(" not in words  # Brackets hold a unit.
    suspect = not role and (label or bool(_NUMBERING_NAME.fullmatch(words)))
    stated = role == "category" or (not role and cells.position in origin.categorical)
    if column.kind == "category" and role != "category" and origin.named:
        variety = pc.count_distinct(cells.text).as_py()
        if variety == filled or variety > max(0.75 * filled, FEW_LEVELS):
            reason = "it is an identifier" if suspect else "its text hardly repeats, as in names or notes"
            return LeftOut(name, reason + origin.advice(" (--category keeps it)", ""))
    if column.kind == "category" or (stated and (role or column.kind != "boolean")):
        return _fit_levels(cells, replace(column, identifier=label))
    if column.kind != "boolean" and origin.named and filled < 3 and len(cells.lines) > FEW_LEVELS:
        return LeftOut(name, "it is all but empty")  # Any summary of it would tell those rows' values.
    remedy = origin.advice(
        "name the column with --ignore or --category", "drop the column or give it the category type"
    )
    values = read(cells, column, f", or {remedy}")
    if suspect and column.kind == "number" and not column.unit and not (values % 1 > 0).any():
        return _whole_numbers(cells, column, values, y, label)
    return with_style(column, cells, values), values


def _whole_numbers(
    cells: Cells, column: Column, values: Floats, y: Floats, label: bool
) -> tuple[Column, Floats] | LeftOut:
    """Under a name that suggests an identifier: left out, categories, or a measurement after all."""
    means = pd.Series(y).rank().groupby(values).mean().to_numpy()  # In the order of the values.
    means, known = (means - means.mean()) / (means.std() or 1), values[~np.isnan(values)]
    smoothness = np.mean(means[1:] * means[:-1]) if len(means) > 1 else 0.0
    trend = abs(np.mean(means * np.linspace(-1, 1, len(means)))) * np.sqrt(3)
    if len(means) < len(known) and len(means) <= max(len(known) / 2, FEW_LEVELS):
        if label and smoothness < 0.6:
            return _fit_levels(cells, replace(column, identifier=True))
        return with_style(column, cells, values), values
    related, steps = max(smoothness, trend) * np.sqrt(len(means)) > 3, np.diff(known)
    in_order = len(steps) > 0 and ((steps >= 0).all() or (steps <= 0).all())
    serial = label or in_order or (len(means) == len(known) and np.ptp(known) < 2 * len(known))
    if not (in_order and np.median(np.abs(steps)) == 1) and (related or not serial):
        return with_style(column, cells, values), values
    if related and not cells.origin.is_file:
        message = f"{quote(column.name)} counts the rows, so it was left out although the target follows it."
        warnings.warn(f"{message} If it is a time or a measurement, rename it.", stacklevel=2)
    return LeftOut(column.name, "it is an identifier" + cells.origin.advice(" (--number keeps it)", ""))


def with_style(column: Column, cells: Cells, values: Floats) -> Column:
    """`column` with all that reading it has shown of how it is written."""
    style = column.style | cells.style
    sizes = np.abs(values[:: len(values) // SAMPLE_ROWS + 1])
    if column.kind == "number" and not column.unit and (sizes <= 1.5).sum() > 9 * (sizes > 1.5).sum():
        style["range"] = "fractions"
    return replace(column, style=style)


def _fit_levels(cells: Cells, column: Column) -> tuple[Column, Floats]:
    """The column as categories. Levels of one row alone share an input."""
    rows, texts = categories.spellings(cells)
    found, match_case = categories.levels(rows, texts)
    codes, names = pd.factorize(found, sort=True)
    named = (np.bincount(codes[rows]) > 1) | np.array([name.lower() in MISSING for name in names])
    positions = np.where(named, np.cumsum(named) - 1, named.sum())
    levels = [categories.stored_level(name) for name in names[named]]
    column = replace(column, kind="category", unit="", style={}, levels=levels, own_levels=len(levels))
    return replace(column, shares_input=not named.all(), match_case=match_case), positions[codes[rows]] * 1.0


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
