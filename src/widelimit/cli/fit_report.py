"""What `widelimit fit` says: how it read the table, how it tested the model, and what it found."""

import textwrap
from collections import defaultdict
from typing import Any

import numpy as np

from widelimit.cli import report
from widelimit.estimators.model_file.contents import ModelFile
from widelimit.runtime.arrays import Floats
from widelimit.tables.names import counted, listing, quote
from widelimit.tables.remarks import giveaways, remarks
from widelimit.tables.training import TrainingData

_HELD_OUT = {
    "random": "held out at random",
    "new subject": "of subjects that were held out whole",
    "later": "later than all that the model had seen",
}
_LINE_WIDTH = 100


def summary(file: ModelFile, data: TrainingData, values: Floats) -> dict[str, Any]:
    """The report as JSON. `file` must still hold its rows."""
    assert file.rows
    schema, target, held = file.model.schema, file.model.targets[0], file.rows.held_out[0]
    inputs = [
        {
            "name": column.name,
            "kind": column.kind,
            "read_as": column.describe(),
            "categories": sum(map(bool, column.levels)),
            "missing": column.gaps(each),
            "importance": float(importance),
        }
        for column, each, importance in zip(schema.inputs, values.T, target.importances, strict=True)
    ]
    scores, notes = next(iter(target.scores.values())), data.notes + remarks(schema, values)
    notes, advice = notes + report.bounds_in_use(target), report.advice(scores, *values.shape)
    if file.model.classes is not None:
        advice += [
            f"{quote(name)} alone gives the target away; --ignore it if it is not known before the target is."
            for name in giveaways(schema, values, data.target)
        ]
    elif len(few := np.unique(data.target)) <= 10 and not (few % 1).any():
        advice.append(f"The target has {len(few)} values. If they are classes, name it with --category.")
    return {
        "target": data.file.target.name,
        "target_read_as": data.file.target.describe(),
        "classes": None if file.model.classes is None else file.model.classes.tolist(),
        "rows": len(data.target),
        "rows_without_target": data.rows_without_target,
        "weight": data.file.roles.weight,
        "inputs": inputs,
        "left_out": [{"name": column.name, "reason": column.reason} for column in schema.left_out],
        "notes": notes,
        "dependence": target.findings,
        "stated": ["new subject"] * (data.groups is not None) + ["later"] * (data.times is not None),
        "odd_lines": data.frame.lines[file.rows.copies.first[held.odd]].tolist(),
        "heavy_lines": data.frame.lines[file.rows.copies.first[held.heavy]].tolist(),
        "cross_validation": scores,
        "held_out": target.scores,
        "advice": advice,
    }


def print_summary(summary: dict[str, Any]) -> None:
    _print_lines(
        f"Predicting {quote(summary['target'])} from {counted(summary['rows'], 'row')}", _reading(summary)
    )
    found = list(summary["dependence"])
    for lines, fault in (
        (summary["odd_lines"], "the target is far from its prediction; check it for a mistake"),
        (summary["heavy_lines"], "by its weight or copies, such a row counts for far more than the others"),
    ):
        if lines:
            found.append(f"Line{'s' * (len(lines) > 1)} {', '.join(map(str, sorted(lines)))}: {fault}.")
    if found:
        _print_lines("The rows", found)
    for scheme, scores in summary["held_out"].items():
        report.print_scores(f"On {counted(scores['rows'], 'row')} {_HELD_OUT[scheme]}", scores)
    if guessed := [it for it in summary["held_out"] if it not in ("random", *summary["stated"])]:
        options = " and ".join("--time" if it == "later" else "--group" for it in guessed)
        print(f"If new rows will be like those last ones, give {options} to tune the model for them.")
    ranked = report.ranked_columns({column["name"]: column["importance"] for column in summary["inputs"]})
    report.print_rows("What the predictions depend on", ((f"{share:6.1%}", name) for share, name in ranked))
    report.print_shares("Where the uncertainty comes from", summary["cross_validation"]["variance_shares"])
    print(*summary["advice"], sep="\n")


def _reading(summary: dict[str, Any]) -> list[str]:
    """Every column by name. Those that were read alike share a line."""
    alike, classes = defaultdict(list), summary["classes"]
    target = (
        f"{len(classes)} classes ({listing(classes, len(classes))})" if classes else summary["target_read_as"]
    )
    alike[f"the target, {target}"].append(summary["target"])
    if summary["weight"]:
        alike["the weights"].append(summary["weight"])
    for column in summary["inputs"]:
        gaps = f"; {counted(column['missing'], 'missing value')}" if column["missing"] else ""
        alike[column["read_as"] + gaps].append(column["name"])
    for column in summary["left_out"]:
        alike[f"left out, as {column['reason']}"].append(column["name"])
    lines = [f"{listing(names, len(names))}: {reading}" for reading, names in alike.items()]
    if summary["rows_without_target"]:
        lines.append(f"Skipped {counted(summary['rows_without_target'], 'row')} with no target.")
    return lines + summary["notes"]


def _print_lines(title: str, lines: list[str]) -> None:
    wrapper = textwrap.TextWrapper(
        _LINE_WIDTH, "  ", "      ", break_long_words=False, break_on_hyphens=False
    )
    print(title, *map(wrapper.fill, lines), sep="\n")
