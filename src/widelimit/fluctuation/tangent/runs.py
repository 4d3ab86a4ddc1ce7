"""Real training runs, read in a way that tells their slow differences from their jitter."""

from typing import NamedTuple

import numpy as np

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.dynamics.sgd import Run
from widelimit.problem.spec import SGD, Problem
from widelimit.runtime.arrays import Floats

_SETTLING_SHARE = 0.02
_SNAPSHOTS = 8
MOST_SAMPLES = 7


def settling_steps(training: SGD) -> int:
    """How many last iterates are averaged to rid a network of its jitter."""
    return max(training.averaged_steps, round(_SETTLING_SHARE * training.steps))


class Reading(NamedTuple):
    """What one run gave.

    Attributes:
        settled: The network whose weights are averaged over `settling_steps`.
        returned: The network that training returns.
        snapshots: The weights of single iterates from those steps, each (parameters, neurons).
        predictions: At the queries, (samples, queries); the first row is the returned network's.
    """

    settled: TrainedNetwork
    returned: TrainedNetwork
    snapshots: list[Floats]
    predictions: Floats


def read_run(problem: Problem, x: Floats, seed: int, member: int, *, nearby: bool = False) -> Reading:
    """Train number `member` of the ensemble that this `seed` gives.

    With `nearby`, iterates just before and after the last step predict too. They are fresh samples of the
    jitter, and they lie evenly on both sides, so that a drift of the variance cancels.
    """
    training, neuron = problem.training, problem.network.neuron
    start, returned_from = training.steps - settling_steps(training), training.steps - training.averaged_steps
    pauses = np.unique(np.linspace(max(start, 0), training.steps, _SNAPSHOTS + 1).round().astype(int)[1:])
    run = Run(problem, seed, member)
    run.advance(start)
    stops = np.union1d(pauses, [max(returned_from, 0)])
    means, snapshots = [], []
    for stop in stops:
        means.append(run.advance(stop))
        if stop in pauses:
            snapshots.append(run.theta)
    run.check()

    def averaged(since: int) -> TrainedNetwork:
        lengths = np.diff(np.maximum(stops, since), prepend=since)
        return TrainedNetwork(np.average(means, axis=0, weights=lengths).T, neuron, problem.data.dim)

    returned = averaged(returned_from)
    predictions = [returned.predict(x)]
    if nearby and training.averaged_steps == 1:
        for pause, theta in list(zip(pauses, snapshots, strict=True))[-2::-1][: MOST_SAMPLES // 2]:
            run.advance(2 * training.steps - pause)
            predictions += [outputs(neuron, theta, x), outputs(neuron, run.theta, x)]
    return Reading(averaged(start), returned, snapshots, np.array(predictions))
