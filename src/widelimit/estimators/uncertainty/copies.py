"""Copies of a row, and weights, brought to one form, so that weight 2 is a duplicated row."""

import math
from dataclasses import dataclass

import numpy as np

from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.summaries import row_hashes

_MOST_LEVELS, _COPIES_OF_A_CELL = 32, 5
# Equal rows are separate observations unless they are this many times as common as chance would make them.
_BEYOND_CHANCE = 10.0
_MOST_ADDED_ROWS = 50_000
_DENOMINATORS = np.arange(1, 129)


@dataclass(frozen=True, eq=False)
class DistinctRows:
    """The rows that count as separate observations, in an order that depends on their values alone.

    Attributes:
        first: The number of each among the given rows.
        weights: Theirs, with a median of 1.
        given: The numbers of the given rows that have a positive weight.
        distinct: Which distinct row each of those is.
    """

    first: Indices
    weights: Floats
    given: Indices
    distinct: Indices


def distinct_rows(values: Floats, y: Floats, weights: Floats, *others: Floats | None) -> DistinctRows:
    """Merge copies, since one left in training would make a held-out one look easy.

    Where columns take few values, equal rows are separate observations, and holding all of them out would
    hide whole cells of the table. There, a row of whole weight w becomes w rows.

    Args:
        values: The inputs, (rows, columns), with NaN for gaps.
        y: The targets, (rows,) or (rows, targets).
        weights: One for each row.
        others: Groups or times, if given. Rows that differ in them are not copies.
    """
    given = np.flatnonzero(weights)
    table = np.column_stack([values, y, *(other for other in others if other is not None)])
    table, weights = table if len(given) == len(table) else table[given], weights[given]
    order = _by_value(table)
    starts = np.r_[True, np.diff(row_hashes(table)[order]) != 0]
    sets, offsets = np.cumsum(starts) - 1, np.flatnonzero(starts)
    if len(offsets) < 2:
        raise ValueError("Only 1 sample is left after dropping copies and zero weights; give at least two.")
    merged = np.bincount(sets, weights[order] / weights.max())
    parts = np.ones(len(merged), np.intp)
    sizes = np.bincount(sets)
    if np.ptp(merged) or sizes.max() > 1 or weights.max() > 1:
        parts = _observations(table[order[starts]], weights[order], offsets)
    owner, before = np.repeat(np.arange(len(parts)), parts), np.cumsum(parts) - parts
    copy = (np.arange(len(owner)) - before[owner]) * sizes[owner] // parts[owner]
    distinct = np.empty(len(given), np.intp)
    distinct[order] = before[sets] + (np.arange(len(sets)) - offsets[sets]) * parts[sets] // sizes[sets]
    shares = (merged / parts)[owner]
    # Whole numbers, where the weights' ratios allow them, are the fastest to draw rows from.
    shares = np.maximum(np.round(shares / np.quantile(shares, 0.5, method="lower"), 12), 1e-12)
    return DistinctRows(given[order[offsets[owner] + copy]], shares, given, distinct)


def _by_value(table: Floats) -> Indices:
    """Sorts rows by their first column, then by the next, so that a change of units keeps the order."""
    order = np.argsort(table[:, 0], kind="stable")
    if (np.diff(table[order, 0]) > 0).all():
        return order
    return np.lexsort(table.T[::-1])


def _observations(table: Floats, weights: Floats, offsets: Indices) -> Indices:
    """How many observations each row of `table` stands for; `offsets` splits `weights` among those rows."""
    rows, merged = len(table), np.add.reduceat(weights, offsets)
    counts = _in_lowest_terms(merged)
    if counts is None:
        counts = np.diff(offsets, append=len(weights)).astype(np.float64)
    levels = [np.unique(column, return_inverse=True)[1] for column in table.T]

    def agreement(sizes: Floats) -> float:
        return float(sizes @ (sizes - 1.0) / (sizes.sum() * (sizes.sum() - 1.0)))

    # The chance that two rows are equal. Copies inflate it, so it is capped by the distinct rows' own.
    pairs = ((np.bincount(level, counts), np.bincount(level)) for level in levels)
    chance = math.prod(min(agreement(all_rows), 10 * agreement(distinct)) for all_rows, distinct in pairs)
    if max(map(np.max, levels)) < _MOST_LEVELS:
        # In a balanced design, dividing equal counts by their common factor would leave one row a cell.
        whole = merged if np.ptp(counts) == 0 and (merged == np.round(merged)).all() else counts
        if np.median(whole) >= _COPIES_OF_A_CELL:
            counts, chance = whole, 1.0
    if agreement(counts) > _BEYOND_CHANCE * chance:
        return np.ones(rows, np.intp)
    return np.ceil(counts * min(1, _MOST_ADDED_ROWS / counts.sum())).astype(np.intp)


def _in_lowest_terms(weights: Floats) -> Floats | None:
    """The smallest whole numbers in the ratios of `weights`, if there are small ones."""
    if (weights == np.round(weights)).all() and weights.max() < 2**53:
        return weights / np.gcd.reduce(weights.astype(np.int64))
    ratios = weights / weights.min()
    multiples = np.unique(ratios)[:256, None] * _DENOMINATORS
    whole = (np.abs(multiples - np.round(multiples)) < 1e-7).all(axis=0)
    return np.round(ratios * _DENOMINATORS[whole.argmax()]) if whole.any() and ratios.max() < 1e6 else None
