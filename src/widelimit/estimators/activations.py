"""The two neurons that the regressors choose between, and what they ask of a trained layer."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.estimators.encoding import Encoding
from widelimit.problem.neurons import Dense
from widelimit.runtime.arrays import Floats, pad
from widelimit.runtime.compilation import compiled, precision

_PROBE_ROWS = 512


def sine(z: Array) -> Array:
    """sin z to within 5e-4, as a polynomial, which a CPU evaluates many at a time."""
    turns = z / np.pi - 2 * jnp.round(z / (2 * np.pi))
    square = turns**2
    return turns * (1 - square) * (3.1395 + square * (-1.9985 + square * 0.4388))


NEURONS = {"gelu": Dense("gelu"), "sine": Dense(sine)}


@compiled("neuron")
def _input_gradients(neuron: Dense, x: Array, theta: Array) -> Array:
    """∂ŷ/∂x, from the derivative in each neuron's bias."""
    return neuron.at(x, theta).jacobian()[:, -1] @ theta[1:-1].T / theta.shape[1]


def importance(neuron: Dense, encoding: Encoding, theta: Floats, x: Floats) -> Floats:
    """How far the output moves per standard deviation of each input, to first order, on rows `x`."""
    x = x[np.random.default_rng(0).permutation(len(x))[:_PROBE_ROWS]]
    encoded, used = encoding(x), len(encoding.gain)
    with precision(np.float32):
        gradients = np.asarray(_input_gradients(neuron, pad(encoded, _PROBE_ROWS), theta))[: len(x), :used]
    moves = np.zeros((x.shape[1], len(x)))
    np.add.at(moves, encoding.source, (gradients * (encoded - np.roll(encoded, 1, axis=0))[:, :used]).T)
    return np.sqrt(np.mean(moves**2, axis=1) / np.maximum(2 * x.var(axis=0), 1e-12))
