"""Finding replicates and near copies: tight clumps of rows, with clear gaps between them."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import squareform

from widelimit.estimators.uncertainty.novelty import row_hashes
from widelimit.estimators.uncertainty.pilot import Pilot
from widelimit.estimators.uncertainty.subjects import (
    FEWEST_SUBJECTS,
    Subjects,
    chained_pairs,
    in_order_of_rows,
    shared_error,
)
from widelimit.runtime.arrays import Floats, Indices

_MOST_CLUMPED_ROWS = 1000
# Fitted constants; benchmarks/error_bars.py dependent scores a change to them.
_GAP, _WIDEST_CLUMP = 2.5, 0.3


def find_replicates(x: Floats, source: Indices, pilot: Pilot) -> Indices | None:
    """Labels of the sets of rows whose inputs are nearly equal and whose errors go together."""
    slab = _slab(x)
    heights = _merge_heights(slab)
    merges = np.arange(1, len(slab) - FEWEST_SUBJECTS + 1)
    clumps, variances = len(slab) - merges, x[pilot.sample].var(axis=0)
    before, after = heights[merges - 1 - merges // 50], heights[merges + clumps // 25]
    gaps = (after > _GAP * before + 1e-5) & (merges >= max(4, len(slab) / 50)) & (clumps**2 >= len(slab) / 2)
    gaps &= before < _WIDEST_CLUMP * np.sqrt(variances.sum())
    if not gaps.any():
        return None
    # The widest step near the last gap, since exact copies may have made an earlier one.
    near = merges[gaps & (after > after[gaps][-1] / 10)]
    widest = near[np.argmax(heights[near] / (heights[near - 1] + after[gaps][-1] / 100))]
    radius = max(np.sqrt(heights[widest - 1] * heights[widest]), 1e-5)
    # Columns with few values give equal rows by chance, and will give new rows that equal the old ones.
    orders = np.argsort(np.random.default_rng(0).random((len(slab), source.max() + 1)), axis=0)
    shuffled = np.take_along_axis(slab, orders[:, source], axis=0)
    if np.sum(_merge_heights(shuffled) <= radius) > np.sum(heights <= radius) / 4:
        return None
    labels = _clumps(x, radius)
    first, second = chained_pairs(labels)
    loose = np.mean((x[first] - x[second]) ** 2, axis=0) > 0.5 * variances + 1e-12
    return labels if not loose.any() and shared_error(pilot, labels, 2) else None


def find_clumped_subjects(x: Floats, source: Indices, pilot: Pilot) -> Subjects | None:
    """Subjects whose traits are measured afresh each time, so that only some inputs are nearly equal."""
    slab, spreads = _slab(x), x[pilot.sample].std(axis=0) + 1e-12
    squares = _half_squares(slab)
    np.fill_diagonal(squares, np.inf)
    steps = np.median(np.abs(slab - slab[squares.argmin(axis=1)]), axis=0) / spreads
    traits = np.flatnonzero((steps > 0) & (steps < _WIDEST_CLUMP * steps.max()))
    labels = find_replicates(x[:, traits], source[traits], pilot) if len(traits) > 1 else None
    if labels is None or labels.max() > 0.8 * len(x):
        return None
    return Subjects(labels, traits[:0])


def _slab(x: Floats) -> Floats:
    """The rows in a slice through the table, which keeps near copies together as a sample would not."""
    order = np.argsort(x @ np.random.default_rng(0).standard_normal((x.shape[1],), np.float32), kind="stable")
    return x[order[max(len(x) - _MOST_CLUMPED_ROWS, 0) // 2 :][:_MOST_CLUMPED_ROWS]].astype(np.float64)


def _half_squares(points: Floats) -> Floats:
    """Half the squared distance between each two rows."""
    squares = points @ -points.T
    norms = squares.diagonal() / 2
    squares -= norms
    squares -= norms[:, None]
    return squares


def _merge_heights(points: Floats) -> Floats:
    """The rising distances at which single linkage joins the rows."""
    squares = np.maximum(squareform(_half_squares(points), checks=False), 0)
    return np.sqrt(2 * linkage(squares, "single")[:, 2])


def _clumps(x: Floats, radius: float) -> Indices:
    _, first, copies = np.unique(row_hashes(x), return_index=True, return_inverse=True)
    near = KDTree(x[first]).query(x[first], k=8, distance_upper_bound=radius)[1]
    rows, places = np.nonzero(near < len(first))
    graph = coo_array((np.ones(len(rows)), (rows, near[rows, places])), shape=(len(first),) * 2)
    return in_order_of_rows(connected_components(graph, directed=False)[1][copies])
