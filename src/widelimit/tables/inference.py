"""Deciding what each column of a training table is, which are left out, and what is remembered of them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from widelimit.runtime.arrays import Floats
from widelimit.tables.arrow import matching
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.frame import Frame, as_frame
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import FEW_LEVELS, read, recognise
from widelimit.tables.names import quote
from widelimit.tables.schema import LeftOut, Schema
from widelimit.tables.summaries import SAMPLE_ROWS, summarise

MAX_LEVELS = 1_000
MAX_INPUTS = 5_000
_THING = "row|record|serial|sample|case|obs|observation|customer|client|user|patient|subject|account|invoice"
# "Store ID" is surely a label. "Row" and "invoice no" are if few values repeat; "Reynolds number" never is.
_LABEL_NAME = re.compile(rf"(.* )?(id|uuid|guid)|(id|uuid|guid) .*|({_THING}|order|product|item)id")
_NUMBERING_NAME = re.compile(
    rf"|{_THING}|key|code|ref|reference|sku|barcode|rownames|unnamed \d+|index level \d+"
    rf"|(({_THING}|order|line|s|sl|sr) ?)?(no|nr|num|number|idx|index)"
)
# These name measurements too (NO is a gas), so one repeated value keeps the column.
_VAGUE_NAMES = ("no", "num", "number", "index", "obs", "observation", "sample", "case")
_FRACTION = r".*[.,]\d*[1-9].*"
_NOT_INPUTS = ("target", "weight")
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
    columns = summarise(columns, values, weights[rows], None if target is None else np.asarray(target)[rows])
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
    if role == "number":
        column = replace(column, kind="number")
    words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()
    label = bool(_LABEL_NAME.fullmatch(words))
    identifier = label or bool(_NUMBERING_NAME.fullmatch(words))
    measured = column.kind not in ("category", "boolean")
    as_levels = role == "category" or (role is None and measured and cells.position in origin.categorical)
    whole = column.kind == "number" and identifier and not matching(cells.text, _FRACTION).any()
    if not (as_levels or role) and (whole or column.kind == "category"):
        variety = pc.count_distinct(cells.text).as_py()
        seldom_repeats = variety > max(filled / 2, FEW_LEVELS) and not (whole and words in _VAGUE_NAMES)
        if origin.named and (variety == filled or seldom_repeats):
            reason = "it is an identifier" if identifier else "its text hardly repeats, as in names or notes"
            return LeftOut(name, reason + origin.advice(f" (--{column.kind} keeps it)", ""), identifier)
        as_levels = label or column.kind == "category"
    if as_levels:
        return _fit_levels(cells, replace(column, identifier=label))
    if measured and origin.named and filled < 3 and len(cells.lines) > FEW_LEVELS:
        return LeftOut(name, "it is all but empty")  # Any summary of it would tell those rows' values.
    remedy = origin.advice("name the column with --category or --ignore", "give it the category type")
    values = read(cells, column, f", or {remedy}")
    return with_style(column, cells, values), values


def with_style(column: Column, cells: Cells, values: Floats) -> Column:
    """`column` with all that reading it has shown of how it is written."""
    style = column.style | cells.style
    sizes = np.abs(values[:: len(values) // SAMPLE_ROWS + 1])
    if column.kind == "number" and not column.unit and (sizes <= 1.5).sum() > 9 * (sizes > 1.5).sum():
        style["range"] = "fractions"
    return replace(column, style=style)


def _fit_levels(cells: Cells, column: Column) -> tuple[Column, Floats]:
    """The column as categories. A level of one row alone would tell that row's value, so it is not named."""
    rows, texts = categories.spellings(cells)
    found, match_case = categories.levels(rows, texts)
    codes, names = pd.factorize(found, sort=True)
    named = (np.bincount(codes[rows]) > 1) | (names == "")
    positions = np.where(named, np.cumsum(named) - 1, named.sum())
    levels = names[named].tolist()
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
