"""Mean-field networks, linearised. Each neuron is held in place by its own curvature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.tangent.linearised import JITTER_RANK, Tangents
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.problem.neurons import AnyNeuron, neuron_values
from widelimit.problem.recipes import SGD
from widelimit.problem.smoothness import is_smooth
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, Mask, chunks, pad
from widelimit.runtime.compilation import compiled, precision

# Fitted by `benchmarks/tables.py constants`: a neuron with no curvature moves as if pushed for this many
# training times.
_FREE_DURATIONS = 5.0

_CURVED_NETWORKS = 2  # How many networks share the kernel, each of which costs as much as a form of its own.
_TILE = 128
# Past this many parameters a neuron, the curvature costs more than training does, and is left out.
_MOST_CURVED_PARAMETERS = 64
# The neurons are a sample of their own law, so some of them serve as well as all.
_FEWEST_NEURONS, _MOST_NEURONS, _MOST_WEIGHTS = 64, 2048, 2**18


def _tile(x: Floats) -> Floats:
    return pad(x.astype(np.float32), _TILE, repeat=True)


def _by_tiles(function: Callable[[Floats], Array | Floats], x: Floats) -> Floats:
    """`function` of the rows `x`, from one program for any number of them."""
    with precision(np.float32):
        return np.concatenate([function(_tile(x[part])) for part in chunks(len(x), _TILE)])[: len(x)]


@compiled("neuron")
def _hessian(neuron: AnyNeuron, x: Array, theta: Array, coefficients: Array) -> Array:
    return jnp.moveaxis(neuron.at(x, theta).hessian(coefficients), -1, 0)


def mobility(neuron: AnyNeuron, theta: Floats, x: Floats, forces: Floats, sgd: SGD) -> Floats:
    """How far each neuron yields to a steady push: Rⱼ = (|decay·I − Σ force·∇²σ| + I/(5T))⁻¹."""
    free, forces = _FREE_DURATIONS * sgd.duration, forces.astype(np.float32)
    if len(theta) > _MOST_CURVED_PARAMETERS or not is_smooth(neuron, x.shape[1]):
        return np.array(free / (1 + free * sgd.weight_decay), np.float32)
    with precision(np.float32):
        parts = (
            _hessian(neuron, _tile(x[part]), theta, pad(forces[part], _TILE))
            for part in chunks(len(x), _TILE)
        )
        bends, vectors = np.linalg.eigh(sum(map(np.asarray, parts)))
    yields = free / (1 + free * np.abs(sgd.weight_decay - bends))
    return (vectors * yields[:, None]) @ vectors.mT


@compiled("neuron")
def _gradients(neuron: AnyNeuron, theta: Array, mobility: Array | None, x: Array) -> Array:
    jacobian = neuron.at(x, theta).jacobian()
    moved = jacobian if mobility is None else jnp.einsum("jpq,mqj->mpj", mobility, jacobian) / theta.shape[1]
    return moved.reshape(len(x), -1)


@compiled("neuron")
def _plain(neuron: AnyNeuron, theta: Array, x: Array, landmarks: Array) -> Array:
    return neuron.at(landmarks, theta).kernel(neuron.at(x, theta))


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
    def _moves(self) -> Floats:
        return _by_tiles(partial(_gradients, self.neuron, self.theta, self.mobility), self.landmarks)

    def _strip(self, x: Floats) -> Floats:
        if self.mobility.ndim == 0:
            return _by_tiles(partial(_plain, self.neuron, self.theta, x), self.landmarks).T * self.mobility
        return np.asarray(_gradients(self.neuron, self.theta, None, x)) @ self._moves.T

    def __call__(self, x: Floats) -> Floats:
        """The kernel, of shape (rows, landmarks)."""
        return _by_tiles(self._strip, x)


def centred_neurons(values: Floats, networks: int) -> Floats:
    """`values` (rows, networks × neurons) less each network's mean."""
    grouped = values.reshape(len(values), networks, -1)
    return (grouped - grouped.mean(axis=2, keepdims=True)).reshape(values.shape)


@dataclass(frozen=True, eq=False)
class LinearisedNeurons:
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
    def of(cls, problem: Problem, networks: Sequence[TrainedNetwork], sites: Sites, landmarks: Sites) -> Self:
        """`sites` give the curvature, and hold the residuals of the networks' mean."""
        neuron, width = networks[0].neuron, networks[0].width
        sharing = min(len(networks), _CURVED_NETWORKS)
        most = np.clip(_MOST_WEIGHTS // networks[0].weights.shape[1], _FEWEST_NEURONS, _MOST_NEURONS)
        kept = np.random.default_rng(0).permutation(width)[: most // sharing]
        layers = np.array([each.weights[kept].T for each in networks], np.float32, order="C")
        one, x = np.ones((), np.float32), landmarks.x.astype(np.float32)
        yields = one
        if problem.mean_field:
            rows, targets = sites.x, sites.table.y[sites.rows]
            each = [
                mobility(
                    neuron, theta, rows, sites.shares * (targets - network.predict(rows)), problem.training
                )
                for theta, network in zip(layers[:sharing], networks, strict=False)
            ]
            yields = np.concatenate(each) if each[0].ndim else each[0]
        kernel = LandmarkKernel(neuron, np.hstack(list(layers[:sharing])), x, yields)
        return cls(kernel, LandmarkKernel(neuron, layers[0], x[:JITTER_RANK], one), layers, width)

    @property
    def is_neuron(self) -> Mask:
        return np.ones(len(self.layers) * self.layers.shape[2], bool)

    def gram(self) -> Floats:
        return self.kernel(self.kernel.landmarks)

    def at(self, x: Floats, directions: Floats) -> Tangents:
        networks, _, neurons = self.layers.shape
        neuron = self.kernel.neuron
        values = _by_tiles(
            lambda tile: np.hstack([neuron_values(neuron, tile, each) for each in self.layers]), x
        )
        values *= (self.width * networks * max(neurons - 1, 1)) ** -0.5
        return Tangents(self.kernel(x), self.plain(x), centred_neurons(values, networks))
