"""What the figure of predictions draws."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import widelimit as wl
from widelimit.estimators.model_file.layout import read_model
from widelimit.plots.effects import plot_effects


def calibrated(rows):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=rows), rng.uniform(0.1, 1, rows)
    target = rng.normal(mean, std)
    ends = {"lower": mean - 1.645 * std, "upper": mean + 1.645 * std}
    parts = {"noise_variance": 0.75 * std**2, "data_variance": 0.25 * std**2}
    covering = {"covering_level": 2 * norm.cdf(abs(target - mean) / std) - 1}
    return pd.DataFrame({"target": target, "prediction": mean, "std": std, **ends, **parts, **covering})


def drawn(axes):
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def assert_explained(figure):
    for axes in figure.axes:
        marks = [*axes.lines, *axes.collections, *axes.containers]
        assert axes.get_title() and axes.get_xlabel() and axes.get_ylabel()
        assert {text.get_text() for text in axes.get_legend().get_texts()} == {it.get_label() for it in marks}


def test_calibrated_predictions_lie_on_the_diagonal():
    figure = wl.plot_predictions(calibrated(20_000))
    _, calibration, parts = figure.axes
    for points in drawn(calibration).values():
        np.testing.assert_allclose(*points.T, atol=0.015)
    assert {round(bar.get_height(), 9) for bar in parts.patches} == {0.25, 0.75}
    assert_explained(figure)


def test_the_calibration_curve_is_that_of_the_models_own_intervals(houses):
    model, sales = wl.load(houses.model), pd.read_csv(houses.train)
    price = sales["price"] * np.resize([1, 1.1], len(sales))  # Errors that are far from normal.
    results = model.explain(sales, y=price)
    bands, calibration, _ = wl.plot_predictions(results, x=sales["area"], name="price").axes
    for level, observed in drawn(calibration)["the intervals at each level"][::11]:
        assert observed == pytest.approx(
            price.between(*model.predict_interval(sales, level)).mean(), abs=0.003
        )
    assert sorted(map(tuple, drawn(bands)["true value"])) == sorted(zip(sales["area"], price, strict=True))
    assert (bands.get_xlabel(), bands.get_ylabel()) == ("area", "price")


def test_classes(loans):
    model, later = wl.load(loans.model), pd.read_csv(loans.later)
    figure = wl.plot_predictions(model.explain(later, y=later["fate"]), name="fate")
    chances, calibration, _ = map(drawn, figure.axes)
    np.testing.assert_allclose(chances["stated"][:, 1], np.sort(model.predict_proba(later).max(axis=1)))
    stated, observed = calibration["this model"].T
    assert np.abs(stated - observed).mean() < 0.06
    wrong = wl.plot_predictions(model.explain(later, y=np.roll(later["fate"], 1)))
    assert np.abs(np.diff(drawn(wrong.axes[1])["this model"])).mean() > 0.2
    assert_explained(figure)


def test_explain_draws_importance_and_direction(run, houses, tmp_path):
    assert run("explain", houses.model, houses.new, "--plot", tmp_path / "why.png").status == 0
    assert (tmp_path / "why.png").read_bytes().startswith(b"\x89PNG")
    model = read_model(houses.model).model
    bars, dots = plot_effects(model, model.schema.made_up_rows[0], 0, "price").axes
    names = [label.get_text() for label in bars.get_yticklabels()]
    assert [bar.get_width() for bar in bars.patches] == sorted(model.targets[0].importances, reverse=True)
    area = dots.collections[names.index("area")]
    redness = area.get_facecolors()[:, 0] - area.get_facecolors()[:, 2]
    assert np.corrcoef(area.get_offsets()[:, 0], redness)[0, 1] > 0.8  # Larger houses cost more.


@pytest.mark.parametrize("rows", [1, 60])
def test_names_are_not_formulas(rows):
    name = r"cost in $ \oops{ per $"
    results = calibrated(rows).drop(columns="target")
    figure = wl.plot_predictions(results, x=results["prediction"].rename(name), name=name)
    figure.savefig(io.BytesIO(), format="svg")
    assert len(figure.axes) == 2 and figure.axes[0].get_xlabel() == figure.axes[0].get_ylabel() == name
