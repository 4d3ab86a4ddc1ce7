"""`stability` on PyTorch modules of every shape, against their own outputs."""

import copy
import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import widelimit as wl

torch = pytest.importorskip("torch")
nn, data = torch.nn, torch.utils.data

TOKENS = torch.tensor(np.random.default_rng(0).integers(1, 20, (90, 6)))
MASK, LABELS = (torch.arange(6) < TOKENS[:, :1] % 6 + 1).long(), TOKENS[:, 0] % 3


class Text(nn.Module):
    def __init__(self, seed, wrap=lambda logits: logits):
        super().__init__()
        torch.manual_seed(seed)
        self.words, self.memory, self.wrap = nn.Embedding(20, 8), nn.GRU(8, 8, batch_first=True), wrap
        self.attention, self.head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 3)

    def forward(self, input_ids, attention_mask=None):
        signal = self.attention(self.memory(self.words(input_ids))[0])
        return self.wrap(
            self.head((signal if attention_mask is None else signal * attention_mask[..., None]).sum(1))
        )


def mean_of(models, *inputs):
    with torch.no_grad():
        logits = torch.stack([model.eval()(*inputs) for model in models]).double().mean(0)
    return (logits - logits.mean(1, keepdim=True)).numpy()


def loader(*tensors, **more):
    return data.DataLoader(data.TensorDataset(*tensors), 40, **more)


@pytest.mark.parametrize(
    ("queries", "masked"),
    [
        (TOKENS.numpy(), False),
        ((TOKENS, MASK), True),
        ({"input_ids": TOKENS, "attention_mask": MASK, "labels": LABELS}, True),
        (loader(TOKENS, LABELS), False),
        (loader(TOKENS, MASK), True),
        (loader(TOKENS, MASK, LABELS), True),
        (data.DataLoader([{"input_ids": row, "text": "a"} for row in TOKENS], 89), False),
    ],
)
def test_rows_in_any_form(queries, masked):
    models, state = [Text(seed) for seed in range(3)], torch.get_rng_state()
    models[1].attention.eval()
    law = wl.stability(models, queries, outputs="logits")
    assert torch.equal(state, torch.get_rng_state()) and "neurons" in law.reason
    assert models[1].training and models[1].head.training and not models[1].attention.dropout.training
    np.testing.assert_allclose(law.mean, mean_of(models, TOKENS, *[MASK] * masked), atol=1e-4)


@pytest.mark.parametrize(
    ("wrap", "outputs"),
    [
        (lambda logits: SimpleNamespace(logits=logits), None),
        (lambda logits: (logits.sum(), logits, None), "logits"),
        (lambda logits: {"logits": logits, "loss": None}, "logits"),
        (lambda logits: logits.softmax(1), "probabilities"),
    ],
)
def test_outputs_in_any_form(wrap, outputs):
    law = wl.stability([Text(seed, wrap) for seed in range(2)], TOKENS, outputs=outputs)
    np.testing.assert_allclose(law.mean, mean_of([Text(seed) for seed in range(2)], TOKENS), atol=1e-4)


def test_models_are_held_one_at_a_time_in_their_own_precision():
    alive = []

    def load():
        for seed in range(3):
            gc.collect()
            assert all(each() is None for each in alive)
            model = nn.Sequential(nn.Conv1d(2, 3, 3), nn.AdaptiveAvgPool1d(1), nn.Flatten()).bfloat16()
            alive.append(weakref.ref(model))
            yield model
            del model, seed

    assert wl.stability(load(), TOKENS.numpy().reshape(90, 2, 3), outputs="values").std.shape == (90, 3)


def test_what_would_mislead_is_refused():
    models = [Text(seed) for seed in range(3)]
    for more, message in [
        ({}, "outputs= one of"),
        ({"queries": loader(TOKENS, shuffle=True)}, "shuffles"),
        ({"queries": TOKENS + 20}, "Run 0 cannot be read"),
        ({"train": (TOKENS, LABELS)}, "Run . does not fit"),
        ({"train": loader(TOKENS, LABELS, shuffle=True)}, "Run . does not fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            wl.stability(models, **{"queries": TOKENS} | more)


def test_batch_normalisation_at_a_constant_rate_has_its_real_spread_of_rmse():
    X, y = (torch.tensor(scale(each)).float() for each in make_friedman1(700, 8, noise=1, random_state=0))

    def train(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(8, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
        optimiser = torch.optim.Adam(model.parameters(), lr=0.03, fused=True)
        for rows in (rows for _ in range(8) for rows in torch.randperm(300).split(30)):
            optimiser.zero_grad()
            nn.functional.mse_loss(model(X[rows])[:, 0], y[rows]).backward()
            optimiser.step()
        return model.eval().requires_grad_(False)

    models = [train(seed) for seed in range(36)]
    outputs = torch.stack([model(X[300:])[:, 0] for model in models])
    real = (outputs - y[300:]).square().mean(1).sqrt().std().item()
    laws = [wl.stability(models[k : k + 3], X[300:], train=(X[:300], y[:300])) for k in range(0, 36, 3)]
    assert 0.7 < np.median([law.spread("rmse", y[300:]).std for law in laws]) / real < 1.3
    assert np.mean([np.abs(outputs.var(0).numpy() / law.variance - 1) < 3 * law.error for law in laws]) > 0.9


def test_every_run_sees_the_same_rows():
    class Halving(nn.Linear):
        def forward(self, x):
            return super().forward(x.div_(2))

    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(TOKENS.float()[np.random.permutation(90)])

    models, rows, state = [Halving(6, 3) for _ in range(3)], TOKENS.float(), np.random.get_state()[1].copy()
    real = np.var([model(rows.clone()).detach().numpy() for model in models], axis=0, ddof=1).mean()
    for queries in (rows, data.DataLoader(Stream(), 32)):
        given = wl.stability(models, queries, outputs="values").details.evidence.given
        assert given.values.var(axis=0, ddof=1).mean() == pytest.approx(real, rel=1e-4)
    assert torch.equal(rows, TOKENS.float()) and (state == np.random.get_state()[1]).all()


@pytest.mark.filterwarnings("ignore")
def test_frozen_scripts_and_weights_made_for_inference():
    models = [nn.Sequential(nn.Linear(6, 4), nn.ReLU(), nn.Linear(4, 3)).eval() for _ in range(2)]
    for change in (
        lambda each: torch.jit.freeze(torch.jit.script(each)),
        torch.inference_mode()(copy.deepcopy),
    ):
        law = wl.stability(map(change, models), TOKENS.float(), outputs="logits")
        np.testing.assert_allclose(law.mean, mean_of(models, TOKENS.float()), atol=1e-4)
