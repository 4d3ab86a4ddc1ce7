"""`linearise` on PyTorch modules, against the modules' own outputs, autograd and real retrainings."""

import copy
import pickle

import numpy as np
import pytest

import widelimit as wl

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

FAR = 5 * np.random.default_rng(1).normal(size=(50, 4))


def fitted(build, X, y, loss=F.mse_loss, seeds=(0, 1), steps=60, rate=0.02):
    models, X, y = [], torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    y = y.float() if y.is_floating_point() else y
    for seed in seeds:
        torch.manual_seed(seed)
        models.append(model := build())
        optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], rate)
        for _ in range(steps):
            optimiser.zero_grad()
            loss(model(X).squeeze(-1), y).backward()
            optimiser.step()
    return models


def plain(activation=nn.ReLU, width=32, outputs=1):
    return nn.Sequential(nn.Linear(4, width), activation(), nn.Linear(width, outputs))


def own_outputs(models, x):
    with torch.no_grad():
        x = torch.tensor(x).to(next(models[0].parameters()).dtype)
        return np.array([copy.deepcopy(model).eval()(x).squeeze(-1).double().numpy() for model in models])


class Written(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.c, self._forward = nn.Linear(4, 32), nn.Linear(32, 32), nn.Linear(32, 1), forward

    def forward(self, x):
        return self._forward(self, x)


def normalised():
    layers = nn.BatchNorm1d(4), nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(inplace=True), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(32, 8, bias=False), nn.Tanh(), nn.Linear(8, 1))


@pytest.mark.parametrize(
    ("build", "ours"),
    [
        (lambda: plain(lambda: nn.LeakyReLU(0.3)), True),
        (lambda: plain(nn.ReLU6), True),
        (lambda: Written(lambda m, x: m.c(torch.tanh(m.b(F.relu(m.a(x)))))[:, 0]), True),
        (lambda: plain(lambda: nn.Softplus(3)), False),
        (lambda: plain(lambda: nn.LayerNorm(32)), False),
        (lambda: Written(lambda m, x: m.c((h := F.relu(m.a(x))) + F.relu(m.b(h)))), False),
        (lambda: Written(lambda m, x: m.c(F.relu(m.b(F.relu(m.a(x.flip(1))))))), False),
        (lambda: Written(lambda m, x: 0.5 * m.c(F.relu(m.b(F.relu(m.a(x)))))), False),
        (lambda: nn.Linear(4, 1), False),
        (normalised, False),
    ],
)
def test_the_mean_is_the_modules_own_far_from_the_rows(build, ours, table):
    models = fitted(build, table.X, table.y, steps=25)
    form = wl.linearise(models, table)
    np.testing.assert_allclose(form.law(FAR).mean, own_outputs(models, FAR).mean(axis=0), atol=1e-4)
    assert isinstance(form.network, wl.TrainedMLP) == ours


def test_hooks_give_the_gradient_of_every_linear_weight(table):
    from widelimit.runs.derivatives import ModuleNetwork
    from widelimit.runs.pytorch import ModuleRun

    model = Written(lambda m, x: m.c((h := F.layer_norm(m.a(x), [32])) + m.b(h).relu_()))
    found = ModuleNetwork(ModuleRun(model), (4,)).layers_at(table.X[:5], np.ones((5, 1, 1)))
    model(torch.tensor(table.X[3:4]).float()).backward()
    for layer, inputs, signals in zip((model.a, model.b, model.c), found.inputs, found.signals, strict=True):
        real = np.c_[layer.weight.grad, layer.bias.grad]
        np.testing.assert_allclose(np.outer(signals[3], inputs[3]), real, atol=1e-5)


def test_a_convolutional_network_has_the_law_of_its_retrainings():
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    X = X.reshape(-1, 1, 8, 8) / 16

    def build():
        return nn.Sequential(nn.Conv2d(1, 8, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(128, 10))

    models = fitted(build, X[:300], y[:300], F.cross_entropy, range(27), steps=30)
    law, real = (
        wl.linearise(models[:3], wl.Table(X[:300], y[:300])).law(X[300:700]),
        own_outputs(models[3:], X[300:700]),
    )
    variance = (real - real.mean(axis=2, keepdims=True)).var(axis=0, ddof=1)
    assert np.median(np.abs(np.sqrt(law.variance / variance) - 1)) < 0.2  # Three plain runs give 0.36.
    errors = np.hypot(law.error, np.sqrt(2 / 23))  # With that of the 24 real runs.
    assert np.mean(np.abs(variance / law.variance - 1) < 3 * errors) > 0.9
    churn = np.mean(real[1:].argmax(axis=2) != real[:-1].argmax(axis=2))
    assert law.churn == pytest.approx(churn, abs=3 * law.churn_error)
    assert law.influence.shape == (400, 10, 300)


def test_modules_are_read_in_place_and_left_as_they_were(table):
    X = table.X * [1, 100, 0.1, 5] + 20
    models = fitted(normalised, X, table.y, seeds=range(3))
    before, state = [copy.deepcopy(model.state_dict()) for model in models], torch.get_rng_state()
    form = wl.linearise(models, wl.Table(X, table.y))
    law = form.law(X)
    assert torch.equal(state, torch.get_rng_state())
    for model, weights in zip(models, before, strict=True):
        assert all(part.training and not part._forward_hooks for part in model.modules())
        assert all(each.grad is None or each.grad.any() for each in model.parameters())
        assert all(torch.equal(value, model.state_dict()[name]) for name, value in weights.items())
    stored = wl.TangentForm.from_arrays(form.to_arrays(), form.problem)
    for other in (stored, pickle.loads(pickle.dumps(form))):
        np.testing.assert_allclose(other.law(X).variance, law.variance, rtol=1e-3)
    # Behind the normalisation, a column's units mean nothing.
    scaled = fitted(normalised, X * [1, 1, 1000, 1], table.y, seeds=range(3))
    again = wl.linearise(scaled, wl.Table(X * [1, 1, 1000, 1], table.y)).law(X * [1, 1, 1000, 1])
    assert np.median(again.std / law.std) == pytest.approx(1, abs=0.1)
    half = [copy.deepcopy(model).bfloat16() for model in fitted(normalised, table.X + 3, table.y)]
    mean = wl.linearise(half, wl.Table(table.X + 3, table.y)).law(table.X + 3).mean
    np.testing.assert_allclose(mean, own_outputs(half, table.X + 3).mean(axis=0), atol=0.02)
    with torch.no_grad():
        models[1][-1].bias += 1
    with pytest.raises(ValueError, match="modules have changed"):
        form.law(X)


def test_a_train_override_is_undone_and_compiled_modules_are_not_compiled(table):
    class Freezing(nn.Sequential):
        def train(self, mode=True):
            self[0].requires_grad_(mode)
            return super().train(mode)

    models = fitted(lambda: Freezing(*plain(nn.SELU)), table.X, table.y)
    models[1].compile(backend=lambda *_: pytest.fail("It was compiled."))
    pickle.dumps(wl.linearise([torch.compile(models[0]), models[1]], table))
    assert all(model.training and model[0].weight.requires_grad for model in models)


def test_the_spread_of_one_output_does_not_follow_the_units_of_another(table):
    y = np.c_[table.y, table.X[:, 3] ** 2]
    models, laws = fitted(lambda: plain(outputs=2), table.X, y, seeds=range(3)), []
    for unit in (1, 1000):
        scaled = copy.deepcopy(models)
        for layer in (model[-1] for model in scaled):
            layer.weight.data[1] *= unit
            layer.bias.data[1] *= unit
        laws.append(wl.linearise(scaled, wl.Table(table.X, y * [1, unit])).law(FAR / 5))
    np.testing.assert_allclose(np.median(laws[1].std / laws[0].std, axis=0), [1, 1000], rtol=0.1)


def test_each_network_must_have_learnt_the_table_and_be_its_own(table):
    pair = fitted(plain, table.X, table.y)
    for models, data, message in [
        ([*pair, plain()], table, "Network 2 does not fit"),
        (pair, wl.Table(table.X, 16 * table.y + 35), "Network 0 does not fit"),
        (pair, wl.Table(table.X, table.y[::-1]), "a constant's is"),
        ([*pair, copy.deepcopy(pair[0])], table, "0 and 2 give the same"),
        ([*pair, plain(width=64)], table, "one architecture"),
        ([*pair, normalised()], table, "one architecture"),
        (pair, wl.Table(table.X[:, :3], table.y), "cannot be run on these rows"),
        ([plain(outputs=2), plain(outputs=2)], table, "2 outputs"),
        ([pair[0].state_dict()], table, "OrderedDict"),
    ]:
        with pytest.raises(ValueError, match=message):
            wl.linearise(models, data)
    with pytest.raises(ValueError, match="not the problem's"):
        wl.solve(wl.Problem(wl.MLP((32,), "tanh"), table, wl.Adam(0.02, 60, 200)), FAR, networks=pair)


@pytest.mark.filterwarnings("error")
def test_tensors_make_a_table(table):
    X, y = torch.tensor(table.X), torch.tensor(table.y)
    np.testing.assert_array_equal(wl.Table(X, y[:, None]).y, table.y)
    with pytest.raises(ValueError, match=r"X must be an array.*detach"):
        wl.Table(X.requires_grad_(), y)


def test_the_loss_is_worked_out(table):
    labels, shares = (table.y > 0) * 1.0, 1 / (1 + np.exp(-table.y))
    for build, y, loss, found in [
        (plain, labels, F.binary_cross_entropy_with_logits, "cross_entropy"),
        (lambda: plain().append(nn.Sigmoid()), labels, F.binary_cross_entropy, "cross_entropy"),
        (plain, labels, F.mse_loss, "squared"),
        (lambda: plain().append(nn.Sigmoid()), shares, F.mse_loss, "squared"),
        (
            lambda: plain(outputs=2).append(nn.Softmax(1)),
            labels.astype(int),
            F.cross_entropy,
            "cross_entropy",
        ),
    ]:
        form = wl.linearise(fitted(build, table.X, y, loss, steps=40), wl.Table(table.X, y))
        assert form.problem.loss == found
        assert isinstance(form.network, wl.TrainedMLP) == (y is not shares)


def test_class_weights_are_neither_refused_nor_read_as_counts(table):
    labels = np.digitize(table.y + np.random.default_rng(0).normal(size=200), [1.2, 2])
    weights = 200 / np.bincount(labels)
    models = fitted(
        lambda: plain(outputs=3),
        table.X,
        labels,
        nn.CrossEntropyLoss(torch.tensor(weights).float()),
        steps=15,
    )
    laws = [wl.linearise(models, wl.Table(table.X, labels, k * weights[labels])).law(FAR) for k in (1, 0.01)]
    np.testing.assert_allclose(laws[0].data_variance, laws[1].data_variance, rtol=1e-2)
    nearly = wl.linearise(models, wl.Table(table.X, labels, (weights * [1, 1.02, 1.02])[labels])).law(FAR)
    assert np.median(nearly.data_variance / laws[0].data_variance) == pytest.approx(1, abs=0.03)


def test_a_class_that_the_table_lacks_keeps_its_logit(table):
    labels = np.where(table.y > 0, 3, table.X[:, 3] > 0)
    models = fitted(lambda: plain(outputs=4).append(nn.LogSoftmax(1)), table.X, labels, F.nll_loss, steps=40)
    form = wl.linearise(models, wl.Table(table.X, labels))
    assert isinstance(form.network, wl.TrainedMLP) and list(form.problem.classes) == [0, 1, 2, 3]
    np.testing.assert_array_equal(form.law(FAR).labels, own_outputs(models, FAR).mean(axis=0).argmax(axis=1))


def test_a_broken_run_is_named_and_left_out(table):
    sound = fitted(plain, table.X, table.y, seeds=range(3), steps=200)
    with pytest.warns(UserWarning, match="Run 3 looks broken"):
        law = wl.linearise(sound + fitted(plain, table.X, table.y, seeds=[3], steps=8), table).law(FAR / 5)
    assert list(law.outlying_runs) == [3]
    np.testing.assert_allclose(law.variance, wl.linearise(sound, table).law(FAR / 5).variance)


def test_several_yes_or_no_targets_are_learnt_as_logits(table):
    y = (table.X[:, :3] > 0) * 1.0
    models = fitted(lambda: plain(outputs=3), table.X, y, F.binary_cross_entropy_with_logits)
    law = wl.stability(models, FAR, train=(table.X, y), outputs="values")
    np.testing.assert_allclose(law.mean, own_outputs(models, FAR).mean(axis=0), atol=1e-3)


def test_a_stored_form_takes_only_its_own_modules(table):
    forms = [
        wl.linearise(fitted(normalised, table.X, table.y, seeds=each), table) for each in ((0, 1), (2, 3))
    ]
    with pytest.raises(ValueError, match="not of this problem's networks"):
        wl.TangentForm.from_arrays(forms[0].to_arrays(), forms[1].problem)


def test_stored_weights_serve_for_modules_that_are_now_read_in_place(table):
    """Version 2 kept a plain copy of a module with dropout or batch normalisation."""
    models = fitted(lambda: plain(nn.Tanh), table.X, table.y)
    form = wl.linearise(models, table)
    dropping = [nn.Sequential(*model[:2], nn.Dropout(0.1), model[2]) for model in models]
    stored = wl.TangentForm.from_arrays(form.to_arrays(), wl.linearise(dropping, table).problem)
    np.testing.assert_allclose(stored.law(FAR).variance, form.law(FAR).variance, rtol=1e-3)
