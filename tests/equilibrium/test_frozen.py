"""The frozen-feature flow against matrix exponentials and pseudo-inverses."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import expm

import widelimit as wl


def norm(values):
    return np.sqrt(np.mean(values**2))


@pytest.fixture(params=[(0, 8, 20), (1, 8, 20), (2, 30, 6), (3, 10, 10)])
def case(request, random_table, phi):
    seed, rows, width = request.param
    table, weights = random_table(seed, 4, rows), np.random.default_rng(seed).normal(size=(width, 6))
    if seed == 1:  # A repeated input with another label lowers the rank, and leaves y outside the range.
        table = wl.Table(np.vstack([table.X[:-1], table.X[:1]]), table.y, table.weights)
    shares, features = table.weights / table.count, phi(table.X, weights[:, 1:])
    forward, backward = features / width, features.T * shares
    inverse = np.linalg.pinv(np.sqrt(shares)[:, None] * forward, rcond=1e-10) * np.sqrt(shares)
    return SimpleNamespace(
        table=table,
        weights=weights,
        first=weights[:, 0],
        forward=forward,
        backward=backward,
        gram=backward @ forward,
        least=inverse @ table.y,
        null=np.eye(width) - inverse @ forward,
        flow=lambda decay: wl.frozen_flow(weights, table, amplitude_decay=decay),
    )


@pytest.mark.parametrize("decay", [0, 0.05])
@pytest.mark.parametrize("time", [0, 0.7, 40, 3000])
def test_flow_null_component_and_bounds(case, decay, time):
    width, flow = len(case.first), case.flow(decay)
    generator = np.zeros((width + 1, width + 1))
    generator[:-1] = np.column_stack([-case.gram - decay * np.eye(width), case.backward @ case.table.y])
    expected = (expm(time * generator) @ np.r_[case.first, 1])[:-1]
    np.testing.assert_allclose(flow.amplitudes(time), expected, atol=1e-8)
    np.testing.assert_allclose(flow.network(time).predict(case.table.X), case.forward @ expected, atol=1e-8)
    np.testing.assert_allclose(flow.null_component(time), case.null @ expected, atol=1e-8)
    np.testing.assert_allclose(
        case.null @ expected, np.exp(-decay * time) * case.null @ case.first, atol=1e-8
    )
    limit = np.exp(-(decay or flow.sigma_min) * time) * norm(case.first - flow.endpoint)
    assert flow.bounds(time)["distance_to_endpoint"] == pytest.approx(
        (norm(expected - flow.endpoint), limit), abs=1e-8
    )
    assert all(value <= limit + 1e-10 for value, limit in flow.bounds(time).values())


def test_without_decay_the_null_component_stays(case):
    flow, kept = case.flow(0), case.null @ case.first
    np.testing.assert_allclose(flow.minimum_norm, case.least, atol=1e-7)
    for endpoint in (flow.endpoint, flow.amplitudes(np.inf), flow.amplitudes(50 / flow.sigma_min)):
        np.testing.assert_allclose(endpoint, case.least + kept, atol=1e-7)
    # The fit is the projection of y on the range: what is left is orthogonal to every feature.
    np.testing.assert_allclose(case.backward @ (case.forward @ flow.endpoint - case.table.y), 0, atol=1e-10)
    assert norm(flow.endpoint - flow.minimum_norm) == pytest.approx(norm(kept), abs=1e-9)
    np.testing.assert_allclose(flow.ridgelet(case.weights[:, 1:]), case.least, atol=1e-6)
    assert flow.rank == min(len(np.unique(case.table.X, axis=0)), len(case.first))
    assert flow.sigma_min == pytest.approx(np.linalg.eigvalsh(case.gram)[-flow.rank])


@pytest.mark.parametrize("decay", [1e-5, 0.05])
def test_with_decay_the_end_is_the_ridgelet_transform(case, phi, decay):
    flow, rows = case.flow(decay), len(case.table.y)
    ridge = np.linalg.solve(case.gram + decay * np.eye(len(case.first)), case.backward @ case.table.y)
    alpha = np.linalg.solve(case.forward @ case.backward + decay * np.eye(rows), case.table.y)
    for amplitudes in (flow.ridge, flow.endpoint, case.backward @ alpha, flow.ridgelet(case.weights[:, 1:])):
        np.testing.assert_allclose(amplitudes, ridge, atol=1e-7)
    np.testing.assert_allclose(case.null @ ridge, 0, atol=1e-7)
    z = np.random.default_rng(0).normal(size=(3, 5))
    np.testing.assert_allclose(
        flow.ridgelet(z), (alpha * case.table.weights / case.table.count) @ phi(case.table.X, z)
    )
    bias = norm(ridge - case.least), decay * norm(case.least) / flow.sigma_min
    assert flow.bounds(1)["ridge_bias"] == pytest.approx(bias)
    assert bias[0] <= bias[1]


def test_size_of_the_null_component_of_random_amplitudes(random_table):
    table, rng = random_table(0, 4, 8), np.random.default_rng(0)
    z, test = rng.normal(size=(20, 5)), rng.normal(size=20)

    flows = [wl.frozen_flow(np.column_stack([first, z]), table) for first in 2 * rng.normal(size=(1500, 20))]
    parts, flow = np.array([flow.null_component() for flow in flows]), flows[0]
    assert flow.expected_null_square(4) == pytest.approx(4 * (1 - 8 / 20))
    assert flow.expected_null_square(4) == pytest.approx(np.mean(parts**2), rel=0.04)
    assert flow.expected_null_square(4, test) == pytest.approx(np.mean((parts @ test / 20) ** 2), rel=0.12)
    assert flow.expected_null_square(4, test) <= 4 * norm(test) ** 2 / 20
    with pytest.raises(ValueError, match="one number for each neuron"):
        flow.expected_null_square(4, test[1:])


def test_cutoff_sets_the_rank_but_not_the_flow_with_decay(sine):
    weights = np.random.default_rng(0).normal(size=(100, 3))
    coarse, fine = (
        wl.frozen_flow(weights, sine, amplitude_decay=1e-3, cutoff=cutoff) for cutoff in (1e-3, 1e-12)
    )
    assert coarse.rank < fine.rank < 32
    np.testing.assert_array_equal(coarse.amplitudes(100), fine.amplitudes(100))


def test_bad_settings(sine):
    weights = np.ones((4, 3))
    with pytest.raises(ValueError, match="amplitude_decay must be"):
        wl.frozen_flow(weights, sine, amplitude_decay=-1)
    with pytest.raises(ValueError, match="time must be"):
        wl.frozen_flow(weights, sine).amplitudes(-1)
