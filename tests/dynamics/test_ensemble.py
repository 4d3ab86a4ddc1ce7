from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import numpy as np
import pytest

import widelimit as wl
from widelimit.numerics.moments import Moments

X = np.linspace(-1, 1, 30)
PROBLEM = wl.Problem(wl.Network(16), wl.Table(X, np.sin(3 * X)), wl.SGD(0.1, 50, 3))


@pytest.mark.parametrize("seed", range(5))
def test_merged_moments_are_those_of_all_the_samples(seed):
    rng = np.random.default_rng(seed)
    samples = 1e6 + rng.exponential(size=(200, 3))
    parts = np.split(samples, np.sort(rng.choice(np.arange(1, 200), 12, replace=False)))
    merged = reduce(Moments.merge, map(Moments.of, parts))
    deviations = samples - samples.mean(axis=0)
    expected = 200, samples.mean(axis=0), *((deviations**power).sum(axis=0) for power in (2, 3, 4))
    for found, wanted in zip(
        (merged.count, merged.mean, *merged.about(merged.mean)[1:]), expected, strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-7)


def test_the_stated_error_is_the_scatter_of_the_variance():
    moments = Moments.of(np.random.default_rng(0).laplace(size=(2000, 1500)))
    assert moments.error.mean() == pytest.approx(moments.variance.std() / 2, rel=0.06)


def test_members_are_the_networks_that_train_gives():
    runs = wl.ensemble(PROBLEM, X, members=9, seed=4)
    each = np.array([wl.train(PROBLEM, seed=4, member=member).predict(X) for member in range(9)])
    np.testing.assert_allclose(runs.mean, each.mean(axis=0))
    np.testing.assert_allclose(runs.variance, each.var(axis=0, ddof=1))


def test_the_split_of_the_work_does_not_show():
    with ThreadPoolExecutor(3) as pool:
        other = wl.ensemble(PROBLEM, X, members=70, executor=pool)
    np.testing.assert_array_equal(other.variance, wl.ensemble(PROBLEM, X, members=70).variance)


def test_the_bootstrap_gives_the_variance_of_a_sample_mean():
    constant = wl.Network(1, wl.Neuron(lambda x, theta: theta[0], 1), wl.Normal(0))
    problem = wl.Problem(constant, PROBLEM.data, wl.SGD(0.5, 100, 64, average=0.8))
    runs = wl.ensemble(problem, [0.0], members=600, bootstrap=True)
    assert runs.variance[0] == pytest.approx(PROBLEM.data.y.var() / 30, rel=3 * runs.error[0])


def test_ensembles_merge_only_when_they_are_independent_answers_to_one_question():
    first, second = (wl.ensemble(PROBLEM, X, members=count, seed=count) for count in (4, 6))
    both = first.merge(second)
    assert both.members == 10
    np.testing.assert_allclose(both.mean, 0.4 * first.mean + 0.6 * second.mean)
    with pytest.raises(ValueError, match="members of seed 6"):
        both.merge(second)
    with pytest.raises(ValueError, match="differ in their problem"):
        first.merge(wl.ensemble(PROBLEM, X / 2, members=2))


@pytest.mark.parametrize("members", [3, 16, 100])
def test_the_stated_error_holds_for_few_members(members):
    moments = Moments.of(np.random.default_rng(0).normal(size=(members, 4000)))
    assert np.median(moments.error) == pytest.approx(np.sqrt(2 / (members - 1)), rel=0.04)
    assert np.sqrt(np.mean(moments.mean_error**2)) == pytest.approx(moments.mean.std(), rel=0.04)


@pytest.mark.parametrize("classes", [2, 3])
def test_labels_are_counted_and_survive_a_checkpoint(classes, tmp_path):
    labels = np.array(["no", "yes", "perhaps"])[np.arange(30) * classes // 30]
    problem = wl.Problem(wl.MLP((8,)), wl.Table(X, labels), wl.Adam(0.01, 3, 8), loss="cross_entropy")
    wl.ensemble(problem, X, members=3, checkpoint=tmp_path / "runs")
    runs = wl.ensemble(problem, X, members=9, checkpoint=tmp_path / "runs")
    np.testing.assert_array_equal(runs.variance, wl.ensemble(problem, X, members=9).variance)
    logits = np.array([wl.train(problem, member=member).predict(X) for member in range(9)])
    if classes > 2:
        logits -= logits.mean(axis=2, keepdims=True)
    chosen = np.unique(labels)[logits.argmax(axis=2) if classes > 2 else (logits > 0) * 1]
    np.testing.assert_allclose(runs.std, logits.std(axis=0, ddof=1), rtol=1e-4)
    np.testing.assert_allclose(runs.flip_probability, (chosen != runs.labels).mean(axis=0))
    assert 0 < runs.churn == pytest.approx((chosen[:, None] != chosen).mean() * 9 / 8)
