"""The headline: accuracy and speed on the paper's problem."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import cpu_seconds, print_table

import widelimit as wl

PROBLEM, X = wl.paper_problem(), np.linspace(-1, 1, 25)
WIDTH = PROBLEM.network.width


def worst(found, wanted):
    return f"{np.max(np.abs(np.divide(found, wanted) - 1)):.1%}"


def misses(law, wanted):
    error = np.hypot(law.error, wanted.get("relative_standard_error", 0))
    return np.abs(WIDTH * law.variance / wanted["scaled_variance"] - 1) / error


def accuracy(reference):
    real = f"{reference['ensemble']['members']:,} real runs"
    for limit, against, name in (
        (True, "limit", "the limit"),
        (True, "ensemble", real),
        (False, "ensemble", real),
    ):
        laws, wanted = (
            [wl.solve(PROBLEM, X, seed=seed, limit=limit) for seed in range(10, 20)],
            reference[against],
        )
        init = wanted.get("scaled_init_variance")
        yield (
            "`limit=True`" if limit else "default",
            name,
            worst([WIDTH * law.variance for law in laws], wanted["scaled_variance"]),
            f"{max(misses(law, wanted).max() for law in laws):.1f}",
            "" if init is None else worst([WIDTH * law.init_variance for law in laws], init),
            f"{max(np.abs(law.mean - wanted['mean']).max() for law in laws):.5f}",
        )


def speed():
    member = cpu_seconds(lambda: wl.ensemble(PROBLEM, X, members=4))[0] / 4
    seeds = [cpu_seconds(lambda seed=seed: wl.solve(PROBLEM, X, seed=seed))[0] for seed in range(10, 20)]
    times = np.linspace(300, 6000, 20)
    entries = {
        "one member of `ensemble`": member,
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


if __name__ == "__main__":
    reference = json.loads((Path(__file__).parent / "reference" / "cubic.json").read_text())
    header = "`solve`", "Against", "Variance", "In stated errors", "Initial part", "Mean"
    print_table(header, accuracy(reference))
    print_table(("Call", "CPU s", "Warm members"), speed())
    print_table(("`widelimit demo`", "Wall s"), demo())
