"""The law of ordinary networks, against real PyTorch seeds, plain ensembles and a kernel baseline.

python benchmarks/networks.py --data DIR [--cache DIR] [--only PATTERN] [PART ...]
"""

import argparse
import multiprocessing
import re
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from ablation import Trial, covered, print_ablation, std_error
from common import cpu_seconds, print_table
from network_cases import (
    TRUTH_SEED,
    few_mode_cases,
    held_out_cases,
    kept,
    pytorch_run,
    pytorch_trials,
    reference_cases,
)
from scipy.linalg import cholesky, solve_triangular
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor

import widelimit as wl
from widelimit.estimate import blend, fit
from widelimit.fluctuation.tangent import calibration, form, probed
from widelimit.fluctuation.tangent.effort import usual_rank

BASELINE_RIDGE, BASELINE_ROWS, BASELINE_PROBES = 0.01, 1000, 256
TRIPLES = 40
RETRAINED = ("concrete", "concrete-short", "diabetes-constant-rate", "cancer-binary", "digits")


def chosen(options, *makers):
    return (case for case in chain(*(make(options) for make in makers)) if re.search(options.only, case.name))


def plain_std(case, models, x):
    with torch.no_grad():
        outputs = np.array(
            [model(torch.tensor(x, dtype=torch.float32)).squeeze(1).numpy() for model in models]
        )
    return case.problem.criterion.centred(outputs, axis=2).std(axis=0, ddof=1)


def _kernels(model, x):
    """J·Jᵀ for each output: a sum over layers of products of their inputs and of their backward signals."""
    signal, inputs, outputs = torch.tensor(x, dtype=torch.float32), [], []
    for layer in model:
        before, signal = signal, layer(signal)
        if isinstance(layer, torch.nn.Linear):
            inputs.append((before @ before.T + 1).detach())
            outputs.append(signal)
    chances = (signal.softmax(1) if signal.shape[1] > 1 else signal.sigmoid()).detach().numpy()
    for output, chance in zip(signal.T, chances.T, strict=True):
        signals = torch.autograd.grad(output.sum(), outputs, retain_graph=True)
        yield sum(a * (d @ d.T) for a, d in zip(inputs, signals, strict=True)).numpy(), chance


def baseline_std(case, models):
    """The posterior of a Gaussian process with one network's kernel, scaled to all three between rows."""
    X = np.random.default_rng(0).permutation(case.problem.data.X)[:BASELINE_ROWS]
    distances = np.sum(X**2, axis=1) - 2 * X[:BASELINE_PROBES] @ X.T
    probes = (X[:BASELINE_PROBES] + X[np.argsort(distances, axis=1)[:, 1]]) / 2
    variances, rows = [], len(X)
    for K, chance in _kernels(models[0], np.vstack([X, probes, case.queries])):
        if case.problem.classifies:  # Each row counts by the loss's curvature there.
            roots = np.r_[np.sqrt(chance * (1 - chance))[:rows], np.ones(len(K) - rows, np.float32)]
            K = K * roots * roots[:, None]
        ridge = BASELINE_RIDGE * np.diagonal(K)[:rows].mean() * np.eye(rows, dtype=np.float32)
        cross = solve_triangular(cholesky(K[:rows, :rows] + ridge, lower=True), K[:rows, rows:], lower=True)
        variances.append(np.diagonal(K)[rows:] - np.sum(cross**2, axis=0))
    at_probes, at_queries = np.split(np.sqrt(np.transpose(variances).squeeze()), [len(probes)])
    # The standard deviation of three samples has a mean of 0.886.
    return at_queries * np.mean(plain_std(case, models, probes) / at_probes) / 0.886


def _laws(case, trials):
    problem, x = case.problem, case.queries
    for seed, models in enumerate(trials):
        yield (
            wl.linearise(models, problem.data).law(x),
            wl.linearise(models, problem.data, problem.training).law(x),
            wl.solve(problem, x, seed=seed),
        )


def _print_means(header, rows):
    table = []

    def shown():
        for name, figures in rows:
            table.append(figures)
            yield name, *(f"{figure:.1%}" for figure in figures)
        yield "**Mean**", *(f"{figure:.1%}" for figure in np.mean(table, axis=0))

    print_table(header, shown())


def accuracy(options):
    """Median errors of the standard deviation, and the shares within three stated errors; means of trials."""
    flips = []

    def row(case):
        trials, truth = pytorch_trials(options, case)[: options.trials], case.truth["std"] ** 2
        plain = [std_error(plain_std(case, models, case.queries) ** 2, truth) for models in trials]
        baseline = [std_error(baseline_std(case, models) ** 2, truth) for models in trials]
        laws = list(zip(*_laws(case, trials), strict=True))
        if case.problem.classifies:
            flips.append((case, [[(law.churn, law.flip_probability) for law in each] for each in laws]))
        errors = [[std_error(law.variance, truth) for law in each] for each in laws]
        shares = [[covered(law.variance, law.error, truth) for law in each] for each in laws]
        return case.name, np.mean([plain, baseline, *errors, *shares], axis=1)

    ours = ["No settings", "With settings", "`solve`"]
    header = ["Case", "Plain", "Kernel baseline", *ours, *(f"Within 3: {name}" for name in ours)]
    for maker in (reference_cases, held_out_cases):
        if cases := list(chosen(options, maker)):
            _print_means(header, map(row, cases))
    _print_flips(flips, ours)


def _print_flips(flips, ours):
    churns = (
        (case.name, f"{case.truth['churn']:.2%}", *(f"{np.mean([c for c, _ in each]):.2%}" for each in laws))
        for case, laws in flips
    )
    print_table(["Case", "Real churn", *ours], churns)
    edges, rows = [0, 0.001, 0.02, 0.1, 0.25, 1], []
    for index, name in enumerate(ours if flips else []):
        pairs = [(flip, case.truth["flip_probability"]) for case, laws in flips for _, flip in laws[index]]
        stated, real = np.hstack(pairs)
        groups = [np.digitize(stated, edges[1:-1]) == k for k in range(len(edges) - 1)]
        rows.append([name, *(f"{stated[g].mean():.2%} / {real[g].mean():.2%}" for g in groups)])
    print_table(["Flips, stated / real", *(f"to {edge:g}" for edge in edges[1:])], rows)


def _triples(case, count):
    """From our own trainer, with another seed than the truth's."""
    return [[wl.train(case.problem, seed=seed, member=k) for k in range(3)] for seed in range(count)]


def _unweighted(table):
    return wl.Table(table.X, table.labels)


def few_modes(options):
    """Whether the stated error holds over many triples of networks, where they can agree by luck."""

    def row(case):
        table, truth = _unweighted(case.problem.data), case.truth["std"] ** 2
        laws = [wl.linearise(networks, table).law(case.queries) for networks in _triples(case, TRIPLES)]
        shares = np.array([covered(law.variance, law.error, truth) for law in laws])
        return (
            case.name,
            f"{np.mean([std_error(law.variance, truth) for law in laws]):.0%}",
            f"{np.median([law.error for law in laws]):.1f}",
            f"{shares.mean():.0%}",
            f"{np.sum(shares < 2 / 3)} of {TRIPLES}",
        )

    header = ["Case", "Error", "Median `law.error`", "Within 3", "Trials under two thirds"]
    print_table(header, map(row, chosen(options, few_mode_cases)))


def timing(options):
    """Warm CPU time, in runs of the user's own PyTorch loop."""

    def row(case):
        problem, x, models = case.problem, case.queries, pytorch_trials(options, case)[0]
        pytorch_run(replace(problem, training=replace(problem.training, epochs=1)))
        start = time.process_time()
        pytorch_run(problem)
        run = time.process_time() - start
        jobs = (
            lambda: wl.linearise(models, problem.data).law(x),
            lambda: wl.linearise(models, problem.data, problem.training).law(x),
            lambda: wl.solve(problem, x),
        )
        return case.name, run, *(cpu_seconds(job, repeats=1)[0] / run for job in jobs)

    header = ["Case", "PyTorch run (s)", "No settings", "With settings", "`solve`"]
    print_table(header, map(row, chosen(options, reference_cases, held_out_cases)))


def scikit_learn(options):
    """Three default `MLPRegressor`s against 100 others."""

    def row(case):
        table, x = case.problem.data, case.queries

        def fitted():
            return [MLPRegressor(random_state=seed).fit(table.X, table.y) for seed in range(115)]

        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models = kept(options.cache, f"{case.name}-scikit-learn", fitted)
        outputs, figures = np.array([model.predict(x) for model in models]), []
        for start in range(0, 3 * options.trials, 3):
            law, truth = wl.linearise(models[start : start + 3], table).law(x), outputs[15:].var(0, ddof=1)
            errors = (
                std_error(each, truth) for each in (outputs[start : start + 3].var(0, ddof=1), law.variance)
            )
            figures.append([*errors, covered(law.variance, law.error, truth)])
        return case.name.split("-")[0], np.mean(figures, axis=0)

    names = ("concrete", "diabetes-constant-rate")
    cases = (case for case in chosen(options, reference_cases) if case.name in names)
    _print_means(["Table", "Plain", "`linearise`", "Within 3"], map(row, cases))


def _retrain(case):
    """The variance of bootstrapped runs, and the mean changes when tenths of the rows are dropped."""
    problem, table, rng = case.problem, case.problem.data, np.random.default_rng(0)
    variance = wl.ensemble(problem, case.queries, members=80, seed=TRUTH_SEED, bootstrap=True).variance

    def mean(weights):
        lighter = replace(problem, data=wl.Table(table.X, table.labels, weights))
        return wl.ensemble(lighter, case.queries, members=6, seed=TRUTH_SEED).mean

    dropped = np.array([rng.permutation(len(table.y)) < len(table.y) // 10 for _ in range(8)])
    changes = np.array([mean(1.0 - gone) for gone in dropped])
    return variance, dropped, changes - changes.mean(axis=0)


def _retrained(options, case):
    return kept(options.cache, f"{case.name}-retrained", lambda: _retrain(case))


def data(options):
    """`data_variance` and `influence` from three networks and no settings, against real retraining."""

    def row(case):
        variance, dropped, changes = _retrained(options, case)
        law = wl.linearise(pytorch_trials(options, case)[0], case.problem.data).law(case.queries)
        total, real = law.variance + law.data_variance, variance - case.truth["std"] ** 2
        forecast = -np.tensordot(dropped - dropped.mean(axis=0), law.influence, (1, -1)).ravel()
        return (
            case.name,
            f"{std_error(total, variance):.0%}",
            f"{np.median(np.sqrt(total / variance)):.2f}",
            f"{covered(law.data_variance, law.data_error, real):.0%}",
            f"{np.corrcoef(forecast, changes.ravel())[0, 1]:.2f}",
            f"{np.polyfit(forecast, changes.ravel(), 1)[0]:.2f}",
        )

    cases = (case for case in chosen(options, reference_cases) if case.name in RETRAINED)
    header = ["Case", "Error with data", "Ours/real", "Within 3", "Influence: correlation", "Real/forecast"]
    print_table(header, map(row, cases))


def constants(options):
    """The scores when one fitted constant is changed. A factor of 0 removes its term."""

    def trials(case, triples, training=None):
        resampled = _retrained(options, case)[0] if case.name in RETRAINED else None
        for networks in triples:
            given, truth = (
                wl.linearise(networks, _unweighted(case.problem.data), training),
                case.truth["std"] ** 2,
            )
            yield Trial(given.problem, given.runs, usual_rank(given.problem), case.queries, truth, resampled)

    fitted = [
        (calibration, "_USUAL_RIDGE", (0.3, 3)),
        (calibration, "_RIDGE_SPREAD", (100,)),
        (calibration, "_EVIDENCE", (0, 3)),
        (calibration, "_RIDGE_IN_RATES", (0, 2)),
        (probed, "_CHANCE_GAP", (0.01, 100)),
        (fit, "_THEORY_PRIOR", (0.1, 100)),
        (calibration, "_DATA_RIDGE_SHARE", (0.5, 3)),
        (blend, "_WORTHS", (0.5, 2)),
        (form, "_DATA_RIDGE_ERROR", (0,)),
        (form, "_DATA_BOUNDARY_ERROR", (0,)),
    ]
    usual = [
        (case, pytorch_trials(options, case)[: options.trials]) for case in chosen(options, reference_cases)
    ]
    for title, groups in [
        ("No settings", [trials(*each) for each in usual]),
        ("With settings", [trials(case, triples, case.problem.training) for case, triples in usual]),
        ("Few modes", [trials(c, _triples(c, options.trials)) for c in chosen(options, few_mode_cases)]),
    ]:
        if not groups:
            continue
        print(f"{title}\n")
        print_ablation(chain.from_iterable(groups), fitted)


def _large_head():
    rng = np.random.default_rng(0)
    labels, X = rng.integers(10, size=51_000), rng.standard_normal((51_000, 768), np.float32)
    X[:, :10] += 2 * np.eye(10, dtype=np.float32)[labels]
    table = wl.Table(X[1000:], labels[1000:])
    problem = wl.Problem(wl.MLP((256,)), table, wl.Adam(1e-3, 1, 256), "cross_entropy")
    models = [pytorch_run(problem, seed) for seed in range(3)]
    start = time.process_time()
    law = wl.linearise(models, table).law(X[:1000])
    churn, seconds = law.churn, time.process_time() - start
    labels = np.array([model(torch.tensor(X[:1000])).argmax(1).numpy() for model in models])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return seconds, peak, churn, np.mean(labels != np.roll(labels, 1, axis=0))


def scale(options):
    """A head on 768 inputs, with 50,000 rows and ten classes, at 1,000 queries, in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        header = ["CPU seconds", "Peak GB, with PyTorch and the table", "Churn", "Among the three"]
        print_table(header, [fresh.submit(_large_head).result()])


def main():
    parts = {
        part.__name__: part for part in (scale, timing, accuracy, few_modes, scikit_learn, data, constants)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder of UCI tables")
    parser.add_argument("--cache", type=Path, help="where to keep the real runs")
    parser.add_argument("--only", default="", help="only the cases whose names match this pattern")
    parser.add_argument("--trials", type=int, default=5, choices=range(1, 6))
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
