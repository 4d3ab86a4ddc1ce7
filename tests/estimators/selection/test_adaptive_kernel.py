import numpy as np
import pytest
from sklearn.metrics import root_mean_squared_error

import widelimit as wl


@pytest.fixture(scope="module")
def kernel_model(table):
    return wl.AdaptiveKernelRegressor(width=32, random_state=0).fit(*table[:2])


def test_a_learnt_kernel_beats_as_many_fixed_features_at_any_penalty(kernel_model, table):
    X, y, X_test, y_test = table
    fixed = (
        wl.stationary(wl.Table(X, y), amplitude_decay=decay, hidden_decay=decay, width=32, steps=0)
        for decay in np.logspace(-8, -1, 8)
    )
    best = min(root_mean_squared_error(y_test, network.predict(X_test)) for network in fixed)
    assert root_mean_squared_error(y_test, kernel_model.predict(X_test)) < best


def test_its_error_bars_hold_and_owe_nothing_to_batches(kernel_model, table):
    explained, y = kernel_model.explain(table[2]), table[3]
    assert np.mean((explained["lower"] <= y) & (y <= explained["upper"])) == pytest.approx(0.9, abs=0.05)
    rmse = root_mean_squared_error(y, explained["prediction"])
    assert np.sqrt(np.mean(explained["std"] ** 2)) == pytest.approx(rmse, rel=0.2)
    assert explained["sgd_variance"].max() < 1e-8 < explained["data_variance"].min()
    assert kernel_model.settings_["amplitude_decay"] > 0 and kernel_model.settings_["hidden_decay"] > 0


def test_a_target_with_no_noise():
    x = np.linspace(-1, 1, 60)[:, None]
    model = wl.AdaptiveKernelRegressor(width=32, random_state=0).fit(x, x[:, 0] ** 2)
    assert model.predict([[0.5]]) == pytest.approx(0.25, abs=2e-3)
