"""`widelimit fit`."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, print_json
from widelimit.cli.reading.settings import Settings

if TYPE_CHECKING:
    from widelimit.cli.training import TrainingData

_REGRESSORS = {"mean-field": "MeanFieldRegressor", "adaptive-kernel": "AdaptiveKernelRegressor"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
Columns = list[str] | None


@options.reads_a_table
def fit(
    train: Annotated[Path, Argument(metavar="TRAIN", help="A CSV, TSV, whitespace, xlsx or Parquet table.")],
    target: Annotated[list[str], Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    ignore: Annotated[Columns, Option(metavar="COLUMN", help="Leave a column out. Repeat for more.")] = None,
    category: Annotated[Columns, Option(metavar="COLUMN", help="Use a column as categories.")] = None,
    number: Annotated[Columns, Option(metavar="COLUMN", help="Use a column as numbers.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="How many times each row counts.")] = None,
    regressor: Annotated[
        Literal["mean-field", "adaptive-kernel"], Option(help="The kind of model.")
    ] = "mean-field",
    width: Annotated[int | None, Option(min=2, metavar="N", help="Neurons in each network.")] = None,
    seed: options.Seed = 0,
    plot: options.Plot = None,
    json: options.Json = False,
    *,
    settings: Settings,
) -> None:
    """Fit a model to a table, and say how good it is."""
    if len(target) > 1:
        raise ValueError("a model has one --target; fit one for each, and --ignore the other targets.")
    check_figure(plot)
    check_outputs([output, plot], [train])
    if output.suffix.lower() in _TABLE_SUFFIXES:
        raise ValueError(
            f"--output names the model file, and {output} is a table's name; try {output.stem}.model."
        )
    from widelimit.cli import report
    from widelimit.cli.training import Roles, read_training

    roles = Roles(target[0], weight, ignore or (), category or (), number or ())
    data = read_training(train, roles, settings)
    from widelimit import (
        estimators,
    )  # Only now, so that a fault in the file is reported without waiting for JAX.

    sizes = {} if width is None else {"width": width}
    model = getattr(estimators, _REGRESSORS[regressor])(
        random_state=seed, progress=sys.stderr.isatty(), **sizes
    )
    inputs = data.schema.encode(data.values)
    model.fit(inputs, data.target, sample_weight=data.weights if weight else None)
    model.save(output, metadata=data.schema.to_json())
    scores = report.score_fit(model, inputs, data.weights)
    if plot:
        held_out = model.validation_
        report.save_plot(plot, held_out, data.values[held_out.index], data.schema, report.VALIDATION_LEVEL)
    summary = {
        **_contents(data),
        "cross_validation": scores,
        "advice": report.advice(scores, *data.values.shape),
    }
    if json:
        print_json(summary)
    else:
        _print_contents(summary)
        report.print_scores(f"On {scores['rows']:,} rows held out in cross-validation", scores)
        report.print_shares("Where the uncertainty comes from", scores["variance_shares"])
        print(*summary["advice"], f"Saved the model to {output}.", sep="\n")


def _contents(data: "TrainingData") -> dict[str, Any]:
    import numpy as np

    inputs = []
    for column, values in zip(data.schema.inputs, data.values.T, strict=True):
        gaps = values == column.levels.index("") if "" in column.levels else np.isnan(values)
        counts = {"categories": sum(map(bool, column.levels)), "missing": int(gaps.sum())}
        inputs.append({"name": column.name, "kind": column.kind, **counts})
    return {
        "target": data.schema.target.name,
        "rows": len(data.target),
        "rows_without_target": data.rows_without_target,
        "inputs": inputs,
        "left_out": [asdict(column) for column in data.left_out],
        "notes": data.notes,
    }


def _print_contents(summary: dict[str, Any]) -> None:
    from widelimit.cli.reading.names import counted, listing, quote
    from widelimit.cli.report import print_rows

    inputs, rows = summary["inputs"], []
    for kind, label in (("number", "numbers"), ("date", "dates"), ("category", "categories")):
        if names := [column["name"] for column in inputs if column["kind"] == kind]:
            rows.append((label, listing(names)))
    if gapped := [column["name"] for column in inputs if column["missing"]]:
        rows.append(
            ("imputed", f"{counted(sum(c['missing'] for c in inputs), 'missing value')} in {listing(gapped)}")
        )
    rows += [("left out", f"{quote(column['name'])}: {column['reason']}") for column in summary["left_out"]]
    if summary["rows_without_target"]:
        rows.append(("left out", f"{counted(summary['rows_without_target'], 'row')} with no target"))
    rows += [("note", note) for note in summary["notes"]]
    print_rows(f"Predicting {quote(summary['target'])} from {counted(summary['rows'], 'row')}", rows)
