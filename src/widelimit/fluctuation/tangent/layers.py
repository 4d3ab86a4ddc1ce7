"""Networks with layers, linearised. No Jacobian is formed, and no second derivative.

A weight's derivative is its layer's input times its backward signal. So if each layer's rates are an outer
product, the kernel is a sum over layers of (inputs·inputsᵀ) ∘ (signals·signalsᵀ).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.network import TrainedMLP, TrainedNetwork
from widelimit.fluctuation.tangent.linearised import JITTER_RANK, KERNEL_NETWORKS, Tangents
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.interop.networks import AnyNetwork
from widelimit.problem.activations import Activation, as_function
from widelimit.problem.neurons import Dense
from widelimit.runs.protocol import Layers
from widelimit.runtime.arrays import Floats, Mask, chunks, pad
from widelimit.runtime.compilation import as_dtype, compiled, precision

_DISPLACEMENTS = 128  # For each network in the kernel.
_MOST_NEURONS = 2048  # Of all networks and layers; they are a sample of their own law, so some serve.
# Keeps the rate of an idle input or a dead neuron finite, as a share of the layer's mean squared gradient.
_GRADIENT_FLOOR = 0.02
_ENTRIES_AT_ONCE = 2**15


@compiled("activation")
def _with_slope(activation: Activation, argument: Array) -> tuple[Array, Array]:
    return jax.jvp(jax.vmap(as_function(activation)), (argument,), (jnp.ones_like(argument),))


def _activate(activation: Activation, argument: Floats) -> Floats:
    """The values and the slopes, stacked, from one program for every shape."""
    flat, result = argument.ravel(), np.empty((2, argument.size), np.float32)
    with precision(np.float32):
        for part in chunks(len(flat), _ENTRIES_AT_ONCE):
            for row, array in zip(
                result, _with_slope(activation, pad(flat[part], _ENTRIES_AT_ONCE)), strict=True
            ):
                row[part] = np.asarray(array)[: part.stop - part.start]
    return result.reshape(2, *argument.shape)


def _as_layers(network: TrainedNetwork) -> TrainedMLP:
    assert isinstance(network.neuron, Dense)
    amplitudes, hidden = np.split(network.weights, [network.neuron.outputs], axis=1)
    top = amplitudes / network.width, np.zeros(network.neuron.outputs)
    return TrainedMLP([(hidden[:, :-1].T, hidden[:, -1]), top], network.neuron.activation)


def _backpropagate(network: AnyNetwork, x: Floats, directions: Floats) -> Layers:
    if isinstance(network, TrainedNetwork):
        network = _as_layers(network)
    if not isinstance(network, TrainedMLP):
        return network.layers_at(x, directions)
    layers = as_dtype(network.layers, np.float32)
    values, slopes = [x.astype(np.float32)], []
    for (weight, bias), activation in zip(layers, network.architecture.activations, strict=False):
        value, slope = _activate(activation, values[-1] @ weight + bias)
        values.append(value)
        slopes.append(slope)
    signals = [directions.reshape(-1, directions.shape[2]).astype(np.float32)]
    shares: list[Floats] = []
    for (weight, _), value, slope in zip(layers[::-1], values[::-1], slopes[::-1], strict=False):
        gradient = np.dot(signals[0], weight.T).reshape(len(x), -1, len(weight))
        shares.insert(0, (gradient * value[:, None]).reshape(-1, len(weight)))
        signals.insert(0, (gradient * slope[:, None]).reshape(-1, len(weight)))
    return Layers([np.hstack([value, np.ones((len(x), 1), np.float32)]) for value in values], signals, shares)


def _rates(inputs: Floats, signals: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Two vectors whose outer product is Adam's rate: one over the root mean square of each gradient."""
    left, right = np.square(inputs, dtype=np.float64), np.square(signals, dtype=np.float64)
    by_input, by_signal = (weights * right.sum(axis=1)) @ left, (weights * left.sum(axis=1)) @ right
    if not (total := by_input.sum()):
        return by_input, by_signal
    by_input, by_signal = (each / total + _GRADIENT_FLOOR / len(each) for each in (by_input, by_signal))
    return by_input**-0.5, (by_signal * total) ** -0.5


@dataclass(frozen=True, eq=False)
class LinearisedLayers:
    """The neurons of every hidden layer, and random displacements of all the weights.

    A displacement of rank one in each layer acts as a landmark with random inputs and signals does.

    Attributes:
        networks: The first few share the kernel, and all lend neurons.
        inputs: The layers' inputs at the landmarks and displacements, times their rates, for each network
            in the kernel: (networks, inputs of all layers, landmarks + displacements).
        signals: Likewise, their backward signals.
        landmarks: Their inputs.
        directions: Their directions.
    """

    networks: Sequence[AnyNetwork]
    inputs: Floats
    signals: Floats
    landmarks: Floats
    directions: Floats

    @classmethod
    def of(cls, networks: Sequence[AnyNetwork], landmarks: Sites) -> Self:
        rng, inputs, signals = np.random.default_rng(0), [], []
        weights = landmarks.weights / landmarks.weights.sum()

        def against(vectors: Floats, rates: Floats) -> Floats:
            random = rng.integers(2, size=(_DISPLACEMENTS, len(rates)), dtype=np.int8) * 2 - 1
            return np.vstack([vectors * rates, random * np.sqrt(rates)], dtype=np.float32).T

        for network in networks[:KERNEL_NETWORKS]:
            found = _backpropagate(network, landmarks.x, landmarks.directions[:, None])
            left, right = zip(
                *map(_rates, found.inputs, found.signals, [weights] * len(found.inputs)), strict=True
            )
            inputs.append(np.vstack(list(map(against, found.inputs, left))))
            signals.append(np.vstack(list(map(against, found.signals, right))))
        return cls(networks, np.array(inputs), np.array(signals), landmarks.x, landmarks.directions)

    @cached_property
    def _lent(self) -> list[int]:
        """How many neurons each hidden layer of each network lends."""
        found = _backpropagate(self.networks[0], self.landmarks[:2], self.directions[:2, None])
        hidden = [shares.shape[1] for shares in found.shares]
        return [min(width, max(_MOST_NEURONS // (len(self.networks) * len(hidden)), 2)) for width in hidden]

    @property
    def is_neuron(self) -> Mask:
        displacements = len(self.inputs) * (self.inputs.shape[2] - len(self.landmarks))
        return np.repeat([True, False], [len(self.networks) * sum(self._lent), displacements])

    def _kernel(self, index: int, found: Layers) -> Floats:
        total: Floats = np.zeros((), np.float32)
        left, right = self.inputs[index], self.signals[index]
        for inputs, signals in zip(found.inputs, found.signals, strict=True):
            (mine, left), (theirs, right) = (
                np.split(left, [inputs.shape[1]]),
                np.split(right, [signals.shape[1]]),
            )
            block = np.dot(signals, theirs).reshape(len(inputs), -1, mine.shape[1])
            block *= (inputs @ mine)[:, None]
            total = np.add(block, total, out=block)
        return total.reshape(-1, total.shape[2])

    def gram(self) -> Floats:
        return self.at(self.landmarks, self.directions[:, None]).columns

    def at(self, x: Floats, directions: Floats) -> Tangents:
        neurons, kernels = [], []
        for index, network in enumerate(self.networks):
            found = _backpropagate(network, x, directions)
            for shares, lent in zip(found.shares, self._lent, strict=True):
                some = shares[:, :: shares.shape[1] // lent][:, :lent]
                neurons.append(some - some.mean(axis=1, keepdims=True) if lent > 1 else some)
            if index < len(self.inputs):
                kernels.append(self._kernel(index, found))
        columns = sum((kernel[:, : len(self.landmarks)] for kernel in kernels), np.zeros((), np.float32))
        displaced = [kernel[:, len(self.landmarks) :] for kernel in kernels]
        return Tangents(columns, columns[:, :JITTER_RANK], np.hstack(neurons + displaced))
