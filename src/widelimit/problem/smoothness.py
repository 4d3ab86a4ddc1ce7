"""Finding kinks in neurons and jumps in test functions, which automatic differentiation does not see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.problem.activations import SMOOTH
from widelimit.problem.neurons import AnyNeuron, Dense
from widelimit.runtime.compilation import compiled, precision

_SEGMENTS, _POINTS, _TOLERANCE = 32, 2049, 0.03


@compiled("function")
def _missing_slope(function: Callable[[Array], Array], start: Array, direction: Array) -> Array:
    """The largest share of a component's change along a segment that its gradient does not account for."""
    points = start + direction * jnp.linspace(0, 1, _POINTS)[:, None]
    values, rate = jax.vmap(lambda point: jax.jvp(function, (point,), (direction,)))(points)
    change = jnp.diff(values, axis=0)
    missing = change - (rate[1:] + rate[:-1]) / (2 * (_POINTS - 1))
    return jnp.max(jnp.nansum(jnp.abs(missing), axis=0) / (jnp.nansum(jnp.abs(change), axis=0) + 1e-9))


@lru_cache(maxsize=64)
def has_jump(function: Callable[[Array], Array], size: int) -> bool:
    """Whether a function of a neuron's parameters, of this `size`, jumps as an indicator does."""
    rng = np.random.default_rng(0)
    ends = (scale * rng.normal(size=(2, size)) for scale in np.geomspace(0.1, 8, _SEGMENTS))
    with precision(np.float64):
        return any(_missing_slope(function, start, end - start) > _TOLERANCE for start, end in ends)


@dataclass(frozen=True)
class _Gradient:
    """∇σ at a few fixed inputs, as a function of the neuron's parameters."""

    neuron: AnyNeuron
    inputs: int

    def __call__(self, theta: Array) -> Array:
        x = np.random.default_rng(0).normal(size=(4, self.inputs)) / np.sqrt(self.inputs)
        return self.neuron.at(jnp.asarray(x), theta[:, None]).jacobian()


def is_smooth(neuron: AnyNeuron, inputs: int) -> bool:
    """Whether the gradient of a pinned neuron has no jump, as that of ReLU has."""
    if isinstance(neuron, Dense) and neuron.activation in SMOOTH:
        return True
    neuron = replace(neuron, outputs=1) if isinstance(neuron, Dense) else neuron
    return not has_jump(_Gradient(neuron, inputs), neuron.parameters(inputs))


def require_smooth(neuron: AnyNeuron, inputs: int) -> None:
    """Raise `ValueError` unless the neuron `is_smooth`."""
    if not is_smooth(neuron.pinned(inputs), inputs):
        raise ValueError(
            "The neuron has a kink, as ReLU has, but this method needs its second derivative; "
            "use a smooth activation such as 'softplus' or 'gelu', or solve's default method."
        )
