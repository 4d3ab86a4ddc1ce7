"""The classifier's own conventions. Its calibration is tested with the error bars."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import widelimit as wl


@pytest.fixture(scope="module")
def labels(table):
    return [np.array([7, -1, 30])[np.digitize(y, [-0.5, 0.5])] for y in (table[1], table[3])]


@pytest.fixture(scope="module")
def classifier(table, labels):
    return wl.MeanFieldClassifier(width=16, random_state=0).fit(table[0], labels[0])


def test_explain_agrees_with_the_other_methods(classifier, table, labels):
    X, truth = np.r_[table[2], [[np.nan, 0.0]]], np.r_[labels[1], 99]
    found, chances = classifier.explain(X, 0.8, y=truth), classifier.predict_proba(X)
    assert classifier.classes_.tolist() == [-1, 7, 30] and classifier.score(X, truth) > 0.75
    np.testing.assert_array_equal(found["prediction"], classifier.predict(X))
    np.testing.assert_allclose(
        found[["probability_-1", "probability_7", "probability_30"]], chances, atol=1e-9
    )
    assert found["set"].tolist() == [
        tuple(classifier.classes_[row]) for row in classifier.predict_set(X, 0.8)
    ]
    np.testing.assert_allclose(found.filter(like="_variance").sum(axis=1), 1 - (chances**2).sum(axis=1))
    held = [label in members for label, members in zip(truth, found["set"], strict=True)]
    assert np.mean(held == (found["covering_level"] <= 0.8)) > 0.995
    assert found["log_density"].iloc[-1] == -np.inf and found["outside"].iloc[-1]


def test_results_on_the_training_rows_are_in_labels(classifier, labels, table, tmp_path):
    classifier.save(tmp_path / "model", store_rows=True)
    loaded = wl.MeanFieldClassifier.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.validation_, classifier.validation_)
    pd.testing.assert_frame_equal(loaded.explain(table[2]), classifier.explain(table[2]))
    assert loaded.targets_.tolist() == loaded.validation_["target"].tolist() == labels[0].tolist()
    with pytest.raises(ValueError, match="class MeanFieldClassifier"):
        wl.MeanFieldRegressor.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", np.nan, "a"], "no label .* row 2"),
        (["a"] * 4, "one class"),
        ([0.5, 1.5, 2.2, 0], "continuous"),
    ],
)
def test_what_is_no_label_is_refused(y, message):
    with pytest.raises(ValueError, match=message):
        wl.MeanFieldClassifier().fit(np.eye(4), y)


def test_weights_that_balance_a_rare_class_take_effect():
    rng, y = np.random.default_rng(0), np.arange(600) < 8
    X, weights = rng.normal(size=(600, 4)) + np.outer(y, [1.3, -0.9, 0, 0]), np.where(y, 74.0, 1.0)
    model = wl.MeanFieldClassifier(width=16, random_state=0).fit(X, y, weights)
    assert np.average(model.predict_proba(X)[:, 1], weights=weights) == pytest.approx(0.5, abs=0.07)


def test_the_claim_about_refitting_is_true(table, labels):
    models = [
        wl.MeanFieldClassifier(width=8, random_state=seed).fit(table[0], labels[0]) for seed in range(4)
    ]
    said = [model.predict(table[2]) for model in models]
    real = np.mean([first != second for first, second in combinations(said, 2)])
    claims = [model.dependence_["scores"]["random"]["flip_probability"] for model in models]
    assert real / 2 < np.mean(claims) < 2 * real


def test_a_sure_rule_stays_sure_beside_a_long_tail():
    rng = np.random.default_rng(0)
    X = np.c_[rng.exponential(size=3000) * (rng.random(3000) < 0.7), rng.lognormal(0, 2, 3000)]
    model = wl.MeanFieldClassifier(width=32, members=2, random_state=0).fit(X[:1000], X[:1000, 0] > 0)
    assert -model.explain(X[1000:], y=X[1000:, 0] > 0)["log_density"].mean() < 0.01


def test_nullable_labels_keep_their_type(table):
    model = wl.MeanFieldClassifier(width=16).fit(table[0][:20], pd.Series(table[1][:20] > 0, dtype="boolean"))
    assert model.predict(table[2][:3]).dtype == bool
