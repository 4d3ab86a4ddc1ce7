"""Whether `solve` states its errors honestly, and what it costs beside an ensemble that is as accurate."""

import argparse
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count, islice
from typing import NamedTuple

import jax
import numpy as np
from common import print_table, seconds_of
from random_problems import MEMBERS, MOST_WORK, Truth, checked, draw, misses

import widelimit as wl
from widelimit.fluctuation.adjoint.solve import solve_adjoint
from widelimit.fluctuation.cost import run_seconds
from widelimit.fluctuation.observables import observe
from widelimit.fluctuation.planner import Planner
from widelimit.fluctuation.runs import PlainRuns

MOST_SECONDS = 0.06  # Of a run, so that 500 of them stay affordable.


class Case(NamedTuple):
    seed: int
    way: str
    law: Truth
    truth: Truth
    seconds: float = np.nan
    ensemble: float = np.nan  # The seconds of an ensemble with the law's error.
    nominal: float = np.nan  # The planner's figure for a member, over the measured one.


def member_seconds(problem, x):
    members = 64 if run_seconds(problem) < 0.002 else 16
    wl.ensemble(problem, x, members=2, seed=1)
    return seconds_of(lambda: wl.ensemble(problem, x, members=members, seed=1)) / members


def summary(law):
    return Truth(0, law.mean, law.variance, law.error, law.mean_error)


def way_of(law):
    if law.method == "adjoint":
        return "adjoint, flow" if "flow is" in law.reason else "adjoint, runs"
    return "runs, narrow" if "of the full width" in law.reason else law.method


def equal_members(law, problem, x, truth):
    """How many members make an ensemble as accurate as the `law`.

    Under heavy tails, an error that is read off a sample depends on the outliers in it. So plain runs are
    held against the ensemble of the same members, and not against other ones.
    """
    members, error = MEMBERS, truth.error
    if way_of(law) == "runs":
        members = len(law.details.runs)
        error = wl.ensemble(problem, x, members=members).error
    return members * np.median((error + 1e-9) / (law.error + 1e-9)) ** 2


def default_solve(seed, problem, x, truth):
    law = wl.solve(problem, x)
    members, timings = equal_members(law, problem, x, truth), []
    # A pause of the machine can double one timing, so a ratio above 1.2 is timed again, on both sides.
    while not timings or (len(timings) < 3 and np.divide(*np.min(timings, axis=0)) > 1.2 * members):
        timings.append((seconds_of(lambda: wl.solve(problem, x)), member_seconds(problem, x)))
    seconds, member = np.min(timings, axis=0)
    return Case(
        seed,
        way_of(law),
        summary(law),
        truth,
        seconds,
        members * member,
        run_seconds(problem, len(x)) / member,
    )


def flow_alone(seed, problem, x, truth):
    """The adjoint along the flow wherever it states an error of at most 30%, whatever it costs."""
    if problem.network.width >= 32 and problem.data.dim <= 2:
        with suppress(wl.UnresolvedError, wl.DivergenceError):
            problem = problem.pinned()
            settings = {"seed": 0, "rtol": None, "limit": False, "acceptable": 0.3, "seconds": 2.0}
            return Case(
                seed,
                "adjoint, flow",
                summary(solve_adjoint(problem, observe(problem, x, None), **settings)),
                truth,
            )
    return None


def figures(name, cases):
    variance, mean = np.concatenate([misses(case.law, case.truth) for case in cases], axis=1)
    stated = np.concatenate([case.law.error for case in cases])
    real = np.concatenate(
        [np.abs((case.law.variance + 1e-300) / (case.truth.variance + 1e-300) - 1) for case in cases]
    )
    costs = np.array([case.seconds / case.ensemble for case in cases])
    return (
        name,
        len(cases),
        f"{np.mean(variance <= 3):.1%}",
        f"{np.mean(mean <= 3):.1%}",
        int(np.sum((real >= 0.5) & (stated < 0.1))),
        f"{np.median(stated):.1%}",
        f"{np.median(real):.1%}",
        float(np.median(costs)),
        sum(case.seconds > 1.5 * case.ensemble + 0.05 for case in cases),
    )


def goes_to_the_tangent_method(problem, x):
    runs = PlainRuns(problem := problem.pinned(), observe(problem, x, None), 0)
    if runs.seconds > MOST_SECONDS or Planner(runs, None).tangent_seconds() is None:
        return False
    with suppress(wl.DivergenceError):
        return wl.solve(problem, x).method == "tangent"
    return False


def cases_of(arguments):
    solver = flow_alone if arguments.part == "flow" else default_solve
    seeds, most_work = count(arguments.first), MOST_WORK
    if arguments.part == "tangent":
        most_work = np.inf
        seeds = (seed for seed in seeds if goes_to_the_tangent_method(*draw(seed, most_work)))
    for done, seed in enumerate(islice(seeds, arguments.problems), 1):
        drawn = checked(seed, arguments.cache, most_work)
        try:
            if case := solver(seed, *drawn):
                cost, miss = case.seconds / case.ensemble, np.max(misses(case.law, case.truth))
                print(f"{seed}, {case.way}: cost {cost:.2f}, {miss:.1f} errors off", file=sys.stderr)
                yield case
        except wl.DivergenceError:  # At the edge of stability, a run can diverge although 500 others did not.
            print(f"Problem {seed} was refused: one of its runs diverged.", flush=True)
        if done % 30 == 0:
            jax.clear_caches()


def report(cases):
    header = "Variance within 3 errors", "Mean within 3 errors", "Off by half, stating under 10%"
    header += (
        "Median stated error",
        "Median real error",
        "Median cost over an ensemble's",
        "Over 1.5 times + 50 ms",
    )
    ways = Counter(case.way for case in cases).most_common()
    rows = [figures(way, [case for case in cases if case.way == way]) for way, _ in ways]
    print_table(("Method", "Problems", *header), [figures("all", cases), *rows])
    print(
        "Nominal over measured time of a run, quartiles:",
        np.percentile([c.nominal for c in cases], [25, 50, 75]),
    )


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["random", "tangent", "flow", "teacher"], default="random")
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument(
        "--first",
        type=int,
        default=200,
        help="the first seed; choices were made on 0 to 199 and from 1000 on",
    )
    parser.add_argument("--cache", help="a folder that keeps the real runs' moments")
    arguments = parser.parse_args()
    if arguments.part == "teacher":
        print_table(("Seed", "Method", "Median error of std", "Worst", "Cost in members"), teacher())
    else:
        report(list(cases_of(arguments)))
