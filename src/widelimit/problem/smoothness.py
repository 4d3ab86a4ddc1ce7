"""Finding kinks in neurons and jumps in test functions, which automatic differentiation does not see."""

from dataclasses import replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.problem.activations import SMOOTH
from widelimit.problem.functions import Pinned
from widelimit.problem.neurons import AnyNeuron, Dense
from widelimit.runtime.compilation import compiled, precision

_SEGMENTS, _POINTS = 32, 2049
_TOLERANCE, _JUMP_TOLERANCE = 0.01, 0.05


@compiled("neuron")
def _missing_curvature(neuron: AnyNeuron, x: Array, start: Array, direction: Array) -> Array:
    """The share of the change in ∇σ along a segment that ∇²σ does not account for."""
    features = neuron.at(x[None], start[:, None] + direction[:, None] * jnp.linspace(0, 1, _POINTS))
    change = jnp.diff(features.gradient(jnp.ones(1)))
    rate = jnp.einsum("pqj,q->pj", features.hessian(jnp.ones(1)), direction) / (_POINTS - 1)
    missing = change - (rate[:, 1:] + rate[:, :-1]) / 2
    return jnp.abs(missing.sum(axis=1)).sum() / (jnp.abs(change).sum() + 1e-9)


@lru_cache(maxsize=64)
def is_smooth(neuron: AnyNeuron, inputs: int) -> bool:
    """Whether the gradient of a pinned neuron has no jump, as that of ReLU has."""
    if isinstance(neuron, Dense):
        if neuron.activation in SMOOTH:
            return True
        neuron = replace(neuron, outputs=1)
    rng = np.random.default_rng(0)
    size = neuron.parameters(inputs)
    with precision(np.float64):
        for _ in range(_SEGMENTS):
            x = rng.normal(size=inputs) / np.sqrt(inputs)
            start, end = 2 * rng.normal(size=(2, size))
            if _missing_curvature(neuron, x, start, end - start) > _TOLERANCE:
                return False
    return True


def require_smooth(neuron: AnyNeuron, inputs: int) -> None:
    """Raise `ValueError` unless the neuron `is_smooth`."""
    if not is_smooth(neuron.pinned(inputs), inputs):
        raise ValueError(
            "The neuron has a kink, as ReLU has, but this method needs its second derivative; "
            "use a smooth activation such as 'softplus' or 'gelu', or solve's default method."
        )


@compiled("function")
def _missing_slope(function: Pinned, start: Array, direction: Array) -> Array:
    """The largest share of a component's change along a segment that its gradient does not account for."""
    points = start + direction * jnp.linspace(0, 1, _POINTS)[:, None]
    values, rate = jax.vmap(lambda point: jax.jvp(function, (point,), (direction,)))(points)
    change = jnp.diff(values, axis=0)
    missing = change - (rate[1:] + rate[:-1]) / (2 * (_POINTS - 1))
    return jnp.max(jnp.nansum(jnp.abs(missing), axis=0) / (jnp.nansum(jnp.abs(change), axis=0) + 1e-9))


@lru_cache(maxsize=64)
def has_jump(function: Pinned) -> bool:
    """Whether a function of one neuron's parameters jumps, as an indicator does."""
    rng = np.random.default_rng(0)
    with precision(np.float64):
        for scale in np.geomspace(0.1, 8, _SEGMENTS):
            start, end = scale * rng.normal(size=(2, *function.shapes[0]))
            if _missing_slope(function, start, end - start) > _JUMP_TOLERANCE:
                return True
    return False
