"""Writes the files beside it. It runs on widelimit 0.1.0 only, and is kept to show how they were made."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from widelimit.cli.reading.settings import Settings
from widelimit.cli.reading.table import open_table
from widelimit.cli.schema import ValueReader
from widelimit.cli.training import Roles, read_training

here, rng, rows = Path(__file__).parent, np.random.default_rng(0), 36
moments = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(0, 10**6, rows), unit="min")
table = pd.DataFrame(
    {
        "id": range(rows),
        "sold": moments.strftime("%d/%m/%Y %H:%M"),
        "opens": moments.strftime("%H:%M"),
        "cost": [f"${value:,.2f}" for value in rng.uniform(0, 5000, rows)],
        "pay": [f"{value}k" for value in rng.integers(10, 99, rows)],
        "share": [f"{value}%" for value in rng.integers(1, 99, rows)],
        "age": np.where(rng.random(rows) < 0.3, "", rng.integers(0, 90, rows).astype(str)),
        "wall": rng.choice(["None", "Brick", "Stone", "Wood", "", "007"], rows),
        "gene": rng.choice(["Aa", "aa", "AA"], rows),
        "garden": rng.choice(["yes", "no"], rows),
        "n": rng.integers(1, 4, rows),
        "y": rng.normal(size=rows).round(2),
    }
)
table[:30].to_csv(here / "train.csv", index=False)
table.loc[30, ["wall", "cost", "opens"]] = ["Straw", "", "NA"]
table[30:].to_csv(here / "new.csv", index=False)
schema = read_training(here / "train.csv", Roles("y", "n"), Settings()).schema
with open_table(here / "new.csv", Settings(), schema.expected()) as opened:
    values = ValueReader(opened).inputs(next(opened.batches), schema)
recorded = {"metadata": schema.to_json(), "inputs": schema.encode(values).tolist()}
recorded["unknown"] = schema.unknown(values).tolist()
(here / "recorded.json").write_text(json.dumps(recorded) + "\n")
