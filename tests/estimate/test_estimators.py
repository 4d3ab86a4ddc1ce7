"""`stability` on scikit-learn's estimators, against many more fits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.linear_model import Ridge, SGDClassifier, SGDRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import widelimit as wl

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NUMBERS, CODES = make_classification(900, 6, n_informative=4, n_classes=3, random_state=0)
FRAME = pd.DataFrame(NUMBERS, columns=list("abcdef")).assign(
    word=np.array(["x", "y"])[CODES % 2 * (NUMBERS[:, 0] > 1)]
)
X, QUERIES, LABELS = FRAME[:300], FRAME[300:], np.array(["low", "middle", "high"])[CODES]


def fit(last, y=LABELS[:300], rows=slice(None)):
    encoder = make_column_transformer((OneHotEncoder(), ["word"]), remainder=StandardScaler())
    return make_pipeline(encoder, last).fit(X.iloc[rows], y[rows])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda seed: RandomForestClassifier(10, random_state=seed),
        lambda seed: SGDClassifier(alpha=0.01, random_state=seed),
        lambda seed: MLPClassifier(32, learning_rate_init=0.02, early_stopping=True, random_state=seed),
    ],
)
@pytest.mark.filterwarnings("ignore:Run . looks broken")
def test_churn_is_that_of_real_fits_whose_split_follows_the_seed(make, classes):
    y = LABELS[:300] if classes == 3 else LABELS[:300] == "low"
    if classes == 3 and isinstance(make(0), MLPClassifier):
        y = 10 * CODES[:300]  # scikit-learn 1.6.0 cannot stop early on labels that are words.
    models = [fit(make(seed), y, np.random.default_rng(seed).permutation(300)[:240]) for seed in range(9)]
    labels = np.array([model.predict(QUERIES) for model in models])
    for start in range(0, 9, 3):
        law = wl.stability(iter(models[start : start + 3]), QUERIES, train=(X, y))
        own = labels[start : start + 3]
        assert law.churn == pytest.approx(np.mean(own != np.roll(own, 1, axis=0)), rel=0.05)
        np.testing.assert_array_equal(law.labels[agreed := (own == own[0]).all(axis=0)], own[0, agreed])


def test_the_variance_of_a_forest_and_the_refusals():
    y = NUMBERS[:300, 0] * NUMBERS[:300, 1]
    models = [fit(ExtraTreesRegressor(5, random_state=seed), y) for seed in range(30)]
    law, real = (
        wl.stability(models[:3], QUERIES),
        np.var([each.predict(QUERIES) for each in models], 0, ddof=1),
    )
    assert np.mean(np.abs(real / law.variance - 1) < 3 * law.error) > 0.9
    for runs, more, message in [
        ([fit(Ridge(), y), fit(Ridge(), y)], {}, "ignores its seed"),
        ([*models[:2], fit(Ridge(), y + 3)], {"train": (X, y)}, "Run 2 does not fit"),
        ([models[0], Ridge()], {}, "Run 1 cannot be read.*not fitted"),
        (models[0], {}, "must be a list"),
        (models, {"queries": None}, "need queries"),
    ]:
        with pytest.raises(ValueError, match=message):
            wl.stability(runs, **{"queries": QUERIES} | more)


def test_a_binary_classifiers_law_takes_probabilities_and_honours_a_threshold():
    y, truth = CODES[:300] == 0, CODES[300:] == 0
    models = [fit(RandomForestClassifier(15, min_samples_leaf=3, random_state=seed), y) for seed in range(4)]
    law, chances = wl.stability(models[:3], QUERIES), [each.predict_proba(QUERIES) for each in models]
    for new in (chances[3], chances[3][:, 1]):
        assert len(wl.changes(law, new).rows) < 3
    assert wl.compare(law, chances[3][:, 1], truth, metric="accuracy").b.mean == models[3].score(
        QUERIES, truth
    )
    brier = np.mean([(each[:, 1] - truth) ** 2 for each in chances[:3]])
    assert law.spread(lambda y, p: np.mean((p - y) ** 2), truth).mean == pytest.approx(brier, rel=0.01)
    eager = [fit(FixedThresholdClassifier(each[-1], threshold=0.1), y) for each in models]
    real = np.mean([each.score(QUERIES, truth) for each in eager])
    assert wl.stability(eager, QUERIES).spread("accuracy", truth).mean == pytest.approx(real)
    two = [MLPClassifier(max_iter=5, random_state=seed).fit(NUMBERS, NUMBERS[:, :2] > 0) for seed in (0, 1)]
    with pytest.raises(ValueError, match="several targets"):
        wl.stability(two, NUMBERS)


@pytest.mark.filterwarnings("error")
def test_neither_linear_models_nor_trees_raise_false_alarms():
    x, y = NUMBERS[:, :2], NUMBERS[:, 0] + np.sin(NUMBERS[:, 2])
    lines = np.array([SGDRegressor(random_state=seed).fit(x[:300], y[:300]).predict(x) for seed in range(60)])
    assert not any(wl.stability(each, outputs="values").outlying_runs for each in np.split(lines, 20))
    trees = [
        DecisionTreeRegressor(random_state=s).fit(NUMBERS[:300], y[:300]).predict(NUMBERS[300:])
        for s in range(4)
    ]
    assert len(wl.changes(wl.stability(trees[:3], outputs="values"), trees[3]).rows) < 2
