"""A network with known weights."""

from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.problem.checks import finite_array, input_rows, settle
from widelimit.problem.neurons import AnyNeuron, Dense
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.compilation import compiled, precision

_ENTRIES_PER_CHUNK = 2**16  # The activations of a chunk stay in cache.


@compiled("neuron")
def _output(neuron: AnyNeuron, x: Array, theta: Array) -> Array:
    return neuron.at(x, theta).output()


def outputs(neuron: AnyNeuron, theta: Floats, x: Floats) -> Floats:
    """Predictions of weights (parameters, neurons), in their precision, in flat memory and one program."""
    rows = int(np.clip(_ENTRIES_PER_CHUNK // theta.shape[1], 8, 256))
    result = np.empty(len(x))
    with precision(theta.dtype):
        for part in chunks(len(x), rows):
            block = pad(x[part].astype(theta.dtype), rows, repeat=True)
            result[part] = np.asarray(_output(neuron, block, theta))[: part.stop - part.start]
    return result


@dataclass(frozen=True, eq=False, init=False, repr=False)
class TrainedNetwork:
    """One network, ŷ(x) = (1/width) Σ σ(x, θᵢ), from `train` or from weights trained elsewhere.

    Args:
        weights: One row θᵢ per neuron, of shape (width, parameters): (a, w, b) for `Dense`.
        neuron: What σ is; `Dense("tanh")` by default.
        inputs: The number of inputs, to check queries against. For `Dense` it follows from the weights.
    """

    weights: Floats
    neuron: AnyNeuron
    inputs: int | None

    def __init__(
        self, weights: ArrayLike, neuron: AnyNeuron | None = None, inputs: int | None = None
    ) -> None:
        neuron = neuron or Dense()
        array = finite_array("weights", weights)
        if array.ndim == 2 and inputs is None and isinstance(neuron, Dense):
            inputs = max(1, array.shape[1] - neuron.parameters(0))
        size = neuron.parameters(inputs or 1) if isinstance(neuron, Dense) else neuron.size
        if array.ndim != 2 or len(array) == 0 or array.shape[1] != size:
            raise ValueError(
                f"weights must have shape (width, {size}), one row per neuron; got {array.shape}."
            )
        settle(self, weights=array, neuron=neuron, inputs=inputs)

    def __repr__(self) -> str:
        return f"TrainedNetwork(width={self.width}, neuron={self.neuron})"

    @property
    def width(self) -> int:
        """The number of neurons."""
        return len(self.weights)

    def predict(self, x: ArrayLike) -> Floats:
        """ŷ at each row of `x` (queries, inputs)."""
        return outputs(self.neuron, np.ascontiguousarray(self.weights.T), input_rows("x", x, self.inputs))
