"""The tangent kernel of a trained layer, and its curvature, in float32 and in chunks of one shape."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import cholesky

from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats, bucket, chunks, pad
from widelimit.runtime.compilation import kernel, precision

CHUNK = 256
# Added to the diagonal of a Gram matrix, relative to it, to outweigh the rounding of a float32 product.
_JITTER = 1e-5


def _block(x: Floats, rows: int = CHUNK) -> Floats:
    return pad(x.astype(np.float32), rows, repeat=True)


@kernel("neuron")
def _hessian(neuron: AnyNeuron, x: Array, theta: Array, coefficients: Array) -> Array:
    return neuron.at(x, theta).hessian(coefficients)


def hessians(neuron: AnyNeuron, theta: Floats, x: Floats, coefficients: Floats) -> Floats:
    """Σ over rows of coefficient·∇²σ, of shape (neurons, parameters, parameters)."""
    with precision(np.float32):
        total = sum(
            np.asarray(_hessian(neuron, _block(x[part]), theta, pad(np.float32(coefficients[part]), CHUNK)))
            for part in chunks(len(x), CHUNK)
        )
    return np.moveaxis(total, -1, 0)


@kernel("neuron")
def _directions(neuron: AnyNeuron, landmarks: Array, theta: Array, mobility: Array) -> Array:
    moved = jnp.einsum("jpq,mqj->pjm", mobility, neuron.at(landmarks, theta).jacobian())
    return moved.reshape(-1, len(landmarks)) / theta.shape[1]


@kernel("neuron")
def _along(neuron: AnyNeuron, x: Array, theta: Array, directions: Array) -> tuple[Array, Array]:
    features = neuron.at(x, theta)
    return features.jacobian().reshape(len(x), -1) @ directions, features.values()


@kernel("neuron")
def _plain(neuron: AnyNeuron, x: Array, theta: Array, landmarks: Array) -> tuple[Array, Array]:
    features = neuron.at(x, theta)
    return features.kernel(neuron.at(landmarks, theta)), features.values()


@dataclass(frozen=True, eq=False)
class LandmarkKernel:
    """meanⱼ ∇σ(x, θⱼ)ᵀ Rⱼ ∇σ(z, θⱼ), between any rows x and fixed landmarks z.

    Attributes:
        neuron: What σ is.
        theta: The weights, (parameters, neurons).
        landmarks: The rows z.
        mobility: The matrices Rⱼ, (neurons, parameters, parameters), or one number for all of them.
    """

    neuron: AnyNeuron
    theta: Floats
    landmarks: Floats
    mobility: Floats

    @cached_property
    def _against(self) -> Array:
        landmarks = _block(self.landmarks, bucket(len(self.landmarks), 128))
        if self.mobility.ndim == 0:
            return jnp.asarray(landmarks)
        return _directions(self.neuron, landmarks, self.theta, self.mobility)

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """The kernel (rows, landmarks), and the neurons' values (rows, neurons)."""
        columns = np.empty((len(x), len(self.landmarks)), np.float32)
        values = np.empty((len(x), self.theta.shape[1]), np.float32)
        evaluate = _along if self.mobility.ndim else _plain
        with precision(np.float32):
            for part in chunks(len(x), CHUNK):
                blocks = evaluate(self.neuron, _block(x[part]), self.theta, self._against)
                for result, block in zip((columns, values), blocks, strict=True):
                    result[part] = np.asarray(block)[: part.stop - part.start, : result.shape[1]]
        return (columns if self.mobility.ndim else columns * self.mobility), values


def gram_factor(gram: Floats, ridge: float = 0.0) -> Floats:
    """The lower Cholesky factor, in float32, of a Gram matrix that was computed in float32, plus `ridge`."""
    padded = gram.astype(np.float64)
    diagonal = np.einsum("ii->i", padded)
    diagonal += ridge + _JITTER * np.maximum(diagonal, 0.1 * diagonal.mean()) + 1e-30
    return cholesky(padded, lower=True, overwrite_a=True, check_finite=False).astype(np.float32)
