"""The two kinds of neuron. Both are hashable, so that kernels can take one as a static argument."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.problem.checks import scalar_function, settle, whole_number
from widelimit.problem.distributions import Normal
from widelimit.problem.features import AutomaticFeatures, DenseFeatures, Features
from widelimit.runtime.compilation import compiled

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "erf": jax.lax.erf,
}


@dataclass(frozen=True)
class Dense:
    """The neuron a·act(w·x + b), with parameters (a, w, b).

    Args:
        activation: `"tanh"`, `"sigmoid"`, `"softplus"`, `"gelu"` (the exact one), `"erf"`, or an
            elementwise JAX function. One with a kink, such as `jax.nn.relu`, trains but has no law.
        amplitude: If false, the neuron is act(w·x + b), with parameters (w, b).
    """

    activation: str | Callable[[Array], Array] = "tanh"
    amplitude: bool = True

    def __post_init__(self) -> None:
        if callable(self.activation):
            scalar_function("activation", self.activation, ())
            return
        name = str(self.activation).lower()
        if name == "relu":
            raise ValueError(
                "activation 'relu' has no second derivative, which the fluctuation law needs; use 'softplus' "
                "or 'gelu'. To train ReLU networks with train or ensemble, pass jax.nn.relu."
            )
        if name not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {', '.join(ACTIVATIONS)}, or a function; got {self.activation!r}."
            )
        settle(self, activation=name)

    def parameters(self, inputs: int) -> int:
        """How many parameters one neuron has."""
        return inputs + (2 if self.amplitude else 1)

    def default_init(self, inputs: int) -> Normal:
        """a ~ N(0, 1), and w, b ~ N(0, 1/(inputs + 1))."""
        hidden = np.full(inputs + 1, (inputs + 1) ** -0.5)
        return Normal(np.r_[1.0, hidden] if self.amplitude else hidden)

    def at(self, x: Array, theta: Array) -> Features:
        """Neurons `theta` (parameters, neurons) on rows `x` (rows, inputs)."""
        activation = ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        return DenseFeatures(activation, self.amplitude, x, theta)


@dataclass(frozen=True)
class Neuron:
    """Any neuron that JAX can differentiate.

    Args:
        function: `function(x, theta)` gives one number for an input vector and a parameter vector.
        size: The length of `theta`.
    """

    function: Callable[[Array, Array], Array]
    size: int

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be callable as function(x, theta); got {self.function!r}.")
        settle(self, size=whole_number("size", self.size))

    def parameters(self, inputs: int) -> int:
        """How many parameters one neuron has."""
        scalar_function("The neuron's function", self.function, (inputs,), (self.size,))
        return self.size

    def default_init(self, inputs: int) -> Normal:
        """Every parameter ~ N(0, 1/(inputs + 1))."""
        return Normal((inputs + 1) ** -0.5)

    def at(self, x: Array, theta: Array) -> Features:
        """Neurons `theta` (parameters, neurons) on rows `x` (rows, inputs)."""
        return AutomaticFeatures(self.function, x, theta)


AnyNeuron = Dense | Neuron


def require_neuron(neuron: object) -> None:
    """Raise `ValueError` unless a user's argument is a neuron."""
    if not isinstance(neuron, AnyNeuron):
        raise ValueError(f"neuron must be Dense(activation) or Neuron(function, size); got {neuron!r}.")


@compiled("neuron")
def neuron_values(neuron: AnyNeuron, x: Array, theta: Array) -> Array:
    """σ, of shape (rows, neurons), as a program of its own."""
    return neuron.at(x, theta).values()
