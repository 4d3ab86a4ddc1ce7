"""Tables of the kinds that hurt other regressors."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error

import widelimit as wl

TRAIN, ROWS = 500, 2000


def fit(X, y, sample_weight=None):
    return wl.MeanFieldRegressor(width=32, members=2, random_state=0).fit(X, y, sample_weight)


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
    return Z @ rng.normal(size=(5, 60)) + 0.05 * rng.normal(size=(ROWS, 60)), labels(rng, Z)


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


def signal_in_small_differences(rng):
    """Spectra: a few broad components swamp the one that carries the target."""
    Z, channels = rng.normal(size=(ROWS, 6)), np.cos(np.outer(np.arange(6), np.linspace(0, np.pi, 60)))
    X = Z * [1, 0.3, 0.1, 0.02, 0.01, 0.005] @ channels
    return X, Z[:, 3] * Z[:, 4] + Z[:, 5] + 0.1 * rng.normal(size=ROWS)


def no_marginal_effects(rng):
    X = rng.uniform(-1, 1, (ROWS, 6))
    return X, 5 * X[:, :3].prod(axis=1) + 0.1 * rng.normal(size=ROWS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "ratio"),
    [
        (few_inputs_matter, 1.0),
        (rare_categories, 1.0),
        (gross_outliers, 0.3),
        (collinear, 1.0),
        (pure_noise, 1.02),
        (skewed_target, 1.0),
        (heavy_tailed_inputs, 1.0),
        (repeated_cells, 1.02),
        (signal_in_small_differences, 0.3),
        (no_marginal_effects, 0.5),
    ],
)
def test_both_regressors_beat_the_peers(make, ratio):
    X, y = make(np.random.default_rng(0))
    small = {"width": 32, "random_state": 0}
    ours = wl.MeanFieldRegressor(members=2, **small), wl.AdaptiveKernelRegressor(steps=2, **small)
    mean_field, kernel, *peers = (
        root_mean_squared_error(y[TRAIN:], model.fit(X[:TRAIN], y[:TRAIN]).predict(X[TRAIN:]))
        for model in (*ours, RidgeCV(), HistGradientBoostingRegressor())
    )
    assert mean_field <= ratio * min(peers)
    assert kernel <= 1.1 * ratio * min(peers)


def waves(rows):
    x = np.linspace(-10 * np.pi, 10 * np.pi, rows, dtype=np.float32)
    return x[:, None], np.sin(x) + np.sin(2 * x)


def test_fast_oscillations():
    X, y = waves(997)
    assert root_mean_squared_error(y, fit(*waves(100)).predict(X)) < 0.5


def test_oscillations_that_the_rows_cannot_resolve_stay_finite():
    assert np.isfinite(fit(*waves(15)).explain(2 * waves(200)[0])).all(axis=None)


def test_a_skewed_target_keeps_its_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    y = np.exp(X[:, 0] + 0.8 * rng.normal(size=1000))
    # The mean of the logarithm, transformed back, would be 27% too low.
    assert np.median(fit(X, y).predict(X) / np.exp(X[:, 0] + 0.32)) == pytest.approx(1, abs=0.12)


def test_one_gross_target_moves_no_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(620, 30))
    y = X[:, 7] + 0.1 * rng.normal(size=620)
    y[5] = 300
    model = fit(X[:120], y[:120])
    assert model.settings_["outliers"] >= 1
    assert root_mean_squared_error(y[120:], model.predict(X[120:])) < 0.15


def test_one_large_row_spoils_nothing_and_is_itself_predicted():
    rng = np.random.default_rng(0)
    size = rng.lognormal(4, 1.2, 1300)
    size[[0, -1]] = 50 * size.max()
    X, y = size[:, None] * rng.lognormal(0, 0.03, (1300, 5)), size * rng.lognormal(0, 0.03, 1300)
    with_it, without = fit(X[:300], y[:300]), fit(X[1:300], y[1:300])
    errors = [root_mean_squared_error(y[300:-1], model.predict(X[300:-1])) for model in (with_it, without)]
    assert errors[0] < 1.3 * errors[1]
    assert without.predict(X[-1:]) == pytest.approx(y[-1], rel=0.1)


def test_a_nearly_linear_target_does_as_well_as_ridge():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 8))
    y = X @ rng.normal(size=8) + 1e-3 * rng.normal(size=ROWS)
    assert root_mean_squared_error(y[TRAIN:], fit(X[:TRAIN], y[:TRAIN]).predict(X[TRAIN:])) < 1.05e-3


def test_weights_pull_the_fit():
    X = np.random.default_rng(0).normal(size=(200, 2))
    predictions = fit(np.r_[X, X + 1e-3], np.repeat([0.0, 1.0], 200), np.repeat([1.0, 3.0], 200)).predict(X)
    assert predictions.mean() == pytest.approx(0.75, abs=0.05)


def test_a_few_heavy_rows_do_not_spoil_the_fit():
    rng = np.random.default_rng(2)
    X = rng.uniform(-1, 1, (1400, 3))
    y = 3 * X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=1400)
    model = fit(X[:400], y[:400], np.exp(2.5 * rng.normal(size=400)))
    assert root_mean_squared_error(y[400:], model.predict(X[400:])) < 0.36
