"""Tables of the kinds that hurt other regressors."""

import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error

import widelimit as wl

TRAIN, ROWS = 500, 2000


def fit(X, y, sample_weight=None):
    return wl.MeanFieldRegressor(random_state=0).fit(X, y, sample_weight)


def labels(rng, Z):
    signal = np.sin(2 * Z[:, 0]) + 0.5 * Z[:, 1] * Z[:, 2] + 0.7 * Z[:, 3] - 0.5 * np.abs(Z[:, 4])
    return signal + 0.3 * rng.normal(size=len(Z))


def few_inputs_matter(rng):
    X = rng.normal(size=(ROWS, 100))
    return X, labels(rng, X)


def rare_categories(rng):
    shares, Z = 1 / np.arange(1, 41), rng.normal(size=(ROWS, 5))
    level = rng.choice(40, ROWS, p=shares / shares.sum())
    return np.c_[Z, np.eye(40)[level]], labels(rng, Z) + rng.normal(size=40)[level]


def gross_outliers(rng):
    X = rng.normal(size=(ROWS, 5))
    y = labels(rng, X)
    y[:5] += [50, 80, -60, 1000, 40]
    return X, y


def collinear(rng):
    Z = rng.normal(size=(ROWS, 5))
    return Z @ rng.normal(size=(5, 200)) + 0.05 * rng.normal(size=(ROWS, 200)), labels(rng, Z)


def pure_noise(rng):
    return rng.normal(size=(ROWS, 10)), rng.normal(size=ROWS)


def skewed_target(rng):
    X = rng.normal(size=(ROWS, 5))
    return X, np.exp(0.7 * labels(rng, X))


def heavy_tailed_inputs(rng):
    Z = rng.normal(size=(ROWS, 5))
    return np.exp(2 * Z), labels(rng, Z)


def repeated_cells(rng):
    X = rng.integers(2, size=(ROWS, 3))
    return X, rng.poisson(1 + 4 * (X[:, 0] != X[:, 1]) + X[:, 2])


def assert_level_with_the_peers(X, y, X_test, y_test):
    ours, *peers = (
        root_mean_squared_error(y_test, model.fit(X, y).predict(X_test))
        for model in (wl.MeanFieldRegressor(random_state=0), RidgeCV(), HistGradientBoostingRegressor())
    )
    assert ours <= 1.1 * min(peers)
    return ours


@pytest.mark.parametrize(
    "make",
    [
        few_inputs_matter,
        rare_categories,
        gross_outliers,
        collinear,
        pure_noise,
        skewed_target,
        heavy_tailed_inputs,
        repeated_cells,
    ],
)
def test_awkward_tables(make):
    X, y = make(np.random.default_rng(0))
    assert_level_with_the_peers(X[:TRAIN], y[:TRAIN], X[TRAIN:], y[TRAIN:])


def waves(rows):
    x = np.linspace(-10 * np.pi, 10 * np.pi, rows, dtype=np.float32)
    return x[:, None], np.sin(x) + np.sin(2 * x)


def test_fast_oscillations():
    assert assert_level_with_the_peers(*waves(100), *waves(997)) < 0.5


@pytest.mark.parametrize("rows", [15, 100])
def test_oscillations_in_single_precision_stay_finite(rows):
    assert np.isfinite(fit(*waves(rows)).explain(2 * waves(200)[0])).all(axis=None)


def test_a_skewed_target_keeps_its_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = np.exp(X[:, 0] + 0.8 * rng.normal(size=1000))
    # The mean of the logarithm, transformed back, would be 27% too low.
    assert np.median(fit(X, y).predict(X) / np.exp(X[:, 0] + 0.32)) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(("factor", "shift"), [(2e4, 1e6), (1e-8, 0.0)])
def test_results_scale_with_the_target(model, table, factor, shift):
    mean, std = fit(table[0], factor * table[1] + shift).predict(table[2], return_std=True)
    np.testing.assert_allclose(
        [(mean - shift) / factor, std / factor], model.predict(table[2], True), atol=1e-9
    )


def test_a_row_is_the_same_alone_and_in_any_batch(model, table):
    X, order = table[2], np.random.default_rng(0).permutation(2000)
    batch = np.array(model.predict(X, return_std=True))
    np.testing.assert_allclose(model.predict(X[order], return_std=True), batch[:, order], rtol=1e-5)
    for row in range(0, 2000, 97):
        np.testing.assert_allclose(model.predict(X[[row]], return_std=True), batch[:, [row]], rtol=1e-5)


def test_a_million_rows_take_flat_memory(table):
    model = wl.MeanFieldRegressor(width=8, members=1, random_state=0).fit(*table[:2])
    working = []
    for rows in (10_000, 1_000_000):
        X = np.resize(table[2], (rows, 2))
        tracemalloc.start()
        results = model.predict(X, return_std=True)
        working.append(tracemalloc.get_traced_memory()[1] - sum(result.nbytes for result in results))
        tracemalloc.stop()
    assert working[1] < working[0] + 2**20


def test_each_target_is_in_its_own_units(model, table):
    X, y, queries, _ = table
    both = fit(X, np.c_[y, 1000 * y])
    mean, std = both.predict(queries, return_std=True)
    assert mean.shape == std.shape == (2000, 2)
    np.testing.assert_allclose(std, np.outer(model.predict(queries, True)[1], [1, 1000]), rtol=1e-9)
    np.testing.assert_array_equal(both.explain(queries)[1]["std"], std[:, 1])
    assert both.predict(queries[:3], return_cov=True)[1].shape == (3, 3, 2)
    assert both.influential_rows(queries[:3], 4)[0].shape == (3, 4, 2)


def test_a_constant_target_is_predicted_exactly(table):
    mean, std = fit(table[0][:30], np.full(30, 0.1)).predict(table[2], return_std=True)
    assert (mean == 0.1).all() and (std == 0).all()


@pytest.mark.parametrize("copies", [1, 3])
def test_a_single_row_is_refused(copies):
    with pytest.raises(ValueError, match="1 sample"):
        fit([[1.0, 2.0]] * copies, [3.0] * copies)


def test_a_constant_input_that_changes_is_flagged(table):
    model = fit(np.c_[table[0], np.full(200, 7.0)], table[1])
    same, changed = (row for _, row in model.explain([[0.0, 0.0, 7.0], [0.0, 0.0, 7.01]]).iterrows())
    assert changed["outside"] and not same["outside"]
    assert changed["prediction"] == same["prediction"] and changed["std"] > 1.5 * same["std"]


def test_absurd_inputs_give_finite_results(model):
    assert np.isfinite(model.explain([[1e300, -1e300], [1e30, 0.0]])).all(axis=None)


def test_weights_are_copies(table):
    X, y, queries, _ = table
    weights = np.resize([0, 1, 1, 2], 200)
    weighted, copied = fit(X, y, 1e-3 * weights), fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(weighted.predict(queries, True), copied.predict(queries, True), rtol=1e-9)
    assert list(weighted.validation_.index) == list(weighted.targets_.index) == list(np.flatnonzero(weights))
    assert weights[weighted.influential_rows(queries[:50])[0]].all()


def test_weights_pull_the_fit(table):
    X = table[0]
    predictions = fit(np.r_[X, X + 1e-3], np.repeat([0.0, 1.0], 200), np.repeat([1.0, 3.0], 200)).predict(X)
    assert predictions.mean() == pytest.approx(0.75, abs=0.05)
