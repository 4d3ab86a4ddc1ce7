"""Test functions of a neuron's parameters: the network's outputs, or the user's own."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.dynamics.meanfield import training_times
from widelimit.problem.checks import input_rows
from widelimit.problem.functions import pin
from widelimit.problem.neurons import AnyNeuron, Neuron
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.compilation import compiled, precision

_QUERIES_PER_CALL = 32
Queries = ArrayLike | Callable[[Array], Array]


class Observables(NamedTuple):
    """Test functions θ ↦ neuron(query, θ), each read at all `times`, or else on the returned network."""

    neuron: AnyNeuron
    queries: Floats
    times: Floats | None


class Probe(NamedTuple):
    """Test functions f and their gradients p, at each particle."""

    values: Floats  # (functions, particles)
    gradients: Floats  # (functions, parameters, particles)


@dataclass(frozen=True)
class _Component:
    """A vector of test functions, as a neuron whose input picks one of them."""

    function: Callable[[Array], Array]

    def __call__(self, index: Array, theta: Array) -> Array:
        return jnp.ravel(jnp.asarray(self.function(theta)))[index[0].astype(int)]


def observe(problem: Problem, x: Queries, times: ArrayLike | None) -> Observables:
    """Check the user's queries or test function, and times."""
    when = None if times is None else training_times("times", times, problem.training).ravel()
    if not callable(x):
        return Observables(problem.network.neuron, input_rows("x", x, problem.data.dim), when)
    x = pin("The test function x", x, (problem.parameters,))
    count = math.prod(x.shape)
    return Observables(Neuron(_Component(x), problem.parameters), np.arange(float(count))[:, None], when)


@compiled("neuron")
def _evaluate(neuron: AnyNeuron, queries: Array, theta: Array) -> tuple[Array, Array]:
    features = neuron.at(queries, theta)
    return features.values(), features.jacobian()


def evaluate(observables: Observables, theta: Floats) -> Probe:
    """The test functions and their gradients at particles `theta`."""
    queries = observables.queries.astype(theta.dtype)
    with precision(theta.dtype):
        parts = [
            _evaluate(observables.neuron, pad(queries[block], _QUERIES_PER_CALL, repeat=True), theta)
            for block in chunks(len(queries), _QUERIES_PER_CALL)
        ]
    probe = Probe(*(np.concatenate(arrays)[: len(queries)] for arrays in zip(*parts, strict=True)))
    if not all(np.isfinite(array).all() for array in probe):
        raise ValueError("x gives a value or a gradient that is not finite at some of the trained weights.")
    return probe
