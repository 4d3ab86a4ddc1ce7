"""Are the error bars honest, and do their parts mean what they say?"""

import numpy as np
import pytest

import widelimit as wl

PARTS = ["noise_variance", "data_variance", "init_variance", "sgd_variance", "distance_variance"]


def fit(X, y, **options):
    return wl.MeanFieldRegressor(**{"random_state": 0} | options).fit(X, y)


def covered(model, X, y, level=0.9):
    lower, upper = model.predict_interval(X, level)
    return (lower <= y) & (y <= upper)


def test_all_views_agree(model, table):
    X = np.r_[table[2][:50], [[6.0, 6.0], [6.1, 6.0]]]
    explained, (mean, covariance) = model.explain(X), model.predict(X, return_cov=True)
    np.testing.assert_allclose(explained[PARTS].sum(axis=1), explained["std"] ** 2, rtol=1e-12)
    np.testing.assert_allclose(np.diag(covariance), explained["std"] ** 2, rtol=1e-4)
    np.testing.assert_array_equal(mean, explained["prediction"])
    np.testing.assert_array_equal(model.predict_interval(X), explained[["lower", "upper"]].T)
    assert covariance[-1, -2] > 0.9 * covariance[-1, -1]  # Far rows err together.


@pytest.mark.parametrize("level", [0.5, 0.9, 0.999])
def test_coverage(model, table, level):
    sampling_error = np.sqrt(level * (1 - level) / 200)
    assert covered(model, *table[2:], level).mean() == pytest.approx(level, abs=2.5 * sampling_error)


def test_the_noise_part_is_the_noise(model, table):
    assert np.sqrt(model.explain(table[2])["noise_variance"].median()) == pytest.approx(0.2, rel=0.2)


def test_the_seed_parts_match_real_refits(model, table):
    X, y, queries, _ = table
    real = np.var([fit(X, y, random_state=seed).predict(queries) for seed in range(6)], axis=0, ddof=1)
    stated = model.explain(queries)[["init_variance", "sgd_variance"]].sum(axis=1)
    assert 0.5 < np.sqrt(np.median(real / stated)) < 2


def test_the_data_part_matches_fresh_samples(model, table):
    X, y = table[2:]
    refits = [fit(X[start : start + 200], y[start : start + 200]).predict(X) for start in range(0, 1200, 200)]
    stated = model.explain(X)[["data_variance", "init_variance", "sgd_variance"]].sum(axis=1)
    assert 0.6 < np.sqrt(np.median(np.var(refits, axis=0, ddof=1) / stated)) < 1.6


def test_influence_finds_planted_rows_and_their_effects():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (124, 1))
    planted, signs = [5, 37, 60, 99], np.array([1, -1, 1, -1])
    X[planted, 0] = [-1.5, -0.5, 0.5, 1.5]
    noise = rng.normal(size=124)
    noise[planted] = 4.5 * signs
    y = 10 * np.sin(2 * X[:, 0]) + noise
    model, without = fit(X, y), fit(np.delete(X, planted, axis=0), np.delete(y, planted))
    rows, effects = model.influential_rows(X[planted], count=3)
    assert list(rows[:, 0]) == planted and (np.diff(np.abs(effects)) <= 0).all()
    real = model.predict(X[planted]) - without.predict(X[planted])
    assert signs @ effects[:, 0] == pytest.approx(signs @ real, rel=0.5)


def test_validation_is_out_of_fold():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 40)), rng.normal(size=200)
    validation = fit(X, y).validation_
    np.testing.assert_array_equal(validation["target"], y)
    assert np.mean((validation["prediction"] - y) ** 2) > 0.95 * y.var()  # Nothing here can be learnt.


@pytest.mark.parametrize("target", [lambda x: np.sin(3 * x), lambda x: x, np.square, np.tanh])
def test_intervals_cover_far_from_the_data(target):
    rng = np.random.default_rng(0)
    x, far = rng.uniform(-1, 1, 200), np.r_[np.linspace(-10, -2, 100), np.linspace(2, 10, 100)]
    model = fit(x[:, None], target(x) + 0.05 * rng.normal(size=200))
    assert covered(model, far[:, None], target(far)).mean() >= 0.8
    assert model.explain(far[:, None])["outside"].all()
    assert not model.explain(np.linspace(-1, 1, 50)[:, None])["outside"].any()


def test_error_bars_widen_in_a_gap_and_a_seed_repeats():
    x = np.r_[np.linspace(-10, -3, 10), np.linspace(3, 10, 10)]
    queries = np.array([[-6.5], [0.0], [6.5]])
    first, again, other = (
        fit(x[:, None], x**2 + 3 * x - 3, random_state=seed).predict(queries, return_std=True)
        for seed in (0, 0, 1)
    )
    assert first[1][1] > 2 * max(first[1][0], first[1][2])
    np.testing.assert_array_equal(first, again)
    assert (first[0] != other[0]).all()


def test_std_follows_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 7000)
    noise = 0.02 + 0.3 * np.abs(x)
    X, y = x[:, None], np.sin(3 * x) + noise * rng.normal(size=len(x))
    model = fit(X[:1000], y[:1000])
    assert np.median(np.abs(model.predict(X, return_std=True)[1] / noise - 1)) < 0.15
    inside, third = covered(model, X[1000:], y[1000:]), np.digitize(x[1000:], [-1 / 3, 1 / 3])
    assert [inside[third == k].mean() for k in range(3)] == pytest.approx([0.9] * 3, abs=0.05)


def test_duplicates_do_not_shrink_the_error_bars():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2450, 8))
    y = np.sin(2 * X[:, 0]) * X[:, 1] + 0.3 * rng.normal(size=len(X))
    rows = np.r_[:450, :150]
    assert covered(fit(X[rows], y[rows]), X[450:], y[450:]).mean() == pytest.approx(0.9, abs=0.04)


def test_width_lowers_the_initial_part_and_not_the_noise(model, table):
    narrow, wide = (each.explain(table[2])[PARTS].median() for each in (fit(*table[:2], width=32), model))
    assert wide["init_variance"] < 0.6 * narrow["init_variance"]
    assert wide["noise_variance"] == pytest.approx(narrow["noise_variance"], rel=0.2)


def test_a_tiny_narrow_model_has_valid_variances(table):
    model = fit(table[0][:20], table[1][:20], width=8)
    assert (model.explain(3 * table[2])[PARTS] >= 0).all(axis=None)
    assert np.linalg.eigvalsh(model.predict(3 * table[2][:200], return_cov=True)[1])[0] > 0


def test_two_rows_give_a_wide_interval():
    explained = fit([[1.0], [2.0]], [5e-9, 7e-9]).explain([[1.0], [2.0]])
    assert (explained["upper"] - explained["lower"] > 2e-9).all()
