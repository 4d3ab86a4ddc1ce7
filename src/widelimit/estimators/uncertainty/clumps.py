"""Finding near copies: tight clumps of rows, with clear gaps between them."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from widelimit.estimators.uncertainty.rows import Rows
from widelimit.runtime.arrays import Floats, Indices, evenly

_RADII = 3.0 ** np.arange(-7, 0)  # In standard deviations of the inputs.
_DIMENSIONS, _PROBES, _LARGEST = 6, 128, 16


def near_copies(rows: Rows) -> Indices | None:
    """Labels of the sets of rows whose inputs and targets are nearly equal, as repeated measurements' are."""
    if (labels := clumps(rows.x, rows.source)) is None:
        return None
    y, sizes = rows.y.astype(np.float64), np.bincount(labels)
    within = np.sum((y - (np.bincount(labels, y) / sizes)[labels]) ** 2) / (len(y) - len(sizes))
    return labels if within < 0.05 * y.var() else None


def clumps(x: Floats, source: Indices) -> Indices | None:
    """Labels of small clumps of rows, if there are far more of them than chance would make."""
    rng, inputs = np.random.default_rng(0), x.shape[1]
    projection = (
        rng.normal(size=(inputs, _DIMENSIONS)) if inputs > _DIMENSIONS else np.eye(inputs) * inputs**0.5
    )
    projection /= np.sqrt(inputs * projection.shape[1])

    def neighbours(x: Floats) -> Floats:
        """The mean number of other rows within each radius. Equal rows go into the tree once."""
        points, counts = np.unique(x @ projection, axis=0, return_counts=True)
        probes = KDTree(x[evenly(len(x), _PROBES)] @ projection)
        return probes.count_neighbors(KDTree(points), _RADII, weights=(None, counts * 1.0)) / probes.n - 1

    found = neighbours(x)
    # At the edge of a clump, three times the radius takes in few more rows.
    edges = np.flatnonzero((found[:-1] > 0.1) & (found[1:] < 1.1 * found[:-1]) & (found[:-1] < _LARGEST))
    if not len(edges) or len(x) < 24:
        return None
    # Columns with few values give equal rows by chance, and will give new rows that equal the old ones.
    orders = np.argsort(rng.random((len(x), source.max() + 1)), axis=0)
    edges = edges[found[edges] > 5 * neighbours(np.take_along_axis(x, orders[:, source], axis=0))[edges]]
    if not len(edges):
        return None
    points = x @ projection
    near = KDTree(points).query(points, k=8, distance_upper_bound=1.7 * _RADII[edges[-1]])[1]
    rows, places = np.nonzero(near < len(x))
    graph = coo_array((np.ones(len(rows)), (rows, near[rows, places])), shape=(len(x),) * 2)
    labels = connected_components(graph, directed=False)[1].astype(np.intp)
    return labels if labels.max() >= 8 else None
