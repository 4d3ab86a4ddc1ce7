"""Whether a user's networks could be runs of the recipe that they are said to come from."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from widelimit.dynamics.network import TrainedMLP, TrainedNetwork
from widelimit.estimate.blend import TINY
from widelimit.fluctuation.tangent.probes import probe_rows
from widelimit.fluctuation.tangent.runs import predict_run
from widelimit.interop.networks import AnyNetwork
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

FEWEST_TO_CHECK = 5
_FALSE_ALARMS = 1e-4  # For each trait.
# Smaller ratios than these do not count, however sure: the traits' tails are heavier than normal ones.
_LEAST_NORM_RATIO, _LEAST_DISTANCE_RATIO = 1.04, 1.4
_ROWS = 256


def _norms(network: AnyNetwork) -> list[float]:
    if isinstance(network, TrainedMLP):
        return [float(np.linalg.norm(layer.weight)) for layer in network.layers]
    assert isinstance(network, TrainedNetwork)
    return [float(np.linalg.norm(network.weights))]


def _distances(
    problem: Problem, theirs: Sequence[AnyNetwork], ours: Sequence[AnyNetwork], x: Floats
) -> Floats:
    """Each network's typical distance from the mean of our other runs, in units of their spread."""
    values = predict_run(problem, (*theirs, *ours), x).reshape(len(theirs) + len(ours), -1)
    own, count = values[len(theirs) :], len(ours)
    gaps = np.abs(values - own.mean(axis=0))
    gaps[len(theirs) :] *= np.sqrt((count + 1) / (count - 1))
    return np.mean(gaps / (gaps.mean(axis=0) + TINY), axis=1)


def contradiction(problem: Problem, theirs: Sequence[AnyNetwork], ours: Sequence[AnyNetwork]) -> str:
    """How `theirs` differ from `ours`, which are real runs of `problem`; empty if chance explains it."""
    rows = problem.data.draw(np.random.default_rng(0), _ROWS)[0]
    traits = {
        f"their predictions {where} lie {{:.2g}} times as far from the recipe's mean as its own runs do": (
            _distances(problem, theirs, ours, x),
            _LEAST_DISTANCE_RATIO,
        )
        for where, x in (("on the rows", rows), ("between the rows", probe_rows(problem.data, _ROWS)))
    }
    for layer, norms in enumerate(np.transpose([_norms(network) for network in (*theirs, *ours)])):
        traits[f"the weights of their layer {layer} are {{:.3g}} times as large as the recipe gives"] = (
            norms,
            _LEAST_NORM_RATIO,
        )
    for words, (values, least) in traits.items():
        first, second = np.split(np.log(values + TINY), [len(theirs)])
        gap, freedom = first.mean() - second.mean(), len(values) - 2
        pooled = (len(first) * first.var() + len(second) * second.var()) / freedom
        limit = stdtrit(freedom, 1 - _FALSE_ALARMS / 2) * np.sqrt(pooled * (1 / len(first) + 1 / len(second)))
        if abs(gap) > max(limit, np.log(least)):
            return words.format(np.exp(gap))
    return ""
