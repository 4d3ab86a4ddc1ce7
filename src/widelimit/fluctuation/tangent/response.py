"""How a trained network answers a push on its outputs: the slow part of the law, and the data's part.

With features ψ such that G(q, x) = ψ(q)·ψ(x) is the smoother (I + K_R)⁻¹ K_R, one neuron's contribution
to a prediction, net of what the others cancel, is fⱼ(q) = σ(q, θⱼ) − E[G(q, x) σ(x, θⱼ)].
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.blas import strmm
from scipy.linalg.lapack import strtri

from widelimit.fluctuation.tangent.kernels import LandmarkKernel, gram_factor, hessians
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import SGD
from widelimit.runtime.arrays import Floats, chunks

# A neuron with no curvature moves as if pushed for this many training times; docs/methods.md says why.
_PATIENCE = 5.0
# Past this many parameters a neuron, the curvature costs more than training does, and is left out.
_MOST_CURVED_PARAMETERS = 64
_MOST_LEVERAGE = 0.99
_ROWS_AT_ONCE = 4096


def mobility(neuron: AnyNeuron, theta: Floats, x: Floats, forces: Floats, training: SGD) -> Floats:
    """How far each neuron yields to a steady push: Rⱼ = (|decay·I − Σ force·∇²σ| + I/(5T))⁻¹."""
    free = _PATIENCE * training.duration
    if len(theta) > _MOST_CURVED_PARAMETERS:
        return np.array(free / (1 + free * training.weight_decay), np.float32)
    values, vectors = np.linalg.eigh(hessians(neuron, theta, x, forces))
    yields = free / (1 + free * np.abs(training.weight_decay - values))
    return (vectors * yields[:, None]) @ vectors.mT


def _inverse(factor: Floats) -> Floats:
    return strtri(factor, lower=True)[0]


def _transform(rows: Floats, lower: Floats) -> Floats:
    """`rows @ lower.T` for a lower triangular matrix, at half the cost of a full product."""
    return strmm(1.0, lower, rows.T, lower=True).T


def _damping(features: Floats, shares: Floats) -> Floats:
    """The lower triangular D with DᵀD = (I + E[φφᵀ])⁻¹."""
    weighted = features * np.sqrt(shares, dtype=np.float32)[:, None]
    return _inverse(gram_factor(weighted.T @ weighted, ridge=1.0))


@dataclass(frozen=True, eq=False)
class Response:
    """The smoother G at low rank, and what is needed of the rows to turn it into variances.

    Attributes:
        kernel: K_R against the landmarks.
        whitening: Maps its columns to Nyström features φ, with K_R(x, x') ≈ φ(x)·φ(x').
        damping: Maps φ to ψ.
        cancelled: E[ψ(x) σ(x, θⱼ)], of shape (landmarks, neurons).
        resampling: The covariance of E[ψ(x) r] over resampled tables.
    """

    kernel: LandmarkKernel
    whitening: Floats
    damping: Floats
    cancelled: Floats
    resampling: Floats

    @classmethod
    def fit(cls, kernel: LandmarkKernel, rows: Rows, landmarks: Floats, residuals: Floats) -> Self:
        """Factorise once for all queries. `landmarks` says which of the `rows` the kernel's are."""
        columns, values = kernel(rows.x)
        whitening = _inverse(gram_factor(columns[landmarks]))
        features = _transform(columns, whitening)
        damping = _damping(features, rows.shares)
        features = _transform(features, damping)
        shares = rows.shares.astype(np.float32)
        cancelled = features.T @ (values * shares[:, None])

        # A bootstrap sample leaves a row out altogether, so what counts is the residual it would have then.
        leverages = np.einsum("nm,nm->n", features, features) * np.minimum(rows.copies, 1) / rows.count
        left_out = residuals / (1 - np.minimum(leverages, _MOST_LEVERAGE))
        pulls = features * left_out.astype(np.float32)[:, None]
        pulls = (pulls - shares @ pulls) * np.sqrt(shares / np.float32(rows.count))[:, None]
        return cls(kernel, whitening, damping, cancelled, pulls.T @ pulls)

    def at(self, x: Floats) -> tuple[Floats, Floats]:
        """The centred contributions fⱼ, (queries, neurons), and the features ψ, (queries, landmarks)."""
        columns, values = self.kernel(x)
        features = _transform(_transform(columns, self.whitening), self.damping)
        contributions = values - features @ self.cancelled
        return contributions - contributions.mean(axis=1, keepdims=True), features

    def _features(self, x: Floats) -> Floats:
        parts = chunks(len(x), _ROWS_AT_ONCE)
        return np.concatenate([_transform(self.kernel(x[part])[0], self.whitening) for part in parts])

    def influence(self, x: Floats, table: Table, residuals: Floats) -> Floats:
        """How the predictions at `x` move when a row of `table` gains one copy, (queries, rows)."""
        features, shares = self._features(table.X), table.weights / table.count
        damping = _damping(features, shares)  # Afresh, since `fit` may have seen only a sample of the rows.
        pulls = _transform(features, damping) * residuals.astype(np.float32)[:, None]
        pulls -= shares.astype(np.float32) @ pulls
        return _transform(self._features(x), damping) @ (pulls.T / np.float32(table.count))
