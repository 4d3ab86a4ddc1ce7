"""The two kinds of network: a mean of neurons, as in the papers, and layers, as in PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from jax import Array

from widelimit.problem.activations import Activation, as_function, checked_activation, pinned_activation
from widelimit.problem.distributions import VectorDistribution
from widelimit.problem.neurons import AnyNeuron, Dense, Pullback, require_neuron, with_pullback
from widelimit.runtime.checks import settle, whole_number


@dataclass(frozen=True)
class Network:
    """ŷ(x) = (1/width) Σ σ(x, θᵢ), with independent initial weights.

    Args:
        width: The number of neurons.
        neuron: `Dense` or `Neuron`.
        init: `Normal`, `Uniform` or `Quantiles`. By default amplitudes are N(0, 1), and every other
            parameter is N(0, 1/(inputs + 1)).
    """

    width: int
    neuron: AnyNeuron = field(default_factory=Dense)
    init: VectorDistribution | None = None

    def __post_init__(self) -> None:
        settle(self, width=whole_number("width", self.width))
        require_neuron(self.neuron)
        if not isinstance(self.init, VectorDistribution | None):
            raise ValueError(f"init must be Normal, Uniform or Quantiles; got {self.init!r}.")


class Layer(NamedTuple):
    """x ↦ x @ weight + bias."""

    weight: Any  # (inputs, outputs)
    bias: Any  # (outputs,)


@dataclass(frozen=True)
class MLP:
    """Linear layers with biases, in PyTorch's units and with its default initial weights.

    Args:
        hidden: The width of each hidden layer.
        activation: A name or a function, as for `Dense`; or one for each hidden layer.
        outputs: By default they follow from the data and the loss, with one logit for two classes.

    Example:
        `MLP((128,))` on 8 inputs is `Sequential(Linear(8, 128), ReLU(), Linear(128, outputs))`.
    """

    hidden: Sequence[int] = (128,)
    activation: Activation | Sequence[Activation] = "relu"
    outputs: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        widths = self.hidden if np.iterable(self.hidden) else [self.hidden]
        settle(self, hidden=tuple(whole_number("Each width in hidden", width) for width in widths))
        if not self.hidden:
            raise ValueError("hidden must give the width of at least one hidden layer, such as (128,).")
        each = tuple(map(checked_activation, self.activations))
        if len(each) != len(self.hidden):
            raise ValueError(f"Give one activation, or one for each of the {len(self.hidden)} hidden layers.")
        settle(self, activation=each[0] if each.count(each[0]) == len(each) else each)
        if self.outputs is not None:
            settle(self, outputs=whole_number("outputs", self.outputs))

    @property
    def activations(self) -> tuple[Activation, ...]:
        """The activation of each hidden layer."""
        if isinstance(self.activation, str) or not isinstance(self.activation, Sequence):
            return (self.activation,) * len(self.hidden)
        return tuple(self.activation)

    @property
    def width(self) -> int:
        """The number of neurons in the last hidden layer."""
        return self.hidden[-1]

    def pinned(self) -> Self:
        """With the user's functions pinned to what they compute now."""
        return replace(self, activation=tuple(map(pinned_activation, self.activations)))

    def shapes(self, inputs: int) -> list[tuple[int, int]]:
        """The shape of each layer's weight."""
        return list(pairwise([inputs, *self.hidden, self.outputs or 1]))

    def initial(self, rng: np.random.Generator, inputs: int) -> tuple[Layer, ...]:
        """Weights and biases drawn uniformly within ±1/√(the layer's inputs), as `torch.nn.Linear` does."""
        draws = [rng.uniform(-1, 1, (rows + 1, columns)) / rows**0.5 for rows, columns in self.shapes(inputs)]
        return tuple(Layer(draw[:-1], draw[-1]) for draw in draws)

    def forward(self, layers: Sequence[Layer], x: Array) -> tuple[Array, Pullback]:
        """The outputs at rows `x`, and the map from their coefficients to Σ coefficient·∇output."""

        def output(layers: Sequence[Layer]) -> Array:
            signal = x
            for (weight, bias), activation in zip(layers, self.activations, strict=False):
                signal = as_function(activation)(signal @ weight + bias)
            weight, bias = layers[-1]
            return signal @ weight + bias if len(bias) > 1 else signal @ weight[:, 0] + bias[0]

        return with_pullback(output, layers)


# What turns weights into outputs: the static argument of programs.
Model = AnyNeuron | MLP
