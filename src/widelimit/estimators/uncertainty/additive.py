"""Sums of piecewise linear terms, fitted by penalised likelihood: for a log variance, or a chance's logit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from widelimit.estimators.uncertainty.rows import Indices, effective_count, quantile
from widelimit.runtime.arrays import Floats

_AVERAGED, _MOST_BENT = 5, 18
_PENALTIES = np.array([1e6, 300, 100, 30, 10, 3, 1], np.float32)
_ITERATIONS = 8
# Fitted constants; benchmarks/error_bars.py scores a change to them.
_INPUT_WEIGHTS = (0.15, 0.7)
_DEGREES_OF_FREEDOM = 5.0


def knots(values: Floats, count: int) -> Floats:
    """Up to `count` evenly spaced quantiles, each the mean of several values so as to give no row away."""
    ordered, width = np.sort(values), min(_AVERAGED, len(values))
    starts = np.linspace(0, len(values) - width, count).round().astype(np.intp)
    return np.unique(ordered[starts[:, None] + np.arange(width)].mean(axis=1, dtype=np.float64))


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

    @classmethod
    def fit(
        cls, features: Floats, leading: int, likelihood: Likelihood, weights: Floats, part: Indices
    ) -> tuple[Self, Floats]:
        """The sum, and its value at each row when fitted without that row's `part`.

        The parts choose the penalty, and how much heavier it is on all but the `leading` features.
        """
        count = 4 if len(features) < 1500 else 8
        places = [knots(column, count) for column in features.T]
        for index in np.flatnonzero([len(each) > 2 for each in places])[_MOST_BENT:]:
            places[index] = places[index][[0, -1]]
        bases = [_basis(each, column) for each, column in zip(places, features.T, strict=True)]
        design = np.hstack([_at(*term) for term in zip(features.T, places, bases, strict=True)])
        weights = weights * effective_count(weights) / weights.sum()
        centre = weights @ design / weights.sum()
        design -= centre
        owner = np.repeat(np.arange(len(bases)), [basis.shape[1] for basis in bases])
        gram, fits = design.T * weights @ design, []
        for input_weight in _INPUT_WEIGHTS:
            gains = np.where(owner < leading, 1, input_weight)
            values, vectors = np.linalg.eigh(gram * np.outer(gains, gains))
            rotation = gains[:, None] * vectors
            rotated = np.column_stack([np.ones(len(design)), design @ rotation]).astype(np.float32)
            solutions, held = _cross_fitted(rotated, np.r_[weights.sum(), values], likelihood, weights, part)
            losses = weights @ likelihood.loss(held)
            best = int(losses.argmin())
            fits.append((losses[best], solutions[0, best], rotation @ solutions[1:, best], held[:, best]))
        _, constant, slopes, held = min(fits, key=lambda fit: fit[0])
        heights = [basis @ slopes[owner == index] for index, basis in enumerate(bases)]
        heights[0] += constant - centre @ slopes
        places, heights = (
            [np.pad(a, (0, count - len(a)), "edge") for a in each] for each in (places, heights)
        )
        limits = knots(constant + design @ slopes, 2)[[0, -1]]
        return cls(np.array(places), np.array(heights), limits), np.clip(held.astype(np.float64), *limits)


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
