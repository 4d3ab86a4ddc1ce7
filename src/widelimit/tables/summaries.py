"""What a model remembers of a column's values: summaries of several rows, and never one row's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats
from widelimit.tables.column import DAY, STAND_INS, WEEK, YEAR, Column

SAMPLE_ROWS = 4096
_GAPS_TO_LEARN_FROM = 5
_ROWS_IN_A_MEAN = 5
_SHARES = np.r_[0.5, (np.arange(STAND_INS) + 0.5) / STAND_INS]


def summarise(columns: Sequence[Column], values: Floats, weights: Floats, target: Any) -> list[Column]:
    """`columns` with what they need to encode dates and to stand in for gaps.

    Copies of a row count as one row, with the sum of their weights.
    """
    # Sorted by their hashes, the different rows are shuffled, whatever their order and however they repeat.
    _, different, copies = np.unique(_hashes(values, target), return_index=True, return_inverse=True)
    totals, summarised = np.bincount(copies, weights), []
    for column, own in zip(columns, values.T, strict=True):
        gaps = np.isnan(own)
        sample = np.flatnonzero(~gaps[different])[:SAMPLE_ROWS] if gaps.any() else slice(SAMPLE_ROWS)
        known = own[different[sample]]
        median, *stand_ins = _quantiles(known, totals[sample], averaged=column.kind != "category")
        cycles = _cycles(known) if column.kind == "date" else [DAY] * (column.kind == "time")
        marks = bool(np.maximum(weights[gaps], 1).sum() >= _GAPS_TO_LEARN_FROM)
        summarised.append(
            replace(column, cycles=cycles, median=median, marks_gaps=marks, stand_ins=stand_ins)
        )
    return summarised


def _hashes(values: Floats, target: Any) -> NDArray[np.uint64]:
    hashes = np.zeros(len(values), np.uint64)
    for column in [*values.T, *([] if target is None else target.reshape(len(values), -1).T)]:
        plain = column.astype(object) if column.dtype.kind in "US" else np.ascontiguousarray(column)
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(plain)
    return hashes


def _quantiles(values: Floats, weights: Floats, *, averaged: bool) -> list[float]:
    """The median and the stand-ins. If `averaged`, each value first becomes the mean of a few neighbours."""
    if len(values) < 2:
        return [float(f"{values.sum():.0e}")] * len(_SHARES)
    order = np.argsort(values, kind="stable")
    values, mass = values[order], np.cumsum(weights[order])
    if averaged:  # The groups do not overlap, so no difference of two means gives a value away.
        group = np.arange(len(values)) * max(len(values) // _ROWS_IN_A_MEAN, 1) // len(values)
        values = (np.bincount(group, values) / np.bincount(group))[group]
    return values[np.searchsorted(mass, _SHARES * mass[-1])].tolist()


def _cycles(days: Floats) -> list[float]:
    """The periods that the dates cover more than once, and within which they vary."""

    def varies(period: float) -> bool:
        return bool(abs(np.exp(2j * np.pi * days / period).mean()) < 0.99)

    span = np.ptp(days) if len(days) else 0
    return [period for period in (DAY, WEEK, YEAR) if span > 1.5 * period and varies(period)]
