"""Scores of predictions, and the plain words that go with them."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from widelimit.cli.schema import Schema
from widelimit.runtime.arrays import Floats
from widelimit.runtime.files import atomic_write

MEANINGS = {
    "noise_variance": "scatter that the inputs do not explain",
    "data_variance": "having only so many rows",
    "init_variance": "the networks' random initial weights",
    "sgd_variance": "the order of the training batches",
    "distance_variance": "distance from the training rows",
    "unknown_input_variance": "missing values and unseen categories",
}
# Narrowing the error bars by less than this is lost in the luck of one fit.
_WORTHWHILE = 0.05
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
    ranked = sorted(shares, key=lambda part: -shares[part])
    print_rows(
        title,
        (
            (f"{shares[part]:4.0%}", MEANINGS[part])
            for part in ranked
            if shares[part] >= 0.005 or part == ranked[0]
        ),
    )


def advice(scores: dict[str, Any]) -> list[str]:
    """What would help. The data part falls as 1/rows, and the initial-weights part as 1/width."""
    shares = scores["variance_shares"]

    def verdict(subject: str, change: str, removed: float) -> str:
        gain = 1 - math.sqrt(1 - removed)
        amount = f"about {gain:.0%}" if gain >= 0.01 else "less than 1%"
        effect = "would help" if gain >= _WORTHWHILE else "would help little"
        return f"{subject} {effect}: {change} would narrow the error bars by {amount}."

    lines = [
        verdict("More rows", "four times as many", 0.75 * shares["data_variance"]),
        verdict("A wider network", "four times the width", 0.75 * shares["init_variance"]),
    ]
    if scores["r2"] is not None and scores["r2"] < 0.05:
        lines.append("These inputs predict the target hardly better than its mean does; look for others.")
    return lines


def save_plot(path: Path, results: pd.DataFrame, values: Floats, schema: Schema, level: float) -> None:
    """Draw `results` against the model's input if it has just one, a number, and else in rising order."""
    from widelimit.plots.predictions import plot_predictions

    first, *others = schema.inputs
    x = pd.Series(values[:, 0], name=first.name) if first.kind == "number" and not others else None
    drawing = plot_predictions(results, x=x, name=schema.target.name, level=level)
    with atomic_write(path) as file:
        drawing.savefig(file, format=path.suffix[1:].lower(), dpi=150)
