import io

import numpy as np
import pytest

import widelimit as wl

SETTINGS = {"amplitude_decay": 0.1, "hidden_decay": 0.1, "temperature": 0.1}


def test_gibbs_figure_shows_the_spectrum_with_w_across(random_table):
    result = wl.gibbs(random_table(0), **SETTINGS)
    figure = wl.plot_gibbs(result, network=result.sample(10))
    mesh = figure.axes[1].collections[0]
    centre = mesh.get_coordinates()[50:52, 300:302].mean(axis=(0, 1))
    assert mesh.get_array()[50, 300] == pytest.approx(result.amplitude_law([centre])[0][0])
    figure.savefig(io.BytesIO())
    with pytest.raises(ValueError, match="one input"):
        wl.plot_gibbs(wl.gibbs(random_table(0, 2, 20), tolerance=1e-2, **SETTINGS))


def test_frozen_figure_shows_conservation_and_decay(sine):
    weights, times = np.random.default_rng(0).normal(size=(50, 3)), np.array([1.0, 10.0, 100.0])
    flows = [wl.frozen_flow(weights, sine, amplitude_decay=decay) for decay in (0, 0.02)]
    kept, lost = (line.get_ydata() for line in wl.plot_frozen_flows(*flows, times=times).axes[0].lines)
    np.testing.assert_allclose(lost, kept[0] * np.exp(-0.02 * times))
    np.testing.assert_allclose(kept, kept[0])
