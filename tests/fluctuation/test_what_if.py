"""What-if answers against real ensembles at the other settings."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import widelimit as wl

RNG = np.random.default_rng(5)
X = RNG.normal(size=(800, 3))
Y = np.sin(X[:, 0]) + 0.5 * X[:, 1] * X[:, 2] + 0.3 * RNG.normal(size=800)
QUERIES = RNG.normal(size=(30, 3))
PROBLEM = wl.Problem(wl.Network(64), wl.Table(X[:200], Y[:200]), wl.SGD(0.1, 400, 16, weight_decay=1e-3))


@pytest.fixture(scope="module")
def law():
    return wl.solve(PROBLEM, QUERIES, method="tangent", rtol=0.1)


def std_ratio(variance, bootstrap=False, **changes):
    runs = wl.ensemble(replace(PROBLEM, **changes), QUERIES, members=300, seed=100, bootstrap=bootstrap)
    return np.median(np.sqrt(variance / runs.variance))


def test_another_width(law):
    assert std_ratio(law.what_if(width=256).variance, network=wl.Network(256)) == pytest.approx(1, abs=0.15)


def test_another_batch_size(law):
    training = replace(PROBLEM.training, batch_size=64)
    assert std_ratio(law.what_if(batch_size=64).variance, training=training) == pytest.approx(1, abs=0.15)


def test_more_rows(law):
    more = law.what_if(rows=800)
    ratio = std_ratio(more.variance + more.data_variance, bootstrap=True, data=wl.Table(X, Y))
    assert ratio == pytest.approx(1, abs=0.15)


def test_averaged_networks(law):
    members = np.array([wl.train(PROBLEM, seed=100, member=k).predict(QUERIES) for k in range(400)])
    real = members.reshape(100, 4, -1).mean(axis=1).var(axis=0, ddof=1)
    four = law.what_if(networks=4)
    assert np.median(np.sqrt(four.variance / real)) == pytest.approx(1, abs=0.15)
    np.testing.assert_array_equal(four.data_variance, law.data_variance)


def test_counts_are_the_least_that_suffice(law):
    std = np.median(np.sqrt(law.sgd_variance))
    widths, networks = law.width_for(std), law.networks_for(std)
    np.testing.assert_array_equal(np.isinf(widths), law.sgd_variance >= std**2)
    for name, counts in (("width", widths), ("networks", networks)):
        for query in np.flatnonzero(np.isfinite(counts) & (counts > 1)):
            enough, short = (law.what_if(**{name: counts[query] - less}).variance[query] for less in (0, 1))
            assert enough <= std**2 < short


def test_present_spread_needs_present_settings_at_every_time(law):
    init = np.outer([2, 1], law.init_variance)
    timed = replace(
        law,
        variance=init + law.sgd_variance,
        details=SimpleNamespace(init_variance=lambda: init, evidence=None),
    )
    np.testing.assert_array_equal(timed.width_for(np.sqrt(law.variance)), np.outer([128, 64], np.ones(30)))
    np.testing.assert_array_equal(timed.networks_for(np.sqrt(timed.variance)), np.ones((2, 30)))


def test_refusals(law):
    for name, value in (("width", 0), ("batch_size", 2.5), ("rows", -1), ("networks", 0)):
        with pytest.raises(ValueError, match=name):
            law.what_if(**{name: value})
    for std in (0, np.nan, [0.1, 0.2]):
        with pytest.raises(ValueError, match="std"):
            law.width_for(std)
    noisy = replace(PROBLEM, training=replace(PROBLEM.training, weight_noise=0.01))
    with pytest.raises(ValueError, match="solve again"):
        replace(law, problem=noisy).what_if(width=10)
    with pytest.raises(ValueError, match="Population"):
        replace(law, problem=wl.paper_problem()).what_if(rows=10)
