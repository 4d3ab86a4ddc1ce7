"""Wrote the files beside it, under widelimit 0.1.0. Later versions must never write them again."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import widelimit as wl

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def record(name, model, X, y, queries, weights=None):
    model.fit(X, y, weights).save(HERE / f"{name}.model", metadata={"sample": name})
    mean, std = model.predict(queries, return_std=True)
    rows, effects = model.influential_rows(queries, 3)
    validation = model.validation_
    recorded = {
        "queries": np.asarray(queries).tolist(),
        "prediction": mean.tolist(),
        "std": std.tolist(),
        "interval": np.array(model.predict_interval(queries)).tolist(),
        "influential_rows": rows.tolist(),
        "effects": effects.tolist(),
        "targets": model.targets_.to_numpy().tolist(),
        "held_out": (validation[0] if mean.ndim == 2 else validation)["prediction"].tolist(),
        "settings": model.settings_,
        "parameters": model.get_params(),
    }
    (HERE / f"{name}.json").write_text(json.dumps(recorded) + "\n")


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "widelimit", *words], cwd=HERE, check=True, capture_output=True, text=True
    ).stdout


# Collinear inputs, a threshold and a skewed target bring in decorrelation, ramps and the link.
z = rng.normal(size=(126, 2))
X = pd.DataFrame({"a": z[:, 0], "b": z[:, 0] + 0.05 * z[:, 1], "c": rng.uniform(size=126)})
y = np.exp(0.8 * z[:, 1] + 1.5 * (X["c"] > 0.5) + 0.1 * rng.normal(size=126))
X.iloc[-1] = [9.0, 9.0, 2.0]
weights = np.resize([1, 2, 1, 0, 1], 120)
record("mean-field", wl.MeanFieldRegressor(width=16, random_state=0), X[:120], y[:120], X[120:], weights)

x = rng.uniform(-3, 3, size=(86, 2))
y = np.column_stack([np.sin(3 * x[:, 0]), 100 * x[:, 1]]) + [0.05, 20] * rng.normal(size=(86, 2))
record("two-targets", wl.MeanFieldRegressor(width=16, members=2, random_state=0), x[:80], y[:80], x[80:])
y = np.tanh(x[:, 0]) + 0.3 * x[:, 1] + 0.1 * rng.normal(size=86)
record("adaptive-kernel", wl.AdaptiveKernelRegressor(width=8, random_state=0), x[:80], y[:80], x[80:])

x = np.linspace(-10 * np.pi, 10 * np.pi, 100)[:, None]
y = np.sin(x[:, 0]) + np.sin(2 * x[:, 0])
record("sine", wl.MeanFieldRegressor(width=32, members=1, random_state=0), x, y, x[::20] + 0.2)

command("example")
sales = pd.read_csv(HERE / "houses.csv", dtype=str)[::3]
sales.loc[sales.index[::20], "age"] = None
sales.to_csv(HERE / "houses.csv", index=False)
command("fit", "houses.csv", "--target", "price", "--width", "16", "--output", "houses.model")
recorded = {
    "predict": pd.read_csv(io.StringIO(command("predict", "houses.model", "new-houses.csv")))
    .loc[:, "prediction":]
    .fillna("")
    .to_dict("list"),
    "explain": json.loads(command("explain", "houses.model", "new-houses.csv", "--row", "2", "--json")),
}
(HERE / "houses.json").write_text(json.dumps(recorded) + "\n")
