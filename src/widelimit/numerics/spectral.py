"""Linear gradient flow in the eigenbasis of its kernel."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from widelimit.runtime.arrays import Floats


def relaxation(rates: ArrayLike, time: ArrayLike) -> Floats:
    """∫ exp(−rate·s) ds over [0, time], which is (1 − exp(−rate·time))/rate, also at rate 0."""
    return np.asarray(time) * exprel(-np.asarray(rates) * np.asarray(time))


def leading_modes(matrix: Floats, cutoff: float | None = None) -> tuple[Floats, Floats]:
    """The eigenvalues of a positive semidefinite matrix, largest first, and its eigenvectors as columns.

    Modes at or below `cutoff` times the largest eigenvalue are dropped. The default is the matrix's size
    times the rounding unit of its type, below which an eigenvalue cannot be told from zero.
    """
    values, vectors = np.linalg.eigh(matrix)
    if cutoff is None:
        cutoff = len(matrix) * float(np.finfo(matrix.dtype).eps)
    kept = np.flatnonzero(values > cutoff * values.max(initial=0))[::-1]
    return values[kept], vectors[:, kept]
