"""The regressors' answers: their shapes and units, and that they agree with each other."""

import tracemalloc

import numpy as np
import pytest

import widelimit as wl


def fit(X, y, sample_weight=None):
    return wl.MeanFieldRegressor(width=16, random_state=0).fit(X, y, sample_weight)


def test_all_answers_come_from_one_distribution(model, table):
    X, levels = np.r_[table[2][:3], [[np.nan, 0.0]]], (np.arange(4000) + 0.5) / 4000
    quantiles, (mean, std) = model.predict_quantiles(X, levels), model.predict(X, return_std=True)
    np.testing.assert_allclose(model.predict(X), mean, atol=1e-9)
    np.testing.assert_allclose(quantiles.mean(axis=1), mean, atol=0.01 * std.min())
    np.testing.assert_allclose(quantiles.std(axis=1), std, rtol=0.02)
    np.testing.assert_allclose(np.diag(model.predict(X, return_cov=True)[1]), std**2)
    lower, upper = model.predict_interval(X, 0.8)
    np.testing.assert_allclose(model.predict_quantiles(X, [0.1, 0.9]).T, [lower, upper])
    np.testing.assert_allclose(model.explain(X, y=upper)["covering_level"], 0.8, atol=1e-3)
    grid = np.linspace(lower[0], upper[0], 1000)
    density = np.exp(model.predict_log_density(X[[0] * 1000], grid))
    assert np.trapezoid(density, grid) == pytest.approx(0.8, abs=0.005)


def test_codes_for_no_reading_are_named(table):
    X, y, coded = table[0].copy(), table[1].copy(), np.arange(len(table[1])) < 3
    X[5:9, 1], y[coded] = -200, -9999
    for regressor in (wl.MeanFieldRegressor, wl.AdaptiveKernelRegressor):
        with pytest.raises(ValueError, match=r"y is -9999 in 3 rows.*check_codes=False"):
            regressor().fit(X, y)
    with pytest.raises(ValueError, match="Column 1 of y is -9999"):
        fit(X, np.column_stack([table[1], y]))
    with pytest.warns(UserWarning, match="X holds -200 in 'x1'"):
        assert fit(X, y, ~coded).targets_.min() > -9999
    real = wl.MeanFieldRegressor(width=16, check_codes=False, random_state=0).fit(X, y)
    assert real.targets_.min() == -9999


def test_stated_bounds_hold(table):
    y = np.clip(table[1], -1, 1)
    model = wl.MeanFieldRegressor(width=16, bounds=(-1, 1), random_state=0).fit(table[0], y)
    assert np.abs(model.predict_quantiles(3 * table[2], [0.001, 0.999])).max() == 1


@pytest.mark.parametrize(("factor", "shift"), [(2e4, 1e6), (1e-8, 0.0)])
def test_results_scale_with_the_target(model, table, factor, shift):
    unbounded = wl.MeanFieldRegressor(width=16, bounds=None, random_state=0)  # Or the shift brings one.
    mean, std = unbounded.fit(table[0], factor * table[1] + shift).predict(table[2], return_std=True)
    np.testing.assert_allclose(
        [(mean - shift) / factor, std / factor], model.predict(table[2], True), rtol=1e-4, atol=1e-9
    )


def test_a_row_is_the_same_alone_and_in_any_batch(model, table):
    X, order = table[2], np.random.default_rng(0).permutation(2000)
    batch = np.array(model.predict(X, return_std=True))
    np.testing.assert_allclose(
        model.predict(X[order], return_std=True), batch[:, order], rtol=1e-5, atol=1e-7
    )
    for row in range(0, 2000, 97):
        np.testing.assert_allclose(
            model.predict(X[[row]], return_std=True), batch[:, [row]], rtol=1e-5, atol=1e-7
        )


def test_many_rows_take_little_more_memory_than_their_results(model, table):
    working = []
    for rows in (10_000, 100_000):
        X = np.resize(table[2], (rows, 2))
        tracemalloc.start()
        results = model.predict(X, return_std=True)
        working.append(tracemalloc.get_traced_memory()[1] - sum(result.nbytes for result in results))
        tracemalloc.stop()
    assert working[1] < working[0] + 16 * rows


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
