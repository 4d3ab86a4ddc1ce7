"""From a user's file to what an estimator is fitted to, and from later files to rows like those."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats, Indices, Mask
from widelimit.tables import targets
from widelimit.tables.arrow import as_text, matching
from widelimit.tables.cells import MISSING, Cells
from widelimit.tables.column import Column
from widelimit.tables.files.table import Expected, OpenTable, open_table
from widelimit.tables.frame import Frame, Origin, concatenate
from widelimit.tables.inference import with_style
from widelimit.tables.kinds import categories
from widelimit.tables.kinds.values import FEW_LEVELS, read, recognise
from widelimit.tables.names import counted, quote
from widelimit.tables.schema import Schema
from widelimit.tables.settings import MAX_TRAINING_CELLS, MAX_TRAINING_ROWS, Settings

_ROWS_TO_SPOT_A_TOTAL, _LABEL_COLUMNS = 10, 3
_TARGET_REMEDY = ", name it with --missing, or give --category if the target has classes"


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named, by what they are for."""

    target: str
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    ignore: Sequence[str] = ()
    category: Sequence[str] = ()
    number: Sequence[str] = ()


class _Levels(set[str]):
    """A schema's stored levels, which can be asked for a word."""

    def __contains__(self, word: object) -> bool:
        return not self.isdisjoint({word, categories.stored_level(str(word))})


@dataclass(frozen=True)
class TrainingFile:
    """What a model remembers of the file that `widelimit fit` read.

    Attributes:
        name: The file's name, without its folder.
        header: Every column, in order. Without `has_header` they are called 1, 2, 3 and so on.
        line_steps: Pairs of a training row and its line in the file; rows in between follow line by line.
    """

    name: str
    header: list[str]
    has_header: bool
    target: Column
    line_steps: list[list[int]]
    roles: Roles
    settings: Settings = field(default_factory=Settings)

    def lines(self, rows: Indices) -> Indices:
        """The lines of the training file that these training rows came from."""
        starts, lines = np.array(self.line_steps).T
        step = np.searchsorted(starts, rows, side="right") - 1
        return lines[step] + rows - starts[step]

    @contextmanager
    def open_rows(self, path: Path, schema: Schema, settings: Settings) -> Iterator[OpenTable]:
        """Open a table of new rows, and check that it has the model's columns."""
        names = [column.name for column in schema.inputs]
        orders = (self.header, [name for name in self.header if name != self.target.name], names)
        levels = _Levels(level.casefold() for column in schema.inputs for level in column.levels)
        with open_table(path, settings, Expected(names, orders, levels, self.has_header)) as table:
            if not table.has_header and len(table.names) not in map(len, orders):
                raise ValueError(
                    f"{table.name} has no header and {len(table.names)} columns; it needs "
                    f"{len(self.header)}, in the order of the training file, or one fewer without the target."
                )
            schema.locate(table)
            yield table

    def targets(self, frame: Frame) -> NDArray[Any]:
        """The true values in `frame`: numbers with NaN for none, or labels with "" for none."""
        return _target_values(Cells.of(frame, frame.origin.find(self.target.name)), self.target)

    def weight_in(self, table: Origin) -> str | None:
        """The name of the column of weights, if training had one and `table` has it too."""
        return self.roles.weight if self.roles.weight and table.matches(self.roles.weight) else None

    def weights(self, frame: Frame) -> Floats:
        """The weights in `frame`, or ones if it has no such column."""
        return _weights(frame, self.weight_in(frame.origin))


@dataclass(frozen=True)
class TrainingData:
    """The usable rows of a file. `frame` knows its columns' roles, so its target cannot become an input."""

    file: TrainingFile
    frame: Frame
    target: NDArray[Any]
    weights: Floats
    groups: Indices | None
    times: Floats | None
    rows_without_target: int
    notes: list[str]


def read_training(path: Path, roles: Roles, settings: Settings, target: Column | None = None) -> TrainingData:
    """Read a whole table, and take its weights, groups, times and target, which a model may know already."""
    with open_table(path, settings, Expected([roles.target])) as table:
        position, given = table.find(roles.target), _given_roles(table, roles)
        frame = _whole(table)
    cells = Cells.of(frame, position)
    target, y = (target, _target_values(cells, target)) if target else _fit_target(cells, given.get(position))
    if target.kind == "category" and (words := [it for it in target.levels if it.lower() in MISSING]):
        table.notes.append(f"{quote(words[0])} is a class; if it means no label, give --missing {words[0]}.")
    elif target.kind == "category" and ((y == "") & matching(as_text(cells.array), r".*\S.*")).any():
        table.notes.append("Words such as NA were read as no label; --missing none makes them classes.")
    rows = np.flatnonzero(y != "" if target.kind == "category" else ~np.isnan(y))
    unlabelled = len(y) - len(rows)
    if target.kind != "category" and (totals := _totals(frame, rows, y[rows])).any():
        lines = ", ".join(map(str, frame.lines[rows[totals]][:5])) + ", ..." * int(totals.sum() > 5)
        table.notes.append(f"Skipped {table.line_word} {lines} as totals: the target is the sum of others'.")
        rows = rows[~totals]
    weights = _weights(frame, roles.weight, rows)
    if not weights.all():
        table.notes.append(f"Skipped {counted(int((weights == 0).sum()), 'row')} of weight 0.")
        rows, weights = rows[weights > 0], weights[weights > 0]
    if len(rows) < 2:
        raise ValueError(
            f"{table.name} has {counted(len(rows), 'usable row')}; a fit needs at least 2 with a target."
        )
    frame, y = (frame, y) if len(rows) == len(frame) else (frame.take(rows), y[rows])
    if target.kind == "number":
        _refuse_code(Cells.of(frame, position), y)
    if not table.has_header:
        table.notes.append(f"There is no header, so the columns are called 1 to {len(table.names)}.")
    groups = None if roles.group is None else targets.codes(Cells.of(frame, table.find(roles.group)))
    times = None if roles.time is None else _times(Cells.of(frame, table.find(roles.time)))
    steps = np.flatnonzero(np.diff(frame.lines, prepend=-1) != 1)
    line_steps = np.column_stack([steps, frame.lines[steps]]).tolist()
    roles = replace(roles, weight=roles.weight and table.names[table.find(roles.weight)])
    file = TrainingFile(path.name, table.names, table.has_header, target, line_steps, roles, settings)
    table.roles = given | {position: "target"}
    return TrainingData(file, frame, y, weights, groups, times, unlabelled, table.notes)


def _given_roles(table: Origin, roles: Roles) -> dict[int, str]:
    named = {"target": [roles.target], "weight": [] if roles.weight is None else [roles.weight]}
    given: dict[int, str] = {}
    for role, names in (named | {it: getattr(roles, it) for it in ("ignore", "category", "number")}).items():
        for name in names:
            for position in table.matches(name) or [table.find(name)]:
                earlier = given.get(position, role)
                if earlier != role and not (earlier == "target" and role in ("category", "number")):
                    raise ValueError(f"column {quote(name)} cannot be both --{earlier} and --{role}.")
                given[position] = role
    for name, *_ in (code.rpartition("=") for code in table.settings.missing):
        if name and not table.matches(name):
            table.find(name)
    return given


def _whole(table: OpenTable) -> Frame:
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
    return concatenate(batches)


def _fit_target(cells: Cells, role: str | None) -> tuple[Column, NDArray[Any]]:
    """Words are classes, and so are two numbers, unless the user has given the column a `role`."""
    column = recognise(cells, strict=True) if cells.filled.any() else Column(cells.name)
    if column.kind == "date" and role != "category":
        dated = cells.filled & ~matching(cells.text, r"\d+")
        cells.refuse(dated, "is a date, and cannot be a target; predict the days from another date.")
    if column.kind not in ("category", "boolean") and role != "category":
        column = replace(column, kind="duration" if column.kind in ("time", "duration") else "number")
        values = _target_values(cells, column)
        known = values[~np.isnan(values)]
        if role == "number" or len(known) == 2 or len(np.unique(known)) != 2:
            return with_style(column, cells, values), values
    rows, texts = categories.spellings(cells)
    names, match_case = categories.levels(rows, texts)
    # A class is written as most of its rows write it.
    spelling = {
        names[at]: (texts[at] or "").strip() for at in np.argsort(-np.bincount(rows), kind="stable")[::-1]
    }
    # NA and a dash are classes too, except beside yes and no, or two numbers.
    pair = column.kind != "category" and len({it.lower() for it in spelling.values()} - {*MISSING}) <= 2
    gaps = {*MISSING} - {"none"} if pair and "none" not in cells.missing else {""}
    levels = sorted({label for label in spelling.values() if label.lower() not in gaps})
    if len(levels) > max(len(rows) / 2, FEW_LEVELS):
        cells.refuse(cells.filled, "is not a number, and the target's values hardly repeat, as classes do.")
    column = Column(cells.name, "category", missing=column.missing, levels=levels, match_case=match_case)
    return column, _target_values(cells, column)


def _target_values(cells: Cells, column: Column) -> NDArray[Any]:
    values = read(cells, column, _TARGET_REMEDY)
    if column.kind != "category":
        return values
    rows, texts = categories.spellings(cells.without(column.missing))
    written = np.array([(text or "").strip() for text in texts], object)[rows]
    labels = np.where(cells.filled, written, "")  # A class that training lacked keeps its name.
    known = ~np.isnan(values) & (written != "")
    labels[known] = np.array(column.levels, object)[values[known].astype(np.intp)]
    return labels


def _refuse_code(cells: Cells, y: Floats) -> None:
    if "none" not in cells.missing and (code := targets.suspect_code(y)) is not None:
        cells.refuse(
            y == code,
            f"looks like a code for a missing value: it stands in {counted(int((y == code).sum()), 'row')}, "
            f"far from the rest. Give --missing {code:.10g} to treat it so, or --missing none if it is real.",
        )


def _totals(frame: Frame, rows: Indices, y: Floats) -> Mask:
    """Which rows are sums: the first or last, of all others; or one labelled so, of those next to it."""
    labelled = np.zeros(len(y), bool)
    first_columns = map(frame.column, range(frame.shape[1])[:_LABEL_COLUMNS])
    for column in (it for it in first_columns if it.type == "string"):
        found = matching(column, r"(?i).*(?:total|summe|gesamt).*")[rows]
        if found.any():  # A bare Total that recurs is a category, as beside Male and Female.
            bare = matching(column, r"(?i)\s*(?:total|gesamt)\s*")[rows]
            labelled |= found & ~(bare & (bare.sum() > 1))
    # Being larger than any other row rules out targets that sum to nothing, or have one nonzero pair.
    for end in (0, -1) if len(y) > _ROWS_TO_SPOT_A_TOTAL else ():
        labelled[end] |= abs(y[end]) > np.abs(np.delete(y, end)).max()
    run = np.cumsum(labelled)
    sums, sizes = (np.bincount(run[~labelled], it, labelled.sum() + 1) for it in (y[~labelled], None))
    sums, totals = np.where(sizes > 1, sums, np.nan), labelled.copy()
    options = (sums[:-1], sums[1:], np.full(len(sums) - 1, y[~labelled].sum() if len(y) > 2 else np.nan))
    totals[labelled] = np.isclose(y[labelled], options, rtol=1e-5, atol=0).any(axis=0) & (y[labelled] != 0)
    return totals


def _weights(frame: Frame, name: str | None, rows: Indices | slice = slice(None)) -> Floats:
    if name is None:
        return np.ones(len(frame.lines[rows]))
    # A code for gaps that is meant for the measurements, such as 0, does not apply to weights.
    cells = replace(Cells.of(frame, frame.origin.find(name)), missing=())[rows]
    weights = targets.numbers(cells)
    cells.refuse(~(weights >= 0), "is not a weight; give a number of at least 0.")
    return weights


def _times(cells: Cells) -> Floats:
    times = targets.numbers(cells, "times")
    cells.refuse(np.isnan(times), "is empty, and --time needs a date or a number in every row.")
    return times
