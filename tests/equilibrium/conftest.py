import numpy as np
import pytest

import widelimit as wl


@pytest.fixture
def sine():
    x = np.linspace(-1, 1, 32)
    return wl.Table(x, np.sin(np.pi * x))


@pytest.fixture
def random_table():
    def build(seed, inputs=1, rows=30):
        rng = np.random.default_rng(seed)
        X = rng.uniform(-1, 1, (rows, inputs)) + 0.3 * rng.normal(size=inputs)
        y = np.sin(X @ rng.uniform(1, 3, inputs) + rng.normal()) + 0.1 * rng.normal(size=rows)
        return wl.Table(X, y, rng.integers(1, 4, rows))

    return build


@pytest.fixture
def phi():
    """φ (rows, nodes) in plain NumPy."""
    return lambda X, z, activation=np.tanh: activation(X @ z[:, :-1].T + z[:, -1])
