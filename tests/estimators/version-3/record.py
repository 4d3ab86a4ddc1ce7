"""Wrote the files beside it. Once version 3 of the format is released, nothing may write them again."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import widelimit as wl

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def record(name, queries):
    results = wl.load(HERE / f"{name}.model").explain(queries).select_dtypes("number")
    queries.to_csv(HERE / f"{name}-queries.csv", index=False)
    results.to_csv(HERE / f"{name}-results.csv", index=False)


# Subjects, drift and a mass at zero bring in every part of the error bars.
visits = pd.DataFrame({"person": np.repeat([*"ABCDEFGHIJKLMNO"], 8), "week": np.tile(np.arange(8), 15)})
visits["dose"] = rng.normal(size=120).round(2)
level = np.repeat(rng.normal(size=15), 8) + visits["dose"] + 0.1 * visits["week"] + 0.3 * rng.normal(size=120)
new = pd.DataFrame({"person": [*"AAZB"], "week": [3, 12, 3, 3], "dose": [0.5, 0.5, 0.5, np.nan]})
regressor = wl.MeanFieldRegressor(width=8, members=2, random_state=0)
regressor.fit(visits, level.clip(lower=0), groups=visits["person"], times=visits["week"])
regressor.save(HERE / "visits.model", store_rows=True)
record("visits", new)

with tempfile.TemporaryDirectory() as folder:
    train = Path(folder, "grades.csv")
    visits.assign(grade=pd.qcut(level, 3, ["low", "fair", "high"])).to_csv(train, index=False)
    words = ["fit", train, "--target", "grade", "--width", "8", "--output", HERE / "grades.model"]
    subprocess.run([sys.executable, "-m", "widelimit", *words], check=True, capture_output=True)
record("grades", new)

# A date in parts, with a holiday and a trend, and a target of a few whole numbers.
days = pd.date_range("2021-01-01", "2024-12-31")
calendar = pd.DataFrame({"year": days.year, "month": days.month, "day": days.day})
stars = np.round(
    2 + np.arange(len(days)) / 900 + 4 * (days.strftime("%m%d") == "1225") + rng.normal(0, 0.3, len(days))
)
wl.MeanFieldRegressor(width=8, members=2, random_state=0).fit(calendar[:-366], stars[:-366]).save(
    HERE / "days.model"
)
record("days", calendar[-9:-5])
