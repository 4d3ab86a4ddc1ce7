"""Dealing rows into folds, so that held-out rows are as unfamiliar as new ones will be."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widelimit.estimators.uncertainty.dependence import find_dependence
from widelimit.estimators.uncertainty.rows import Fold, Rows, Scheme, spaced
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.column import Column

_FOLDS = 5
# Past this many rows, two tenths of the table say as much as five folds would, at a third of the cost.
_MOST_ROWS_ALL_HELD = 12_000
_MOST_ROWS_PER_FOLD = 20_000
_ENOUGH_SUBJECTS = 200  # Held out, to measure the error on a new one.
# Forward folds train on these shares of the rows, and hold out what follows for this share of the span.
_CUTS, _FARTHEST_AHEAD = (0.4, 0.55, 0.7, 0.85), 0.4


def deal_rows(
    x: Floats,
    y: Floats,
    weights: Floats,
    *,
    classes: int = 0,
    source: Indices | None = None,
    values: Floats | None = None,
    columns: Sequence[Column] = (),
    order: Indices | None = None,
    groups: Indices | None = None,
    times: Floats | None = None,
) -> Rows:
    """The distinct rows with their folds. Subjects and drift that are not stated are looked for.

    Args:
        x: Standardised inputs, (rows, inputs).
        y: The standardised target, or class numbers.
        weights: One for each row.
        classes: How many classes there are; 0 for a regression.
        source: The user's column behind each input.
        values: Those columns, (rows, columns), with NaN for gaps; by default `x`.
        columns: Their descriptions; by default all are plain numbers.
        order: Each row's number in the user's table.
        groups: Each row's subject, if the user has stated it.
        times: Each row's time, if the user has stated it.
    """
    source = np.arange(x.shape[1]) if source is None else source
    values = x if values is None else values
    order = np.arange(len(y)) if order is None else order
    found = find_dependence(x, y, classes, source, values, columns, order, groups, times)
    folds, grouped = _folds(y, found.replicates, "random"), groups is not None
    if found.subjects is not None:
        apart = _folds(y, found.subjects, "new subject")
        if not len(found.dependence.subject_columns):
            folds = apart + _aside(_folds(y, None, "random")[:1])
        elif grouped:  # Whoever states groups cares most about new ones.
            folds = apart + _aside(folds[:3])
        else:
            enough = -(-_FOLDS * _ENOUGH_SUBJECTS // (found.subjects.max() + 1))
            folds += _aside(apart[:enough])
    if found.times is not None:
        folds += _forward_folds(found.times, selects=times is not None)
    folds.sort(key=lambda fold: not fold.selects)
    subjects = found.replicates if found.subjects is None else found.subjects
    return Rows(x, y, weights, classes, source, tuple(folds), found.dependence, subjects, found.times, values)


def _folds(y: Floats, labels: Indices | None, scheme: Scheme) -> list[Fold]:
    """Folds of whole sets of rows, that each span the targets' range. They depend on no seed."""
    labels = np.arange(len(y)) if labels is None else labels
    sizes, count, kept = np.bincount(labels), _FOLDS, _FOLDS
    if len(y) > _MOST_ROWS_ALL_HELD and len(sizes) >= 500:
        count, kept = min(max(10, len(y) // _MOST_ROWS_PER_FOLD), len(sizes) // 50), 2
    count = min(count, len(sizes))
    rounds = np.tile(np.arange(count), (-(-len(sizes) // count), 1))
    # Sets of like size are dealt together, so that the folds come out even.
    ranking = np.lexsort(np.array([np.bincount(labels, y) / sizes, -np.round(np.log(sizes))]))
    if scheme == "new subject" and len(sizes) < _ENOUGH_SUBJECTS:
        # Balancing the targets of a few subjects would hide how far their mean can be off.
        ranking = np.argsort(-np.round(np.log(sizes)), kind="stable")
    fold = np.empty(len(sizes), np.intp)
    fold[ranking] = np.random.default_rng(0).permuted(rounds, axis=1).ravel()[: len(sizes)]
    held = [fold[labels] == index for index in range(min(count, kept))]
    return [Fold(np.flatnonzero(~mask), _sampled(mask), scheme) for mask in held]


def _forward_folds(times: Floats, *, selects: bool) -> list[Fold]:
    distinct = np.unique(times)
    cuts = np.unique(np.minimum(np.quantile(times, _CUTS, method="lower"), distinct[-2]))
    folds = []
    for cut in cuts:
        until = max(cut + _FARTHEST_AHEAD * np.ptp(distinct), distinct[distinct > cut][0])
        folds.append(
            Fold(np.flatnonzero(times <= cut), _sampled((times > cut) & (times <= until)), "later", selects)
        )
    return folds


def _sampled(mask: Floats) -> Indices:
    rows = np.flatnonzero(mask)
    return rows[spaced(len(rows), 2 * _MOST_ROWS_PER_FOLD)]


def _aside(folds: list[Fold]) -> list[Fold]:
    return [replace(fold, selects=False) for fold in folds]
