"""The cloud of mean-field networks, whose neurons are each held in place by their own curvature."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.tangent.cloud import (
    JITTER_RANK,
    Dynamics,
    Tangents,
)
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.problem.neurons import AnyNeuron, neuron_values
from widelimit.problem.smoothness import is_smooth
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.compilation import compiled, precision

# Fitted by `benchmarks/tables.py constants`: a neuron with no curvature moves as if pushed for this many
# training times.
_FREE_DURATIONS = 5.0

CURVED_NETWORKS = 2  # How many networks share the kernel, each of which costs as much as a form of its own.
_TILE = 128
# Past this many parameters a neuron, the curvature costs more than training does, and is left out.
_MOST_CURVED_PARAMETERS = 64
# The neurons are a sample of their own law, so some of them serve as well as all.
_FEWEST_NEURONS, _MOST_NEURONS, _MOST_WEIGHTS = 64, 2048, 2**18


def _tile(x: Floats) -> Floats:
    return pad(x.astype(np.float32), _TILE, repeat=True)


@compiled("neuron")
def _hessian(neuron: AnyNeuron, x: Array, theta: Array, coefficients: Array) -> Array:
    return neuron.at(x, theta).hessian(coefficients)


def _hessians(neuron: AnyNeuron, theta: Floats, x: Floats, coefficients: Floats) -> Floats:
    """Σ over rows of coefficient·∇²σ, of shape (neurons, parameters, parameters)."""
    single = coefficients.astype(np.float32)
    total = np.zeros((len(theta), *theta.shape), np.float32)
    with precision(np.float32):
        for part in chunks(len(x), _TILE):
            total += np.asarray(_hessian(neuron, _tile(x[part]), theta, pad(single[part], _TILE)))
    return np.moveaxis(total, -1, 0)


def mobility(neuron: AnyNeuron, theta: Floats, x: Floats, forces: Floats, dynamics: Dynamics) -> Floats:
    """How far each neuron yields to a steady push: Rⱼ = (|decay·I − Σ force·∇²σ| + I/(5T))⁻¹."""
    free = _FREE_DURATIONS * dynamics.duration
    if len(theta) > _MOST_CURVED_PARAMETERS or not is_smooth(neuron, x.shape[1]):
        return np.array(free / (1 + free * dynamics.decay), np.float32)
    bends, vectors = np.linalg.eigh(_hessians(neuron, theta, x, forces))
    yields = free / (1 + free * np.abs(dynamics.decay - bends))
    return (vectors * yields[:, None]) @ vectors.mT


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
        tiles = [_tile(self.landmarks[part]) for part in chunks(len(self.landmarks), _TILE)]
        if self.mobility.ndim == 0:
            return tiles
        return [_directions(self.neuron, tile, self.theta, self.mobility) for tile in tiles]

    def _strip(self, x: Floats, tiles: int | None) -> Floats:
        if self.mobility.ndim == 0:
            blocks = [_plain(self.neuron, x, self.theta, tile) for tile in self._against[:tiles]]
            return np.hstack(blocks) * self.mobility
        gradients = _gradients(self.neuron, x, self.theta)
        return np.hstack([_product(gradients, tile) for tile in self._against[:tiles]])

    def __call__(self, x: Floats) -> Floats:
        """The kernel, of shape (rows, landmarks)."""
        rank = len(self.landmarks)
        columns = np.zeros((len(x), rank), np.float32)
        # Where the first rows are the landmarks themselves, half of their block is enough.
        mirrored = rank * np.array_equal(x[:rank].astype(np.float32), self.landmarks)
        with precision(np.float32):
            for index, part in enumerate(chunks(len(x), _TILE)):
                strip = self._strip(_tile(x[part]), index + 1 if part.stop <= mirrored else None)
                columns[part, : strip.shape[1]] = strip[: part.stop - part.start, :rank]
                if part.start < mirrored:
                    own = slice(part.start, min(part.stop, rank))
                    columns[: part.start, own] = columns[own, : part.start].T
        return columns


def centred_neurons(values: Floats, networks: int) -> Floats:
    """`values` (rows, networks × neurons) less each network's mean."""
    grouped = values.reshape(len(values), networks, -1)
    return (grouped - grouped.mean(axis=2, keepdims=True)).reshape(values.shape)


@dataclass(frozen=True, eq=False)
class NeuronCloud:
    """The neurons of networks with one output, each of which adds σ(x, θⱼ)/width.

    Attributes:
        kernel: With each neuron's mobility.
        plain: With none.
        layers: The neurons that are sources, (networks, parameters, neurons).
        width: That of the networks.
    """

    kernel: LandmarkKernel
    plain: LandmarkKernel
    layers: Floats
    width: int

    @classmethod
    def of(
        cls, networks: Sequence[TrainedNetwork], sites: Sites, landmarks: Sites, dynamics: Dynamics | None
    ) -> Self:
        """`sites` give the curvature, and hold the residuals of the networks' mean."""
        neuron, width = networks[0].neuron, networks[0].width
        sharing = min(len(networks), CURVED_NETWORKS)
        most = np.clip(_MOST_WEIGHTS // networks[0].weights.shape[1], _FEWEST_NEURONS, _MOST_NEURONS)
        kept = np.random.default_rng(0).permutation(width)[: most // sharing]
        layers = np.array([each.weights[kept].T for each in networks], np.float32, order="C")
        one, x = np.ones((), np.float32), landmarks.x.astype(np.float32)
        yields = one
        if dynamics is not None:
            rows, targets = sites.x, sites.table.y[sites.rows]
            each = [
                mobility(neuron, theta, rows, sites.shares * (targets - network.predict(rows)), dynamics)
                for theta, network in zip(layers[:sharing], networks, strict=False)
            ]
            yields = np.concatenate(each) if each[0].ndim else each[0]
        kernel = LandmarkKernel(neuron, np.hstack(list(layers[:sharing])), x, yields)
        return cls(kernel, LandmarkKernel(neuron, layers[0], x[:JITTER_RANK], one), layers, width)

    @property
    def is_neuron(self) -> NDArray[np.bool_]:
        return np.ones(len(self.layers) * self.layers.shape[2], bool)

    def gram(self) -> Floats:
        return self.kernel(self.kernel.landmarks)

    def at(self, x: Floats, directions: Floats) -> Tangents:
        networks, _, neurons = self.layers.shape
        values = np.empty((len(x), networks, neurons), np.float32)
        with precision(np.float32):
            for part in chunks(len(x), _TILE):
                tile = _tile(x[part])
                for index, theta in enumerate(self.layers):
                    found = neuron_values(self.kernel.neuron, tile, theta)
                    values[part, index] = np.asarray(found)[: part.stop - part.start]
        values *= (self.width * networks * max(neurons - 1, 1)) ** -0.5
        return Tangents(self.kernel(x), self.plain(x), centred_neurons(values.reshape(len(x), -1), networks))
