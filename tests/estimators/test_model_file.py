import dataclasses
import io
import json
import os
import pickle
import re
import stat
import subprocess
import sys
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

import widelimit as wl
from widelimit.cli import main
from widelimit.estimators.model_file import layout

WEIGHTS = "model/targets/0/committee/networks/amplitudes.npy"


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


def test_everything_but_the_rows_comes_back(model, saved, table):
    loaded, (X, y, queries, _) = wl.MeanFieldRegressor.load(saved), table
    assert (loaded.metadata_, loaded.settings_) == ({"target": "größe"}, model.settings_)
    assert loaded.get_params() == model.get_params() and loaded.dependence_ == model.dependence_
    assert loaded.attributions(queries[:5]).equals(model.attributions(queries[:5]))
    assert not hasattr(loaded, "validation_") and not hasattr(loaded, "targets_")
    with pytest.raises(ValueError, match="restore_rows"):
        loaded.influential_rows(queries)
    with pytest.raises(ValueError, match="not the rows"):
        loaded.restore_rows(X, np.r_[y[0] + 1e-9, y[1:]])
    loaded.restore_rows(X, y)
    np.testing.assert_array_equal(loaded.influential_rows(queries[:5]), model.influential_rows(queries[:5]))


def test_the_rows_are_stored_on_request(model, table, tmp_path):
    model.save(tmp_path / "model", store_rows=True)
    loaded = wl.load(tmp_path / "model")
    assert loaded.validation_.equals(model.validation_) and loaded.targets_.equals(model.targets_)
    np.testing.assert_array_equal(loaded.influential_rows(table[2][:5]), model.influential_rows(table[2][:5]))


def numbers_in(path):
    with zipfile.ZipFile(path) as archive:
        written = re.findall(r"-?\d+\.?\d*(?:e[-+]?\d+)?", archive.read("header.json").decode())
    arrays = [array for array in np.load(path).values() if isinstance(array, np.ndarray)]
    found = [array.ravel() for array in arrays if array.dtype.kind in "fi"]
    return np.concatenate([np.array([it for it in written if len(it) < 25], float), *found]), arrays


@pytest.mark.parametrize("classes", [False, True])
def test_planted_rows_are_not_in_the_file(classes, tmp_path):
    rng, rows = np.random.default_rng(0), 313
    X = pd.DataFrame(rng.normal(100, 10, size=(rows, 5))).add_prefix("gauge ")
    X.iloc[0], X.iloc[1] = X.max() + rng.uniform(20, 30, 5), X.min() - rng.uniform(20, 30, 5)
    X.iloc[2] = X.median() + rng.uniform(0, 0.01, 5)
    y = X["gauge 0"] + 20 * (X["gauge 1"] > 100) + rng.normal(size=rows)
    named = X.assign(town=["Marked-A", "Marked-B", "Marked-C", *rng.choice(["Ayr", "Bath"], rows - 3)])
    estimator = (wl.MeanFieldClassifier if classes else wl.MeanFieldRegressor)(width=16, random_state=0)
    estimator.fit(named, y > 110 if classes else y)

    def marks_found(store_rows):
        estimator.save(tmp_path / "model", store_rows=store_rows)
        numbers, arrays = numbers_in(tmp_path / "model")
        target = estimator._file.model.targets[0]
        values = estimator._file.model.schema.values(named[2::-1].assign(town="Ayr"))
        marks = [X[:3], estimator._file.model.standardised(values)[:, :5]]
        if not classes:
            marks += [y[:3], target.scaling(y[:3]), estimator.validation_["prediction"][:3]]
        marks = np.concatenate([np.ravel(each) for each in marks])
        per_row = [array for array in arrays if rows in array.shape]
        return sum(np.isclose(numbers, mark, rtol=1e-7, atol=0).any() for mark in marks), len(per_row)

    assert marks_found(store_rows=False) == (0, 0)
    assert b"marked" not in (tmp_path / "model").read_bytes().lower()
    assert min(marks_found(store_rows=True)) >= 10


def test_no_identifier_can_be_read_and_an_ignored_one_leaves_no_trace(tmp_path):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"dose": rng.random(120), "y": rng.normal(size=60).repeat(2)})
    files = []
    for domain, options in [
        ("clinic", []),
        ("clinic", ["--ignore", "email"]),
        ("ward", ["--ignore", "email"]),
    ]:
        emails = [f"{domain}{person}@{domain}.example" for person in np.arange(60).repeat(2)]
        visits.assign(email=emails).to_csv(tmp_path / "t.csv", index=False)
        words = ["fit", tmp_path / "t.csv", "--target", "y", "--width", 8, "-o", tmp_path / "m", *options]
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(tmp_path)):
            assert main(list(map(str, words))) == 0
        with zipfile.ZipFile(tmp_path / "m") as archive:
            files.append(b"".join(map(archive.read, archive.namelist())))
    assert b"clinic" not in files[0] and files[1] == files[2]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_only_its_owner_can_read_it(model, saved):
    saved.chmod(0o644)
    model.save(saved)
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_a_header_that_lacks_any_entry_is_refused(saved):
    header = json.loads(zipfile.ZipFile(saved).read("header.json"))
    committee = header["model"]["targets"]["tuple"][0]["committee"]
    for part in (
        header,
        header["model"],
        committee["link"],
        committee["networks"],
        header["schema"]["inputs"][0],
    ):
        for key in list(part):
            entry = part.pop(key)
            rewrite(saved, lambda entries: entries.update({"header.json": json.dumps(header)}))
            with pytest.raises(ValueError, match="damaged"):
                wl.load(saved)
            part[key] = entry


LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
ARRAYS = st_numpy.arrays(
    st.sampled_from(["f4", "f8", "i8", "?", "U3"]), st_numpy.array_shapes(min_dims=0, min_side=0)
)
KEYS = st.sampled_from(["array", "part", "tuple", "a/b", ""]) | st.text()
VALUES = st.recursive(
    LEAVES | ARRAYS,
    lambda it: st.lists(it) | st.lists(it).map(tuple) | st.dictionaries(KEYS, it),
    max_leaves=8,
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(VALUES)
def test_any_stored_value_comes_back_as_it_was(value):
    arrays = {}
    written = json.dumps(layout._store(value, "model", arrays), allow_nan=False)
    with np.printoptions(floatmode="unique"):
        assert repr(layout._restore(json.loads(written), arrays)) == repr(value)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_a_changed_byte_is_refused_or_changes_nothing(model, table, tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "changed.model"
    model.save(path)
    content = bytearray(path.read_bytes())
    content[data.draw(st.randoms(use_true_random=True)).randrange(len(content))] ^= data.draw(
        st.integers(1, 255)
    )
    path.write_bytes(content)
    try:
        loaded = wl.load(path)
    except ValueError as error:
        assert str(path) in str(error)
    else:
        assert loaded.explain(table[2][:3]).equals(model.explain(table[2][:3]))


@pytest.mark.parametrize("kind", layout.PARTS)
def test_the_layout_lists_every_field(kind):
    held = {field.name for field in dataclasses.fields(layout.PARTS[kind][0])} - {"schema"}
    assert set(layout.PARTS[kind][1].split()) == held


def test_settings_may_come_and_go(model, saved, table):
    def other_settings(entries):
        header = json.loads(entries["header.json"])
        entries["header.json"] = json.dumps(header | {"parameters": {"width": 5, "retired": 1}})

    rewrite(saved, other_settings)
    assert wl.load(saved).get_params() == wl.MeanFieldRegressor(width=5).get_params()


def test_parameters_keep_their_values(model, tmp_path):
    changed = pickle.loads(pickle.dumps(model))
    changed.set_params(bounds=("auto", np.inf), width=np.int64(7), random_state=np.random.RandomState(0))
    changed.save(tmp_path / "model")
    loaded = wl.load(tmp_path / "model")
    assert (loaded.bounds, loaded.width, loaded.random_state) == (("auto", np.inf), 7, None)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused(saved, value):
    def spoil(entries):
        weights, file = np.load(io.BytesIO(entries[WEIGHTS])), io.BytesIO()
        weights[0] = value
        np.save(file, weights)
        entries[WEIGHTS] = file.getvalue()

    rewrite(saved, spoil)
    with pytest.raises(ValueError, match=r"damaged.*fit the model again"):
        wl.load(saved)


def test_a_failed_save_leaves_the_old_file(model, saved):
    before = saved.read_bytes()
    with pytest.raises(TypeError, match="JSON"):
        model.save(saved, metadata=object())
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_newer_file_says_so(saved):
    def newer(entries):
        entries["header.json"] = json.dumps(json.loads(entries["header.json"]) | {"version": 4})

    rewrite(saved, newer)
    with pytest.raises(ValueError, match="upgrade widelimit"):
        wl.load(saved)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes()[:5000] + b"flipped!" + path.read_bytes()[5008:]),
        lambda path: path.write_bytes(pickle.dumps({"a": "model"})),
        lambda path: rewrite(path, lambda entries: entries.pop(WEIGHTS)),
        lambda path: rewrite(path, lambda e: e.update({WEIGHTS: e["model/references.npy"]})),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(saved, spoil):
    spoil(saved)
    with pytest.raises(ValueError, match="damaged"):
        wl.load(saved)
