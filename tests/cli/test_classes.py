"""The commands, for a target that has classes."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, precision_recall_fscore_support, roc_auc_score

import widelimit as wl


def test_fit_reports_the_classes(loans):
    for words in (
        "3 classes ('=lost', 'late, once', 'repaid')",
        "accuracy",
        "log loss",
        "90% sets",
        "AUC",
        "recall",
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
    assert scores["auc"] == pytest.approx(
        roc_auc_score(later["fate"], model.predict_proba(later), multi_class="ovr")
    )
    by_class = [
        [scores["by_class"][label][name] for label in model.classes_] for name in ("precision", "recall")
    ]
    np.testing.assert_allclose(
        by_class, precision_recall_fscore_support(later["fate"], model.predict(later))[:2]
    )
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


def test_two_numbers_are_classes_and_a_few_get_a_hint(run, write, tmp_path):
    def fit(levels, *options):
        train = write("x,y\n" + "".join(f"{step / 7:.2f},{step * levels // 60}\n" for step in range(60)))
        return run("fit", train, "--target", "y", "-o", tmp_path / "m", "--width", 16, *options).out

    assert "'x' alone gives the target away" in fit(2)
    assert wl.load(tmp_path / "m").predict([[1.0], [8.0]]).tolist() == ["0", "1"]
    assert "nothing below 0 or above 1" in fit(2, "--number", "y")
    assert "--category" in fit(3).splitlines()[-2]


def test_many_classes_print_no_warning(run, write, tmp_path):
    train = write("x,y\n" + "".join(f"{row % 110 + row / 999},c{row % 110}\n" for row in range(220)))
    assert not run("fit", train, "--target", "y", "-o", tmp_path / "m", "--width", 2).err
    assert not run("evaluate", tmp_path / "m", train).err
