"""Stand-ins for new rows, where the theory is held against real networks; and how remote a query is."""

import numpy as np

from widelimit.fluctuation.tangent.sites import distinct_rows, thin
from widelimit.numerics.resampling import systematic_sample
from widelimit.problem.data import Data, Table
from widelimit.runtime.arrays import Floats, chunks

_FEWEST_PROBES = 128
_NEIGHBOURS, _CANDIDATE_ROWS, _OUTLINE_ROWS = 5, 2048, 256
_QUERIES_AT_ONCE = 1024


def _squared_distances(x: Floats, others: Floats, *, distinct: bool = False) -> Floats:
    """Of shape (x, others), in standardised columns. With `distinct`, equal rows are infinitely far apart."""
    centre, scale = others.mean(axis=0), others.std(axis=0)
    # A column that is constant in the table has no scale, so it gets the others' usual one.
    scale = np.where(scale > 1e-9 * np.abs(centre), scale, np.median(scale) or 1)
    left, right = (x - centre) / scale, (others - centre) / scale
    lengths = np.einsum("ni,ni->n", right, right)
    squares = left @ (-2 * right.T)
    squares += lengths
    squares += np.einsum("qi,qi->q", left, left)[:, None]
    if distinct:
        squares[squares <= 1e-12 * lengths.max()] = np.inf
    return squares


def probe_rows(data: Data, count: int, given: Floats | None = None) -> Floats:
    """At most `count` of the user's unlabelled rows, or else as many made ones, which also fill up a few.

    A made row takes each column from a row or from one of its neighbours. So it is about as far from the
    table as a new row is, and every column keeps to the values that it really takes.
    """
    rng = np.random.default_rng(0)
    table, rows, shares = distinct_rows(data)
    if isinstance(data, Table):  # A class's weight does not make its new rows commoner.
        shares = np.minimum(shares, np.median(shares))
    centres = table.X[rows[systematic_sample(shares, count, 0.5)]]
    others = table.X[rows[thin(shares, _CANDIDATE_ROWS)[0]]]
    squares = _squared_distances(centres, others, distinct=True)
    if np.isinf(squares).all():
        made = centres + rng.normal(size=centres.shape) / np.sqrt(data.dim)
    else:
        neighbours = min(_NEIGHBOURS, len(others) - 1)
        near = np.argpartition(squares, neighbours - 1, axis=1)[
            np.arange(count), rng.integers(neighbours, size=count)
        ]
        made = np.where(rng.random(centres.shape) < 0.5, centres, others[near])
        unmixed = (made == centres).all(axis=1) | (made == others[near]).all(axis=1)
        made[unmixed] = (centres + others[near])[unmixed] / 2
    if given is None:
        return made
    return np.vstack(
        [rng.permutation(given)[:count], rng.permutation(made)[: max(_FEWEST_PROBES - len(given), 0)]]
    )


def remoteness(data: Data, x: Floats) -> Floats:
    """0 for queries among the rows, rising to 1 at twice the distance of the loneliest rows."""
    table, rows, shares = distinct_rows(data)
    outline = table.X[rows[thin(shares, _OUTLINE_ROWS)[0]]]
    gaps = _squared_distances(outline, outline, distinct=True).min(axis=1)
    lonely = np.quantile(gaps, 0.95) if np.isfinite(gaps).all() else 0
    squares = [_squared_distances(x[part], outline).min(axis=1) for part in chunks(len(x), _QUERIES_AT_ONCE)]
    return np.clip(np.sqrt(np.maximum(np.concatenate(squares), 0) / (lonely + 1e-200)) - 1, 0, 1)
