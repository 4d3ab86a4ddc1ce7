"""What the survey times: one job per public function and command, on tables that nothing was tuned to.

A job takes its sizes and a `variant`, does its set-up, and returns the call to time. Variant 1 has another
seed and step size, and slightly other numbers of rows and queries.
"""

import io
import os
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import NamedTuple

import numpy as np


class Size(NamedTuple):
    rows: int = 420
    queries: int = 200
    inputs: int = 3
    width: int = 96
    steps: int = 4000
    classes: int = 3


JOBS = {}
SGD_AXES = "rows", "queries", "inputs", "width", "steps"
PENALTIES = {"amplitude_decay": 0.003, "hidden_decay": 0.003}


def job(name, *axes, **usual):
    """Register a job with the sizes that matter to it, and those of its usual sizes that differ."""

    def register(function):
        JOBS[name] = function, axes, Size(**usual)
        return function

    return register


def arrays(size, variant):
    rng = np.random.default_rng(variant)
    x, queries = (rng.normal(size=(count + 3 * variant, size.inputs)) for count in (size.rows, size.queries))
    x, queries = x / np.sqrt(size.inputs / 3), queries / np.sqrt(size.inputs / 3)
    return (
        x,
        np.sin(x.sum(axis=1)) + 0.5 * np.tanh(x[:, 0] * x[:, -1]) + 0.2 * rng.normal(size=len(x)),
        queries,
    )


def problem(wl, size, variant, *, amplitude=True):
    x, y, queries = arrays(size, variant)
    network = wl.Network(size.width, wl.Dense(amplitude=amplitude))
    return wl.Problem(network, wl.Table(x, y), wl.SGD(0.05 - 0.005 * variant, size.steps, 16, 1e-3)), queries


@job("`train`", "rows", "inputs", "width", "steps")
def train(wl, size, variant):
    task, _ = problem(wl, size, variant)
    return lambda: wl.train(task, seed=variant)


@job("`TrainedNetwork.predict`", "queries", "inputs", "width", queries=50_000, steps=10)
def predict(wl, size, variant):
    task, queries = problem(wl, size, variant)
    network = wl.train(task)
    return lambda: network.predict(queries)


@job("`ensemble` of 16", *SGD_AXES)
def ensemble(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.ensemble(task, queries, members=16, seed=variant)


def labelled(size, variant):
    x, _, queries = arrays(size, variant)
    directions = np.random.default_rng(7).normal(size=(size.inputs, size.classes))
    labels = (
        np.sin(x @ directions) + 0.2 * np.random.default_rng(variant).gumbel(size=(len(x), size.classes))
    ).argmax(axis=1)
    labels[: size.classes] = np.arange(size.classes)
    return x, labels, queries


def classification(wl, size, variant):
    x, labels, queries = labelled(size, variant)
    training = wl.Adam(0.003 - 0.001 * variant, max(size.steps * 32 // len(x), 1), 32, 0.01, "cosine")
    return wl.Problem(wl.MLP((size.width,)), wl.Table(x, labels), training, loss="cross_entropy"), queries


@job("`ensemble` of 16 MLPs", *Size._fields, steps=1000)
def ensemble_of_mlps(wl, size, variant):
    task, queries = classification(wl, size, variant)
    return lambda: wl.ensemble(task, queries, members=16, seed=variant).churn


@job("`solve`, MLP", *Size._fields, steps=1000)
def solve_mlp(wl, size, variant):
    task, queries = classification(wl, size, variant)
    return lambda: wl.solve(task, queries, seed=variant).std


def three_networks(wl, size, variant):
    task, queries = classification(wl, size, variant)
    return [wl.train(task, seed=variant, member=member) for member in range(3)], task.data, queries


@job("`linearise` of 3 MLPs, and `law`", "rows", "queries", "inputs", "width", "classes", steps=1000)
def linearise_mlps(wl, size, variant):
    networks, table, queries = three_networks(wl, size, variant)
    return lambda: wl.linearise(networks, table).law(queries).std


@job("`churn`, `spread` and `plot_stability`", "queries", "classes", steps=1000)
def answers(wl, size, variant):
    networks, table, queries = three_networks(wl, size, variant)
    law = wl.linearise(networks, table).law(queries)

    def call():
        fresh = replace(law)  # A law remembers its answers.
        return fresh.churn, fresh.spread("accuracy", fresh.labels), wl.plot_stability(fresh)

    return call


@job("`solve`, default", *SGD_AXES, steps=400)
def planned(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.solve(task, queries, seed=variant)


@job("`solve`, runs", *SGD_AXES, steps=400)
def runs(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.solve(task, queries, seed=variant, method="runs", rtol=0.2)


@job("`flow`", "rows", "inputs", "steps", rows=100, steps=100)
def flow(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.flow(task, seed=variant).predict(queries)


@job("`solve`, adjoint", *SGD_AXES, rows=100, queries=30, steps=10)
def adjoint(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.solve(task, queries, seed=variant, method="adjoint")


@job("`solve`, 5 times, and `sample`", "queries", queries=10)
def history(wl, size, variant):
    x, times = np.linspace(-1, 1, size.queries + variant), np.linspace(1000, 6000, 5)
    return lambda: wl.solve(wl.paper_problem(), x, times=times, seed=variant).sample(100)


@job("`covariance` and `influence`, tangent", "rows", "queries")
def on_demand(wl, size, variant):
    details = wl.solve(*problem(wl, size, variant), seed=variant, method="tangent").details
    return lambda: (details.covariance(), details.influence())


@job("`plot_variance`, saved", "queries")
def plot(wl, size, variant):
    x = np.linspace(-1, 1, size.queries + variant)
    law = wl.solve(wl.paper_problem(), x)
    return lambda: wl.plot_variance(x, law).savefig("figure.png")


@job("`solve`, tangent", *SGD_AXES)
def tangent(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.solve(task, queries, seed=variant, method="tangent").data_variance


@job("`solve`, grid", "rows", "queries", "steps", rows=25, queries=9, inputs=1, steps=6)
def grid(wl, size, variant):
    task, queries = problem(wl, size, variant, amplitude=False)
    return lambda: wl.solve(task, queries, seed=variant, method="grid")


@job("`backward` and `at`", "rows", "queries", "steps", rows=25, queries=9, inputs=1, steps=100)
def backward(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.backward(task, queries, seed=variant).at(0, np.ones((100, 3)))


@job("`forward`", "queries", "steps", rows=25, queries=9, inputs=1, steps=100)
def forward(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.forward(task, queries, [task.training.duration], paths=64, seed=variant)


@job("`linearise` and `variances`", "rows", "queries", "inputs", "width")
def linearise(wl, size, variant):
    task, queries = problem(wl, size, variant)
    network = wl.train(task)
    return lambda: wl.linearise(network, task.data, task.training).variances(queries)


@job("`gibbs`, one input", "rows", "queries", inputs=1)
def lattice(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.gibbs(task.data, temperature=0.003, **PENALTIES).predict(queries)


@job("`gibbs`, three inputs", "rows", "inputs", rows=100)
def swarms(wl, size, variant):
    task, queries = problem(wl, size, variant)
    return lambda: wl.gibbs(task.data, temperature=0.003, seed=variant, **PENALTIES).predict(queries)


@job("`langevin`", *SGD_AXES, steps=2000)
def langevin(wl, size, variant):
    task, queries = problem(wl, size, variant)
    settings = {
        "width": size.width,
        "steps": size.steps,
        "step_size": task.training.step_size,
        "seed": variant,
    }
    return lambda: wl.langevin(task.data, queries, temperature=0.003, **settings, **PENALTIES)


@job("`stationary` and `certify`", "rows", "inputs", "width", width=24)
def stationary(wl, size, variant):
    table = problem(wl, size, variant)[0].data
    return lambda: wl.certify(
        wl.stationary(table, width=size.width, seed=variant, **PENALTIES), table, **PENALTIES
    )


@job("`gradient_flow`", "rows", "inputs", "width", rows=100, width=12)
def gradient_flow(wl, size, variant):
    table = problem(wl, size, variant)[0].data
    return lambda: wl.gradient_flow(table, width=size.width, seed=variant, **PENALTIES)


@job("`frozen_flow`", "rows", "inputs", "width", steps=0)
def frozen_flow(wl, size, variant):
    task, _ = problem(wl, size, variant)
    network = wl.train(task)
    return lambda: wl.frozen_flow(network, task.data, amplitude_decay=0.003).amplitudes(10.0)


@job("`MeanFieldRegressor.fit`", "rows", "inputs", "width")
def fit(wl, size, variant):
    x, y, _ = arrays(size, variant)
    return lambda: wl.MeanFieldRegressor(width=size.width, random_state=variant).fit(x, y)


@job("`MeanFieldClassifier.fit`", "rows", "inputs", "classes")
def fit_classifier(wl, size, variant):
    x, labels, _ = labelled(size, variant)
    return lambda: wl.MeanFieldClassifier(random_state=variant).fit(x, labels)


@job("`MeanFieldClassifier.explain` and `predict_set`", "queries", "classes", queries=10_000)
def explain_classes(wl, size, variant):
    x, labels, queries = labelled(size, variant)
    model = wl.MeanFieldClassifier(random_state=variant).fit(x, labels)
    return lambda: (model.explain(queries), model.predict_set(queries))


@job("`predict_quantiles` and `attributions`", "queries", "inputs", queries=2000)
def attributions(wl, size, variant):
    x, y, queries = arrays(size, variant)
    model = wl.MeanFieldRegressor(random_state=variant).fit(x, y)
    return lambda: (model.predict_quantiles(queries, [0.1, 0.5, 0.9]), model.attributions(queries))


@job("`AdaptiveKernelRegressor.fit`", "rows", "inputs", "width", width=32)
def fit_kernel(wl, size, variant):
    x, y, _ = arrays(size, variant)
    return lambda: wl.AdaptiveKernelRegressor(width=size.width, random_state=variant).fit(x, y)


@job("`MeanFieldRegressor.explain`", "rows", "queries", queries=10_000)
def explain(wl, size, variant):
    x, y, queries = arrays(size, variant)
    model = wl.MeanFieldRegressor(random_state=variant).fit(x, y)
    return lambda: model.explain(queries)


@job("`save` and `load`", "rows")
def store(wl, size, variant):
    model = wl.MeanFieldRegressor(random_state=variant).fit(*arrays(size, variant)[:2])
    return lambda: (model.save("model"), wl.load("model"))


def saved_runs(size, variant):
    """Six runs' logits, and the true labels."""
    rng = np.random.default_rng(variant)
    mean = 2 * rng.normal(size=(size.queries + variant, size.classes))
    return mean + 0.4 * rng.normal(size=(6, *mean.shape)), (mean + rng.normal(size=mean.shape)).argmax(axis=1)


@job("`stability`, printed", "queries", "classes", queries=2000)
def stability(wl, size, variant):
    runs, _ = saved_runs(size, variant)
    return lambda: str(wl.stability(runs[:3], outputs="logits"))


@job("`compare`, printed", "queries", "classes", queries=10_000)
def compare(wl, size, variant):
    runs, y = saved_runs(size, variant)
    return lambda: str(wl.compare(runs[:3], runs[3:], y, metric="auc", outputs="logits"))


@job("`changes` and `by_slice`", "queries", "classes", queries=2000)
def changes(wl, size, variant):
    runs, y = saved_runs(size, variant)
    law = wl.stability(runs[:3], outputs="logits")
    return lambda: (wl.changes(law, runs[3], y), law.by_slice(y, "accuracy", y))


def command(*words):
    from widelimit.cli import main

    with open(os.devnull, "w") as out, redirect_stdout(out), redirect_stderr(io.StringIO()) as remarks:
        if main(words):
            raise ValueError(remarks.getvalue())


def fitting(size, variant):
    x, y, queries = arrays(size, variant)
    header = ",".join([*(f"x{column}" for column in range(size.inputs)), "y"])
    for name, table in (("train.csv", np.c_[x, y]), ("rows.csv", np.c_[queries, queries[:, 0]])):
        np.savetxt(name, table, "%.5f", ",", header=header, comments="")
    return lambda: command("fit", "train.csv", "--target", "y", "--output", "model", "--seed", str(variant))


def using_a_model(*words):
    def set_up(wl, size, variant):
        fitting(size, variant)()
        return lambda: command(words[0], "model", "rows.csv", *words[1:])

    return set_up


job("`widelimit example`")(lambda wl, size, variant: lambda: command("example", tempfile.mkdtemp(dir=".")))
job("`widelimit fit`", "rows")(lambda wl, size, variant: fitting(size, variant))
job("`widelimit predict`", "queries", queries=10_000)(using_a_model("predict"))
job("`widelimit evaluate`", "queries", queries=10_000)(using_a_model("evaluate"))
job("`widelimit explain`", "queries", queries=10_000)(using_a_model("explain", "--row", "9000"))


def on_saved_runs(line):
    def set_up(wl, size, variant):
        runs, y = saved_runs(size, variant)
        for name, table in (*zip("abcdef", runs, strict=True), ("y", y[:, None])):
            header = "label" if name == "y" else ",".join(f"logit_{k}" for k in range(size.classes))
            np.savetxt(f"{name}.csv", table, "%.5g", ",", header=header, comments="")
        return lambda: command(*line.split(), "--outputs", "logits")

    return set_up


for line in (
    "stability a.csv b.csv c.csv",
    "compare --a a.csv b.csv c.csv --b d.csv e.csv f.csv --truth y.csv",
    "changes --runs a.csv b.csv c.csv --new d.csv",
):
    job(f"`widelimit {line.split()[0]}`", "queries", queries=10_000)(on_saved_runs(line))
job("`widelimit demo`")(lambda wl, size, variant: lambda: command("demo", "--seed", str(variant)))
