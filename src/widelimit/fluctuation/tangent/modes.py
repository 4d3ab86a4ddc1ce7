"""A kernel's eigenfunctions by Nyström's method, in float32."""

from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import eigh, solve_triangular
from scipy.linalg.lapack import spotrf

from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

# Added to the diagonal of a Gram matrix, relative to it, to outweigh the rounding of a float32 product.
_NUGGETS = (1e-5, 1e-4, 1e-3, 1e-2)


def gram_factor(gram: Floats) -> Floats:
    """The lower Cholesky factor of a float32 Gram matrix."""
    scales = np.maximum(np.diagonal(gram), np.diagonal(gram).mean() / 10)
    for nugget in _NUGGETS:
        factor, failed = spotrf(gram + np.diag(nugget * scales + 1e-30), lower=True)
        if not failed and np.isfinite(np.diagonal(factor)).all():
            return factor
    raise UnresolvedError(
        "The neurons' derivatives are not finite on the training rows; "
        "scale the inputs to about unit variance, and use a neuron that is smooth there."
    )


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

    @classmethod
    def of(cls, columns: Floats, weights: Floats, gram: Floats | None = None) -> Self:
        """From the `columns` at the sites, and the landmarks' `gram`; by default they are the first sites."""
        factor = gram_factor(columns[: columns.shape[1]] if gram is None else gram)
        features = solve_triangular(factor, columns.T, lower=True, check_finite=False).T
        weighted = features * np.sqrt(weights, dtype=np.float32)[:, None]
        rates, vectors = eigh(-(weighted.T @ weighted), driver="evd", check_finite=False)
        basis = solve_triangular(factor, vectors, trans="T", lower=True, check_finite=False)
        return cls(basis, np.maximum(-rates, 0, dtype=np.float64), features @ vectors)

    def damping(self, ridge: float) -> Floats:
        """The smoother K (K + ridge)⁻¹ is G(q, site) = weight·Σ dₐψₐ(q)·dₐψₐ(site), for these factors d."""
        return ((self.rates + ridge) ** -0.5).astype(np.float32)
