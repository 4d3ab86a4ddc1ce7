"""`widelimit evaluate`."""

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, print_json, tell
from widelimit.tables.settings import Settings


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
    from widelimit.cli.model import open_rows
    from widelimit.estimators.model_file.layout import read_model
    from widelimit.estimators.scores import score
    from widelimit.tables.names import counted, listing, quote

    file, pieces, unlabelled = read_model(model), [], 0
    if (source := file.source) is None:
        raise ValueError(
            f"{model} was not written by `widelimit fit`, so it does not name its target's column."
        )
    schema, classes = file.model.schema, file.model.classes
    with open_rows(file, rows, settings) as table:
        weight = source.weight_in(table)
        for batch in table.batches:
            target = source.targets(batch)
            labelled = np.flatnonzero(~np.isnan(target) if classes is None else target != "")
            unlabelled += len(batch) - len(labelled)
            if len(labelled):
                frame = batch.take(labelled)
                values = schema.values(frame)
                results = file.model.explain(values, level, y=target[labelled, None])[0]
                pieces.append(
                    results.assign(weight=source.weights(frame), x=report.plotted_input(schema, values))
                )
    if not any(piece["weight"].any() for piece in pieces):
        raise ValueError(f"{rows} has no row with a value of {quote(source.target.name)} to score against.")
    results = pd.concat(pieces, ignore_index=True)
    scores = score(results, results["weight"].to_numpy(), level)
    outside = int(results["outside"].sum())
    if classes is not None and (unseen := sorted(set(results["target"]) - set(classes))):
        tell(f"Training had no row of the class {listing(unseen)}, so the model gives it no chance.")
    if plot:
        report.save_plot(plot, results, schema, source.target.name, level)
    if json:
        print_json({**scores, "weight": weight, "rows_outside": outside, "rows_without_target": unlabelled})
        return
    weighted = f", weighted by {quote(weight)}" if weight else ""
    report.print_scores(f"{quote(source.target.name)} on {counted(len(results), 'row')}{weighted}", scores)
    print(f"Outside the training data: {counted(outside, 'row')}.")
    for line in report.bounds_in_use(file.model.targets[0]):
        print(line)
    if unlabelled:
        print(f"Left out: {counted(unlabelled, 'row')} with no target.")
