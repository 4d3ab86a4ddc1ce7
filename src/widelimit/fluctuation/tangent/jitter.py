"""The fast part of the law: the noise of the last batches, in the modes of the plain tangent kernel."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from widelimit.fluctuation.tangent.kernels import LandmarkKernel, gram_factor
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.numerics.spectral import leading_modes, relaxation
from widelimit.problem.spec import SGD
from widelimit.runtime.arrays import Floats

_LAG_GROUPS = 64
# A mode at the edge of stability would have unbounded variance, where a real one saturates.
_MOST_CONTRACTION = 1.9
_CUTOFF = 1e-8


def _lags(count: int) -> tuple[Floats, Floats]:
    """The middles and sizes of groups of lags 0, ..., count − 1: single ones at first, then ever wider."""
    edges = np.unique(np.r_[0, np.geomspace(1, max(count, 1), _LAG_GROUPS).round()].clip(0, count))
    return (edges[1:] + edges[:-1] - 1) / 2, np.diff(edges)


def memory(contractions: Floats, steps: int, window: int) -> Floats:
    """Σ over steps of cₐ·c_b, where c is how much of that step's noise a mode keeps in the returned weights.

    Args:
        contractions: Each step multiplies mode a by 1 − contractions[a].
        steps: The number of steps.
        window: How many of the last iterates are averaged.
    """
    window = min(window, steps)
    factors = 1 - np.minimum(contractions, _MOST_CONTRACTION)[:, None]
    rates = -np.log(np.maximum(np.abs(factors), 1e-12))
    # Factors are negative only near the edge of stability, and those modes die before lags are grouped.
    alternates = factors < 0

    def power(count: Floats | int) -> Floats:
        return np.exp(-np.minimum(rates * count, 40)) * np.where(
            alternates, np.cos(np.pi * np.ceil(count)), 1
        )

    def kept(count: Floats | int) -> Floats:
        """Σ factorᵏ over k < count."""
        steady = relaxation(rates, count) / relaxation(rates, 1)
        return np.where(alternates, (1 - power(count)) / (1 + np.abs(factors)), steady)

    (inside, inside_sizes), (before, before_sizes) = _lags(window), _lags(steps - window)
    shares = np.hstack([kept(inside + 1), kept(window) * power(before + 1)]) / max(window, 1)
    shares *= np.sqrt(np.r_[inside_sizes, before_sizes])
    return shares @ shares.T


@dataclass(frozen=True, eq=False)
class Jitter:
    """Frozen features under SGD: independent modes, driven by correlated noise.

    Attributes:
        kernel: The plain tangent kernel against the landmarks.
        basis: Maps its columns to the modes.
        contractions: The share of each mode that one step removes.
        kicks: The covariance between modes of one step's noise.
    """

    kernel: LandmarkKernel
    basis: Floats
    contractions: Floats
    kicks: Floats

    @classmethod
    def fit(cls, kernel: LandmarkKernel, rows: Rows, training: SGD, width: int) -> Self:
        """Diagonalise once for all queries. The landmarks are the first `rows`, whose `y` holds residuals."""
        columns = kernel(rows.x)
        factor = gram_factor(columns[: columns.shape[1]])
        roots = np.sqrt(rows.shares, dtype=np.float32)[:, None]
        weighted = solve_triangular(factor, columns.T, lower=True, check_finite=False).T * roots
        rates, vectors = leading_modes(weighted.T @ weighted, _CUTOFF)
        basis = solve_triangular(factor, vectors, lower=True, trans="T", check_finite=False)

        modes = weighted @ vectors
        pulls = modes * rows.y.astype(np.float32)[:, None]
        pulls -= roots * (roots.T @ pulls)
        batches = pulls.T @ pulls + np.diag(rows.noise_variance * rates)
        # Noise injected into modes that training never damps is in the spread of the neurons already.
        injected = (training.weight_noise * np.expm1(-rates * training.duration)) ** 2 / width
        kicks = training.step_size**2 / training.batch_size * batches + np.diag(injected)
        return cls(
            kernel, basis, training.step_size * (rates.astype(np.float64) + training.weight_decay), kicks
        )

    def at(self, x: Floats) -> Floats:
        """The modes at `x`, of shape (queries, modes)."""
        return self.kernel(x) @ self.basis

    def covariance(self, steps: int, window: int) -> Floats:
        """The covariance between modes after `steps`, if the last `window` iterates are averaged."""
        return (self.kicks * memory(self.contractions, steps, window)).astype(np.float32)
