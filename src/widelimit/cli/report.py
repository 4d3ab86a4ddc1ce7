"""The plain words that go with a model's numbers."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from widelimit.cli.output import save_figure
from widelimit.estimators.model import TargetModel
from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.runtime.arrays import Floats
from widelimit.tables.names import counted, quote
from widelimit.tables.schema import Schema

MEANINGS = {
    "noise_variance": "noise in the data: rows that look alike have different targets",
    "data_variance": "data: having only so many rows",
    "init_variance": "seeds: fitting again with another --seed",
    "sgd_variance": "seeds: fitting again with another --seed",
    "distance_variance": "distance: being unlike the training rows, a new subject or a later date",
    "unknown_input_variance": "unknown inputs: missing values and unseen categories",
}
# Narrowing the error bars by less than this is lost in the luck of one fit.
_WORTHWHILE = 0.03
_AMPLE_ROWS_PER_COLUMN = 50
_MOST_COLUMNS_RANKED, _MOST_CLASSES = 10, 20


def signed(value: float, like: float | None = None) -> str:
    text = figure(abs(value), like)
    return text if not text.strip("0.") else "+-"[value < 0] + text


def figure(value: float, like: float | None = None) -> str:
    """`value` to three significant digits, or to the last place that `like` would have."""
    size = abs(value if like is None else like)
    if not 1e-5 <= size < 1e15:
        return f"{value:.{3 if like is None else 9}g}"
    places = 2 - math.floor(math.log10(size))
    return f"{round(value, places):,.{max(places, 0)}f}"


def print_rows(title: str, rows: Iterable[tuple[str, str]]) -> None:
    """A title above indented pairs of a label and its text."""
    pairs = list(rows)
    width = max(len(label) for label, _ in pairs)
    print(title, *(f"  {label:<{width}}  {text}" for label, text in pairs), sep="\n")


def print_scores(title: str, scores: dict[str, Any]) -> None:
    coverage = f"{scores['coverage']:.1%} for {100 * scores['level']:g}%"
    if "accuracy" in scores:
        loss = "infinite" if scores["log_loss"] is None else f"{scores['log_loss']:.3f}"
        rows = [
            (
                "accuracy",
                f"{scores['accuracy']:.1%} (the commonest class is {scores['commonest_share']:.1%})",
            ),
            ("log loss", f"{loss} (always giving the classes' shares has {scores['target_entropy']:.3f})"),
            ("AUC", "undefined" if scores["auc"] is None else f"{scores['auc']:.3f} (guessing has 0.5)"),
            ("coverage", f"{coverage} sets, of {scores['set_size']:.2f} labels on average"),
        ]
        for label, its in sorted(scores["by_class"].items(), key=lambda it: -it[1]["share"])[:_MOST_CLASSES]:
            precision = "never predicted" if its["precision"] is None else f"precision {its['precision']:.1%}"
            text = f"recall {its['recall']:.1%}, {precision}, in its set {its['coverage']:.1%}"
            rows.append((quote(label), text))
    else:
        rows = [("RMSE", f"{figure(scores['rmse'])} (mean absolute error {figure(scores['mae'])})")]
        if scores["r2"] is not None:
            guess = f"always guessing the mean has RMSE {figure(scores['target_std'])}"
            rows.append(("R2", f"{scores['r2']:.3f} ({guess})"))
        rows.append(("coverage", f"{coverage} intervals, {figure(scores['interval_width'])} wide on average"))
    print_rows(title, rows)


def ranked_columns(sizes: Mapping[str, float]) -> list[tuple[float, str]]:
    """The few columns of the largest size, quoted, and then the sum of the others."""
    ranked = sorted(sizes, key=lambda name: -abs(sizes[name]))
    rest = ranked[_MOST_COLUMNS_RANKED:] if len(ranked) > _MOST_COLUMNS_RANKED + 1 else []
    rows = [(sizes[name], quote(name)) for name in ranked[: len(ranked) - len(rest)]]
    others = sum(map(sizes.__getitem__, rest)), f"the other {counted(len(rest), 'column')} together"
    return [*rows, others] if rest else rows


def print_shares(title: str, shares: dict[str, float]) -> None:
    """The parts of the variance, largest first, with the seeds' two as one. Exact zeros are not listed."""
    causes = pd.Series(shares).groupby(MEANINGS).sum().sort_values(ascending=False)
    listed = causes[causes > 0] if causes.any() else causes[:1]
    print_rows(title, ((f"{share:6.1%}", cause) for cause, share in listed.items()))


def bounds_in_use(model: TargetModel) -> list[str]:
    """A sentence on them, if there are any."""
    if not isinstance(model.bars, ErrorBars):
        return []
    ends = {"below": model.bars.bounds.low, "above": model.bars.bounds.high}
    sides = " or ".join(f"{side} {end:g}" for side, end in ends.items() if math.isfinite(end))
    return [f"Bounds: nothing {sides} is predicted; fit with --bounds none to allow it."] if sides else []


def advice(scores: dict[str, Any], rows: int, columns: int) -> list[str]:
    """What would help, in words."""
    if "accuracy" in scores:
        lines = [f"Fitting again would change the label of about {scores['flip_probability']:.1%} of rows."]
        if scores["log_loss"] is None or scores["log_loss"] > 0.97 * scores["target_entropy"]:
            lines.append("So far these inputs predict the target hardly better than its classes' shares do.")
        return lines
    more, wider = scores["gain_from_rows"], scores["gain_from_width"]
    # A pattern that the model has not found yet counts as noise, so the gain from rows errs low.
    if more >= _WORTHWHILE:
        lines = [
            f"More rows would help: four times as many would narrow the error bars by {more:.0%} or more."
        ]
    elif rows < _AMPLE_ROWS_PER_COLUMN * columns:
        lines = [f"More rows would probably help: {rows:,} are too few to tell noise from a finer pattern."]
    else:
        lines = ["More rows would help little: the fit hardly depends on which rows it was given."]
    if wider >= _WORTHWHILE:
        lines.append(f"A wider network would help: four times the --width would narrow them by {wider:.0%}.")
    else:
        lines.append("A wider network would help little: the fit hardly depends on its initial weights.")
    if scores["r2"] is not None and scores["r2"] < 0.05:
        lines.append("So far these inputs predict the target hardly better than its mean does.")
    return lines


def plotted_input(schema: Schema, values: Floats) -> Floats | None:
    """The values of the model's input if it has just one, a number: a figure then goes by that."""
    first, *others = schema.inputs
    return values[:, 0] if first.kind == "number" and not others else None


def save_plot(path: Path, results: pd.DataFrame, schema: Schema, target: str, level: float) -> None:
    """Draw `results` against their column `x`, from `plotted_input`, or else in rising order."""
    from widelimit.plots.predictions import plot_predictions

    x = results["x"].rename(schema.inputs[0].name) if results["x"].notna().any() else None
    save_figure(plot_predictions(results, x=x, name=target or "target", level=level), path)
