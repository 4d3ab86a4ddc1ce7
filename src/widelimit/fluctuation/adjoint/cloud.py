"""The covariance formula (4.1) on one cloud of particles."""

import math
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.flow import Path
from widelimit.fluctuation.adjoint.noise import BatchNoise
from widelimit.fluctuation.adjoint.sweep import Sweep, block_size
from widelimit.fluctuation.observables import Observables, Probe, evaluate
from widelimit.numerics.lowrank import spanning_rows
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio

# Variances are what is left after large cancellations, so a basis must be closer than the tolerance.
_BASIS_TOLERANCE = 0.2


class Answer(NamedTuple):
    """One cloud's answer. The first axis runs over times and, within each, over test functions."""

    mean: Floats
    init: Floats
    sgd: Floats
    row_effects: Floats  # I − E[I], for each row of the rule.
    drift: Floats  # The part of `mean` that is `Sweep.drift`.
    speed: Floats  # The mean's rate of change, over the last tenth of the time.
    kurtosis: Floats  # Of f(0, θ) over the particles.


class _Bundle:
    """Test functions on their way back in time, as `mix` times a few that are really carried."""

    def __init__(self, path: Path, total: int, joint: bool) -> None:
        self.path, self.joint = path, joint
        theta = path.thetas[0]
        self.probe = Probe(
            np.empty((0, theta.shape[1]), theta.dtype), np.empty((0, *theta.shape), theta.dtype)
        )
        self.mix = np.zeros((total, 0))
        self.noise = np.zeros((total, total) if joint else total)
        self.row_effects = np.zeros((total, len(path.forces.rule.weights)))
        self.drift = np.zeros(total)

    def spread(self, covariance: Floats) -> Floats:
        """A covariance between the carried functions, as that of all: whole if `joint`, else its diagonal."""
        left = self.mix @ covariance
        return left @ self.mix.T if self.joint else np.einsum("fc,fc->f", left, self.mix)

    def add(self, probe: Probe, first: int) -> None:
        """Take on new test functions, numbered from `first`."""
        values = probe.values - probe.values.mean(axis=1, keepdims=True)  # Constants do not fluctuate.
        self.mix = np.hstack([self.mix, np.eye(len(self.mix), len(values), -first)])
        self.probe = Probe(*map(np.concatenate, zip(self.probe, (values, probe.gradients), strict=True)))
        block = block_size(self.path)
        if self.mix.shape[1] > block:
            matrix = np.hstack([self.probe.values, self.probe.gradients.reshape(self.mix.shape[1], -1)])
            chosen, mix = spanning_rows(matrix, _BASIS_TOLERANCE * self.path.tolerance)
            if math.ceil(len(chosen) / block) < math.ceil(len(matrix) / block):
                self.probe, self.mix = Probe(*(part[chosen] for part in self.probe)), self.mix @ mix

    def carry_back(self, start: float, end: float, *, averaging: bool = False) -> None:
        """Go back from `end` to `start`. While `averaging`, the gradients enter evenly over that time."""
        if end <= start:
            return
        probe, source = self.probe, None
        if averaging:
            probe, source = Probe(probe.values, 0 * probe.gradients), probe.gradients / (end - start)
        sweep = Sweep(self.path, start, end, probe, source)
        batches = BatchNoise(sweep)
        noise, effects = batches.in_layer(), np.zeros((len(probe.values), self.row_effects.shape[1]))
        for steps, responses, integrals in sweep:
            noise += batches.covariance(responses, sweep.residuals[steps], sweep.weights[steps])
            effects += np.einsum("sfn,sn->fn", integrals, sweep.residuals[steps])
        self.probe = sweep.probe
        self.noise += self.spread(noise)
        self.row_effects += self.mix @ effects
        self.drift += self.mix @ sweep.drift


def estimate(problem: Problem, path: Path, observables: Observables, *, joint: bool = False) -> Answer:
    """Solve (T) for all `observables`. With `joint`, `init` and `sgd` are whole covariances."""
    training, count = problem.training, len(observables.queries)
    times = np.array([training.duration]) if observables.times is None else observables.times
    bundle, (mean, speed) = _Bundle(path, len(times) * count, joint), np.zeros((2, len(times), count))
    now = float(times.max())
    for index in np.argsort(-times):
        bundle.carry_back(times[index], now)
        now = float(times[index])
        averaged = observables.times is None and training.averaged_steps > 1
        start = now - training.step_size * (training.averaged_steps - 1) if averaged else now
        probe = evaluate(observables, path.average(start, now))
        mean[index] = probe.values.mean(axis=1, dtype=np.float64)
        if now:
            velocity = (path.at(now) - path.at(0.9 * now)) / (0.1 * now)
            speed[index] = np.tensordot(probe.gradients, velocity, 2) / velocity.shape[1]
        bundle.add(probe, index * count)
        bundle.carry_back(start, now, averaging=True)
        now = start
    bundle.carry_back(0.0, now)

    values = bundle.probe.values.astype(np.float64)
    values -= values.mean(axis=1, keepdims=True)
    scale = 1 / (values.shape[1] * problem.network.width)
    init = bundle.spread(values @ values.T * scale)
    sgd = bundle.noise * (training.step_size / training.batch_size)
    if path.forces.noise is not None:
        # What differs between twins is the injected noise, to first order in it.
        odd = np.subtract(*np.split(values, 2, axis=1))
        injected = bundle.spread(odd @ odd.T * (scale / 2))
        init, sgd = init - injected, sgd + injected
    weights = path.forces.rule.weights.astype(np.float64)
    effects = ratio(bundle.row_effects, np.sqrt(weights))
    kurtosis = np.zeros(len(bundle.mix))
    if not joint:
        squares = (bundle.mix @ values) ** 2
        kurtosis = ratio((squares**2).mean(axis=1), squares.mean(axis=1) ** 2)
    effects -= (effects @ weights)[:, None]
    return Answer(mean.ravel() + bundle.drift, init, sgd, effects, bundle.drift, speed.ravel(), kurtosis)
