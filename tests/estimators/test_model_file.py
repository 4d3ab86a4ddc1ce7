import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import widelimit as wl

VERSION_1 = Path(__file__).with_name("version-1") / "numbers.model"


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model", metadata={"target": "größe"})
    return tmp_path / "model"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    change(entries)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)


def test_a_new_process_gives_identical_output(model, saved, table):
    script = "import sys, widelimit; print(widelimit.load(sys.argv[1]).explain([[0.5, -1], [9, 9]]).to_csv())"
    output = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True, check=True)
    assert output.stdout.split() == model.explain([[0.5, -1], [9, 9]]).to_csv().split()


def test_everything_comes_back(model, saved, table):
    loaded = wl.MeanFieldRegressor.load(saved)
    assert (loaded.metadata_, loaded.settings_) == ({"target": "größe"}, model.settings_)
    assert loaded.get_params() == model.get_params() and loaded.validation_.equals(model.validation_)
    np.testing.assert_array_equal(loaded.influential_rows(table[2][:5]), model.influential_rows(table[2][:5]))


def test_a_file_of_version_1_still_gives_what_it_gave():
    model = wl.load(VERSION_1)
    rows = pd.DataFrame(model.metadata_["rows"], columns=model.feature_names_in_)
    np.testing.assert_allclose(model.explain(rows).astype(float), model.metadata_["explained"], rtol=2e-3)
    np.testing.assert_array_equal(model.influential_rows(rows, 1)[0], model.metadata_["influential"])


def test_a_failed_save_leaves_the_old_file(model, saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match="JSON"):
        model.save(saved, metadata=object())
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_newer_file_says_so(saved):
    def newer(entries):
        entries["header.json"] = json.dumps(json.loads(entries["header.json"]) | {"version": 2})

    rewrite(saved, newer)
    with pytest.raises(ValueError, match="upgrade widelimit"):
        wl.load(saved)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes()[:5000] + b"flipped!" + path.read_bytes()[5008:]),
        lambda path: path.write_bytes(pickle.dumps({"a": "model"})),
        lambda path: rewrite(path, lambda entries: entries.pop("target0/committee/thetas.npy")),
        lambda path: rewrite(path, lambda e: e.update({"target0/committee/thetas.npy": e["training/x.npy"]})),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(saved, spoil):
    spoil(saved)
    with pytest.raises(ValueError, match="damaged"):
        wl.load(saved)
