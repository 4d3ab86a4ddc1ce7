from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

import widelimit as wl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(20, 2))
TABLE = wl.Table(X, np.sin(X[:, 0]))


def test_steps_and_their_average_match_plain_numpy():
    x, y = np.array([0.5, -1.0]), 0.7  # One row, so that every batch is known.
    problem = wl.Problem(wl.Network(16), wl.Table([x], [y]), wl.SGD(0.2, 1500, 3, 0.002, average=0.5))
    theta, path = wl.train(replace(problem, training=wl.SGD(0.2, 0, 3))).weights, []
    for _ in range(1500):
        active = np.tanh(theta[:, 1:3] @ x + theta[:, 3])
        gradient = np.column_stack([active, np.outer(theta[:, 0] * (1 - active**2), [*x, 1])])
        theta = theta + 0.2 * ((y - np.mean(theta[:, 0] * active)) * gradient - 0.002 * theta)
        path.append(theta)
    np.testing.assert_allclose(wl.train(problem).weights, np.mean(path[750:], axis=0), atol=2e-5)


def test_weight_two_is_a_duplicated_row_and_weight_zero_a_dropped_one():
    counts = RNG.integers(0, 3, 20)
    tables = wl.Table(X, TABLE.y, counts), wl.Table(X.repeat(counts, 0), TABLE.y.repeat(counts))
    first, second = (wl.train(wl.Problem(wl.Network(16), table, wl.SGD(0.1, 50, 3))) for table in tables)
    np.testing.assert_array_equal(first.weights, second.weights)


def test_injected_noise_has_its_stated_size():
    still = wl.Network(4000, wl.Neuron(lambda x, theta: 0 * theta[0], 1), wl.Normal(0))
    weights = wl.train(wl.Problem(still, TABLE, wl.SGD(0.1, 100, 1, weight_noise=0.02))).weights
    assert weights.std() == pytest.approx(0.2, rel=0.04)


@pytest.mark.parametrize(
    ("init", "law"),
    [
        (wl.Normal(0.5), stats.norm(scale=0.5)),
        (wl.Uniform(-1, 3), stats.uniform(-1, 4)),
        (wl.Quantiles(stats.laplace.ppf), stats.laplace()),
    ],
)
def test_initial_weights_follow_their_law(init, law):
    weights = wl.train(wl.Problem(wl.Network(4000, init=init), TABLE, wl.SGD(0.1, 0, 1))).weights
    assert stats.kstest(weights.ravel(), law.cdf).pvalue > 0.01


@pytest.mark.parametrize("neuron", [wl.Dense(), wl.Dense(amplitude=False)])
@pytest.mark.parametrize(
    "call", [wl.train, lambda p: wl.solve(p, X), lambda p: wl.solve(p, X, method="adjoint")]
)
def test_divergence_names_the_step_size(neuron, call):
    with pytest.raises(wl.DivergenceError, match=r"step_size=200"):
        call(wl.Problem(wl.Network(16, neuron), wl.Table(X, 0.3 * TABLE.y), wl.SGD(200, 100, 3)))


def test_the_callers_precision_is_neither_used_nor_changed():
    problem = wl.Problem(wl.Network(16), TABLE, wl.SGD(0.1, 50, 3))
    usual = wl.train(problem).predict(X)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        np.testing.assert_array_equal(wl.train(problem).predict(X), usual)


def test_exported_weights_give_the_predictions():
    network = wl.train(wl.Problem(wl.Network(16), TABLE, wl.SGD(0.1, 50, 3)))
    x, (a, *w, b) = RNG.normal(size=(600, 2)), network.weights.T
    np.testing.assert_allclose(network.predict(x), np.mean(a * np.tanh(x @ w + b), axis=1), atol=1e-12)
    np.testing.assert_array_equal(wl.TrainedNetwork(network.weights).predict(x), network.predict(x))
