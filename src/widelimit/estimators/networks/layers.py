"""Two-layer networks side by side, and their forward pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from widelimit.estimators.networks.encoding import Encoding
from widelimit.runtime.arrays import Floats, chunks

_BLOCK_ENTRIES = 49_152  # So many activations stay in the processor's cache.


def _silu(z: Any) -> Any:
    """z·sigmoid(z), for NumPy or JAX arrays. Both evaluate tanh many at a time, and it cannot overflow."""
    half = 0.5 * z
    return half + half * z.__array_namespace__().tanh(half)


def _gelu(z: Floats) -> Floats:
    from scipy.special import ndtr  # A slow import, which only a file of version 1 needs.

    return z * ndtr(z)


def _sine(z: Any) -> Any:
    """sin z to within 5e-4, as a polynomial, which a CPU evaluates many at a time."""
    turns = z / np.pi - 2 * z.__array_namespace__().round(z / (2 * np.pi))
    square = turns**2
    return turns * (1 - square) * (3.1395 + square * (-1.9985 + square * 0.4388))


ACTIVATIONS: dict[str, Callable[[Any], Any]] = {"silu": _silu, "gelu": _gelu, "sine": _sine}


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
        activation: A key of `ACTIVATIONS`.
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

    @cached_property
    def _hidden(self) -> Floats:
        # In float32, BLAS would round a row's answer differently alone and in each place of a batch.
        return self.hidden.astype(np.float64)

    def blocks(self, rows: int) -> Iterator[slice]:
        return chunks(rows, max(_BLOCK_ENTRIES // max(self.hidden.shape), 32))

    def preactivations(self, columns: Floats) -> Floats:
        """In float64: (rows, neurons)."""
        z = columns @ self._hidden
        z += self.biases
        return z

    def features(self, x: Floats) -> Floats:
        """The neurons' activations at standardised inputs: (rows, neurons)."""
        return ACTIVATIONS[self.activation](self.preactivations(self.encoding(x)))

    def read_out(self, features: Floats) -> Floats:
        """The outputs: (rows, outputs)."""
        return features @ self.amplitudes / len(self.biases) + self.intercept

    def __call__(self, x: Floats) -> Floats:
        """The outputs at standardised inputs, in flat memory: (rows, outputs)."""
        outputs = np.empty((len(x), len(self.intercept)))
        for part in self.blocks(len(x)):
            outputs[part] = self.read_out(self.features(x[part]))
        return outputs
