"""Whether `solve` states its errors honestly, and what it saves beside an ensemble that is as accurate."""

import argparse
import json
import sys
import time
from pathlib import Path
from typing import NamedTuple

import costly_problems
import jax
import jax.numpy as jnp
import numpy as np
from common import print_table, seconds_of
from joblib import Memory
from random_problems import Truth, checked, misses, with_smaller_step
from scipy.stats import gmean

import widelimit as wl
from widelimit.fluctuation.adjoint.coarse_run import Coarseness, CoarseRun
from widelimit.fluctuation.adjoint.coarse_sweep import CoarseCourse
from widelimit.fluctuation.adjoint.covariance import answer
from widelimit.fluctuation.cost import run_seconds
from widelimit.fluctuation.observables import observe
from widelimit.fluctuation.runs import PlainRuns

HONESTY = "Variance within 3 errors", "Mean within 3 errors", "Off by half, stating under 10%"
HEADER = "Problems", *HONESTY, "Stated error", "Real error", "Members", "Gain", "Least gain"


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


class Case(NamedTuple):
    inputs: int
    law: wl.Law
    truth: Truth
    members: float  # The solve's time, over that of one member of an ensemble.

    @property
    def gaps(self):
        return np.log((self.law.variance + 1e-300) / (self.truth.variance + 1e-300))

    @property
    def real_error(self):
        """Less the reference's own noise, but at least half of that, which is all that it resolves."""
        noise = rms(self.truth.error)
        return max(rms(self.gaps) ** 2 - noise**2, noise**2 / 4) ** 0.5

    @property
    def gain(self):
        """An ensemble is credited with the error of a normal law, which is the least that it usually has."""
        return (1 + 2 / self.real_error**2) / self.members


def member_seconds(problem, x):
    members = int(np.clip(0.05 / run_seconds(problem), 2, 64))
    wl.ensemble(problem, x, members=2, seed=1)
    return seconds_of(lambda: wl.ensemble(problem, x, members=members, seed=1), least=0.05) / members


def solved(name, problem, x, truth, seed=0):
    law = wl.solve(problem, x, seed=seed)
    seconds = seconds_of(lambda: wl.solve(problem, x, seed=seed), least=0.05)
    case = Case(problem.data.dim, law, truth, seconds / member_seconds(problem, x))
    worst, shift = np.max(misses(law, truth), axis=1).round(1), rms((law.mean - truth.mean) / law.std)
    print(
        f"{name}: {case.inputs} inputs, stated {np.median(law.error):.2f}, real {case.real_error:.2f}, "
        f"{worst} errors off, mean {shift:.1f} std off, {case.members:.1f} members, gain {case.gain:.0f}.",
        law.reason,
        file=sys.stderr,
    )
    return case


def figures(name, cases):
    variance, mean = np.concatenate([misses(case.law, case.truth) for case in cases], axis=1)
    wrong = sum(np.sum((np.abs(np.expm1(case.gaps)) >= 0.5) & (case.law.error < 0.1)) for case in cases)
    gains = [case.gain for case in cases]
    return (
        name,
        len(cases),
        f"{np.mean(variance <= 3):.1%}",
        f"{np.mean(mean <= 3):.1%}",
        int(wrong),
        f"{np.median([np.median(case.law.error) for case in cases]):.1%}",
        f"{np.median([case.real_error for case in cases]):.1%}",
        float(np.median([case.members for case in cases])),
        f"{gmean(gains):,.1f}",
        f"{min(gains):,.1f}",
    )


def report(cases):
    """Errors and members are medians over the problems, and the gain is their geometric mean."""
    groups = {"all": cases}
    for low, high in ((1, 1), (2, 3), (4, 9), (10, 30)):
        groups[f"{low} to {high} inputs"] = [case for case in cases if low <= case.inputs <= high]
    groups["tables"] = [case for case in cases if isinstance(case.law.problem.data, wl.Table)]
    for method in ("adjoint", "tangent", "runs"):
        groups[method] = [case for case in cases if case.law.method == method]
    print_table(("", *HEADER), (figures(name, group) for name, group in groups.items() if group))


def costly(options):
    for seed, moments in json.loads(options.file.read_text()).items():
        problem, x = costly_problems.draw(int(seed))[:2]
        truth = Truth(*(np.array(moments[name]) for name in Truth._fields))
        yield solved(seed, with_smaller_step(problem, moments["cuts"]), x, truth)


def small(options):
    for seed in range(options.first, options.first + options.problems):
        try:
            yield solved(seed, *checked(seed, options.cache))
        except wl.DivergenceError:  # At the edge of stability, a run can diverge although 500 others did not.
            print(f"Problem {seed} was refused: one of its runs diverged.", flush=True)
        if seed % 30 == 0:
            jax.clear_caches()


def teacher():
    """A quadratic teacher with 30 inputs: before, during and after the escape from the saddle."""
    data = wl.Population(lambda x: (x[0] ** 2 - 1) / 2, wl.Normal(1.0, dim=30), noise=0.1)
    problem = wl.Problem(wl.Network(256, wl.Dense("tanh")), data, wl.SGD(0.1, 600, 16))
    x, times = np.random.default_rng(0).normal(size=(5, 30)), [10.0, 30.0, 60.0]
    stopped = (wl.Problem(problem.network, data, wl.SGD(0.1, round(10 * time), 16)) for time in times)
    truth = np.array([wl.ensemble(each, x, members=1000, seed=99).std for each in stopped])
    wl.solve(problem, x, times=times)
    for seed in range(3):
        start = time.process_time()
        law = wl.solve(problem, x, times=times, seed=seed)
        cost, gaps = (time.process_time() - start) / member_seconds(problem, x), np.abs(law.std / truth - 1)
        yield seed, law.method, f"{np.median(gaps):.1%}", f"{gaps.max():.1%}", round(cost)


def few_inputs(options):
    """The worst query of five, and the worst covariance across three times, over five seeds."""
    targets = {name: costly_problems.Target(name) for name in ("sine", "teacher", "bump", "ramp")}
    rng = np.random.default_rng(0)
    rows = rng.uniform(-1, 1, (400, 2))
    table = wl.Table(rows, np.asarray(targets["bump"](rows.T)) + 0.1 * rng.normal(size=400))
    for name, width, data, training in (
        ("sin 2x", 256, wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.1), wl.SGD(0.05, 1000, 4)),
        ("ramp, normal", 512, wl.Population(targets["ramp"], wl.Normal(), 0.2), wl.SGD(0.05, 400, 4, 0.01)),
        ("teacher", 256, wl.Population(targets["teacher"], wl.Uniform(dim=2), 0.1), wl.SGD(0.1, 600, 8)),
        ("bump, table", 256, table, wl.SGD(0.1, 800, 8)),
        ("sine", 256, wl.Population(targets["sine"], wl.Uniform(dim=3), 0.2), wl.SGD(0.05, 600, 8)),
    ):
        problem, x = wl.Problem(wl.Network(width), data, training), data.draw(rng, 5)[0]
        times = training.duration * np.array([0.2, 0.5, 1])
        runs = Memory(options.cache, verbose=0).cache(_history, ignore=["problem"])(name, problem, x, times)
        real = np.cov(runs.reshape(len(runs), -1).T)
        noise = np.sqrt((real**2 + np.outer(real.diagonal(), real.diagonal())) / len(runs))
        gaps = [wl.solve(problem, x, seed=seed).variance / real.diagonal()[-5:] - 1 for seed in range(5)]
        laws = [wl.solve(problem, x, times=times, seed=seed) for seed in range(5)]
        scores = [np.abs((law.covariance.reshape(real.shape) - real) / noise).max() for law in laws]
        worst = np.abs(gaps).max(axis=1)
        yield name, data.dim, f"{np.median(worst):.1%}", f"{worst.max():.1%}", np.median(scores), max(scores)


def _history(name, problem, x, times):
    problem = problem.pinned()
    return PlainRuns(problem, observe(problem, x, times), seed=1).train(range(3000))


def kernel():
    """The matrix products of the backward equation along a coarse run, against one large product's rate."""
    matrix, product = jnp.ones((512, 512)), jax.jit(jnp.matmul)
    product(matrix, matrix)
    best = 2 * 512**3 / seconds_of(lambda: product(matrix, matrix).block_until_ready())
    for inputs in (3, 10, 30):
        data = wl.Population(lambda x: jnp.sin(2 * x[0]), wl.Uniform(dim=inputs), noise=0.1)
        problem = wl.Problem(wl.Network(1000), data, wl.SGD(0.1, 5000, 8)).pinned()
        observables, size = observe(problem, np.zeros((16, inputs)), None), inputs + 2
        run = CoarseRun(problem, Coarseness(256, 64, 0.05), [5000], np.random.default_rng(0))
        answer(problem, CoarseCourse(run), observables)
        seconds = seconds_of(lambda: answer(problem, CoarseCourse(run), observables))  # noqa: B023
        # G, its pull on the particles, and their Hessians with their products.
        rate = 2 * run.taken * 256 * (2 * 64 * 16 * size + (64 + 16) * size**2) / seconds
        yield inputs, rate / 1e9, f"{rate / best:.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["costly", "small", "few", "teacher", "kernel"])
    parser.add_argument(
        "--file", type=Path, default=costly_problems.FILE, help="the costly problems' ensembles"
    )
    parser.add_argument("--problems", type=int, default=200, help="how many small problems")
    parser.add_argument(
        "--first", type=int, default=200, help="their first seed; choices were made on 0 to 199"
    )
    parser.add_argument("--cache", help="a folder that keeps the ensembles of small and few")
    options = parser.parse_args()
    if options.part == "teacher":
        print_table(("Seed", "Method", "Median error of std", "Worst", "Cost in members"), teacher())
    elif options.part == "few":
        header = "Worst variance, median seed", "Worst seed", "Worst covariance in errors", "Worst seed"
        print_table(("Target", "Inputs", *header), few_inputs(options))
    elif options.part == "kernel":
        print_table(("Inputs", "Gflop/s", "Share of the best"), kernel())
    else:
        report(list((costly if options.part == "costly" else small)(options)))
