"""The two kinds of neuron. Once pinned they are hashable, so programs take one as a static argument."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jax import Array

from widelimit.problem.activations import Activation, as_function, checked_activation, pinned_activation
from widelimit.problem.distributions import Normal
from widelimit.problem.features import AutomaticFeatures, DenseFeatures, Features
from widelimit.problem.functions import pin_scalar
from widelimit.runtime.checks import settle, whole_number
from widelimit.runtime.compilation import compiled

# From coefficients of the outputs to Σ coefficient·∇output, shaped as the weights.
Pullback = Callable[[Array], Any]


def with_pullback(output: Callable[[Any], Array], weights: Any) -> tuple[Array, Pullback]:
    """`output(weights)` and its `Pullback`, by automatic differentiation."""
    outputs, pullback = jax.vjp(output, weights)
    return outputs, lambda coefficients: pullback(coefficients)[0]


@dataclass(frozen=True)
class Dense:
    """The neuron a·act(w·x + b), with parameters (a, w, b).

    Args:
        activation: `"tanh"`, `"sigmoid"`, `"softplus"`, `"gelu"` (the exact one), `"erf"`, `"silu"`,
            `"identity"`, `"relu"`, `"leaky_relu"`, `"elu"`, or a JAX function of one number. One with a
            kink works wherever no second derivative is needed.
        amplitude: If false, the neuron is act(w·x + b), with parameters (w, b).
        outputs: The length of a. A `Problem` sets it from its data.
    """

    activation: Activation = "tanh"
    amplitude: bool = True
    outputs: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        settle(
            self,
            activation=checked_activation(self.activation),
            outputs=whole_number("outputs", self.outputs),
        )
        if self.outputs > 1 and not self.amplitude:
            raise ValueError(f"{self.outputs} outputs need an amplitude each; leave amplitude=True.")

    def pinned(self, inputs: int) -> Self:
        """With the user's function pinned to what it computes now."""
        return replace(self, activation=pinned_activation(self.activation))

    def parameters(self, inputs: int) -> int:
        """How many parameters one neuron has."""
        return inputs + 1 + self.amplitude * self.outputs

    def default_init(self, inputs: int) -> Normal:
        """a ~ N(0, 1), and w, b ~ N(0, 1/(inputs + 1))."""
        hidden = np.full(inputs + 1, (inputs + 1) ** -0.5)
        return Normal(np.r_[np.ones(self.amplitude * self.outputs), hidden])

    def at(self, x: Array, theta: Array) -> Features:
        """Neurons `theta` (parameters, neurons) of one output, on rows `x` (rows, inputs)."""
        if self.outputs > 1:
            raise ValueError(f"This method needs neurons with one output; these have {self.outputs}.")
        return DenseFeatures(as_function(self.activation), self.amplitude, x, theta)

    def forward(self, theta: Array, x: Array) -> tuple[Array, Pullback]:
        """The outputs at rows `x`, and the map from their coefficients to Σ coefficient·∇σ."""
        if self.outputs == 1:
            return self.at(x, theta).forward()

        def total(theta: Array) -> Array:
            activity = as_function(self.activation)(x @ theta[self.outputs : -1] + theta[-1])
            return activity @ theta[: self.outputs].T

        sums, pullback = with_pullback(total, theta)
        return sums / theta.shape[1], pullback


@dataclass(frozen=True)
class Neuron:
    """Any neuron that JAX can differentiate.

    Args:
        function: `function(x, theta)` gives one number for an input vector and a parameter vector.
        size: The length of `theta`.
    """

    function: Callable[[Array, Array], Array]
    size: int

    outputs: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be callable as function(x, theta); got {self.function!r}.")
        settle(self, size=whole_number("size", self.size))

    def pinned(self, inputs: int) -> Self:
        """With the user's function pinned to what it computes now, on this many inputs."""
        function = pin_scalar("The neuron's function", self.function, (inputs,), (self.size,))
        return replace(self, function=function)

    def parameters(self, inputs: int) -> int:
        """How many parameters one neuron has, once its function is known to take this many inputs."""
        return self.pinned(inputs).size

    def default_init(self, inputs: int) -> Normal:
        """Every parameter ~ N(0, 1/(inputs + 1))."""
        return Normal((inputs + 1) ** -0.5)

    def at(self, x: Array, theta: Array) -> Features:
        """Neurons `theta` (parameters, neurons) on rows `x` (rows, inputs)."""
        return AutomaticFeatures(self.function, x, theta)

    def forward(self, theta: Array, x: Array) -> tuple[Array, Pullback]:
        """The outputs at rows `x`, and the map from their coefficients to Σ coefficient·∇σ."""
        return self.at(x, theta).forward()


AnyNeuron = Dense | Neuron


def require_neuron(neuron: object) -> None:
    """Raise `ValueError` unless a user's argument is a neuron."""
    if not isinstance(neuron, AnyNeuron):
        raise ValueError(f"neuron must be Dense(activation) or Neuron(function, size); got {neuron!r}.")


@compiled("neuron")
def neuron_values(neuron: AnyNeuron, x: Array, theta: Array) -> Array:
    """σ, of shape (rows, neurons), as a program of its own."""
    return neuron.at(x, theta).values()
