"""Dealing rows into folds, so that held-out rows are as unfamiliar as new ones will be."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.uncertainty.drift import drifts_in_order, find_time
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.pilot import Pilot
from widelimit.estimators.uncertainty.rows import Fold, Indices, Rows, Scheme, spaced
from widelimit.estimators.uncertainty.subjects import Subjects, find_replicates, find_subjects, naming_columns
from widelimit.runtime.arrays import Floats

_FOLDS = 5
# Past this many rows, two tenths of the table say as much as five folds would, at a third of the cost.
_MOST_ROWS_ALL_HELD = 12_000
_MOST_ROWS_PER_FOLD = 20_000
_FEWEST_ROWS_TO_SEARCH, _FEWEST_KNOWN_ROWS = 24, 20
# Forward folds train on these shares of the rows, and hold out what follows for this share of the span.
_CUTS, _FARTHEST_AHEAD = (0.45, 0.6, 0.72, 0.85), 1 / 3
_NO_COLUMNS = np.empty(0, np.intp)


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
    """The distinct rows with their folds. Subjects and drift that are not stated are looked for.

    Args:
        x: Standardised inputs, (rows, inputs).
        y: The standardised target, or class numbers.
        weights: One for each row.
        classes: How many classes there are; 0 for a regression.
        source: The user's column behind each input.
        values: Those columns, (rows, columns), with NaN for gaps; by default `x`.
        columns: Their descriptions, each with a `name`, a `kind`, `levels` and whether it is an `identifier`.
        order: Each row's number in the user's table.
        groups: Each row's subject, if the user has stated it.
        times: Each row's time, if the user has stated it.
    """
    source = np.arange(x.shape[1]) if source is None else source
    values = x if values is None else values
    columns = list(columns) or [None] * values.shape[1]
    values, order = _without_rare_levels(values, columns), np.arange(len(y)) if order is None else order
    names = [repr(getattr(column, "name", index)) for index, column in enumerate(columns)]
    pilot = Pilot(x, y, classes) if len(y) >= _FEWEST_ROWS_TO_SEARCH and np.ptp(y) else None
    grouped, dated, findings = groups is not None, times is not None, []

    if times is not None:
        clock = _column_of(values, _checked_times(times))
    else:
        clock = find_time(values, columns, np.argsort(order), pilot) if pilot else -1
    times = np.nan_to_num(values[:, clock], nan=np.nanmin(values[:, clock])) if clock >= 0 else times
    replicates = find_replicates(x, source, pilot) if pilot else None
    subjects = (
        _stated(values, groups)
        if groups is not None
        else pilot and find_subjects(values, columns, pilot, clock)
    )
    if replicates is not None:
        repeated, sets = np.sum(np.bincount(replicates)[replicates] > 1), np.sum(np.bincount(replicates) > 1)
        findings.append(
            f"{repeated:,} rows are replicates or near copies, in {sets:,} sets that were held out whole."
        )
        if not subjects or (not grouped and subjects.labels.max() > 0.8 * replicates.max()):
            subjects = Subjects(replicates, _NO_COLUMNS) if repeated >= len(y) / 10 else None
    if subjects and subjects.labels is not replicates:
        if len(y) - subjects.labels.max() < _FEWEST_KNOWN_ROWS:
            subjects = Subjects(subjects.labels, _NO_COLUMNS)
        findings.append(_about_subjects(subjects, names, grouped))
    if (
        pilot
        and times is None
        and not subjects
        and drifts_in_order(values, y, classes, np.argsort(order), pilot)
    ):
        times = order.astype(np.float64)

    dependence, folds = Dependence(findings=findings), _folds(y, replicates, "random")
    if subjects and len(subjects.columns):
        # Known and new subjects will both be asked about. Whoever states groups cares about the new ones.
        dependence = dependence.knowing(subjects.columns, values)
        apart = _folds(y, subjects.labels, "new subject", _FOLDS - (not grouped))
        folds = apart + _aside(folds[:3]) if grouped else folds + _aside(apart)
    elif subjects:
        folds = _folds(y, subjects.labels, "new subject") + _aside(_folds(y, None, "random")[:1])
    if times is not None:
        folds += _forward_folds(times, selects=dated)
        dependence = replace(dependence, time_column=clock, **_period(times))
        findings.append(_about_time(names[clock] if clock >= 0 else None, dated))
    labels = subjects.labels if subjects else replicates
    return Rows(
        x,
        y,
        weights,
        classes,
        source,
        tuple(sorted(folds, key=lambda fold: not fold.selects)),
        dependence,
        labels,
        times,
        values,
    )


def _without_rare_levels(values: Floats, columns: Sequence[Any]) -> Floats:
    """Levels that were seen only once share a code, which must not look like one subject."""
    rare = np.array([len(getattr(column, "levels", ())) or np.nan for column in columns])
    return np.where(values == rare, np.nan, values) if (values == rare).any() else values


def _checked_times(times: Floats) -> Floats:
    if not np.isfinite(times).all():
        raise ValueError("times has missing values; give every row a time, or leave those rows out.")
    if np.ptp(times) == 0:
        raise ValueError("times is the same for every row, so no later rows can be held out; leave it out.")
    return times


def _stated(values: Floats, groups: Indices) -> Subjects | None:
    labels = np.argsort(np.argsort((found := np.unique(groups, True, True))[1]))[found[2]]
    if not labels.any():
        raise ValueError("groups is the same for every row, so no group can be held out; leave it out.")
    return Subjects(labels, naming_columns(values, labels)) if labels.max() + 1 < len(labels) else None


def _column_of(values: Floats, times: Floats) -> int:
    """The finest column that never falls as `times` rises, or −1."""
    rows = spaced(len(times), _MOST_ROWS_PER_FOLD)
    steps = np.diff(values[rows[np.argsort(times[rows], kind="stable")]], axis=0)
    rises = np.where((steps < 0).any(axis=0), 0, (steps > 0).sum(axis=0))
    return int(rises.argmax()) if rises.max() >= min(3, len(np.unique(times[rows])) - 1) else -1


def _period(times: Floats) -> dict[str, Any]:
    """Unless several rows share the last time, the end is put a little past it, so that it shows no row."""
    last, distinct = times.max(), np.unique(times)
    span = float(f"{np.ptp(distinct):.2g}")
    step = np.diff(distinct[-8:]).mean() / np.pi
    return {"end": float(last if np.sum(times == last) >= 3 else last + step), "span": span}


def _folds(y: Floats, labels: Indices | None, scheme: Scheme, count: int = _FOLDS) -> list[Fold]:
    """Folds of whole sets of rows, that each span the targets' range. They depend on no seed."""
    labels = np.arange(len(y)) if labels is None else labels
    sizes, kept = np.bincount(labels), count
    if len(y) > _MOST_ROWS_ALL_HELD and len(sizes) >= 500:
        count, kept = min(max(10, len(y) // _MOST_ROWS_PER_FOLD), len(sizes) // 50), 2
    count = min(count, len(sizes))
    rounds = np.tile(np.arange(count), (-(-len(sizes) // count), 1))
    # Sets of like size are dealt together, so that the folds come out even.
    ranking = np.lexsort([np.bincount(labels, y) / sizes, -np.round(np.log(sizes))])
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


def _about_subjects(subjects: Subjects, names: list[str], stated: bool) -> str:
    count, shown = subjects.labels.max() + 1, [names[index] for index in subjects.columns]
    start = f"The rows are in {count:,} groups" if stated else f"The rows repeat {count:,} subjects"
    if not shown:
        return f"{start}, which the inputs do not tell apart, so every row gets the error bars of a new one."
    return f"{start}, told apart by {', '.join(shown)}. A new one gets wider error bars than a known one."


def _about_time(name: str | None, stated: bool) -> str:
    if name:
        start = f"The time is in {name}" if stated else f"The target drifts along {name}"
        return f"{start}. Error bars grow with the time past the last training row."
    start = "The rows have times" if stated else "The errors drift with the order of the rows"
    return f"{start}, but no input tells the time, so every row gets the error bars of a later one."
