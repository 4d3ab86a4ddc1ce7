"""Finding drift: a column of times, or the order of the rows, along which the errors wander."""

import re
from collections.abc import Sequence

import numpy as np

from widelimit.estimators.uncertainty.pilot import MOST_ROWS, Pilot
from widelimit.estimators.uncertainty.rows import tamed
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.column import Column

_TIME_NAME = re.compile(r"(?i)t|yr|year|time|timestamp|period|step|epoch|wave|(.*[\W_])?(date|datetime)")
# These also name places in a cycle, which has no later rows.
_CALENDAR_NAME, _LONGEST_CYCLE = re.compile(r"(?i)(day|week|month|quarter|hour)([\W_]?(number|index))?"), 53
_FEWEST_TIMES, _FEWEST_UNNAMED_TIMES, _MOST_TRIED = 4, 32, 3
_FEWEST_MOMENTS, _MOST_MOMENTS = 48, 256
# Fitted constants; benchmarks/error_bars.py dependent scores a change to them.
_WORSE_AHEAD, _ABOVE_NOISE = 1.2, 3.0
_LEAST_CORRELATION = 0.12


def _rising(values: Floats) -> float:
    """The share of the changes from row to row that go up."""
    steps = np.diff(values)
    return float((np.sum(steps > 0) + 1) / (np.sum(steps > 0) + np.sum(steps < 0) + 2))


def _hint(values: Floats, column: Column, in_order: Floats) -> int:
    """3 for a date, 2 for the name or the values of a time, 1 for what counts up like one, and else 0."""
    times, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    kind, name = column.kind, column.name
    if len(times) < _FEWEST_TIMES or kind not in ("date", "number") or column.identifier:
        return 0
    if kind == "date":
        return 3
    steps, sorted_rows = np.diff(times), abs(_rising(in_order) - 0.5) > 0.45
    regular = np.quantile(steps, 0.6) < 1.01 * steps.min() and counts.max() <= 4 * np.median(counts)
    years = regular and steps.min() == 1 and times[0] >= 1900 and times[-1] <= 2100
    calendar = _CALENDAR_NAME.fullmatch(name) and (times[-1] > _LONGEST_CYCLE or sorted_rows)
    if years or calendar or _TIME_NAME.fullmatch(name):
        return 2
    counter = sorted_rows or (regular and counts.max() <= 2 * np.median(counts))
    return int(len(times) >= _FEWEST_UNNAMED_TIMES and counter)


def _wanders(residuals: Floats, times: Floats) -> bool:
    """Whether the mean residual moves roughly in time, as a random walk does and a smooth curve does not.

    A walk's spectrum stands above the noise over a wide band, and falls only fourfold an octave.
    """
    steps = np.diff(np.unique(times))
    count = min((len(steps) + 1) // (1 if steps.max() < 1.5 * steps.min() else 3), _MOST_MOMENTS)
    if count < _FEWEST_MOMENTS:
        return False
    moment = np.round((times - times.min()) / np.ptp(times) * (count - 1)).astype(np.intp)
    filled, sizes = np.unique(moment, return_counts=True)
    paths = [
        np.interp(np.arange(count), filled, np.bincount(moment, each)[filled] / sizes) for each in residuals.T
    ]
    power = (np.abs(np.fft.rfft(np.array(paths) * np.hanning(count))) ** 2).sum(axis=0)
    slow, fast, noise = (np.median(band) for band in (power[4:9], power[8:17], power[count // 3 :]))
    return bool(np.median(power[5:16]) > (_ABOVE_NOISE + 128 / count) * noise and slow < 40 * fast)


def _worse_ahead(pilot: Pilot, times: Floats) -> bool:
    """Whether a fit to the early rows errs clearly more on the late ones than a fit to random rows does."""
    late = [times > cut for cut in np.quantile(times, [0.55, 0.75], method="lower") if cut < times.max()]
    if not late:
        return False
    ahead = np.vstack([tamed(each) for each in pilot.residuals(pilot.sample, late)])
    usual = np.vstack([pilot.usual[mask] for mask in late])
    return bool(np.mean(ahead**2) > (_WORSE_AHEAD + 4 / np.sqrt(len(times))) * np.mean(usual**2) + 1e-12)


def _trends(pilot: Pilot, times: Floats) -> bool:
    """Whether the target rises or falls with the time. A network need not carry that on as a line does."""
    y, centred = pilot.y[pilot.sample], times - times.mean()
    correlations = centred @ y / (len(y) * centred.std() * y.std(axis=0) + 1e-30)
    return bool(np.abs(correlations).max() > max(_LEAST_CORRELATION, 4 / np.sqrt(len(y))))


def _correlated(residuals: Floats) -> bool:
    """Whether residuals a few rows apart go together."""
    centred = residuals - residuals.mean(axis=0)
    products = np.array([np.mean(centred[lag:] * centred[:-lag]) for lag in range(1, 9)])
    means = np.cumsum(products) / np.arange(1, 9) / (np.mean(centred**2) + 1e-30)
    return bool((means > np.maximum(_LEAST_CORRELATION, 4.5 / np.sqrt(np.arange(1, 9) * len(centred)))).any())


def find_time(
    values: Floats, source: Indices, columns: Sequence[Column], order: Indices, pilot: Pilot
) -> int:
    """The column along which the rows drift, or −1. `order` lists the rows as the user gave them."""
    sample, middle = values[pilot.sample], values[_middle(order)]
    hints = [
        _hint(*each) for each in zip(values[:: -(-len(values) // 50_000)].T, columns, middle.T, strict=True)
    ]
    for index in np.argsort(np.negative(hints), kind="stable")[: min(np.count_nonzero(hints), _MOST_TRIED)]:
        times = np.nan_to_num(sample[:, index], nan=np.nanmin(values[:, index]))
        if hints[index] > 1 and (_trends(pilot, times) or _worse_ahead(pilot, times)):
            return int(index)
        if np.ptp(times) and _wanders(pilot.without(source == index), times):
            return int(index)
    return -1


def drifts_in_order(values: Floats, y: Floats, classes: int, order: Indices, pilot: Pilot) -> bool:
    """Whether neighbouring rows err alike, and not just because the table was sorted by a column."""
    rows = _middle(order)
    if classes:
        by_target = bool(np.count_nonzero(np.diff(y[order])) < 3 * classes)
    else:
        by_target = abs(_rising(y[rows]) - 0.5) > 0.2
    by_input = any(abs(_rising(column) - 0.5) > 0.35 for column in values[rows].T)
    return not by_target and not by_input and _correlated(pilot.cross_residuals(rows, rows))


def _middle(order: Indices) -> Indices:
    return order[max(len(order) - MOST_ROWS, 0) // 2 :][:MOST_ROWS]
