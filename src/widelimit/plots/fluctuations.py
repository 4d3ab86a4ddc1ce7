"""Figures of the flow and of the fluctuation law. Each returns a figure that pyplot does not know of."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import ndtri

from widelimit.dynamics.ensemble import Ensemble
from widelimit.dynamics.meanfield import Flow
from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.adjoint.backward import Backward
from widelimit.law.law import Law
from widelimit.numerics.moments import Moments
from widelimit.plots.colours import BLUE, GREEN, ORANGE, PINK, RED, SKY
from widelimit.plots.parameters import parameter_names
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import finite_array, input_rows, whole_number

_CURVE_COLOURS = BLUE, ORANGE, GREEN, PINK, SKY
_TIME, _SPREAD = "training time (step_size·steps)", "standard deviation over retrainings"


def _axis(x: ArrayLike, queries: int) -> Floats:
    position = input_rows("x", x, 1)[:, 0]
    if len(position) != queries:
        raise ValueError(
            f"x must hold one number for each of the law's {queries} queries; got {len(position)}."
        )
    return position


def _two_errors(variance: Floats, error: Floats) -> Floats:
    """The variance two standard errors down and up. They are relative, so it never goes below zero."""
    return np.array([variance * np.exp(-2 * np.minimum(error, 2)), variance * (1 + 2 * np.minimum(error, 2))])


def plot_variance(
    x: ArrayLike,
    law: Law,
    *,
    limit: Law | None = None,
    runs: Ensemble | None = None,
    grids: Sequence[Law | Floats] = (),
    grid_x: ArrayLike | None = None,
) -> Figure:
    """Width × variance over one input, as in the paper's Figure 1, and its two parts.

    Args:
        x: The queries of `law`, `limit` and `runs`; or with several inputs, a position for each.
        law: Drawn with a band of two standard errors, under the name of its method, and split into its parts.
        limit: The same law with `limit=True`, drawn dashed.
        runs: A real ensemble, drawn with a band of two standard errors.
        grids: Grid solves from several proxy networks, or their variances, drawn with bars of three
            standard deviations.
        grid_x: Their queries, if these are not `x`.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    if law.mean.ndim != 1:
        raise ValueError("law has an axis of times or of outputs; draw it with plot_history.")
    for name, other in (("limit", limit), ("runs", runs)):
        if other is not None and other.mean.shape != law.mean.shape:
            raise ValueError(f"{name} must have the {law.mean.size} queries of law; got {other.mean.shape}.")
    order = np.argsort(position := _axis(x, law.mean.size))
    position, width = position[order], law.problem.network.width
    figure = Figure(figsize=(9.6, 4.4))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.24, top=0.93, wspace=0.24)
    total, parts = figure.subplots(1, 2)
    if runs is not None:
        band = width * _two_errors(runs.variance, runs.error)[:, order]
        total.fill_between(position, *band, color=BLUE, alpha=0.25, lw=0)
        label = f"{runs.members:,} trained networks, ± 2 standard errors"
        total.plot(position, width * runs.variance[order], color=BLUE, label=label)
    band = width * _two_errors(law.variance, law.error)[:, order]
    total.fill_between(position, *band, color="black", alpha=0.15, lw=0)
    label = f"solve ({law.method}), ± 2 standard errors"
    total.plot(position, width * law.variance[order], color="black", label=label)
    if limit is not None:
        total.plot(
            position, width * limit.variance[order], "--", color="grey", lw=1, label="infinite-width limit"
        )
    if len(grids):
        scaled = width * np.array([grid.variance if isinstance(grid, Law) else grid for grid in grids])
        spread = 3 * scaled.std(axis=0, ddof=1) if len(grids) > 1 else None
        label = f"grid, {len(grids)} runs, ± 3 deviations" if len(grids) > 1 else "grid"
        where = _axis(x if grid_x is None else grid_x, scaled.shape[1])
        total.errorbar(where, scaled.mean(axis=0), spread, fmt="o", ms=3, color=RED, label=label)
    total.set(title="Variance over retrainings", ylim=(0, None))
    parts.semilogy(position, width * law.sgd_variance[order], color=ORANGE, label="batch order")
    parts.semilogy(position, width * law.init_variance[order], color=GREEN, label="initial weights")
    parts.set(title="Where it comes from")
    for axes, side, edge in ((total, "left", -0.1), (parts, "right", 1.0)):
        axes.set(xlabel="input x", ylabel="width × variance")
        axes.legend(loc=f"upper {side}", bbox_to_anchor=(edge, -0.17), ncols=2, frameon=False, fontsize=9)
        axes.locator_params(axis="x", nbins=5)
    return figure


def _spread_over_time(result: Law | Moments, when: Floats, output: int) -> Floats:
    """The standard deviation and its bounds, of shape (3, sorted times, queries)."""
    variances = np.array([result.variance, *_two_errors(result.variance, result.error)])
    if variances.ndim == 4:
        variances = variances[..., whole_number("output", output, least=0)]
    return np.sqrt(variances.reshape(3, len(when), -1)[:, np.argsort(when)])


def _draw_curves(axes: Axes, when: Floats, law: Floats, runs: Floats | None, names: Sequence[str]) -> None:
    shown = np.unique(np.linspace(0, len(names) - 1, len(_CURVE_COLOURS)).round().astype(int))
    for query, colour in zip(shown, _CURVE_COLOURS, strict=False):
        axes.plot(
            when, law[0, :, query], marker="." if len(when) < 6 else "", color=colour, label=names[query]
        )
        axes.fill_between(when, *law[1:, :, query], color=colour, alpha=0.2, lw=0)
        if runs is not None:
            std = runs[0, :, query]
            axes.errorbar(when, std, np.abs(runs[1:, :, query] - std), fmt="o", mfc="white", color=colour)
    axes.legend(title="lines: the law" + ("" if runs is None else "; circles: real runs"), frameon=False)
    axes.set(title="With two standard errors", xlabel=_TIME, ylabel=_SPREAD)
    if (law[0] > 0).any():
        axes.set_yscale("log", nonpositive="mask")


def _scale_time(axes: Axes, when: Floats) -> None:
    """Make the axis logarithmic if that spreads these sorted times more evenly."""
    positive = when[when > 0]
    if len(positive) < 3 or positive[-1] < 10 * positive[0]:
        return
    linear, logarithmic = (np.diff(each).std() / np.ptp(each) for each in (positive, np.log(positive)))
    if logarithmic < linear:
        if when[0] > 0:
            axes.set_xscale("log")
        else:
            axes.set_xscale("symlog", linthresh=positive[0])


def plot_history(
    x: ArrayLike | Callable[..., Any] | None,
    times: ArrayLike,
    law: Law,
    *,
    runs: Law | ArrayLike | None = None,
    output: int = 0,
) -> Figure:
    """The standard deviation through training: curves for up to five queries, and for one input a map too.

    Args:
        x: The queries or the test function of `law`. It only names the curves, so it may be `None`.
        times: The times of `law`. If they are spaced as `numpy.geomspace` gives, their axis is logarithmic.
        law: From `solve(..., times=times)`, by any method.
        runs: Real runs to draw beside it: their predictions, of shape (members, *law.mean.shape), or the
            law that `solve(method="runs")` gives at the same times.
        output: Which output or logit to draw, if there are several.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    when = finite_array("times", times).ravel()
    axes_without_times = 1 + (law.details.of_outputs and law.problem.outputs > 1)
    if law.mean.ndim < axes_without_times + law.details.of_outputs or len(law.mean) != len(when):
        raise ValueError(f"law must come from solve(times=) with these {len(when)} times.")
    if law.mean.ndim == 3 and output >= law.mean.shape[2]:
        raise ValueError(f"output must be below {law.mean.shape[2]}, the number of outputs; got {output}.")
    real = runs if runs is None or isinstance(runs, Law) else Moments.of(_members("runs", runs, law))
    if real is not None and real.mean.shape != law.mean.shape:
        raise ValueError(
            f"runs must have the times and queries of law, {law.mean.shape}; got {real.mean.shape}."
        )
    spread, position = _spread_over_time(law, when, output), None
    names = [
        f"{'query' if law.details.of_outputs else 'function'} {index}" for index in range(spread.shape[2])
    ]
    if x is not None and not callable(x) and input_rows("x", x).shape[1] == 1:
        position = _axis(x, len(names))
        names = [f"x = {value:.3g}" for value in position]
    with_map = position is not None and min(spread.shape[1:]) > 1 and bool((spread[0] > 0).any())
    figure = Figure(figsize=(5.6 * (1 + with_map), 4.0), layout="constrained")
    panels = figure.subplots(1, 1 + with_map, squeeze=False)[0]
    if with_map and position is not None:
        order, least = np.argsort(position), spread[0][spread[0] > 0].min()
        values = np.maximum(spread[0].T[order], least)
        mesh = panels[0].pcolormesh(np.sort(when), position[order], values, norm=LogNorm(), shading="gouraud")
        figure.colorbar(mesh, label=_SPREAD)
        panels[0].set(xlabel=_TIME, ylabel="input x")
    _draw_curves(
        panels[-1],
        np.sort(when),
        spread,
        None if real is None else _spread_over_time(real, when, output),
        names,
    )
    for axes in panels:
        _scale_time(axes, np.sort(when))
    return figure


def plot_particles(
    flow: Flow,
    times: Sequence[float],
    *,
    parameters: tuple[int, int] = (-2, -1),
    networks: Sequence[TrainedNetwork] = (),
) -> Figure:
    """The neurons at each of `times`, coloured by where each ends, so that it can be traced.

    Args:
        flow: What `flow` returned.
        times: One for each panel.
        parameters: The positions of the two to draw: by default the last w, and b.
        networks: A real network for each time, trained for time/step_size steps, to draw on top.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    problem = flow.problem
    if networks and [one.weights.shape[1] for one in networks] != [problem.parameters] * len(times):
        raise ValueError(
            f"networks must hold one network like the flow's for each of the {len(times)} times."
        )
    figure = Figure(figsize=(2.6 * len(times) + 1.2, 3.0), layout="constrained")
    panels = figure.subplots(1, len(times), sharex=True, sharey=True, squeeze=False)[0]
    (across, up), names = parameters, parameter_names(problem.network.neuron, problem.data.dim)
    colour = flow.network().weights[:, up]
    for axes, time in zip(panels, times, strict=True):
        weights = flow.network(time).weights
        points = axes.scatter(weights[:, across], weights[:, up], c=colour, s=4, cmap="viridis", lw=0)
        axes.set(title=f"time {time:g}", xlabel=names[across])
    for axes, network in zip(panels, networks, strict=False):
        axes.plot(*network.weights[:, [across, up]].T, "x", ms=2, mew=0.5, color=RED, label="a real network")
    if networks:
        panels[0].legend(markerscale=3)
    panels[0].set_ylabel(names[up])
    figure.colorbar(points, ax=list(panels), label=f"{names[up]} at the end")
    return figure


def plot_backward(solution: Backward, times: Sequence[float], bounds: ArrayLike, *, query: int = 0) -> Figure:
    """The solution f of the backward equation over the plane of a neuron's two parameters.

    Args:
        solution: What `backward` returned.
        times: One for each panel.
        bounds: `[[w_low, w_high], [b_low, b_high]]`.
        query: The position of the query whose f is drawn.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    box, problem = finite_array("bounds", bounds), solution.problem
    if problem.parameters != 2 or box.shape != (2, 2):
        raise ValueError("plot_backward needs neurons with two parameters, and bounds of shape (2, 2).")
    w, b = np.meshgrid(*(np.linspace(low, high, 80) for low, high in box))
    figure = Figure(figsize=(3.6 * len(times), 3.0), layout="constrained")
    panels = figure.subplots(1, len(times), sharey=True, squeeze=False)[0]
    across, up = parameter_names(problem.network.neuron, problem.data.dim)
    for axes, time in zip(panels, times, strict=True):
        f = solution.at(time, np.column_stack([w.ravel(), b.ravel()]))[query].reshape(w.shape)
        mesh = axes.pcolormesh(w, b, f, cmap="RdBu_r", shading="gouraud")
        figure.colorbar(mesh, label="f: a neuron's effect on the end result")
        axes.set(title=f"time {time:g}", xlabel=across)
    panels[0].set_ylabel(up)
    return figure


def _members(name: str, predictions: ArrayLike, law: Law) -> Floats:
    samples = finite_array(name, predictions)
    if samples.shape[1:] != law.mean.shape or len(samples) < 2:
        raise ValueError(
            f"{name} must have shape (two or more members, *{law.mean.shape}); got {samples.shape}."
        )
    return samples


def plot_quantiles(predictions: ArrayLike, law: Law) -> Figure:
    """Normal quantile plot of real runs, each query standardised by the law.

    Points on the diagonal mean that the law has the mean, the variance and the Gaussian shape right.

    Args:
        predictions: Of trained networks, of shape (members, queries).
        law: At the same queries. Those where it has no variance are left out.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    deviations = (_members("predictions", predictions, law) - law.mean).reshape(-1, law.mean.size)
    normal = ndtri((np.arange(len(deviations)) + 0.5) / len(deviations))
    figure = Figure(figsize=(5.0, 4.0), layout="constrained")
    axes, colours = figure.subplots(), ScalarMappable(Normalize(-0.5, law.mean.size - 0.5), "viridis")
    for query in np.flatnonzero(law.std):
        scores = np.sort(deviations[:, query]) / law.std.flat[query]
        axes.plot(normal, scores, ".", ms=3, color=colours.to_rgba(np.array(query)))
    axes.axline((0, 0), slope=1, color="black", lw=1, label="the law")
    figure.colorbar(colours, ax=axes, label="query").ax.locator_params(axis="y", integer=True, min_n_ticks=1)
    axes.set(xlabel="quantile of the law", ylabel="quantile of trained networks")
    axes.legend(frameon=False)
    return figure
