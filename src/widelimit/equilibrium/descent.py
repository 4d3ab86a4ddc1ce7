"""Gradient flow of a finite network at zero temperature, with its objective along the way."""

from dataclasses import dataclass

import numpy as np

from widelimit.dynamics.flow import integrate_flow
from widelimit.dynamics.network import TrainedNetwork
from widelimit.dynamics.objective import starting_point
from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.finite import Rows, require_table, state_at
from widelimit.problem.checks import real_number
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.smoothness import require_smooth
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

_STEP_ERROR = 1e-4
# Stretches last this many times 1/(the smaller decay), which is the time that the penalty takes to act.
_STRETCH, _MOST_STRETCHES = 5.0, 400
_MOST_STEPS = 400_000


@dataclass(frozen=True, eq=False, repr=False)
class Descent:
    """The result of `gradient_flow`. Its arrays have one entry per step of the integrator, and the start.

    Attributes:
        network: The network at the end.
        times: Increasing from 0.
        objectives: J, which never rises.
        speeds: The root mean square of a neuron's speed; dJ/dt is minus its square.
    """

    network: TrainedNetwork
    times: Floats
    objectives: Floats
    speeds: Floats

    def __repr__(self) -> str:
        return f"Descent(time={self.times[-1]:.4g}, objective={self.objectives[-1]:.4g})"


def gradient_flow(
    data: Table,
    *,
    amplitude_decay: float,
    hidden_decay: float,
    width: int | None = None,
    start: TrainedNetwork | Floats | None = None,
    seed: int = 0,
    neuron: AnyNeuron | None = None,
    duration: float | None = None,
    tolerance: float = 1e-9,
) -> Descent:
    """Follow dθ/dt = −width·∇J to a stationary point. `stationary` finds one much faster.

    Args:
        data: The table.
        amplitude_decay: λ, above 0.
        hidden_decay: κ in V(z) = κ|z|²/2, above 0.
        width: The number of neurons, drawn from the neuron's default law with this `seed`.
        start: A network, or its weights, to start from instead.
        seed: Chooses the initial weights.
        neuron: `Dense("tanh")` by default. Its first parameter must be an amplitude.
        duration: Stop at this time, stationary or not.
        tolerance: Without `duration`, stop once the net force on the neurons is this small, relative to
            the pull of the penalty alone.

    Raises:
        UnresolvedError: The flow is too slow to reach `tolerance`.
    """
    hidden_decay = real_number("hidden_decay", hidden_decay, positive=True)
    objective, theta = starting_point(
        require_table(data), width, start, seed, neuron, amplitude_decay, hidden_decay, None
    )
    require_smooth(objective.form.neuron, data.dim)
    tolerance = real_number("tolerance", tolerance, positive=True)
    stretches = [_STRETCH / objective.decays.min()] * _MOST_STRETCHES
    if duration is not None:
        stretches = [real_number("duration", duration)]
    decays = np.repeat(objective.decays, [1, objective.hidden_size])
    records: list[tuple[float, float, float]] = []
    with double_precision():
        rows = Rows.of(data.rule())

        def record(time: float, theta: Floats) -> float:
            state = state_at(objective.form, rows, theta, objective.decays)
            records.append((time, float(state.objective), float(np.linalg.norm(state.gradient))))
            return float(state.imbalance)

        imbalance = record(0.0, theta)
        for stretch in stretches:
            if duration is None and (imbalance <= tolerance or len(records) > _MOST_STEPS):
                break
            path = integrate_flow(objective.form.neuron, data.rule(), theta, decays, stretch, _STEP_ERROR)
            for time, theta in zip(records[-1][0] + path.times[1:], path.thetas[1:], strict=True):
                imbalance = record(time, theta)
    if duration is None and imbalance > tolerance:
        raise UnresolvedError(
            f"At time {records[-1][0]:.3g} the net force was still {imbalance:.1e} of the penalty's pull; "
            "pass a duration or a larger tolerance, or finish with stationary(start=...)."
        )
    times, objectives, forces = np.array(records).T
    return Descent(objective.network(theta), times, objectives, forces / np.sqrt(theta.shape[1]))
