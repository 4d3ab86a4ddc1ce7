"""Dealing rows into folds, so that held-out rows are as unfamiliar as new ones will be."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widelimit.estimators.uncertainty.rows import Fold, Indices, Rows
from widelimit.runtime.arrays import Floats

FOLDS = 5
# Past this many rows, two tenths of the table say as much as five folds would, at a third of the cost.
_MOST_ROWS_ALL_HELD = 12_000
_MOST_ROWS_PER_FOLD = 20_000


def deal_rows(
    x: Floats,
    y: Floats,
    weights: Floats,
    *,
    classes: int = 0,
    source: Indices | None = None,
    values: Floats | None = None,
    columns: Sequence[Any] = (),
    order: Indices | None = None,
    groups: Indices | None = None,
    times: Floats | None = None,
) -> Rows:
    """The distinct rows with their folds."""
    count, kept = min(FOLDS, len(y)), FOLDS
    if len(y) > _MOST_ROWS_ALL_HELD:
        count, kept = max(10, len(y) // _MOST_ROWS_PER_FOLD), 2
    rounds = np.tile(np.arange(count), (-(-len(y) // count), 1))
    fold = np.empty(len(y), np.intp)
    fold[np.argsort(y, kind="stable")] = np.random.default_rng(0).permuted(rounds, axis=1).ravel()[: len(y)]
    folds = tuple(Fold(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(min(count, kept)))
    return Rows(x, y, weights, classes, np.arange(x.shape[1]) if source is None else source, folds)
