"""Sums of piecewise linear terms, fitted by penalised likelihood: for a log variance, or a chance's logit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widelimit.estimators.uncertainty.rows import as_counts, quantile
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.summaries import blurred

_MOST_BENT = 18
_PENALTIES = np.array([1e6, 300, 100, 30, 10, 3, 1], np.float32)
_MOST_ITERATIONS, _SETTLED = 80, 0.02  # The fit stops when its sums move by less than this.
# Fitted constants; `benchmarks/error_bars.py real` scores a change to them.
_DEGREES_OF_FREEDOM = 5.0
# A term with this range is tried with more knots, and keeps them if the held-out loss clearly falls.
_STRONG_RANGE, _CLEAR_GAIN, _MOST_REFINED = 0.7, 10.0, 3
_ROWS_PER_FINE_KNOT, _MOST_FINE_KNOTS, _FINE_GAIN = 25, 48, 4.0


def knots(values: Floats, count: int) -> Floats:
    """Up to `count` evenly spaced quantiles."""
    return np.unique(np.sort(values)[np.linspace(0, len(values) - 1, count).round().astype(np.intp)])


class Likelihood(NamedTuple):
    """Twice a negative log-likelihood, as a function of sums (rows, any), with a curvature of about 1."""

    start: float
    loss: Callable[[Floats], Floats]
    descent: Callable[[Floats], Floats]


def student_variance(squares: Floats, weights: Floats) -> Likelihood:
    """For the logarithm of the squared scale of Student's law, which one gross error hardly moves."""
    degrees, usual = _DEGREES_OF_FREEDOM, float(quantile(squares, 0.7, weights))
    usual = max(usual, 1e-3 * float(quantile(squares, 0.97, weights)), 1e-14)
    logs = np.log(squares + 1e-6 * usual).astype(np.float32)[:, None]

    def ratios(sums: Floats) -> Floats:
        return np.exp(np.minimum(logs - sums, 40))

    return Likelihood(
        np.log(usual),
        lambda sums: sums + (degrees + 1) * np.log1p(ratios(sums) / degrees),
        lambda sums: degrees - (degrees + 1) * degrees / (degrees + ratios(sums)),
    )


def bernoulli(happened: Floats, logits: Floats) -> Likelihood:
    """For half of what to add to the `logits` of a chance."""
    signs, halves = (column[:, None].astype(np.float32) for column in (2 * happened - 1, logits / 2))
    return Likelihood(
        0.0,
        lambda sums: np.logaddexp(0, -2 * signs * (halves + sums)),
        lambda sums: signs - np.tanh(halves + sums),
    )


@dataclass(frozen=True, eq=False)
class Additive:
    """A sum of one piecewise linear term for each feature. Each, and the sum, levels off where the rows end.

    Attributes:
        knots: Of each term, (features, knots), with the last one repeated as padding.
        heights: The terms' values there.
        limits: The least and the greatest sum.
    """

    knots: Floats
    heights: Floats
    limits: Floats

    def __call__(self, features: Floats) -> Floats:
        straight = self.knots[:, 1] == self.knots[:, -1]
        (first, last), (start, end) = self.knots[straight, :2].T, self.heights[straight, :2].T
        slopes = (end - start) / np.where(last > first, last - first, 1)
        total = np.clip(features[:, straight], first, last) @ slopes + np.sum(start - first * slopes)
        for index in np.flatnonzero(~straight):
            total += np.interp(features[:, index], self.knots[index], self.heights[index])
        return np.clip(total, *self.limits)


def fit_additive(
    features: Floats, likelihood: Likelihood, weights: Floats, part: Indices
) -> tuple[Additive, Floats]:
    """The sum, and its value at each row when fitted without that row's `part`.

    The parts choose the penalty, and whether the strongest terms get many more knots, as a jump needs.
    """
    allowed, weights = blurred(features), as_counts(weights)

    def fitted(places: list[Floats], gains: Floats) -> tuple[float, Additive, Floats]:
        """The least held-out loss, the sum, and its held-out values. A term's penalty is over its gain²."""
        bases = [_basis(each, column) for each, column in zip(places, features.T, strict=True)]
        terms = zip(features.T, places, bases, strict=True)
        design = np.column_stack([np.interp(x, at, each) for x, at, basis in terms for each in basis.T])
        design -= (centre := weights @ design / weights.sum())
        owner = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        values, vectors = np.linalg.eigh(design.T * weights @ design * np.outer(gains[owner], gains[owner]))
        rotation = gains[owner, None] * vectors
        rotated = np.column_stack([np.ones(len(design)), design @ rotation]).astype(np.float32)
        solutions, held = _cross_fitted(rotated, np.r_[weights.sum(), values], likelihood, weights, part)
        best = (losses := weights @ likelihood.loss(held)).argmin()
        constant, slopes = solutions[0, best], rotation @ solutions[1:, best]
        heights = [basis @ slopes[owner == index] for index, basis in enumerate(bases)]
        heights[0] += constant - centre @ slopes
        limits = np.sort(blurred(constant + design @ slopes[:, None])[:, 0])[[0, -1]]
        return losses[best], Additive(_padded(places), _padded(heights), limits), held[:, best]

    places = [knots(column, 4 if len(features) < 1500 else 8) for column in allowed.T]
    for index in np.flatnonzero([len(each) > 2 for each in places])[_MOST_BENT:]:
        places[index] = places[index][[0, -1]]
    loss, total, held = fitted(places, gains := np.ones(len(places)))
    count = min(len(features) // _ROWS_PER_FINE_KNOT, _MOST_FINE_KNOTS)
    ranges = np.ptp(total.heights, axis=1) * [len(each) > 2 for each in places]
    for index in np.argsort(-ranges)[:_MOST_REFINED]:
        if ranges[index] < _STRONG_RANGE or count <= len(places[index]):
            break
        finer, larger = places.copy(), gains.copy()
        finer[index], larger[index] = knots(allowed[:, index], count), _FINE_GAIN
        if (trial := fitted(finer, larger))[0] < loss - _CLEAR_GAIN:
            (loss, total, held), places, gains = trial, finer, larger
    return total, np.clip(held.astype(np.float64), *total.limits)


def _padded(terms: list[Floats]) -> Floats:
    count = max(2, *map(len, terms))
    return np.array([np.pad(each, (0, count - len(each)), "edge") for each in terms])


def _basis(places: Floats, column: Floats) -> Floats:
    """The values at the knots of a straight line, and of a ramp between each two: (knots, functions)."""
    line = (places[:, None] - places[0]) / (np.clip(column, places[0], places[-1]).std() + 1e-9)
    return np.hstack([line, np.tri(len(places), len(places) - 1, -1)]) if len(places) > 2 else np.sign(line)


def _cross_fitted(
    design: Floats, information: Floats, likelihood: Likelihood, weights: Floats, part: Indices
) -> tuple[Floats, Floats]:
    """Coefficients (columns, penalties) from all rows, and held-out sums (rows, penalties).

    The design's columns are orthogonal and the curvature is about constant, so each step of Fisher scoring
    is two matrix products, for all penalties and parts at once.
    """
    parts, count = int(part.max()) + 1, len(_PENALTIES)
    kept = weights[:, None] * (part[:, None] != np.arange(parts + 1))
    used = np.repeat(kept.astype(np.float32), count, axis=1)
    ridge = (np.arange(len(information)) > 0)[:, None] * np.tile(_PENALTIES, parts + 1)
    steps = (1 / (information[:, None] * used.sum(axis=0) / weights.sum() + ridge + 1e-9)).astype(np.float32)
    solution, last = np.zeros_like(ridge), np.zeros_like(ridge)
    solution[0] = likelihood.start
    sums = design @ solution
    for _ in range(_MOST_ITERATIONS):
        last = 0.3 * last + steps * (design.T @ (used * likelihood.descent(sums)) - ridge * solution)
        solution += last
        before, sums = sums, design @ solution
        if np.abs(sums - before).mean(axis=0).max() < _SETTLED:
            break
    sums = sums.reshape(len(design), parts + 1, count)
    return solution[:, -count:], sums[np.arange(len(design)), part]
