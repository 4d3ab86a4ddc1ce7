"""One wide trained network in place of the mean-field flow, as in the paper's experiment."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from widelimit.dynamics.members import Members
from widelimit.dynamics.network import outputs
from widelimit.problem.data import Rule
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory

# From times to the particles (times, 2, particles) and the residuals (times, rows) there.
MeanField = Callable[[Floats], tuple[Floats, Floats]]


def proxy_field(problem: Problem, rule: Rule, width: int, steps: int, seed: int) -> MeanField:
    """One real network of this `width` at the same α and t, kept at each of `steps` equal time steps."""
    training, neuron = problem.training, problem.network.neuron
    require_memory(
        8.0 * width * (steps + 1), "The proxy network's trajectory", "reduce proxy_width or raise time_step"
    )
    total = max(steps, round(training.steps * width / problem.network.width))
    training = replace(training, step_size=training.duration / total, steps=total)
    run = Members(Problem(replace(problem.network, width=width), problem.data, training), seed, [0], lanes=1)
    thetas = np.empty((steps + 1, 2, width), np.float32)
    for index in range(steps + 1):
        thetas[index] = run.advance(round(index * total / steps))[0]
    residuals = np.array([rule.target - outputs(neuron, theta, rule.x) for theta in thetas], np.float32)

    def mean_field(times: Floats) -> tuple[Floats, Floats]:
        nearest = np.rint(times / training.duration * steps).astype(int)
        return thetas[nearest], residuals[nearest]

    return mean_field
