"""The values that a target can take, and how a law is kept within them."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from widelimit.estimators.uncertainty.rows import Scaling
from widelimit.runtime.arrays import Floats
from widelimit.tables.summaries import SEVERAL, blurred

if TYPE_CHECKING:
    from widelimit.estimators.uncertainty.held_out import Answers

End = float | Literal["auto"] | None
Stated = Literal["auto"] | tuple[End, End] | None
_MOST_STEPS = 10  # Of a scale of whole numbers, such as stars.
_ROUNDING = 1e-6  # Of a standardised prediction, in single precision.


@dataclass(frozen=True, eq=False)
class Bounds:
    """A target's range and scaling. Methods take standardised values unless they say otherwise.

    Attributes:
        low: The least value, in the target's units, or −∞.
        high: The greatest, or ∞.
        centre: Standardised values are (target − centre)/scale.
        scale: 0 for a constant target.
        margins: How near each bound a mean may come.
        typical: A usual value.
        usual_gap: The mean distance from a lone bound of the values that are not at it.
        retreat: Doubt moves a mean away from a bound by at most this share of the way to `typical`.
        whole: Whether the target is one of a few whole numbers, to which quantiles are then rounded.
    """

    low: float
    high: float
    centre: float
    scale: float
    margins: Floats
    typical: float
    usual_gap: float = 0.0
    retreat: float = 0.25
    whole: bool = False

    @classmethod
    def fit(cls, y: Floats, scaling: Scaling, stated: Stated, answers: "Answers | None" = None) -> Self:
        """For standardised targets `y`. Held-out `answers` can refute a bound that the targets suggest."""
        centre, scale = float(scaling.centre), float(scaling.scale)
        zero, one, hundred = scaling(np.array([0.0, 1.0, 100.0]))
        least, most, numbers = y.min(), y.max(), np.round(centre + scale * y) + 0.0
        whole, found = bool(scale) and np.array_equal(scaling(numbers), y), [-np.inf, np.inf]
        if scale and least >= zero:
            capped = most == hundred and np.sum(y == hundred) >= max(SEVERAL, 0.02 * len(y))
            share = most == one or (most < one and not (answers and _is_amount(answers, zero, one)))
            found = [0.0, 1.0 if share else 100.0 if capped else np.inf]
        elif scale and most <= zero:
            found[1] = 0.0
        counts = np.unique(y, return_counts=True)[1]
        few = whole and len(counts) <= _MOST_STEPS + 1
        ends = scaling(np.array(found))[np.isfinite(found)]
        if (
            answers
            and not few
            and _refuted(answers, ends, whole or len(ends) == 2, whole * 1.01 / (scale or 1))
        ):
            found = [-np.inf, np.inf]
        if few:
            # An end is a bound if the counts, carried on geometrically, would put several rows past it.
            for side, (end, inner) in enumerate((counts[:2], counts[:-3:-1])):
                if min(end, end**2 / max(inner, 1)) >= SEVERAL:
                    found[side] = float((numbers.min(), numbers.max())[side])
            if numbers.min() == 1 and found[1] < _MOST_STEPS:  # One star may be rare.
                found[0] = 1.0
        low, high = (
            inferred if isinstance(end, str) else lifted if end is None else float(end)
            for end, inferred, lifted in zip(checked_bounds(stated), found, (-np.inf, np.inf), strict=True)
        )
        if least < scaling(np.array(low)) or most > scaling(np.array(high)):
            span = " to ".join(f"{centre + scale * end:.6g}" for end in (least, most))
            raise ValueError(f"The target runs from {span}, beyond the bounds {low:g} and {high:g}.")
        typical = float(blurred(y[:, None]).mean())
        return cls(low, high, centre, scale, np.zeros(2), typical, whole=bool(few) and stated is not None)

    @property
    def scaled(self) -> Floats:
        """Both bounds, standardised."""
        return (
            self.standardise(np.array([self.low, self.high])) if self.scale else np.array([-np.inf, np.inf])
        )

    def standardise(self, y: Floats) -> Floats:
        """From the target's units."""
        return (y - self.centre) / (self.scale or 1)

    def restore(self, values: Floats) -> Floats:
        """To the target's units."""
        return np.clip(self.centre + self.scale * values, self.low, self.high)

    def touched(self, y: Floats) -> Floats:
        """Whether each of the targets `y`, which `Scaling` has rounded, is at each bound: (rows, 2)."""
        with np.errstate(over="ignore"):
            return y[:, None] == self.scaled.astype(np.float32)

    def with_margins(self, predictions: Floats, y: Floats, weights: Floats) -> Self:
        """Held-out rows predicted at or past a bound show how far inside it such rows really are."""
        margins, usual_gap, retreat = np.zeros(2), 0.0, self.retreat
        error = (
            np.sqrt(np.average((y - predictions) ** 2, weights=weights)) + _ROUNDING
        )  # They are no further.
        for side, (end, sign) in enumerate(zip(self.scaled, (1, -1), strict=True)):
            if np.isfinite(end):
                order = np.argsort(sign * predictions, kind="stable")
                gaps = np.where(self.touched(y)[order, side], 0, sign * (y[order] - end))
                positive = np.sort(blurred(gaps[gaps > 0, None])[:, 0]) if (gaps > 0).any() else np.ones(1)
                usual_gap = float(positive.mean())
                small = positive[: max(len(positive) // 4, SEVERAL)].mean()
                # Where a few large targets set the mean, doubt must not carry the small ones towards it.
                retreat = min(retreat, small / (abs(self.typical - end) or 1))
                # A prior of a quarter of a row, just off the bound, keeps the margin above zero.
                means = (np.cumsum(weights[order] * gaps) + small / 4) / (np.cumsum(weights[order]) + 0.25)
                least = means[min(SEVERAL, len(y)) - 1 :].min()
                crowded = np.sum(sign * (predictions - end) < least / 2) >= 3
                margins[side] = min(least if crowded else least / 20, abs(self.typical - end), error)
        return replace(self, margins=margins, usual_gap=usual_gap, retreat=float(retreat))

    def confine(self, predictions: Floats, doubt: Floats | float = 0.0) -> Floats:
        """The means for these predictions. One that is uncertain by `doubt` stays clear of the bounds."""
        low, high = self.scaled
        ends = [low, high]
        for side, sign in enumerate((1, -1)):
            if np.isfinite(ends[side]):
                room = max(sign * (self.typical - ends[side]), 0)
                retreat = np.maximum(self.margins[side], np.minimum(doubt / 2, self.retreat * room))
                ends[side] = ends[side] + sign * np.minimum(retreat, room)
        return np.clip(predictions, *ends)

    def split(self, means: Floats, atoms: Floats) -> tuple[Floats, Floats]:
        """Masses at the bounds near `atoms`, and the mean of the rest, that together have these `means`."""
        if not atoms.any():
            return atoms, means
        low, high = self.scaled
        if not np.isfinite(high - low):
            # A mass near 1 under a mean far from its bound would put the rest absurdly far out.
            end = low if np.isfinite(low) else high
            rooms = np.abs(means - end)
            atoms = np.minimum(atoms, 1 - (rooms / (4 * rooms + 2 * self.usual_gap))[:, None])
            return atoms, end + (means - end) / (1 - atoms.sum(axis=1))
        total = atoms.sum(axis=1)
        rest = np.maximum(1 - total, 0)
        middle = (means - atoms @ self.scaled) / np.maximum(rest, 1e-12)
        middle = np.clip(
            middle, min(low + self.margins[0], self.typical), max(high - self.margins[1], self.typical)
        )
        upper = np.clip((means - low - rest * (middle - low)) / (high - low), 0, total)
        exact = (means - upper * high - (total - upper) * low) / np.maximum(rest, 1e-12)
        return np.column_stack([total - upper, upper]), np.where(
            rest > 1e-9, np.clip(exact, low, high), middle
        )

    def _rooms(self, means: Floats) -> list[tuple[int, Floats]]:
        """For each finite bound, its direction and its distance from each mean, as a column."""
        pairs = zip((-1, 1), self.scaled, strict=True)
        return [
            (sign, np.maximum(sign * (end - means[:, None]), 1e-30))
            for sign, end in pairs
            if np.isfinite(end)
        ]

    def squash(self, errors: Floats, means: Floats) -> Floats:
        """`errors`, (rows, any), as they are until halfway to a bound, which they then near exponentially."""
        for sign, room in self._rooms(means):
            excess = np.maximum(errors * (2 * sign / room) - 1, 0)
            if excess.any():
                errors = np.where(
                    excess > 0, (sign * room) * (1 - np.exp(-np.minimum(excess, 50)) / 2), errors
                )
        return errors

    def unsquash(self, errors: Floats, means: Floats) -> Floats:
        """The inverse of `squash`."""
        for sign, room in self._rooms(means):
            left = np.clip(2 * (1 - sign * errors / room), 1e-6, 1)
            errors = np.where(left < 1, sign * room / 2 * (1 - np.log(left)), errors)
        return errors

    def centred(self, errors: Floats, means: Floats, weights: Floats) -> Floats:
        """Rising `errors` within the bounds, stretched about the nearer bound until their mean is zero."""
        rooms = self._rooms(means)
        if not rooms:
            return errors - (errors @ weights)[:, None]
        pivots = [sign * room for sign, room in rooms]
        pivot = pivots[0] if len(rooms) == 1 else np.where(-pivots[0] < pivots[1], *pivots)
        errors = _stretched(errors, pivot, weights)
        if len(rooms) == 2:  # That may have crossed the farther bound. Shrinking towards either one cannot.
            errors = np.clip(errors, *pivots)
            errors = _stretched(errors, np.where((errors @ weights)[:, None] > 0, *pivots), weights)
        return errors


def _is_amount(answers: "Answers", zero: float, one: float) -> bool:
    """Whether errors grow in step with the target all the way, where a share's would level off towards 1."""
    sizes = np.abs(answers.y - answers.prediction) + _ROUNDING
    gaps = np.maximum(np.abs(answers.prediction[:, None] - [zero, one]), sizes.mean())
    logs = np.log(gaps) - np.log(gaps).mean(axis=0)
    inverse = np.linalg.inv(logs.T @ logs + 1e-9 * np.eye(2))
    # The logarithm of a normal error's size has a standard deviation of 1.11.
    (lower, upper), errors = inverse @ logs.T @ np.log(sizes), 1.11 * np.sqrt(inverse.diagonal())
    return bool(lower > 0.5 + errors[0] and upper < 0.5 and errors[1] < 1)


def _refuted(answers: "Answers", ends: Floats, counts: bool, step: float) -> bool:
    """Whether the target runs towards the `ends` along a clear trend, with no sign that they hold it back.

    The signs are rows within a `step` of an end, or nearer than their errors would allow; rows that pile up
    on its side; and errors that shrink on the way, an amount's with its size and those of `counts` or shares
    with its root. These also keep their ends if the rows thin out towards them.
    """
    y, errors = answers.y, np.sort(sizes := np.abs(answers.y - answers.prediction))
    if not len(ends) or np.sum(np.abs(y[:, None] - ends) <= step) >= 3 or np.mean(errors**2) >= y.var() / 2:
        return False
    gaps = np.abs(answers.prediction[:, None] - ends)
    if np.sum(1 - np.searchsorted(errors, gaps.min(axis=1)) / len(y)) / 2 >= 3:  # Rows expected beyond.
        return False
    ordered = np.sort(answers.prediction * np.sign(np.mean(y - ends[gaps.min(axis=0).argmin()])))
    if counts and ordered[len(y) // 10] - ordered[0] > 0.2 * np.ptp(ordered):  # The rows thin out on the way.
        return False
    if np.mean((ordered - ordered.mean()) ** 3) > 0.5 * ordered.std() ** 3:  # They pile up on its side.
        return False
    logs = np.log(np.maximum(gaps, errors.mean() + 1e-12)).sum(axis=1)
    logs, sizes = logs - logs.mean(), np.minimum(sizes, errors[int(0.98 * len(y))])
    power = logs @ sizes / ((sizes.mean() + 1e-12) * (logs @ logs + 1e-12))
    error = 0.75 / np.sqrt(logs @ logs + 1e-12)  # The size of a normal error varies by 75% of its mean.
    return bool(power < 0.25 and power + 2 * error < (0.5 if counts else 1.0))


def _stretched(errors: Floats, pivot: Floats, weights: Floats) -> Floats:
    bias = (errors @ weights)[:, None]
    return (errors - bias) / np.maximum(1 - bias / pivot, 1e-12)


def checked_bounds(bounds: Stated) -> tuple[End, End]:
    """The lower and the upper end of a `bounds` argument: each a number, None or "auto"."""
    ends: Any = [bounds] * 2 if bounds is None or isinstance(bounds, str) else bounds
    valid = np.iterable(ends) and len(ends := list(ends)) == 2
    if not valid or not all(end is None or end == (end if isinstance(end, Real) else "auto") for end in ends):
        raise ValueError(
            f'bounds must be "auto", None, or a pair such as (0, 100) or (0, None); it is {bounds!r}.'
        )
    if all(isinstance(end, Real) for end in ends) and ends[0] >= ends[1]:
        raise ValueError(f"bounds must be (low, high) with low below high; it is {bounds!r}.")
    return ends[0], ends[1]
