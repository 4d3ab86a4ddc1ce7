"""The cases of `networks.py`, and real runs of them in PyTorch."""

import ast
import json
import pickle
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from common import uci_split
from sklearn import datasets

import widelimit as wl

REFERENCE = Path(__file__).parent / "reference" / "networks.json"
TRUTH_SEED, TRUTH_RUNS, QUERIES = 1000, 200, 200
BUNDLED = {
    "diabetes": datasets.load_diabetes,
    "cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}
ACTIVATIONS = {"relu": torch.nn.ReLU, "gelu": torch.nn.GELU, "tanh": torch.nn.Tanh, "silu": torch.nn.SiLU}
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("numpy", "scipy", "sklearn", "pandas", "matplotlib", "jax")


@dataclass
class Case:
    name: str
    problem: wl.Problem
    queries: np.ndarray
    cache: Path | None = None
    reference: dict | None = None

    @cached_property
    def truth(self):
        """`std`; with classes, also `flip_probability` and `churn`. By default from our own trainer."""
        if self.reference:
            return {key: np.array(value) for key, value in self.reference.items()}
        outputs = kept(self.cache, f"{self.name}-truth", lambda: trained_outputs(self.problem, self.queries))
        return summary(self.problem, outputs)


def kept(cache, name, make):
    """`make()`, or what it gave last time."""
    if cache is None:
        return make()
    if not (path := cache / f"{name}.pickle").exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def _reference_table(folder, name):
    """Training inputs and targets, and test inputs."""
    if name not in BUNDLED:
        return uci_split(folder, name, standardise=True)[:3]
    X, y = BUNDLED[name](return_X_y=True)
    train = np.arange(len(y)) % 5 > 0
    X = X / 16 if name == "digits" else (X - X[train].mean(axis=0)) / X[train].std(axis=0)
    return X[train], _standardised(y[train]) if name == "diabetes" else y[train], X[~train]


def reference_cases(options):
    """Those on which the method was chosen, though with other seeds than these."""
    for case in json.loads(REFERENCE.read_text())["cases"]:
        X, y, x = _reference_table(options.data, case["table"])
        kind = {"adamw": wl.Adam, "momentum": wl.Momentum}[case["optimiser"]]
        settings = ("learning_rate", "epochs", "batch_size", "weight_decay", "schedule")
        network, training = wl.MLP(case["hidden"], case["activation"]), kind(*(case[key] for key in settings))
        problem = wl.Problem(network, wl.Table(X, y), training, case["loss"])
        yield Case(case["name"], problem, x[: len(case["truth"]["std"])], reference=case["truth"])


def few_mode_cases(options):
    """A few modes carry the spread: the columns keep their own units, or a rare class is weighted."""
    for name, training in [
        ("concrete", wl.Adam(1e-3, 100, 32)),
        ("power-plant", wl.Adam(1e-3, 100, 32)),
        ("energy", wl.Adam(1e-2, 100, 32, schedule="cosine")),
        ("yacht", wl.Adam(1e-2, 100, 32)),
    ]:
        X, y, x, _ = uci_split(options.data, name)
        problem = wl.Problem(wl.MLP((64,)), wl.Table(X[:400], y[:400]), training)
        yield Case(f"{name}, unscaled", problem, x[:100], options.cache)

    rng = np.random.default_rng(11)
    X = rng.normal(size=(500, 6))
    y = (np.tanh(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.normal(size=500))[100:]
    raw = X * [10, 3, 1, 20, 1, 5] + [50, 0, 0, 100, 0, 0]
    problem = wl.Problem(wl.MLP((64,)), wl.Table(raw[100:], 20 + 8 * y), wl.Adam(3e-3, 25, 32))
    yield Case("offset columns", problem, raw[:100], options.cache)
    weighted = wl.Table(X[100:], y > 1.2, 0.25 + 3.5 * (y > 1.2))
    problem = wl.Problem(wl.MLP((64,)), weighted, wl.Adam(3e-3, 25, 32), "cross_entropy")
    yield Case("weighted classes", problem, X[:100], options.cache)


def docstring_lines():
    """The first lines of six packages' docstrings, and their packages."""
    rng, texts, labels = np.random.default_rng(0), [], []
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
        files = [files[k] for k in rng.permutation(len(files)) if "test" not in files[k].name][:150]
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
        found = (ast.get_docstring(node) for node in nodes if isinstance(node, ast.FunctionDef))
        lines = sorted({text.split("\n")[0] for text in found if text})
        texts += [lines[k] for k in rng.permutation(len(lines))[:300]]
        labels += [label] * (len(texts) - len(labels))
    return texts, labels


def docstring_embeddings():
    from transformers import AutoModel, AutoTokenizer

    texts, labels = docstring_lines()
    tokenizer, model, parts = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER), []
    for start in range(0, len(texts), 100):
        tokens = tokenizer(texts[start : start + 100], padding=True, truncation=True, max_length=20)
        tokens = tokens.convert_to_tensors("pt")
        with torch.no_grad():
            mask = tokens["attention_mask"][:, :, None]
            parts.append(((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)).numpy())
    return np.vstack(parts).astype(float), np.array(labels)


def _standardised(array):
    return (array - array.mean(axis=0)) / array.std(axis=0)


def _held_out_problems(options):
    rng = np.random.default_rng(7)
    X, y, *_ = uci_split(options.data, "protein", standardise=True)
    rows = rng.permutation(len(y))[:2200]
    training = wl.Adam(2e-3, 40, 64, 0.01, "cosine")
    yield "three hidden layers", X[rows], y[rows], wl.MLP((96, 64, 64)), training, "squared"

    angles = rng.uniform(-1.2, 1.2, size=(1700, 6))
    tip = np.exp(1j * angles.cumsum(axis=1)).sum(axis=1)
    reach = _standardised(np.abs(tip - 3) + 0.2 * rng.normal(size=len(tip)))
    yield "constant rate", angles, reach, wl.MLP((96,), "tanh"), wl.Adam(5e-3, 50, 32), "squared"

    X, labels = datasets.make_gaussian_quantiles(n_samples=1200, n_features=7, n_classes=4, random_state=7)
    labels = np.where(rng.random(len(X)) < 0.25, rng.integers(4, size=len(X)), labels)
    training = wl.Momentum(0.03, 60, 32, 1e-4, "cosine")
    yield "noisy classes", X, labels, wl.MLP((100,)), training, "cross_entropy"

    if re.search(options.only, name := "head on embeddings"):  # No other case needs `transformers`.
        X, labels = kept(options.cache, "embeddings", docstring_embeddings)
        yield name, X, labels, wl.MLP((128,)), wl.Adam(1e-3, 15, 32, 0.01), "cross_entropy"

    targets = np.column_stack([tip.real, tip.imag, np.angle(tip)]) + 0.1 * rng.normal(size=(len(tip), 3))
    training = wl.Adam(3e-3, 80, 32, 0.05, "cosine")
    yield (
        "three targets",
        angles[:800],
        _standardised(targets)[:800],
        wl.MLP((64, 48), "silu"),
        training,
        "squared",
    )


def summary(problem, outputs):
    """The truth that the `outputs` of many runs give."""
    truth = {"std": outputs.std(axis=0, ddof=1)}
    if problem.classifies:
        labels = outputs.argmax(axis=2) if outputs.ndim > 2 else outputs > 0
        shares = np.mean(labels[:, :, None] == np.arange(len(problem.classes)), axis=0)
        pairs = len(outputs) / (len(outputs) - 1)
        truth |= {
            "flip_probability": 1 - shares.max(axis=1),
            "churn": pairs * np.mean(1 - (shares**2).sum(1)),
        }
    return truth


def trained_outputs(problem, x, runs=TRUTH_RUNS):
    outputs = np.array([wl.train(problem, seed=TRUTH_SEED, member=k).predict(x) for k in range(runs)])
    return problem.criterion.centred(outputs, axis=2)


def held_out_cases(options):
    """Nothing was chosen on these. Their truth is from our trainer, which has PyTorch's law."""
    for name, X, y, network, training, loss in _held_out_problems(options):
        test, train = np.split(np.random.default_rng(0).permutation(len(X)), [QUERIES])
        problem = wl.Problem(network, wl.Table(X[train], y[train]), training, loss)
        yield Case(name, problem, X[test], options.cache)


def _module(problem, seed):
    torch.manual_seed(seed)
    layers = []
    for inputs, outputs in problem.network.shapes(problem.data.dim):
        layers += [torch.nn.Linear(inputs, outputs), ACTIVATIONS[problem.network.activation]()]
    return torch.nn.Sequential(*layers[:-1])


def _train(problem, forward, parameters, runs):
    """The loop that a user would write. Several `runs` each have their own rows, and their losses add up."""
    X, y = (torch.tensor(array, dtype=torch.float32) for array in (problem.data.X, problem.data.y))
    recipe, loss = problem.training, torch.nn.functional.mse_loss
    if problem.classifies and problem.outputs > 1:
        loss, y = torch.nn.functional.cross_entropy, y.long()
    elif problem.classifies:
        loss = torch.nn.functional.binary_cross_entropy_with_logits
    settings = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
    if isinstance(recipe, wl.Adam):
        optimiser = torch.optim.AdamW(parameters, **settings)
    else:
        optimiser = torch.optim.SGD(parameters, momentum=0.9, **settings)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, problem.schedule.steps)
    for _ in range(recipe.epochs):
        orders = torch.stack([torch.randperm(len(X)) for _ in range(runs)])
        for batch in (each.flatten() for each in orders.split(recipe.batch_size, dim=1)):
            optimiser.zero_grad()
            mean = loss(forward(X[batch]).squeeze(1), y[batch])
            (mean if runs == 1 else runs * mean).backward()
            optimiser.step()
            if recipe.schedule == "cosine":
                schedule.step()


def pytorch_run(problem, seed=0):
    model = _module(problem, seed)
    _train(problem, model, model.parameters(), 1)
    return model.eval()


def pytorch_runs(problem, runs):
    """Independent runs, stacked by `torch.func` to save time."""
    models = [_module(problem, seed) for seed in range(runs)]
    stacked, _ = torch.func.stack_module_state(models)
    each = torch.vmap(lambda weights, x: torch.func.functional_call(models[0], weights, x))
    _train(problem, lambda x: each(stacked, x.unflatten(0, (runs, -1))).flatten(0, 1), stacked.values(), runs)
    for index, model in enumerate(models):
        model.load_state_dict({name: weights[index] for name, weights in stacked.items()})
    return [model.eval() for model in models]


def pytorch_trials(options, case):
    """Three real networks for each of five trials."""
    runs = kept(options.cache, f"{case.name}-pytorch", lambda: pytorch_runs(case.problem, 15))
    return [runs[start : start + 3] for start in range(0, 15, 3)]
