"""A kernel's features by Nyström's method, and the smoothers and modes that they give, in float32."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg.blas import ssyrk, strmm
from scipy.linalg.lapack import spotrf, strtri

from widelimit.numerics.spectral import leading_modes
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

# Added to the diagonal of a Gram matrix, relative to it, to outweigh the rounding of a float32 product.
_NUGGETS = (1e-5, 1e-4, 1e-3, 1e-2)


def gram_factor(gram: Floats, ridge: float = 0.0) -> Floats:
    """The lower Cholesky factor of a float32 Gram matrix plus `ridge`·I. Reads the lower triangle."""
    diagonal = np.diagonal(gram)
    for nugget in _NUGGETS:
        padded = np.array(gram, order="F")
        np.fill_diagonal(
            padded, diagonal + ridge + nugget * np.maximum(diagonal, diagonal.mean() / 10) + 1e-30
        )
        factor, failed = spotrf(padded, lower=True, overwrite_a=True)
        if not failed and np.isfinite(np.diagonal(factor)).all():
            return factor
    raise UnresolvedError(
        "The neurons' derivatives are not finite on the training rows; "
        "scale the inputs to about unit variance, and use a neuron that is smooth there."
    )


def _inverse(factor: Floats) -> Floats:
    return strtri(factor, lower=True)[0]


def _times(lower: Floats, matrix: Floats, *, transposed: bool = False) -> Floats:
    """`lower @ matrix` or `lower.T @ matrix`, at half the cost of a full product."""
    if matrix.flags.f_contiguous:
        return strmm(1.0, lower, matrix, lower=True, trans_a=transposed)
    return strmm(1.0, lower, matrix.T, side=True, lower=True, trans_a=not transposed).T


class Modes(NamedTuple):
    """The kernel's eigenfunctions ψ under the sites' weights, with K(x, x') = Σ ψₐ(x) ψₐ(x').

    Attributes:
        basis: Maps the kernel's columns at any site to the modes there; (landmarks, modes).
        rates: The eigenvalues Σ weight·ψₐ², largest first.
        values: The modes at the sites, (sites, modes).
    """

    basis: Floats
    rates: Floats
    values: Floats


class NystromFeatures(NamedTuple):
    """Functions φ with K(x, x') = φ(x)·φ(x'), wherever x or x' is a landmark.

    Attributes:
        whitening: Maps the kernel's columns to them.
        values: At the sites, (features, sites).
        moments: The lower triangle of Σ weight·φφᵀ.
    """

    whitening: Floats
    values: Floats
    moments: Floats

    @classmethod
    def of(cls, columns: Floats, weights: Floats, gram: Floats | None = None) -> Self:
        """From the `columns` at the sites, and the landmarks' `gram`; by default they are the first sites."""
        rank = columns.shape[1]
        factor = gram_factor(columns[:rank] if gram is None else gram)
        whitening = _inverse(factor)
        values = (
            np.vstack([factor, _times(whitening, columns[rank:].T).T]).T
            if gram is None
            else _times(whitening, columns.T)
        )
        moments = ssyrk(1.0, values * np.sqrt(weights).astype(np.float32), lower=True)
        return cls(whitening, values, moments)

    def at(self, columns: Floats) -> Floats:
        """The features (features, sites) where the kernel has these `columns`."""
        return _times(self.whitening, columns.T)

    def modes(self) -> Modes:
        """Their combinations that training moves independently."""
        rates, vectors = leading_modes(self.moments, 1e-8)
        return Modes(self.whitening.T @ vectors, rates.astype(np.float64), self.values.T @ vectors)

    def smoother(self, ridge: float) -> "Smoother":
        """G = K (K + ridge)⁻¹."""
        return Smoother(self.whitening, _inverse(gram_factor(self.moments, ridge)), ridge)


class Smoother(NamedTuple):
    """G(q, site) = weight·ψ(q)·ψ(site), where ψ = damping·φ."""

    whitening: Floats
    damping: Floats
    ridge: float

    def damped(self, features: Floats) -> Floats:
        """ψ from φ, both (features, ...)."""
        return _times(self.damping, features)

    def from_columns(self, coefficients: Floats) -> Floats:
        """The matrix that maps the kernel's columns at a query q to ψ(q)·`coefficients`."""
        return _times(self.whitening, _times(self.damping, coefficients, transposed=True), transposed=True)

    @property
    def fullness(self) -> float:
        """The share of the features that the fit uses up."""
        return float(
            np.clip(
                1 - self.ridge * np.einsum("ab,ab->", self.damping, self.damping) / len(self.damping), 0, 1
            )
        )
