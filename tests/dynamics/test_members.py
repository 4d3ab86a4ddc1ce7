"""Batches, pauses and batched members, and the seeded results of 0.1."""

from dataclasses import replace

import numpy as np
import pytest

import widelimit as wl
from widelimit.dynamics.batches import shuffled_rows
from widelimit.dynamics.members import Members

RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3))


@pytest.mark.parametrize("weights", [RNG.integers(0, 3, 23), RNG.uniform(0, 2, 23)])
def test_each_epoch_shows_each_row_by_its_weight(weights):
    table = wl.Table(X, np.arange(23), weights)
    batches = -(-len(table.epoch) // 4)
    blocks = shuffled_rows([table], [np.random.default_rng(0)], 5, 4)  # Blocks cut across epochs.
    _, rows, shares = (
        np.hstack(part)[0] for part in zip(*(next(blocks) for _ in range(batches)), strict=True)
    )
    counts = shares * (shares > 0).sum(axis=1, keepdims=True)
    for epoch in range(5):
        part = slice(epoch * batches, (epoch + 1) * batches)
        seen = np.bincount(rows[part].ravel().astype(int), counts[part].ravel(), 23)
        np.testing.assert_allclose(seen / seen.sum(), weights / weights.sum(), rtol=1e-5)
    assert (rows[:batches] != rows[batches : 2 * batches]).any()


def test_neurons_with_several_amplitudes_match_plain_numpy():
    x, y = np.array([0.5, -1.0]), np.array([0.7, -0.2, 0.1])  # One row, so that every batch is known.
    problem = wl.Problem(wl.Network(16, wl.Dense("relu")), wl.Table([x], [y]), wl.SGD(0.05, 30, 2))
    theta = wl.train(replace(problem, training=wl.SGD(0.05, 0, 2))).weights
    for _ in range(30):
        active, a = np.maximum(theta[:, 3:] @ [*x, 1], 0), theta[:, :3]
        residual = y - active @ a / 16
        force = np.hstack([np.outer(active, residual), np.outer((a @ residual) * (active > 0), [*x, 1])])
        theta = theta + 0.05 * force
    np.testing.assert_allclose(wl.train(problem).weights, theta, atol=1e-5)


ROWS = np.linspace(-1, 1, 24).reshape(12, 2) ** 3
PRODUCT = wl.Population(lambda x: x[0] * x[1], wl.Normal(dim=2), 0.2)


@pytest.mark.parametrize(
    ("data", "training", "released"),
    [
        (
            wl.Table(ROWS, np.sin(3 * ROWS[:, 0]), np.arange(12) % 3 + 0.5),
            wl.SGD(0.1, 1500, 3, 0.01, 0.001, 0.25),
            -0.3476811492389305,
        ),
        (wl.Table(ROWS, np.sin(3 * ROWS[:, 0])), wl.SGD(0.1, 40, 3), -0.05958341129732625),
        (PRODUCT, wl.SGD(0.1, 40, 3), -0.22255751589981335),
        (PRODUCT, wl.SGD(0.1, 1500, 3), -0.07838387792437396),
    ],
)
def test_a_seed_gives_the_network_that_the_first_release_gave(data, training, released):
    network = wl.train(wl.Problem(wl.Network(16), data, training), seed=5, member=2)
    assert network.predict([[0.3, -0.6]])[0] == pytest.approx(released, abs=2e-5)


@pytest.mark.parametrize(
    "problem",
    [
        wl.Problem(wl.Network(16), PRODUCT, wl.SGD(0.1, 40, 3, weight_noise=0.001)),
        wl.Problem(wl.MLP((8,), "tanh"), wl.Table(X, X[:, 0]), wl.Adam(0.001, 8, 5)),
    ],
)
def test_neither_pauses_nor_neighbours_nor_going_past_the_end_change_a_run(problem):
    paused, straight = Members(problem, 3, [4, 1, 7]), Members(problem, 3, [1])
    for step in (1, 40, 41, 1024, 1025):
        paused.advance(step)
    paused.advance(2100), straight.advance(2100)
    x = X[:, : problem.data.dim]
    np.testing.assert_array_equal(paused.predict(x)[1], straight.predict(x)[0])


def test_another_order_keeps_the_start_and_changes_the_batches():
    first, second = (
        Members(wl.Problem(wl.Network(16), PRODUCT, wl.SGD(0.1, 40, 3)), 0, [0], order=k) for k in (0, 1)
    )
    np.testing.assert_array_equal(first.weights, second.weights)
    assert np.abs(first.finish() - second.finish()).max() > 0.01


def test_a_rate_that_blows_up_is_named():
    with pytest.raises(wl.DivergenceError, match="learning_rate=5"):
        wl.train(wl.Problem(wl.MLP((8,), "identity"), wl.Table(X, 9 * X[:, 0]), wl.Momentum(5, 8, 5)))
