"""From files of saved predictions to the library's arguments."""

import csv
import glob
import os
import re
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from widelimit.cli import run_columns
from widelimit.cli.output import check_outputs
from widelimit.cli.run_columns import Fields, matrix
from widelimit.cli.run_files import File, matched, read
from widelimit.cli.run_options import Options
from widelimit.law.predictions import Form
from widelimit.tables.kinds.categories import level
from widelimit.tables.names import counted, listing, quote


class SavedRuns:
    """One or two sets of runs at the same rows. In its `with` block, the library's refusals name files.

    Attributes:
        names: Each set's files.
        runs: Each set's predictions.
        outputs: Their kind.
        y: The true values, or None.
        ids: What to call each row: its id, or else its number from 1.
        groups: The column named by `grouping`, or None.
        reading: How the files were read, in words.
    """

    def __init__(self, sets: list[list[Path]], given: Options, grouping: str | None = None) -> None:
        self.given, key, truth, sets = given, given.id, given.truth, _checked(sets, given)
        target, columns, classes = csv.reader(
            [given.target, given.columns, given.classes], skipinitialspace=True
        )
        claimed = [name for name in (key, grouping) if name is not None]
        shared = claimed if truth else claimed + target  # Predictions are often named after their target.
        found, header = [list[File]() for _ in sets], list[str]()
        for its, paths in zip(found, sets, strict=True):
            for path in paths:
                its += read(path, given.settings, shared + columns + header, alone=len(paths) == 1)
                header = (first := found[0][0]).frame.names  # It marks the table among titles and sheets.
        files = [matched(first, file, key, shared) for file in chain(*found)]
        source, *surplus = read(truth, given.settings, claimed + target) if truth else [first]
        if surplus:
            raise ValueError(f"{truth} has three axes, and the truth must be (rows[, outputs]).")
        source = matched(first, source, key, shared, spare=True)

        fields = (
            [[file[name] for name in columns] for file in files]
            if columns
            else run_columns.candidates(files, shared)
        )
        true = [source[name] for name in target]
        if truth and not target:
            true = run_columns.true_columns(source, claimed, fields[0])
        kind, reason = (given.outputs, "") if given.outputs else run_columns.evident_kind(fields, true)
        stated = columns and kind != "labels"
        chosen = [(its, []) if stated else run_columns.predictions(its, kind) for its in fields]
        self.y: Any
        if kind == "values":
            runs, self.y = [matrix(its) for its, _ in chosen], matrix(true) if true else None
        else:
            runs, self.y = _of_classes(chosen, kind, true, classes)

        self.outputs: Form = kind
        self.usual_metric: Any = "rmse" if kind == "values" else "accuracy"
        self.names = [[file.name for file in its] for its in found]
        self.runs = [runs[: len(found[0])], runs[len(found[0]) :]]
        self.groups = None if grouping is None else source[grouping].spelt
        self.ids: pd.Index = pd.RangeIndex(1, len(first.frame) + 1, name="row")
        if ids := [first[key]] if key is not None else [it for it in first.fields if it.is_id]:
            self.ids = pd.Index(ids[0].spelt, name=ids[0].name or "index")
        took = listing([it.name for it in chosen[0][0]]) if first.frame.origin.named else "them"
        since = reason and f", since {reason}"
        self.reading = (
            f"Read {counted(len(files), 'run')} of {counted(len(self.ids), 'row')}, matched by "
            f"{'position' if key is None else quote(key)}. Took {took} as {kind}{since}."
        ) + f" The truth is {listing([it.name for it in true])}." * bool(true and source.frame.origin.named)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, ValueError):
            error.args = (self.by_file(re.sub(r"outputs='(\w+)'", r"--outputs \1", str(error))),)

    def by_file(self, text: str) -> str:
        """The library's words, with each run's file in place of its number."""

        def files(found: re.Match[str]) -> str:
            names = self.names[found[1] in ("B's ", "new ")]
            return " and ".join(names[int(number)] for number in found.groups()[1:] if number)

        return re.sub(r"\b(A's |B's |new )?[Rr]uns? (\d+)(?: and (\d+))?", files, text)


def _checked(sets: list[list[Path]], given: Options) -> list[list[Path]]:
    """With patterns expanded, which Windows' shells leave as they are."""

    def expanded(path: Path) -> list[Path]:
        return [path] if path.exists() else [*map(Path, sorted(glob.glob(str(path))))] or [path]

    sets, truth = [[*chain(*map(expanded, paths))] for paths in sets], [given.truth] if given.truth else []
    check_outputs([given.output, given.plot], [*chain(*sets, truth)])
    inputs = [*chain(*sets, [] if given.target else truth)]
    if (again := pd.Index(map(os.path.realpath, inputs)).duplicated()).any():
        raise ValueError(f"{inputs[again.argmax()]} is given twice; each run needs a file of its own.")
    return sets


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
            if labels.isdisjoint(others := known or set.intersection(*every) or every[0]):
                raise ValueError(f"{has}, and none is among {listing(sorted(others))}; spell them alike.")
            levels = set(map(level, others))
            misspelt = [it for it in labels - others if level(it) in levels]
            its[0].refuse(pd.Index(names).isin(misspelt), "is spelt otherwise elsewhere; spell labels alike.")
            runs.append(np.asarray(names).astype(spelt))
            continue
        scores, remedy = (
            run_columns.both_classes(matrix(its), kind),
            "name each column's class with --classes.",
        )
        if labels != every[0] or not scores.shape[1] == len(labels) == len(names):
            raise ValueError(f"{has} in {counted(len(its), 'column')}, unlike the other runs or --classes.")
        for field in true:
            field.refuse(
                ~pd.Index(y).isin(labels), f"is not among the classes {listing(list(names))}; {remedy}"
            )
        frame = pd.DataFrame(scores, columns=list(map(spelt, names))).sort_index(axis=1)
        runs.append(matrix(its)[:, 0] if len(its) == 1 and list(names) == ["0", "1"] else frame)
    return runs, y.astype(spelt) if true else None
