"""`widelimit predict`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, open_output
from widelimit.cli.reading.settings import Settings


@options.reads_a_table
def predict(
    model: options.Model,
    rows: options.Rows,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write the CSV here, once it is complete.")
    ] = None,
    level: options.Level = 0.9,
    parts: Annotated[bool, Option("--parts", help="Add a column for each part of the variance.")] = False,
    plot: options.Plot = None,
    *,
    settings: Settings,
) -> None:
    """Add a prediction and its error bars to each row, as CSV."""
    check_figure(plot)
    check_outputs([output, plot], [model, rows])
    if output and output.suffix.lower() in (".xlsx", ".xls", ".ods", ".parquet", ".tsv", ".json"):
        raise ValueError(f"predictions are written as CSV; name the output {output.stem}.csv.")
    from widelimit.cli.model import TableModel
    from widelimit.cli.report import save_plot
    from widelimit.cli.streaming import Sample, write_predictions

    fitted, sample = TableModel.load(model), Sample() if plot else None
    with (
        fitted.open_rows(rows, settings) as reader,
        open_output(output) as file,
    ):
        write_predictions(file, fitted, reader, level=level, parts=parts, sample=sample)
    if plot and sample:
        if sample.results is None:
            raise ValueError(f"{rows} has no rows to plot.")
        save_plot(plot, sample.results, sample.values, fitted.schema, level)
