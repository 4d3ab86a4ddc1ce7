"""Figures of equilibria: the plane of hidden parameters, and the null space of the frozen flow."""

import numpy as np
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from widelimit.dynamics.network import TrainedNetwork
from widelimit.equilibrium.frozen import FrozenFlow
from widelimit.equilibrium.measure import Gibbs
from widelimit.plots.colours import SKY
from widelimit.plots.parameters import parameter_names
from widelimit.runtime.checks import finite_array

_PIXELS = 401
_FAINTEST = 1e-5  # Of the largest density.


def plot_gibbs(result: Gibbs, *, network: TrainedNetwork | None = None) -> Figure:
    """Draw ν*, the ridgelet spectrum −s*/λ and their product on the (w, b) plane, for one input.

    Args:
        result: What `gibbs` returned.
        network: A real network, such as `langevin`'s. Its neurons a·act(w·x + b) are marked on the density,
            and on the spectrum in the colours of their amplitudes.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    if result.nodes.shape[1] != 2:
        raise ValueError(
            f"The plane has two hidden parameters (one input); this result has {result.nodes.shape[1]}."
        )
    if network is not None and network.weights.shape[1] != 3:
        raise ValueError(f"network must have rows (a, w, b); its weights have shape {network.weights.shape}.")
    visible = result.nodes[result.weights > _FAINTEST * result.weights.max()]
    w, b = (np.linspace(-reach, reach, _PIXELS) for reach in 1.1 * np.abs(visible).max(axis=0))
    z = np.stack(np.meshgrid(w, b), axis=-1).reshape(-1, 2)
    density, spectrum = result.density(z), result.amplitude_law(z)[0]
    faintest = _FAINTEST * density.max()
    panels = (
        ("Where neurons lie", "density ν*", np.maximum(density, faintest), "magma", LogNorm(faintest)),
        ("Ridgelet spectrum", "mean amplitude −s*/λ", spectrum, "RdBu_r", CenteredNorm()),
        ("Their product", "coefficient density −s*ν*/λ", spectrum * density, "RdBu_r", CenteredNorm()),
    )
    figure = Figure(figsize=(13.2, 4.0), layout="constrained")
    across, up = parameter_names(result.sample(1).neuron, 1)[1:]
    for axes, (title, label, values, colours, norm) in zip(figure.subplots(1, 3), panels, strict=True):
        image = axes.pcolormesh(w, b, values.reshape(_PIXELS, -1), cmap=colours, norm=norm, rasterized=True)
        figure.colorbar(image, ax=axes, label=label)
        axes.set(title=title, xlabel=across, ylabel=up)
    if network is not None:
        (a, w, b), (left, middle) = network.weights.T, figure.axes[:2]
        left.scatter(w, b, s=12, color=SKY, label=f"the network's {network.width:,} neurons")
        marks = middle.scatter(w, b, s=16, c=a, cmap="RdBu_r", norm=panels[1][-1], edgecolors="black", lw=0.4)
        marks.set_label("neurons, by amplitude")
        for axes in (left, middle):
            axes.legend(loc="upper right")
    return figure


def plot_frozen_flows(*flows: FrozenFlow, times: ArrayLike) -> Figure:
    """Draw the size of each flow's null-space component, and its distance to its endpoint, over time.

    Args:
        flows: What `frozen_flow` returned, such as for one network with and without decay.
        times: Positive times, for a logarithmic axis.

    Returns:
        A figure that pyplot does not know of; save it with `savefig`.
    """
    moments = np.sort(finite_array("times", times).ravel())
    if not flows or not len(moments) or moments[0] <= 0:
        raise ValueError("Give at least one flow, and times that are all above 0.")
    figure = Figure(figsize=(8.8, 4.0), layout="constrained")
    null, distance = figure.subplots(1, 2)
    for flow in flows:
        sizes = [np.sqrt(np.mean(flow.null_component(time) ** 2)) for time in moments]
        null.semilogx(moments, sizes, label=f"amplitude_decay λ = {flow.amplitude_decay:g}")
        distance.semilogx(moments, [flow.bounds(time)["distance_to_endpoint"].value for time in moments])
    null.set(title="Null-space component", xlabel="time", ylabel="amplitude a, root mean square over neurons")
    distance.set(title="Distance to the endpoint", xlabel="time", ylabel=null.get_ylabel())
    null.legend()
    distance.legend(*null.get_legend_handles_labels())
    return figure
