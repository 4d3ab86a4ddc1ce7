"""Living among scikit-learn's tools."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from mapie.regression import SplitConformalRegressor
from sklearn import clone, config_context
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl
from widelimit.estimators.selection import adaptive, learn

ESTIMATORS = [
    wl.MeanFieldRegressor(width=16, members=2, random_state=0, n_jobs=1),
    wl.MeanFieldClassifier(width=16, members=2, random_state=0, n_jobs=1),
    wl.AdaptiveKernelRegressor(width=16, steps=0, random_state=0, n_jobs=1),
]
LEARNT = {}


def learn_once(learner, rows, workers, **settings):
    """The checks fit the same rows many times over. That training repeats is tested below."""
    key = joblib.hash([learner.__name__, rows, settings])
    if key not in LEARNT:
        LEARNT[key] = learner(rows, workers, **settings)
    return LEARNT[key]


@parametrize_with_checks(ESTIMATORS)
def test_scikit_learn_checks(estimator, check, monkeypatch):
    for module, name in ((learn, "learn"), (adaptive, "learn_kernel")):
        monkeypatch.setattr(module, name, partial(learn_once, getattr(module, name)))
    check(estimator)


def test_groups_and_times_are_routed_as_metadata():
    rng, people = np.random.default_rng(0), np.repeat(np.arange(20), 6)
    X = rng.normal(size=(120, 2))
    y = X[:, 0] + rng.normal(size=20)[people]
    with config_context(enable_metadata_routing=True):
        regressor = wl.MeanFieldRegressor(width=16, members=1).set_fit_request(groups=True, times=True)
        days = pd.Series(pd.date_range("2024-01-01", periods=6)).to_numpy()[np.tile(np.arange(6), 20)]
        routed = {"groups": [f"person {number}" for number in people], "times": days}
        pipeline = make_pipeline(StandardScaler(), regressor)
        results = cross_validate(pipeline, X, y, cv=GroupKFold(2), params=routed, return_estimator=True)
    for fitted in results["estimator"]:
        assert {"new subject", "later"} <= fitted[-1].dependence_["scores"].keys()


class CountingExecutor(ThreadPoolExecutor):
    jobs = 0

    def submit(self, *job):
        self.jobs += 1
        return super().submit(*job)


def test_an_executor_does_the_training_and_survives_cloning(model, table, tmp_path):
    with CountingExecutor(2) as pool:
        fitted = clone(wl.MeanFieldRegressor(width=16, random_state=0, executor=pool)).fit(*table[:2])
    assert pool.jobs >= 2 and fitted.executor is pool
    fitted.save(tmp_path / "model")
    for again in (pickle.loads(pickle.dumps(fitted)), wl.load(tmp_path / "model")):
        assert again.executor is None
        np.testing.assert_allclose(again.predict(table[2]), model.predict(table[2]), atol=1e-6)


def test_one_job_gives_the_same_model(model, table):
    alone = wl.MeanFieldRegressor(width=16, random_state=0, n_jobs=1).fit(*table[:2])
    np.testing.assert_allclose(alone.predict(table[2], True), model.predict(table[2], True), atol=1e-6)


def test_grid_search(table):
    search = GridSearchCV(wl.MeanFieldRegressor(width=16, random_state=0), {"members": [1, 2]}, cv=2).fit(
        *table[:2]
    )
    assert search.best_score_ == search.cv_results_["mean_test_score"].max() > 0.85


def test_inside_mapie(model, table):
    X, y = table[2:]
    conformal = SplitConformalRegressor(model, confidence_level=0.8).conformalize(X[:1000], y[:1000])
    lower, upper = conformal.predict_interval(X[1000:])[1][:, :, 0].T
    assert np.mean((lower <= y[1000:]) & (y[1000:] <= upper)) == pytest.approx(0.8, abs=0.05)


def test_pickle_keeps_everything(model, table):
    explained = model.explain(table[2])
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(model)).explain(table[2]), explained, check_exact=True
    )


def test_progress_is_shown_only_on_request(table, capsys):
    wl.MeanFieldRegressor(width=16).fit(table[0][:10], table[1][:10])
    assert capsys.readouterr() == ("", "")
    wl.MeanFieldRegressor(width=16, progress=True).fit(table[0][:10], table[1][:10])
    out, err = capsys.readouterr()
    assert not out and "100/100" in err


def test_bad_arguments_are_named(model, table):
    X, y = table[:2]
    for call, message in [
        (lambda: wl.MeanFieldRegressor(width=1.5).fit(X, y), "width"),
        (lambda: wl.MeanFieldRegressor(members=0).fit(X, y), "members"),
        (lambda: wl.AdaptiveKernelRegressor(steps=-1).fit(X, y), "steps"),
        (lambda: wl.MeanFieldRegressor().fit(X, y, sample_weight=-np.ones(200)), "negative"),
        (lambda: wl.MeanFieldRegressor(n_jobs=0).fit(X, y), "n_jobs"),
        (lambda: wl.MeanFieldRegressor(bounds=(1, 0)).fit(X, y), "bounds"),
        (lambda: wl.MeanFieldRegressor().fit(X, y, groups=[1, 2]), "groups must have one entry"),
        (lambda: wl.MeanFieldRegressor().fit(X, y, groups="id"), "not a name"),
        (
            lambda: wl.MeanFieldRegressor().fit(X, y, times=np.r_[np.nan, y[1:]]),
            "times has no value in row 0",
        ),
        (lambda: wl.MeanFieldRegressor().fit(X, 1e200 * y), "rescale"),
        (lambda: model.predict_quantiles(X, [0.5, 1.0]), "levels"),
        (lambda: model.predict_log_density(X, y[:3]), "y must have one entry"),
        (lambda: model.predict_interval(X, level=90), "level"),
        (lambda: model.predict_interval(X, level=1), "level"),
        (lambda: model.influential_rows(X, count=0), "count"),
        (lambda: model.predict(X, return_std=True, return_cov=True), "not both"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_a_failed_refit_leaves_no_stale_model(model, table):
    copy = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match="zero"):
        copy.fit(table[0][:, :1], table[1], sample_weight=np.zeros(200))
    with pytest.raises(NotFittedError):
        copy.predict(table[0][:, :1])
