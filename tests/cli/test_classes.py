"""The commands, for a target that has classes."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import widelimit as wl


def test_fit_reports_the_classes(loans):
    for words in (
        "3 classes ('=lost', 'late, once', 'repaid')",
        "accuracy",
        "log loss",
        "90% sets",
        "'debt'",
    ):
        assert words in loans.report


def test_predict_writes_what_python_gives(run, loans):
    later, model = pd.read_csv(loans.later), wl.load(loans.model)
    printed = pd.read_csv(io.StringIO(run("predict", loans.model, loans.later, "--level", 0.95).out))
    chances = printed[[f"probability_{label}" for label in model.classes_]]
    np.testing.assert_allclose(chances, model.predict_proba(later), atol=1e-6)
    # An apostrophe keeps a label from running as a formula.
    assert printed["prediction"].tolist() == [label.replace("=", "'=") for label in model.predict(later)]
    sets = [" | ".join(model.classes_[members]) for members in model.predict_set(later, 0.95)]
    assert printed["set"].str.lstrip("'").tolist() == sets
    assert "no --quantiles" in run("predict", loans.model, loans.later, "--quantiles", 0.5).err


def test_evaluate(run, loans, write, tmp_path):
    later, model = pd.read_csv(loans.later), wl.load(loans.model)
    scores = json.loads(run("evaluate", loans.model, loans.later, "--json", "--plot", tmp_path / "f.png").out)
    assert scores["log_loss"] == pytest.approx(log_loss(later["fate"], model.predict_proba(later)))
    assert scores["accuracy"] == pytest.approx(model.score(later, later["fate"]))
    assert scores["log_loss"] < 0.6 * scores["target_entropy"] and 0.85 < scores["coverage"] < 0.95
    done = run("evaluate", loans.model, write("debt,job,fate\n-3,yes,Repaid\n0,no,waived\n0,no,\n"))
    assert "'waived'" in done.err and "accuracy  50.0%" in done.out and "1 row with no target" in done.out


def test_explain(run, loans, write):
    rows = write("debt,job\n2.5,no\n")
    account = json.loads(run("explain", loans.model, rows, "--json").out)
    effects, lines = account["attributions"], loans.train.read_text().splitlines()
    assert account["prediction"] == "=lost" and effects["debt"] > effects["job"] > 0
    assert account["baseline"] + sum(effects.values()) == pytest.approx(account["probability"])
    assert all(mover["target"] in lines[mover["line"] - 1] for mover in account["influential_rows"])
    assert "chance of another label" in run("explain", loans.model, rows).out


def test_numbers_are_classes_on_request(run, write, tmp_path):
    train = write("x,y\n" + "".join(f"{step / 7:.2f},{int(step > 30)}\n" for step in range(60)))
    fit = ("fit", train, "--target", "y", "-o", tmp_path / "m", "--width", 16, "--json")
    assert json.loads(run(*fit, "--category", "y").out)["classes"] == ["0", "1"]
    assert wl.load(tmp_path / "m").predict([[1.0], [8.0]]).tolist() == ["0", "1"]
