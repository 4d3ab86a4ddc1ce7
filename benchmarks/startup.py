"""Whole scripts in new processes, beside one that starts JAX and sums an array."""

import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
from common import print_table

BASELINE = "import jax.numpy as jnp; print(jnp.arange(1000.0).sum())"
HEAD = "import numpy as np, widelimit as wl; x = np.linspace(-1, 1, 25); "
SCRIPTS = {
    "`solve`, the paper's problem": "print(wl.solve(wl.paper_problem(), x).std)",
    "`train`, the paper's problem": "print(wl.train(wl.paper_problem()).predict(x))",
    "`gibbs`, one input": (
        "print(wl.gibbs(wl.Table(x, x**3), amplitude_decay=0.01, hidden_decay=0.001, temperature=0.001))"
    ),
}
TURNS = 5


def seconds(code, cache):
    """The CPU time and the wall time of one process."""
    environment = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    environment["XDG_CACHE_HOME"] = cache
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.perf_counter() - start


def row(name, code):
    with tempfile.TemporaryDirectory() as cache:
        first = seconds(code, cache)[0]
        # They take turns, as machines drift.
        later, baseline = np.swapaxes(
            [[seconds(c, cache) for c in (code, BASELINE)] for _ in range(TURNS)], 0, 1
        )
    return (
        name,
        first,
        np.median(later[:, 0]),
        np.median(baseline[:, 0]),
        *np.median(later / baseline, axis=0),
    )


if __name__ == "__main__":
    header = "Script", "First run, CPU s", "Later runs", "JAX alone", "Ratio", "Ratio in wall time"
    print_table(header, (row(name, HEAD + code) for name, code in SCRIPTS.items()))
