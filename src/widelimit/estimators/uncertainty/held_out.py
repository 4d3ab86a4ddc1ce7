"""What networks said about rows that they never saw, for each way of holding rows out."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.networks.committee import Committee, OutputMoments
from widelimit.estimators.uncertainty.classes import softmax
from widelimit.estimators.uncertainty.rows import Fold, Rows, dealt, effective_count
from widelimit.runtime.arrays import Floats, Indices, Mask

# Rows that have also chosen the settings show errors that are too small, by 1 + optimism / rows.
_OPTIMISM = 2.5  # Fitted; `benchmarks/error_bars.py few` scores a change to it.


class Learnt(NamedTuple):
    """What the error bars are built from.

    Attributes:
        committee: The predictor, trained on all rows.
        held: For each fold, the answers at its held-out rows of a network that was trained without them.
        settings: What was chosen, for the user to read.
        hold_out: Gives such answers for further folds.
    """

    committee: Committee
    held: Sequence[OutputMoments]
    settings: dict[str, Any]
    hold_out: Callable[[Sequence[Fold]], Sequence[OutputMoments]]


def few_rows_factor(scores: Floats, count: float) -> Floats:
    """How much further out quantiles at these normal `scores` lie, when their scale comes from `count` rows.

    It is Student's correction, with one more for their having chosen the settings.
    """
    student = 1 + (np.square(scores) + 1) / (4 * max(count, 2))
    return student * (1 + _OPTIMISM / max(count, 2))


@dataclass(frozen=True, eq=False)
class Answers:
    """One entry for each time that a row was held out, along the first axis of every field.

    Attributes:
        row: Its number.
        fold: The fold that held it out.
        own: The init, sgd and data variances, (entries, 3[, classes]).
        member: The total variance of one network.
        unit: Entries with the same number are not independent.
        ahead: How far it lay past the fold's training rows, in the unit of the times; 1 without times.
    """

    row: Indices
    fold: Indices
    y: Floats
    weight: Floats
    prediction: Floats
    own: Floats
    member: Floats
    unit: Indices
    ahead: Floats

    @classmethod
    def of(
        cls,
        rows: Rows,
        held: Iterable[tuple[Fold, OutputMoments]],
        units: Indices | None,
        times: Floats | None,
    ) -> Self:
        entries = []
        for index, (fold, moments) in enumerate(held):
            at, own = fold.held, np.moveaxis(moments.variances, 0, 1)
            ahead = np.ones(len(at)) if times is None else times[at] - times[fold.train].max()
            known = at, np.full(len(at), index), rows.y[at], rows.capped[at]
            unit = at if units is None else units[at]
            entries.append((*known, moments.prediction, own, moments.member, unit, ahead))
        return cls(*map(np.concatenate, zip(*entries, strict=True)))

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Indices | Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))

    @property
    def moments(self) -> OutputMoments:
        return OutputMoments(self.prediction, np.moveaxis(self.own, 1, 0), self.member)

    @property
    def errors(self) -> Floats:
        """Of the prediction, (entries, 1), or of each class's probability."""
        if self.prediction.ndim == 1:
            return (self.y - self.prediction)[:, None]
        return (self.y[:, None] == np.arange(self.prediction.shape[1])) - softmax(self.prediction)

    @property
    def part(self) -> Indices:
        """Deals whole units into parts, on which the error bars' own choices are cross-validated."""
        return dealt(self.unit)

    @property
    def units(self) -> float:
        """How many independent, equally weighted rows would tell as much, at the least."""
        return effective_count(np.bincount(self.unit, self.weight))

    @cached_property
    def once(self) -> Indices:
        """One entry for each row, chosen at random, in the order of the rows."""
        shuffled = np.random.default_rng(0).permutation(len(self))
        return shuffled[np.unique(self.row[shuffled], return_index=True)[1]]
