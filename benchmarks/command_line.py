"""What the command line adds to the regressor: start-up, reading and writing, and memory.

Run `python benchmarks/command_line.py`. It needs no data, and takes about a minute.
With `--data DIR`, the UCI folder, it checks `fit`'s advice on more rows instead, in about as long.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import cpu_seconds, print_table, uci_split

import widelimit as wl

INPUTS, TRAINING_ROWS = 8, 1030  # The size of the concrete table.


def python(*words):
    """CPU seconds and peak megabytes of one process."""
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"python {words} failed")
    return usage.ru_utime + usage.ru_stime, round(usage.ru_maxrss / 1024)


def run(*words):
    return python("-m", "widelimit", *words)


def write_table(path, rows, **style):
    rng = np.random.default_rng(rows)
    for start in range(0, rows, 50_000):  # In pieces, since a child's peak memory starts from its parent's.
        x = rng.uniform(-100, 100, (min(rows - start, 50_000), INPUTS))
        y = np.sin(x[:, 0] / 40) * x[:, 1] + x[:, 2] + rng.normal(0, 5, len(x))
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y).round(2)
        frame.to_csv(path, mode="a", header=not start, index=False, **style)
    return path


def python_rates(model, path):
    """Rows a CPU second, once they are a frame."""
    regressor, frame = wl.load(model), pd.read_csv(path)
    for name, rows in (("predict", 100_000), ("predict_interval", 100_000), ("attributions", 2000)):
        seconds, _ = cpu_seconds(partial(getattr(regressor, name), frame[:rows]), repeats=2)
        yield f"`{name}`", f"{round(len(frame[:rows]) / seconds, -2):,.0f}"


def measure(folder, rows):
    model, train = folder / "model", write_table(folder / "train.csv", TRAINING_ROWS)
    three, large = (write_table(folder / f"{count}.csv", count) for count in (3, rows))
    yield "`--help`", run("--help")[0], ""
    for cache in ("first", "second"):
        yield f"`fit`, {cache} run", *run("fit", train, "--target", "y", "--output", model)
    pairs = [(python("-c", "import pandas"), run("predict", model, three)) for _ in range(3)]
    pandas, short = map(min, zip(*pairs, strict=True))
    yield '`python -c "import pandas"`', *pandas
    yield f"`predict` 3 rows ({short[0] / pandas[0]:.1f} times that)", *short
    run("example", folder)
    saved = folder / "saved-runs"
    old, new, truth = sorted(saved.glob("old-*.csv")), sorted(saved.glob("new-*.csv")), saved / "labels.csv"
    yield "`stability`", *run("stability", *old)
    yield "`compare`", *run("compare", "--a", *old, "--b", *new, "--truth", truth)
    yield "`changes`", *run("changes", "--runs", *old, "--new", new[0])
    yield "`explain` 1 row", *run("explain", model, three)
    yield "`explain --plot`", *run("explain", model, three, "--plot", folder / "why.png")
    yield "`evaluate`", *run("evaluate", model, train)
    pd.read_csv(train).eval("y = y > 0").to_csv(labelled := folder / "classes.csv", index=False)
    classify = "fit", labelled, "--target", "y", "--output", folder / "classes"
    yield "`fit` of classes, second run", *[run(*classify) for _ in range(2)][1]
    yield "`predict` 3 rows of classes", *run("predict", folder / "classes", three)
    yield f"`predict` {rows:,} rows", *run("predict", model, large)


def check_advice(folder):
    """The narrowing promised from a quarter of the rows, and what all of them then give on test rows."""
    for name in ("yacht", "energy", "concrete", "power-plant"):
        x, y, test, _ = uci_split(folder, name)
        quarter = np.random.default_rng(0).permutation(len(y))[: len(y) // 4]
        few, many = (wl.MeanFieldRegressor(random_state=0).fit(x[r], y[r]) for r in (quarter, slice(None)))
        promised = next(iter(few.dependence_["scores"].values()))["gain_from_rows"]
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
            os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
            print_table(["Command", "CPU seconds", "Peak MB"], measure(Path(scratch), arguments.rows))
            files = Path(scratch, "model"), Path(scratch, f"{arguments.rows}.csv")
            print_table(["In Python", "Rows a CPU second"], python_rates(*files))
