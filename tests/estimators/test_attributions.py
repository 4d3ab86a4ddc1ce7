"""Reasons by column, on tables whose true effects are known."""

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit.estimators.attributions import reference_rows

TOWNS = {"Ayr": -1.0, "Bath": 0.0, "Cork": 1.0}


def effects_and_table(rows, seed):
    """`shadow` follows `slope` with a correlation of 0.9 and has no effect; nor has `idle`."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["slope", "bowl", "shadow", "idle"])
    X["shadow"], X["town"] = 0.9 * X["slope"] + 0.436 * X["shadow"], rng.choice(list(TOWNS), rows)
    true = {"slope": 2 * X["slope"], "bowl": X["bowl"] ** 2 - 1, "town": X["town"].map(TOWNS)}
    return pd.DataFrame(true).reindex(columns=X.columns, fill_value=0.0), X, rng


@pytest.fixture(scope="module")
def fitted():
    effects, X, rng = effects_and_table(1000, 0)
    y = 100 * (effects.sum(axis=1) + 0.3 * rng.normal(size=1000)) + 50
    return wl.MeanFieldRegressor(width=16, random_state=0).fit(X, y)


def test_attributions_and_importances_are_the_true_effects(fitted):
    effects, X, _ = effects_and_table(300, 1)
    errors = np.sqrt(((fitted.attributions(X) / 100 - effects) ** 2).mean())
    assert (errors < [0.2, 0.2, 0.1, 0.05, 0.12]).all(), errors
    assert fitted.baseline_ == pytest.approx(50, abs=20)
    sizes = effects_and_table(1000, 0)[0].abs().mean()
    np.testing.assert_allclose(fitted.feature_importances_, sizes / sizes.sum(), atol=0.04)


def test_attributions_sum_to_the_distance_from_the_baseline(fitted):
    X = effects_and_table(6, 1)[1]
    X.loc[0, "town"], X.loc[1, "slope"], X.loc[2, "bowl"] = "Derry", np.nan, 50
    np.testing.assert_allclose(fitted.attributions(X).sum(axis=1), fitted.predict(X) - fitted.baseline_)


def test_for_classes_they_share_out_the_probability():
    effects, X, rng = effects_and_table(1500, 0)
    labels = np.where(effects.sum(axis=1) + 0.5 * rng.logistic(size=1500) > 0, "high", "low")
    model = wl.MeanFieldClassifier(width=16, random_state=0).fit(X, labels)
    effects, X, _ = effects_and_table(300, 1)
    found = model.attributions(X)
    np.testing.assert_allclose(found["high"].sum(axis=1), model.predict_proba(X)[:, 0] - model.baseline_[0])
    np.testing.assert_allclose(found["high"], -found["low"], atol=1e-6)
    assert (found["high"].corrwith(effects[["slope", "bowl", "town"]]).dropna() > 0.8).all()
    slope, bowl, shadow, idle, town = model.feature_importances_
    assert slope > max(bowl, town) and min(bowl, town) > 2 * max(shadow, idle)


def test_reference_rows_are_spread_as_the_table_and_stay_on_its_sheet():
    rng = np.random.default_rng(0)
    skewed, level = rng.exponential(size=2000), rng.normal(size=2000)
    x = np.column_stack([skewed, level, level + 1e-3 * rng.normal(size=2000)])
    references = reference_rows(x)
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(
        np.quantile(references, levels, axis=0), np.quantile(x, levels, axis=0), atol=0.15
    )
    assert np.std(references[:, 1] - references[:, 2]) < 2e-3
    assert not np.isin(references, x).any()
