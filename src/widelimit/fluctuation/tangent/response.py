"""How a trained network answers a push on its outputs: the slow part of the law, and the data's part.

Both come from the smoother G = K_R (I + K_R)⁻¹. One neuron's contribution to a prediction, net of what the
others cancel, is fⱼ(q) = σ(q, θⱼ) − E[G(q, x) σ(x, θⱼ)], and one row's is G(q, x) times its residual.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.blas import strmm
from scipy.linalg.lapack import slauum, strtri

from widelimit.fluctuation.tangent.kernels import LandmarkKernel, gram_factor, hessians, values
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import SGD
from widelimit.runtime.arrays import Floats, chunks

# A neuron with no curvature moves as if pushed for this many training times; docs/methods.md says why.
_PATIENCE = 5.0
# Past this many parameters a neuron, the curvature costs more than training does, and is left out.
_MOST_CURVED_PARAMETERS = 64
# Nearer to 1, a leverage magnifies rounding; or, in a single row's influence, the jitter of its residual.
_MOST_LEVERAGE, _MOST_INFLUENCE_LEVERAGE = 0.999, 0.9
# The smoother cancels a network's own neurons too well and those of other runs too badly. This share of
# the sum of the two variances fits real ensembles; docs/methods.md has the measurements.
_SHARE_OF_SUM = 0.42
_ROWS_AT_ONCE = 4096


def mobility(neuron: AnyNeuron, theta: Floats, x: Floats, forces: Floats, training: SGD) -> Floats:
    """How far each neuron yields to a steady push: Rⱼ = (|decay·I − Σ force·∇²σ| + I/(5T))⁻¹."""
    free = _PATIENCE * training.duration
    if len(theta) > _MOST_CURVED_PARAMETERS:
        return np.array(free / (1 + free * training.weight_decay), np.float32)
    bends, vectors = np.linalg.eigh(hessians(neuron, theta, x, forces))
    yields = free / (1 + free * np.abs(training.weight_decay - bends))
    return (vectors * yields[:, None]) @ vectors.mT


def _inverse_factor(gram: Floats, ridge: float = 0.0) -> Floats:
    """The lower triangular D with DᵀD = (gram + ridge·I)⁻¹."""
    return strtri(gram_factor(gram, ridge), lower=True, overwrite_c=True)[0]


def _times(lower: Floats, matrix: Floats, *, transposed: bool = False) -> Floats:
    """`lower @ matrix` or `lower.T @ matrix`, at half the cost of a full product."""
    return strmm(1.0, lower, matrix, lower=True, trans_a=transposed)


def _damping(features: Floats, shares: Floats) -> Floats:
    """The D that turns features φ of K_R, (landmarks, rows), into features ψ = Dφ of G."""
    weighted = features * np.sqrt(shares, dtype=np.float32)
    return _inverse_factor(weighted @ weighted.T, ridge=1.0)


def _leverages(features: Floats, copies: Floats, count: float) -> Floats:
    """The share of each row's fit that one copy of its own target gives, from ψ (landmarks, rows)."""
    return np.einsum("mn,mn->n", features, features) * np.minimum(copies, 1) / count


def _contributions(net: Floats, networks: int, width: int) -> Floats:
    """Centre and scale the fⱼ (rows, networks × neurons), so that their squares sum to a variance."""
    grouped = net.reshape(len(net), networks, -1)
    others, neurons = networks - 1, grouped.shape[2]
    weights = _SHARE_OF_SUM / np.array([1] + [others] * others) if others else np.ones(1)
    scales = np.sqrt(weights / (width * max(neurons - 1, 1)), dtype=np.float32)[:, None]
    return (grouped - grouped.mean(axis=2, keepdims=True)) * scales


def _left_out(rows: Rows, leverages: Floats, net: Floats, networks: int, width: int) -> Floats:
    """The residual of each row if a bootstrap sample had left it out and the network were retrained."""
    contributions = _contributions(net, networks, width)
    # A network that interpolates has no residual left, but the smoother's own misfit of it still tells.
    misfit = net[:, : contributions.shape[2]].mean(axis=1)
    residuals = np.where(np.abs(misfit) > np.abs(rows.y), misfit, rows.y)
    squares = residuals**2 + np.einsum("nkj,nkj->n", contributions, contributions)
    # To such a fit a second copy of a row is no news, and mere presence has 1/(e − 1) of a count's variance.
    squares *= 1 - (1 - 1 / (np.e - 1)) * np.minimum(leverages, 1) ** 3
    sizes = np.sqrt(squares) / (1 - np.minimum(leverages, _MOST_LEVERAGE))
    return np.copysign(sizes, residuals).astype(np.float32)


def _resampled(effects: Floats, rows: Rows) -> Floats:
    """A factor of the covariance of the mean of `effects` (..., rows) over samples of the rows; in place."""
    effects -= (effects @ rows.shares.astype(np.float32))[:, None]
    effects *= np.sqrt(rows.shares / rows.size).astype(np.float32)
    return effects


@dataclass(frozen=True, eq=False)
class Response:
    """What turns the kernel's columns at a query into the neurons' and the rows' effects on it.

    Attributes:
        kernel: K_R against the landmarks.
        layers: The kernel's own neurons, then those of other runs; (networks, parameters, neurons).
        cancelled: Maps the columns to E[G(q, x) σ(x, θⱼ)]; (landmarks, networks × neurons).
        resampling: Maps them to numbers whose squares sum to the data's variance; (landmarks, landmarks).
        leverage: The mean share of a row's fit that comes from its own target.
        fullness: The share of the rank that the fit uses up; near 1, the rank is too low. 0 if exact.
    """

    kernel: LandmarkKernel
    layers: Floats
    cancelled: Floats
    resampling: Floats
    leverage: Floats
    fullness: Floats

    @classmethod
    def exact(cls, kernel: LandmarkKernel, layers: Floats, rows: Rows, width: int) -> Self:
        """The response when the landmarks are all the `rows`, whose `y` holds the residuals."""
        gram, activity = kernel(rows.x, lower=True), values(kernel.neuron, layers, rows.x)
        roots = np.sqrt(rows.shares, dtype=np.float32)[:, None]
        gram *= roots
        gram *= roots.T
        factor = _inverse_factor(gram, ridge=1.0)
        solved = _times(factor, _times(factor, roots * activity), transposed=True)
        inverse = slauum(factor, lower=True, overwrite_c=True)[0]
        own = np.diagonal(inverse).copy()
        inverse = inverse + inverse.T
        np.fill_diagonal(inverse, own)

        leverages = (1 - own) / np.maximum(rows.copies, 1)
        inverse *= roots
        inverse *= _left_out(rows, leverages, solved / roots, len(layers), width) / roots.T
        return cls(
            kernel,
            layers,
            roots * solved,
            _resampled(inverse, rows),
            np.array(rows.shares @ leverages),
            np.zeros(()),
        )

    @classmethod
    def low_rank(cls, kernel: LandmarkKernel, layers: Floats, rows: Rows, width: int) -> Self:
        """The Nyström response when the landmarks are the first of the `rows`, in a random order."""
        columns, activity = kernel(rows.x), values(kernel.neuron, layers, rows.x)
        rank, shares = columns.shape[1], rows.shares.astype(np.float32)
        whitening = _inverse_factor(columns[:rank])
        features = _times(whitening, columns.T)
        damping = _damping(features, shares)
        features = _times(damping, features)
        cancelled = features @ (activity * shares[:, None])

        leverages = _leverages(features, rows.copies, rows.size)
        fullness = np.clip(1 - np.vdot(damping, damping) / rank, 0, 1)
        # The fuller the rank, the more of what is left of the neurons a higher rank would have cancelled.
        net = (activity - features.T @ cancelled) * np.sqrt(1 - fullness)
        residuals = _left_out(rows, leverages, net, len(layers), width)
        effects = _resampled(features * residuals, rows)
        covariance = effects @ effects.T
        # The modes that the landmarks miss have eigenvalues μ that sum to about the last Cholesky pivots.
        # Each adds (μ/(1 + μ))² ≤ min(μ/4, 1) times residual²/count, and there are at most `count` of them.
        missed = np.mean(np.diagonal(whitening)[3 * rank // 4 :].astype(np.float64) ** -2) / rows.size
        found = np.trace(covariance) - np.vdot(covariance, damping @ damping.T)  # E[ψψᵀ] is I − DDᵀ.
        if found > 0:
            covariance *= 1 + missed / (4 + missed) * (shares @ residuals**2) / found

        def from_columns(matrix: Floats) -> Floats:
            return _times(whitening, _times(damping, matrix, transposed=True), transposed=True)

        resampling = from_columns(gram_factor(covariance))
        leverage = 1 - (1 - shares @ leverages) / (1 + missed)
        return cls(
            kernel, layers, from_columns(cancelled), resampling, np.array(leverage), np.array(fullness)
        )

    @property
    def loosening(self) -> float:
        """The share by which the neurons' spread grows on a bootstrap sample, with its fewer distinct rows.

        Empirical. It vanishes when rows are plentiful, and when the fit interpolates them anyway.
        """
        return float(np.maximum(2 * self.leverage * (1 - self.leverage), 0))

    def at(self, x: Floats, width: int) -> tuple[Floats, Floats]:
        """The scaled contributions, (queries, networks, neurons), and the kernel's columns."""
        columns = self.kernel(x)
        net = values(self.kernel.neuron, self.layers, x) - columns @ self.cancelled
        return _contributions(net, len(self.layers), width), columns

    def influence(self, x: Floats, table: Table, residuals: Floats) -> Floats:
        """What one copy of each row of `table` adds to the predictions at `x`, (queries, rows)."""
        whitening = _inverse_factor(self.kernel(self.kernel.landmarks, lower=True))

        def whitened(rows: Floats) -> Floats:
            parts = chunks(len(rows), _ROWS_AT_ONCE)
            return np.hstack([_times(whitening, self.kernel(rows[part]).T) for part in parts])

        features, shares = whitened(table.X), table.weights / table.count
        damping = _damping(features, shares)  # Afresh, since the fit may have seen only some of the rows.
        effects = _times(damping, features)
        leverages = np.minimum(_leverages(effects, table.weights, table.count), _MOST_INFLUENCE_LEVERAGE)
        effects *= (residuals / (1 - leverages) / table.count).astype(np.float32)
        effects -= (effects @ shares.astype(np.float32))[:, None]
        return _times(damping, whitened(x)).T @ effects
