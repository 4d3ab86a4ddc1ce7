import numpy as np
import pytest

import widelimit as wl


@pytest.fixture(scope="session")
def table():
    """Training inputs and targets, then test ones, with noise of sd 0.2."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 2))
    y = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.2 * rng.normal(size=len(X))
    return X[:200], y[:200], X[200:], y[200:]


@pytest.fixture(scope="session")
def model(table):
    return wl.MeanFieldRegressor(width=16, random_state=0).fit(*table[:2])
