"""Sums of piecewise linear terms, fitted by penalised likelihood: for a log variance, or a chance's logit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from widelimit.estimators.uncertainty.rows import as_counts, quantile
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.summaries import blurred

_MOST_BENT = 18
_PENALTIES = np.array([1e6, 300, 100, 30, 10, 3, 1], np.float32)
_ITERATIONS = 8
# Fitted constants; `benchmarks/error_bars.py real` scores a change to them.
_INPUT_GAIN = 0.35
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

    @staticmethod
    def fit(
        features: Floats, leading: int, likelihood: Likelihood, weights: Floats, part: Indices
    ) -> tuple["Additive", Floats]:
        """The sum, and its value at each row when fitted without that row's `part`.

        The penalty is lighter on the `leading` features. The parts choose it, and whether the strongest terms
        get many more knots, as a jump or a narrow band needs.
        """
        allowed = blurred(features)
        places = [knots(column, 4 if len(features) < 1500 else 8) for column in allowed.T]
        for index in np.flatnonzero([len(each) > 2 for each in places])[_MOST_BENT:]:
            places[index] = places[index][[0, -1]]
        weights = as_counts(weights)
        fitted = partial(_fitted, features, likelihood, weights, part)
        best = fitted(places, np.where(np.arange(len(places)) < leading, 1, _INPUT_GAIN))
        count = min(len(features) // _ROWS_PER_FINE_KNOT, _MOST_FINE_KNOTS)
        ranges = np.ptp(best.sum.heights, axis=1) * [len(each) > 2 for each in places]
        for index in np.argsort(-ranges)[:_MOST_REFINED]:
            if ranges[index] < _STRONG_RANGE or count <= len(places[index]):
                break
            finer, gain = best.places.copy(), best.gains.copy()
            finer[index], gain[index] = knots(allowed[:, index], count), _FINE_GAIN
            if (trial := fitted(finer, gain)).loss < best.loss - _CLEAR_GAIN:
                best = trial
        return best.sum, np.clip(best.held.astype(np.float64), *best.sum.limits)


class _Fit(NamedTuple):
    """A sum at the penalty that suits held-out rows best. A term's penalty is that over its gain squared."""

    places: list[Floats]
    gains: Floats
    sum: Additive
    held: Floats
    loss: float


def _fitted(
    features: Floats,
    likelihood: Likelihood,
    weights: Floats,
    part: Indices,
    places: list[Floats],
    gains: Floats,
) -> _Fit:
    bases = [_basis(each, column) for each, column in zip(places, features.T, strict=True)]
    design = np.hstack([_at(*term) for term in zip(features.T, places, bases, strict=True)])
    centre = weights @ design / weights.sum()
    design -= centre
    owner = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
    values, vectors = np.linalg.eigh(design.T * weights @ design * np.outer(gains[owner], gains[owner]))
    rotation = gains[owner, None] * vectors
    rotated = np.column_stack([np.ones(len(design)), design @ rotation]).astype(np.float32)
    solutions, held = _cross_fitted(rotated, np.r_[weights.sum(), values], likelihood, weights, part)
    losses = weights @ likelihood.loss(held)
    best = int(losses.argmin())
    constant, slopes = solutions[0, best], rotation @ solutions[1:, best]
    heights = [basis @ slopes[owner == index] for index, basis in enumerate(bases)]
    heights[0] += constant - centre @ slopes
    count = max(2, *map(len, places))
    padded = (np.array([np.pad(a, (0, count - len(a)), "edge") for a in each]) for each in (places, heights))
    total = Additive(
        next(padded), next(padded), knots(blurred(constant + design @ slopes[:, None])[:, 0], 2)[[0, -1]]
    )
    return _Fit(places, gains, total, held[:, best], float(losses[best]))


def _basis(places: Floats, column: Floats) -> Floats:
    """The values at the knots of a straight line, and of a ramp between each two: (knots, functions)."""
    line = (places[:, None] - places[0]) / (np.clip(column, places[0], places[-1]).std() + 1e-9)
    return np.hstack([line, np.tri(len(places), len(places) - 1, -1)]) if len(places) > 2 else np.sign(line)


def _at(column: Floats, places: Floats, basis: Floats) -> Floats:
    return np.column_stack([np.interp(column, places, heights) for heights in basis.T])


def _cross_fitted(
    design: Floats, information: Floats, likelihood: Likelihood, weights: Floats, part: Indices
) -> tuple[Floats, Floats]:
    """Coefficients (columns, penalties) from all rows, and held-out sums (rows, penalties).

    The design's columns are orthogonal and the curvature is about constant, so each step of Fisher scoring
    is two matrix products, for all penalties and parts at once.
    """
    parts, count = int(part.max()) + 1, len(_PENALTIES)
    used = np.repeat(weights[:, None] * (part[:, None] != np.arange(parts + 1)), count, axis=1).astype(
        np.float32
    )
    ridge = (np.arange(len(information)) > 0)[:, None] * np.tile(_PENALTIES, parts + 1)
    steps = (1 / (information[:, None] + ridge)).astype(np.float32)
    solution, last = np.zeros_like(ridge), np.zeros_like(ridge)
    solution[0] = likelihood.start
    for _ in range(_ITERATIONS):
        descent = design.T @ (used * likelihood.descent(design @ solution))
        last = 0.3 * last + steps * (descent - ridge * solution)
        solution += last
    sums = (design @ solution).reshape(len(design), parts + 1, count)
    return solution[:, -count:], sums[np.arange(len(design)), part]
