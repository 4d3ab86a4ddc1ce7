"""Guessing what tells the time: a column, or the order of the rows."""

import re

import numpy as np

from widelimit.estimators.uncertainty.rows import Rows, tamed
from widelimit.runtime.arrays import Floats, Indices, evenly
from widelimit.tables.kinds.split_dates import are_years

_TIME_NAME = re.compile(r"(?i)t|yr|year|time|timestamp|period|step|epoch|wave|(.*[\W_])?(date|datetime)")
# These also name places in a cycle, which has no later rows.
_CALENDAR_NAME, _LONGEST_CYCLE = re.compile(r"(?i)(day|week|month|quarter|hour)([\W_]?(number|index))?"), 53
_BIRTH = re.compile(r"(?i).*(birth|born|dob|built).*")


def possible_clocks(rows: Rows) -> tuple[list[int], list[int]]:
    """Columns that say that they are times, dates first; and evenly spaced counters that could be."""
    named, counters = [], []
    for at, (column, values) in enumerate(zip(rows.columns, rows.values.T, strict=True)):
        times = np.unique(values[~np.isnan(values)])
        if len(times) < 4 or column.kind not in ("date", "number") or _BIRTH.fullmatch(column.name):
            continue
        in_order = _sorted(values[np.argsort(rows.order)])
        calendar = _CALENDAR_NAME.fullmatch(column.name) and (times[-1] > _LONGEST_CYCLE or in_order)
        if column.kind == "date" or calendar or are_years(times) or _TIME_NAME.fullmatch(column.name):
            named.append(at)
        elif len(times) >= 32 and (evenly_spaced(times) or in_order):
            counters.append(at)
    return sorted(named, key=lambda at: rows.columns[at].kind != "date"), counters


def evenly_spaced(values: Floats) -> bool:
    """Whether most steps between the different values are the smallest, give or take a month's length."""
    steps = np.diff(np.unique(values[~np.isnan(values)]))
    return bool(np.quantile(steps, 0.7) < 1.12 * steps.min())


def errors_wander(rows: Rows, along: Floats, held: Indices, errors: Floats) -> bool:
    """Whether the `errors` of `held` rows are like their neighbours', and not by a sort on the target."""
    ordered = tamed(errors[np.lexsort([rows.order[held], along[held]])])
    ordered -= ordered.mean(axis=0)
    lags = np.arange(1, 9)
    products = np.cumsum([np.mean(ordered[lag:] * ordered[:-lag]) for lag in lags]) / lags
    alike = products > np.maximum(0.2, 4 / np.sqrt(lags * len(held))) * np.mean(ordered**2)
    return bool(alike.any()) and not _sorted(rows.y[np.lexsort([rows.order, along])], 0.7)


def is_rough(series: Floats) -> bool:
    """Whether it moves as a random walk does: by more than its noise, and not along a smooth curve."""
    size = max(len(series) // 48, 2)
    means = series[: len(series) // size * size].reshape(-1, size).mean(axis=1)
    steps, bends, noise = (np.median(np.abs(np.diff(*it))) for it in ((means, 1), (means, 4), (series, 4)))
    return bool(bends > max(steps, 1.6 * noise / np.sqrt(size)))


def sorted_by_an_input(rows: Rows) -> bool:
    columns = rows.values[np.argsort(rows.order)].T
    return any(len(np.unique(column)) > 8 and _sorted(column) for column in columns)


def column_of(values: Floats, times: Floats) -> int:
    """The finest column that never falls as the stated `times` rise, or −1."""
    rows = evenly(len(times), 20_000)

    def rises(column: Floats) -> int:
        known = rows[~np.isnan(column[rows])]
        # Rows of one time may come in any order, as the dates of one stated year do.
        steps = np.diff(column[known][np.lexsort((column[known], times[known]))])
        return 0 if (steps < 0).any() or 2 * len(known) < len(rows) else int(np.sum(steps > 0))

    counts = list(map(rises, values.T))
    return int(np.argmax(counts)) if max(counts) >= min(3, len(np.unique(times[rows])) - 1) else -1


def _sorted(values: Floats, share: float = 0.4) -> bool:
    """Whether steps in one direction are far rarer than after a shuffle. Sorting within blocks counts."""
    steps, shuffled = np.diff(values), np.diff(np.random.default_rng(0).permutation(values))
    return bool(min(np.sum(steps < 0), np.sum(steps > 0)) < share * np.sum(shuffled > 0))
