"""The law of deep models from three runs, and the decisions that rest on it, against 60 real runs of each.

python benchmarks/deep.py --cache DIR [--only PATTERN] [PART ...]
"""

import argparse
import multiprocessing
import re
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from common import cpu_seconds, print_table
from deep_recipes import RECIPES
from network_cases import kept
from scipy import optimize, special, stats

import widelimit as wl

RUNS, TRIPLES, DRAWS = 60, 6, 300
FIRST_SEED = 1000  # Lower ones may be used to tune.
BANDS = [0.02, 0.05, 0.1, 0.2, 0.3, 1]


class Runs:
    """A recipe's outputs for every seed, and the modules of the first few."""

    def __init__(self, name, cache):
        self.name, self.recipe, self.cache = name, RECIPES[name], cache
        self.X, self.y, self.queries, self.truth = self.recipe.data()
        self.X, self.y, self.truth = (
            self.X[: self.recipe.rows],
            self.y[: self.recipe.rows],
            self.truth.numpy(),
        )
        self.weights, self.outputs = kept(cache, f"deep-{name}", self._train)
        self.classifies = self.recipe.outputs == "logits"
        self.metric = "accuracy" if self.classifies else "rmse"

    def _train(self):
        weights, outputs = [], []
        for seed in range(RUNS):
            outputs.append(self.recipe.predict(model := self.recipe.train(FIRST_SEED + seed)))
            weights += [
                {key: each for key, each in model.state_dict().items() if "bert.embeddings" not in key}
            ] * (seed < 3 * TRIPLES)
        return weights, np.array(outputs, float)

    def triples(self):
        """Three modules, their outputs, and the other runs' outputs."""
        models = [self.recipe.build().eval() for _ in range(3)]
        for seeds in np.arange(3 * TRIPLES).reshape(-1, 3):
            for model, seed in zip(models, seeds, strict=True):
                model.load_state_dict(self.weights[seed], strict=False)
            yield models, self.outputs[seeds], np.delete(self.outputs, seeds, axis=0)

    def scores(self, outputs):
        if self.classifies:
            return np.mean(outputs.argmax(axis=2) == self.truth, axis=1)
        return np.sqrt(np.mean((outputs - self.truth) ** 2, axis=1))

    def law(self, outputs):
        return wl.stability(outputs, outputs=self.recipe.outputs)

    def draws(self, size, count=DRAWS):
        rng = np.random.default_rng(0)
        return (self.outputs[rng.permutation(RUNS)[:size]] for _ in range(count))


def variance_of(outputs):
    return (outputs - outputs.mean(axis=2, keepdims=True) if outputs.ndim > 2 else outputs).var(
        axis=0, ddof=1
    )


def worth(variance, others):
    """How many plain runs estimate the logarithm of the variance as well, less the truth's own noise."""
    half = (len(others) - 1) / 2
    gaps = np.log(variance / variance_of(others)) + special.digamma(half) - np.log(half)
    square = max(np.mean(gaps**2) - special.polygamma(1, half), 0.01)
    return 1 + 2 * optimize.brentq(lambda each: special.polygamma(1, each) - square, 1e-3, 1e4)


def label_shares(outputs):
    return np.mean(outputs.argmax(axis=2)[..., None] == np.arange(outputs.shape[2]), axis=0)


def churn_of(outputs):
    return np.mean(1 - (label_shares(outputs) ** 2).sum(axis=1)) * len(outputs) / (len(outputs) - 1)


def honesty(gaps, errors):
    """The share within three stated errors, and the median stated error over the median real one."""
    gaps, errors = np.abs(np.ravel(gaps)), np.ravel(errors)
    return f"{np.mean(gaps <= 3 * errors):.0%}, {np.median(errors) / np.median(gaps):.1f}"


def accuracy(cases):
    """What three runs are worth, and whether the variance's error holds."""
    table = []

    def row(case):
        worths, tangent, gaps, errors = [], [], [], []
        for models, outputs, others in case.triples():
            law = wl.stability(models, case.queries, train=(case.X, case.y))
            worths.append([worth(each.variance, others) for each in (case.law(outputs), law)])
            if case.name != "fine-tune":  # There, each call takes as long as several runs.
                form = wl.linearise(models, wl.Table(case.X, case.y))
                tangent.append(worth(form.law(case.queries).variance, others))
            gaps.append(variance_of(others) / law.variance - 1)
            errors.append(law.error)
        table.append(stats.gmean(worths))
        return case.name, *table[-1], stats.gmean(tangent) if tangent else "", honesty(gaps, errors)

    print_table(["Recipe", "Outputs", "Modules", "`linearise`", "Variance"], map(row, cases))
    print("Geometric means:", stats.gmean(table).round(1), "\n")


def answers(cases):
    """Churn, a metric's spread and flip probabilities, from three runs' outputs."""
    flips = []

    def row(case):
        laws, std = [case.law(each) for each in case.draws(3)], case.scores(case.outputs).std(ddof=1)
        spreads = [law.spread(case.metric, case.truth) for law in laws]
        found = [np.median([each.std for each in spreads]) / std]
        found.append(honesty([each.std - std for each in spreads], [each.std_error for each in spreads]))
        if not case.classifies:
            return case.name, *found, "", ""
        real = churn_of(case.outputs)
        gaps, counted = (
            [law.churn - real for law in laws],
            [churn_of(each) - real for each in case.draws(3)],
        )
        flips.extend((law.flip_probability, 1 - label_shares(case.outputs).max(axis=1)) for law in laws[:30])
        return (
            case.name,
            *found,
            honesty(gaps, [law.churn_error for law in laws]),
            np.linalg.norm(gaps) / np.linalg.norm(counted),
        )

    print_table(["Recipe", "Spread/real", "Spread", "Churn", "Churn's error/counting's"], map(row, cases))
    if flips:
        stated, real = np.hstack(flips)
        bands = [np.digitize(stated, BANDS) == band for band in range(1, len(BANDS))]
        cells = [f"{stated[band].mean():.1%} / {real[band].mean():.1%}" for band in bands]
        print_table(["Flips", *(f"from {edge:.0%}" for edge in BANDS[:-1])], [["Stated / real", *cells]])


def decisions(cases):
    """Three runs against three of the same recipe; the gain is two standard deviations."""

    def row(case):
        gain, found = 2 * case.scores(case.outputs).std(ddof=1), []
        for six in case.draws(6):
            low, high = wl.compare(
                six[:3], six[3:], case.truth, metric=case.metric, outputs=case.recipe.outputs
            ).interval
            welch = stats.ttest_ind(*np.split(case.scores(six), 2), equal_var=False).confidence_interval()
            found.append([not low < 0 < high, low + gain > 0, welch.low + gain > 0])
        return case.name, *(
            f"{each:.1%}" for each in (*np.mean(found, axis=0), *_changes(case), *_broken(case))
        )

    header = [
        "False alarms",
        "Gain caught",
        "By Welch",
        "Rows listed",
        "Planted found",
        "Sound named",
        "Broken named",
    ]
    print_table(["Recipe", *header], map(row, cases))


def _changes(case):
    rng, found = np.random.default_rng(0), []
    for *old, new in case.draws(4, 30):
        law = case.law(old)
        found.append([len(wl.changes(law, new).rows) / len(new), np.nan])
        if case.classifies:  # Swap the two leading logits, on a thirtieth of the rows, where no run differs.
            rows = rng.permutation(np.flatnonzero(label_shares(case.outputs).max(axis=1) == 1))[
                : len(new) // 30
            ]
            pairs = np.argsort(new[rows])[:, -2:]
            new[rows[:, None], pairs] = new[rows[:, None], pairs[:, ::-1]]
            found[-1][1] = np.isin(rows, wl.changes(law, new).rows).mean()
    return np.mean(found, axis=0)


def _broken(case):
    def train():
        ways = {"faster": 100}, {"share": 0.1}
        return [case.recipe.predict(case.recipe.train(seed, **way)) for way in ways for seed in (900, 901)]

    broken = kept(case.cache, f"deep-{case.name}-broken", train)
    named = [3 in case.law([*sound, run]).outlying_runs for run in broken for sound in case.draws(3, 10)]
    return np.mean([bool(case.law(four).outlying_runs) for four in case.draws(4)]), np.mean(named)


def cost(cases):
    """Warm CPU time of `stability`, over that of the three modules' plain prediction of the same rows."""

    def row(case):
        models, found = next(case.triples())[0], []
        for rows in (case.queries, torch.cat([case.queries] * 10)):
            with torch.no_grad():
                plain = cpu_seconds(
                    lambda rows=rows: [model(each) for model in models for each in rows.split(600)]
                )[0]
            found += [
                plain,
                cpu_seconds(lambda rows=rows: wl.stability(models, rows, outputs=case.recipe.outputs))[0]
                / plain,
            ]
        return case.name, *found

    print_table(["Recipe", "600 rows (s)", "Ratio", "6,000 rows (s)", "Ratio"], map(row, cases))


def _large(rows, classes):
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((6 if classes < 100 else 3, rows, classes), np.float32)
    logits += 4 * rng.standard_normal((rows, classes), np.float32)
    start = time.process_time()
    law = wl.stability(logits[:3], outputs="logits")
    times = [time.process_time()]
    str(law)
    times.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    str(wl.compare(logits[:3], logits[-3:], law.labels, metric="accuracy", outputs="logits"))
    return f"{rows:,} × {classes:,}", *np.diff([start, *times, time.process_time()]), peak


def scale(_):
    """Arrays of three runs' logits, each size in a process of its own."""
    sizes = (10_000, 10), (100_000, 10), (5000, 1000), (50_000, 1000)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        header = [
            "Rows × classes",
            "`stability` (s)",
            "Flips (s)",
            "`compare` (s)",
            "Peak GB of the first two, with PyTorch and the input",
        ]
        print_table(header, (fresh.submit(_large, *size).result() for size in sizes))


def main():
    parts = {part.__name__: part for part in (scale, accuracy, answers, decisions, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--cache", type=Path, required=True, help="where to keep the real runs")
    parser.add_argument("--only", default="", help="only the recipes whose names match this pattern")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Run . looks broken|Precision loss")
    for name in options.parts or parts:
        parts[name](Runs(each, options.cache) for each in RECIPES if re.search(options.only, each))


if __name__ == "__main__":
    main()
