"""Guessing which rows share a subject.

Columns whose values repeat together propose sets of rows. A proposal is kept if a linear fit that has not
seen a set errs alike on its rows, and differently on the next set.
"""

import numpy as np

from widelimit.estimators.uncertainty.clumps import clumps
from widelimit.estimators.uncertainty.rows import CROSS_PARTS, Rows, dealt, tamed
from widelimit.runtime.arrays import Floats, Indices, evenly
from widelimit.tables.summaries import row_hashes

_FEWEST_SUBJECTS, _MOST_SEEDS, _MOST_ROWS, _MOST_INPUTS = 8, 6, 4000, 64
_LEAST_SHARED = 0.15  # Fitted; `benchmarks/error_bars.py dependent` scores a change to it.


def in_order_of_rows(labels: Indices) -> Indices:
    """Renumbered from 0 by their first rows, so that what they were called changes no result."""
    _, first, numbers = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[numbers]


def named_values(rows: Rows) -> Floats:
    """Levels that were seen only once share a code, which must not look like one subject."""
    return np.where(rows.values == [len(it.levels) or np.nan for it in rows.columns], np.nan, rows.values)


def constant_columns(values: Floats, labels: Indices) -> Indices:
    """Those that keep their value within a subject."""
    return np.flatnonzero(_agreement(values, labels) > 0.98)


def naming_columns(rows: Rows, labels: Indices) -> Indices:
    """The fewest constant columns that tell subjects apart; none if a new one could pass for known."""
    heads = (values := named_values(rows))[np.unique(labels, return_index=True)[1]]
    chosen, told = list[int](), 1
    constant = constant_columns(values, labels).tolist()
    for column in sorted(constant, key=lambda it: -_labels(heads[:, [it]]).max()):
        more = _labels(heads[:, [*chosen, column]]).max() + 1
        # A new subject may equal a known one in one number by chance, so a number gets a second column.
        if more > told or (len(chosen) == 1 and not rows.columns[chosen[0]].levels):
            chosen, told = [*chosen, column], more
    return np.array(chosen if told >= 0.95 * len(heads) else [], np.intp)


def find_subjects(rows: Rows, clocks: list[int]) -> Indices | None:
    """Each row's subject, if rows seem to share any. No set is proposed by one of the `clocks`."""
    values, proposals = named_values(rows), []
    chance = _agreement(values, np.zeros(len(values), np.intp))
    for seed in np.flatnonzero(chance < 0.2).tolist():
        column, labels = rows.columns[seed], _labels(values[:, [seed]])
        if seed in clocks or not _FEWEST_SUBJECTS <= labels.max() + 1 < 0.9 * len(rows):
            continue
        beyond = (_agreement(values, labels) - chance) / np.maximum(1 - chance, 1e-9)
        traits = np.sum(np.clip(beyond, 0, 1) ** 2) - 1
        # A lone column of few, evenly spaced numbers is a setting, such as a dose or the hour of the day.
        steps = np.diff(np.unique(values[:, seed]))
        setting = not column.levels and np.nanmax(steps) < 1.01 * np.nanmin(steps) and traits < 0.02
        if column.identifier or labels.max() ** 2 >= len(rows) * (2 if setting else 0.25):
            proposals.append((traits + 10 * column.identifier, labels))
    best, found = _LEAST_SHARED, None
    for _, labels in sorted(proposals, key=lambda it: -it[0])[:_MOST_SEEDS]:
        shared = _shared_error(rows, labels)
        # Several subjects may share a value. Split the sets by a column that is often constant within them.
        for _ in range(3):
            agreement = _agreement(values, labels)
            beyond = (agreement - chance) / np.maximum(1 - chance, 1e-9) * (agreement <= 0.98)
            finer = _labels(np.column_stack([labels, values[:, beyond.argmax()]]))
            if beyond.max() < 0.1 or (more := _shared_error(rows, finer)) <= 1.05 * shared:
                break
            labels, shared = finer, more
        if shared > best:
            best, found = 1.05 * shared, labels
    return _remeasured(rows) if found is None else found


def _remeasured(rows: Rows) -> Indices | None:
    """Subjects whose traits are measured afresh each time, so that those inputs are only nearly equal."""
    x = rows.x[evenly(len(rows), 500)].astype(np.float64)
    squares = (x**2).sum(axis=1) - 2 * x @ x.T + np.diag(np.full(len(x), np.inf))
    steps = np.median(np.abs(x - x[squares.argmin(axis=1)]), axis=0) / (x.std(axis=0) + 1e-12)
    traits = np.flatnonzero((steps > 0) & (steps < 0.3 * steps.max()))
    labels = clumps(rows.x[:, traits], rows.source[traits]) if len(traits) > 1 else None
    return labels if labels is not None and _shared_error(rows, labels) > _LEAST_SHARED else None


def _labels(values: Floats) -> Indices:
    """Equal rows get equal numbers, in the order of their first column. A row with a gap there is alone."""
    keys = np.where(np.isnan(values[:, 0]), np.arange(len(values), dtype=np.uint64), row_hashes(values))
    _, first, labels = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort([first, values[first, 0]]))[labels]


def _chain(labels: Indices) -> tuple[Indices, Indices]:
    """The rows by label, shuffled within each; and the places where the next row has the same label."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    return order, np.flatnonzero(np.diff(labels[order]) == 0)


def _agreement(values: Floats, labels: Indices) -> Floats:
    """For each column, how often two rows with the same label have the same value."""
    order, same = _chain(labels)
    same = same[evenly(len(same), _MOST_ROWS)]
    left, right = values[order[same]], values[order[same + 1]]
    return ((left == right) | (np.isnan(left) & np.isnan(right))).sum(axis=0) / max(len(same), 1)


def _shared_error(rows: Rows, labels: Indices) -> float:
    """The share of a linear fit's error that rows have in common with their set, but not with the next."""
    some = np.argsort(np.random.default_rng(0).permutation(labels.max() + 1)[labels], kind="stable")
    some = some[:_MOST_ROWS] if len(np.unique(labels[some[:_MOST_ROWS]])) >= _FEWEST_SUBJECTS else rows.sample
    x, y, labels = rows.x[some], rows.y[some], labels[some]
    x = np.column_stack([np.full(len(x), 100.0), x[:, np.argsort(-x.var(axis=0))[:_MOST_INPUTS]].clip(-5, 5)])
    y = (y[:, None] == np.argsort(-np.bincount(y))[:8]) * 1.0 if rows.classes else tamed(y[:, None])
    part, errors = dealt(labels), np.empty(y.shape)
    for held in part == np.arange(CROSS_PARTS)[:, None]:
        slopes = np.linalg.solve(x[~held].T @ x[~held] + np.eye(x.shape[1]), x[~held].T @ y[~held])
        errors[held] = y[held] - x[held] @ slopes
    (order, same), errors = _chain(labels), tamed(errors)
    if len(same) < _FEWEST_SUBJECTS:
        return 0.0
    following = np.searchsorted(labels[order], labels[order[same]], "right")
    following = (following + same - np.searchsorted(labels[order], labels[order[same]])) % len(order)
    inside, across = (
        ((errors[order[same]] - errors[order[at]]) ** 2).sum(axis=1) for at in (same + 1, following)
    )
    gains, overall = across - inside, 2 * errors.var(axis=0).sum() + 1e-30
    # A smooth effect that the fit has missed makes neighbouring sets err alike too.
    rough = gains.mean() > 0.5 * (overall - inside.mean())
    sure = gains.mean() > 3 * gains.std() / len(same) ** 0.5
    return float(1 - inside.mean() / overall) * np.mean(np.bincount(labels)[labels] > 1) * (rough and sure)
