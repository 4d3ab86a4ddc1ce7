"""A regressor's predictions with their bands, their calibration and the parts of their variance."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import ndtri

from widelimit.plots.colours import BLUE, GREEN, ORANGE, PINK, RED
from widelimit.runtime.arrays import Floats

_MOST_POINTS = 2_000
_MOST_BINS = 25
_PARTS = {
    "noise_variance": ("noise", "#BBBBBB"),
    "data_variance": ("finite data", BLUE),
    "init_variance": ("initial weights", GREEN),
    "sgd_variance": ("batch order", ORANGE),
    "distance_variance": ("distance", RED),
    "unknown_input_variance": ("unknown inputs", PINK),
}


def plot_predictions(
    results: pd.DataFrame, *, x: ArrayLike | None = None, name: str = "target", level: float = 0.9
) -> Figure:
    """Draw predictions with their intervals, how well those are calibrated, and the parts of the variance.

    Args:
        results: A regressor's `validation_`, or what its `explain` returns. Calibration is drawn if there
            is a column `target` of true values.
        x: One number per row for the horizontal axis; a Series lends its name. By default the rows stand
            in order of their predictions.
        name: What is predicted, for the vertical axis.
        level: The level at which the intervals in `results` were made.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    if not len(results):
        raise ValueError("results has no rows to plot.")
    ranks = results["prediction"].rank(method="first")
    position = np.ravel(np.asarray(ranks if x is None else x, dtype=float))
    if len(position) != len(results):
        raise ValueError(f"x must hold one number for each of the {len(results)} rows; got {len(position)}.")
    labelled = "target" in results
    figure = Figure(figsize=(4.4 * (2 + labelled) + 1.5, 4.0), layout="constrained")
    bands, *middle, parts = figure.subplots(1, 2 + labelled)
    if labelled:
        _draw_calibration(middle[0], results, level)
    order = np.argsort(position)[: np.isfinite(position).sum()]
    results, position = results.iloc[order], position[order]
    _draw_bands(bands, results, position, level, joined=x is not None)
    _draw_parts(parts, results, position)
    # Users' names are text: a pair of dollar signs must not start a formula.
    bands.set_ylabel(name, parse_math=False)
    label = "rows, in order of prediction" if x is None else str(getattr(x, "name", None) or "x")
    for axes in (bands, parts):
        axes.set_xlabel(label, parse_math=False)
        axes.locator_params(axis="x", integer=x is None)
    return figure


def _draw_bands(axes: Axes, results: pd.DataFrame, position: Floats, level: float, *, joined: bool) -> None:
    shown = np.linspace(0, len(results) - 1, min(len(results), _MOST_POINTS)).round().astype(int)
    rows, at = results.iloc[shown], position[shown]
    few, interval = len(rows) < 50, f"{100 * level:g}% interval"
    if joined and not few:
        axes.fill_between(at, rows["lower"], rows["upper"], color=BLUE, alpha=0.25, lw=0, label=interval)
    else:
        axes.vlines(at, rows["lower"], rows["upper"], color="#A6CEE4", lw=3 if few else 1, label=interval)
    axes.plot(at, rows["prediction"], "o" if few else "-", color=BLUE, label="prediction")
    if "target" in rows:
        axes.plot(at, rows["target"], ".", color="black", ms=6 if few else 2, label="true value")
    if "outside" in rows and (outside := rows["outside"].to_numpy()).any():
        axes.plot(at[outside], rows["prediction"][outside], "x", color=RED, label="outside the training data")
    axes.set_title("Predictions")
    axes.legend(frameon=False, loc="upper left")


def _draw_calibration(axes: Axes, results: pd.DataFrame, level: float) -> None:
    promised = np.linspace(0.005, 0.995, 100)
    sizes = ((results["target"] - results["prediction"]).abs() / results["std"]).fillna(0)
    covered = np.searchsorted(np.sort(sizes), ndtri((1 + promised) / 2), side="right") / len(sizes)
    inside = results["target"].between(results["lower"], results["upper"]).mean()
    axes.plot([0, 1], [0, 1], ":", color="black", label="perfect")
    axes.plot(promised, covered, color=BLUE, label="normal intervals from std")
    axes.plot(level, inside, "o", color=RED, label="lower to upper")
    axes.set(title="Calibration", xlabel="promised coverage", ylabel="observed coverage")
    axes.legend(frameon=False, loc="upper left")


def _draw_parts(axes: Axes, results: pd.DataFrame, position: Floats) -> None:
    parts = results[[part for part in _PARTS if part in results]]
    shares = parts.div(parts.sum(axis=1), axis=0).fillna(0).set_axis(position)
    # Neighbouring rows are averaged, since single rows would hide the trend.
    span = (np.ptp(position) if len(position) else 0.0) or 1.0
    bins = np.clip(len(np.unique(position)), 2, _MOST_BINS)
    step, start = span / (bins - 1), position[0] if len(position) else 0.0
    means = shares.groupby(start + step * np.round((position - start) / step)).mean()
    below = np.zeros(len(means))
    for part, share in means.items():
        if share.any():
            label, colour = _PARTS[part]
            axes.bar(means.index, share, 0.9 * step, bottom=below, color=colour, label=label)
            below = below + share.to_numpy()
    axes.set(title="Parts of the variance", ylabel="share", ylim=(0, 1))
    if below.any():
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
