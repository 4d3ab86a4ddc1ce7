"""Rare rows with large residuals. They can carry the variance, and runs that all missed them still agree."""

from typing import NamedTuple

import numpy as np

from widelimit.dynamics.network import outputs
from widelimit.problem.data import Rule, Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio

_EXTREME_ROWS, _OTHER_ROWS = 32, 64  # Of each kind, that the network is evaluated on.
# A population stands as the rows that so many runs would read, within these limits.
_POOLED_RUNS, _POOLED_ROWS = 256, (2**10, 2**15)
_COMMON_AMONG = 100  # Rows. A residual that so many are likely to reach is not rare, however short the run.


class Residuals(NamedTuple):
    """A trained network's squared residuals, from the largest down. A large input counts for more."""

    squares: Floats
    weights: Floats

    @classmethod
    def of(cls, problem: Problem, theta: Floats, seed: int) -> "Residuals":
        """From the rows with the most extreme targets and inputs, and a sample of the others."""
        rng = np.random.default_rng(seed)
        x, y, weights, _ = _pool(problem, rng)
        rows, sizes = np.flatnonzero(weights), np.einsum("ni,ni->n", x, x)
        leverage = 1 + ratio(sizes, weights @ sizes)
        if len(rows) > 2 * _EXTREME_ROWS + _OTHER_ROWS:
            scores = np.abs(y - weights @ y), sizes
            tops = [rows[np.argpartition(-score[rows], _EXTREME_ROWS)[:_EXTREME_ROWS]] for score in scores]
            rows, rest = np.union1d(*tops), weights.copy()
            rest[rows] = 0
            others = rng.choice(len(y), _OTHER_ROWS, p=rest / rest.sum())
            weights = np.concatenate([weights[rows], np.full(_OTHER_ROWS, rest.sum() / _OTHER_ROWS)])
            rows = np.concatenate([rows, others])
        else:
            weights = weights[rows]
        squares = leverage[rows] * (y[rows] - outputs(problem.network.neuron, theta, x[rows])) ** 2
        order = np.argsort(-squares)
        return cls(squares[order], weights[order])


class RareRows(NamedTuple):
    """What runs may have missed. Arrays are shaped as the law's."""

    residuals: Residuals
    rows: Floats  # How many of a run's rows tell on its result; training forgets the others.
    usual: Floats  # The batches' variance in a run that meets no rare row.

    @np.errstate(over="ignore", invalid="ignore")
    def error(self, runs: int | Floats, variance: Floats) -> Floats:
        """The root mean square of what so many `runs` miss, as a share of the `variance` that they show."""
        squares, weights = self.residuals
        chances, rows = np.cumsum(weights), self.rows[..., None]
        common = (chances * np.maximum(rows, _COMMON_AMONG) >= 1) @ (weights * squares)
        missed = np.exp(-chances * rows * np.expand_dims(runs, -1) / 2) @ (weights * squares)
        # Derivatives that exploded overstate the batches' part.
        return np.nan_to_num(ratio(missed, common) * np.fmin(ratio(self.usual, variance), 1))


def _pool(problem: Problem, rng: np.random.Generator) -> Rule:
    if isinstance(problem.data, Table):
        return problem.data.rule()
    count = int(np.clip(_POOLED_RUNS * problem.training.steps * problem.training.batch_size, *_POOLED_ROWS))
    return Rule(*problem.data.draw(rng, count), np.full(count, 1 / count), 0.0)
