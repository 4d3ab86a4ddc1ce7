"""The rows whose answers depend most on the seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from widelimit.dynamics.ensemble import Ensemble
from widelimit.law.law import Law
from widelimit.plots.colours import BLUE
from widelimit.runtime.checks import whole_number

_MOST_ROWS, _LONGEST_NAME = 200, 40


def plot_stability(law: Law | Ensemble, *, rows: int = 20, names: Sequence[Any] | None = None) -> Figure:
    """The least stable queries: by the chance that their label flips, or else by their standard deviation.

    Args:
        law: A law or an ensemble, at one time. With several outputs, a query shows its least stable one.
        rows: How many queries to show, at most 200.
        names: What to call each query. By default, its number.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    table, count = law.to_frame(), min(whole_number("rows", rows), _MOST_ROWS)
    if "time" in table.index.names:
        raise ValueError("law has an axis of times; draw it with plot_history.")
    queries = table.index.get_level_values("query")
    labels = [f"row {query}" for query in range(queries[-1] + 1)] if names is None else list(names)
    if len(labels) != queries[-1] + 1:
        raise ValueError(f"names must hold one name for each of the {queries[-1] + 1} queries.")
    measure = "flip_probability" if "label" in table else "std"
    table = table.reset_index().sort_values(measure, ascending=False, kind="stable")
    worst = table.drop_duplicates("query").head(count)

    figure = Figure(figsize=(7, 1.5 + 0.25 * len(worst)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(worst))
    if measure == "std":
        axes.barh(places, worst["std"], xerr=worst["std"] * worst["error"] / 2, color=BLUE)
        axes.set_xlabel("Standard deviation over seeds, ± its standard error")
        answers = [f"{mean:.4g}" for mean in worst["mean"]]
    else:
        axes.barh(places, worst[measure], color=BLUE)
        axes.set_xlabel("Chance that another seed gives another label")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        answers = [str(label)[:_LONGEST_NAME] for label in worst["label"]]
    named = (str(labels[query])[:_LONGEST_NAME] for query in worst["query"])
    ticks = [f"{name}: {answer}" for name, answer in zip(named, answers, strict=True)]
    axes.set_yticks(places, ticks, parse_math=False)  # A user's dollar signs are text.
    axes.set(ylim=(len(worst) - 0.5, -0.5), ylabel="Query and its usual answer")
    axes.set_title(f"The {len(worst)} least stable of {len(labels):,} queries")
    return figure
