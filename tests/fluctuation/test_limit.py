"""The adjoint along the flow, against closed forms, finite differences and separate code."""

import pickle
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad_vec
from scipy.linalg import expm

import widelimit as wl

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 2)) * [1, 0.3]
Y = X @ [1, -2] + 0.3 * RNG.normal(size=12)
QUERIES = RNG.normal(size=(3, 2))
LINEAR = wl.Problem(
    wl.Network(100, wl.Neuron(lambda x, theta: x @ theta, 2), wl.Normal(0.7)),
    wl.Table(X, Y),
    wl.SGD(0.01, 1000, 4, weight_decay=0.05),
)
RATES = X.T @ X / 12 + 0.05 * np.eye(2)


def linear_mean(time):
    return (np.eye(2) - expm(-RATES * time)) @ np.linalg.solve(RATES, X.T @ Y / 12)


def linear_covariances(first, second):
    """The initial and the batch part of the covariance between QUERIES at two times."""

    def carried(time, start):
        return QUERIES @ expm(-RATES * (time - start))

    def noise(s):
        return carried(first, s) @ np.cov(X.T * (Y - X @ linear_mean(s)), bias=True) @ carried(second, s).T

    init = 0.7**2 / 100 * carried(first, 0) @ carried(second, 0).T
    return init, 0.01 / 4 * quad_vec(noise, 0, min(first, second), epsabs=1e-14)[0]


def test_a_linear_neuron_matches_its_closed_form_at_and_across_times():
    times = [10.0, 0.0, 3.0]
    law = wl.solve(LINEAR, QUERIES, times=times, limit=True, rtol=1e-6)
    for i, time in enumerate(times):
        init, sgd = linear_covariances(time, time)
        np.testing.assert_allclose(law.mean[i], QUERIES @ linear_mean(time), atol=1e-6)
        np.testing.assert_allclose(law.init_variance[i], np.diag(init), rtol=1e-6)
        np.testing.assert_allclose(law.sgd_variance[i], np.diag(sgd), rtol=1e-6)
        for j, other in enumerate(times):
            exact = sum(linear_covariances(time, other))
            np.testing.assert_allclose(law.covariance[i, :, j], exact, atol=1e-6 * np.abs(exact).max())


def test_the_default_error_covers_the_real_one():
    law = wl.solve(LINEAR, QUERIES, limit=True)
    real = np.abs(law.variance / np.diag(sum(linear_covariances(10, 10))) - 1)
    assert np.all(real < law.error)
    assert np.all(law.error < 0.01)


def test_injected_noise_adds_its_closed_form():
    noisy = replace(LINEAR, training=replace(LINEAR.training, weight_noise=0.05))
    init, sgd = map(np.diag, linear_covariances(10, 10))
    added = (
        quad_vec(lambda s: ((QUERIES @ expm(-RATES * s)) ** 2).sum(axis=1), 0, 10)[0] * 0.05**2 / 0.01 / 100
    )
    law = wl.solve(noisy, QUERIES, limit=True)
    assert np.all(added > 3 * sgd)
    np.testing.assert_allclose(law.init_variance, init, rtol=0.01)
    assert np.all(np.abs(law.variance / (init + sgd + added) - 1) < 3 * law.error)


def test_influence_is_the_derivative_of_the_mean_in_a_rows_weight():
    rows = 40
    rng = np.random.default_rng(rows)
    x, weights = rng.normal(size=rows), np.r_[0, 2, np.ones(rows - 2)]
    y, queries = np.sin(2 * x) + 0.2 * rng.normal(size=rows), [-1.0, 0.3]

    def problem(extra):
        return wl.Problem(wl.Network(100), wl.Table(x, y, weights + extra), wl.SGD(0.05, 300, 4, 0.01))

    def mean(extra):
        return wl.flow(problem(extra), particles=512, tolerance=1e-5).predict(queries)

    law, base = wl.solve(problem(0), queries, limit=True), mean(0)
    for row in range(3):
        slope = (mean(1e-3 * np.eye(rows)[row]) - base) / 1e-3
        np.testing.assert_allclose(law.influence[:, row], slope, atol=0.02 * np.abs(law.influence).max())
    np.testing.assert_allclose(law.data_variance, law.influence**2 @ weights, rtol=0.03)


# Width × variance on the paper's problem, by separate code: an explicit adjoint, and 8,000 real runs.
PAPER_X = [-1, -5 / 6, -0.5, -0.25, 0]
PAPER_MEAN = [-0.8697, -0.60882, -0.11821, -0.03224, -2e-5]


@pytest.mark.parametrize("seed", range(3))
def test_the_papers_problem(seed):
    limit, law = (wl.solve(wl.paper_problem(), PAPER_X, seed=seed, limit=it) for it in (True, False))
    assert limit.method == law.method == "adjoint"
    np.testing.assert_allclose(
        2000 * limit.variance, [0.0101, 0.03523, 0.005689, 0.002319, 0.001721], rtol=0.02
    )
    np.testing.assert_allclose(
        2000 * limit.init_variance, [1.26e-4, 1.1e-5, 6.38e-5, 2.42e-4, 1e-5], rtol=0.05
    )
    np.testing.assert_allclose(limit.mean, [-0.86908, -0.60887, -0.11892, -0.03333, 0], atol=2e-4)
    np.testing.assert_allclose(
        2000 * law.variance, [0.01037, 0.03662, 0.005593, 0.002062, 0.001468], rtol=0.03
    )
    np.testing.assert_allclose(law.mean, PAPER_MEAN, atol=3e-4)
    assert np.all(np.abs(law.mean - PAPER_MEAN) < 3 * law.mean_error)
    assert np.all(law.mean_error < 0.2 * law.std)
    assert np.all((law.error > 0.01) & (law.error < 0.05))


def test_an_answer_does_not_depend_on_the_other_queries():
    x = np.linspace(-1, 1, 301)  # More than one pass, each through a low-rank basis.
    many, few = (wl.solve(wl.paper_problem(), some, limit=True) for some in (x, x[::100]))
    np.testing.assert_allclose(many.variance[::100], few.variance, rtol=1e-3)
    np.testing.assert_allclose(many.covariance[::100, ::100], few.covariance, atol=1e-3 * few.variance.max())
    np.testing.assert_allclose(np.diag(many.covariance), many.variance, rtol=1e-3)
    assert np.linalg.eigvalsh(many.covariance).min() > -1e-6 * many.variance.max()


def test_a_law_pickles_and_its_draws_have_its_moments():
    law = pickle.loads(pickle.dumps(wl.solve(wl.paper_problem(), [0.2, 0.8], times=[1000, 6000])))
    draws = law.sample(40_000)
    assert draws.shape == (40_000, 2, 2)
    scale = np.sqrt(law.variance).ravel()
    np.testing.assert_allclose((draws.mean(axis=0) - law.mean).ravel() / scale, 0, atol=0.02)
    gap = np.cov(draws.reshape(-1, 4).T) - law.covariance.reshape(4, 4)
    np.testing.assert_allclose(gap / np.outer(scale, scale), 0, atol=0.03)


def test_an_explosion_is_refused():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30, 3))
    problem = wl.Problem(wl.Network(128), wl.Table(x, rng.normal(size=30)), wl.SGD(0.1, 20_000, 16))
    with pytest.raises(wl.UnresolvedError, match="explodes"):
        wl.solve(problem, x[:2] + 0.5, limit=True)


def test_the_backward_solution_gives_both_parts_of_the_variance():
    problem = wl.paper_problem()
    law, solution = wl.solve(problem, PAPER_X, limit=True), wl.backward(problem, PAPER_X, limit=True)
    np.testing.assert_allclose(
        np.trapezoid(solution.sgd_rate, solution.times, axis=0), law.sgd_variance, rtol=0.02
    )
    fresh = wl.flow(problem, seed=5).network(0).weights
    np.testing.assert_allclose(solution.at(0, fresh).var(axis=1) / 2000, law.init_variance, rtol=0.05)
    np.testing.assert_allclose(
        solution.at(6000, [[2, 1]])[:, 0], np.tanh(2 * np.array(PAPER_X) + 1), atol=1e-6
    )


def test_the_backward_solution_of_a_linear_neuron_is_its_closed_form():
    points = RNG.normal(size=(4, 2))
    f = wl.backward(LINEAR, QUERIES, limit=True).at(4.0, points)
    np.testing.assert_allclose(f - f[:, :1], QUERIES @ expm(-RATES * 6) @ (points - points[0]).T, atol=1e-3)


def test_the_origin_of_a_parameter_does_not_matter():
    # The origin comes in as an input, so that one program serves both.
    neuron = wl.Neuron(lambda x, theta: theta[0] * jnp.tanh(x[0] + theta[1] - x[1]), 2)

    def law(origin):
        table = wl.Table(np.c_[X[:, 0], np.full(12, origin)], np.sin(X[:, 0]))
        network = wl.Network(200, neuron, wl.Uniform([-1, origin - 1], [1, origin + 1]))
        return wl.solve(
            wl.Problem(network, table, wl.SGD(0.1, 300, 4)), [[-1, origin], [0.5, origin]], limit=True
        )

    near, far = law(0), law(300)
    np.testing.assert_allclose(far.variance, near.variance, rtol=0.01)
    assert np.all(np.abs(far.mean - near.mean) < 0.05 * np.sqrt(near.variance))


def test_a_hopeless_rtol_is_refused():
    x = RNG.normal(size=40)
    problem = wl.Problem(wl.Network(100), wl.Table(x, np.sin(2 * x)), wl.SGD(0.05, 20, 4))
    with pytest.raises(wl.UnresolvedError, match="ask for a larger rtol"):
        wl.solve(problem, [0.0], limit=True, rtol=1e-5)


def test_a_feature_of_the_target_between_the_nodes_is_found():
    """A linear neuron hardly fits the bump, whose square then sets the variance in closed form."""
    data = wl.Population(lambda x: 3 * jnp.exp(-((x[0] - 0.585) ** 2) / 1e-4), noise=0.1)
    network = wl.Network(1000, wl.Neuron(lambda x, theta: x @ theta, 1), wl.Normal(0.01))
    law = wl.solve(wl.Problem(network, data, wl.SGD(0.02, 2000, 8)), [1.0], limit=True)
    x = np.linspace(-1, 1, 20_001)
    y = 3 * np.exp(-((x - 0.585) ** 2) / 1e-4)
    slope = 3 * np.mean(x * y)
    variance = 0.02 / 8 * 1.5 * np.mean(x**2 * ((y - slope * x) ** 2 + 0.01))
    assert abs(variance / law.variance[0] - 1) < 3 * law.error[0] < 0.1
    assert law.mean[0] == pytest.approx(slope, rel=1e-3)
    assert wl.flow(wl.Problem(network, data, wl.SGD(0.02, 2000, 8)), particles=16).predict(
        [1.0]
    ) == pytest.approx(slope, rel=1e-3)
