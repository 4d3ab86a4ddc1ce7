"""Fresh quadrature nodes for each step of a coarse run.

One step's nodes need not fill the space, since their errors average out over the steps.
"""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from jax import Array

from widelimit.numerics.quadrature import golden_sequence, sobol_blocks
from widelimit.problem.data import Data, Table
from widelimit.runtime.arrays import Floats, ratio

_MOST_CROWDED_INPUTS = 3  # With more, the weights would grow too uneven.


class Nodes(NamedTuple):
    """The rules of some consecutive steps: inputs (steps, nodes, inputs), targets and weights."""

    x: Array
    y: Array
    weights: Array


def fresh_nodes(data: Data, rng: np.random.Generator, steps: int, nodes: int) -> Iterator[Nodes]:
    """Endless rules in float32, for so many `steps` at a time. A population's labels have no noise."""
    if isinstance(data, Table):
        yield from _rows(data, rng, steps, nodes)
        return
    for points in _strata(rng, steps, nodes) if data.dim == 1 else sobol_blocks(rng, steps * nodes, data.dim):
        unit, weights = points.reshape(steps, nodes, data.dim), np.ones((steps, nodes))
        if data.dim <= _MOST_CROWDED_INPUTS:
            # Crowding the ends, as Chebyshev's points do, raises the order of the rule and covers the tails.
            weights = np.sin(np.pi * unit).prod(axis=2)
            unit = np.clip(np.sin(np.pi / 2 * unit) ** 2, 1e-12, 1 - 1e-12)
        x = data.inputs.from_uniform(unit.reshape(-1, data.dim)).astype(np.float32)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        yield Nodes._make([x.reshape(unit.shape), data.labels(x).reshape(weights.shape), weights])


def _strata(rng: np.random.Generator, steps: int, nodes: int) -> Iterator[Floats]:
    """One point in each of `nodes` equal parts of the unit interval. Later steps fill the gaps."""
    shift = rng.random()
    for first in count(0, steps):
        yield (np.arange(nodes) + (golden_sequence(first, steps)[:, None] + shift) % 1) / nodes


def _rows(table: Table, rng: np.random.Generator, steps: int, nodes: int) -> Iterator[Nodes]:
    """Rows spread evenly over the targets. Outliers come more often and weigh less, so none is missed."""
    shares = table.weights / table.count
    if len(shares) <= nodes:
        rule = table.rule().padded(nodes, np.float32)
        while True:
            yield Nodes._make(np.stack([part] * steps) for part in rule[:3])
    sizes = np.column_stack([(table.y - shares @ table.y) ** 2, (table.X**2).sum(axis=1)])
    chances = shares * np.sqrt(1 + ratio(sizes, shares @ sizes).mean(axis=1) ** 2)
    chances /= chances.sum()
    order = np.argsort(table.y)
    ends = np.cumsum(chances[order])
    for unit in _strata(rng, steps, nodes):
        rows = order[np.searchsorted(ends, unit * ends[-1], side="right")]
        yield Nodes._make([*table.take(rows), (shares[rows] / (nodes * chances[rows])).astype(np.float32)])
