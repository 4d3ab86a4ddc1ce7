"""Networks with known weights, and the one tiled evaluator of their outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.problem.activations import Activation
from widelimit.problem.networks import MLP, Layer, Model
from widelimit.problem.neurons import AnyNeuron, Dense, require_neuron
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.checks import Columns, finite_array, input_rows, settle
from widelimit.runtime.compilation import compiled, over_members, precision

_ENTRIES_PER_CHUNK = 2**16  # The activations of a chunk stay in cache.


@compiled("model")
def _outputs(model: Model, weights: Any, x: Array) -> Array:
    return over_members(lambda one: model.forward(one, x)[0], weights)


def member_outputs(model: Model, weights: Any, x: Floats) -> Floats:
    """Predictions (members, rows[, outputs]) of stacked weights, in their precision and in flat memory."""
    first = jax.tree.leaves(weights)[0]
    width = max(model.hidden) if isinstance(model, MLP) else first.shape[2]
    rows = min(max(_ENTRIES_PER_CHUNK // (len(first) * width), 64 if isinstance(model, MLP) else 8), 256)
    count = model.outputs or 1
    result = np.empty((len(first), len(x), count) if count > 1 else (len(first), len(x)))
    with precision(first.dtype):
        weights = jax.device_put(weights) if len(x) > 4 * rows else weights
        for part in chunks(len(x), rows):
            block = pad(x[part].astype(first.dtype), rows, repeat=True)
            result[:, part] = np.asarray(_outputs(model, weights, block))[:, : part.stop - part.start]
    return result


def outputs(model: Model, weights: Any, x: Floats) -> Floats:
    """Predictions of one network's weights, which for neurons are (parameters, neurons)."""
    return member_outputs(model, jax.tree.map(lambda array: array[None], weights), x)[0]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TrainedNetwork:
    """One network, ŷ(x) = (1/width) Σ σ(x, θᵢ), from `train` or from weights trained elsewhere.

    Args:
        weights: One row θᵢ per neuron, of shape (width, parameters): (a, w, b) for `Dense`.
        neuron: What σ is; `Dense("tanh")` by default.
        inputs: The number of inputs, to check queries against. For `Dense` it follows from the weights.
        columns: The inputs' names, by which data frames of queries are then read.
    """

    weights: Floats
    neuron: AnyNeuron
    inputs: int | None
    columns: Columns = ()

    def __init__(
        self,
        weights: ArrayLike,
        neuron: AnyNeuron | None = None,
        inputs: int | None = None,
        *,
        columns: Sequence[str] = (),
    ) -> None:
        require_neuron(neuron := neuron or Dense())
        array = finite_array("weights", weights)
        if array.ndim == 2 and inputs is None and isinstance(neuron, Dense):
            inputs = max(1, array.shape[1] - neuron.parameters(0))
        size = neuron.parameters(inputs or 1) if isinstance(neuron, Dense) else neuron.size
        if array.ndim != 2 or len(array) == 0 or array.shape[1] != size:
            raise ValueError(
                f"weights must have shape (width, {size}), one row per neuron; got {array.shape}."
            )
        neuron = neuron.pinned(inputs) if inputs else neuron
        settle(self, weights=array, neuron=neuron, inputs=inputs, columns=tuple(columns))

    def __repr__(self) -> str:
        return f"TrainedNetwork(width={self.width}, neuron={self.neuron})"

    @property
    def width(self) -> int:
        """The number of neurons."""
        return len(self.weights)

    def predict(self, x: ArrayLike) -> Floats:
        """ŷ at each row of `x` (queries, inputs): of shape (queries,), or (queries, outputs)."""
        rows = input_rows("x", x, self.inputs, self.columns)
        return outputs(self.neuron.pinned(rows.shape[1]), np.ascontiguousarray(self.weights.T), rows)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TrainedMLP:
    """One `MLP` with its weights, from `train` or from weights trained elsewhere.

    Args:
        layers: For each linear layer, a weight of shape (inputs, outputs) and a bias of shape (outputs,).
            PyTorch stores the transpose of that weight.
        activation: As for `MLP`.
        columns: As for `TrainedNetwork`.

    Attributes:
        architecture: The `MLP` that these weights belong to.
    """

    layers: tuple[Layer, ...]
    architecture: MLP
    columns: Columns = ()

    def __init__(
        self,
        layers: Sequence[tuple[ArrayLike, ArrayLike]],
        activation: Activation | Sequence[Activation] = "relu",
        *,
        columns: Sequence[str] = (),
    ) -> None:
        checked = tuple(Layer(finite_array("A weight", w), finite_array("A bias", b)) for w, b in layers)
        shapes, sizes = [layer.weight.shape for layer in checked], [layer.bias.size for layer in checked]
        if len(checked) < 2:
            raise ValueError("An MLP needs at least two linear layers, with an activation between them.")
        architecture = MLP(sizes[:-1], activation, outputs=sizes[-1]).pinned()
        if shapes != architecture.shapes(len(checked[0].weight)) or any(b.ndim != 1 for _, b in checked):
            raise ValueError(
                "Each layer needs a weight of shape (inputs, outputs) and a bias of shape (outputs,), and "
                f"must take the outputs of the one before; got weights {shapes} and biases of sizes {sizes}."
            )
        settle(self, layers=checked, architecture=architecture, columns=tuple(columns))

    def __repr__(self) -> str:
        return f"TrainedMLP({self.inputs} inputs, {self.architecture})"

    @property
    def inputs(self) -> int:
        """The number of inputs."""
        return len(self.layers[0].weight)

    @property
    def width(self) -> int:
        """The number of neurons in the last hidden layer."""
        return self.architecture.width

    def predict(self, x: ArrayLike) -> Floats:
        """The outputs or logits at each row of `x` (queries, inputs): (queries,), or (queries, outputs)."""
        return outputs(self.architecture, self.layers, input_rows("x", x, self.inputs, self.columns))


Trained = TrainedNetwork | TrainedMLP


def trained(model: Model, weights: Any, inputs: int, columns: Columns = ()) -> Trained:
    """The network that has the trainer's `weights`."""
    if isinstance(model, MLP):
        return TrainedMLP(weights, model.activation, columns=columns)
    return TrainedNetwork(weights.T, model, inputs, columns=columns)
