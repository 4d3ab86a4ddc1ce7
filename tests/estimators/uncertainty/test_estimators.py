"""The error bars of whole fits, on new rows."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl


def fit(X, y, *weights, **stated):
    return wl.MeanFieldRegressor(width=32, members=2, random_state=0).fit(X, y, *weights, **stated)


def coverage(model, X, y, level=0.9):
    lower, upper = model.predict_interval(X, level)
    return np.mean((lower <= y) & (y <= upper))


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def draw(rng, rows, noise):
    X = rng.normal(size=(rows, 3))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + noise * rng.normal(size=rows)


def subjects(rng, count, visits):
    X = rng.uniform(-1, 1, (count, 3)).repeat(visits, 0)
    X[:, 2] = rng.uniform(-1, 1, len(X))
    effects = rng.normal(size=count)
    return X, X[:, 0] + (effects / effects.std()).repeat(visits) + 0.1 * rng.normal(size=len(X))


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_coverage(model, table, level):
    sampling_error = np.sqrt(level * (1 - level) / 200)
    assert coverage(model, *table[2:], level) == pytest.approx(level, abs=2.5 * sampling_error)


def test_std_is_the_error_and_the_noise_part_the_noise(model, table):
    explained = model.explain(table[2])
    typical = ~explained["outside"]
    errors = (explained["prediction"] - table[3]) / explained["std"]
    assert errors[typical].std() == pytest.approx(1, rel=0.15)
    assert np.sqrt(explained["noise_variance"].median()) == pytest.approx(0.2, rel=0.2)


def test_the_covariance_is_one_and_far_rows_err_together(model, table):
    X = np.r_[3 * table[2][:100], [[9.0, 9.0], [9.1, 9.0]]]
    covariance = model.predict(X, return_cov=True)[1]
    assert np.linalg.eigvalsh(covariance)[0] > 0
    assert covariance[-1, -2] > 0.9 * covariance[-1, -1]


@pytest.mark.parametrize("target", [lambda x: np.sin(3 * x), lambda x: x, np.square, np.tanh])
def test_intervals_cover_far_from_the_data(target):
    rng = np.random.default_rng(0)
    x, far = rng.uniform(-1, 1, 200), np.r_[np.linspace(-10, -2, 100), np.linspace(2, 10, 100)]
    model = fit(x[:, None], target(x) + 0.05 * rng.normal(size=200))
    assert coverage(model, far[:, None], target(far)) >= 0.8
    assert model.explain(far[:, None])["outside"].all()
    assert not model.explain(np.linspace(-1, 1, 50)[:, None])["outside"].any()


def test_error_bars_widen_in_a_gap():
    x = np.r_[np.linspace(-10, -3, 10), np.linspace(3, 10, 10)]
    _, std = fit(x[:, None], x**2 + 3 * x - 3).predict([[-6.5], [0.0], [6.5]], return_std=True)
    assert std[1] > 2 * max(std[0], std[2])


@pytest.mark.parametrize("copies", ["rounded", "measured again"])
def test_near_copies_do_not_shrink_the_error_bars(copies):
    rng = np.random.default_rng(0)
    (X, y), new = draw(rng, 200, 0.7), draw(rng, 2000, 0.7)
    again = (X.round(3), y.round(3)) if copies == "rounded" else (X, y + 0.05 * rng.normal(size=200))
    model = fit(np.r_[X, again[0]], np.r_[y, again[1]])
    assert coverage(model, *new) == pytest.approx(0.9, abs=0.05)
    assert model.dependence_["scores"]["random"]["rmse"] == pytest.approx(rmse(model, *new), rel=0.15)


@pytest.mark.parametrize("stated", [False, True])
def test_a_new_subject_gets_an_honest_interval_and_a_known_one_a_narrow_one(stated, tmp_path):
    rng = np.random.default_rng(0)
    (X, y), new = subjects(rng, 40, 12), subjects(rng, 1000, 2)
    seen = np.arange(480) % 12 < 9
    model = fit(X[seen], y[seen], groups=np.arange(40).repeat(9) if stated else None)
    assert coverage(model, *new) == pytest.approx(0.91, abs=0.05)
    assert model.dependence_["scores"]["new subject"]["rmse"] == pytest.approx(rmse(model, *new), rel=0.2)
    known = model.explain(X[~seen])
    assert known["std"].median() == pytest.approx(rmse(model, X[~seen], y[~seen]), rel=0.3)
    assert stated or known["std"].median() < model.explain(new[0])["std"].median() / 2
    model.save(tmp_path / "subjects.model")
    np.testing.assert_array_equal(wl.load(tmp_path / "subjects.model").explain(X[~seen])["std"], known["std"])
    if not stated:  # Two visits of one new subject err together.
        correlation = np.corrcoef(
            np.random.default_rng(0).multivariate_normal(*model.predict(new[0][:3], return_cov=True), 2000).T
        )
        assert correlation[0, 1] > 0.8 and abs(correlation[0, 2]) < 0.3


def test_later_rows_get_wider_intervals():
    rng, times = np.random.default_rng(0), np.arange(250.0)
    model = fit(times[:200, None], np.cumsum(rng.normal(size=200)))
    std = model.predict(times[:, None], return_std=True)[1]
    assert std[:200].mean() < std[-1] / 3 and std[-1] > std[220] > std[205]
    assert list(model.dependence_["scores"]) == ["random", "later"]


@pytest.mark.parametrize("classes", [False, True])
def test_a_guess_only_widens(classes, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"store id": np.arange(40).repeat(8), "week": np.tile(np.arange(8), 40)})
    X["size"] = rng.normal(size=40).repeat(8)
    y = (
        2 * rng.normal(size=40).repeat(8)
        + 0.3 * np.tile(rng.normal(size=8).cumsum(), 40)
        + 0.3 * rng.normal(size=320)
    )
    kind = wl.MeanFieldClassifier if classes else wl.MeanFieldRegressor
    guessing, plain = (
        kind(width=16, detect=it, random_state=0).fit(X, y > 0 if classes else y) for it in (True, False)
    )
    assert set(guessing.dependence_["scores"]) == {"random", "new subject", "later"}
    assert plain.dependence_ == {
        "findings": [],
        "scores": dict([next(iter(guessing.dependence_["scores"].items()))]),
    }
    rows = pd.concat([X, X.assign(**{"store id": 99}), X.assign(size=X["size"] + 0.01)])
    first, second = guessing.explain(rows), plain.explain(rows)
    same = "probability" if classes else "prediction"
    np.testing.assert_array_equal(first[same], second[same])
    sizes = [it["set"].map(len) if classes else it["std"] for it in (first, second)]
    assert (sizes[0] >= sizes[1]).all() and sizes[0].sum() > sizes[1].sum()
    guessing.save(tmp_path / "model")
    pd.testing.assert_frame_equal(wl.load(tmp_path / "model").explain(rows), first, check_exact=True)


def test_probabilities_are_continuous_in_a_measured_number():
    rng = np.random.default_rng(0)
    X = np.c_[rng.choice(np.arange(0.0, 100, 4), 800), rng.normal(size=800)]
    y = np.where((X[:, 0] // 12) % 2 == 0, 4, -4) + X[:, 1] + rng.logistic(size=800) > 0
    model = wl.MeanFieldClassifier(width=32, members=1, random_state=0).fit(X, y)
    assert model.predict_proba([[28, 1], [28.01, 1]])[:, 1] == pytest.approx(0.993, abs=0.015)


def test_a_date_of_birth_marks_a_subject_and_is_no_clock():
    rng = np.random.default_rng(0)

    def visits(people, each):
        day = np.datetime64("1940-01-01") + rng.choice(21915, people, replace=False)
        X = pd.DataFrame({"date": day.repeat(each), "dose": rng.uniform(0, 2, people * each)})
        return X, rng.normal(size=people).repeat(each) + X["dose"] + 0.2 * rng.normal(size=len(X))

    model = fit(*visits(80, 5))
    assert list(model.dependence_["scores"]) == ["random", "new subject"]
    assert coverage(model, *visits(1500, 1)) == pytest.approx(0.91, abs=0.05)


def test_steady_growth_and_a_holiday_are_carried_on():
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", "2024-12-31")
    mean = (
        200
        + 0.2 * np.arange(len(days))
        + 30 * (days.day_of_week >= 5)
        - 150 * (days.strftime("%m%d") == "1225")
    )
    y, past = mean + 10 * rng.normal(size=len(days)), days.year < 2024
    X = pd.DataFrame({"day": days.day, "month": days.month, "year": days.year})
    model = fit(X[past], y[past])
    assert rmse(model, X[~past], y[~past]) < 12 and 0.85 < coverage(model, X[~past], y[~past]) < 0.97
    assert model.predict(X[-7:-6]) == pytest.approx(mean[-7], abs=30)


def test_large_known_subjects_get_error_bars_of_the_size_of_their_errors():
    rng = np.random.default_rng(0)
    size = np.r_[rng.lognormal(0, 1, 99), 300].repeat(12)
    X, y = size[:, None] * rng.lognormal(0, 0.05, (1200, 3)), size * rng.lognormal(0, 0.05, 1200)
    new = np.arange(1200) % 3 == 0
    model, large = fit(X[~new], y[~new]), new & (size == 300)
    assert model.predict(X[large], return_std=True)[1] == pytest.approx(0.05 * 300, rel=1.0)


def test_a_few_rows_cover_on_average():
    tables = [(draw(rng, 10, 0.3), draw(rng, 500, 0.3)) for rng in map(np.random.default_rng, range(16))]
    assert np.mean([coverage(fit(*old), *new) for old, new in tables]) == pytest.approx(0.9, abs=0.04)


def test_two_rows_give_a_wide_interval():
    explained = fit([[1.0], [2.0]], [5e-9, 7e-9]).explain([[1.0], [2.0]])
    assert (explained["upper"] - explained["lower"] > 2e-9).all()


def test_one_heavy_weight_leaves_the_intervals_as_they_were():
    rng = np.random.default_rng(2)
    X = rng.uniform(-1, 1, (1400, 3))
    y = 3 * X[:, 0] + X[:, 1] ** 2 + 0.3 * rng.normal(size=1400)
    lower, upper = fit(X[:400], y[:400], np.r_[200, np.ones(399)]).predict_interval(X[400:])
    assert np.median(upper - lower) == pytest.approx(2 * 1.645 * 0.3, rel=0.2)


@pytest.mark.parametrize("kind", ["price", "spend", "share"])
def test_nothing_impossible_is_predicted(kind):
    rng = np.random.default_rng(2)
    X, noise = rng.uniform(-1, 1, (2300, 3)), rng.normal(size=2300)
    y, top = {
        "price": (np.exp(5 + 2 * X[:, 0] + X[:, 1] + 0.8 * noise), np.inf),
        "spend": ((noise > 1 - 2 * X[:, 0]) * rng.gamma(2, 50 * np.exp(X[:, 1])), np.inf),
        "share": (1 / (1 + np.exp(-5 * X[:, 0] - noise)), 1),
    }[kind]
    model, wide = fit(X[:300], y[:300]), np.r_[X, 5 * X]
    answers = np.c_[model.predict(wide), model.predict_quantiles(wide, [1e-6, 0.05, 0.95, 1 - 1e-6])]
    assert answers.min() >= 0 and answers.max() <= top
    assert np.mean(y[300:] > answers[300:2300, 3]) == pytest.approx(0.05, abs=0.035)


@pytest.mark.parametrize("small", [0, 2])
def test_rare_large_costs_count_in_the_mean_and_leave_intervals_on_the_bulk(small):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(2400, 3))
    y = rng.gamma(5, small, 2400) + (np.arange(2400) % 30 == 0) * rng.gamma(2, 500, 2400)
    model = fit(X[:400], y[:400])
    mean, std = model.predict(X[400:], return_std=True)
    seen = y[:400].clip(max=np.sort(y[:400])[-2])  # The one largest row moves no prediction.
    assert mean.mean() == pytest.approx(seen.mean(), rel=0.25)
    assert np.sqrt(np.mean(std**2)) == pytest.approx(seen.std(), rel=0.3)
    assert coverage(model, X[400:], y[400:]) > 0.86


def test_ratings_stay_on_their_scale_and_counts_get_no_cap():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    stars = np.round(3.8 + X[:, 0] + 0.5 * rng.normal(size=300)).clip(1, 5)
    ends = fit(X, stars).predict_quantiles(3 * X, [0.001, 0.999])
    assert (ends.min(), ends.max()) == (1, 5)
    counts = np.repeat(np.arange(6.0), [67, 100, 75, 38, 14, 6])
    assert np.median(fit(X, counts).predict_quantiles(X, [0.9999])) > 5


def test_one_stray_input_hides_no_extrapolation():
    X, y = draw(np.random.default_rng(0), 300, 0.1)
    X[3, 1] = 1e4
    model = fit(X, y)
    far = model.explain([[0, 8, 0]]).iloc[0]
    assert far["outside"] and far["lower"] < 8 < far["upper"]
    assert model.baseline_ == pytest.approx(y.mean(), abs=0.2)
    assert rmse(model, *draw(np.random.default_rng(1), 500, 0.1)) < 0.2


@pytest.mark.parametrize("share", [False, True])
def test_an_exact_relation_that_reaches_its_bounds_is_exact_and_covered(share):
    X = np.random.default_rng(0).integers(30, size=(900, 2)).astype(float)
    y = X[:, 0] / (29 if share else 1)
    found = wl.MeanFieldRegressor(width=32, members=2, random_state=0).fit(X[:500], y[:500]).explain(X[500:])
    assert np.mean((found["lower"] <= y[500:]) & (y[500:] <= found["upper"])) > 0.87
    assert np.quantile(np.abs(found["prediction"] - y[500:]), 0.99) < 1e-4 * y.max()


def test_small_and_large_segments_are_each_covered():
    found = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.random(2600) < 0.5, rng.normal(size=2600)]
        y = np.where(X[:, 0], 500, 5) * np.exp(0.3 * X[:, 1] + 0.2 * rng.normal(size=2600))
        model, new = fit(X[:600], y[:600]), np.arange(2600) >= 600
        found.append([coverage(model, X[rows], y[rows]) for rows in (new & (X[:, 0] == k) for k in (0, 1))])
    assert np.mean(found, axis=0).min() > 0.85


def test_a_few_numbered_subjects_are_found():
    rng = np.random.default_rng(0)
    school, x = rng.permutation(36).repeat(30), rng.normal(size=1080)
    X, y = np.c_[school, x], x + rng.normal(size=36)[school] + 0.3 * rng.normal(size=1080)
    assert coverage(fit(X[:720], y[:720]), X[720:], y[720:]) > 0.75


def test_an_amount_that_has_stayed_below_one_may_pass_it():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 0.85, 600)
    model = fit(x[:, None], x * np.exp(0.04 * rng.normal(size=600)))
    assert model.predict([[1.2]]) == pytest.approx(1.2, abs=0.1)
