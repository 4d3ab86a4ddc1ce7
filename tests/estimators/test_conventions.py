"""Living among scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mapie.regression import SplitConformalRegressor
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import widelimit as wl


@parametrize_with_checks([wl.MeanFieldRegressor(width=8), wl.AdaptiveKernelRegressor(width=8, steps=2)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def frame(table):
    return pd.DataFrame(table[0], columns=["size", "age"], index=np.arange(200) + 1000)


@pytest.fixture(scope="module")
def named(frame, table):
    return wl.MeanFieldRegressor(random_state=0).fit(frame, table[1])


def test_a_frame_gives_what_an_array_gives_and_keeps_its_index(named, frame, model, table):
    explained = named.explain(frame)
    np.testing.assert_array_equal(explained["prediction"], model.predict(table[0]))
    assert explained.index.equals(frame.index)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frame: frame.assign(age="old"), "text or dates in column 'age'"),
        (lambda frame: frame.assign(age=pd.Timestamp("2020-01-01")), "text or dates in column 'age'"),
        (lambda frame: frame.assign(size=frame["size"].where(frame["age"] < 2)), "missing.*column 'size'"),
        (lambda frame: frame.assign(age=pd.array([None, *range(199)], "Int64")), "missing.*column 'age'"),
    ],
)
def test_errors_name_the_column(named, frame, table, spoil, message):
    with pytest.raises(ValueError, match=message):
        wl.MeanFieldRegressor().fit(spoil(frame), table[1])
    with pytest.raises(ValueError, match=message):
        named.predict(spoil(frame))


def test_reordered_columns_are_refused_by_name(named, frame):
    with pytest.raises(ValueError, match="Column 0 is 'age' and was 'size'"):
        named.predict(frame[["age", "size"]])


def test_a_pipeline_handles_text_gaps_and_order(frame, table):
    kind = np.resize(["flat", "house"], 200)
    messy = frame.assign(kind=kind, age=frame["age"].where(frame["age"] < 2))
    columns = make_column_transformer((OneHotEncoder(), ["kind"]), (SimpleImputer(), ["size", "age"]))
    pipeline = make_pipeline(columns, wl.MeanFieldRegressor(random_state=0))
    pipeline.fit(messy, table[1] + 3 * (kind == "house"))
    flats, _ = pipeline.predict(messy.assign(kind="flat")[["kind", "age", "size"]], return_std=True)
    assert np.mean(pipeline.predict(messy.assign(kind="house")) - flats) == pytest.approx(3, abs=0.2)


def test_grid_search(table):
    search = GridSearchCV(wl.MeanFieldRegressor(random_state=0), {"width": [8, 128]}, cv=2).fit(*table[:2])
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
    wl.MeanFieldRegressor().fit(table[0][:10], table[1][:10])
    assert capsys.readouterr() == ("", "")
    wl.MeanFieldRegressor(progress=True).fit(table[0][:10], table[1][:10])
    out, err = capsys.readouterr()
    assert not out and "100%" in err


def test_bad_arguments_are_named(model, table):
    X, y = table[:2]
    for call, message in [
        (lambda: wl.MeanFieldRegressor(width=1.5).fit(X, y), "width"),
        (lambda: wl.MeanFieldRegressor(members=0).fit(X, y), "members"),
        (lambda: wl.AdaptiveKernelRegressor(steps=-1).fit(X, y), "steps"),
        (lambda: wl.MeanFieldRegressor().fit(X, y, sample_weight=-np.ones(200)), "negative"),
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
