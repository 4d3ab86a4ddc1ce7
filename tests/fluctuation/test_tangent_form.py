"""The tangent form of one network, against closed forms for a neuron that is linear in its weights."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation.tangent.jitter import memory
from widelimit.fluctuation.tangent.modes import gram_factor
from widelimit.fluctuation.tangent.neurons import LandmarkKernel, mobility
from widelimit.fluctuation.tangent.sites import thin
from widelimit.runtime.archive import read_archive, write_archive

LINEAR = wl.Neuron(jnp.dot, 3)
LONG = wl.SGD(step_size=0.05, steps=200_000, batch_size=8, weight_decay=0.2)
TRAINING = wl.SGD(step_size=0.1, steps=2000, batch_size=16, weight_decay=1e-3)
QUERIES = np.random.default_rng(1).normal(size=(20, 3))


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    return wl.Table(X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.2 * rng.normal(size=rows))


def ridge(data, weights=None):
    weights = data.weights if weights is None else weights
    weighted = data.X.T * weights / weights.sum()
    return np.linalg.solve(weighted @ data.X + LONG.weight_decay * np.eye(3), weighted @ data.y)


def ridge_form(data, training=LONG, rank=512):
    """Long training of linear neurons is ridge regression, and every neuron ends at its solution."""
    return wl.linearise(wl.TrainedNetwork(np.tile(ridge(data), (64, 1)), LINEAR), data, training, rank=rank)


@pytest.fixture(scope="module")
def form():
    problem = wl.Problem(wl.Network(64), table(150), TRAINING)
    first, *others = (wl.train(problem, member=member) for member in range(3))
    return wl.linearise(first, problem.data, TRAINING, others=others)


@pytest.mark.parametrize(("steps", "window"), [(0, 1), (1, 1), (7, 3), (500, 1), (3000, 600), (800, 800)])
def test_memory_matches_a_sum_over_every_step(steps, window):
    contractions = np.array([0, 1e-9, 1e-3, 0.05, 0.9, 1, 1.3, 1.6])
    kept, total = np.zeros((8, steps)), np.zeros((8, steps))
    for step in range(steps):
        kept *= (1 - contractions)[:, None]
        kept[:, step] = 1
        total += kept / window * (step >= steps - window)
    exact = total @ total.T
    scale = np.sqrt(np.outer(np.diag(exact), np.diag(exact)))
    assert (np.abs(memory(contractions, steps, window) - exact) <= 0.01 * scale).all()


def test_curved_kernel_matches_automatic_derivatives():
    rng = np.random.default_rng(0)
    theta, x, forces = (
        rng.normal(size=(5, 64)).astype(np.float32),
        rng.normal(size=(140, 3)),
        rng.normal(size=140),
    )

    def neuron(row, weights):
        return weights[0] * jnp.tanh(row @ weights[1:4] + weights[4])

    def everywhere(function):
        return np.asarray(jax.jit(jax.vmap(jax.vmap(function, (0, None)), (None, 1)))(x, theta), np.float64)

    bends = np.einsum("n,jnpq->jpq", forces / 140, everywhere(jax.hessian(neuron, 1)))
    left, sizes, _ = np.linalg.svd(TRAINING.weight_decay * np.eye(5) - bends)
    yields = np.linalg.inv(left * sizes[:, None] @ left.mT + np.eye(5) / (5 * TRAINING.duration))
    gradients = everywhere(jax.grad(neuron, 1))
    exact = np.einsum("jnp,jpq,jmq->nm", gradients, yields, gradients, optimize=True) / 64

    ours = LandmarkKernel(wl.Dense(), theta, x, mobility(wl.Dense(), theta, x, forces / 140, TRAINING))
    np.testing.assert_allclose(ours(x), exact, atol=1e-3 * exact.max())
    np.testing.assert_allclose(ours(x[::-1]), exact[::-1], atol=1e-3 * exact.max())


@pytest.mark.parametrize("rank", [512, 16])
def test_influence_is_what_a_copy_adds_to_ridge_regression(rank):
    data = table(300)
    data = wl.Table(data.X, data.y, np.arange(300) % 3)
    copies = np.where(data.weights > 0, 1, -1e-4)  # A row that is absent can only gain weight.
    without = np.array([ridge(data, data.weights - row) for row in np.diag(copies)])
    exact = QUERIES @ (ridge(data) - without).T / copies
    exact -= np.average(exact, axis=1, weights=data.weights)[:, None]
    np.testing.assert_allclose(ridge_form(data, rank=rank).influence(QUERIES), exact, atol=2e-3 * exact.max())


@pytest.mark.parametrize(("rows", "rank"), [(300, 512), (1000, 256)])
def test_data_variance_matches_bootstrapped_ridge_regression(rows, rank):
    data, rng = table(rows), np.random.default_rng(0)
    refits = np.array([ridge(data, data.resampled(rng).weights) for _ in range(4000)]) @ QUERIES.T
    np.testing.assert_allclose(
        ridge_form(data, rank=rank).variances(QUERIES).data, refits.var(axis=0), rtol=0.1
    )


@pytest.mark.parametrize("changes", [{}, {"average": 0.5}, {"weight_noise": 0.2}])
def test_sgd_variance_matches_simulated_linear_sgd(changes):
    data, rng = table(200), np.random.default_rng(0)
    training = replace(LONG, steps=200, **changes)
    weights, total = np.tile(ridge(data), (4000, 1)), 0
    for step in range(training.steps):
        rows = rng.integers(200, size=(4000, training.batch_size))
        residuals = data.y[rows] - np.einsum("mbi,mi->mb", data.X[rows], weights)
        pull = np.einsum("mb,mbi->mi", residuals, data.X[rows]) / training.batch_size
        weights = weights + training.step_size * (pull - training.weight_decay * weights)
        weights += training.weight_noise / np.sqrt(64) * rng.normal(size=weights.shape)
        total += weights / training.averaged_steps * (step >= training.steps - training.averaged_steps)
    ours = ridge_form(data, training).variances(QUERIES)
    np.testing.assert_allclose(ours.sgd, (total @ QUERIES.T).var(axis=0), rtol=0.1)
    assert (ours.init < 1e-6 * ours.sgd).all()


def test_untrained_network_has_the_variance_of_a_mean_of_its_neurons():
    weights = np.random.default_rng(0).normal(size=(64, 3))
    parts = wl.linearise(wl.TrainedNetwork(weights, LINEAR), table(20), replace(LONG, steps=0)).variances(
        QUERIES
    )
    np.testing.assert_allclose(parts.init, (QUERIES @ weights.T).var(axis=1, ddof=1) / 64, rtol=1e-4)
    assert not parts.sgd.any()
    assert (parts.data < 1e-20).all()


def test_covariance_has_the_variances_on_its_diagonal(form):
    init, sgd, data = form.variances(QUERIES)
    np.testing.assert_allclose(np.diag(form.covariance(QUERIES)), init + sgd, rtol=1e-3)
    np.testing.assert_allclose(np.diag(form.covariance(QUERIES, data=True)), init + sgd + data, rtol=1e-3)
    law = form.law(QUERIES)
    np.testing.assert_allclose(law.covariance, form.covariance(QUERIES))
    np.testing.assert_allclose([law.variance, law.data_variance], [init + sgd, data])
    np.testing.assert_allclose(law.influence.sum(axis=1), 0, atol=1e-5)


def test_many_queries_give_what_few_do(form):
    many = np.random.default_rng(2).normal(size=(2100, 3))
    np.testing.assert_allclose(
        np.array(form.variances(many))[:, ::300], form.variances(many[::300]), rtol=1e-3
    )


def test_form_survives_a_file(form, tmp_path):
    write_archive(tmp_path / "form", "form", 1, {}, form.to_arrays())
    loaded = wl.TangentForm.from_arrays(read_archive(tmp_path / "form", "form", 1)[1], form.problem)
    np.testing.assert_array_equal(loaded.variances(QUERIES), form.variances(QUERIES))
    np.testing.assert_allclose(loaded.influence(QUERIES), form.influence(QUERIES), atol=2e-5)


def test_arrays_of_version_0_1_give_what_they_gave():
    arrays = dict(np.load(Path(__file__).with_name("version-1-form.npz")))
    form = wl.TangentForm.from_arrays(arrays, wl.Problem(wl.Network(16), table(20), TRAINING))
    np.testing.assert_allclose(form.variances(QUERIES), arrays["recorded"], rtol=2e-3)


def test_arrays_of_version_0_2_give_what_they_gave():
    arrays = dict(np.load(Path(__file__).with_name("version-2-form.npz")))
    form = wl.TangentForm.from_arrays(arrays, wl.Problem(wl.MLP((16,)), table(24), None))
    law = form.law(QUERIES / 2)
    np.testing.assert_allclose(
        [*form.variances(QUERIES / 2), law.mean, law.error], arrays["recorded"], rtol=2e-3
    )


def test_settings_that_the_networks_contradict_are_left_out(form):
    networks, data = [run[0] for run in form.runs], form.problem.data
    wrong = wl.linearise(networks, data, replace(TRAINING, steps=2))
    assert form.problem.training == TRAINING
    assert "contradicts" in wrong.reason
    np.testing.assert_allclose(
        wrong.law(QUERIES).variance, wl.linearise(networks, data).law(QUERIES).variance
    )
    assert 0.75 < np.median(wrong.law(QUERIES).variance / form.law(QUERIES).variance) < 1.33


@pytest.mark.parametrize("tails", [0, 1, 4])
def test_thinning_fills_its_places_and_keeps_the_weighted_mean(tails):
    x = np.sort(np.random.default_rng(0).normal(size=20_000))
    weights = np.exp(tails * x)
    kept, chances = thin(weights, 2000)
    assert 1995 <= len(kept) <= 2000
    assert (weights[kept] / chances) @ x[kept] / weights.sum() == pytest.approx(
        np.average(x, weights=weights), abs=0.002
    )


def test_gram_factor_outweighs_rounding_and_refuses_nan():
    gram = np.ones((50, 50), np.float32) - np.float32(5e-5) * np.eye(50, dtype=np.float32)
    factor = gram_factor(gram)
    np.testing.assert_allclose(factor @ factor.T, gram, atol=2e-4)
    with pytest.raises(wl.UnresolvedError, match="not finite"):
        gram_factor(gram * np.nan)


def test_bad_arguments_are_named(form):
    network, data = form.network, form.problem.data
    with pytest.raises(ValueError, match="TrainedNetwork"):
        wl.linearise(network.weights, data, TRAINING)
    with pytest.raises(ValueError, match="takes 3 inputs, but data has 2"):
        wl.linearise(network, wl.Table(data.X[:, :2], data.y), TRAINING)
    with pytest.raises(ValueError, match="share one architecture"):
        wl.linearise(network, data, TRAINING, others=[wl.TrainedNetwork(network.weights[:5])])
    with pytest.raises(ValueError, match="rank"):
        wl.linearise(network, data, TRAINING, rank=0)
    with pytest.raises(ValueError, match=r"x must have shape \(rows, 3\)"):
        form.variances(QUERIES[:, :2])
