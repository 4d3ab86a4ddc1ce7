"""What a model remembers of a column's values: summaries of several rows, and never one row's own."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats
from widelimit.tables.column import DAY, STAND_INS, WEEK, YEAR, Column, month_and_day

SAMPLE_ROWS = 4096
SEVERAL = 5  # The fewest rows that anything is learnt from, or that a stored number summarises.
_MOST_HOLIDAYS, _MOST_EXACT_LEVELS = 24, 7
_SHARES = np.r_[0.5, (np.arange(STAND_INS) + 0.5) / STAND_INS]
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def row_hashes(values: Floats) -> NDArray[np.uint64]:
    """One number for each row, equal for equal rows and the same on every machine (SplitMix64)."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        bits = (np.where(np.isnan(column), np.inf, column).astype(np.float64) + 0.0).view(np.uint64)
        hashes = (hashes + np.uint64(0x9E3779B97F4A7C15)) ^ bits
        for shift, mixer in zip((30, 27), _MIXERS, strict=True):
            hashes = (hashes ^ (hashes >> np.uint64(shift))) * mixer
        hashes ^= hashes >> np.uint64(31)
    return hashes


def blurred(table: Floats) -> Floats:
    """The table with each cell replaced by a mean over its group of neighbours in the sorted column.

    Whatever a model stores about values is computed from such a table, so no cell can be solved for. The
    groups are disjoint. Their means have random weights, since a plain mean would give away one value among
    zeros. The seed comes from all cells, whatever their order and units. Gaps and 0/1 columns stay.
    """
    result, low = np.array(table, np.float64), np.fmin.reduce(table)
    spans = np.fmax.reduce(table) - low
    secret = np.float32(np.nansum((result - low) / np.where(spans > 0, spans, 1)))
    weights = np.random.default_rng(int(secret.view(np.uint32))).uniform(0.5, 1.5, len(table))
    for column, span in zip(result.T, spans, strict=True):
        if not span > 0 or (abs(span - 1) < 1e-6 and len(np.unique(column)) == 2):
            continue
        order = np.argsort(column, kind="stable")[: np.isfinite(column).sum()]
        levels, level = np.unique(column[order], return_inverse=True)
        if len(levels) > _MOST_EXACT_LEVELS:  # One subject's rows can fill a group, so move towards the next.
            gaps = np.diff(levels, append=2 * levels[-1] - levels[-2])
            column[order] = (levels + gaps * (weights[: len(levels)] - 0.4) / 5)[level]
        group = np.arange(len(order)) * max(len(order) // SEVERAL, 2) // len(order)
        least, used = column[order][np.searchsorted(group, group)], weights[: len(order)]
        above = np.bincount(group, used * (column[order] - least)) / np.bincount(group, used)
        column[order] = least + above[group]  # A group of equal values keeps that value exactly.
    return result


def summarise(columns: Sequence[Column], values: Floats, weights: Floats, target: Floats) -> list[Column]:
    """`columns` with what they need to encode dates and to stand in for gaps.

    Copies of a row count as one row, with the sum of their weights.
    """
    hashes = row_hashes(values) + np.uint64(3) * row_hashes(target[:, None])
    # Sorted by their hashes, the different rows are shuffled, whatever their order and however they repeat.
    _, different, copies = np.unique(hashes, return_index=True, return_inverse=True)
    totals, summarised = np.bincount(copies, weights), []
    samples = np.full((min(len(different), SAMPLE_ROWS), len(columns), 2), np.nan)
    for at, own in enumerate(values.T):
        known = np.flatnonzero(~np.isnan(own[different]))[:SAMPLE_ROWS]
        samples[: len(known), at] = np.column_stack([own[different[known]], totals[known]])
    for column, own, (exact, mass), blur in zip(
        columns, values.T, samples.transpose(1, 2, 0), blurred(samples[..., 0]).T, strict=True
    ):
        known = ~np.isnan(exact)
        shown = (exact if column.kind == "category" else blur)[known]
        if column.kind == "category" and np.sum(shown == len(column.levels)) >= SEVERAL:
            # Where many levels have one row, a new level will be like the rare ones.
            counts = np.bincount(shown.astype(np.intp))
            mass[known] /= np.r_[counts[:-1], 1][shown.astype(np.intp)] ** 2
        quantiles = [float(f"{shown.sum():.0e}")] * len(_SHARES)
        if len(shown) > 1:
            quantiles = np.quantile(shown, _SHARES, weights=mass[known], method="inverted_cdf").tolist()
        if column.kind == "date":
            holidays = _holidays(own[different], target[different])
            column = replace(column, cycles=_cycles(exact[known]), holidays=holidays)
        elif column.kind == "time":
            column = replace(column, cycles=[DAY])
        marks = bool(np.maximum(weights[np.isnan(own)], 1).sum() >= SEVERAL)
        summarised.append(replace(column, median=quantiles[0], marks_gaps=marks, stand_ins=quantiles[1:]))
    return summarised


def _cycles(days: Floats) -> list[float]:
    """The periods that the dates cover more than once, and within which they vary."""

    def varies(period: float) -> bool:
        return bool(abs(np.exp(2j * np.pi * days / period).mean()) < 0.99)

    span = np.ptp(days) if len(days) else 0
    return [period for period in (DAY, WEEK, YEAR) if span > 1.5 * period and varies(period)]


def _holidays(days: Floats, target: Floats) -> list[int]:
    """The days of the year on which the target stands out from the days around, in most years."""
    daily = pd.Series(target).groupby(np.floor(days)).mean()
    if len(daily) < YEAR:
        return []
    excess = daily - daily.rolling(15, center=True, min_periods=1).median()
    excess -= excess.groupby(excess.index % WEEK).transform("median")
    years = excess.groupby(month_and_day(excess.index.to_numpy()))
    # Of two middle years the weaker counts, so that one odd year makes no holiday.
    effect = np.maximum(years.quantile(0.5, "lower"), -years.quantile(0.5, "higher")) * (years.size() > 1)
    scores = effect * np.sqrt(years.size())
    return sorted(scores[scores > 5 * excess.abs().mean()].nlargest(_MOST_HOLIDAYS).index.tolist())
