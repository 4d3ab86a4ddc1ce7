"""Metrics against scikit-learn's, and each row's share against leaving that row out."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from widelimit.law.metrics import Scorer
from widelimit.law.predictions import Predictions

THEIRS = {
    "accuracy": lambda y, p: metrics.accuracy_score(y, p.argmax(1)),
    "log_loss": metrics.log_loss,
    "f1": lambda y, p: metrics.f1_score(y, p.argmax(1), average="binary" if p.shape[1] == 2 else "macro"),
    "auc": lambda y, p: metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr"),
}


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", THEIRS)
def test_metrics_of_classes(name, classes, recipe):
    known = recipe(300, classes)
    logits = known.runs(1, 0).round()  # With ties.
    runs, chances = Predictions.of(logits, "logits"), softmax(logits[0], axis=1)
    scorer = Scorer.of(name, known.y, runs)
    whole, shares = THEIRS[name](known.y, chances), scorer.shares(runs)[0]
    assert scorer.values(runs)[0] == pytest.approx(whole, abs=1e-4)
    assert shares.sum() == pytest.approx(whole, abs=1e-4)
    rests = [np.delete(np.arange(300), row) for row in range(25)]
    falls = np.array([whole - THEIRS[name](known.y[rest], chances[rest]) for rest in rests])
    np.testing.assert_allclose(shares[:25] - shares.mean(), falls, atol=0.06 * np.abs(falls).max())


def test_labels_that_no_run_predicts_count_as_wrong():
    runs = Predictions.of([np.array(["a", "b", "b", "a"])], "labels")
    y = ["a", "b", "c", "b"]
    assert Scorer.of("accuracy", y, runs).values(runs)[0] == 0.5
    assert Scorer.of("f1", y, runs).values(runs)[0] == pytest.approx(
        metrics.f1_score(y, runs.labels[0], average="macro")
    )
    with pytest.raises(ValueError, match="needs the runs' logits"):
        Scorer.of("auc", y, runs)
