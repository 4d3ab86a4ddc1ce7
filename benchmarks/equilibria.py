"""Equilibria: accuracy against reference values, and time against our own Langevin simulation.

python benchmarks/equilibria.py reference race                           # 40 s; --tune adds 3 min
python benchmarks/equilibria.py errors                                   # several minutes
python benchmarks/equilibria.py sizes stationary --data UCI              # 40 s
python benchmarks/equilibria.py tables --data UCI                        # 4 min
"""

import argparse
import json
import time
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from common import cpu_seconds, print_table, uci_split

import widelimit as wl

REFERENCE = Path(__file__).parent / "reference" / "gibbs.json"
TARGET, PATIENCE, SEEDS = 1e-3, 200, 9
WIDTHS, STEP_SIZES = (256, 512, 1024, 2048), (1.0, 1.5, 2.0)
# The (width, step size) that --tune chose for each of the colder cases.
TUNED = ((512, 1.5), (256, 2.0), (256, 1.0))
# Steps, and the largest step size of 0.1, 0.2, 0.3 and 0.5 that stays stable, for the long runs.
LONG_RUNS = {"yacht": (100_000, 0.5), "concrete": (200_000, 0.3)}


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def timed(function):
    start = time.process_time()
    result = function()
    return time.process_time() - start, result


def cases():
    """The table, the queries, and each case's name, settings and reference values."""
    reference, x = json.loads(REFERENCE.read_text()), np.linspace(-1, 1, 32)
    for case in reference["cases"]:
        settings = {
            "amplitude_decay": case["lambda"],
            "temperature": case["beta"],
            "hidden_decay": case["kappa"],
        }
        name = ", ".join(f"{value:g}" for value in settings.values())
        yield wl.Table(x, np.sin(np.pi * x)), reference["x_eval"], name, settings, case


def reference(_):
    def row(data, queries, name, settings, case):
        seconds, result = cpu_seconds(lambda: wl.gibbs(data, **settings), repeats=20)
        covariance = np.abs(result.covariance(queries, width=1) / case["M_cov_F"] - 1).max()
        gaps = np.abs(result.predict(queries) - case["F"]).max(), abs(result.loss - case["loss"])
        rough = wl.gibbs(data, method="particles", **settings)
        particles = rms(rough.predict(data.X) - result.predict(data.X)), rough.error
        return (
            name,
            1e3 * seconds,
            *gaps,
            abs(result.free_energy - case["free_energy"]),
            covariance,
            *particles,
        )

    header = ["λ, β, κ", "ms", "prediction", "loss", "free energy", "covariance", "particles", "they state"]
    print_table(header, (row(*case) for case in cases()))


def simulate(data, queries, settings, exact, budget, width, step_size):
    """Seconds until the median seed's worst query is within TARGET, and the error when it stopped."""
    run = partial(wl.langevin, data, queries, width=width, step_size=step_size, **settings)
    try:
        per_step = cpu_seconds(lambda: run(steps=2**22 // width))[0] / (2**22 // width)
        lengths = np.geomspace(16, budget / per_step, 80).astype(int)
        errors = []
        for seed in range(SEEDS):
            sums = np.cumsum(run(steps=lengths[-1], seed=seed).predictions, axis=0, dtype=float)
            means = (sums[lengths - 1] - sums[lengths // 2 - 1]) / (lengths - lengths // 2)[:, None]
            errors.append(np.abs(means - exact).max(axis=1))
    except wl.DivergenceError:
        return np.inf, np.inf
    typical = np.median(errors, axis=0)
    # A single dip is luck, so the error must stay down while the run doubles in length.
    stays = [typical[(lengths >= length) & (lengths <= 2 * length)].max() <= TARGET for length in lengths]
    reached = np.flatnonzero(stays)
    return (per_step * lengths[reached[0]], typical[reached[0]]) if len(reached) else (np.inf, typical[-1])


def race(args):
    def row(tuned, data, queries, name, settings, case):
        seconds = cpu_seconds(lambda: wl.gibbs(data, **settings), repeats=20)[0]
        trial = partial(simulate, data, queries, settings, case["F"], PATIENCE * seconds)
        options = product(WIDTHS, STEP_SIZES) if args.tune else [tuned]
        (needed, error), option = min((trial(*option), option) for option in options)
        quick = cpu_seconds(lambda: wl.gibbs(data, tolerance=TARGET, **settings), repeats=20)[0]
        spent, prefix = (needed, "") if needed < np.inf else (PATIENCE * seconds, "over ")
        ratios = (f"{prefix}{spent / ours:.0f}" for ours in (seconds, quick))
        return name, *option, spent, error, 1e3 * seconds, 1e3 * quick, *ratios

    header = [
        "λ, β, κ",
        "width",
        "step",
        "Langevin s",
        "its error",
        "gibbs ms",
        "at 1e-3",
        "ratio",
        "at 1e-3",
    ]
    print_table(header, (row(one, *case) for one, case in zip(TUNED, list(cases())[1:], strict=True)))


def random_problem(seed):
    """A table of one or two inputs and its settings. Half have a mean far from 0, which makes deep wells."""
    rng = np.random.default_rng(seed)
    inputs, rows = 1 + (seed % 4 == 3), rng.choice([8, 32])
    X = rng.uniform(-1, 1, (rows, inputs)) * rng.uniform(1, 2)
    y = np.sin(X @ rng.uniform(1, 4, inputs) + rng.normal()) + 0.3 * rng.normal() * X[:, 0] ** 2
    y += rng.choice([0, 0.2]) * rng.normal(size=rows)
    y = y * 10 ** rng.uniform(-0.3, 0.5) + rng.choice([0, 0, 3, 10])
    decays = np.cumprod(10 ** rng.uniform([-3, -0.7, -1], [-1.5, 0.3, 0.3]))
    return wl.Table(X, y), dict(zip(["amplitude_decay", "hidden_decay", "temperature"], decays, strict=True))


def errors(args):
    """Real errors, from the lattice, over the stated ones. Seeds below 100 served to design the estimates."""

    def particles(data, settings, seed):
        result = wl.gibbs(data, method="particles", seed=seed, **settings)
        return result.predict(data.X), result.error

    def langevin(data, settings, seed, steps):
        run = wl.langevin(data, data.X, width=256, step_size=0.1, steps=steps, seed=seed, **settings)
        return run.mean, rms(run.error)

    def row(name, method):
        ratios = []
        for seed, data, settings, exact in problems:
            with suppress(wl.UnresolvedError, wl.DivergenceError):
                prediction, stated = method(data, settings, seed)
                ratios.append(rms(prediction - exact) / stated)
        return name, len(ratios), len(problems) - len(ratios), float(np.median(ratios)), max(ratios)

    problems = []
    for seed in range(*args.seeds):
        data, settings = random_problem(seed)
        with suppress(wl.UnresolvedError):
            problems.append(
                (seed, data, settings, wl.gibbs(data, tolerance=1e-4, **settings).predict(data.X))
            )
    methods = {f"langevin, {steps:,} steps": partial(langevin, steps=steps) for steps in (50, 1000, 20_000)}
    rows = (row(*method) for method in (methods | {"particles": particles}).items())
    print_table(["method", "answered", "refused", "median real/stated", "worst"], rows)


def tables(args):
    def row(name, steps, step_size):
        X, y, queries, _ = uci_split(args.data, name, standardise=True)
        data, settings = wl.Table(X, y), {"amplitude_decay": 1e-3, "hidden_decay": 1e-3, "temperature": 1e-3}
        seconds, result = cpu_seconds(lambda: wl.gibbs(data, **settings), repeats=1)
        options = {"width": 1024, "step_size": step_size, "record_every": 10}
        long, run = timed(lambda: wl.langevin(data, queries, steps=steps, **options, **settings))
        gap = rms(result.predict(queries) - run.mean)
        # The shortest first part of the run that comes as close to its second half as gibbs does.
        ends = np.geomspace(16, len(run.predictions) // 2, 60).astype(int)
        close = [end for end in ends if rms(run.predictions[end // 2 : end].mean(axis=0) - run.mean) <= gap]
        equal = f"{long * close[0] / len(run.predictions):.3g}" if close else f"over {long / 2:.3g}"
        return (
            name,
            seconds,
            gap,
            rms(result.prediction_error(queries)),
            result.error,
            long,
            rms(run.standard_error),
            equal,
        )

    header = ["table", "gibbs s", "gap", "prediction_error", "error", "Langevin s", "its error", "s to match"]
    print_table(header, (row(name, *run) for name, run in LONG_RUNS.items()))


def sizes(_):
    def row(inputs, rows):
        rng = np.random.default_rng(0)
        X = rng.uniform(-1, 1, (rows, inputs))
        data = wl.Table(X, np.sin(np.pi * X[:, 0]) * np.prod(X[:, 1:], axis=1) + 0.1 * rng.normal(size=rows))
        solve = partial(wl.gibbs, data, amplitude_decay=0.01, hidden_decay=0.001, temperature=0.001)
        seconds, result = cpu_seconds(solve, repeats=1)
        return inputs, rows, seconds, result.error

    shapes = [(1, 500), (1, 5_000), (1, 50_000), (2, 50), (2, 500), (2, 5_000)]
    print_table(["inputs", "rows", "s", "error"], (row(*shape) for shape in shapes))


def stationary(args):
    def row(name, decay):
        X, y, _, _ = uci_split(args.data, name, standardise=True)
        data, penalties = wl.Table(X, y), {"amplitude_decay": decay, "hidden_decay": decay}
        seconds, network = cpu_seconds(lambda: wl.stationary(data, width=100, **penalties), repeats=1)
        untrained = wl.stationary(data, width=100, steps=0, **penalties)
        return (
            name,
            decay,
            seconds,
            *(wl.certify(one, data, **penalties).worst for one in (network, untrained)),
        )

    rows = (row(*case) for case in product(("yacht", "concrete"), (1e-3, 1e-4)))
    print_table(["table", "λ = κ", "s", "certificate", "with random features"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (reference, race, errors, tables, sizes, stationary)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 124), help="the range of random problems")
    parser.add_argument("--data", help="the folder of UCI tables")
    parser.add_argument("--tune", action="store_true", help="search Langevin's width and step size")
    arguments = parser.parse_args()
    if {"tables", "stationary"} & set(arguments.parts) and arguments.data is None:
        parser.error("--data is needed for tables and stationary")
    for part in arguments.parts:
        parts[part](arguments)
