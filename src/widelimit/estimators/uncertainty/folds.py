"""Dealing rows into folds: at random, by whole subjects, or as a past and what follows it."""

from dataclasses import replace

import numpy as np

from widelimit.estimators.uncertainty.clumps import near_copies
from widelimit.estimators.uncertainty.drift import column_of
from widelimit.estimators.uncertainty.novelty import FARTHEST_AHEAD
from widelimit.estimators.uncertainty.rows import Fold, Rows, Scheme
from widelimit.estimators.uncertainty.subjects import in_order_of_rows, naming_columns
from widelimit.runtime.arrays import Floats, Indices, Mask, evenly

_FOLDS = 5
# Past this many rows, two tenths of the table say as much as five folds would, at a third of the cost.
_MOST_ROWS_ALL_HELD, _MOST_ROWS_PER_FOLD = 12_000, 20_000
_CUTS = (0.5, 0.62, 0.74, 0.86)  # Forward folds train on these shares of the rows.


def with_folds(rows: Rows) -> Rows:
    """With the folds that choose the settings. They follow stated subjects and times, and never a guess."""
    groups = None if rows.groups is None else in_order_of_rows(rows.groups)
    if groups is not None and not groups.any():
        raise ValueError("groups is the same for every row, so no group can be held out; leave it out.")
    if rows.times is not None and np.ptp(rows.times) == 0:
        raise ValueError("times is the same for every row, so no later rows can be held out; leave it out.")
    groups = None if groups is None or groups.max() + 1 == len(rows) else groups
    copies = near_copies(rows)
    folds = whole_sets(rows.y, np.arange(len(rows)) if copies is None else copies, "random")
    if groups is not None:  # Whoever states groups cares most about new ones.
        known = folds[: 3 if len(naming_columns(rows, groups)) else 1]
        folds = whole_sets(rows.y, groups, "new subject") + [_known_subjects(fold, groups) for fold in known]
    if (times := rows.times) is not None:
        if (clock := column_of(rows.values, times)) >= 0:  # New rows' times will be read from that column.
            times = np.nan_to_num(rows.values[:, clock], nan=np.nanmin(rows.values[:, clock]))
        folds += forward_folds(times)
    return replace(rows, times=times, groups=groups, copies=copies, folds=tuple(folds))


def whole_sets(y: Floats, labels: Indices, scheme: Scheme) -> list[Fold]:
    """Folds that keep rows with one label together. They depend on no seed."""
    sizes, count, kept = np.bincount(labels), _FOLDS, _FOLDS
    if len(y) > _MOST_ROWS_ALL_HELD and len(sizes) >= 500:
        count, kept = min(max(10, len(y) // _MOST_ROWS_PER_FOLD), len(sizes) // 50), 2
    count = min(count, len(sizes))
    rounds = np.tile(np.arange(count), (-(-len(sizes) // count), 1))
    # Sets of like size and target are dealt together, so that the folds come out even. Balancing the targets
    # of subjects would hide how far their mean can be off.
    targets = np.bincount(labels, y) / sizes * (scheme == "random")
    fold = np.empty(len(sizes), np.intp)
    ranking = np.lexsort(np.array([targets, -np.round(np.log(sizes))]))
    fold[ranking] = np.random.default_rng(0).permuted(rounds, axis=1).ravel()[: len(sizes)]
    held = [fold[labels] == index for index in range(min(count, kept))]
    return [Fold(np.flatnonzero(~mask), _sampled(mask), scheme) for mask in held]


def forward_folds(times: Floats) -> list[Fold]:
    distinct, folds = np.unique(times), []
    for cut in np.unique(np.minimum(np.quantile(times, _CUTS, method="lower"), distinct[-2])):
        until = max(cut + FARTHEST_AHEAD * np.ptp(distinct), distinct[distinct > cut][0])
        folds.append(Fold(np.flatnonzero(times <= cut), _sampled((times > cut) & (times <= until)), "later"))
    return folds


def _known_subjects(fold: Fold, groups: Indices) -> Fold:
    known = fold.held[np.isin(groups[fold.held], groups[fold.train])]
    return replace(fold, held=known if len(known) > 1 else fold.held, selects=False)


def _sampled(mask: Mask) -> Indices:
    rows = np.flatnonzero(mask)
    return rows[evenly(len(rows), 2 * _MOST_ROWS_PER_FOLD)]
