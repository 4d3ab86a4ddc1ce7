"""How far a network is from satisfying the identities that hold at every stationary point."""

from dataclasses import astuple, dataclass

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.finite import in_blocks, iterate_at, require_table
from widelimit.equilibrium.objective import Objective, Potential, as_network
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import input_rows
from widelimit.runtime.memory import require_memory


@dataclass(frozen=True)
class Certificate:
    """The residual of each identity: 0 where it holds, and at most 1.

    A residual is ‖left − right‖ / (‖left‖ + ‖right‖ + floor). The floor, a thousandth of the quantity's
    natural size, lets the network θ = 0 pass. Below, s(z) = E[(ŷ − y)φ_z], K is the network's own
    kernel meanⱼ φⱼ(x)φⱼ(x') as an operator on the rows, and α = (K + λ)⁻¹y.

    Attributes:
        field: The amplitudes are −s(z)/λ.
        ridgelet: The amplitudes are the ridgelet transform E[α φ_z].
        criticality: Each z is a critical point of Ψ = s²/(2λ) − V.
        residual: y − ŷ is the residual of kernel ridge regression, λα.
        representer: ŷ(x) = E[α k(x, ·)].
        loss: The loss is λ²‖α‖²/2.
    """

    field: float
    ridgelet: float
    criticality: float
    residual: float
    representer: float
    loss: float

    @property
    def worst(self) -> float:
        """The largest residual."""
        return float(np.max(astuple(self)))


def _mismatch(left: Floats, right: Floats, floor: float) -> float:
    def size(values: Floats) -> float:
        return float(np.sqrt(np.mean(np.square(values))))

    total = size(left) + size(right) + floor
    return size(left - right) / total if total else 0.0


def certify(
    network: TrainedNetwork | Floats,
    data: Table,
    *,
    amplitude_decay: float,
    hidden_decay: float | None = None,
    neuron: AnyNeuron | None = None,
    potential: Potential | None = None,
    x: ArrayLike | None = None,
) -> Certificate:
    """Measure how nearly any network is a stationary point of the objective of `stationary`.

    `amplitude_decay`, `hidden_decay` and `potential` state that objective, as they do there.

    Args:
        network: A `TrainedNetwork`, or weights (width, parameters) with rows (a, w, b), for
            ŷ(x) = (1/width) Σ a·act(w·x + b). Negate b if your neuron is act(w·x − b).
        data: The table that it was trained on.
        neuron: What bare weights mean; `Dense("tanh")` by default.
        x: Where to test the representer formula; by default at the table's rows.

    Returns:
        The relative residual of each identity. `worst` is near rounding level at a stationary point.
    """
    data = require_table(data)
    objective = Objective.checked(data, neuron, amplitude_decay, hidden_decay, potential, network)
    network = as_network(network, objective.form.neuron, data.dim)
    queries = data.X if x is None else input_rows("x", x, data.dim, data.columns)
    theta, decay = np.ascontiguousarray(network.weights.T), objective.amplitude_decay
    require_memory(
        32 * min(network.width, 2 * len(data.y)) * network.width, "The ridge solve", "use fewer rows"
    )
    with double_precision():
        rows = in_blocks(data.rule())
        given, ridge = (
            iterate_at(objective, rows, theta, projected=projected) for projected in (False, True)
        )
    field, transform, root = given.field, -ridge.field[0] / decay, np.sqrt(data.weights / data.weights.mean())
    residual, ridge_residual = (
        root * (data.y - outputs(network.neuron, one.theta, data.X)) for one in (given, ridge)
    )
    represented = outputs(network.neuron, np.vstack([transform, theta[1:]]), queries)
    floor = 1e-3 * float(np.sqrt(np.mean((root * data.y) ** 2)))
    return Certificate(
        field=_mismatch(theta[0], -field[0] / decay, floor),
        ridgelet=_mismatch(theta[0], transform, floor),
        criticality=_mismatch(field[0] * field[1:] / decay, given.pull[1:], given.least_pull),
        residual=_mismatch(residual, ridge_residual, floor),
        representer=_mismatch(network.predict(queries), represented, floor),
        loss=_mismatch(np.mean(residual**2), np.mean(ridge_residual**2), floor**2),
    )
