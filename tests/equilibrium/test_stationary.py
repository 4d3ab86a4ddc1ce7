"""Stationary points and certificates, against the identities written out with dense matrices."""

from dataclasses import astuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import widelimit as wl

PENALTIES = {"amplitude_decay": 0.01, "hidden_decay": 0.003}


def objective_and_gradient(table, weights, decay=0.01, hidden=0.003):
    """J, and width·∇J by the formula of the theory."""
    a, z, shares = weights[:, 0], weights[:, 1:], table.weights / table.count
    augmented = np.column_stack([table.X, np.ones(len(shares))])
    features = np.tanh(augmented @ z.T)
    residual = features @ a / len(a) - table.y
    field, slope = (shares * residual) @ features, ((1 - features**2).T * shares * residual) @ augmented
    value = shares @ residual**2 / 2 + np.mean(decay * a**2 + hidden * (z**2).sum(axis=1)) / 2
    return value, np.column_stack([field + decay * a, a[:, None] * slope + hidden * z])


def test_the_gradient_formula(random_table):
    table, (weights, direction) = random_table(0, 2), np.random.default_rng(0).normal(size=(2, 12, 4))
    up, down = (objective_and_gradient(table, weights + step * direction)[0] for step in (1e-6, -1e-6))
    assert np.sum(objective_and_gradient(table, weights)[1] * direction) / 12 == pytest.approx(
        (up - down) / 2e-6
    )
    moved = wl.gradient_flow(table, start=weights, duration=1e-4, **PENALTIES).network.weights - weights
    np.testing.assert_allclose(moved / -1e-4, objective_and_gradient(table, weights)[1], atol=1e-4)


@pytest.mark.parametrize(
    ("seed", "rows", "width"), [*((seed, 30, 12) for seed in range(3)), (6, 30, 48), (7, 300, 12)]
)
def test_identities_at_stationary_points(random_table, phi, seed, rows, width):
    table, queries = random_table(seed, 2, rows), np.random.default_rng(seed).normal(size=(5, 2))
    network = wl.stationary(table, width=width, seed=seed, **PENALTIES)
    a, z, shares = network.weights[:, 0], network.weights[:, 1:], table.weights / table.count
    assert np.abs(a).max() > 0.1
    assert np.abs(objective_and_gradient(table, network.weights)[1]).max() < 1e-9
    features, residual = phi(table.X, z), network.predict(table.X) - table.y
    kernel = features @ features.T / width * shares
    alpha = np.linalg.solve(kernel + 0.01 * np.eye(rows), table.y)
    np.testing.assert_allclose(a, -(shares * residual) @ features / 0.01, atol=1e-8)
    np.testing.assert_allclose(a, (shares * alpha) @ features, atol=1e-8)
    np.testing.assert_allclose(residual, -0.01 * alpha, atol=1e-10)
    np.testing.assert_allclose(table.y + residual, kernel @ alpha, atol=1e-10)
    np.testing.assert_allclose(
        network.predict(queries), phi(queries, z) @ features.T / width @ (shares * alpha), atol=1e-9
    )
    assert shares @ residual**2 == pytest.approx(0.01**2 * shares @ alpha**2)

    def psi(z):
        return ((shares * residual) @ phi(table.X, z)) ** 2 / 0.02 - 0.003 * (z**2).sum(axis=1) / 2

    for step in 1e-5 * np.eye(3):
        assert np.abs(psi(z + step) - psi(z - step)).max() / 2e-5 < 1e-8
    assert wl.certify(network, table, x=queries, **PENALTIES).worst < 1e-8


def test_certificates_are_large_elsewhere(random_table):
    table, rng = random_table(0, 2), np.random.default_rng(0)
    assert min(astuple(wl.certify(rng.normal(size=(12, 4)), table, **PENALTIES))) > 0.1
    weights = wl.stationary(table, width=12, **PENALTIES).weights
    assert min(astuple(wl.certify(weights + 1e-3 * rng.normal(size=(12, 4)), table, **PENALTIES))) > 1e-6
    assert wl.certify(weights, table, amplitude_decay=0.02, hidden_decay=0.003).field > 0.3
    # Ridge regression on random features satisfies everything but the criticality of the features.
    ridge = wl.certify(wl.stationary(table, width=12, steps=0, **PENALTIES), table, **PENALTIES)
    assert ridge.criticality > 0.1
    assert sorted(astuple(ridge))[-2] < 1e-10


def test_strong_penalties_end_at_zero_which_passes(random_table):
    table, penalties = random_table(0, 2), {"amplitude_decay": 3.0, "hidden_decay": 3.0}
    network = wl.stationary(table, width=12, **penalties)
    assert np.abs(network.weights).max() < 1e-9
    assert wl.certify(network, table, **penalties).worst < 1e-8


def test_own_potential_and_activation(random_table):
    table, neuron = random_table(1, 2), wl.Dense("gelu")
    settings = {"amplitude_decay": 0.01, "potential": lambda z: 0.003 * jnp.sum(jnp.cosh(z - 0.3))}
    network = wl.stationary(table, width=12, neuron=neuron, **settings)

    def objective(weights):
        a, z = weights[:, 0], weights[:, 1:]
        residual = jax.nn.gelu(table.X @ z[:, :2].T + z[:, 2], approximate=False) @ a / 12 - table.y
        return (
            table.weights @ residual**2 / (2 * table.count) + (0.005 * a @ a + settings["potential"](z)) / 12
        )

    with jax.enable_x64(True):
        assert np.abs(jax.jit(jax.grad(objective))(network.weights)).max() < 1e-10
    assert wl.certify(network.weights, table, neuron=neuron, **settings).worst < 1e-8


def test_limited_steps_and_warm_starts_descend(random_table):
    table = random_table(2, 2)
    networks = [wl.stationary(table, width=12, steps=0, **PENALTIES)]
    for steps in (3, 10, None):
        networks.append(wl.stationary(table, start=networks[-1], steps=steps, **PENALTIES))
    assert (np.diff([objective_and_gradient(table, one.weights)[0] for one in networks]) < 0).all()


@pytest.mark.parametrize("seed", range(2))
def test_gradient_flow_descends_to_a_stationary_point(random_table, seed):
    table, start = random_table(seed, 2), np.random.default_rng(seed).normal(size=(12, 4))
    descent = wl.gradient_flow(table, start=start, **PENALTIES)
    first = objective_and_gradient(table, start)[0]
    assert descent.objectives[0] == pytest.approx(first)
    assert np.diff(descent.objectives).max() < 1e-14
    assert np.trapezoid(descent.speeds**2, descent.times) == pytest.approx(
        first - descent.objectives[-1], rel=0.01
    )
    assert wl.certify(descent.network, table, **PENALTIES).worst < 1e-8
    # The path has finite length: its last half adds next to nothing.
    late = descent.times > descent.times[-1] / 2
    assert np.trapezoid(descent.speeds[late], descent.times[late]) < 0.01 * np.trapezoid(
        descent.speeds, descent.times
    )

    def velocity(_, flat):
        return -objective_and_gradient(table, flat.reshape(12, 4))[1].ravel()

    for duration in (3.0, 60.0):
        weights = wl.gradient_flow(table, start=start, duration=duration, **PENALTIES).network.weights
        expected = solve_ivp(velocity, (0, duration), start.ravel(), rtol=1e-8, atol=1e-10).y[:, -1]
        np.testing.assert_allclose(weights.ravel(), expected, atol=0.01)


def test_the_penalty_along_the_flow_stays_below_the_first_objective(random_table, monkeypatch):
    table, start = random_table(0, 2), 0.1 * np.random.default_rng(0).normal(size=(12, 4))
    descent = wl.gradient_flow(table, start=start, duration=200, **PENALTIES)
    np.testing.assert_array_equal(descent.weights[[0, -1]], [start, descent.network.weights])
    penalties = (descent.weights**2 @ [0.01, 0.003, 0.003, 0.003]).mean(axis=1) / 2
    np.testing.assert_allclose(descent.penalties, penalties)
    assert 10 * penalties[0] < penalties.max() <= descent.objectives[0]
    np.testing.assert_allclose(
        descent.objectives[::9], [objective_and_gradient(table, one)[0] for one in descent.weights[::9]]
    )
    monkeypatch.setattr("widelimit.equilibrium.descent._MOST_KEPT_BYTES", 20 * start.nbytes)
    thinned = wl.gradient_flow(table, start=start, duration=200, **PENALTIES)
    assert 10 <= len(thinned.times) <= 22 < len(descent.times) and thinned.times[-1] == 200
    np.testing.assert_array_equal(thinned.weights, descent.weights[np.isin(descent.times, thinned.times)])


def test_gradient_flow_with_an_own_potential(random_table):
    table, start = random_table(1, 2), np.random.default_rng(1).normal(size=(12, 4))
    settings = {"amplitude_decay": 0.01, "potential": lambda z: 0.003 * jnp.sum(jnp.cosh(z - 0.3))}

    def velocity(_, flat):
        weights = flat.reshape(12, 4)
        gradient = objective_and_gradient(table, weights, hidden=0)[1]
        gradient[:, 1:] += 0.003 * np.sinh(weights[:, 1:] - 0.3)
        return -gradient.ravel()

    descent = wl.gradient_flow(table, start=start, **settings)
    early = descent.times < 60
    expected = solve_ivp(velocity, (0, 60), start.ravel(), t_eval=descent.times[early], rtol=1e-8).y.T
    np.testing.assert_allclose(descent.weights[early].reshape(expected.shape), expected, atol=0.01)
    assert np.diff(descent.objectives).max() < 1e-14
    assert np.abs(velocity(0, descent.network.weights)).max() < 1e-9


def test_unreachable_tolerance_is_refused(random_table):
    with pytest.raises(wl.UnresolvedError, match="stalled"):
        wl.stationary(random_table(0, 2), width=12, tolerance=1e-20, **PENALTIES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"amplitude_decay": 0}, "amplitude_decay must be"),
        ({"width": None}, "Give the width"),
        ({"start": np.ones((5, 4))}, "start has width 5"),
        ({"start": np.ones((12, 3))}, r"shape \(width, 4\)"),
        ({"start": wl.TrainedNetwork(np.ones((12, 3)), wl.Dense(amplitude=False))}, "amplitude"),
        ({"data": wl.Population(lambda x: x[0])}, "must be Table"),
    ],
)
@pytest.mark.parametrize("solver", [wl.stationary, wl.gradient_flow])
def test_bad_settings(random_table, solver, change, message):
    with pytest.raises(ValueError, match=message):
        solver(**{"data": random_table(0, 2), "width": 12} | PENALTIES | change)
