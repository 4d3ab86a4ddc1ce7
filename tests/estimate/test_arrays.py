"""`stability` on saved predictions, against recipes whose law is known."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import widelimit as wl


def centred(runs):
    return runs - runs.mean(axis=2, keepdims=True)


def churn_of(runs):
    labels = runs.argmax(axis=2)
    return np.mean(
        [np.mean(labels != np.roll(labels, shift, axis=0)) for shift in range(1, min(len(runs), 9))]
    )


@pytest.mark.parametrize("shared", [0.1, 1.0])
def test_three_runs_beat_their_own_variance_and_state_their_errors(shared, recipe):
    known = recipe(shared=shared)
    real = known.runs(400, 999)
    variance, scores = centred(real).var(axis=0), (real.argmax(axis=2) == known.y).mean(axis=1)
    laws = [wl.stability(known.runs(3, seed), outputs="logits") for seed in range(20)]
    ours = np.mean([np.log(law.variance / variance) ** 2 for law in laws])
    assert ours < (0.125 if shared < 1 else 0.4)  # 18 plain runs give 0.125, and three give 2.
    assert np.mean([np.abs(variance / law.variance - 1) < 3 * law.error for law in laws]) > 0.93
    assert np.mean([abs(law.churn - churn_of(real)) < 3 * law.churn_error for law in laws]) >= 0.9
    spreads = [law.spread("accuracy", known.y) for law in laws]
    assert np.mean([abs(each.std - scores.std()) < 3 * each.std_error for each in spreads]) >= 0.9
    assert np.mean([abs(each.mean - scores.mean()) < 3 * each.mean_error for each in spreads]) >= 0.9
    assert np.mean([each.std for each in spreads]) == pytest.approx(scores.std(), rel=0.25)


@pytest.mark.parametrize("form", ["logits", "labels"])
def test_flip_probabilities_are_calibrated(form, recipe):
    known = recipe(3000)
    real = 1 - (known.runs(300, 999).argmax(axis=2)[..., None] == np.arange(5)).mean(axis=0).max(axis=1)
    runs = known.runs(3, 0)
    stated = wl.stability(runs if form == "logits" else runs.argmax(axis=2), outputs=form).flip_probability
    for low, high in [(0.02, 0.15), (0.15, 0.4)]:
        among = (low < stated) & (stated <= high)
        assert stated[among].mean() == pytest.approx(real[among].mean(), rel=0.2)


def test_with_many_runs_it_is_the_plain_ensemble(recipe):
    runs = recipe(30, 2, shared=0.5, classes=False).runs(300, 0) * np.geomspace(1, 30, 30)[:, None]
    law = wl.stability(runs, outputs="values")
    np.testing.assert_allclose(law.variance, runs.var(axis=0, ddof=1), rtol=0.1)
    assert np.median(law.error) == pytest.approx(np.sqrt(2 / 299), rel=0.1)
    real, scale = np.cov(runs.reshape(300, -1).T), np.outer(law.std, law.std)
    np.testing.assert_allclose(law.covariance.reshape(60, 60) / scale, real / scale, atol=0.1)


def test_draws_follow_the_covariance_which_holds_the_shared_mode(recipe):
    known = recipe(100, 3, shared=0.6)
    law, real = wl.stability(known.runs(12, 0), outputs="logits"), centred(known.runs(2000, 1))
    covariance, scale = law.covariance.reshape(300, 300), np.outer(law.std, law.std)
    np.testing.assert_allclose(np.diag(covariance), law.variance.ravel(), rtol=1e-3)
    np.testing.assert_allclose(
        np.cov(law.sample(6000).reshape(-1, 300).T) / scale, covariance / scale, atol=0.09
    )
    assert np.einsum("acbc->", law.covariance) == pytest.approx(real.sum(axis=1).var(axis=0).sum(), rel=0.5)


def test_averaging_networks_has_the_stated_effect(recipe):
    known = recipe(2000)
    law = wl.stability(known.runs(4, 0), outputs="logits")
    count = law.networks_for(churn=law.churn / 2)
    averaged = known.runs(40 * count, 1).reshape(40, count, 2000, 5).mean(axis=1)
    assert churn_of(averaged) == pytest.approx(churn_of(known.runs(40, 2)) / 2, rel=0.15)
    assert law.networks_for(churn=law.churn * 1.001) == 1


def test_probabilities_give_the_law_of_their_logits_and_may_hold_zeros(recipe):
    runs = recipe().runs(3, 0)
    law, chances = wl.stability(runs, outputs="logits"), softmax(runs, axis=2)
    np.testing.assert_allclose(wl.stability(chances, outputs="probabilities").std, law.std, rtol=1e-4)
    rounded = wl.stability(chances.round(2), outputs="probabilities")
    assert np.isfinite(rounded.std).all() and rounded.churn == pytest.approx(law.churn, rel=0.05)
    assert pickle.loads(pickle.dumps(law)).churn == law.churn
    # One tree's probabilities are labels, and another seed's are no news.
    trees = np.eye(5)[recipe().runs(4, 0).argmax(axis=2)]
    assert len(wl.changes(wl.stability(trees[:3], outputs="probabilities"), trees[3]).rows) == 0


def test_frames_are_read_by_their_classes(recipe):
    runs = recipe(outputs=3).runs(4, 0)
    frames = [pd.DataFrame(run, columns=[2, 0, 1]) for run in runs]
    law = wl.stability([*frames[:2], frames[2][[0, 1, 2]]], outputs="logits")
    np.testing.assert_array_equal(law.labels, np.array([2, 0, 1])[runs[:3].mean(axis=0).argmax(axis=1)])
    assert wl.changes(law, frames[3][[1, 2, 0]]).seen == wl.changes(law, runs[3]).seen


def test_units_and_features_scales_change_nothing(recipe):
    runs = recipe(outputs=3, classes=False).runs(3, 0)
    features, units = np.random.default_rng(0).normal(size=(3, 600, 8)), np.array([1e-6, 1, 1e5])
    law = wl.stability(runs, outputs="values", features=features)
    other = wl.stability(
        runs * units + 7 * units, outputs="values", features=features * np.geomspace(1, 1e4, 8)
    )
    np.testing.assert_allclose(other.std / units, law.std, rtol=1e-3)


def test_features_show_which_rows_are_unstable():
    rng = np.random.default_rng(0)
    size, signal = rng.lognormal(0, 0.6, (800, 1)), rng.normal(size=800)
    features = size * rng.normal(size=(3, 800, 40))
    runs = signal + 0.03 * np.einsum("rnd,rd->rn", features, rng.choice([-1, 1], (3, 40)))
    alone, helped = (wl.stability(runs, outputs="values", features=each) for each in (None, features))
    errors = [np.std(np.log(law.variance / size[:, 0] ** 2)) for law in (alone, helped)]
    assert errors[1] < 0.5 * errors[0]


@pytest.mark.parametrize("shape", [(2, 1), (2, 2, 3), (3, 5, 40), (5, 3)])
def test_tiny_inputs_get_a_wide_error(shape):
    law = wl.stability(list(np.random.default_rng(0).normal(size=shape)), outputs="logits")
    assert (law.variance > 0).all() and (law.error > 0.25).all()
    assert 0 <= law.churn <= 1 and law.churn_error > 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda runs: {"outputs": None}, "outputs= one of"),
        (lambda runs: {"outputs": "scores"}, "outputs must be"),
        (lambda runs: {"runs": runs[:1]}, "two or more"),
        (lambda runs: {"runs": runs[[0, 1, 0]]}, "0 and 2 give the same"),
        (lambda runs: {"runs": runs.transpose(1, 0, 2)}, "axes swapped"),
        (lambda runs: {"runs": runs.transpose(0, 2, 1)}, "axes swapped"),
        (lambda runs: {"runs": runs.argmax(axis=2).T, "outputs": "labels"}, "axes swapped"),
        (lambda runs: {"runs": [runs[0], runs[1, 1:]]}, "run 1 has 599 rows"),
        (lambda runs: {"runs": np.where(runs == runs[2, 7, 1], np.nan, runs)}, "run 2 gives nan at row 7"),
        (lambda runs: {"outputs": "probabilities"}, "does not hold probabilities"),
        (lambda runs: {"runs": softmax(runs, axis=2)}, "no logits"),
        (lambda runs: {"features": runs[:, 1:]}, "features must"),
        (lambda runs: {"queries": np.zeros((5, 2))}, "queries has 5 rows"),
    ],
)
def test_bad_predictions_are_named(change, message, recipe):
    runs = recipe().runs(3, 0)
    with pytest.raises(ValueError, match=message):
        wl.stability(**{"runs": runs, "outputs": "logits"} | change(runs))


def test_a_part_that_these_runs_cannot_give_says_what_it_needs(recipe):
    law = wl.stability(recipe().runs(3, 0).argmax(axis=2), outputs="labels")
    for part in ("influence", "data_variance", "sgd_variance"):
        with pytest.raises(ValueError, match="use linearise"):
            getattr(law, part)
    for ask in (lambda: law.sample(2), lambda: law.networks_for(churn=0.01)):
        with pytest.raises(ValueError, match="needs the runs' logits"):
            ask()


def test_arrays_import_no_framework():
    code = """
import sys, numpy as np, widelimit as wl
runs = np.random.default_rng(0).normal(size=(6, 50, 3))
wl.changes(law := wl.stability(runs[:3], outputs="logits"), runs[3])
wl.compare(law, runs[3:], np.arange(50) % 3, metric="auc").p_value
assert not {"jax", "torch", "sklearn", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_variance_of_labels_is_that_of_their_indicators(recipe):
    labels = recipe().runs(203, 0).argmax(axis=2)
    law, real = wl.stability(labels[:3], outputs="labels"), np.eye(5)[labels[3:]].var(axis=0)
    assert law.variance.max() <= 0.25
    assert law.variance.mean() == pytest.approx(real.mean(), rel=0.25)
    assert np.mean(np.abs(real - law.variance) < 3 * law.error * law.variance) > 0.93


def test_probabilities_are_not_taken_for_a_laws_logits_nor_rows_for_others(recipe):
    runs = recipe(outputs=1).runs(4, 0)[..., 0]
    with pytest.raises(ValueError, match="look like probabilities"):
        wl.changes(wl.stability(runs[:3], outputs="logits"), 1 / (1 + np.exp(-runs[3])))
    with pytest.raises(ValueError, match="different orders"):
        wl.stability([pd.Series(runs[0]), pd.Series(runs[1])[::-1]], outputs="logits")
