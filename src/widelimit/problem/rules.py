"""Quadrature rules that do not step over a narrow feature or a jump of a population's target."""

import numpy as np

from widelimit.numerics.quadrature import tensor_rule
from widelimit.problem.data import Data, Population, Rule
from widelimit.runtime.arrays import Floats

MOST_NODES, _FINE_POINTS = 1024, 2**17


def resolving_rule(
    data: Data, nodes: int, rng: np.random.Generator, tolerance: float, variant: int = 0
) -> Rule:
    """A rule of at least `nodes` rows, with more if the target's mean or size is off by `tolerance` of it.

    No rule of points settles on a jump, so the last resort is the target's mean over each of many cells.
    With three inputs or more a rule is a sample, and is taken as it comes.
    """
    rule = data.rule(nodes, rng, variant)
    if not isinstance(data, Population) or data.dim > 2:
        return rule
    x, target, weights = _cells(data, max(nodes, MOST_NODES))
    fine = Rule(None, target.ravel(), np.repeat(weights / target.shape[1], target.shape[1]), 0.0)
    while rule.gap_to(fine) > tolerance * np.sqrt(fine.weights @ fine.target**2):
        if nodes >= MOST_NODES:
            return Rule(x, target.mean(axis=1), weights, data.noise**2 + weights @ target.var(axis=1))
        nodes = min(2 * nodes, MOST_NODES)
        rule = data.rule(nodes, rng, variant)
    return rule


def _cells(data: Population, count: int) -> tuple[Floats, Floats, Floats]:
    """The centres of at most `count` cells, the target at many points of each, and their weights."""
    shares = data.inputs.unit_rule(int(count ** (1 / data.dim)))[1]
    starts, weights = tensor_rule(np.cumsum(shares) - shares, shares, data.dim)
    sides = tensor_rule(shares, shares, data.dim)[0]
    points = round((_FINE_POINTS / count) ** (1 / data.dim))
    within = tensor_rule((np.arange(points) + 0.5) / points, np.ones(points), data.dim)[0]
    unit = np.minimum(starts[:, None] + sides[:, None] * within, np.nextafter(1, 0))
    x = data.inputs.from_uniform(unit.reshape(-1, data.dim))
    return x.reshape(unit.shape).mean(axis=1), data.labels(x).reshape(len(weights), -1), weights
