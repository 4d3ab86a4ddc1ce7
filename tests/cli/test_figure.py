import io

import numpy as np
import pandas as pd
import pytest

from widelimit.plots.predictions import plot_predictions


def calibrated(rows):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=rows), rng.uniform(0.1, 1, rows)
    ends = {"lower": mean - 1.645 * std, "upper": mean + 1.645 * std}
    parts = {"noise_variance": 0.75 * std**2, "data_variance": 0.25 * std**2}
    return pd.DataFrame({"target": rng.normal(mean, std), "prediction": mean, "std": std, **ends, **parts})


def test_calibrated_predictions_lie_on_the_diagonal():
    _, calibration, parts = plot_predictions(calibrated(20_000)).axes
    for line in calibration.lines:
        np.testing.assert_allclose(line.get_ydata(), line.get_xdata(), atol=0.015)
    assert {round(bar.get_height(), 9) for bar in parts.patches} == {0.25, 0.75}


@pytest.mark.parametrize("rows", [1, 60])
def test_names_are_not_formulas(rows):
    name = r"cost in $ \oops{ per $"
    results = calibrated(rows).drop(columns="target")
    figure = plot_predictions(results, x=results["prediction"].rename(name), name=name)
    figure.savefig(io.BytesIO(), format="svg")
    assert len(figure.axes) == 2 and figure.axes[0].get_xlabel() == figure.axes[0].get_ylabel() == name
