"""Which rows the linear algebra sees, and where it is checked against real runs."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from widelimit.problem.data import Data, Table
from widelimit.runtime.arrays import Floats

_NODES_PER_INPUT, _MOST_NODES = 256, 4096
_PROBES = 256
_NEIGHBOURS = 1024


class Rows(NamedTuple):
    """Distinct rows that stand for the data.

    Attributes:
        x: Their inputs.
        y: Their targets.
        shares: How often training draws each; these sum to 1.
        copies: Their weights in the table.
        count: The size of the sample, which is infinite for a population.
        noise_variance: Label noise that `y` leaves out.
    """

    x: Floats
    y: Floats
    shares: Floats
    copies: Floats
    count: float
    noise_variance: float

    @classmethod
    def of(cls, data: Data) -> Self:
        """The rows in a canonical order, so that weight 2 gives just what a duplicated row gives."""
        rng = np.random.default_rng(0)
        if not isinstance(data, Table):
            rule = data.rule(min(_NODES_PER_INPUT * data.dim, _MOST_NODES), rng)
            copies = np.ones(len(rule.x))
            return cls(rule.x, rule.target, rule.weights, copies, math.inf, rule.noise_variance)
        used = np.flatnonzero(data.weights)
        # Sorting by one random projection finds duplicates, and spreads a systematic sample over the inputs.
        direction = rng.normal(size=data.dim + 1)
        keys = np.einsum("ni,i->n", data.X, direction[1:]) + data.y * direction[0]
        _, first, group = np.unique(keys[used], return_index=True, return_inverse=True)
        copies, rows = np.bincount(group, data.weights[used]), used[first]
        return cls(data.X[rows], data.y[rows], copies / data.count, copies, data.count, 0.0)

    def thinned(self, most: int) -> Self:
        """A systematic sample of at most `most` rows."""
        if len(self.y) <= most:
            return self
        rows, hits = np.unique(self._systematic(most), return_counts=True)
        return self._replace(x=self.x[rows], y=self.y[rows], shares=hits / most, copies=self.copies[rows])

    def _systematic(self, count: int) -> NDArray[np.intp]:
        return np.searchsorted(np.cumsum(self.shares), (np.arange(count) + 0.5) / count)

    def landmarks(self, rank: int) -> NDArray[np.intp]:
        """The indices of `rank` rows, or of all, drawn by share without replacement."""
        arrivals = np.random.default_rng(0).exponential(size=len(self.y)) / self.shares
        return np.argsort(arrivals)[:rank]

    def probes(self) -> Floats:
        """Stand-ins for new rows: each as far from a training row as that is from its nearest neighbour."""
        rng = np.random.default_rng(0)
        centres = self.x[self._systematic(_PROBES)]
        others = self.thinned(_NEIGHBOURS).x
        distances = cdist(centres, others)
        reach = np.where(distances > 0, distances, np.inf).min(axis=1, keepdims=True)
        if not np.isfinite(reach).all():  # All rows have the same inputs.
            return centres + rng.normal(size=centres.shape) / np.sqrt(centres.shape[1])
        mixtures = rng.normal(size=(_PROBES, len(others))) @ (others - others.mean(axis=0))
        return centres + reach * mixtures / np.linalg.norm(mixtures, axis=1, keepdims=True)
