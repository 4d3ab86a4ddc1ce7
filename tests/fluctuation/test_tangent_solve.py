"""The tangent method against real ensembles."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation.tangent.runs import nearby_steps, train_runs

RNG = np.random.default_rng(3)
X = RNG.normal(size=(160, 3))
Y = np.cos(X[:, 0] + X[:, 1]) + 0.5 * X[:, 2] + 0.2 * RNG.normal(size=160)
QUERIES = RNG.normal(size=(40, 3))
PROBLEM = wl.Problem(wl.Network(64), wl.Table(X, Y), wl.SGD(0.1, 2500, 16, weight_decay=1e-3))


def solve(problem=PROBLEM, x=QUERIES, **options):
    return wl.solve(problem, x, method="tangent", **options)


def trained(**changes):
    return replace(PROBLEM, training=replace(PROBLEM.training, **changes))


def std_error(variance, truth):
    return np.median(np.abs(np.sqrt(variance / truth) - 1))


def bump(x, theta):
    return theta[0] * jnp.exp(-jnp.sum((x - theta[1:]) ** 2) / 2)


def wave(x):
    return jnp.cos(x[0] + x[1]) + 0.5 * x[2]


@pytest.fixture(scope="module")
def law():
    return solve()


@pytest.fixture(scope="module")
def runs():
    return wl.ensemble(PROBLEM, QUERIES, members=600, seed=100)


def test_law_matches_an_ensemble(runs):
    laws = [solve(seed=seed) for seed in range(4)]
    assert laws[0].method == "tangent"
    assert np.mean([std_error(law.variance, runs.variance) for law in laws]) < 0.08
    assert 0.88 < np.median([law.variance / runs.variance for law in laws]) < 1.14
    gaps = np.abs([(runs.variance / law.variance - 1) / law.error for law in laws])
    assert np.mean(gaps < 3) >= 0.97
    assert np.median(gaps) > 0.35
    assert 0.45 < np.median(np.abs([(law.mean - runs.mean) / law.mean_error for law in laws])) < 0.9


def test_data_variance_matches_the_bootstrap(law, runs):
    real = wl.ensemble(PROBLEM, QUERIES, members=200, seed=100, bootstrap=True).variance - runs.variance
    assert 0.75 < np.median(law.data_variance / real) < 1.33
    assert np.mean(np.abs(real / law.data_variance - 1) < 3 * law.data_error) >= 0.95


def test_error_is_honest_at_the_rows_of_a_tiny_table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5, 2))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.2 * rng.normal(size=5)
    problem = wl.Problem(wl.Network(64), wl.Table(X, y), wl.SGD(0.2, 2000, 8))
    laws, runs = (
        [solve(problem, X, seed=seed) for seed in range(12)],
        wl.ensemble(problem, X, members=300, seed=7),
    )
    # The five rows share one heavy-tailed mode, so they miss together when they miss.
    assert np.mean([np.abs(runs.variance / law.variance - 1) < 3 * law.error for law in laws]) >= 0.9


def test_usual_effort_ends_soon_when_decay_kills_the_network():
    law = solve(trained(step_size=1.0, steps=140, weight_decay=0.9))
    assert (law.variance < 1e-20).all()
    assert (law.variance <= 257 * law.mean_error**2).all()  # At most 256 runs.
    assert np.isfinite(law.error).all()


def test_rtol_is_delivered(runs):
    law = solve(rtol=0.12)
    assert (law.error <= 0.12).all()
    assert np.mean((law.variance / runs.variance - 1) ** 2 - runs.error**2) < 0.12**2


@pytest.mark.parametrize(
    "problem",
    [
        pytest.param(trained(steps=0), id="untrained"),
        pytest.param(trained(steps=200), id="short"),
        pytest.param(trained(average=0.3), id="averaged"),
        pytest.param(trained(weight_decay=0), id="no decay"),
        pytest.param(trained(steps=600, weight_noise=0.03), id="injected noise"),
        pytest.param(trained(batch_size=1, step_size=0.05), id="single rows"),
        pytest.param(replace(PROBLEM, network=wl.Network(1)), id="one neuron"),
        pytest.param(
            replace(trained(steps=300), network=wl.Network(64, wl.Neuron(bump, 4), wl.Normal(1.0))),
            id="custom",
        ),
        pytest.param(replace(trained(steps=600), network=wl.Network(64, wl.Dense("relu"))), id="relu"),
        pytest.param(replace(PROBLEM, data=wl.Table(X[:1], Y[:1])), id="one row"),
        pytest.param(replace(PROBLEM, data=wl.Population(wave, wl.Normal(dim=3), 0.2)), id="population"),
    ],
)
def test_stated_error_is_honest(problem):
    law, runs = solve(problem), wl.ensemble(problem, QUERIES, members=120, seed=100)
    assert (law.error <= 0.6).all()
    gaps = np.abs(np.log(runs.variance / law.variance)) / np.hypot(law.error, runs.error)
    assert np.mean(gaps < 3) >= 0.95
    assert 0.75 < np.median(law.variance / runs.variance) < 1.33


@pytest.mark.parametrize(("rows", "inputs"), [(3000, 3), (100, 70)])
def test_low_rank_and_many_inputs(rows, inputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows + 40, inputs))
    y = np.cos(X[40:, 0] + X[40:, 1]) + 0.2 * rng.normal(size=rows)
    problem = replace(trained(steps=1000), data=wl.Table(X[40:], y))
    law = solve(problem, X[:40])
    plain, resampled = (
        wl.ensemble(problem, X[:40], members=100, seed=100, bootstrap=b) for b in (False, True)
    )
    assert std_error(law.variance, plain.variance) < 0.12
    assert std_error(law.variance + law.data_variance, resampled.variance) < 0.2


@pytest.mark.slow
def test_data_variance_after_long_training_on_many_rows():
    """A kernel of too low a rank finds half of it."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(840, 6))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * rng.normal(size=len(X))
    problem = wl.Problem(wl.Network(256), wl.Table(X[40:], y[40:]), wl.SGD(0.2, 15_000, 32, 1e-4))
    plain, resampled = (
        wl.ensemble(problem, X[:40], members=50, seed=100, bootstrap=b).variance for b in (False, True)
    )
    assert 0.65 < np.median(solve(problem, X[:40]).data_variance / (resampled - plain)) < 1.7


def test_influence_forecasts_dropping_rows(law):
    def mean(weights):
        return wl.ensemble(replace(PROBLEM, data=wl.Table(X, Y, weights)), QUERIES, members=12).mean

    rng = np.random.default_rng(0)
    dropped = np.array([rng.permutation(160) < 16 for _ in range(8)])
    real = np.array([mean(1.0 - gone) for gone in dropped]) - mean(None)
    forecast = -(dropped @ law.influence.T)
    assert np.corrcoef(forecast.ravel(), real.ravel())[0, 1] > 0.75
    assert 0.7 < np.polyfit(forecast.ravel(), real.ravel(), 1)[0] < 1.4


def test_covariance_matches_an_ensemble(law):
    predictions = np.array(
        [run[0].predict(QUERIES) for run in train_runs(PROBLEM, 100, range(200), [], None)]
    )
    np.testing.assert_allclose(np.diag(law.covariance), law.variance, rtol=1e-3)
    ours = law.covariance / np.sqrt(np.outer(law.variance, law.variance))
    assert np.sqrt(np.mean((ours - np.corrcoef(predictions.T)) ** 2)) < 0.15


def test_answer_does_not_depend_on_other_queries_or_the_executor(law):
    with ThreadPoolExecutor(1) as executor:
        few = solve(x=np.vstack([QUERIES[7:9], 50 * QUERIES[:3]]), executor=executor)
    for name in ("mean", "init_variance", "sgd_variance", "data_variance", "error"):
        np.testing.assert_allclose(getattr(few, name)[:2], getattr(law, name)[7:9], rtol=1e-3)
    assert (few.error[2:] > np.median(law.error)).all()


def test_weights_are_copies():
    weights = np.arange(160) % 3
    rows = np.repeat(np.arange(160), weights)
    weighted = solve(replace(PROBLEM, data=wl.Table(X, Y, weights)))
    repeated = solve(replace(PROBLEM, data=wl.Table(X[rows], Y[rows])))
    np.testing.assert_allclose(weighted.variance, repeated.variance, rtol=1e-6)
    np.testing.assert_allclose(weighted.data_variance, repeated.data_variance, rtol=1e-6)


def test_training_without_randomness_has_no_variance():
    problem = wl.Problem(wl.Network(64, init=wl.Normal(0.0)), PROBLEM.data, PROBLEM.training)
    assert (solve(problem).variance < 1e-20).all()


@pytest.mark.parametrize("changes", [{}, {"steps": 0}, {"steps": 3}, {"average": 0.007}, {"average": 1.0}])
def test_a_read_run_is_the_ensemble_member(changes):
    problem = trained(**changes)
    expected = wl.train(problem, seed=4, member=2).predict(QUERIES)
    (run,) = train_runs(problem, 4, range(2, 3), nearby_steps(problem), None)
    np.testing.assert_allclose(run[0].predict(QUERIES), expected, atol=1e-5)


def test_nearby_iterates_cancel_a_drift():
    """Decay alone shrinks the variance by 4% in the last 1% of these steps."""
    problem = trained(steps=400, step_size=1e-7, weight_decay=5e4)
    problem = replace(problem, network=wl.Network(64, wl.Neuron(jnp.dot, 3)))
    (run,) = train_runs(problem, 0, range(1), nearby_steps(problem), None)
    squares = np.array([np.sum(network.predict(QUERIES) ** 2) for network in run])
    assert squares.max() > 1.02 * squares[0]
    assert squares.mean() == pytest.approx(squares[0], rel=2e-3)


def test_refusals():
    with pytest.raises(ValueError, match=r"ask for at least 0\.005"):
        solve(rtol=1e-6)
    with pytest.raises(wl.DivergenceError):
        solve(trained(step_size=20.0))
