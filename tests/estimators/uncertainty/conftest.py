"""Error bars round a predictor that is given, so that the right answer is known and no network is trained."""

from types import SimpleNamespace

import numpy as np
import pytest

from widelimit.estimators.networks.committee import OutputMoments
from widelimit.estimators.uncertainty.calibrate import fit_error_bars
from widelimit.estimators.uncertainty.calibrate_classes import fit_class_bars
from widelimit.estimators.uncertainty.dependence import gather_evidence
from widelimit.estimators.uncertainty.folds import with_folds
from widelimit.estimators.uncertainty.held_out import Learnt
from widelimit.estimators.uncertainty.rows import Rows, Scaling
from widelimit.tables.column import Column


def _rows(X, y, *, weights=None, classes=0, names=None, **stated):
    weights = np.ones(len(y)) if weights is None else weights
    columns = [Column(name) for name in names or [f"x{at}" for at in range(X.shape[1])]]
    return with_folds(
        Rows(X, y, weights, classes, np.arange(X.shape[1]), X, columns, np.arange(len(y)), **stated)
    )


def _calibrated(X, y, predict, *, weights=None, classes=0, bounds="auto", own=1e-8, learns=False, **stated):
    """`predict` takes rows of X, which should be near standard already. `own` has the three variances.

    If `learns`, it is given the numbers of the training rows, and returns such a function.
    """
    scaling = (
        None if classes else Scaling.fit(y, np.ones(len(y)) if weights is None else weights, inputs=False)
    )
    rows = _rows(X, y if classes else scaling(y), weights=weights, classes=classes, **stated)

    def moments(x, train=slice(None)):
        outputs = predict(train)(x) if learns else predict(x)
        outputs = outputs if classes else (outputs - scaling.centre) / scaling.scale
        variances = np.multiply.outer(np.broadcast_to(own, 3), np.ones(outputs.shape))
        variances /= 1 if classes else scaling.scale**2
        return OutputMoments(outputs, variances, variances.sum(axis=0))

    def hold_out(folds):
        return [moments(X[fold.held], fold.train) for fold in folds]

    committee = SimpleNamespace(predict=lambda x: moments(x).prediction, contributions=np.subtract)
    evidence = gather_evidence(rows, Learnt(committee, hold_out(rows.folds), {}, hold_out), detect=True)
    bars, laws, odd = (
        fit_class_bars(rows, committee, evidence)
        if classes
        else fit_error_bars(rows, committee, evidence, scaling, bounds)
    )
    return SimpleNamespace(
        bars=bars,
        rows=rows,
        evidence=evidence,
        laws=laws,
        odd=odd,
        moments=moments,
        at=lambda x: bars.distribution(x, moments(x), x),
    )


@pytest.fixture(scope="session")
def calibrated():
    return _calibrated


@pytest.fixture(scope="session")
def rows_of():
    return _rows
