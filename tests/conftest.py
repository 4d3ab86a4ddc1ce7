import gc

import numpy as np
import pytest


def pytest_collection_finish():
    """The imported libraries stay for good, so spare each later garbage collection from walking them."""
    gc.freeze()


class Recipe:
    """Runs with a known law: each row has its own spread, and all rows share a bias of each run's."""

    def __init__(self, rows=600, outputs=5, shared=0.1, classes=True, seed=0):
        rng = np.random.default_rng(seed)
        self.mean, self.shared = 2.5 * rng.normal(size=(rows, outputs)), shared
        self.own = 0.3 * (1 + 0.25 * np.abs(self.mean)) * rng.lognormal(0, 0.1, (rows, 1))
        noisy = self.mean + 1.5 * rng.normal(size=self.mean.shape)
        self.y = noisy.argmax(axis=1) if classes else noisy

    def runs(self, count, seed):
        rng = np.random.default_rng([seed, 1])
        bias = self.shared * rng.normal(size=(count, 1, self.mean.shape[1]))
        return self.mean + bias + self.own * rng.normal(size=(count, *self.mean.shape))


@pytest.fixture(scope="session")
def recipe():
    return Recipe
