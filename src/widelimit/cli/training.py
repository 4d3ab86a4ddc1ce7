"""From a user's file to the arrays that a regressor is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from widelimit.cli.inference import LeftOut, classify, row_counters, summarise
from widelimit.cli.reading.cells import Cells
from widelimit.cli.reading.names import counted, listing, quote
from widelimit.cli.reading.numbers import usual_unit
from widelimit.cli.reading.settings import MAX_INPUTS, MAX_TRAINING_CELLS, MAX_TRAINING_ROWS, Settings
from widelimit.cli.reading.table import Batch, Expected, Table, open_table
from widelimit.cli.schema import Column, Kind, Schema, ValueReader
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory

_ROWS_TO_SPOT_A_TOTAL = 10


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named, by what they are for."""

    target: str
    weight: str | None = None
    ignore: Sequence[str] = ()
    category: Sequence[str] = ()
    number: Sequence[str] = ()


@dataclass(frozen=True)
class TrainingData:
    """The usable rows of a table, with one column of `values` for each of the schema's inputs."""

    schema: Schema
    values: Floats
    target: Floats
    weights: Floats
    rows_without_target: int
    left_out: list[LeftOut]
    notes: list[str]


def read_training(path: Path, roles: Roles, settings: Settings) -> TrainingData:
    """Read a whole table, and decide what its columns are."""
    with open_table(path, settings, Expected([roles.target])) as table:
        target_name = table.names[table.find(roles.target)]
        weight_name = None if roles.weight is None else table.names[table.find(roles.weight)]
        given = _given_roles(table, roles)
        batch = _whole(table)
    reader = ValueReader(table)
    target = Column(target_name, "number", usual_unit(reader.cells(batch, target_name)))
    y = reader.target(batch, target)
    rows = np.flatnonzero(~np.isnan(y))
    unlabelled = len(y) - len(rows)
    if len(rows) > _ROWS_TO_SPOT_A_TOTAL and _is_total(y[rows]):
        line = f"{table.line_word} {batch.lines[rows[-1]]}"
        table.notes.append(f"Skipped {line} as a row of totals: its target is the sum of all the others.")
        rows = rows[:-1]
    weights = reader.weights(batch.take(rows), weight_name) if weight_name else np.ones(len(rows))
    if not weights.all():
        table.notes.append(f"Skipped {counted(int((weights == 0).sum()), 'row')} of weight 0.")
        rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) < 2:
        raise ValueError(
            f"{table.name} has {counted(len(rows), 'usable row')}; a fit needs at least 2 with a target."
        )
    batch = batch if len(rows) == len(batch) else batch.take(rows)
    inputs, values, left_out = _inputs(reader, batch, given, weights)
    steps = np.flatnonzero(np.diff(batch.lines, prepend=-1) != 1)
    line_steps = np.column_stack([steps, batch.lines[steps]]).tolist()
    schema = Schema(inputs, target, weight_name, table.names, table.has_header, path.name, line_steps)
    _check_size(table, schema, len(rows))
    if not table.has_header:
        table.notes.append(f"There is no header, so the columns are called 1 to {len(table.names)}.")
    if counters := row_counters(inputs, values):
        table.notes.append(
            f"{listing(counters)} rises by one a row; --ignore it if it only numbers the rows."
        )
    return TrainingData(schema, values, y[rows], weights, unlabelled, left_out, table.notes)


def _given_roles(table: Table, roles: Roles) -> dict[int, str]:
    named = {"target": [roles.target], "weight": [] if roles.weight is None else [roles.weight]}
    given: dict[int, str] = {}
    for role, names in (
        named | {role: getattr(roles, role) for role in ("ignore", "category", "number")}
    ).items():
        for name in names:
            for position in table.matches(name) or [table.find(name)]:
                if given.setdefault(position, role) != role:
                    raise ValueError(f"column {quote(name)} cannot be both --{given[position]} and --{role}.")
    return given


def _whole(table: Table) -> Batch:
    most = min(MAX_TRAINING_ROWS, MAX_TRAINING_CELLS // len(table.names))
    batches, rows = [], 0
    for batch in table.batches:
        batches.append(batch)
        rows += len(batch)
        if rows > most:
            raise ValueError(
                f"{table.name} has more than {most:,} rows, the limit for a fit to "
                f"{counted(len(table.names), 'column')}; fit a random sample of them."
            )
    if not rows:
        raise ValueError(f"{table.name} has a header and no rows.")
    columns = [pa.concat_arrays(parts) for parts in zip(*(batch.columns for batch in batches), strict=True)]
    return Batch(np.concatenate([batch.lines for batch in batches]), columns)


def _is_total(y: Floats) -> bool:
    # Being larger than any other row rules out targets that sum to nothing, or have one nonzero pair.
    return bool(np.isclose(y[-1], y[:-1].sum(), rtol=1e-5, atol=0) and abs(y[-1]) > np.abs(y[:-1]).max())


def _inputs(
    reader: ValueReader, batch: Batch, given: dict[int, str], weights: Floats
) -> tuple[list[Column], Floats, list[LeftOut]]:
    table = reader.table
    forced: dict[str | None, Kind] = {"category": "category", "number": "number"}
    inputs, values, left_out = [], [], []
    for position, name in enumerate(table.names):
        role, cells = given.get(position), Cells(table, batch, position)
        if role in ("target", "weight") or not (name or cells.filled.any()):
            continue
        column = LeftOut(name, "--ignore names it") if role == "ignore" else classify(cells, forced.get(role))
        if isinstance(column, LeftOut):
            left_out.append(column)
            continue
        table.find(name)  # Columns are matched by name later, so the name must be its own.
        values.append(reader.read(cells, column, ", or name the column with --category or --ignore"))
        inputs.append(summarise(column, values[-1], weights))
    if not inputs:
        reasons = "".join(f" {quote(column.name)} was left out: {column.reason}." for column in left_out[:2])
        raise ValueError(f"{table.name} has no column to predict from, beside the target.{reasons}")
    return inputs, np.column_stack(values), left_out


def _check_size(table: Table, schema: Schema, rows: int) -> None:
    widest = quote(max(schema.inputs, key=lambda column: column.width).name)
    remedy = f"leave out columns such as {widest} with --ignore"
    if schema.width > MAX_INPUTS:
        raise ValueError(
            f"{table.name} makes {schema.width:,} inputs, counting one for each category, and the limit is "
            f"{MAX_INPUTS:,}; {remedy}."
        )
    require_memory(16 * rows * schema.width, f"Encoding {table.name}", f"use fewer rows, or {remedy}")
