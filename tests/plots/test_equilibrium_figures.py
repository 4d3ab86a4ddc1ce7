import io

import numpy as np
import pytest

import widelimit as wl

X = np.linspace(-1, 1, 32)
TABLE = wl.Table(X, np.sin(3 * X) + X**2)
SETTINGS = {"amplitude_decay": 0.1, "hidden_decay": 0.1, "temperature": 0.1}


def test_gibbs_figure_shows_each_quantity_with_w_across_and_the_network_on_top():
    result = wl.gibbs(TABLE, **SETTINGS)
    figure = wl.plot_gibbs(result, network=(network := result.sample(10)))
    quantities = result.density, lambda z: result.amplitude_law(z)[0], result.coefficient_density
    for axes, quantity, word in zip(
        figure.axes, quantities, ["density", "amplitude", "coefficient"], strict=False
    ):
        mesh = axes.collections[0]
        centre = mesh.get_coordinates()[150:152, 260:262].mean(axis=(0, 1))
        assert mesh.get_array()[150, 260] == pytest.approx(quantity([centre])[0])
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("weight w", "bias b")
        assert word in mesh.colorbar.ax.get_ylabel()
    spectrum, neurons = figure.axes[1].collections
    np.testing.assert_array_equal(
        np.column_stack([neurons.get_array(), neurons.get_offsets()]), network.weights
    )
    assert neurons.norm is spectrum.norm
    figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="one input"):
        wl.plot_gibbs(wl.gibbs(wl.Table(np.c_[X, X**2], X), tolerance=1e-2, **SETTINGS))


def test_frozen_figure_shows_conservation_and_decay():
    weights, times = np.random.default_rng(0).normal(size=(50, 3)), np.array([1.0, 10.0, 100.0])
    flows = [wl.frozen_flow(weights, TABLE, amplitude_decay=decay) for decay in (0, 0.02)]
    null, distance = wl.plot_frozen_flows(*flows, times=times).axes
    kept, lost = (line.get_ydata() for line in null.lines)
    gaps = [np.sqrt(np.mean((flows[1].amplitudes(time) - flows[1].ridge) ** 2)) for time in times]
    np.testing.assert_allclose(distance.lines[1].get_ydata(), gaps)
    assert [text.get_text()[-8:] for text in distance.get_legend().texts] == ["ay λ = 0", "λ = 0.02"]
    np.testing.assert_allclose(lost, kept[0] * np.exp(-0.02 * times))
    np.testing.assert_allclose(kept, kept[0])
