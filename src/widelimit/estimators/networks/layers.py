"""Two-layer networks side by side, and their forward pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from widelimit.estimators.networks.encoding import Encoding
from widelimit.runtime.arrays import Floats, chunks, pad

# A block's activations stay in cache. All blocks are padded to this size, because BLAS rounds a product
# differently for each shape, and a row must get the same answer alone as in any batch.
_BLOCK_ROWS = 96


def silu(z: Any) -> Any:
    """z·sigmoid(z), for NumPy or JAX arrays. Both evaluate tanh many at a time, and it cannot overflow."""
    half = 0.5 * z
    return half + half * z.__array_namespace__().tanh(half)


def _gelu(z: Floats) -> Floats:
    from scipy.special import ndtr  # A slow import, which only a file of version 1 needs.

    return z * ndtr(z)


def _sine(z: Floats) -> Floats:
    turns = z / np.pi - 2 * np.round(z / (2 * np.pi))
    square = turns**2
    return turns * (1 - square) * (3.1395 + square * (-1.9985 + square * 0.4388))


ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {"silu": silu, "gelu": _gelu, "sine": _sine}


def product(rows: Floats, matrix: Floats) -> Floats:
    """`rows @ matrix`, with the rows along BLAS's vector lanes, where each is rounded as any other is."""
    return (matrix.T @ rows.T).T


def in_blocks(*arrays: Floats) -> Iterator[tuple[slice, int, list[Floats]]]:
    """Each block's rows, their number, and that part of each array, padded."""
    for part in chunks(len(arrays[0]), _BLOCK_ROWS):
        yield part, part.stop - part.start, [pad(array[part], _BLOCK_ROWS) for array in arrays]


@dataclass(frozen=True, eq=False)
class Networks:
    """The mean of `members` networks, which is one network that holds all their neurons, member by member.

    Its outputs are intercept + the mean over neurons of amplitude·activation(columns·hidden + bias).

    Attributes:
        encoding: Turns standardised inputs into columns.
        hidden: (columns, neurons), in float32 as are the next two.
        biases: (neurons,).
        amplitudes: (neurons, outputs). There is one output, or a logit for each class, centred.
        intercept: (outputs,).
        activation: A key of `ACTIVATIONS`. New networks use `"silu"`.
    """

    encoding: Encoding
    hidden: Floats
    biases: Floats
    amplitudes: Floats
    intercept: Floats
    activation: str = "silu"
    members: int = 1

    @classmethod
    def joined(cls, members: Sequence[Self]) -> Self:
        """The mean of single networks of one width and encoding."""
        return replace(
            members[0],
            hidden=np.hstack([member.hidden for member in members]),
            biases=np.concatenate([member.biases for member in members]),
            amplitudes=np.vstack([member.amplitudes for member in members]),
            intercept=np.mean([member.intercept for member in members], axis=0),
            members=len(members),
        )

    @property
    def width(self) -> int:
        """Of one member."""
        return len(self.biases) // self.members

    def preactivations(self, columns: Floats) -> Floats:
        """(rows, neurons)."""
        z = product(columns, self.hidden)
        z += self.biases
        return z

    def features(self, x: Floats) -> Floats:
        """The neurons' activations at standardised inputs: (rows, neurons)."""
        return ACTIVATIONS[self.activation](self.preactivations(self.encoding(x)))

    def read_out(self, features: Floats) -> Floats:
        """The outputs, in float64: (rows, outputs)."""
        return features.astype(np.float64) @ self.amplitudes / len(self.biases) + self.intercept

    def __call__(self, x: Floats) -> Floats:
        """The outputs at standardised inputs, in flat memory: (rows, outputs)."""
        outputs = np.empty((len(x), len(self.intercept)))
        for part, count, (block,) in in_blocks(x):
            outputs[part] = self.read_out(self.features(block))[:count]
        return outputs
