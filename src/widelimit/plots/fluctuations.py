"""Figures of the flow and of the fluctuation law. Each returns a figure that pyplot does not know of."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy.special import ndtri

from widelimit.dynamics.ensemble import Ensemble
from widelimit.dynamics.meanfield import Flow
from widelimit.fluctuation.adjoint.backward import Backward
from widelimit.fluctuation.law import Law
from widelimit.plots.colours import BLUE, GREEN, ORANGE, RED
from widelimit.problem.checks import finite_array, input_rows
from widelimit.runtime.arrays import Floats


def _axis(x: ArrayLike, queries: int) -> Floats:
    position = input_rows("x", x, 1)[:, 0]
    if len(position) != queries:
        raise ValueError(
            f"x must hold one number for each of the law's {queries} queries; got {len(position)}."
        )
    return position


def plot_variance(
    x: ArrayLike,
    law: Law,
    *,
    limit: Law | None = None,
    runs: Ensemble | None = None,
    grids: Sequence[Law] = (),
    grid_x: ArrayLike | None = None,
) -> Figure:
    """Width × variance over one input, as in the paper's Figure 1, and its two parts.

    Args:
        x: The queries of `law`, `limit` and `runs`, in increasing order.
        law: Drawn as a line, and split into its parts.
        limit: The same law with `limit=True`, drawn dashed.
        runs: A real ensemble, drawn with a band of two standard errors.
        grids: Grid solves from several proxy networks, drawn with bars of three standard deviations.
        grid_x: Their queries, if these are not `x`.
    """
    if law.mean.ndim != 1:
        raise ValueError("law has an axis of times; draw it with plot_history.")
    position, width = _axis(x, law.mean.size), law.problem.network.width
    figure = Figure(figsize=(9.6, 3.8))
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.13, top=0.91, wspace=0.18)
    total, parts = figure.subplots(1, 2)
    if runs is not None:
        low, high = (width * runs.variance * (1 + sign * 2 * runs.error) for sign in (-1, 1))
        total.fill_between(position, low, high, color=BLUE, alpha=0.25, lw=0)
        total.plot(position, width * runs.variance, color=BLUE, label=f"{runs.members:,} trained networks")
    total.plot(position, width * law.variance, color="black", label="one solve")
    if limit is not None:
        total.plot(position, width * limit.variance, "--", color="grey", lw=1, label="infinite-width limit")
    if grids:
        scaled = width * np.array([grid.variance for grid in grids])
        spread = 3 * scaled.std(axis=0, ddof=1) if len(grids) > 1 else None
        where = _axis(x if grid_x is None else grid_x, scaled.shape[1])
        total.errorbar(
            where, scaled.mean(axis=0), spread, fmt="o", ms=3, color=RED, label=f"grid, {len(grids)} runs"
        )
    total.set(xlabel="input", ylabel="width × variance", title="Variance over retrainings", ylim=(0, None))
    parts.semilogy(position, width * law.sgd_variance, color=ORANGE, label="batch order")
    parts.semilogy(position, width * law.init_variance, color=GREEN, label="initial weights")
    parts.set(xlabel="input", title="Where it comes from")
    for axes in (total, parts):
        axes.legend(loc="upper center", frameon=False)
        axes.locator_params(axis="x", nbins=5)
    return figure


def plot_history(x: ArrayLike, times: ArrayLike, law: Law) -> Figure:
    """The standard deviation over one input and training time, for a `law` solved at these `times`."""
    when = finite_array("times", times).ravel()
    if law.mean.ndim != 2 or len(law.mean) != len(when):
        raise ValueError(f"law must come from solve(times=) with these {len(when)} times.")
    figure = Figure(figsize=(6.4, 4.0), layout="constrained")
    axes = figure.subplots()
    order, position = np.argsort(when), _axis(x, law.mean.shape[1])
    mesh = axes.pcolormesh(
        when[order], position, np.sqrt(law.variance[order]).T, norm=LogNorm(), shading="gouraud"
    )
    figure.colorbar(mesh, label="standard deviation over retrainings")
    axes.set(xlabel="training time (step_size·steps)", ylabel="input")
    return figure


def plot_particles(flow: Flow, times: Sequence[float], *, parameters: tuple[int, int] = (-2, -1)) -> Figure:
    """The cloud of neurons at each of `times`, on two of their `parameters`: by default the last w, and b."""
    figure = Figure(figsize=(2.6 * len(times) + 0.4, 3.0), layout="constrained")
    panels = figure.subplots(1, len(times), sharex=True, sharey=True, squeeze=False)[0]
    across, up = np.arange(flow.problem.parameters)[list(parameters)]
    colour = flow.network().weights[:, up]  # By where each ends, so that its origin can be traced.
    for axes, time in zip(panels, times, strict=True):
        weights = flow.network(time).weights
        axes.scatter(weights[:, across], weights[:, up], c=colour, s=4, cmap="viridis", lw=0)
        axes.set(title=f"time {time:g}", xlabel=f"θ[{across}]")
    panels[0].set_ylabel(f"θ[{up}]")
    return figure


def plot_backward(solution: Backward, times: Sequence[float], bounds: ArrayLike, *, query: int = 0) -> Figure:
    """f for one `query` at each of `times`, over `bounds` = [[w_low, w_high], [b_low, b_high]]."""
    box = finite_array("bounds", bounds)
    if solution.problem.parameters != 2 or box.shape != (2, 2):
        raise ValueError("plot_backward needs neurons with two parameters, and bounds of shape (2, 2).")
    w, b = np.meshgrid(*(np.linspace(low, high, 80) for low, high in box))
    figure = Figure(figsize=(3.4 * len(times), 3.0), layout="constrained")
    panels = figure.subplots(1, len(times), sharey=True, squeeze=False)[0]
    for axes, time in zip(panels, times, strict=True):
        f = solution.at(time, np.column_stack([w.ravel(), b.ravel()]))[query].reshape(w.shape)
        figure.colorbar(axes.pcolormesh(w, b, f, cmap="RdBu_r", shading="gouraud"))
        axes.set(title=f"f at time {time:g}", xlabel="w")
    panels[0].set_ylabel("b")
    return figure


def plot_quantiles(predictions: ArrayLike, law: Law) -> Figure:
    """Normal quantile plot of real `predictions` (members, queries), each standardised by the law.

    Points on the diagonal mean that the law has the mean, the variance and the Gaussian shape right.
    """
    samples = finite_array("predictions", predictions)
    if samples.shape[1:] != law.mean.shape:
        raise ValueError(f"predictions must have shape (members, *{law.mean.shape}); got {samples.shape}.")
    scores = np.sort(((samples - law.mean) / np.sqrt(law.variance)).reshape(len(samples), -1), axis=0)
    figure = Figure(figsize=(4.2, 4.0), layout="constrained")
    axes = figure.subplots()
    axes.plot(ndtri((np.arange(len(scores)) + 0.5) / len(scores)), scores, ".", ms=3)
    axes.axline((0, 0), slope=1, color="black", lw=1)
    axes.set(xlabel="quantile of the law", ylabel="quantile of trained networks")
    return figure
