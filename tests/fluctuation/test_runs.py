"""Plain runs as a method: every part of their law, and the problems that only they serve."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl

RNG = np.random.default_rng(0)
Y = RNG.normal(size=6)
# One constant neuron, which learns the mean of Y: every part of its law has a closed form.
CONSTANT = wl.Network(1, wl.Neuron(lambda x, theta: theta[0], 1), wl.Normal(1.0))
TABLE = wl.Table(np.zeros(6), Y)


def closed_form(step, steps):
    """What is left of the start, and the variance from the batches."""
    left = (1 - step) ** steps
    return left, step**2 * Y.var() * (1 - left**2) / (1 - (1 - step) ** 2)


def test_every_part_matches_its_closed_form():
    law = wl.solve(wl.Problem(CONSTANT, TABLE, wl.SGD(0.1, 20, 1)), [0.0], method="runs", rtol=0.04)
    law, (left, sgd) = cloudpickle.loads(cloudpickle.dumps(law)), closed_form(0.1, 20)
    assert 0.03 < law.error[0] <= 0.04
    assert abs(law.variance[0] / (left**2 + sgd) - 1) < 3 * law.error[0]
    assert abs(law.mean[0] - (1 - left) * Y.mean()) < 3 * law.mean_error[0]
    np.testing.assert_allclose([law.init_variance[0], law.sgd_variance[0]], [left**2, sgd], rtol=0.15)
    np.testing.assert_allclose(law.covariance, [law.variance])
    np.testing.assert_allclose(law.sample(20_000).var(), law.variance, rtol=0.04)
    data = (1 - left) ** 2 * Y.var() / 6 - sgd / 6  # A bootstrap sample has less spread for the batches.
    assert abs(law.data_variance[0] / data - 1) < 3 * law.data_error[0] < 0.35
    slopes = (1 - left) * (Y - Y.mean()) / 6
    np.testing.assert_allclose(law.influence[0], slopes, atol=0.3 * np.abs(slopes).max())


def test_the_stated_error_is_the_scatter_over_seeds():
    problem, (left, sgd) = wl.Problem(CONSTANT, TABLE, wl.SGD(0.3, 100, 1)), closed_form(0.3, 100)
    laws = [wl.solve(problem, [0.0], seed=seed) for seed in range(24)]
    assert all(law.error[0] < 0.11 for law in laws)
    scores = np.array([(law.variance[0] / (left**2 + sgd) - 1) / law.error[0] for law in laws])
    assert abs(scores.mean()) < 0.7
    assert 0.6 < scores.std() < 1.5


def test_the_error_of_the_datas_part_is_its_scatter_over_seeds():
    problem, (left, sgd) = wl.Problem(CONSTANT, TABLE, wl.SGD(0.1, 20, 1)), closed_form(0.1, 20)
    data = (1 - left) ** 2 * Y.var() / 6 - sgd / 6
    laws = [wl.solve(problem, [0.0], seed=seed) for seed in range(24)]
    scores = np.array([(1 - data / law.data_variance[0]) / law.data_error[0] for law in laws])
    assert abs(scores.mean()) < 0.7
    assert 0.6 < scores.std() < 1.5


def test_a_solve_and_an_ensemble_share_no_runs():
    problem = wl.Problem(CONSTANT, TABLE, wl.SGD(0.1, 20, 1))
    pairs = [
        (
            wl.solve(problem, [0.0], seed=seed, method="runs").mean,
            wl.ensemble(problem, [0.0], members=208, seed=seed).mean,
        )
        for seed in range(24)
    ]
    assert abs(np.corrcoef(np.squeeze(pairs).T)[0, 1]) < 0.6


def test_times_and_test_functions_come_from_the_nearest_steps():
    problem, steps = wl.Problem(CONSTANT, TABLE, wl.SGD(0.01, 1000, 1)), np.array([1000, 0, 100])
    law = wl.solve(problem, lambda theta: jnp.array([1, 2]) * theta[0], times=0.01 * steps + [0, 0.004, 0])
    left, sgd = closed_form(0.01, steps[:, None])
    assert np.all(np.abs(np.log(law.variance / ((left**2 + sgd) * [1, 4]))) < 3 * law.error)
    assert law.covariance.shape == (3, 2, 3, 2)
    assert law.covariance[1, 0, 2, 0] / law.variance[1, 0] == pytest.approx(left[2, 0], rel=0.15)


def test_an_mlp_with_classes_has_a_history_and_test_functions():
    x = RNG.normal(size=(32, 2))
    table = wl.Table(x, (x[:, 0] > 0).astype(int) + (x[:, 1] > 0))
    problem = wl.Problem(wl.MLP((8,)), table, wl.Adam(0.05, epochs=4, batch_size=16), loss="cross_entropy")
    law = wl.solve(problem, x[:4], times=[1, 4])
    runs = wl.ensemble(problem, x[:4], members=400)
    assert (law.method, law.mean.shape, law.flip_probability.shape) == ("runs", (2, 4, 3), (2, 4))
    assert np.all(np.abs(np.log(law.variance[1] / runs.variance)) < 3 * np.hypot(law.error[1], runs.error))

    # PyTorch draws a layer's weights evenly within ±1/√inputs: 8 for the outgoing ones, and 2 for the rest.
    start = wl.solve(problem, lambda theta: theta**2, times=[0])
    assert np.all(np.abs(start.mean[0] - np.repeat([1 / 24, 1 / 6], 3)) < 3.5 * start.mean_error[0])
    assert len(start.to_frame()) == 6
    with pytest.raises(ValueError, match="needs a Network"):
        wl.solve(problem, x, method="adjoint")


def test_a_hopeless_rtol_is_refused_at_once():
    with pytest.raises(wl.UnresolvedError, match="ask for at least"):
        wl.solve(wl.Problem(CONSTANT, TABLE, wl.SGD(0.1, 20, 1)), [0.0], rtol=1e-4)


def test_later_parts_outlive_the_executor():
    problem = wl.Problem(CONSTANT, TABLE, wl.SGD(0.1, 20, 1))
    with ThreadPoolExecutor(2) as executor:
        law = wl.solve(problem, [0.0], executor=executor)
    np.testing.assert_array_equal(law.init_variance, wl.solve(problem, [0.0]).init_variance)
