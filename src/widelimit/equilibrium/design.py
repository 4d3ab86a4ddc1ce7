"""The matrix φ_z(x) of rows against hidden parameters, in float64, as an operator of any size.

Call everything here inside `double_precision()`. Nodes `z` are (hidden parameters, nodes). Unlike a network's
outputs, it is also summed over the rows, and its nodes are too many to hold against a block of rows at once.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from jax import Array

from widelimit.equilibrium.objective import Form, Objective
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.neurons import neuron_values
from widelimit.runtime.arrays import Floats, bucket, chunks, pad
from widelimit.runtime.compilation import compiled, precision

# Tiles of a few fixed shapes stay in cache and compile once, however many nodes a solver comes to use.
_TILE_ROWS, _TILE_NODES, _TILE_ENTRIES = 128, 1024, 3 * 2**15
_MOST_STORED = 2**24


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64, on one BLAS thread: between our small products, more would only spin."""
    with precision(np.float64), single_blas_thread():
        yield


@compiled("form")
def _potentials(form: Form, z: Array) -> Array:
    return form.potentials(z)


def _node_tiles(z: Floats, widest: int = _TILE_NODES) -> Iterator[tuple[slice, Floats]]:
    """The nodes as padded neurons of amplitude 1."""
    for part in chunks(z.shape[1], widest):
        tile = np.zeros((1 + len(z), widest if part.stop - part.start > _TILE_NODES else _TILE_NODES))
        tile[0], tile[1:, : part.stop - part.start] = 1, z[:, part]
        yield part, tile


class DesignMatrix:
    """φ at rows `x` and nodes `z`. With `reused`, a small one is stored instead of computed at each use."""

    def __init__(self, form: Form, x: Floats, z: Floats, *, reused: bool = False) -> None:
        self._form, self._x, self._z = form, x, z
        self._stored = self.dense() if reused and len(x) * z.shape[1] <= _MOST_STORED else None

    def _tiles(self) -> Iterator[tuple[slice, slice, Floats]]:
        height = min(bucket(len(self._x), 32), _TILE_ROWS)
        blocks = [(rows, pad(self._x[rows], height, repeat=True)) for rows in chunks(len(self._x), height)]
        for nodes, theta in _node_tiles(self._z, max(_TILE_NODES, _TILE_ENTRIES // height)):
            for rows, x in blocks:
                values = np.asarray(neuron_values(self._form.neuron, x, theta))
                yield rows, nodes, values[: rows.stop - rows.start, : nodes.stop - nodes.start]

    def dense(self, scale: Floats | None = None) -> Floats:
        """The matrix (rows, nodes), each row times its `scale`."""
        matrix = np.empty((len(self._x), self._z.shape[1]))
        for rows, nodes, values in self._tiles():
            np.multiply(values, 1.0 if scale is None else scale[rows, None], out=matrix[rows, nodes])
        return matrix

    def over_rows(self, coefficients: Floats) -> Floats:
        """`coefficients @ φ`."""
        if self._stored is not None:
            return coefficients @ self._stored
        total = np.zeros((*coefficients.shape[:-1], self._z.shape[1]))
        for rows, nodes, values in self._tiles():
            total[..., nodes] += coefficients[..., rows] @ values
        return total

    def over_nodes(self, coefficients: Floats) -> Floats:
        """`φ @ coefficients`."""
        if self._stored is not None:
            return self._stored @ coefficients
        total = np.zeros((len(self._x), *coefficients.shape[1:]))
        for rows, nodes, values in self._tiles():
            total[rows] += values @ coefficients[nodes]
        return total


def potential_at(objective: Objective, z: Floats) -> Floats:
    """V at each node."""
    if objective.quadratic:
        return np.einsum("ij,ij->j", z, z) * (objective.hidden_decay / 2)
    potentials = np.empty(z.shape[1])
    for part, tile in _node_tiles(z):
        potentials[part] = np.asarray(_potentials(objective.form, tile[1:]))[: part.stop - part.start]
    if not (potentials > -np.inf).all():
        where = z[:, (potentials > -np.inf).argmin()]
        raise ValueError(f"potential is not a number at z = {where}; it must be defined for every z.")
    return potentials
