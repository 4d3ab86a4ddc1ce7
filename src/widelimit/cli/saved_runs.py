"""From files of saved predictions to the library's arguments."""

import csv
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widelimit.cli import run_columns
from widelimit.cli.run_columns import Fields, matrix
from widelimit.cli.run_files import matched, read
from widelimit.law.predictions import Form
from widelimit.tables.names import counted, listing, quote
from widelimit.tables.settings import Settings


@dataclass(frozen=True)
class SavedRuns:
    """One or two sets of runs at the same rows.

    Attributes:
        names: Each set's files.
        runs: Each set's predictions.
        outputs: Their kind.
        y: The true values, or None.
        ids: What to call each row: its id, or else its number from 1.
        groups: The column that groups or slices the rows, or None.
        reading: How the files were read, in words.
    """

    names: list[list[str]]
    runs: list[list[Any]]
    outputs: Form
    y: Any
    ids: pd.Index
    groups: Any
    reading: str

    @property
    def usual_metric(self) -> Any:
        return "rmse" if self.outputs == "values" else "accuracy"

    def by_file(self, text: str) -> str:
        """The library's words, with each run's file in place of its number."""

        def files(found: re.Match[str]) -> str:
            names = self.names[found[1] in ("B's ", "new ")]
            return " and ".join(names[int(number)] for number in found.groups()[1:] if number)

        return re.sub(
            r"\b(A's |B's |new )?[Rr]uns? (\d+)(?: and (\d+))?",
            files,
            re.sub(r"outputs='(\w+)'", r"--outputs \1", text),
        )


def read_runs(
    sets: Sequence[Sequence[Path]],
    settings: Settings,
    truth: Path | None,
    key: str | None,
    grouping: str | None,
    outputs: Form | None,
    *lists: str,
) -> SavedRuns:
    """The arguments are the commands' options; `key` is --id, and `grouping` is --groups or --by.

    `lists` are --target, --columns and --classes.
    """
    target, columns, classes = (next(csv.reader([it], skipinitialspace=True), []) for it in lists)
    seen: dict[str, Path] = {}
    for path in chain(*sets, [truth] if truth and not target else []):
        if (real := os.path.realpath(path)) in seen:
            raise ValueError(f"{seen[real]} is given twice; each run needs a file of its own.")
        seen[real] = path
    claimed = [name for name in (key, grouping, *target) if name is not None]
    found = [[it for path in paths for it in read(path, settings, claimed + columns)] for paths in sets]
    first = found[0][0]
    files = [matched(first, file, key) for its in found for file in its]
    source, *surplus = read(truth, settings, claimed) if truth else [first]
    if surplus:
        raise ValueError(f"{truth} has three axes, and the truth must be (rows[, outputs]).")
    source = matched(first, source, key, spare=True)

    fields = (
        [[file[name] for name in columns] for file in files]
        if columns
        else run_columns.candidates(files, claimed)
    )
    true = [source[name] for name in target]
    if truth and not target:
        true = run_columns.true_columns(source, claimed, fields[0])
    kind, reason = (outputs, "") if outputs else run_columns.evident_kind(fields, true)
    chosen = [
        (its, []) if columns and kind == "values" else run_columns.predictions(its, kind) for its in fields
    ]
    if kind == "values":
        runs, y = [matrix(its).squeeze() for its, _ in chosen], matrix(true).squeeze() if true else None
    else:
        runs, y = _of_classes(chosen, kind, true, classes)

    ids = [first[key]] if key is not None else [it for it in first.fields if it.is_id]
    rows, each = pd.RangeIndex(1, len(first.frame) + 1, name="row"), iter(runs)
    took = listing([it.name for it in chosen[0][0]]) if first.frame.origin.named else "them"
    reading = (
        f"Read {counted(len(files), 'run')} of {counted(len(rows), 'row')}, matched by "
        f"{'position' if key is None else quote(key)}. Took {took} as {kind}{reason and f', since {reason}'}."
    )
    if true and source.frame.origin.named:
        reading += f" The truth is {listing([it.name for it in true])}."
    return SavedRuns(
        [[file.name for file in its] for its in found],
        [[next(each) for _ in its] for its in found],
        kind,
        y,
        pd.Index(ids[0].spelt, name=ids[0].name or "index") if ids else rows,
        None if grouping is None else source[grouping].spelt,
        reading,
    )


def _of_classes(
    chosen: list[tuple[Fields, list[str]]], kind: Form, true: Fields, given: list[str]
) -> tuple[list[Any], Any]:
    """Labels, or frames whose columns are the classes in order; and the true labels."""
    if len(true) > 1:
        raise ValueError(f"{true[0].origin.name} must have the classes in one column; name it with --target.")
    y = true[0].labels() if true else np.array([], object)
    known = set(y)
    named = [
        its[0].labels() if kind == "labels" else given or run_columns.classes_of(its, shown, known)
        for its, shown in chosen
    ]
    every = [set(it) for it in named]
    spelt: Any = int if all(re.fullmatch(r"-?\d{1,18}", it) for it in known.union(*every)) else str
    runs: list[Any] = []
    for (its, _), names, labels in zip(chosen, named, every, strict=True):
        has = f"{its[0].origin.name} has the classes {listing(sorted(labels))}"
        if kind == "labels":
            if labels.isdisjoint(others := known or every[0]):
                raise ValueError(f"{has}, and none is among {listing(sorted(others))}; spell them alike.")
            runs.append(np.asarray(names).astype(spelt))
            continue
        scores, remedy = (
            run_columns.both_classes(matrix(its), kind),
            "name each column's class with --classes.",
        )
        if labels != every[0] or not scores.shape[1] == len(labels) == len(names):
            raise ValueError(f"{has} in {counted(len(its), 'column')}, unlike the other runs or --classes.")
        for field in true:
            field.refuse(~pd.Index(y).isin(labels), f"is not among the classes {listing(names)}; {remedy}")
        frame = pd.DataFrame(scores, columns=list(map(spelt, names))).sort_index(axis=1)
        runs.append(matrix(its)[:, 0] if len(its) == 1 and list(names) == ["0", "1"] else frame)
    return runs, y.astype(spelt) if true else None
