"""`widelimit explain`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from widelimit.cli import options
from widelimit.cli.output import print_json
from widelimit.cli.reading.settings import Settings

if TYPE_CHECKING:
    from widelimit.cli.model import TableModel
    from widelimit.runtime.arrays import Floats


@options.reads_a_table
def explain(
    model: options.Model,
    rows: options.Rows,
    row: Annotated[int, Option(min=1, metavar="N", help="Which row; 1 is the first below the header.")] = 1,
    count: Annotated[int, Option(min=1, metavar="N", help="How many training rows to list.")] = 5,
    level: options.Level = 0.9,
    json: options.Json = False,
    *,
    settings: Settings,
) -> None:
    """Show why one row's prediction is uncertain, and which training rows moved it most."""
    from widelimit.cli.model import TableModel
    from widelimit.cli.reading.names import counted
    from widelimit.cli.report import MEANINGS

    fitted, passed = TableModel.load(model), 0
    with fitted.open_rows(rows, settings) as reader:
        for batch in reader.table.batches:
            # Earlier rows may be what settles the decimal mark or the order of a date.
            values = reader.inputs(batch, fitted.schema)
            if row <= passed + len(batch):
                break
            passed += len(batch)
        else:
            raise ValueError(f"{rows} has {counted(passed, 'row')}, so there is no --row {row}.")
    at = row - 1 - passed
    result = fitted.explain(values[[at]], level).to_dict("records")[0]
    account = {
        "row": row,
        "line": int(batch.lines[at]),
        **{name: result[name] for name in ("prediction", "std", "lower", "upper", "outside")},
        "level": level,
        "unknown_inputs": fitted.unknown_inputs(reader, batch, values)[at],
        "parts": {part: result[part] for part in MEANINGS},
        "training_file": fitted.schema.source,
        "influential_rows": _influential(fitted, values[[at]], count),
    }
    if json:
        print_json(account)
    else:
        _print(account, fitted.schema.target.name)


def _influential(model: "TableModel", values: "Floats", count: int) -> list[dict[str, Any]]:
    import numpy as np

    known = model.regressor.targets_
    # With an unknown input the prediction is a mean over stand-ins, and so are the effects on it.
    trials = model.stand_in(values) if model.schema.unknown(values).any() else values
    wanted = sys.maxsize if len(trials) > 1 else count
    rows, effects = model.regressor.influential_rows(model.schema.encode(trials), wanted)
    mean = np.bincount(rows.ravel(), effects.ravel()) / len(trials)
    rows = np.unique(rows)
    rows = rows[np.argsort(-np.abs(mean[rows]), kind="stable")[:count]]
    return [
        {"line": int(line), "target": float(known[row]), "effect": float(mean[row])}
        for row, line in zip(rows, model.schema.lines(rows), strict=True)
    ]


def _print(account: dict[str, Any], target: str) -> None:
    from widelimit.cli.reading.names import quote
    from widelimit.cli.report import figure, print_rows, print_shares

    prediction, std, lower, upper = (
        figure(account[name], like=account["std"]) for name in ("prediction", "std", "lower", "upper")
    )
    place = "outside" if account["outside"] else "inside"
    rows = [
        ("prediction", f"{prediction} with std {std}"),
        (f"{100 * account['level']:g}% interval", f"{lower} to {upper}"),
        ("inputs", "; ".join(filter(None, [f"{place} the training data", account["unknown_inputs"]]))),
    ]
    print_rows(f"{quote(target)} for row {account['row']}", rows)
    total = sum(account["parts"].values()) or 1.0
    print_shares("Where its uncertainty comes from", {p: v / total for p, v in account["parts"].items()})
    movers = []
    for mover in account["influential_rows"]:
        label = f" (its target is {mover['target']:,.10g})"
        movers.append(
            (f"line {mover['line']}", "+" * (mover["effect"] > 0) + figure(mover["effect"]) + label)
        )
    print_rows(f"The rows of {quote(account['training_file'])} that moved it most", movers)
