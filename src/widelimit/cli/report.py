"""Scores of predictions, and the plain words that go with them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widelimit.cli.output import save_figure
from widelimit.cli.schema import Schema
from widelimit.runtime.arrays import Floats

MEANINGS = {
    "noise_variance": "noise: scatter that the inputs do not explain",
    "data_variance": "data: having only so many rows",
    "init_variance": "initial weights: where training happened to start",
    "sgd_variance": "batch order: how training happened to go",
    "distance_variance": "distance: being far from the training rows",
    "unknown_input_variance": "unknown inputs: missing values and unseen categories",
}
VALIDATION_LEVEL = 0.9  # Of the intervals in a regressor's `validation_`.
# Narrowing the error bars by less than this is lost in the luck of one fit.
_WORTHWHILE = 0.03
_AMPLE_ROWS_PER_COLUMN = 50
_TINY = np.finfo(float).tiny


def score(results: pd.DataFrame, weights: Floats, level: float) -> dict[str, Any]:
    """Errors and coverage of `results`, which has a `target` column. An undefined score is `None`."""

    def mean(values: Any) -> float:
        return float(np.average(values, weights=weights))

    target, error = results["target"], results["target"] - results["prediction"]
    spread = math.sqrt(mean((target - mean(target)) ** 2)) if target.nunique() > 1 else 0.0
    rmse, variance = math.sqrt(mean(error**2)), results["std"] ** 2
    nll = mean(np.log(2 * np.pi * variance) + error**2 / variance) / 2 if variance.all() else None
    return {
        "rows": len(results),
        "rmse": rmse,
        "mae": mean(error.abs()),
        "r2": 1 - (rmse / spread) ** 2 if spread else None,
        "target_std": spread,
        "nll": nll,
        "level": level,
        "coverage": mean(target.between(results["lower"], results["upper"])),
        "interval_width": mean(results["upper"] - results["lower"]),
        "variance_shares": {
            part: mean(results[part] / variance.clip(lower=_TINY)) for part in MEANINGS if part in results
        },
    }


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
    error = f"{figure(scores['rmse'])} (mean absolute error {figure(scores['mae'])})"
    rows = [("RMSE", error)]
    if scores["r2"] is not None:
        rows.append(
            ("R2", f"{scores['r2']:.3f} (always guessing the mean has RMSE {figure(scores['target_std'])})")
        )
    width = figure(scores["interval_width"])
    rows.append(
        (
            "coverage",
            f"{scores['coverage']:.1%} for {100 * scores['level']:g}% intervals, {width} wide on average",
        )
    )
    print_rows(title, rows)


def print_shares(title: str, shares: dict[str, float]) -> None:
    """The parts of the variance, largest first. Those that are exactly nothing are not listed."""
    ranked = sorted(shares, key=lambda part: -shares[part])
    listed = [part for part in ranked if shares[part] > 0] or ranked[:1]
    print_rows(title, ((f"{shares[part]:6.1%}", MEANINGS[part]) for part in listed))


def score_fit(regressor: Any, inputs: Floats, weights: Floats) -> dict[str, Any]:
    """Cross-validated scores, and the shares by which four times the rows or width would narrow the bars."""
    held_out = regressor.validation_
    weights = weights[held_out.index]
    scores = score(held_out, weights, VALIDATION_LEVEL)
    errors = regressor.predict(inputs[held_out.index]) - held_out["target"]
    scores["training_rmse"] = math.sqrt(np.average(errors**2, weights=weights))
    # In a linear fit the noise variance is about the product of the two RMSEs, and the rest falls as 1/rows.
    overfit = 1 - scores["training_rmse"] / scores["rmse"] if scores["rmse"] else 0.0
    shares = scores["variance_shares"]
    parts = {
        "gain_from_rows": max(shares["data_variance"], overfit),
        "gain_from_width": shares["init_variance"],
    }
    return scores | {name: 1 - math.sqrt(1 - 0.75 * share) for name, share in parts.items()}


def advice(scores: dict[str, Any], rows: int, columns: int) -> list[str]:
    """What would help, in words."""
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


def save_plot(path: Path, results: pd.DataFrame, values: Floats, schema: Schema, level: float) -> None:
    """Draw `results` against the model's input if it has just one, a number, and else in rising order."""
    from widelimit.plots.predictions import plot_predictions

    first, *others = schema.inputs
    x = pd.Series(values[:, 0], name=first.name) if first.kind == "number" and not others else None
    save_figure(plot_predictions(results, x=x, name=schema.target.name, level=level), path)
