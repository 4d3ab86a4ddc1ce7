"""Settling which rows depend on each other, from what the user has stated and what the table shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from widelimit.estimators.uncertainty.clumps import find_clumped_subjects, find_replicates
from widelimit.estimators.uncertainty.drift import drifts_in_order, find_time
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.pilot import Pilot
from widelimit.estimators.uncertainty.rows import spaced
from widelimit.estimators.uncertainty.subjects import (
    Subjects,
    find_subjects,
    in_order_of_rows,
    naming_columns,
)
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.column import Column
from widelimit.tables.frame import position_names

_FEWEST_ROWS_TO_SEARCH, _FEWEST_KNOWN_ROWS = 24, 20
_MOST_COMPARED_ROWS = 20_000
_NO_COLUMNS = np.empty(0, np.intp)


class Relations(NamedTuple):
    """Each row's set of replicates, subject and time, where there are any; and what predictions need."""

    replicates: Indices | None
    subjects: Indices | None
    times: Floats | None
    dependence: Dependence


def find_dependence(
    x: Floats,
    y: Floats,
    classes: int,
    source: Indices,
    values: Floats,
    columns: Sequence[Column],
    order: Indices,
    groups: Indices | None,
    times: Floats | None,
) -> Relations:
    """The arguments are those of `deal_rows`."""
    columns = list(columns) or [Column(name) for name in position_names(values.shape[1])]
    values, in_order = _without_rare_levels(values, columns), np.argsort(order)
    names = [repr(column.name) for column in columns]
    pilot = Pilot(x, y, classes) if len(y) >= _FEWEST_ROWS_TO_SEARCH and np.ptp(y) else None
    dated, findings = times is not None, dict[str, str]()

    if times is not None:
        clock = _column_of(values, _checked_times(times))
    else:
        clock = find_time(values, source, columns, in_order, pilot) if pilot else -1
    if clock >= 0:
        times = np.nan_to_num(values[:, clock], nan=np.nanmin(values[:, clock]))

    if groups is not None:
        subjects = _stated(values, groups)
    else:
        subjects = find_subjects(values, columns, pilot, clock) if pilot else None
    replicates = find_replicates(x, source, pilot) if pilot else None
    if replicates is not None:
        sizes = np.bincount(replicates)
        repeated = sizes[sizes > 1].sum()
        findings["replicates"] = (
            f"{repeated:,} rows are replicates or near copies, in {np.sum(sizes > 1):,} sets that were held "
            "out whole."
        )
        if not subjects or (groups is None and subjects.labels.max() > 0.8 * replicates.max()):
            subjects = Subjects(replicates, _NO_COLUMNS) if repeated >= len(y) / 10 else None
    if pilot and not subjects and groups is None and replicates is None:
        subjects = find_clumped_subjects(x, source, pilot)
    dependence = Dependence(findings=findings)
    if subjects and subjects.labels is not replicates:
        if len(subjects.columns) and len(y) - subjects.labels.max() >= _FEWEST_KNOWN_ROWS:
            dependence = dependence.knowing(subjects.columns, values)
        shown = [names[index] for index in dependence.subject_columns]
        findings["new subject"] = _about_subjects(subjects.labels.max() + 1, shown, groups is not None)

    if pilot and times is None and not subjects and drifts_in_order(values, y, classes, in_order, pilot):
        times = order.astype(np.float64)
    if times is not None:
        findings["later"] = _about_time(names[clock] if clock >= 0 else None, dated)
        dependence = replace(dependence, time_column=clock, **_period(times))
    return Relations(replicates, subjects.labels if subjects else None, times, dependence)


def _without_rare_levels(values: Floats, columns: Sequence[Column]) -> Floats:
    """Levels that were seen only once share a code, which must not look like one subject."""
    rare = np.array([len(column.levels) or np.nan for column in columns])
    return np.where(values == rare, np.nan, values) if (values == rare).any() else values


def _checked_times(times: Floats) -> Floats:
    if not np.isfinite(times).all():
        raise ValueError("times has missing values; give every row a time, or leave those rows out.")
    if np.ptp(times) == 0:
        raise ValueError("times is the same for every row, so no later rows can be held out; leave it out.")
    return times


def _stated(values: Floats, groups: Indices) -> Subjects | None:
    labels = in_order_of_rows(groups)
    if not labels.any():
        raise ValueError("groups is the same for every row, so no group can be held out; leave it out.")
    return Subjects(labels, naming_columns(values, labels)) if labels.max() + 1 < len(labels) else None


def _column_of(values: Floats, times: Floats) -> int:
    """The finest column that never falls as `times` rises, or −1."""
    rows = spaced(len(times), _MOST_COMPARED_ROWS)
    steps = np.diff(values[rows[np.argsort(times[rows], kind="stable")]], axis=0)
    rises = np.where((steps < 0).any(axis=0), 0, (steps > 0).sum(axis=0))
    return int(rises.argmax()) if rises.max() >= min(3, len(np.unique(times[rows])) - 1) else -1


def _period(times: Floats) -> dict[str, Any]:
    """Unless several rows share the last time, the end is put a little past it, so that it shows no row."""
    last, distinct = times.max(), np.unique(times)
    span = float(f"{np.ptp(distinct):.2g}")
    step = np.diff(distinct[-8:]).mean() / np.pi
    return {"end": float(last if np.sum(times == last) >= 3 else last + step), "span": span}


def _about_subjects(count: int, names: list[str], stated: bool) -> str:
    start = f"The rows are in {count:,} groups" if stated else f"The rows repeat {count:,} subjects"
    if not names:
        return f"{start}, which the inputs do not tell apart, so every row gets the error bars of a new one."
    return f"{start}, told apart by {', '.join(names)}. A new one gets wider error bars than a known one."


def _about_time(name: str | None, stated: bool) -> str:
    if name:
        start = f"The time is in {name}" if stated else f"The target drifts along {name}"
        return f"{start}. Error bars grow with the time past the last training row."
    start = "The rows have times" if stated else "The errors drift with the order of the rows"
    return f"{start}, but no input tells the time, so every row gets the error bars of a later one."
