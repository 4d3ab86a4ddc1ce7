"""Losses ℓ(f, y) of outputs `f`, which are (rows,) or (rows, outputs). They take NumPy or JAX arrays."""

from dataclasses import dataclass
from typing import TypeVar

from jax import Array

from widelimit.runtime.arrays import Floats

Values = TypeVar("Values", Floats, Array)


@dataclass(frozen=True)
class Squared:
    """ℓ = curvature·|y − f|²/2. PyTorch's `mse_loss` has a curvature of 2/outputs."""

    curvature: float = 1.0

    def value(self, f: Values, y: Values) -> Values:
        """ℓ of each row."""
        return self.curvature / 2 * ((y - f) ** 2).reshape(len(f), -1).sum(axis=1)

    def residual(self, f: Values, y: Values) -> Values:
        """−∂ℓ/∂f, shaped as `f`."""
        return self.curvature * (y - f)

    def curvature_root(self, f: Values) -> Values:
        """The R with R·Rᵀ = ∂²ℓ/∂f²: (rows,) for one output, and else (rows, outputs, outputs)."""
        xp = f.__array_namespace__()
        root = xp.full_like(f, self.curvature**0.5)
        return root if f.ndim == 1 else root[:, :, None] * xp.eye(f.shape[1], dtype=f.dtype)

    def centred(self, f: Values, axis: int) -> Values:
        """The part of `f` that the loss sees, where its outputs lie along `axis` if it has one."""
        return f


@dataclass(frozen=True)
class CrossEntropy:
    """ℓ = −log p(y), for class numbers `y` of shape (rows,). One output is the logit of class 1."""

    def log_probabilities(self, f: Values) -> Values:
        """Of shape (rows, classes)."""
        xp = f.__array_namespace__()
        if f.ndim == 1:
            return -xp.logaddexp(0, xp.stack([f, -f], axis=1))
        shifted = f - f.max(axis=1, keepdims=True)
        return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))

    def value(self, f: Values, y: Values) -> Values:
        """ℓ of each row."""
        xp, logarithms = f.__array_namespace__(), self.log_probabilities(f)
        return -xp.where(y[:, None] == xp.arange(logarithms.shape[1]), logarithms, 0).sum(axis=1)

    def residual(self, f: Values, y: Values) -> Values:
        """−∂ℓ/∂f, shaped as `f`."""
        xp = f.__array_namespace__()
        if f.ndim == 1:
            return y - xp.exp(-xp.logaddexp(0, -f))
        return (y[:, None] == xp.arange(f.shape[1])) - xp.exp(self.log_probabilities(f))

    def curvature_root(self, f: Values) -> Values:
        """The R with R·Rᵀ = ∂²ℓ/∂f²: (rows,) for one logit, and else (rows, classes, classes)."""
        xp = f.__array_namespace__()
        roots = xp.exp(self.log_probabilities(f) / 2)
        if f.ndim == 1:
            return roots[:, 0] * roots[:, 1]
        return (xp.eye(f.shape[1], dtype=f.dtype) - roots[:, :, None] ** 2) * roots[:, None, :]

    def centred(self, f: Values, axis: int) -> Values:
        """The part of `f` that the loss sees, where its classes lie along `axis` if it has one."""
        return f - f.mean(axis=axis, keepdims=True) if f.ndim > axis else f


Loss = Squared | CrossEntropy
