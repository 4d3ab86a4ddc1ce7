import numpy as np
import pytest
import torch

import widelimit as wl

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    return wl.Table(X, np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.1 * rng.normal(size=200))


@pytest.fixture(scope="session")
def fitted():
    def fit(build, X, y, loss=torch.nn.functional.mse_loss, seeds=(0, 1), steps=120):
        models, X, y = [], torch.tensor(X, dtype=torch.float32), torch.tensor(y)
        y = y.float() if y.is_floating_point() else y
        for seed in seeds:
            torch.manual_seed(seed)
            models.append(model := build())
            optimiser = torch.optim.Adam(model.parameters(), 0.02)
            for _ in range(steps):
                optimiser.zero_grad()
                loss(model(X).squeeze(-1), y).backward()
                optimiser.step()
        return models

    return fit
