"""The seeds' parts of the variance, from real retrainings to the columns of `explain`."""

import numpy as np
import pytest

from widelimit.estimators.selection.learn import learn
from widelimit.estimators.selection.search import Search
from widelimit.estimators.selection.training import Workers


def sample(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(300, 4))
    return x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=300)


def retrained_in_pairs(search, x):
    """Predictions, (pairs, 2, rows). A pair starts from the same weights, and differs by its batches."""
    task, fold, share = search.best.task, search.everything, search.share(search.best)
    jobs = [search.job(task, fold, (7, k // 2))._replace(order=(8, k)) for k in range(20)]
    runs = [search.predictor(task, it, fold, share).predict(x) for it in search.workers.train(task, jobs)]
    return np.reshape(runs, (10, 2, -1))


def test_they_match_real_retrainings(rows_of):
    """One table measures each level only roughly, so their mean over tables is what can be checked."""
    x, workers, ratios, likeness = sample(99)[0], Workers(lambda ticks: None), [], []
    for seed in range(16):
        rows = rows_of(*sample(seed))
        pairs = retrained_in_pairs(Search(rows, 32, workers), x)
        both, batches = (pairs.var(axis=axis, ddof=1).mean(axis=0) for axis in (0, 1))
        init, sgd, _ = 8 * learn(rows, workers, width=32, members=8, seed=0).committee.moments(x).variances
        ratios.append([init.mean() / (both - batches).mean(), sgd.mean() / batches.mean()])
        likeness.append(np.corrcoef(np.log(init + sgd), np.log(both))[0, 1])
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], rel=0.2) and np.mean(likeness) > 0.5


def test_explain_gives_the_networks_own(model, table):
    (target,), explained = model._model.targets, model.explain(table[2])
    own = target.committee.moments(model._model.standardised(table[2])).variances * target.unit**2
    for name, variances in zip(("init", "sgd", "data"), own, strict=True):
        assert np.median(explained[f"{name}_variance"] / variances) == pytest.approx(1)
