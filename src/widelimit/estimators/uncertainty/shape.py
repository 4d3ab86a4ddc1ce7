"""The shape of the errors once their scale is divided out, as it changes with the prediction and the scale.

Histograms of held-out errors are smoothed, and drawn towards the pooled one, which is drawn towards Student's
law. Cross-validated likelihood chooses how much, so few rows get a plain shape and many get their own.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from widelimit.estimators.uncertainty.additive import knots
from widelimit.estimators.uncertainty.distribution import SCORES
from widelimit.estimators.uncertainty.normal import normal_cdf
from widelimit.estimators.uncertainty.rows import as_counts
from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.summaries import blurred

# Histograms are of asinh(error), which gives the tails wide bins.
_EDGES = np.linspace(-6, 6, 401)
_BINS = (_EDGES[1:] + _EDGES[:-1]) / 2
_LAYOUTS = ((1, 1), (4, 1), (6, 3), (17, 5))
_BANDWIDTHS = (0.03, 0.07, 0.16)
_ROWS_PER_CELL, _PRIOR_ROWS = 40, 100  # What the pooled histogram, and Student's law, count for.
_STUDENT = np.cosh(_BINS) * (1 + np.sinh(_BINS) ** 2 / 8) ** -4.5  # With 8 degrees of freedom.
# Power laws carry heavy tails on from the knot with 1.2% beyond it, if 15 errors there show their index.
_TAIL, _FEWEST_IN_A_TAIL, _INDICES = int(np.searchsorted(SCORES, 2.25)), 15, (0.25, 0.6)


@dataclass(frozen=True, eq=False)
class Shape:
    """Quantiles at `SCORES`, interpolated on a grid of two indices.

    Attributes:
        means: Knots in the predicted mean.
        usual: The usual log scale at each of them.
        spreads: Knots in the log scale minus the usual one.
        table: (means × spreads, scores).
    """

    means: Floats
    usual: Floats
    spreads: Floats
    table: Floats

    def __call__(self, means: Floats, log_scales: Floats) -> Floats:
        """The quantiles of the errors themselves, (rows, scores). `log_scales` are of squared scales."""
        return (self._cells(means, log_scales) * np.exp(log_scales / 2)[:, None]) @ self.table

    def _cells(self, means: Floats, log_scales: Floats) -> Floats:
        """Each row's weight on each cell."""
        first, second = _hats(means, self.means), _hats(self._spread(means, log_scales), self.spreads)
        return (first[:, :, None] * second[:, None, :]).reshape(
            len(means), len(self.means) * len(self.spreads)
        )

    def _spread(self, means: Floats, log_scales: Floats) -> Floats:
        return log_scales - np.interp(means, self.means, self.usual)

    @classmethod
    def _grid(cls, means: Floats, log_scales: Floats, layout: tuple[int, int]) -> Self:
        places = knots(blurred(means[:, None])[:, 0], 4 * layout[0] - 1)
        places = np.unique(
            places[(np.linspace(0.03, 0.97, layout[0]) * (len(places) - 1)).round().astype(int)]
        )
        hats = _hats(means, places)
        usual = log_scales @ hats / (hats.sum(axis=0) + 1e-9)
        spreads = log_scales - np.interp(means, places, usual)
        return cls(places, usual, np.unique(spreads.std() * np.linspace(-1.8, 1.8, layout[1])), np.empty(0))

    @classmethod
    def fit(
        cls, errors: Floats, means: Floats, log_scales: Floats, weights: Floats, part: Indices
    ) -> tuple[Self, list[Self]]:
        """The shape of `errors`, whose scale is about 1, and for each `part` the shape fitted without it."""
        weights = as_counts(weights)
        bins = np.clip(np.searchsorted(_EDGES, np.arcsinh(errors)) - 1, 0, len(_BINS) - 1)
        parts, prior, rows = int(part.max()) + 1, _STUDENT / _STUDENT.sum(), _PRIOR_ROWS
        fits: list[tuple[float, Self, Floats, float]] = []
        for step, layout in enumerate(_LAYOUTS):
            if step and np.prod(layout) * _ROWS_PER_CELL > weights.sum():
                break
            grid = cls._grid(means, log_scales, layout)
            cells = grid._cells(means, log_scales) * weights[:, None]
            counts = np.array(
                [np.bincount(part * len(_BINS) + bins, it, (parts + 1) * len(_BINS)) for it in cells.T]
            )
            counts = counts.reshape(-1, parts + 1, len(_BINS)).swapaxes(0, 1)  # The last part is empty.
            others, filled = counts.sum(axis=0) - counts, np.nonzero(counts)
            for width in _BANDWIDTHS:
                masses = others @ _smoother(width) + rows * prior
                masses /= masses.sum(axis=2, keepdims=True)
                # Each finer grid must gain two more nats.
                fits.append((2 * step - counts[filled] @ np.log(masses[filled]), grid, masses, width))
            best = min(fits, key=lambda fit: fit[0])
            prior, rows = (prior, rows) if step else (best[2], _ROWS_PER_CELL)
        (_, grid, masses, width), tails = best, _power_tails(errors)
        *held, whole = (replace(grid, table=_with_tails(_quantiles(each, width), tails)) for each in masses)
        return whole, held


def _hats(values: Floats, places: Floats) -> Floats:
    """The weights of linear interpolation, (values, places)."""
    position = np.interp(values, places, np.arange(len(places)))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(len(places))), 0)


@cache
def _smoother(width: float) -> Floats:
    bells = np.exp(-np.minimum(((_BINS[:, None] - _BINS) / width) ** 2 / 2, 60))
    return bells / bells.sum(axis=1, keepdims=True)


def _quantiles(masses: Floats, width: float) -> Floats:
    """Of each histogram at `SCORES`, with the spread that smoothing added taken back out."""
    levels, table = normal_cdf(SCORES), []
    for mass in masses:
        mean = mass @ _BINS
        kept = np.sqrt(max(1 - width**2 / (mass @ (_BINS - mean) ** 2), 0.5))
        table.append(mean + kept * (np.interp(levels, np.r_[0, np.cumsum(mass)], _EDGES) - mean))
    return np.sinh(table)


def _power_tails(errors: Floats) -> Floats:
    """Hill's index of the lower and the upper tail, or 0 for one that is light or has too few rows."""
    count = int(len(errors) * normal_cdf(-SCORES[_TAIL]))
    if count < _FEWEST_IN_A_TAIL:
        return np.zeros(2)
    ordered = np.sort(errors - np.median(errors))
    ends = np.maximum([-ordered[: count + 1], ordered[::-1][: count + 1]], 1e-9)
    indices = np.log(ends[:, :-1] / ends[:, -1:]).mean(axis=1)
    return np.where(indices < _INDICES[0], 0, np.minimum(indices, _INDICES[1]))


def _with_tails(table: Floats, indices: Floats) -> Floats:
    """Histograms end with the largest error seen, but much of a heavy tail's variance lies beyond it."""
    rarities = normal_cdf(-SCORES[_TAIL]) / normal_cdf(-SCORES[_TAIL:])
    medians = table[:, [len(SCORES) // 2]]
    gaps = table - medians
    for side, sign, index in zip((gaps[:, ::-1], gaps), (-1, 1), indices, strict=True):
        side[:, _TAIL:] = sign * np.maximum(sign * side[:, _TAIL:], sign * side[:, [_TAIL]] * rarities**index)
    return medians + gaps
