"""Standing a few rows of a matrix in for all of them."""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widelimit.runtime.arrays import Floats, Indices


def spanning_rows(matrix: Floats, tolerance: float) -> tuple[Indices, Floats]:
    """Rows `chosen` and `mix` such that mix @ matrix[chosen] is within `tolerance` of each row's length."""
    rows = matrix.astype(np.float64)
    gram = rows @ rows.T
    lengths = np.sqrt(np.diag(gram))
    if not lengths.any():
        return np.arange(1), np.zeros((len(rows), 1))
    lengths[lengths == 0] = 1
    factor, pivots, rank, _ = lapack.dpstrf(gram / np.outer(lengths, lengths), tol=tolerance**2, lower=True)
    order, factor = pivots - 1, np.tril(factor[:, :rank])
    mix = np.empty((len(rows), rank))
    mix[order] = solve_triangular(factor[:rank], factor.T, lower=True, trans="T").T
    return order[:rank], mix * lengths[:, None] / lengths[order[:rank]]
