import copy
import pickle

import numpy as np
import pytest

import widelimit as wl
from widelimit.interop.networks import read_networks, runs_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
copy_module = pytest.importorskip("widelimit.interop.pytorch").copy_module

FAR = 5 * np.random.default_rng(1).normal(size=(50, 4))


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


def plain(activation=nn.ReLU, width=128, outputs=1):
    return nn.Sequential(nn.Linear(4, width), activation(), nn.Linear(width, outputs))


def own_outputs(model, x):
    with torch.no_grad():
        return copy.deepcopy(model).eval()(torch.tensor(x, dtype=torch.float32)).squeeze(-1).numpy()


class Written(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.a, self.b, self.c, self._forward = nn.Linear(4, 8), nn.Linear(8, 8), nn.Linear(8, 1), forward

    def forward(self, x):
        return self._forward(self, x)


def normalised():
    layers = nn.BatchNorm1d(4), nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(inplace=True), nn.Dropout(0.1)
    return nn.Sequential(
        *layers, nn.BatchNorm1d(32), nn.Linear(32, 8, bias=False), nn.Tanh(), nn.Linear(8, 1)
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: plain(nn.GELU),
        lambda: plain(lambda: nn.GELU("tanh")),
        lambda: plain(lambda: nn.LeakyReLU(0.3)),
        lambda: plain(lambda: nn.Softplus(3)),
        lambda: plain(lambda: nn.ELU(0.5)),
        lambda: plain(nn.ReLU6),
        lambda: plain(nn.SiLU, outputs=3),
        lambda: Written(lambda m, x: m.c(torch.tanh(m.b(F.relu(m.a(x.view(x.size(0), -1))))))[:, 0]),
        lambda: Written(lambda m, x: 3 - 2 * m.c(m.b(((x - 1) / 4 @ m.a.weight.T + m.a.bias).sigmoid()))),
    ],
)
def test_our_copy_gives_the_modules_outputs_far_from_the_rows(build, table):
    model = build()
    ours = copy_module(model, table.X[:20])
    outputs = ours.network.predict(ours.transform(FAR) if ours.transform else FAR)
    np.testing.assert_allclose(outputs, own_outputs(model, FAR), atol=2e-5)


def test_normalisation_is_folded_in_and_the_modules_are_left_as_they_were(table, fitted):
    X = table.X * [1, 100, 0.1, 5] + 20
    models = fitted(normalised, X, table.y, steps=40) + fitted(normalised, X, table.y, seeds=[2], steps=45)
    before = [copy.deepcopy(model.state_dict()) for model in models]
    users = pickle.loads(pickle.dumps(read_networks(models, wl.Table(X, table.y))))
    assert users.departure
    for model, network, state in zip(models, users.networks, before, strict=True):
        assert all(part.training for part in model.modules())
        assert all(torch.equal(value, model.state_dict()[name]) for name, value in state.items())
        np.testing.assert_allclose(network.predict(users.rows("x", X)), own_outputs(model, X), atol=2e-3)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (plain(lambda: nn.LayerNorm(128)), "calls layer_norm"),
        (plain(nn.PReLU), "calls prelu"),
        (Written(lambda m, x: m.c((h := F.relu(m.a(x))) + m.b(h))), "skip connection"),
        (Written(lambda m, x: m.c(F.dropout(F.relu(m.a(x))))), "dropout stays on"),
        (Written(lambda m, x: m.c(1 / F.relu(m.a(x)))), "Network 0 cannot be used"),
        (Written(lambda m, x: m.c(F.relu(m.a(x[:, [1, 0, 2, 3]])))), "our copy of it is off"),
        (nn.Sequential(plain(), nn.Softplus()), "ends in the activation softplus"),
        (nn.Linear(4, 1), "no hidden layer"),
        (nn.Sequential(nn.Linear(5, 3), nn.ReLU(), nn.Linear(3, 1)), "rows of 4 inputs"),
        (plain().state_dict(), "got OrderedDict"),
    ],
)
def test_what_we_cannot_read_is_named(model, message, table):
    with pytest.raises(ValueError, match=message):
        read_networks([model], table)


@pytest.fixture(scope="module")
def pair(table, fitted):
    return fitted(plain, table.X, table.y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, [3, 1, 2, 0]], y), "columns 0 and 3 of X swapped"),
        (lambda X, y: (X[:, [0, 1, 3, 2]], y), "columns 2 and 3 of X swapped"),
        (lambda X, y: (X, 16 * y + 35), "Scale y as it was"),
        (lambda X, y: (X, 2 * y), "Scale y as it was"),
        (lambda X, y: (X, y + 0.7), "Scale y as it was"),
        (lambda X, y: (30 * X + 100, y), "scaled alike"),
        (lambda X, y: (X, y[::-1]), "a constant's is"),
    ],
)
def test_networks_that_do_not_fit_the_table_are_refused(change, message, table, pair):
    assert read_networks(pair, table).problem.loss == "squared"
    for training in (None, wl.Adam(0.02, 120, 200)):
        with pytest.raises(ValueError, match=message):
            read_networks(pair, wl.Table(*change(table.X, table.y)), training)


@pytest.mark.filterwarnings("error")
def test_tensors_make_a_table(table):
    X, y = torch.tensor(table.X), torch.tensor(table.y)
    np.testing.assert_array_equal(wl.Table(X, y[:, None]).y, table.y)
    with pytest.raises(ValueError, match=r"X must be an array.*detach"):
        wl.Table(X.requires_grad_(), y)


def test_weights_with_the_wrong_activation_are_refused(table, pair):
    networks = [wl.TrainedMLP(network.layers, "tanh") for network in read_networks(pair, table).networks]
    with pytest.raises(ValueError, match="relu"):
        read_networks(networks, table)
    with pytest.raises(ValueError, match=r"architecture is .*relu.* the problem's is .*tanh"):
        runs_of(wl.Problem(wl.MLP((128,), "tanh"), table, wl.Adam(0.02, 120, 200)), pair)


def test_only_retrainings_of_one_architecture_are_taken(table, pair, fitted):
    for other, message in [
        (copy.deepcopy(pair[0]), "0 and 2 are copies"),
        (*fitted(plain, table.X, table.y, seeds=[1], steps=100), "1 and 2 have nearly the same weights"),
        (plain(width=64), "one architecture"),
        (plain(nn.Tanh), "one architecture"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_networks([*pair, other], table)


def test_the_loss_is_worked_out_and_a_wrong_one_refused(table, fitted):
    labels = (table.y > 0) * 1.0
    data = wl.Table(table.X, labels)
    logits = fitted(plain, table.X, labels, F.binary_cross_entropy_with_logits, steps=40)
    numbers = fitted(plain, table.X, labels, steps=40)
    shares = fitted(lambda: plain().append(nn.Sigmoid()), table.X, labels, F.binary_cross_entropy, steps=40)
    for models, right, wrong in [
        (logits, "cross_entropy", "squared"),
        (shares, "cross_entropy", "squared"),
        (numbers, "squared", "cross_entropy"),
    ]:
        assert read_networks(models, data).problem.loss == right
        with pytest.raises(ValueError, match=f"loss='{right}'"):
            read_networks(models, data, loss=wrong)


def test_classifiers_are_refused_for_other_rows_but_not_for_class_weights(table, fitted):
    labels = np.digitize(table.y + np.random.default_rng(0).normal(size=200), [1.2, 2])
    loss = nn.CrossEntropyLoss(torch.tensor(200 / np.bincount(labels)).float())
    models = fitted(lambda: plain(outputs=3), table.X, labels, loss, steps=15)
    assert read_networks(models, wl.Table(table.X, labels)).problem.classifies
    for X, y in [(table.X, labels[::-1]), (30 * table.X + 100, labels)]:
        with pytest.raises(ValueError, match="do not fit"):
            read_networks(models, wl.Table(X, y))


def test_a_class_that_the_table_lacks_keeps_its_logit(table, fitted):
    labels = np.where(table.y > 0, 3, table.X[:, 3] > 0)
    models = fitted(lambda: plain(outputs=4).append(nn.LogSoftmax(1)), table.X, labels, F.nll_loss, steps=40)
    problem = read_networks(models, wl.Table(table.X, labels)).problem
    assert (problem.outputs, list(problem.classes)) == (4, [0, 1, 2, 3])
    np.testing.assert_array_equal(problem.data.y, labels)
