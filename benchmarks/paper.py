"""The headline: accuracy and speed on the paper's problem, and on a table after short training."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import cpu_seconds, print_table, uci_split

import widelimit as wl

PROBLEM, X = wl.paper_problem(), np.linspace(-1, 1, 25)
WIDTH = PROBLEM.network.width


def worst(found, wanted):
    return f"{np.max(np.abs(np.divide(found, wanted) - 1)):.1%}"


def references(folder):
    """The limit and a real ensemble: from a folder of independent results, or else computed here."""
    if folder:
        return json.loads((folder / "cubic.json").read_text())
    limit, runs = wl.solve(PROBLEM, X, limit=True, rtol=0.001, seed=99), wl.ensemble(PROBLEM, X, members=1000)
    parts = {"scaled_variance": WIDTH * limit.variance, "scaled_init_variance": WIDTH * limit.init_variance}
    return {
        "limit": {"mean": limit.mean, **parts},
        "ensemble": {"mean": runs.mean, "scaled_variance": WIDTH * runs.variance, "members": runs.members},
    }


def accuracy(reference):
    real = f"{reference['ensemble']['members']:,} real runs"
    for limit, against, name in (
        (True, "limit", "the limit"),
        (True, "ensemble", real),
        (False, "ensemble", real),
    ):
        laws, wanted = (
            [wl.solve(PROBLEM, X, seed=seed, limit=limit) for seed in range(10)],
            reference[against],
        )
        init = wanted.get("scaled_init_variance")
        yield (
            "`limit=True`" if limit else "default",
            name,
            worst([WIDTH * law.variance for law in laws], wanted["scaled_variance"]),
            "" if init is None else worst([WIDTH * law.init_variance for law in laws], init),
            f"{max(np.abs(law.mean - wanted['mean']).max() for law in laws):.5f}",
        )


def c_loop(source):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffp-contract=fast"]
        subprocess.run(["gcc", *flags, source, "-lm", "-o", f"{folder}/member"], check=True)
        return float(subprocess.check_output([f"{folder}/member"]).split()[0])


def speed(folder):
    member = cpu_seconds(lambda: wl.ensemble(PROBLEM, X, members=4))[0] / 4
    seeds = [cpu_seconds(lambda seed=seed: wl.solve(PROBLEM, X, seed=seed))[0] for seed in range(10)]
    times = np.linspace(300, 6000, 20)
    entries = {
        "one member of `ensemble`": member,
        **({"one member, in a C loop": c_loop(folder / "member.c")} if folder else {}),
        "`solve`, 25 inputs (median of 10 seeds)": float(np.median(seeds)),
        "`solve`, 25 inputs (slowest seed)": max(seeds),
        "`solve`, 200 inputs": cpu_seconds(lambda: wl.solve(PROBLEM, np.linspace(-1, 1, 200)))[0],
        "`solve`, 25 inputs at 20 times": cpu_seconds(lambda: wl.solve(PROBLEM, X, times=times))[0],
    }
    return [(name, seconds, seconds / member) for name, seconds in entries.items()]


def demo():
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        for name in ("first run, with empty caches", "second run"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "widelimit", "demo"]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            yield name, time.perf_counter() - start


def short_training(folder, data):
    case = next(it for it in json.loads((folder / "tables.json").read_text())["cases"] if it["steps"] == 200)
    x, y, queries, _ = uci_split(data, case["table"], standardise=True)
    problem = wl.Problem(wl.Network(256), wl.Table(x, y), wl.SGD(0.1, 200, 32, weight_decay=1e-4))
    member = cpu_seconds(lambda: wl.ensemble(problem, queries[:30], members=200), 1)[0] / 200
    for seed in range(3):
        seconds, law = cpu_seconds(lambda seed=seed: wl.solve(problem, queries[:30], seed=seed), 1)
        pairs = (law.variance, case["std"]), (law.variance + law.data_variance, case["bootstrap_std"])
        errors = (f"{np.median(np.abs(np.sqrt(found) / wanted - 1)):.1%}" for found, wanted in pairs)
        yield seed, law.method, *errors, seconds, round(seconds / member)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reference", type=Path, help="a folder with cubic.json, tables.json and member.c")
    parser.add_argument("--data", type=Path, help="the folder of UCI tables")
    arguments = parser.parse_args()
    print_table(
        ("`solve`", "Against", "Variance", "Initial part", "Mean"), accuracy(references(arguments.reference))
    )
    print_table(("Warm", "CPU s", "Members"), speed(arguments.reference))
    print_table(("`widelimit demo`", "Wall s"), demo())
    if arguments.reference and arguments.data:
        header = "Seed", "Method", "Error of sd", "With data part", "CPU s", "Members"
        print_table(header, short_training(arguments.reference, arguments.data))
