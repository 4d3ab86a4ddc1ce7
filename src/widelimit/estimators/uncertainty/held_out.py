"""What the folds' networks said about the rows that they never saw, gathered by scheme."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.uncertainty.classes import softmax
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.rows import (
    Rows,
    Scheme,
    capped_weights,
    dealt,
    effective_count,
)
from widelimit.runtime.arrays import Floats, Indices, Mask

# No row counts in calibration for more than this share of all, or for more than three average rows of few.
_HEAVIEST_SHARE, _ALWAYS_ALLOWED = 0.02, 3
# With a mean absolute error this many times that on random rows, a scheme counts, and leads the report.
_WORSE, _MUCH_WORSE = 1.08, 1.2
_FEWEST_COMPARED = 20
# Fitted constants; benchmarks/error_bars.py few scores a change to them. Rows that have also chosen the
# settings show errors that are too small, by a factor of 1 + optimism / (rows − spent).
_OPTIMISM, _SPENT_ROWS = 1.3, 8.0


class HeldOut(NamedTuple):
    """The predicted laws of some training `rows`, from networks and calibrations that did not see them."""

    scheme: Scheme
    rows: Indices
    distribution: Any


class Validation(NamedTuple):
    """Results on held-out rows, with the scheme most like new rows first; and the rows that were tamed."""

    held: tuple[HeldOut, ...]
    odd_rows: Indices
    heavy_rows: Indices


def few_rows_factor(scores: Any, count: float) -> Any:
    """How much further out quantiles at these normal `scores` lie, when their scale comes from `count` rows.

    It is Student's correction, with one more for their having chosen the settings.
    """
    student = 1 + (np.square(scores) + 1) / (4 * max(count, 2))
    return student * (1 + _OPTIMISM / max(count - _SPENT_ROWS, _OPTIMISM))


@dataclass(frozen=True, eq=False)
class Answers:
    """One entry for each time that a row was held out, along the first axis of every field.

    Attributes:
        row: Its number.
        fold: The fold that held it out.
        own: The network's init, sgd and data variances, (entries, 3[, classes]).
        unit: Entries with the same number are not independent.
        known: Whether the fold trained on the row's subject.
        horizon: How far it lay past the fold's training rows, as a share of all rows' span.
    """

    row: Indices
    fold: Indices
    y: Floats
    weight: Floats
    prediction: Floats
    own: Floats
    unit: Indices
    known: Mask
    horizon: Floats

    @classmethod
    def by_scheme(cls, rows: Rows, held: Any) -> dict[Scheme, Self]:
        """`held` has each fold's `prediction` and `variances` at its held rows."""
        weights = capped_weights(rows.weights, _HEAVIEST_SHARE, _ALWAYS_ALLOWED)
        gathered = dict[Scheme, list[tuple[Floats, ...]]]()
        units = np.arange(len(rows)) if rows.subjects is None else rows.subjects
        for index, (fold, moments) in enumerate(zip(rows.folds, held, strict=True)):
            at, horizon = fold.held, np.ones(len(fold.held))
            if fold.scheme == "later" and rows.times is not None:
                horizon = (rows.times[at] - rows.times[fold.train].max()) / rows.dependence.span
            prediction = moments.prediction.astype(np.float64)
            own = np.moveaxis(moments.variances, 0, 1).astype(np.float64)
            known = np.bincount(units[fold.train], minlength=units.max() + 1)[units[at]] > 0
            entries = at, np.full(len(at), index), rows.y[at], weights[at], prediction, own
            gathered.setdefault(fold.scheme, []).append((*entries, units[at], known, horizon))
        return {
            scheme: cls(*map(np.concatenate, zip(*each, strict=True))) for scheme, each in gathered.items()
        }

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    @property
    def variances(self) -> Floats:
        return np.moveaxis(self.own, 1, 0)

    @property
    def member(self) -> Floats:
        return self.own.sum(axis=1)

    def errors(self, classes: int) -> Floats:
        """The absolute error, or the chance given to the wrong classes."""
        if not classes:
            return np.abs(self.y - self.prediction)
        return 1 - softmax(self.prediction)[np.arange(len(self)), self.y.astype(np.intp)]

    @property
    def part(self) -> Indices:
        """Deals whole units into parts, on which the error bars' own choices are cross-validated."""
        return dealt(self.unit)

    @property
    def units(self) -> float:
        """How many independent, equally weighted rows would tell as much, at the least."""
        return effective_count(np.bincount(self.unit, self.weight))

    @property
    def once(self) -> Indices:
        """One entry for each row, chosen at random, in the order of the rows."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return shuffled[np.unique(self.row[shuffled], return_index=True)[1]]


class Evidence(NamedTuple):
    """The held-out answers that the error bars go by.

    Attributes:
        answers: By scheme, with the one that new rows most likely follow first.
        familiar: The scheme on which the narrowest error bars are calibrated.
        dependence: That of the rows, less what made no difference to the networks.
        heavy_rows: Those whose weights were cut by more than half.
    """

    answers: dict[Scheme, Answers]
    familiar: Scheme
    dependence: Dependence
    heavy_rows: Indices


def gather_evidence(rows: Rows, held: Any) -> Evidence:
    """`held` has each fold's `prediction` and `variances` at its held rows."""
    answers, dependence = Answers.by_scheme(rows, held), rows.dependence
    random, selecting = answers["random"], {fold.scheme for fold in rows.folds if fold.selects} - {"random"}
    known = random[random.known] if "new subject" in answers and random.known.sum() >= 2 else random
    ratios = {scheme: _error_ratio(these, known, rows.classes) for scheme, these in answers.items()}
    if "new subject" not in selecting and ratios.get("new subject", np.inf) < _WORSE:
        del answers["new subject"]
        dependence = dependence.without_subjects()
    harder = {scheme for scheme, ratio in ratios.items() if ratio > _MUCH_WORSE}
    recognised = len(dependence.subject_columns) > 0
    answers["random"] = known if "new subject" in answers else random

    # A few subjects that are each followed for long will get new dates sooner than new subjects.
    subjects = len(rows) if rows.subjects is None else rows.subjects.max() + 1
    ranking: list[Scheme] = ["later", "new subject"] if subjects**2 < len(rows) else ["new subject", "later"]
    order = [scheme for wanted in (selecting, harder) for scheme in ranking if scheme in wanted]
    return Evidence(
        {scheme: answers[scheme] for scheme in [*order, "random", *ranking] if scheme in answers},
        "new subject" if "new subject" in answers and not recognised else "random",
        dependence,
        np.flatnonzero(rows.weights > 2 * capped_weights(rows.weights, _HEAVIEST_SHARE, _ALWAYS_ALLOWED)),
    )


def _error_ratio(answers: Answers, usual: Answers, classes: int) -> float:
    """How many times more the networks erred than in `usual`, on the rows that both hold."""
    pair = [each[np.isin(each.row, other.row)] for each, other in ((answers, usual), (usual, answers))]
    pair = [each[each.once] for each in (pair if len(pair[0]) >= _FEWEST_COMPARED else (answers, usual))]
    errors = [np.average(each.errors(classes), weights=each.weight) for each in pair]
    return float(errors[0] / (errors[1] + 1e-300))
