"""Both regressors beside their peers on the standard UCI splits.

python benchmarks/uci.py --data DIR --cache DIR   # accuracy; the cache lets a stopped run resume
python benchmarks/uci.py --data DIR --timing      # speed and memory alone
"""

import argparse
import json
import resource
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import uci_peers
from common import UCI, cpu_seconds, print_table, uci_split
from scipy.stats import norm

import widelimit as wl

ALL_SPLITS = {"yacht": 20, "energy": 20, "concrete": 20, "power-plant": 20, "protein": 5}
# Every method is compared on these first splits; the slow peers set their number.
SHARED_SPLITS = {"yacht": 20, "energy": 10, "concrete": 10, "power-plant": 3, "protein": 1}
MOST_ROWS_FOR_GAUSSIAN_PROCESS = 2000


def ours(name, X, y):
    model = getattr(wl, name)(random_state=0).fit(X, y)
    return lambda X, y: model.explain(X, y=y)[["prediction", "log_density", "lower", "upper"]].to_numpy().T


def normal(peer, X, y):
    """A peer that gives a standard deviation, or `None`, in place of a density."""
    predict = peer(X, y)

    def explain(X, y):
        mean, std, lower, upper = predict(X)
        return mean, np.nan if std is None else norm.logpdf(y, mean, std), lower, upper

    return explain


METHODS = {
    "MeanFieldRegressor": partial(ours, "MeanFieldRegressor"),
    "AdaptiveKernelRegressor": partial(ours, "AdaptiveKernelRegressor"),
    "Random features": partial(normal, uci_peers.random_features),
    "Deep ensemble": partial(normal, uci_peers.deep_ensemble),
    "Gaussian process": partial(normal, uci_peers.gaussian_process),
    "NGBoost": partial(normal, uci_peers.ngboost),
    "MAPIE": partial(normal, uci_peers.mapie),
}


@cache
def score(data, folder, method, table, split):
    """Test RMSE, NLL, coverage of 90% intervals, and the CPU seconds of the fit."""
    saved = folder and folder / f"{method}-{table}-{split}.json"
    if saved and saved.exists():
        return json.loads(saved.read_text())
    X, y, X_test, y_test = uci_split(data, table, split)
    if method == "Gaussian process" and len(y) > MOST_ROWS_FOR_GAUSSIAN_PROCESS:
        return [np.nan] * 4
    start = time.process_time()
    predict = METHODS[method](X, y)
    seconds = time.process_time() - start
    mean, log_density, lower, upper = predict(X_test, y_test)
    nll = -np.mean(log_density)
    covered = np.mean((lower <= y_test) & (y_test <= upper))
    result = [float(value) for value in (np.sqrt(np.mean((y_test - mean) ** 2)), nll, covered, seconds)]
    if saved:
        folder.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(result))
    return result


def accuracy_row(options, method, table, splits):
    results = np.array([score(options.data, options.cache, method, table, split) for split in range(splits)])
    means, errors = results.mean(axis=0), results.std(axis=0) / np.sqrt(max(splits - 1, 1))
    cells = [f"{means[i]:.2f}" + (f" ± {errors[i]:.2f}" if splits > 1 else "") for i in range(2)]
    cells += [f"{means[2]:.1%}", f"{np.median(results[:, 3]):.1f}"]
    return [table, splits, method, *("–" if "nan" in cell else cell for cell in cells)]


def accuracy(options):
    header = ["Table", "Splits", "Method", "RMSE", "NLL", "Coverage", "Fit, CPU s"]
    row, tables = partial(accuracy_row, options), options.tables
    if "MeanFieldRegressor" in options.methods:
        print_table(header, (row("MeanFieldRegressor", table, ALL_SPLITS[table]) for table in tables))
    print_table(
        header, (row(name, table, SHARED_SPLITS[table]) for table in tables for name in options.methods)
    )


def timing_rows(data):
    X, y, _, _ = uci_split(data, "concrete")
    model = wl.MeanFieldRegressor(random_state=0)
    start = time.process_time()
    model.fit(X, y)
    yield "First fit on concrete, with compilation", time.process_time() - start, "CPU s"
    yield "Warm fit on concrete", cpu_seconds(lambda: model.fit(X, y), 2)[0], "CPU s"
    yield "Gaussian process on concrete", cpu_seconds(lambda: uci_peers.gaussian_process(X, y), 1)[0], "CPU s"
    rng = np.random.default_rng(0)
    queries = rng.choice(X, 100_000) + 0.1 * X.std(axis=0) * rng.standard_normal((100_000, X.shape[1]))
    seconds, _ = cpu_seconds(lambda: model.predict(queries, return_std=True), 1)
    yield "Predicting with std", round(len(queries) / seconds), "rows a CPU second"
    X, y, _, _ = uci_split(data, "protein")
    start, wall = time.process_time(), time.perf_counter()
    model.fit(X, y)
    yield "Fit on protein", time.process_time() - start, "CPU s"
    yield "Fit on protein", time.perf_counter() - wall, "s"
    yield "Peak memory", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, "GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder of UCI tables")
    parser.add_argument("--cache", type=Path, help="a folder that keeps each finished fit's scores")
    parser.add_argument("--tables", nargs="+", choices=list(UCI), default=list(UCI))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--timing", action="store_true", help="measure speed and memory alone")
    arguments = parser.parse_args()
    if arguments.timing:
        print_table(["Task", "Figure", "Unit"], timing_rows(arguments.data))
    else:
        accuracy(arguments)
