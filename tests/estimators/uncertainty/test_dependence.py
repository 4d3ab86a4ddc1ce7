"""Which rows are found to depend on each other, and how they are dealt into folds."""

import numpy as np
import pytest
from scipy.spatial import KDTree

from widelimit.estimators.uncertainty.copies import distinct_rows
from widelimit.estimators.uncertainty.drift import column_of
from widelimit.estimators.uncertainty.rows import Scaling
from widelimit.estimators.uncertainty.subjects import find_subjects


def standard(X):
    return Scaling.fit(X, np.ones(len(X)), inputs=True)(X)


def nearest_rows(X, y):
    """A learner that leans on relatives as a network can: a line, plus the error at the nearest rows."""

    def learn(train):
        slopes = np.linalg.lstsq(np.c_[X, np.ones(len(X))][train], y[train], rcond=None)[0]
        errors, tree = y[train] - X[train] @ slopes[:-1], KDTree(X[train])
        return lambda x: x @ slopes[:-1] + errors[tree.query(x, k=3)[1]].mean(axis=1)

    return learn


def labels(rng, X):
    return np.sin(2 * X[:, 0]) + X[:, -1] + 0.3 * rng.normal(size=len(X))


def visits(rng, traits):
    """Eight visits of each subject, shuffled."""
    subject = rng.permutation(np.arange(len(traits)).repeat(8))
    X = np.c_[traits[subject], rng.normal(size=len(subject))]
    return X, X[:, -1] + rng.normal(size=len(traits))[subject] + 0.3 * rng.normal(size=len(X)), subject


def triplicates(rng):
    X = rng.normal(size=(100, 3))
    return X.repeat(3, 0), labels(rng, X).repeat(3) + 0.05 * rng.normal(size=300), np.arange(100).repeat(3)


def rounded_copies(rng):
    X = rng.normal(size=(100, 3))
    y = labels(rng, X)
    return np.r_[X, X.round(2)], np.r_[y, y.round(2)], np.tile(np.arange(100), 2)


def many_rounded_copies(rng):
    X = rng.normal(size=(7000, 4))
    y = labels(rng, X)
    return np.r_[X, X.round(3)], np.r_[y, y], np.tile(np.arange(7000), 2)


def traits(rng):
    return visits(rng, rng.normal(size=(40, 2)))


def many_traits(rng):
    return visits(rng, rng.normal(size=(30, 25)))


def whole_traits(rng):
    return visits(rng, rng.integers(0, [40, 30, 20], (150, 3)) * 1.0)


def remeasured_traits(rng):
    X, y, subject = visits(rng, rng.normal(size=(40, 3)))
    return X + 0.01 * rng.normal(size=X.shape), y, subject


def numbered(rng):
    return visits(rng, np.arange(60.0)[:, None])


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", [triplicates, rounded_copies, many_rounded_copies])
def test_near_copies_are_held_out_together(rows_of, make, seed):
    X, y, sample = make(np.random.default_rng(seed))
    rows = rows_of(standard(X), y)
    assert not any(np.isin(sample[fold.held], sample[fold.train]).any() for fold in rows.folds)
    assert len(np.unique(rows.copies)) >= 0.9 * len(np.unique(sample))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("make", [traits, many_traits, whole_traits, remeasured_traits, numbered])
def test_subjects_are_found(rows_of, make, seed):
    X, y, subject = make(np.random.default_rng(seed))
    found = find_subjects(rows_of(standard(X), y), [])
    assert len(set(zip(subject, found, strict=True))) == len(set(subject)) <= len(set(found)) / 0.9


INDEPENDENT = {
    "continuous": lambda rng: rng.normal(size=(400, 4)),
    "one input": lambda rng: rng.normal(size=(400, 1)),
    "rounded": lambda rng: rng.normal(size=(1000, 3)).round(1),
    "few cells": lambda rng: rng.integers(3, size=(600, 3)) * 1.0,
    "doses": lambda rng: np.linspace(-2, 2, 30).repeat(10)[:, None],
    "sorted": lambda rng: np.linspace(-3, 3, 400)[:, None],
    "grid": lambda rng: np.mgrid[-2:2:20j, -2:2:20j].reshape(2, -1).T,
    "a column twice": lambda rng: rng.normal(size=(600, 2)).round(1)[:, [0, 0, 1]] * [1, 2.54, 1],
    "levels": lambda rng: np.c_[np.eye(12)[rng.integers(12, size=500)], rng.normal(size=500)],
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_have_no_relatives(rows_of, name):
    for seed in range(4):
        X = INDEPENDENT[name](rng := np.random.default_rng(seed))
        rows = rows_of(standard(X), labels(rng, X))
        assert rows.copies is None and find_subjects(rows, []) is None
        assert sorted(np.concatenate([fold.held for fold in rows.folds])) == list(range(len(X)))


@pytest.mark.parametrize("binary", [False, True])
def test_a_table_sorted_by_its_target_has_no_drift(calibrated, binary):
    X = (rng := np.random.default_rng(0)).normal(size=(400, 3))
    y = 1.0 * (labels(rng, X) > 1) if binary else labels(rng, X)
    X, y = X[np.argsort(y, kind="stable")], np.sort(y)
    assert not calibrated(X, y, nearest_rows(X, y), learns=True).bars.dependence.findings


def test_the_coordinates_of_a_grid_are_no_time(calibrated):
    X, rng = standard(np.mgrid[:40, :40].reshape(2, -1).T * 1.0), np.random.default_rng(0)
    y = rng.normal(size=(40, 40)).cumsum(axis=0).cumsum(axis=1).ravel()
    assert "later" not in calibrated(X, y, nearest_rows(X, y), learns=True).evidence.answers


@pytest.mark.parametrize("clock", ["column", "shuffled column", "order", "stated"])
def test_a_walk_is_tested_on_later_rows_which_lead_only_if_stated(calibrated, clock):
    rng, times = np.random.default_rng(0), np.arange(400.0)
    X = rng.normal(size=(400, 2))
    y = X[:, 0] + 0.3 * np.cumsum(rng.normal(size=400))
    order = rng.permutation(400) if clock in ("shuffled column", "stated") else np.arange(400)
    X, y, times = (np.c_[X, times / 100] if "column" in clock else X)[order], y[order], times[order]
    fitted = calibrated(X, y, nearest_rows(X, y), learns=True, times=times if clock == "stated" else None)
    assert list(fitted.evidence.answers) == (
        ["later", "random"] if clock == "stated" else ["random", "later"]
    )
    assert fitted.evidence.answers["later"].ahead.min() > 0
    assert fitted.bars.dependence.time_column == (2 if "column" in clock else -1)


def test_a_column_coarser_than_the_stated_times_gives_sane_error_bars(calibrated):
    rng, times = np.random.default_rng(0), np.arange(600.0)
    X = np.c_[times // 100 / 3, rng.normal(size=600)]
    fitted = calibrated(X, X[:, 1] + rng.normal(size=600), lambda x: x[:, 1], times=times)
    assert fitted.at(np.array([[2.0, 0.0]])).std == pytest.approx(1, rel=0.3)


def test_a_column_finer_than_the_stated_times_tells_the_time(calibrated):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (300, 2))
    fitted = calibrated(X, X[:, 0] + rng.normal(size=300), lambda x: x[:, 0], times=np.floor(X[:, 1]))
    assert fitted.bars.dependence.time_column == 1


def test_gaps_do_not_make_a_column_tell_the_time():
    years, sales = np.arange(10.0).repeat(20), np.random.default_rng(0).normal(size=200)
    sales[::5] = np.nan
    assert column_of(np.c_[sales, years], years) == 1 and column_of(sales[:, None], years) == -1


def test_stated_groups_choose_the_settings_whatever_they_are_called(rows_of):
    X, y, subject = traits(np.random.default_rng(0))
    rows, renamed = rows_of(X, y, groups=subject), rows_of(X, y, groups=1000 - 7 * subject)
    choosing = [fold for fold in rows.folds if fold.selects]
    assert choosing and not any(np.isin(subject[fold.held], subject[fold.train]).any() for fold in choosing)
    assert all(np.array_equal(a.held, b.held) for a, b in zip(rows.folds, renamed.folds, strict=True))


@pytest.mark.parametrize("name", ["groups", "times"])
def test_groups_or_times_that_tell_nothing_are_refused(rows_of, name):
    with pytest.raises(ValueError, match=f"{name} is the same"):
        rows_of(np.arange(30.0)[:, None], np.arange(30.0), **{name: np.zeros(30, int)})


def test_only_three_rows_or_more_leave_a_fingerprint_of_measured_traits(calibrated):
    rng = np.random.default_rng(0)
    X, y, subject = traits(rng)
    kept = (subject > 0) | (np.cumsum(subject == 0) <= 2)
    dependence = calibrated(X[kept], y[kept], lambda x: x[:, -1], groups=subject[kept]).bars.dependence
    np.testing.assert_array_equal(dependence.new_subject(X), subject == 0)
    assert 0.99 < dependence.new_subject(rng.normal(size=(20_000, 3))).mean() < 1


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("factor", [1, 7, 1e-3])
def test_weights_are_duplicates(seed, factor):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(200, 3)) * 1.0 if seed % 2 else rng.normal(size=(200, 3))
    y, weights = rng.poisson(2, 200) * 1.0, rng.integers(seed % 3, 4, 200)
    copies = rng.permutation(np.arange(200).repeat(weights))
    weighted, copied = (
        distinct_rows(X, y, factor * weights),
        distinct_rows(X[copies], y[copies], np.ones(len(copies))),
    )
    table = np.c_[X, y]
    np.testing.assert_array_equal(table[weighted.first], table[copies][copied.first])
    np.testing.assert_allclose(weighted.weights, copied.weights)
    np.testing.assert_array_equal(table[weighted.first][weighted.distinct], table[weighted.given])
    # Equal rows are separate observations where chance explains them, and else one.
    assert len(copied.first) == (len(copies) if seed % 2 else np.count_nonzero(weights))


def test_a_crowded_cell_is_many_rows_but_a_heavy_row_is_one():
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(3, size=1000), rng.integers(80, size=1000)] * 1.0
    X[:200] = 2, np.nan
    assert len(distinct_rows(X, rng.integers(2, size=1000) * 1.0, np.ones(1000)).first) == 1000
    x, y = rng.normal(size=(2, 100))
    assert len(distinct_rows(x[:, None], y, np.r_[200, np.ones(99)]).first) == 100
