"""What the seed decides: the least stable rows, a comparison of recipes, and an update's changes."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from widelimit.law.changes import Changes
from widelimit.law.compare import Comparison
from widelimit.law.law import Law
from widelimit.plots.colours import BLUE, GREEN, ORANGE, RED
from widelimit.runtime.arrays import Indices
from widelimit.runtime.checks import whole_number

if TYPE_CHECKING:  # It imports JAX.
    from widelimit.dynamics.ensemble import Ensemble

_MOST_ROWS, _MOST_MOVES, _LONGEST_NAME = 200, 8, 40


def plot_stability(law: "Law | Ensemble", *, rows: int = 20, names: Sequence[Any] | None = None) -> Figure:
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


def plot_comparison(result: Comparison) -> Figure:
    """Each run's score beside the difference and its intervals, under the verdict.

    Args:
        result: What `compare` returned.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    scores, difference = figure.subplots(1, 2)
    figure.suptitle(textwrap.fill(result.verdict, 90), x=0.01, ha="left", fontsize="medium")
    names = []
    for place, (name, side, colour) in enumerate((("A", result.a, BLUE), ("B", result.b, ORANGE))):
        count = len(side.scores)
        # Runs with one score stay apart.
        heights = place + 0.4 * ((np.arange(count) + 0.5) / max(count, 1) - 0.5)
        scores.plot(side.scores, heights, "o", color=colour)
        scores.vlines(side.mean, place - 0.3, place + 0.3, color="black")
        names.append(f"{name}, {count} run{'s' * (count > 1)}" if count else name)
    scores.set_yticks([0, 1], names)
    scores.set(ylim=(1.6, -0.6), xlabel=f"{result.metric} of each run, and the mean")

    intervals = {"over seeds": result.interval}
    with suppress(ValueError):  # The user's metric may refuse a subset of the rows.
        intervals["over seeds\nand test rows"] = result.interval_over_rows
    for place, (low, high) in enumerate(intervals.values()):
        known = math.isfinite(low)
        difference.hlines([place] * known, low, high, color="black", lw=2)
        difference.plot(result.difference, place, "D", color="black")
        words = f"{low:+.3g} to {high:+.3g}" if known else "unknown"
        difference.text(
            result.difference,
            place - 0.15,
            words,
            ha="center",
            backgroundcolor="white",
            va="bottom",
            zorder=1.5,
        )
    difference.axvline(0, color="grey", ls="--", lw=1, zorder=1)
    difference.set_yticks(range(len(intervals)), list(intervals))
    difference.set(ylim=(len(intervals) - 0.4, -0.6), xlabel=f"B − A, with {100 * result.level:g}% intervals")
    for axes in (scores, difference):
        axes.margins(x=0.15)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    if result.notes:
        notes = "\n".join(textwrap.fill(note, 120) for note in result.notes)
        figure.supxlabel(notes, x=0.01, ha="left", fontsize="small", parse_math=False)
    return figure


def plot_changes(changes: Changes) -> Figure:
    """The update's change beside another seed's, and the rows that changed beyond luck.

    With classes, those rows are counted by their old and new label. Values show how far each row moved.

    Args:
        changes: What `changes` returned.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    sizes, rows = figure.subplots(1, 2, width_ratios=[2, 3])
    heights, errors = [changes.expected, changes.seen], [changes.expected_error, math.nan]
    form = "{:.1%}" if changes.classifies else "{:.3g}"
    names = [f"Another seed\n{form}".format(changes.expected), f"This update\n{form}".format(changes.seen)]
    sizes.bar(names, heights, yerr=errors, color=["grey", BLUE], capsize=4)
    sizes.set_ylabel("Rows whose label changes" if changes.classifies else "Root mean square change")
    sizes.set_ylim(bottom=0)

    listed, kinds = changes.rows, {"beyond luck": (changes.rows, BLUE)}
    if changes.fixed is not None and changes.broken is not None:
        neither = np.setdiff1d(listed, np.r_[changes.fixed, changes.broken])
        kinds = {"fixed": (changes.fixed, GREEN), "broken": (changes.broken, RED), "neither": (neither, BLUE)}
    shown = [(f"{len(its):,} {name}", its, colour) for name, (its, colour) in kinds.items() if len(its)]
    if changes.classifies:
        sizes.yaxis.set_major_formatter(PercentFormatter(1))
        _count_moves(rows, changes, shown)
    else:
        _scatter_moves(rows, changes, shown)
    if shown:
        figure.legend(loc="outside lower right", ncols=3, frameon=False)
    title = f"{len(listed):,} of {len(changes.p_values):,} rows changed beyond luck. {changes.note}"
    figure.suptitle(textwrap.fill(title, 90), x=0.01, ha="left", fontsize="medium")
    return figure


def _count_moves(axes: Axes, changes: Changes, kinds: list[tuple[str, Indices, str]]) -> None:
    def moves(rows: Indices) -> Counter[tuple[Any, Any]]:
        return Counter(zip(changes.before[rows].tolist(), changes.after[rows].tolist(), strict=True))

    every = moves(changes.rows)
    commonest = [move for move, _ in every.most_common(_MOST_MOVES)]
    left = np.zeros(len(commonest))
    for name, rows, colour in kinds:
        counts = list(map(moves(rows).__getitem__, commonest))
        axes.barh(range(len(commonest)), counts, left=left, color=colour, label=name)
        left += counts
    names = [" → ".join(str(label)[: _LONGEST_NAME // 2] for label in move) for move in commonest]
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    some = f", for the {_MOST_MOVES} commonest changes" * (len(every) > _MOST_MOVES)
    axes.set(ylim=(max(len(names), 3) - 0.5, -0.5), xlabel=f"Rows{some}", ylabel="Old and new label")
    axes.set_xlim(0, 1.05 * left.max(initial=1))
    if not every:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "No single row stands out.", ha="center", transform=axes.transAxes)


def _scatter_moves(axes: Axes, changes: Changes, kinds: list[tuple[str, Indices, str]]) -> None:
    before, after = (each.reshape(len(each), -1) for each in (changes.before, changes.after))
    furthest = np.arange(len(before)), np.abs(after - before).argmax(axis=1)
    old, moved = before[furthest], (after - before)[furthest]
    axes.plot(old, moved, ".", color="lightgrey", rasterized=True)
    for name, rows, colour in kinds:
        axes.plot(old[rows], moved[rows], ".", color=colour, label=name, rasterized=True)
    axes.axhline(0, color="black", lw=0.5)
    axes.set(xlabel="Old prediction", ylabel="Change")
