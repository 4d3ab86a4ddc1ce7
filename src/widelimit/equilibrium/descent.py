"""Gradient flow of a finite network at zero temperature, with its objective along the way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from widelimit.dynamics.flow import integrate_flow
from widelimit.dynamics.network import TrainedNetwork
from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.finite import in_blocks, iterate_at, require_table
from widelimit.equilibrium.objective import Objective, Potential
from widelimit.problem.data import Rule, Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.smoothness import require_smooth
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import real_number
from widelimit.runtime.errors import UnresolvedError

_STEP_ERROR = 1e-4
# The flow is integrated in legs of this many times 1/(the smaller decay), which the penalty takes to act.
_LEG, _MOST_LEGS = 5.0, 400
_MOST_STEPS = 400_000
_MOST_KEPT_BYTES = 2**28


@dataclass(frozen=True, eq=False, repr=False)
class Descent:
    """The result of `gradient_flow`.

    Its arrays have one entry for the start and for each step of the integrator. Where `weights` would pass
    256 MB, they have one for every second, fourth, ... step, and for the last.

    Attributes:
        network: The network at the end.
        times: Increasing from 0.
        weights: Of shape (times, width, parameters), with rows (a, w, b) of a·act(w·x + b).
        objectives: J, which never rises.
        penalties: The mean of λa²/2 + V(z) over the neurons, which stays below `objectives[0]`.
        speeds: The root mean square of a neuron's speed; dJ/dt is minus its square.
    """

    network: TrainedNetwork
    times: Floats
    weights: Floats
    objectives: Floats
    penalties: Floats
    speeds: Floats

    def __repr__(self) -> str:
        return f"Descent(time={self.times[-1]:.4g}, objective={self.objectives[-1]:.4g})"


@lru_cache(maxsize=64)  # So that equal potentials give one function, and share a program.
def _of_whole_neuron(potential: Potential) -> Potential:
    return lambda theta: potential(theta[1:])


def _steps(
    objective: Objective, rule: Rule, theta: Floats, duration: float | None
) -> Iterator[tuple[float, Floats]]:
    """The time and the weights at the start and after each step, to `duration` or through `_MOST_LEGS`."""
    yield 0.0, theta
    neuron, quadratic = objective.form.neuron, objective.quadratic
    decays = np.repeat([objective.amplitude_decay, objective.hidden_decay * quadratic], [1, len(theta) - 1])
    penalty = None if quadratic else _of_whole_neuron(objective.form.potential)
    leg = _LEG / min(objective.decays) if duration is None else duration
    for index in range(_MOST_LEGS if duration is None else 1):
        path = integrate_flow(neuron, rule, theta, decays, leg, _STEP_ERROR, penalty=penalty)
        yield from zip(index * leg + path.times[1:], path.thetas[1:], strict=True)
        theta = path.thetas[-1]


def gradient_flow(
    data: Table,
    *,
    amplitude_decay: float,
    hidden_decay: float | None = None,
    width: int | None = None,
    start: TrainedNetwork | Floats | None = None,
    seed: int = 0,
    neuron: AnyNeuron | None = None,
    potential: Potential | None = None,
    duration: float | None = None,
    tolerance: float = 1e-9,
) -> Descent:
    """Follow dθ/dt = −width·∇J to a stationary point. `stationary` finds one much faster.

    The objective and the start are stated as for `stationary`, but the start's amplitudes matter here.

    Args:
        duration: Stop at this time, stationary or not.
        tolerance: Without `duration`, stop once the net force on the neurons is this small, relative to
            the pull of the penalty alone.

    Returns:
        The weights, the objective and its penalty along the way, and the last network.

    Raises:
        UnresolvedError: The flow is too slow to reach `tolerance`.
    """
    data = require_table(data)
    objective = Objective.checked(data, neuron, amplitude_decay, hidden_decay, potential, start)
    theta = objective.start(width, start, seed)
    require_smooth(objective.form.neuron, data.dim)
    tolerance = real_number("tolerance", tolerance, positive=True)
    duration = None if duration is None else real_number("duration", duration)
    kept, stride = [], 1
    with double_precision():
        rows = in_blocks(data.rule())
        for index, (time, weights) in enumerate(_steps(objective, data.rule(), theta, duration)):
            at = iterate_at(objective, rows, weights)
            speed = np.linalg.norm(at.gradient) / np.sqrt(theta.shape[1])
            record = time, weights.T.copy(), at.objective, at.penalty, speed
            if index % stride == 0:
                kept.append(record)
            if len(kept) % 2 and len(kept) * theta.nbytes > _MOST_KEPT_BYTES:
                kept, stride = kept[::2], 2 * stride
            if duration is None and (at.imbalance <= tolerance or index >= _MOST_STEPS):
                break
    if duration is None and not at.imbalance <= tolerance:
        raise UnresolvedError(
            f"At time {time:.3g} the net force was still {at.imbalance:.1e} of the penalty's pull; "
            "pass a duration or a larger tolerance, or finish with stationary(start=...)."
        )
    if kept[-1] is not record:
        kept.append(record)
    return Descent(objective.network(weights), *map(np.array, zip(*kept, strict=True)))
