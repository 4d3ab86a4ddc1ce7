"""`widelimit evaluate`."""

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, print_json
from widelimit.cli.reading.settings import Settings


@options.reads_a_table
def evaluate(
    model: options.Model,
    rows: options.Rows,
    level: options.Level = 0.9,
    plot: options.Plot = None,
    json: options.Json = False,
    *,
    settings: Settings,
) -> None:
    """Score a model on a table that has the true values."""
    check_figure(plot)
    check_outputs([plot], [model, rows])
    import numpy as np
    import pandas as pd

    from widelimit.cli import report
    from widelimit.cli.model import TableModel
    from widelimit.cli.reading.names import counted, quote

    fitted = TableModel.load(model)
    schema, pieces, unlabelled = fitted.schema, [], 0
    with fitted.open_rows(rows, settings) as reader:
        weight = schema.weight if schema.weight and reader.table.matches(schema.weight) else None
        for batch in reader.table.batches:
            target = reader.target(batch, schema.target)
            labelled = np.flatnonzero(~np.isnan(target))
            unlabelled += len(batch) - len(labelled)
            if len(labelled):
                batch = batch.take(labelled)
                values, weights = reader.inputs(batch, schema), reader.weights(batch, weight)
                results = fitted.explain(values, level)
                pieces.append(results.assign(target=target[labelled], weight=weights, first=values[:, 0]))
    if not any(piece["weight"].any() for piece in pieces):
        raise ValueError(f"{rows} has no row with a value of {quote(schema.target.name)} to score against.")
    results = pd.concat(pieces, ignore_index=True)
    scores = report.score(results, results["weight"].to_numpy(), level)
    outside = int(results["outside"].sum())
    if plot:
        report.save_plot(plot, results, results[["first"]].to_numpy(), schema, level)
    if json:
        print_json({**scores, "weight": weight, "rows_outside": outside, "rows_without_target": unlabelled})
        return
    weighted = f", weighted by {quote(weight)}" if weight else ""
    report.print_scores(f"{quote(schema.target.name)} on {counted(len(results), 'row')}{weighted}", scores)
    print(f"Outside the training data: {counted(outside, 'row')}.")
    if unlabelled:
        print(f"Left out: {counted(unlabelled, 'row')} with no target.")
