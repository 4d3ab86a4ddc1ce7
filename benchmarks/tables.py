"""The tangent method against real ensembles on tables, at real training lengths.

python benchmarks/tables.py --data DIR [--cache DIR] [PART ...]
"""

import argparse
import json
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from ablation import Trial, covered, print_ablation, std_error
from common import cpu_seconds, print_table, uci_split
from joblib import Memory
from scipy.stats import chi2
from sklearn import datasets

import widelimit as wl
from widelimit.dynamics.members import Members
from widelimit.fluctuation.tangent import accuracy as trust
from widelimit.fluctuation.tangent import calibration, form, neurons, probed
from widelimit.fluctuation.tangent.effort import first_runs, usual_rank
from widelimit.fluctuation.tangent.runs import nearby_steps, train_runs

SEEDS, TUNING_SEEDS = range(5), range(5, 7)
REFERENCE = Path(__file__).parent / "reference" / "tables.json"
REFERENCE_SEED = 1000
QUERIES = 100
solve = partial(wl.solve, method="tangent")


def problem_on(X, y, *, width=256, steps=10_000, decay=1e-4, step_size=0.1):
    return wl.Problem(wl.Network(width), wl.Table(X, y), wl.SGD(step_size, steps, 32, decay))


def uci_case(options, name, queries=QUERIES, **settings):
    X, y, x, _ = uci_split(options.data, name, standardise=True)
    return problem_on(X, y, **settings), x[:queries]


def split_case(X, y, **settings):
    table = np.random.default_rng(0).permutation(np.column_stack([X, y]))
    table = (table - table[QUERIES:].mean(axis=0)) / table[QUERIES:].std(axis=0)
    return problem_on(table[QUERIES:, :-1], table[QUERIES:, -1], **settings), table[:QUERIES, :-1]


def tuning_cases():
    """The hardest of the tables on which the method's constants were chosen."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 6))
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3])
    yield "half noise", *split_case(X, signal + signal.std() * rng.normal(size=len(X)))
    X, y = datasets.make_friedman3(600, noise=0.05, random_state=0)
    yield "Friedman 3, no decay", *split_case(X, y, decay=0)
    cancer = datasets.load_breast_cancer().data
    yield "breast cancer", *split_case(cancer[:, :10], cancer[:, 26])
    angles = rng.uniform(-1.2, 1.2, size=(5100, 8))
    reach = np.abs(np.exp(1j * angles.cumsum(axis=1)).sum(axis=1) - 4)
    yield "robot arm", *split_case(angles, reach + 0.2 * rng.normal(size=len(angles)))
    X, y = datasets.load_digits(return_X_y=True)
    yield "digits", *split_case(X[:, X.std(axis=0) > 1], y, width=128, step_size=0.05)


def further_cases():
    """Noisy, noiseless and skewed tables."""
    rng = np.random.default_rng(1)
    X = rng.uniform(-2, 2, size=(800, 5))
    signal = np.cos(X[:, 0] + X[:, 1]) + np.tanh(2 * X[:, 2]) * X[:, 3] / 2
    yield "waves, half noise", *split_case(X, signal + signal.std() * rng.normal(size=len(X)))
    X, y = datasets.make_friedman2(700, noise=40, random_state=1)
    yield "Friedman 2, no decay", *split_case(X, y, decay=0)
    X = np.column_stack([rng.lognormal(sigma=0.5, size=(2100, 4)), rng.random((2100, 6)) < 0.3])
    price = np.log(X[:, 0]) * (1 + X[:, 4]) + np.sqrt(X[:, 1] * X[:, 2]) - X[:, 5] * X[:, 6]
    yield "skewed and binary", *split_case(X, price + 0.3 * X[:, 3] * rng.normal(size=len(X)))


def made_cases():
    yield from further_cases()
    yield from tuning_cases()


def edge_cases(options):
    """What the other tables lack: few neurons, few rows, large steps, and queries far from the rows."""
    problem, x = uci_case(options, "concrete", steps=2000, width=64)
    table = problem.data
    yield "narrow", replace(problem, network=wl.Network(8)), x
    yield "eight rows", replace(problem, data=wl.Table(table.X[:8], table.y[:8])), table.X[:16]
    yield "large steps", replace(problem, training=wl.SGD(0.5, 2000, 8, 1e-4)), x
    yield "far queries", problem, 4 * x


def ensemble_variance(problem, x, members, bootstrap=False):
    return wl.ensemble(problem, x, members=members, seed=REFERENCE_SEED, bootstrap=bootstrap).variance


def cached(options, function, problem, x, *arguments, **keywords):
    """`function(problem, x, ...)`, kept on disk. The table is rebuilt, since training leaves state in it."""
    fresh = replace(problem, data=wl.Table(problem.data.X, problem.data.y))
    return Memory(options.cache, verbose=0).cache(function)(fresh, x, *arguments, **keywords)


def reference_cases(options):
    for case in json.loads(REFERENCE.read_text())["cases"]:
        if case["steps"] >= 10_000:
            problem, x = uci_case(options, case["table"], len(case["std"]), steps=case["steps"])
            name = f"{case['table']}, {case['steps']:,} steps"
            yield name, problem, x, np.square(case["std"]), np.square(case["bootstrap_std"])


def with_truth(options, cases):
    for name, problem, x in cases:
        yield name, problem, x, options.variance(problem, x, 250), options.variance(problem, x, 150, True)


def all_cases(options):
    yield from reference_cases(options)
    yield from with_truth(options, made_cases())


def spread(values):
    return f"{np.mean(values):.0%} ({np.max(values):.0%})"


def accuracy(options):
    """Means over seeds, and the worst seed in brackets."""

    def row(name, problem, x, plain, resampled):
        laws = [solve(problem, x, seed=seed) for seed in SEEDS]
        alone = wl.linearise(wl.train(problem), problem.data, problem.training).law(x)
        caution = [np.median(law.error) / np.median(np.abs(law.variance / plain - 1)) for law in laws]
        parts = [covered(law.data_variance, law.data_error, resampled - plain) for law in laws]
        return (
            name,
            spread([std_error(law.variance, plain) for law in laws]),
            spread([std_error(law.variance + law.data_variance, resampled) for law in laws]),
            f"{np.mean([covered(law.variance, law.error, plain) for law in laws]):.0%}",
            f"{np.mean(caution):.1f}",
            f"{np.mean(parts):.0%}",
            f"{std_error(alone.variance, plain):.0%}",
        )

    header = ["Case", "std", "With data", "Within 3", "Stated/real", "Data within 3", "1 network"]
    print_table(header, (row(*case) for case in all_cases(options)))
    draws = (np.arange(10_000) + 0.5) / 10_000
    sizes = (2, 3, 5, 10, 25, 50, 300, 400)
    errors = (f"{std_error(chi2.ppf(draws, size - 1) / (size - 1), 1):.0%}" for size in sizes)
    print_table(["Members", *map(str, sizes)], [["Error of a Gaussian ensemble's std", *errors]])


def constants(options):
    """The scores when one fitted constant is changed. A factor of 0 removes its term."""

    def trials(cases, count):
        """With as many runs as `solve` takes, or with a `count` of networks as `linearise` gets them."""
        for _, problem, x, plain, resampled in cases:
            usual, rank = first_runs(problem), usual_rank(problem)
            members, nearby = (range(count), []) if count else (range(usual), nearby_steps(problem))
            for seed in TUNING_SEEDS:
                runs = list(train_runs(problem, seed, members, nearby, None))
                yield Trial(problem, runs, rank, x, plain, resampled)

    def each(module, *names):
        return [(module, name, (0, 2)) for name in names]

    levels = each(trust, "LEVEL_ERROR", "_LOW_RANK_ERROR", "_JITTER_ERROR")
    fitted = [(neurons, "_FREE_DURATIONS", (0.5, 2)), *each(calibration, "_THEORY_RUNS")]
    fitted += [(probed, "LEVEL_ERROR", (0.5, 100))]
    fitted += each(form, "_DATA_ERROR", "_DATA_LEVERAGE_ERROR")
    guards = each(trust, "_USELESS_WIDTH", "_USELESS_SITES", "_JITTER_ERROR") + each(form, "_REMOTE_ERROR")
    tables, edges = list(all_cases(options)), list(with_truth(options, edge_cases(options)))
    for title, cases, count, changed in [
        ("`solve`", tables, None, fitted),
        ("One network", tables, 1, levels + each(trust, "_OWN_NEURONS_ERROR", "_SHAPE_ERROR")),
        ("Edge cases, `solve`", edges, None, each(form, "_REMOTE_ERROR")),
        ("Edge cases, one network", edges, 1, guards),
    ]:
        print(f"{title}\n")
        print_ablation(trials(cases, count), changed)


def timing(options):
    def row(name, problem, x):
        run = cpu_seconds(lambda: wl.ensemble(problem, x, members=4))[0] / 4
        seconds = cpu_seconds(lambda: solve(problem, x).data_variance)[0]
        return name, len(problem.data.y), problem.data.dim, run, seconds, seconds / run

    cases = [case[:3] for case in reference_cases(options)] + list(made_cases())
    print_table(["Case", "Rows", "Inputs", "Run (s)", "Solve (s)", "In runs"], (row(*case) for case in cases))


def convergence(options):
    _, problem, x, truth, _ = next(c for c in reference_cases(options) if c[0] == "concrete, 10,000 steps")
    run = cpu_seconds(lambda: wl.ensemble(problem, x, members=4))[0] / 4

    def row(rtol):
        start = time.process_time()
        laws = [solve(problem, x, seed=seed, rtol=rtol) for seed in range(3)]
        runs = (time.process_time() - start) / len(laws) / run
        squares = [np.mean((law.variance / truth - 1) ** 2) - 2 / 399 for law in laws]
        return (
            str(rtol),
            ", ".join(f"{law.variance[0] / law.mean_error[0] ** 2:.0f}" for law in laws),
            round(runs),
            spread(np.sqrt(np.maximum(squares, 0))),
            f"{np.sqrt(2 / (runs - 1)):.0%}",
        )

    solve(problem, x)
    print_table(
        ["rtol", "Runs", "Cost in runs", "Error of variance", "Ensemble of that cost"],
        map(row, (None, 0.2, 0.1)),
    )


def retrained(problem, x, weights):
    lighter = replace(problem, data=wl.Table(problem.data.X, problem.data.y, weights))
    return wl.ensemble(lighter, x, members=8, seed=REFERENCE_SEED).mean


def influence(options):
    def row(name):
        problem, x = uci_case(options, name)
        rng, rows, mean = np.random.default_rng(0), len(problem.data.y), partial(cached, options, retrained)
        dropped = np.array([rng.permutation(rows) < rows // 10 for _ in range(20)])
        real = np.array([mean(problem, x, 1.0 - gone) for gone in dropped]) - mean(problem, x, np.ones(rows))
        forecasts = [-(dropped @ solve(problem, x, seed=seed).influence.T) for seed in range(3)]
        correlations = [np.corrcoef(forecast.ravel(), real.ravel())[0, 1] for forecast in forecasts]
        slope = np.mean([np.polyfit(forecast.ravel(), real.ravel(), 1)[0] for forecast in forecasts])
        return name, f"{np.mean(correlations):.2f} ({min(correlations):.2f})", f"{slope:.2f}"

    print_table(["Table", "Correlation", "Real/forecast"], map(row, ("energy", "yacht", "concrete")))


def batch_variance(problem, x, pairs):
    """The variance between runs that share their initial weights."""
    gaps = []
    for pair in range(pairs):
        first, second = (Members(problem, REFERENCE_SEED, [pair], order=order, lanes=1) for order in (0, 1))
        gaps.append(first.predict(x, first.finish())[0] - second.predict(x, second.finish())[0])
    return np.mean(np.square(gaps), axis=0) / 2


def what_if(options):
    """Median over queries of the forecast standard deviation over the real one."""

    def row(name, steps):
        problem, x = uci_case(options, name, steps=steps)
        law, table = solve(problem, x), problem.data
        variance = partial(options.variance, x=x, members=60)
        pairs = [
            (law.what_if(width=width).variance, variance(replace(problem, network=wl.Network(width))))
            for width in (64, 1024)
        ]
        for size in (8, 128):
            other = replace(problem, training=replace(problem.training, batch_size=size))
            pairs.append((law.what_if(batch_size=size).variance, variance(other)))
        half = len(table.y) // 2
        fewer = law.what_if(rows=half)
        smaller = replace(problem, data=wl.Table(table.X[:half], table.y[:half]))
        pairs.append((fewer.variance + fewer.data_variance, variance(smaller, bootstrap=True)))
        pairs.append((law.sgd_variance, cached(options, batch_variance, problem, x, 20)))
        return f"{name}, {steps:,} steps", *(f"{np.median(np.sqrt(ours / real)):.2f}" for ours, real in pairs)

    header = ["Case", "Width 64", "Width 1,024", "Batch 8", "Batch 128", "Half the rows", "Same start"]
    cases = [("concrete", 1000), ("concrete", 10_000), ("energy", 10_000), ("power-plant", 10_000)]
    print_table(header, (row(*case) for case in cases))


def protein(folder, share):
    X, y, x, _ = uci_split(folder, "protein", standardise=True)
    rows = round(share * len(y))
    problem = problem_on(X[:rows], y[:rows])
    seconds = cpu_seconds(lambda: solve(problem, x).data_variance, repeats=2)[0]
    return rows, len(x), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def scale(options):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        rows = fresh.map(partial(protein, options.data), (0.1, 1.0))
        print_table(["Protein rows", "Queries", "CPU seconds", "Peak GB"], rows)


def main():
    # Scale comes first, because a child process inherits its parent's peak memory.
    ordered = (scale, timing, accuracy, constants, convergence, influence, what_if)
    parts = {part.__name__: part for part in ordered}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder of UCI tables")
    parser.add_argument("--cache", type=Path, help="where to keep the ensembles that this script trains")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    options.variance = partial(cached, options, ensemble_variance)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
