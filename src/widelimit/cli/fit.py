"""`widelimit fit`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from widelimit.cli import options
from widelimit.cli.interrupts import stop_if_interrupted
from widelimit.cli.output import check_figure, check_outputs, print_json
from widelimit.tables.settings import Settings

_REGRESSORS = {"mean-field": "MeanFieldRegressor", "adaptive-kernel": "AdaptiveKernelRegressor"}
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
Columns = list[str] | None


@options.reads_a_table
def fit(
    train: Annotated[Path, Argument(metavar="TRAIN", help="A CSV, TSV, whitespace, xlsx or Parquet table.")],
    target: Annotated[list[str], Option(metavar="COLUMN", help="The column to predict.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="Where to save the model.")],
    ignore: Annotated[Columns, Option(metavar="COLUMN", help="Leave a column out. Repeat for more.")] = None,
    category: Annotated[
        Columns, Option(metavar="COLUMN", help="Use a column as categories, or the target as classes.")
    ] = None,
    number: Annotated[Columns, Option(metavar="COLUMN", help="Use a column or target as numbers.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="How many times each row counts.")] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Which subject, site or sample each row belongs to.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="When each row is, to predict later ones.")
    ] = None,
    detect: Annotated[bool, Option(help="Look for subjects and time that no option states.")] = True,
    bounds: Annotated[
        str, Option(metavar="LOW,HIGH", help="What the target can take, as in 0,100 or 0,none; or none.")
    ] = "auto",
    regressor: Annotated[
        Literal["mean-field", "adaptive-kernel"], Option(help="The kind of model.")
    ] = "mean-field",
    width: Annotated[int | None, Option(min=2, metavar="N", help="Neurons in each network.")] = None,
    seed: options.Seed = 0,
    store_rows: Annotated[
        bool, Option("--store-rows", help="Keep the training rows in the model file.")
    ] = False,
    plot: options.Plot = None,
    json: options.Json = False,
    *,
    settings: Settings,
) -> None:
    """Fit a model to a table, and say how good it is."""
    if len(target) > 1:
        raise ValueError("a model has one --target; fit one for each, and --ignore the other targets.")
    limits = options.bounds(bounds)
    check_figure(plot)
    check_outputs([output, plot], [train])
    if output.suffix.lower() in _TABLE_SUFFIXES:
        raise ValueError(
            f"--output names the model file, and {output} is a table's name; try {output.stem}.model."
        )
    from widelimit.tables.training import Roles, read_training

    if (limits != "auto" or regressor != "mean-field") and target[0] not in (category or ()):
        number = [*(number or ()), target[0]]  # Even a target of two values is then one of numbers.
    roles = Roles(target[0], weight, group, time, ignore or (), category or (), number or ())
    data = read_training(train, roles, settings)
    kind, parameters = _REGRESSORS[regressor], {"bounds": limits}
    if data.file.target.kind == "category":
        if limits != "auto" or regressor != "mean-field":
            raise ValueError("the target has classes, and --bounds and --regressor are for numbers.")
        kind, parameters = "MeanFieldClassifier", {}
    import numpy as np

    from widelimit.cli import fit_report, report
    from widelimit.cli.model import given_rows, remember_place
    from widelimit.estimators.fitting import fit_model
    from widelimit.estimators.model_file.contents import WIDTH
    from widelimit.estimators.model_file.layout import write_model
    from widelimit.estimators.scores import VALIDATION_LEVEL

    given = given_rows(data)
    parameters |= {"width": width or WIDTH, "random_state": seed, "detect": detect}
    file = fit_model(given, kind, parameters | {"progress": sys.stderr.isatty()}, np.random.RandomState(seed))
    file = replace(file, parameters=parameters, source=data.file)
    stop_if_interrupted()
    write_model(output, file if store_rows else replace(file, rows=None))
    remember_place(file, train)
    if plot and file.rows:
        held_out = file.rows.validation(0)
        held_out["x"] = report.plotted_input(given.schema, given.values[held_out.index])
        report.save_plot(plot, held_out, given.schema, data.file.target.name, VALIDATION_LEVEL)
    summary = fit_report.summary(file, data, given.values)
    if json:
        print_json(summary)
    else:
        fit_report.print_summary(summary)
        print(f"Saved the model to {output}{', with the training rows' if store_rows else ''}.")
