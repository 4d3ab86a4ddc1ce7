"""Error bars round a predictor that is given, so that the right answer is known and no network is trained."""

from types import SimpleNamespace

import numpy as np
import pytest

from widelimit.estimators.networks.committee import OutputMoments
from widelimit.estimators.uncertainty.calibrate import fit_error_bars
from widelimit.estimators.uncertainty.calibrate_classes import fit_class_bars
from widelimit.estimators.uncertainty.folds import deal_rows
from widelimit.estimators.uncertainty.rows import Scaling


def _calibrated(X, y, predict, *, weights=None, classes=0, bounds="auto", own=1e-8, learns=False, **stated):
    """`predict` takes rows of X, which should be near standard already. `own` is each part's variance.

    If `learns`, it is given the numbers of the training rows, and returns such a function.
    """
    weights = np.ones(len(y)) if weights is None else weights
    scaling = None if classes else Scaling.fit(y, weights, inputs=False)
    rows = deal_rows(X, y if classes else scaling(y), weights, classes=classes, **stated)

    def moments(x, train=slice(None)):
        outputs = predict(train)(x) if learns else predict(x)
        outputs = outputs if classes else (outputs - scaling.centre) / scaling.scale
        variances = np.full((3, *outputs.shape), own)
        return OutputMoments(outputs, variances, variances.sum(axis=0))

    learnt = SimpleNamespace(
        committee=SimpleNamespace(predict=lambda x: moments(x).prediction),
        held=[moments(X[fold.held], fold.train) for fold in rows.folds],
        relevance=np.ones(X.shape[1]),
    )
    bars, validation = (
        fit_class_bars(rows, learnt) if classes else fit_error_bars(rows, learnt, scaling, bounds)
    )
    return SimpleNamespace(
        bars=bars, validation=validation, moments=moments, at=lambda x: bars.distribution(x, moments(x), x)
    )


@pytest.fixture(scope="session")
def calibrated():
    return _calibrated
