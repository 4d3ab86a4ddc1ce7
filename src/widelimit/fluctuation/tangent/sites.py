"""Any loss on any data, as weighted least squares at some sites.

A site is a row together with one direction in the space of outputs. Near a trained network, the loss is
Σ share·curvature·(residual − change of the output along that direction)²/2 over the sites.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.interop.networks import AnyNetwork
from widelimit.numerics.resampling import systematic_sample
from widelimit.problem.data import Data, Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, Indices, chunks
from widelimit.runtime.memory import require_memory

_NODES_PER_INPUT, _MOST_NODES = 256, 4096
_NEGLIGIBLE_SHARE = 1e-15
# A row that is confidently wrong has no curvature, and so an unbounded residual; its chance counts as this.
_LEAST_CHANCE = 1e-3
_MOST_ROWS, _NUMBERS_AT_ONCE = 2**16, 2**21


def distinct_rows(data: Data) -> tuple[Table, Indices, Floats]:
    """A table that stands for the data, its distinct rows, and the share of training's draws that each has.

    The rows come in a canonical order, so that weight 2 gives just what a duplicated row gives.
    """
    rng = np.random.default_rng(0)
    if not isinstance(data, Table):
        rule = data.rule(min(_NODES_PER_INPUT * data.dim, _MOST_NODES), rng)
        rows = np.flatnonzero(rule.weights > _NEGLIGIBLE_SHARE)
        return Table(rule.x, rule.target), rows, rule.weights[rows]
    used = np.flatnonzero(data.weights > _NEGLIGIBLE_SHARE * data.count)
    # Sorting by one random projection finds duplicates, and spreads a systematic sample over the inputs.
    targets = data.y.reshape(len(data.y), -1)
    keys = sum(np.einsum("ni,i->n", part, rng.normal(size=part.shape[1])) for part in (targets, data.X))
    _, first, group = np.unique(np.asarray(keys)[used], return_index=True, return_inverse=True)
    return data, used[first], np.bincount(group, data.weights[used]) / data.count


def thin(importance: Floats, most: int) -> tuple[Indices, Floats]:
    """A systematic sample of at most `most` entries, and the chance that each had of being in it."""
    if np.count_nonzero(importance) <= most:
        return (kept := np.flatnonzero(importance)), np.ones(len(kept))
    # The most important entries are certain, and the others share the places that are left.
    ordered = np.sort(importance)
    thresholds = np.cumsum(ordered)[::-1][:most] / np.arange(most, 0, -1)
    chances = np.minimum(importance / thresholds.min(), 1)
    kept = np.unique(systematic_sample(chances, most, 0.5))
    return kept, chances[kept]


def split_loss(problem: Problem, f: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The directions (rows, sites, outputs), curvatures and residuals (rows, sites) of the rows' sites.

    A row's first site lies along its residual. Its others have none, and hold the rest of its curvature.
    """
    force = problem.criterion.residual(f, y).reshape(len(f), -1)
    root = problem.criterion.curvature_root(f).reshape(len(f), problem.outputs, problem.outputs)
    vectors = root
    if problem.outputs > 1:
        hessian = root @ root.mT
        floor = 1e-9 * np.trace(hessian, axis1=1, axis2=2)[:, None, None] + 1e-100
        unit = root.mT @ np.linalg.solve(hessian + floor * np.eye(problem.outputs), force[:, :, None])
        unit /= np.linalg.norm(unit, axis=1, keepdims=True) + 1e-100
        vectors = np.concatenate([root @ unit, root - root @ unit @ unit.mT], axis=2).mT
    curvatures = np.einsum("nso,nso->ns", vectors, vectors) + 1e-200
    directions, residuals = vectors / np.sqrt(curvatures)[:, :, None], np.zeros_like(curvatures)
    along = np.einsum("no,no->n", force, directions[:, 0])
    curvatures[:, 0] = np.maximum(curvatures[:, 0], problem.classifies * _LEAST_CHANCE * along**2)
    residuals[:, 0] = along / curvatures[:, 0]
    return directions, curvatures, residuals


def split_rows(
    problem: Problem, networks: Sequence[AnyNetwork], table: Table, rows: Indices, sites: slice = slice(None)
) -> list[Floats]:
    """`split_loss` at the networks' mean output, in flat memory but for the `sites` that are kept."""
    parts = []
    for part in chunks(len(rows), max(_NUMBERS_AT_ONCE // max(problem.outputs**2, table.dim), 1)):
        f = np.mean([network.predict(table.X[rows[part]]) for network in networks], axis=0)
        parts.append([array[:, sites].copy() for array in split_loss(problem, f, table.y[rows[part]])])
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


class Sites(NamedTuple):
    """Sites that stand for the data.

    Attributes:
        rows: The row of `table` that each lies at.
        directions: Unit vectors, (sites, outputs).
        curvatures: The loss's second derivative along them.
        residuals: The step along them that would take the row's loss to its least.
        shares: The share of training's draws that each stands for.
        copies: The weight of its row in the table.
        importance: What `thinned` samples by, for a unit of share.
        table: Holds the rows.
        size: The size of the sample, which is infinite for a population.
    """

    rows: Indices
    directions: Floats
    curvatures: Floats
    residuals: Floats
    shares: Floats
    copies: Floats
    importance: Floats
    table: Table
    size: float

    @classmethod
    def of(cls, problem: Problem, networks: Sequence[AnyNetwork], most: int = _MOST_ROWS) -> Self:
        """The sites of at most `most` rows, at the mean output of the `networks`."""
        table, rows, shares = distinct_rows(problem.data)
        size = table.count if isinstance(problem.data, Table) else math.inf
        kept, chances = thin(shares, min(most, max(_NUMBERS_AT_ONCE // problem.outputs**2, 512)))
        require_memory(24 * len(kept) * problem.outputs**2, "The loss's curvature", "use fewer outputs")
        directions, curvatures, residuals = split_rows(problem, networks, table, rows[kept])
        importance = np.maximum(curvatures, problem.classifies * (curvatures * residuals) ** 2)
        importance *= importance > 1e-12 * importance.max()
        each = np.repeat(np.arange(len(kept)), curvatures.shape[1])
        stands_for, copies = (shares[kept] / chances)[each], shares[kept][each] * size
        arrays = directions.reshape(len(each), -1), curvatures.ravel(), residuals.ravel()
        return cls(rows[kept][each], *arrays, stands_for, copies, importance.ravel(), table, size)

    @property
    def x(self) -> Floats:
        """Their inputs."""
        return self.table.X[self.rows]

    @property
    def weights(self) -> Floats:
        """Their weights in the least squares."""
        return self.shares * self.curvatures

    def take(self, sites: Indices | slice) -> Self:
        """Some of them, with their shares as they are."""
        arrays: list[Any] = [each[sites] if isinstance(each, np.ndarray) else each for each in self]
        return type(self)(*arrays)

    def thinned(self, most: int) -> Self:
        """At most `most` that stand for them all, in the order in which draws would first meet them."""
        kept, chances = thin(self.shares * self.importance, most)
        some = self.take(kept)._replace(shares=self.shares[kept] / chances)
        waits = np.random.default_rng(0).exponential(size=len(kept)) / (some.shares * some.importance)
        return some.take(np.argsort(waits))
