"""Model files that earlier versions wrote, against the output that they recorded."""

import io
import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl
from widelimit.cli import main

VERSION_1 = Path(__file__).with_name("version-1")


@pytest.mark.parametrize("name", ["mean-field", "sine", "two-targets", "adaptive-kernel"])
def test_version_1_opens_whole(name, tmp_path):
    model, recorded = (
        wl.load(VERSION_1 / f"{name}.model"),
        json.loads((VERSION_1 / f"{name}.json").read_text()),
    )
    queries, scale = recorded["queries"], np.std(recorded["targets"], axis=0)
    mean = model.predict(queries)
    np.testing.assert_allclose(mean / scale, recorded["prediction"] / scale, rtol=1e-5, atol=1e-5)
    assert (model.settings_, model.metadata_) == (recorded["settings"], {"sample": name})
    assert recorded["parameters"].items() <= model.get_params().items()
    assert model.targets_.to_numpy().tolist() == recorded["targets"]
    held_out = model.validation_[0] if mean.ndim == 2 else model.validation_
    np.testing.assert_allclose(held_out["prediction"], recorded["held_out"], atol=1e-5 * scale.min())
    # The error bars are worked out again, from the errors that the file holds.
    assert held_out["target"].between(held_out["lower"], held_out["upper"]).mean() == pytest.approx(
        0.9, abs=0.06
    )
    errors = held_out["target"] - recorded["held_out"]
    assert 0.7 < np.linalg.norm(held_out["std"]) / np.linalg.norm(errors) < 1.4
    assert model.influential_rows(queries, 3)[0].shape == np.shape(recorded["influential_rows"])
    model.save(tmp_path / "again.model")
    assert wl.load(tmp_path / "again.model").explain(queries).equals(model.explain(queries))


def test_version_1_keeps_its_column_names_and_its_influential_rows():
    model = wl.load(VERSION_1 / "numbers.model")
    rows = pd.DataFrame(model.metadata_["rows"], columns=["size", "age"])
    np.testing.assert_allclose(
        model.predict(rows[["age", "size"]]), np.array(model.metadata_["explained"])[:, 0], 1e-5
    )
    # Effects are now estimated another way, so rows that nearly tie may change places.
    assert model.metadata_["influential"][0][0] in model.influential_rows(rows, 3)[0][0]


def test_a_commands_model_of_version_1(capfd, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    recorded = json.loads((VERSION_1 / "houses.json").read_text())
    files, expected = (
        [str(VERSION_1 / name) for name in ("houses.model", "new-houses.csv")],
        recorded["predict"],
    )
    assert main(["predict", *files]) == 0
    printed = pd.read_csv(io.StringIO(capfd.readouterr().out))
    np.testing.assert_allclose(printed["prediction"], expected["prediction"], rtol=1e-5)
    assert printed["unknown_inputs"].fillna("").tolist() == expected["unknown_inputs"]
    assert main(["explain", *files, "--row", "2", "--json", "--count", "1000"]) == 0
    targets = {it["line"]: it["target"] for it in json.loads(capfd.readouterr().out)["influential_rows"]}
    assert all(targets[it["line"]] == it["target"] for it in recorded["explain"]["influential_rows"])

    model, day = wl.load(files[0]), (pd.Timestamp("2024-09-12") - pd.Timestamp(0)).days
    np.testing.assert_allclose(model.predict(pd.read_csv(files[1])), expected["prediction"], rtol=1e-5)
    waves = [wave(2 * np.pi * day / period) for period in (7, 365.2425) for wave in (np.sin, np.cos)]
    encoded = [[day, *waves, 0, 0, 0, 1, 85, 20, 0, 0, 1]]
    assert model.predict(encoded) == pytest.approx(expected["prediction"][0], rel=1e-5)
    assert model.metadata_["source"] == "houses.csv"


@pytest.mark.parametrize(("version", "name"), [*product([2, 3], ["visits", "grades"]), (3, "days")])
def test_later_versions_give_what_they_gave(version, name, tmp_path):
    folder = VERSION_1.with_name(f"version-{version}")
    queries, recorded = (pd.read_csv(folder / f"{name}-{part}.csv") for part in ("queries", "results"))
    found = wl.load(folder / f"{name}.model").explain(queries)
    np.testing.assert_allclose(found[recorded.columns], recorded, rtol=1e-3, atol=1e-6)
    wl.load(folder / f"{name}.model").save(tmp_path / "copy")
    assert wl.load(tmp_path / "copy").explain(queries).equals(found)
