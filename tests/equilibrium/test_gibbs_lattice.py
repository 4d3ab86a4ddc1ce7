"""The lattice solver against a fixed fine grid and a general optimiser, which share no code with it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp, ndtr, softmax

import widelimit as wl

SETTINGS = {"amplitude_decay": 0.02, "hidden_decay": 0.01, "temperature": 0.005}


def brute_force(table, queries, decay, potential, temperature, reach, points, activation=np.tanh):
    """Predictions, free energy and width × covariance."""
    axis = np.linspace(-reach, reach, points)
    z = np.stack(np.meshgrid(*[axis] * (table.dim + 1)), axis=-1).reshape(-1, table.dim + 1)
    log_prior = -potential(z.T) / temperature
    log_prior -= logsumexp(log_prior)
    root = np.sqrt(table.weights / table.count)
    rows, asked = (activation(X @ z[:, :-1].T + z[:, -1]) for X in (table.X, queries))
    rows, target = rows * root[:, None], root * table.y

    def law(u):
        means = -(u @ rows) / decay
        return means, log_prior + decay * means**2 / (2 * temperature)

    def dual(u):
        means, logs = law(u)
        return u @ (u / 2 + target) + temperature * logsumexp(logs), u + target - rows @ (
            softmax(logs) * means
        )

    found = minimize(
        dual, 0 * target, jac=True, method="L-BFGS-B", options={"ftol": 0, "gtol": 1e-9, "maxcor": 60}
    )
    means, logs = law(found.x)
    weights, both, n = softmax(logs), np.vstack([rows, asked]), len(root)
    first = both @ (weights * means)
    C = (both * weights * (means**2 + temperature / decay)) @ both.T - np.outer(first, first)
    covariance = C[n:, n:] - C[n:, :n] @ np.linalg.solve(C[:n, :n] + temperature * np.eye(n), C[:n, n:])
    return first[n:], -found.fun, covariance


def assert_matches(result, queries, expected, tolerance=2e-7):
    np.testing.assert_allclose(result.predict(queries), expected[0], atol=tolerance, rtol=0)
    assert result.free_energy == pytest.approx(expected[1], abs=tolerance)
    covariance = 7 * result.covariance(queries, width=7)
    np.testing.assert_allclose(covariance, expected[2], atol=1e-4 * expected[2].max(), rtol=0)


def quadratic(z):
    return 0.005 * (z**2).sum(axis=0)


@pytest.mark.parametrize(
    ("name", "activation"), [("tanh", np.tanh), ("sigmoid", expit), ("gelu", lambda t: t * ndtr(t))]
)
def test_activations_with_and_without_symmetry(random_table, name, activation):
    table, queries = random_table(1), np.array([[-0.8], [0.1], [0.7]])
    result = wl.gibbs(table, neuron=wl.Dense(name), **SETTINGS)
    assert_matches(result, queries, brute_force(table, queries, 0.02, quadratic, 0.005, 10, 161, activation))


@pytest.mark.parametrize(("inputs", "rows", "points"), [(1, 600, 91), (2, 20, 61)])
def test_many_rows_and_two_inputs(random_table, inputs, rows, points):
    table = random_table(2, inputs, rows)
    queries = 0.9 * table.X[:3]
    expected = brute_force(table, queries, 0.02, quadratic, 0.005, 6, points)
    assert_matches(wl.gibbs(table, **SETTINGS), queries, expected)


def lopsided(z):
    return 0.002 * ((z[0] - 2) ** 4 + (z[1] + 1) ** 2 * 3)


def test_own_potential(random_table):
    table, queries = random_table(3), np.array([[-0.5], [0.4]])
    result = wl.gibbs(table, amplitude_decay=0.02, potential=lopsided, temperature=0.005)
    assert_matches(result, queries, brute_force(table, queries, 0.02, lopsided, 0.005, 8, 161))
    axis = np.linspace(-8, 8, 161)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert result.density(grid).sum() * 0.01 == pytest.approx(1, abs=1e-6)


def test_finds_wells_fourteen_prior_deviations_out(sine):
    queries = np.array([[-0.9], [0.25]])
    result = wl.gibbs(sine, amplitude_decay=1e-3, hidden_decay=1e-3, temperature=1e-4)
    assert result.weights[np.linalg.norm(result.nodes, axis=1) > 4].sum() > 0.1
    expected = brute_force(sine, queries, 1e-3, lambda z: quadratic(z) / 10, 1e-4, 7, 201)
    assert_matches(result, queries, expected, 1e-6)


def test_no_mass_is_lost_on_a_ridge_far_thinner_than_the_first_lattice():
    x = np.linspace(0.9, 1.3, 8)  # On nearly equal inputs, neurons gather along the lines w·x + b = 0.
    table = wl.Table(x, np.sin(16 * x))
    result = wl.gibbs(table, amplitude_decay=2e-3, potential=lopsided, temperature=2e-4, tolerance=1e-4)
    grid = np.mgrid[-3:8:0.008, -11:7:0.008].reshape(2, -1).T
    assert result.density(grid).sum() * 0.008**2 == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_stated_error_covers_the_gap_to_a_tighter_solve(random_table, seed):
    table, (decay, hidden, temperature) = (
        random_table(seed),
        10 ** np.random.default_rng(seed).uniform(-3.5, -1.5, 3),
    )
    settings = {"amplitude_decay": decay, "hidden_decay": hidden, "temperature": temperature}
    rough, fine = (wl.gibbs(table, tolerance=tolerance, **settings) for tolerance in (1e-3, 1e-8))
    gap = np.sqrt(np.average((rough.predict(table.X) - fine.predict(table.X)) ** 2, weights=table.weights))
    assert gap <= rough.error <= 1.1e-3 * table.y.std() * 1.5
    assert abs(rough.free_energy - fine.free_energy) <= rough.free_energy_error


def test_weights_are_copies(random_table):
    table = random_table(4)
    counts = table.weights.astype(int) - 1  # Some are zero.
    weighted = wl.gibbs(wl.Table(table.X, table.y, counts), **SETTINGS)
    repeated = wl.gibbs(wl.Table(table.X.repeat(counts, axis=0), table.y.repeat(counts)), **SETTINGS)
    np.testing.assert_allclose(weighted.predict(table.X), repeated.predict(table.X), atol=1e-7)
    np.testing.assert_allclose(*(one.covariance([0.2], width=1) for one in (weighted, repeated)), rtol=1e-5)


def test_population_is_the_limit_of_tables():
    x = (np.arange(4000) + 0.5) / 2000 - 1
    table = wl.gibbs(wl.Table(x, np.sin(3 * x) + x**2), **SETTINGS)
    population = wl.gibbs(wl.Population(lambda x: jnp.sin(3 * x[0]) + x[0] ** 2, noise=0.3), **SETTINGS)
    np.testing.assert_allclose(population.predict(x[::400]), table.predict(x[::400]), atol=1e-6)
    assert population.loss == pytest.approx(table.loss, abs=1e-6)


def test_own_neuron_is_dense_written_out(sine):
    neuron = wl.Neuron(lambda x, theta: theta[0] * jnp.tanh(theta[1] * x[0] + theta[2]), 3)
    ours, dense = wl.gibbs(sine, neuron=neuron, **SETTINGS), wl.gibbs(sine, **SETTINGS)
    np.testing.assert_allclose(ours.predict(sine.X), dense.predict(sine.X), atol=1e-7)


def test_zero_target_gives_the_prior(sine):
    result = wl.gibbs(wl.Table(sine.X, 0 * sine.y), **SETTINGS)
    assert not result.predict(sine.X).any()
    assert result.moments["mean_square_hidden"] == pytest.approx(2 * 0.005 / 0.01, rel=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temperature": 0}, "temperature must be"),
        ({"temperature": np.nan}, "temperature must be"),
        ({"amplitude_decay": -1}, "amplitude_decay must be"),
        ({"hidden_decay": 0}, "hidden_decay must be"),
        ({"hidden_decay": None}, "either hidden_decay"),
        ({"potential": lopsided}, "either hidden_decay"),
        ({"hidden_decay": None, "potential": lambda z: z[0] ** 2}, "confining"),
        ({"hidden_decay": None, "potential": lambda z: jnp.log(z[0])}, "not a number"),
        ({"neuron": wl.Dense(amplitude=False)}, "amplitude"),
        ({"neuron": wl.Neuron(lambda x, theta: jnp.tanh(theta[0] * x[0] + theta[1]), 2)}, "amplitude"),
        ({"neuron": wl.Dense(jax.nn.relu)}, "kink"),
        ({"method": "grid"}, "method must be"),
        ({"tolerance": 0}, "tolerance must be"),
    ],
)
def test_bad_settings(sine, change, message):
    with pytest.raises(ValueError, match=message):
        wl.gibbs(sine, **SETTINGS | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"temperature": 1e-9}, "too (cold|sharp)"),
        ({"temperature": 1e-30}, "too (cold|sharp)"),
        ({"temperature": 1e6}, "too wide"),
        ({"amplitude_decay": 0.01, "neuron": wl.Dense("softplus")}, "unbounded activation"),
    ],
)
def test_refuses_what_it_cannot_resolve(sine, change, message):
    with pytest.raises(wl.UnresolvedError, match=message):
        wl.gibbs(sine, **SETTINGS | change)


def test_a_narrow_feature_of_a_populations_target_is_not_stepped_over():
    def target(x):
        return x[0] + 3 * jnp.exp(-((x[0] - 0.62) ** 2) / 1e-5)

    settings = {"amplitude_decay": 0.01, "hidden_decay": 0.001, "temperature": 0.001}
    rows, x = (np.arange(1000) + 0.5) / 500 - 1, [0.0, 0.6]
    truth = wl.gibbs(wl.Table(rows, np.asarray(target(rows[None]))), **settings).predict(x)
    limit = wl.gibbs(wl.Population(target), tolerance=1e-3, **settings)
    np.testing.assert_allclose(limit.predict(x), truth, atol=1e-3)
    run = wl.langevin(wl.Population(target), x, width=128, step_size=1.0, steps=4000, **settings)
    np.testing.assert_allclose(run.mean, truth, atol=0.01)  # Without the feature it is 0.027 off.
