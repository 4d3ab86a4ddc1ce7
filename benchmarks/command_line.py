"""What the command line adds to the regressor: start-up, reading and writing, and memory.

Run `python benchmarks/command_line.py`. It needs no data, and takes about a minute.
With `--data DIR`, the UCI folder, it checks `fit`'s advice on more rows instead, in about as long.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import print_table, uci_split

INPUTS, TRAINING_ROWS = 8, 1030  # The size of the concrete table.


def run(*words):
    """CPU seconds and peak megabytes of one command."""
    process = subprocess.Popen(
        [sys.executable, "-m", "widelimit", *map(str, words)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"widelimit {words[0]} failed")
    return usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss / 1024)


def write_table(path, rows, **style):
    rng = np.random.default_rng(rows)
    for start in range(0, rows, 50_000):  # In pieces, since a child's peak memory starts from its parent's.
        x = rng.uniform(-100, 100, (min(rows - start, 50_000), INPUTS))
        y = np.sin(x[:, 0] / 40) * x[:, 1] + x[:, 2] + rng.normal(0, 5, len(x))
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y).round(2)
        frame.to_csv(path, mode="a", header=not start, index=False, **style)
    return path


def regressor_seconds(model, path):
    """What the same rows cost in Python, once they are an array."""
    from widelimit.estimators import load

    regressor, x = load(model), pd.read_csv(path).drop(columns="y").to_numpy()
    regressor.explain(x[:20_000])
    start = time.process_time()
    regressor.explain(x)
    return time.process_time() - start


def measure(folder, rows):
    model, train = folder / "model", write_table(folder / "train.csv", TRAINING_ROWS)
    small, large = (write_table(folder / f"{count}.csv", count) for count in (rows // 10, rows))
    yield "`--help`", run("--help")[0], ""
    for cache in ("first", "second"):
        yield f"`fit`, {cache} run", *run("fit", train, "--target", "y", "--output", model)
    one = write_table(folder / "one.csv", 1)
    for cache in ("first", "second"):
        yield f"`predict` 1 row, {cache} run", *run("predict", model, one)
    yield f"`predict` {rows // 10:,} rows", *run("predict", model, small)
    yield f"`predict` {rows:,} rows", *run("predict", model, large)
    german = write_table(folder / "german.csv", rows, sep=";", decimal=",")
    yield "the same with decimal commas", *run("predict", model, german)
    yield "the regressor's share of that", regressor_seconds(model, large), ""


def check_advice(folder):
    """The narrowing promised from a quarter of the rows, and what all of them then give on test rows."""
    from widelimit.cli.report import score_fit
    from widelimit.estimators import MeanFieldRegressor

    for name in ("yacht", "energy", "concrete", "power-plant"):
        x, y, test, _ = uci_split(folder, name)
        quarter = np.random.default_rng(0).permutation(len(y))[: len(y) // 4]
        few, many = (MeanFieldRegressor(random_state=0).fit(x[r], y[r]) for r in (quarter, slice(None)))
        promised = score_fit(few, x[quarter], np.ones(len(quarter)))["gain_from_rows"]
        found = 1 - many.explain(test)["std"].median() / few.explain(test)["std"].median()
        yield name, len(quarter), f"{promised:.0%}", f"{found:.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    if arguments.data:
        print_table(["Table", "Rows", "Promised", "Found"], check_advice(arguments.data))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            print_table(["Command", "CPU seconds", "Peak MB"], measure(Path(scratch), arguments.rows))
