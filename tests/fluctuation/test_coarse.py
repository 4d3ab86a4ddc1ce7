"""The adjoint along coarse runs, against the exact recursions of a linear neuron, and at saddles."""

from dataclasses import replace

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation.adjoint.coarse import CoarseAdjoint
from widelimit.fluctuation.observables import observe

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 2)) * [1, 0.3]
Y = X @ [1, -2] + 0.5 * RNG.normal(size=200)
QUERIES = RNG.normal(size=(2, 2))
NETWORK = wl.Network(200, wl.Neuron(lambda x, theta: x @ theta, 2), wl.Normal(2.0))
LINEAR = wl.Problem(NETWORK, wl.Table(X, Y), wl.SGD(0.3, 40, 48, weight_decay=0.05))


def adjoint(problem, x, times=None):
    return wl.solve(problem, x, times=times, method="adjoint", rtol=0.08)


def exact(training, weights=None, start=2.0**2 / 200, Y=Y):
    """The mean and the covariance (steps + 1, queries, steps + 1, queries) of every iterate's predictions."""
    shares = np.full(200, 1 / 200) if weights is None else weights / weights.sum()
    step, gram = training.step_size, (X.T * shares) @ X
    shrink = np.eye(2) - step * (gram + training.weight_decay * np.eye(2))
    means, covariances = [np.zeros(2)], [start * np.eye(2)]
    for _ in range(training.steps):
        mean, covariance = means[-1], covariances[-1]
        force = (X.T * shares) @ (Y - X @ mean)
        squares = (Y - X @ mean) ** 2 + np.einsum("ni,ij,nj->n", X, covariance, X)
        noise = (X.T * shares * squares) @ X - np.outer(force, force) - gram @ covariance @ gram
        noise = step**2 / training.batch_size * noise + training.weight_noise**2 / 200 * np.eye(2)
        means.append(mean + step * (force - training.weight_decay * mean))
        covariances.append(shrink @ covariance @ shrink + noise)
    joint = np.empty((len(means), 2, len(means), 2))
    for early, late in zip(*np.triu_indices(len(means)), strict=True):
        block = QUERIES @ np.linalg.matrix_power(shrink, late - early) @ covariances[early] @ QUERIES.T
        joint[late, :, early], joint[early, :, late] = block, block.T
    return np.array(means) @ QUERIES.T, joint


def assert_close(law, mean, variance):
    assert law.error.max() <= 0.08
    assert np.all(np.abs(np.log(law.variance / variance)) < 3 * law.error)
    assert np.all(np.abs(law.mean - mean) < 3.5 * law.mean_error)


def test_large_steps_are_followed_at_and_across_times():
    steps, training = [40, 0, 3], replace(LINEAR.training, step_size=0.5)
    means, joint = exact(training)
    covariance = joint[steps][:, :, steps].reshape(6, 6)
    law = cloudpickle.loads(
        cloudpickle.dumps(adjoint(replace(LINEAR, training=training), QUERIES, 0.5 * np.array(steps)))
    )
    assert_close(law, means[steps], np.diag(covariance).reshape(3, 2))
    scales = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(
        (law.covariance.reshape(6, 6) - covariance) / np.outer(scales, scales), 0, atol=0.12
    )
    np.testing.assert_allclose(law.init_variance[1], law.variance[1])


def test_averaged_weights_and_injected_noise():
    training = replace(LINEAR.training, average=0.5, weight_noise=0.4)
    (means, joint), law = exact(training), adjoint(replace(LINEAR, training=training), QUERIES)
    variance = np.diag(joint[21:, :, 21:].mean(axis=(0, 2)))
    assert_close(law, means[21:].mean(axis=0), variance)
    later = np.diag(exact(training, start=0)[1][21:, :, 21:].mean(axis=(0, 2)))
    np.testing.assert_allclose(law.sgd_variance, later, rtol=0.1)


@pytest.mark.parametrize("limit", [False, True])
def test_the_rows_effects_match_the_exact_mean_and_its_bootstrap(limit):
    law, ones = wl.solve(LINEAR, QUERIES, method="adjoint", rtol=0.08, limit=limit), np.ones(200)

    def mean(weights):
        gram = (X.T * weights) @ X / weights.sum() + 0.05 * np.eye(2)
        reached = np.eye(2) - np.linalg.matrix_power(np.eye(2) - 0.3 * gram, 40)
        return QUERIES @ reached @ np.linalg.solve(gram, X.T @ (weights * Y) / weights.sum())

    slopes = np.array([(mean(ones + 1e-4 * row) - mean(ones)) / 1e-4 for row in np.eye(200)]).T
    np.testing.assert_allclose(law.influence, slopes, atol=0.1 * np.abs(slopes).max())
    bootstrap = np.var([mean(counts) for counts in RNG.multinomial(200, ones / 200, 4000)], axis=0)
    assert law.data_error.max() < 0.1
    assert np.all(np.abs(np.log(law.data_variance / bootstrap)) < 3 * law.data_error)


def test_noise_that_feeds_on_itself_at_the_edge_of_stability_is_counted():
    training = wl.SGD(1.85, 40, 48)
    variance = np.diag(exact(training)[1][-1, :, -1])
    for seed in range(3):
        law = wl.solve(replace(LINEAR, training=training), QUERIES, seed=seed)
        assert np.all(np.abs(np.log(law.variance / variance)) < 3 * law.error)


@pytest.mark.parametrize(("runs_to_meet_it", "seed"), [(40, 2), (4000, 0), (4000, 1)])
def test_a_rare_row_that_the_runs_miss_is_counted(runs_to_meet_it, seed):
    y, weights, row = Y.copy(), np.ones(200), np.abs(X).sum(axis=1).argmax()
    y[row], weights[row] = 500 * runs_to_meet_it**0.5, 0.1 / runs_to_meet_it
    problem = wl.Problem(NETWORK, wl.Table(X, y, weights), replace(LINEAR.training, step_size=0.01))
    variance = np.diag(exact(problem.training, weights, Y=y)[1][-1, :, -1])
    law = wl.solve(problem, QUERIES, seed=seed)
    assert np.all(np.abs(np.log(law.variance / variance)) < 3 * law.error)


def test_long_steps_give_the_variance_of_real_ones_and_not_of_the_limit():
    training = wl.SGD(0.5, 3000, 48, weight_decay=0.05)
    means, joint = exact(replace(training, steps=150))  # By then it has settled.
    problem, variance = replace(LINEAR, training=training), np.diag(joint[-1, :, -1])
    law, limit = adjoint(problem, QUERIES), wl.solve(problem, QUERIES, limit=True)
    assert_close(law, means[-1], variance)
    assert np.abs(law.variance / variance - 1).max() < np.abs(limit.variance / variance - 1).max() / 2


# From 1,200 real runs.
SADDLE_X = [
    [0.61, 0.6159, 0.0307, -0.4284, -0.8921],
    [-0.2333, -0.1831, -0.9094, -0.9025, 0.9984],
    [0.3047, -0.531, -0.1301, 0.9484, 0.7954],
    [0.6885, -0.2152, -0.014, 0.3534, -0.8784],
]
SADDLE_VARIANCE = [0.0006686, 0.0006202, 0.0003762, 0.0005373]


def test_a_saddle_does_not_inflate_the_variance():
    """Without saturation, some seeds are several times too high here."""
    data = wl.Population(lambda x: x[0] * x[-1] + jnp.tanh(x.sum()), wl.Uniform(dim=5), noise=0.1)
    problem = wl.Problem(wl.Network(1000, init=wl.Normal(0.7)), data, wl.SGD(0.1, 5000, 8))
    laws = [wl.solve(problem, SADDLE_X, seed=seed) for seed in range(4)]
    gaps = np.log([law.variance / SADDLE_VARIANCE for law in laws])
    assert np.sqrt(np.mean(gaps**2)) < 0.12
    assert np.mean(np.abs(gaps) < 3 * np.hypot([law.error for law in laws], 0.04)) > 0.9


def test_a_mild_saddle_does_not_inflate_the_initial_part():
    """Single coarse runs are up to four times too high at these two queries, and none is too low."""
    data = wl.Population(
        lambda x: jnp.tanh(2 * x[0]) - 0.7 * jnp.tanh(x[1] + x[2]), wl.Normal(1.0, dim=4), 0.2
    )
    problem = wl.Problem(wl.Network(128), data, wl.SGD(0.025, 1600, 8))
    observables = observe(problem, np.random.default_rng(0).normal(size=(8, 4))[2:4], None, limit=False)
    found = [CoarseAdjoint(problem, observables, seed).extended(4, 10).estimate.variance for seed in range(8)]
    np.testing.assert_allclose(np.median(found, axis=0), [1.76e-4, 3.48e-4], rtol=0.2)  # Of 3,000 real runs.
