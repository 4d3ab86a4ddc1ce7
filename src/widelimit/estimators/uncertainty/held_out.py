"""What the folds' networks said about the rows that they never saw, gathered by scheme."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.uncertainty.novelty import USUAL_HORIZON
from widelimit.estimators.uncertainty.rows import Indices, Mask, Rows, Scheme, effective_count
from widelimit.runtime.arrays import Floats

_PARTS = 4
# No row counts in calibration for more than this share of all, or for more than three average rows of few.
_HEAVIEST_SHARE = 0.02
# A scheme becomes the headline only if its loss is this many times that on random rows.
_CLEARLY_WORSE = 1.15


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


def capped(weights: Floats) -> Floats:
    """`weights`, less what would let a few rows decide the error bars of all."""
    share, ordered = max(_HEAVIEST_SHARE, 3 / len(weights)), np.sort(weights)
    totals = np.cumsum(ordered) + ordered * np.arange(len(weights))[::-1]
    last = np.flatnonzero(ordered <= share * totals)[-1]
    if last == len(weights) - 1:
        return weights
    heavier = len(weights) - 1 - last
    return np.minimum(weights, share * ordered[: last + 1].sum() / max(1 - share * heavier, share))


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
        weights, gathered = capped(rows.weights), dict[Scheme, list[tuple[Floats, ...]]]()
        units = np.arange(len(rows)) if rows.subjects is None else rows.subjects
        for index, (fold, moments) in enumerate(zip(rows.folds, held, strict=True)):
            at, horizon = fold.held, np.ones(len(fold.held))
            if fold.scheme == "later" and rows.times is not None:
                horizon = (rows.times[at] - rows.times[fold.train].max()) / rows.dependence.span
                horizon = horizon if rows.dependence.time_column >= 0 else np.full(len(at), USUAL_HORIZON)
            answers = (
                moments.prediction.astype(np.float64),
                np.moveaxis(moments.variances, 0, 1).astype(np.float64),
            )
            known = np.bincount(units[fold.train], minlength=units.max() + 1)[units[at]] > 0
            entries = (
                at,
                np.full(len(at), index),
                rows.y[at],
                weights[at],
                *answers,
                units[at],
                known,
                horizon,
            )
            gathered.setdefault(fold.scheme, []).append(entries)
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

    @property
    def part(self) -> Indices:
        """Deals whole units into parts, on which the error bars' own choices are cross-validated."""
        numbers = np.unique(self.unit, return_inverse=True)[1]
        return (np.random.default_rng(0).permutation(numbers.max() + 1) % _PARTS)[numbers]

    @property
    def units(self) -> float:
        """How many independent, equally weighted rows would tell as much, at the least."""
        return effective_count(np.bincount(self.unit, self.weight))

    @property
    def once(self) -> Indices:
        """One entry for each row, chosen at random, in the order of the rows."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return shuffled[np.unique(self.row[shuffled], return_index=True)[1]]


def familiar_answers(rows: Rows, answers: dict[Scheme, Answers]) -> tuple[Scheme, Answers]:
    """Those on which the narrowest error bars are calibrated."""
    if "new subject" not in answers:
        return "random", answers["random"]
    if len(rows.dependence.subject_columns):
        known = answers["random"].known
        return "random", answers["random"][known if known.sum() >= 2 else ...]
    return "new subject", answers["new subject"]


def by_relevance(rows: Rows, held: list[HeldOut], losses: dict[Scheme, float]) -> tuple[HeldOut, ...]:
    """The scheme that new rows most likely follow comes first."""
    # A panel of few subjects, each followed for long, will get new dates rather than new subjects.
    panel = rows.subjects is not None and (rows.subjects.max() + 1) ** 2 < len(rows)
    ranking = ["later", "new subject"] if panel else ["new subject", "later"]
    selecting = {fold.scheme for fold in rows.folds if fold.selects} - {"random"}
    harder = {scheme for scheme, loss in losses.items() if loss > _CLEARLY_WORSE * losses["random"]}
    first = [scheme for wanted in (selecting, harder) for scheme in ranking if scheme in wanted]
    order = [*first, "random", *ranking]
    return tuple(sorted(held, key=lambda each: order.index(each.scheme)))
