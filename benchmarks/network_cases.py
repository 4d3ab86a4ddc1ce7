"""The cases of `networks.py`, and real runs of them in PyTorch."""

import ast
import json
import pickle
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from common import uci_split
from sklearn import datasets

import widelimit as wl

TRUTH_SEED, TRUTH_RUNS, QUERIES = 1000, 200, 200
ACTIVATIONS = {"relu": torch.nn.ReLU, "gelu": torch.nn.GELU, "tanh": torch.nn.Tanh, "silu": torch.nn.SiLU}
PACKAGES = ("numpy", "scipy", "sklearn", "pandas", "matplotlib", "jax")


@dataclass
class Case:
    name: str
    problem: wl.Problem
    queries: np.ndarray
    truth: dict  # `std`; with classes, also `flip_probability` and `churn`.


def kept(cache, name, make):
    """`make()`, or what it gave last time."""
    if cache is None:
        return make()
    if not (path := cache / f"{name}.pickle").exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def reference_cases(options):
    """Those on which the method was chosen, though with other seeds than these."""
    for name, recipe in json.loads((options.reference / "recipes.json").read_text()).items():
        arrays = dict(np.load(options.reference / f"{name}.npz"))
        kind = {"adamw": wl.Adam, "momentum": wl.Momentum}[recipe["optimiser"]]
        settings = ("learning_rate", "epochs", "batch_size", "weight_decay", "schedule")
        network = wl.MLP(recipe["hidden"], recipe["activation"])
        table, training = wl.Table(arrays["X"], arrays["y"]), kind(*(recipe[key] for key in settings))
        yield Case(name, wl.Problem(network, table, training, recipe["loss"]), arrays["queries"], arrays)


def docstring_embeddings():
    """The first sentences of six packages' docstrings, embedded by all-MiniLM-L6-v2, and their packages."""
    from transformers import AutoModel, AutoTokenizer

    rng, texts, labels = np.random.default_rng(0), [], []
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(find_spec(package).origin).parent.rglob("*.py"))
        files = [files[k] for k in rng.permutation(len(files)) if "test" not in files[k].name][:150]
        nodes = (node for file in files for node in ast.walk(ast.parse(file.read_text())))
        found = (ast.get_docstring(node) for node in nodes if isinstance(node, ast.FunctionDef))
        lines = sorted({text.split("\n")[0] for text in found if text})
        texts += [lines[k] for k in rng.permutation(len(lines))[:300]]
        labels += [label] * (len(texts) - len(labels))
    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer, model, parts = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name), []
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

    X, labels = kept(options.cache, "embeddings", docstring_embeddings)
    yield "head on embeddings", X, labels, wl.MLP((128,)), wl.Adam(1e-3, 15, 32, 0.01), "cross_entropy"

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
        case = Case(name, wl.Problem(network, wl.Table(X[train], y[train]), training, loss), X[test], {})
        outputs = kept(options.cache, f"{name}-truth", lambda c=case: trained_outputs(c.problem, c.queries))
        yield replace(case, truth=summary(case.problem, outputs))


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
