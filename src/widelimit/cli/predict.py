"""`widelimit predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, open_output
from widelimit.tables.settings import Settings


@options.reads_a_table
def predict(
    model: options.Model,
    rows: options.Rows,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV here, once it is complete.")
    ] = None,
    level: options.Level = 0.9,
    quantiles: Annotated[
        list[str] | None, Option(metavar="SHARES", help="Add a column for each quantile, as in 0.1,0.5,0.9.")
    ] = None,
    parts: Annotated[bool, Option("--parts", help="Add a column for each part of the variance.")] = False,
    plot: options.Plot = None,
    *,
    settings: Settings,
) -> None:
    """Add a prediction and its error bars to each row, as CSV."""
    shares = options.shares(quantiles)
    check_figure(plot)
    check_outputs([output, plot], [model, rows])
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".tsv", ".json"):
        raise ValueError(f"predictions are written as CSV; name the output {output.stem}.csv.")
    from widelimit.cli.model import open_rows, source_of
    from widelimit.cli.report import save_plot
    from widelimit.cli.streaming import write_predictions
    from widelimit.estimators.model_file.layout import read_model

    file = read_model(model)
    if shares and file.model.classes is not None:
        raise ValueError(f"{model} predicts classes, which have no --quantiles; --level sizes their sets.")
    with open_rows(file, rows, settings) as table, open_output(output) as out:
        sample = write_predictions(out, file.model, table, level, shares, parts)
    if plot:
        if sample.empty:
            raise ValueError(f"{rows} has no rows to plot.")
        save_plot(plot, sample, file.model.schema, source_of(file).target.name, level)
