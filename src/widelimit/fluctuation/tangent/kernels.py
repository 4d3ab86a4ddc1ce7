"""The tangent kernel of a trained layer, and its curvature, in float32 and in tiles of one shape."""

from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg.lapack import spotrf

from widelimit.problem.neurons import AnyNeuron, neuron_values
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import UnresolvedError

TILE = 128
# Added to the diagonal of a Gram matrix, relative to it, to outweigh the rounding of a float32 product.
_JITTERS = (1e-5, 1e-4, 1e-3, 1e-2)


def _tile(x: Floats) -> Floats:
    return pad(x.astype(np.float32), TILE, repeat=True)


def values(neuron: AnyNeuron, layers: Floats, x: Floats) -> Floats:
    """σ of `layers` (networks, parameters, neurons), of shape (rows, networks × neurons)."""
    result = np.empty((len(x), len(layers), layers.shape[2]), np.float32)
    with precision(np.float32):
        for part in chunks(len(x), TILE):
            tile = _tile(x[part])
            for index, theta in enumerate(layers):
                result[part, index] = np.asarray(neuron_values(neuron, tile, theta))[: part.stop - part.start]
    return result.reshape(len(x), -1)


@compiled("neuron")
def _hessian(neuron: AnyNeuron, x: Array, theta: Array, coefficients: Array) -> Array:
    return neuron.at(x, theta).hessian(coefficients)


def hessians(neuron: AnyNeuron, theta: Floats, x: Floats, coefficients: Floats) -> Floats:
    """Σ over rows of coefficient·∇²σ, of shape (neurons, parameters, parameters)."""
    single = coefficients.astype(np.float32)
    total = np.zeros((len(theta), *theta.shape), np.float32)
    with precision(np.float32):
        for part in chunks(len(x), TILE):
            total += np.asarray(_hessian(neuron, _tile(x[part]), theta, pad(single[part], TILE)))
    return np.moveaxis(total, -1, 0)


@compiled("neuron")
def _directions(neuron: AnyNeuron, landmarks: Array, theta: Array, mobility: Array) -> Array:
    moved = jnp.einsum("jpq,mqj->pjm", mobility, neuron.at(landmarks, theta).jacobian())
    return moved.reshape(-1, len(landmarks)) / theta.shape[1]


@compiled("neuron")
def _gradients(neuron: AnyNeuron, x: Array, theta: Array) -> Array:
    return neuron.at(x, theta).jacobian().reshape(len(x), -1)


@compiled()
def _product(left: Array, right: Array) -> Array:
    return left @ right


@compiled("neuron")
def _plain(neuron: AnyNeuron, x: Array, theta: Array, landmarks: Array) -> Array:
    return neuron.at(x, theta).kernel(neuron.at(landmarks, theta))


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
    def _against(self) -> list[Array] | list[Floats]:
        tiles = [_tile(self.landmarks[part]) for part in chunks(len(self.landmarks), TILE)]
        if self.mobility.ndim == 0:
            return tiles
        return [_directions(self.neuron, tile, self.theta, self.mobility) for tile in tiles]

    def _strip(self, x: Floats, tiles: int | None) -> Floats:
        if self.mobility.ndim == 0:
            blocks = [_plain(self.neuron, x, self.theta, tile) for tile in self._against[:tiles]]
            return np.hstack(blocks) * self.mobility
        gradients = _gradients(self.neuron, x, self.theta)
        return np.hstack([_product(gradients, tile) for tile in self._against[:tiles]])

    def __call__(self, x: Floats, *, lower: bool = False) -> Floats:
        """The kernel, of shape (rows, landmarks). With `lower`, only its lower triangle is sure to be set."""
        columns = np.zeros((len(x), len(self.landmarks)), np.float32)
        with precision(np.float32):
            for index, part in enumerate(chunks(len(x), TILE)):
                strip = self._strip(_tile(x[part]), index + 1 if lower else None)
                columns[part, : strip.shape[1]] = strip[: part.stop - part.start, : columns.shape[1]]
        return columns


def gram_factor(gram: Floats, ridge: float = 0.0) -> Floats:
    """The lower Cholesky factor of a float32 Gram matrix plus `ridge`·I. Reads the lower triangle."""
    diagonal = np.diagonal(gram)
    for jitter in _JITTERS:
        padded = np.array(gram, order="F")
        np.fill_diagonal(
            padded, diagonal + ridge + jitter * np.maximum(diagonal, diagonal.mean() / 10) + 1e-30
        )
        factor, failed = spotrf(padded, lower=True, overwrite_a=True)
        if not failed and np.isfinite(np.diagonal(factor)).all():
            return factor
    raise UnresolvedError(
        "The neurons' derivatives are not finite on the training rows; "
        "scale the inputs to about unit variance, and use a neuron that is smooth there."
    )
