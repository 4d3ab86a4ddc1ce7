"""The estimators take tables as they are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import widelimit as wl


def trips(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "id": [f"T{seed}-{row}" for row in range(rows)],
            "town": rng.choice(["Ayr", "Bath", "Cork"], rows),
            "size": pd.Categorical(rng.choice(["10", "20"], rows)),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(400, size=rows), "D"),
            "wait": pd.to_timedelta(rng.integers(3600, size=rows), "s"),
            "paid": rng.random(rows) < 0.5,
            "seats": pd.array(np.where(rng.random(rows) < 0.1, None, rng.integers(4, size=rows)), "Int64"),
        },
        index=np.arange(rows) + 1000,
    )
    y = (
        2 * (frame["town"] == "Bath")
        + frame["wait"].dt.seconds / 1000
        + frame["paid"]
        - frame["seats"].isna()
    )
    return frame, y + 0.1 * rng.normal(size=rows)


@pytest.fixture(scope="module")
def fitted():
    return wl.MeanFieldRegressor(width=16, random_state=0).fit(*trips(300, 0))


def test_every_kind_of_column_is_learnt_from(fitted):
    new, y = trips(500, 1)
    assert np.sqrt(np.mean((fitted.predict(new) - y) ** 2)) < 0.15
    assert fitted.explain(new).index.equals(new.index) and fitted.attributions(new).index.equals(new.index)
    assert list(fitted.feature_names_in_) == list(new) and fitted.feature_importances_[0] == 0
    assert fitted.columns_["id"].startswith("left out") and fitted.columns_["wait"] == "durations in seconds"


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.iloc[:, :0:-1].assign(note="more"),
        lambda frame: frame.astype({"day": str, "wait": "timedelta64[ms]", "town": "category"}),
    ],
)
def test_the_same_rows_held_another_way(fitted, convert):
    new = trips(20, 1)[0]
    np.testing.assert_allclose(fitted.predict(convert(new), True), fitted.predict(new, True))


def test_a_fit_to_polars_is_the_same(fitted):
    (frame, y), new = trips(300, 0), trips(20, 1)[0]
    other = wl.MeanFieldRegressor(width=16, random_state=0).fit(pl.from_pandas(frame), pl.from_pandas(y))
    np.testing.assert_allclose(other.predict(new, True), fitted.predict(new, True))


def test_an_unseen_level_gets_the_mixture_over_those_seen(fitted):
    rows = trips(1, 1)[0].iloc[[0] * 4].assign(town=["Ayr", "Bath", "Cork", "Derry"])
    found = fitted.explain(rows).reset_index(drop=True)
    assert found["prediction"][3] == pytest.approx(found["prediction"][:3].mean(), abs=0.15)
    assert found["unknown_input_variance"].tolist() == pytest.approx([0, 0, 0, 8 / 9], rel=0.2)
    assert found["outside"][3] and fitted.influential_rows(rows, 3)[0].shape == (4, 3)
    with pytest.raises(ValueError, match="lacks 'town'"):
        fitted.predict(rows.drop(columns="town"))


def test_an_array_a_frame_and_a_sparse_matrix_give_one_model(model, table):
    for convert in (sparse.csr_array, lambda X: pd.DataFrame(X, columns=["size", "age"])):
        other = wl.MeanFieldRegressor(width=16, random_state=0).fit(convert(table[0]), table[1])
        np.testing.assert_allclose(other.predict(convert(table[2])), model.predict(table[2]))


def test_a_pipeline_may_hand_over_a_sparse_matrix():
    rng = np.random.default_rng(2)
    X = pd.DataFrame({"size": rng.normal(size=100), "town": rng.choice(list("ABCDEFGH"), 100)})
    encoder = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, wl.MeanFieldRegressor(width=16, random_state=0)).fit(X, X["size"])
    assert sparse.issparse(encoder.transform(X)) and pipeline.score(X, X["size"]) > 0.99


def test_a_duration_target_is_in_seconds_and_may_have_no_gap():
    X = np.random.default_rng(2).uniform(0, 1, (100, 2))
    y, model = pd.Series(pd.to_timedelta(60 + 600 * X[:, 0], unit="s")), wl.MeanFieldRegressor(width=16)
    assert model.fit(X, y).predict([[0.5, 0.5]]) == pytest.approx(360, abs=10)
    assert model.score(X, y) > 0.999
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y.mask(np.arange(100) < 30))
