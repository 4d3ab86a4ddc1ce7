"""An estimator's predictions with their error bars, their calibration and the causes of their doubt."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widelimit.estimators.scores import covered
from widelimit.plots.colours import BLUE, GREEN, ORANGE, PINK, RED
from widelimit.runtime.arrays import Floats

_MOST_POINTS = 2_000
_MOST_BINS = 25
_PARTS = {
    "noise_variance": ("noise in the data", "#BBBBBB"),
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

    For classes, the first panel shows how probable the predicted labels are, and the second is a reliability
    curve: how often labels of each stated probability were the true one.

    Args:
        results: An estimator's `validation_`, or what its `explain` returns. Calibration is drawn if there
            is a column `target` of true values, and at all levels if they were given to `explain` as `y`.
        x: One number per row for the horizontal axis; a Series lends its name. By default the rows stand
            in order of their predictions, or for classes of their probabilities.
        name: What is predicted, for the labels.
        level: The level at which the intervals or sets in `results` were made.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    if not len(results):
        raise ValueError("results has no rows to plot.")
    labelled, classes = "target" in results, "set" in results
    ranked_by = "probability" if classes else "prediction"
    position = np.ravel(np.asarray(results[ranked_by].rank(method="first") if x is None else x, dtype=float))
    if len(position) != len(results):
        raise ValueError(f"x must hold one number for each of the {len(results)} rows; got {len(position)}.")
    figure = Figure(figsize=(4.4 * (2 + labelled) + 1.5, 4.0), layout="constrained")
    first, *middle, parts = figure.subplots(1, 2 + labelled)
    if labelled:
        middle[0].plot([0, 1], [0, 1], ":", color="black", label="perfect")
        _draw_reliability(middle[0], results) if classes else _draw_calibration(middle[0], results, level)
        middle[0].legend(frameon=False, loc="lower right")
    order = np.argsort(position)[: np.isfinite(position).sum()]
    results, position = results.iloc[order], position[order]
    shown = np.linspace(0, len(results) - 1, min(len(results), _MOST_POINTS)).round().astype(int)
    rows, at = results.iloc[shown], position[shown]
    if classes:
        first.plot(at, rows["probability"], ".", color=BLUE, ms=8 if len(rows) < 50 else 2, label="stated")
        first.set_ylim(0, 1.03)
    else:
        _draw_bands(first, rows, at, level, joined=x is not None)
    if "outside" in rows and (outside := rows["outside"].to_numpy()).any():
        first.plot(at[outside], rows[ranked_by][outside], "x", color=RED, label="outside the training data")
    first.legend(frameon=False, loc="lower right" if classes else "upper left")
    _draw_parts(parts, results, position)
    first.set_title("Predictions")
    parts.set_title("Causes of the doubt" if classes else "Parts of the variance")
    # Users' names are text: a pair of dollar signs must not start a formula.
    first.set_ylabel(f"chance that the predicted {name} is right" if classes else name, parse_math=False)
    label = f"rows, in order of {ranked_by}" if x is None else str(getattr(x, "name", None) or "x")
    for axes in (first, parts):
        axes.set_xlabel(label, parse_math=False)
        axes.locator_params(axis="x", integer=x is None)
    return figure


def _draw_bands(axes: Axes, rows: pd.DataFrame, at: Floats, level: float, *, joined: bool) -> None:
    few, interval = len(rows) < 50, f"{100 * level:g}% interval"
    if joined and not few:
        axes.fill_between(at, rows["lower"], rows["upper"], color=BLUE, alpha=0.25, lw=0, label=interval)
    else:
        axes.vlines(at, rows["lower"], rows["upper"], color="#A6CEE4", lw=3 if few else 1, label=interval)
    axes.plot(at, rows["prediction"], "o" if few else "-", color=BLUE, label="prediction")
    if "target" in rows:
        axes.plot(at, rows["target"], ".", color="black", ms=6 if few else 2, label="true value")


def _draw_calibration(axes: Axes, results: pd.DataFrame, level: float) -> None:
    if "covering_level" in results:
        promised = np.linspace(0.005, 0.995, 100)
        held = np.searchsorted(np.sort(results["covering_level"]), promised, side="right") / len(results)
        axes.plot(promised, held, color=BLUE, label="the intervals at each level")
    axes.plot(level, covered(results).mean(), "o", color=RED, label=f"the {100 * level:g}% intervals")
    axes.set(title="Calibration", xlabel="promised coverage", ylabel="observed coverage")


def _draw_reliability(axes: Axes, results: pd.DataFrame) -> None:
    chances = results.filter(regex="^probability_")
    true = np.array([[f"probability_{label}"] for label in results["target"]]) == list(chances)
    pairs = pd.DataFrame({"stated": chances.to_numpy().ravel(), "true": true.ravel()})
    bins = pairs.groupby((10 * pairs["stated"]).astype(int).clip(upper=9))
    stated, observed = bins.mean().to_numpy().T
    luck = 2 * np.sqrt(stated * (1 - stated) / bins.size().to_numpy())
    axes.vlines(stated, stated - luck, stated + luck, color="#A6CEE4", lw=5, label="within chance of perfect")
    axes.plot(stated, observed, "o-", color=BLUE, label="this model")
    axes.set(
        title="Reliability", xlabel="stated probability", ylabel="share that was true", ylim=(-0.03, 1.03)
    )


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
    axes.set(ylabel="share", ylim=(0, 1))
    if below.any():
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, reverse=True)
