"""The trainer against PyTorch, step for step."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import widelimit as wl
from widelimit.dynamics.batches import Stream, shuffled_rows

torch = pytest.importorskip("torch")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(23, 3))
F = torch.nn.functional


@pytest.mark.parametrize(
    ("y", "loss", "criterion", "training", "optimiser"),
    [
        (X[:, 0] ** 2, "squared", F.mse_loss, wl.Adam(0.01, 9, 5, 0.3, "cosine"), torch.optim.AdamW),
        (X[:, :2] ** 2, "squared", F.mse_loss, wl.Momentum(0.01, 9, 5, 0.1), torch.optim.SGD),
        (X.argmax(1), "cross_entropy", F.cross_entropy, wl.Adam(0.01, 9, 100), torch.optim.AdamW),
        (
            (X[:, 0] > 0) * 1.0,
            "cross_entropy",
            F.binary_cross_entropy_with_logits,
            wl.Momentum(0.05, 9, 8, schedule="cosine"),
            torch.optim.SGD,
        ),
    ],
)
def test_a_run_is_pytorchs_from_the_same_start_and_batches(y, loss, criterion, training, optimiser):
    problem = wl.Problem(wl.MLP((12, 7)), wl.Table(X, y), training, loss=loss)
    start = wl.train(replace(problem, training=replace(training, epochs=0)))
    weights = [torch.tensor(array, requires_grad=True) for layer in start.layers for array in layer]

    def model(x):
        hidden = torch.relu(torch.relu(x @ weights[0] + weights[1]) @ weights[2] + weights[3])
        return (hidden @ weights[4] + weights[5]).squeeze(-1)

    momentum = {"momentum": 0.9} if optimiser is torch.optim.SGD else {}
    update = optimiser(weights, training.learning_rate, weight_decay=training.weight_decay, **momentum)
    size = min(training.batch_size, len(X))
    steps = training.epochs * -(-len(X) // size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(update, steps)
    xs, ys, shares = next(shuffled_rows([problem.data], Stream.ROWS.of(0, [0]), steps, size))
    for x, target, share in zip(xs[0], ys[0], shares[0], strict=True):
        update.zero_grad()
        criterion(
            model(torch.tensor(x[share > 0]).double()), torch.tensor(target[share > 0].astype(y.dtype))
        ).backward()
        update.step()
        if training.schedule == "cosine":
            schedule.step()
    assert np.abs(start.predict(X) - wl.train(problem).predict(X)).max() > 0.1
    np.testing.assert_allclose(wl.train(problem).predict(X), model(torch.tensor(X)).detach(), atol=1e-4)


def test_initial_weights_follow_pytorchs_law():
    ours = wl.train(wl.Problem(wl.MLP((900,)), wl.Table(X, X[:, 0]), wl.Adam(0.1, 0, 4))).layers
    torch.manual_seed(0)
    first, second = torch.nn.Linear(3, 900), torch.nn.Linear(900, 1)
    for found, wanted in [
        (ours[0].weight, first.weight),
        (ours[0].bias, first.bias),
        (ours[1].weight, second.weight),
    ]:
        assert stats.ks_2samp(found.ravel(), wanted.detach().ravel()).pvalue > 0.01
