"""`widelimit explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widelimit.cli import options
from widelimit.cli.output import check_figure, check_outputs, print_json, save_figure, tell
from widelimit.tables.settings import Settings

if TYPE_CHECKING:
    from widelimit.estimators.model_file.contents import ModelFile
    from widelimit.runtime.arrays import Floats


@options.reads_a_table
def explain(
    model: options.Model,
    rows: options.Rows,
    row: Annotated[int, Option(min=1, metavar="N", help="Which row; 1 is the first below the header.")] = 1,
    count: Annotated[int, Option(min=1, metavar="N", help="How many training rows to list.")] = 5,
    train: Annotated[Path | None, Option(metavar="FILE", help="The training file, if it has moved.")] = None,
    level: options.Level = 0.9,
    plot: options.Plot = None,
    json: options.Json = False,
    *,
    settings: Settings,
) -> None:
    """Show which columns and training rows made one row's prediction, and why it is uncertain."""
    check_figure(plot)
    check_outputs([plot], [model, rows])
    from widelimit.cli.model import open_rows, source_of
    from widelimit.cli.report import MEANINGS
    from widelimit.estimators.model_file.layout import read_model
    from widelimit.tables.names import counted

    file, passed = read_model(model), 0
    fitted, source = file.model, source_of(file)
    with open_rows(file, rows, settings) as table:
        for batch in table.batches:
            # Other rows may be what settles the decimal mark or the order of a date.
            values = fitted.schema.values(batch)
            if row <= passed + len(batch):
                break
            passed += len(batch)
        else:
            raise ValueError(f"{rows} has {counted(passed, 'row')}, so there is no --row {row}.")
    at = slice(row - 1 - passed, row - passed)
    result = fitted.explain(values[at], level)[0].to_dict("records")[0]
    output = 0 if fitted.classes is None else list(fitted.classes).index(result["prediction"])
    effects = fitted.attributions(values[at])[0][0, fitted.schema.positions, output]
    account = {
        "row": row,
        "line": int(batch.lines[at][0]),
        **{name: value for name, value in result.items() if name not in MEANINGS},
        "level": level,
        "unknown_inputs": fitted.schema.unknown_inputs(batch[at], values[at])[0],
        "parts": {part: result[part] for part in MEANINGS},
        "baseline": float(fitted.targets[0].baseline.flat[output]),
        "attributions": {
            it.name: float(effect) for it, effect in zip(fitted.schema.inputs, effects, strict=True)
        },
        "training_file": source.name,
        "influential_rows": None,
        **_influential(file, model, train, values[at], count),
    }
    if plot:
        from widelimit.plots.effects import plot_effects

        name = source.target.name or "target"
        name = name if fitted.classes is None else f"the probability of {result['prediction']}"
        save_figure(plot_effects(fitted, values[at][0], output, name), plot)
    if json:
        print_json(account)
    else:
        _print(account, source.target.name or "target")


def _influential(
    file: "ModelFile", model: Path, train: Path | None, values: "Floats", count: int
) -> dict[str, Any]:
    """The training rows that move the prediction most, and the file whose lines they are, if at hand."""
    from widelimit.cli.model import read_rows_again
    from widelimit.tables.names import quote

    rows, source = file.rows, file.source
    if source is None:
        tell("The model was fitted in Python, so its influential_rows method lists the training rows.")
        return {}
    if rows is None and file.model.digest is None:
        tell("Version 0.1 fitted this model, so only its original file can list the training rows.")
        return {}
    if rows is None:
        rows, source = read_rows_again(file, model, train)
    if rows is None:
        tell(
            f"The training file {quote(source.name)} is gone or has changed, and the model holds no rows. "
            "To list the rows that moved the prediction, give --train FILE with the file as it was."
        )
        return {}
    (numbers,), (effects,) = rows.influential(file.model, values, count)[0]
    targets = rows.targets(file.model.classes)[0][numbers]
    found = zip(source.lines(numbers).tolist(), targets.tolist(), effects.tolist(), strict=True)
    movers = [{"line": line, "target": target, "effect": effect} for line, target, effect in found]
    return {"training_file": source.name, "influential_rows": movers}


def _print(account: dict[str, Any], target: str) -> None:
    from widelimit.cli.report import figure, print_rows, print_shares, ranked_columns, signed
    from widelimit.tables.names import listing, quote

    level, classes = f"{100 * account['level']:g}%", "set" in account
    if classes:
        label = quote(str(account["prediction"]))
        size, moved = 0.1, f"the probability of {label}"
        rows = [
            ("prediction", f"{label} with probability {account['probability']:.3f}"),
            (f"{level} set", listing([*map(str, account["set"])], len(account["set"])) or "empty"),
            ("retraining", f"{account['flip_probability']:.1%} chance of another label"),
        ]
    else:
        size, moved = account["std"], "it"
        prediction, std, lower, upper = (
            figure(account[it], size) for it in ("prediction", "std", "lower", "upper")
        )
        rows = [("prediction", f"{prediction} with std {std}"), (f"{level} interval", f"{lower} to {upper}")]
    place = f"{'outside' if account['outside'] else 'inside'} the training data"
    rows.append(("inputs", "; ".join(filter(None, [place, account["unknown_inputs"]]))))
    print_rows(f"{quote(target)} for row {account['row']}", rows)
    columns = [(signed(effect, size), name) for effect, name in ranked_columns(account["attributions"])]
    print_rows(
        f"How its columns move {moved} from a typical row's {figure(account['baseline'], size)}", columns
    )
    total = sum(account["parts"].values()) or 1.0
    print_shares("Where its uncertainty comes from", {p: v / total for p, v in account["parts"].items()})
    movers = []
    for mover in account["influential_rows"] or ():
        label = quote(mover["target"]) if classes else f"{mover['target']:,.10g}"
        movers.append((f"line {mover['line']}", f"{signed(mover['effect'])} (its target is {label})"))
    if movers:
        print_rows(f"The rows of {quote(account['training_file'])} that moved it most", movers)
