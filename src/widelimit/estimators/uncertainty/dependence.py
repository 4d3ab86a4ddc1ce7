"""The held-out answers that the error bars go by, for subjects and times that are stated or guessed.

Guesses are made once the networks are trained, so they can widen error bars and nothing else.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widelimit.estimators.uncertainty import drift
from widelimit.estimators.uncertainty.folds import forward_folds, whole_sets
from widelimit.estimators.uncertainty.held_out import Answers, Learnt
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.rows import Fold, Rows, Scheme
from widelimit.estimators.uncertainty.subjects import (
    constant_columns,
    find_subjects,
    named_values,
    naming_columns,
)
from widelimit.runtime.arrays import Floats, Indices

_FEWEST_ROWS = 24
_WORSE = 1.08  # A guess is reported if its held-out errors are this many times those of random rows.


class Evidence(NamedTuple):
    """Held-out answers, and what predictions need to know of the rows' dependence.

    Attributes:
        answers: Stated schemes come first, then random rows, then guesses.
        familiar: The scheme on which the narrowest error bars are calibrated.
    """

    answers: dict[Scheme, Answers]
    familiar: Scheme
    dependence: Dependence


def gather_evidence(rows: Rows, learnt: Learnt, detect: bool) -> Evidence:
    def answers_of(scheme: Scheme, units: Indices | None, times: Floats | None = None) -> Answers:
        pairs = [pair for pair in zip(rows.folds, learnt.held, strict=True) if pair[0].scheme == scheme]
        return Answers.of(rows, pairs, units, times)

    def tried(folds: list[Fold], units: Indices | None, times: Floats | None = None) -> tuple[Answers, bool]:
        found = Answers.of(rows, zip(folds, learnt.hold_out(folds), strict=True), units, times)
        usual = random[np.isin(random.row, found.row)] if len(random) == len(rows) else random
        new, known = (np.average(np.abs(it.errors), 0, it.weight).sum() for it in (found[found.once], usual))
        return found, bool(new > _WORSE * known)

    subjects, times, findings = rows.groups, rows.times, dict[str, str]()
    answers = dict[Scheme, Answers]()
    if subjects is not None:
        answers["new subject"] = answers_of("new subject", subjects)
    if times is not None:
        answers["later"] = answers_of("later", None, times)
    if subjects is not None and subjects.max() ** 2 < len(rows):
        answers = dict(reversed(answers.items()))  # With few subjects, new rows are mostly later ones.
    answers["random"] = random = answers_of("random", rows.copies)
    if rows.copies is not None:
        findings["replicates"] = f"The rows repeat {rows.copies.max() + 1:,} samples, each held out whole."

    detect = detect and len(rows) >= _FEWEST_ROWS and np.ptp(rows.y) > 0
    named, counters = drift.possible_clocks(rows) if detect else ([], [])
    clock = -1 if times is None else drift.column_of(rows.values, times)
    dependence = Dependence(findings=findings)
    if detect and subjects is None:
        # Regular dates are a calendar. Scattered ones, such as births, may name subjects.
        calendars = [at for at in named if drift.evenly_spaced(rows.values[:, at])]
        subjects = find_subjects(rows, [*calendars, clock])
        if subjects is not None and (rows.copies is None or subjects.max() < 0.8 * rows.copies.max()):
            folds = whole_sets(rows.y, subjects, "new subject")
            found, worse = tried(folds[: 3 if subjects.max() > 100 else None], subjects)
            answers |= {"new subject": found} if worse else {}
    if subjects is not None and "new subject" in answers:
        dependence = dependence.knowing(naming_columns(rows, subjects), named_values(rows), rows.columns)
        findings["new subject"] = _about_subjects(rows, subjects, dependence.subject_columns)
        traits = constant_columns(rows.values, subjects)  # A date that belongs to a subject tells no time.
        named, counters = ([at for at in each if at not in traits] for each in (named, counters))

    if detect and times is None:
        clock = named[0] if named else counters[0] if len(counters) == 1 else -1  # Two are coordinates.
        along = rows.order * 1.0 if clock < 0 else rows.values[:, clock]
        along = np.nan_to_num(along, nan=np.nanmin(along))
        if clock >= 0 and not named and not rows.classes:  # The networks follow a counter, so take that out.
            flat = learnt.committee.predict(rows.x[rows.sample] * (rows.source != clock))
            series = (rows.y[rows.sample] - flat)[np.argsort(along[rows.sample], kind="stable")]
            drifts = drift.is_rough(series)
        else:
            plausible = clock >= 0 or not ("new subject" in answers or drift.sorted_by_an_input(rows))
            drifts = plausible and drift.errors_wander(rows, along, random.row, random.errors)
        if named or drifts:
            found, worse = tried(forward_folds(along), None, along)
            if worse or named:  # A stable series is kept too, since it shows that later rows are safe.
                answers["later"], times = found, along
    if times is not None:
        findings["later"] = _about_time(rows, clock)
        dependence = replace(dependence, time_column=clock).lasting(times)
    unnamed = rows.groups is not None and not len(dependence.subject_columns)
    return Evidence(answers, "new subject" if unnamed else "random", dependence)


def _about_subjects(rows: Rows, subjects: Indices, columns: Indices) -> str:
    count, names = f"{subjects.max() + 1:,}", ", ".join(repr(rows.columns[at].name) for at in columns)
    start = f"The rows {'seem to repeat' if rows.groups is None else 'come from'} {count} subjects"
    if not names:
        return f"{start}, which the inputs do not tell apart, so every row gets the error bars of a new one."
    return f"{start}, told apart by {names}. A new one gets wider error bars than a known one."


def _about_time(rows: Rows, clock: int) -> str:
    if clock >= 0:
        start = f"The time {'seems to be' if rows.times is None else 'is'} in {rows.columns[clock].name!r}"
        return f"{start}. Error bars grow with the time past the last training row."
    start = "The errors drift with the order of the rows" if rows.times is None else "The rows have times"
    return f"{start}, but no input tells the time, so every row gets the error bars of a later one."
