"""Which rows the linear algebra sees, and where it is checked against real runs."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from widelimit.numerics.resampling import systematic_sample
from widelimit.problem.data import Data, Table
from widelimit.runtime.arrays import Floats, chunks

REMOTE_ERROR = 0.5  # The relative error of the theory far from the rows, where no probe checks it.
_NODES_PER_INPUT, _MOST_NODES = 256, 4096
_PROBES = 128
_SMOOTH_TO_ROUGH = (0.15, 0.5)
_NEGLIGIBLE_SHARE = 1e-15
_NEIGHBOURS, _OUTLINE_ROWS, _MIXED_ROWS = 2048, 256, 128
_QUERIES_AT_ONCE = 256


def _nearest(x: Floats, others: Floats, *, distinct: bool = False) -> Floats:
    """The distance from each of `x` to the nearest of `others`, or to the nearest that differs from it."""
    centre = others.mean(axis=0)
    centred = others - centre
    lengths = np.einsum("ni,ni->n", centred, centred)
    nearest = np.empty(len(x))
    for part in chunks(len(x), _QUERIES_AT_ONCE):
        block = x[part] - centre
        squares = block @ (-2 * centred.T)
        squares += lengths
        squares += np.einsum("qi,qi->q", block, block)[:, None]
        if distinct:
            squares[squares <= 1e-12 * lengths.max()] = np.inf
        nearest[part] = squares.min(axis=1)
    return np.sqrt(np.maximum(nearest, 0))


class Rows(NamedTuple):
    """Distinct rows that stand for the data.

    Attributes:
        x: Their inputs.
        y: Their targets, or the residuals of a network.
        shares: How often training draws each; these sum to 1.
        copies: Their weights in the table.
        size: The size of the sample, which is infinite for a population.
        noise_variance: Label noise that `y` leaves out.
    """

    x: Floats
    y: Floats
    shares: Floats
    copies: Floats
    size: float
    noise_variance: float

    @classmethod
    def of(cls, data: Data) -> Self:
        """The rows in a canonical order, so that weight 2 gives just what a duplicated row gives."""
        rng = np.random.default_rng(0)
        if not isinstance(data, Table):
            rule = data.rule(min(_NODES_PER_INPUT * data.dim, _MOST_NODES), rng)
            nodes = cls(
                rule.x, rule.target, rule.weights, np.full(len(rule.x), np.inf), math.inf, rule.noise_variance
            )
            return nodes._take(np.flatnonzero(rule.weights > _NEGLIGIBLE_SHARE))
        used = np.flatnonzero(data.weights > _NEGLIGIBLE_SHARE * data.count)
        # Sorting by one random projection finds duplicates, and spreads a systematic sample over the inputs.
        direction = rng.normal(size=data.dim + 1)
        keys = np.einsum("ni,i->n", data.X, direction[1:]) + data.y * direction[0]
        _, first, group = np.unique(keys[used], return_index=True, return_inverse=True)
        copies, rows = np.bincount(group, data.weights[used]).astype(np.float64), used[first]
        return cls(data.X[rows], data.y[rows], copies / data.count, copies, data.count, 0.0)

    def _take(self, rows: NDArray[np.intp]) -> Self:
        return self._replace(
            x=self.x[rows], y=self.y[rows], shares=self.shares[rows], copies=self.copies[rows]
        )

    def thinned(self, most: int) -> Self:
        """A systematic sample of at most `most` rows."""
        if len(self.y) <= most:
            return self
        rows, hits = np.unique(systematic_sample(self.shares, most, 0.5), return_counts=True)
        return self._take(rows)._replace(shares=hits / most)

    def shuffled(self) -> Self:
        """The rows in the order in which training would first draw them."""
        return self._take(np.argsort(np.random.default_rng(0).exponential(size=len(self.y)) / self.shares))

    def probes(self, leverage: float) -> Floats:
        """Stand-ins for new rows.

        A network that interpolates its rows (a high `leverage`) varies little on them, so each probe lies as
        far from a row as that row's nearest neighbour does. For a smoother fit the probes stay close, since
        a step in a random direction would leave the inputs that real rows take.
        """
        rng = np.random.default_rng(0)
        centres, others = self.x[systematic_sample(self.shares, _PROBES, 0.5)], self.thinned(_NEIGHBOURS).x
        reach = _nearest(centres, others, distinct=True)[:, None]
        if not np.isfinite(reach).all():  # All rows have the same inputs.
            return centres + rng.normal(size=centres.shape) / np.sqrt(centres.shape[1])
        spread = rng.permutation(others - others.mean(axis=0))[:_MIXED_ROWS]
        directions = rng.normal(size=(_PROBES, len(spread))) @ spread
        lengths = np.linalg.norm(directions, axis=1, keepdims=True)
        return centres + np.interp(leverage, _SMOOTH_TO_ROUGH, (0, 1)) * reach * directions / np.where(
            lengths > 0, lengths, 1
        )

    def remoteness(self, x: Floats) -> Floats:
        """0 for queries among the rows, rising to 1 at twice the distance of the loneliest rows."""
        outline = self.thinned(_OUTLINE_ROWS).x
        gaps = _nearest(outline, outline, distinct=True)
        lonely = np.quantile(gaps, 0.95) if np.isfinite(gaps).all() else 0
        return np.clip(_nearest(x, outline) / (lonely + 1e-100) - 1, 0, 1)
