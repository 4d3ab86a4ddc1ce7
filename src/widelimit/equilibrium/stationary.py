"""Stationary points of the finite-width objective, by variable projection and Newton's method."""

from contextlib import suppress

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from scipy.optimize import minimize

from widelimit.dynamics.network import TrainedNetwork
from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.finite import Iterate, hessian, in_blocks, iterate_at, require_table
from widelimit.equilibrium.objective import Objective, Potential
from widelimit.problem.data import Rule, Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.smoothness import require_smooth
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import real_number, whole_number
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.memory import require_memory

# L-BFGS hands over to Newton at the first of these imbalances, and at the next if that was too early.
_HANDOVERS = (1e-3, 1e-4, 1e-5, 1e-6)
_MOST_QUASI_NEWTON_STEPS = 20_000
_MOST_FACTORISATIONS = 30


def stationary(
    data: Table,
    *,
    amplitude_decay: float,
    hidden_decay: float | None = None,
    width: int | None = None,
    start: TrainedNetwork | Floats | None = None,
    seed: int = 0,
    neuron: AnyNeuron | None = None,
    potential: Potential | None = None,
    tolerance: float = 1e-9,
    steps: int | None = None,
) -> TrainedNetwork:
    """A stationary point of J = ½·mean (ŷ − y)² + mean over neurons of (λa²/2 + V(z)).

    J is not convex, so the point depends on the start. `certify` checks the result.

    Args:
        data: The table.
        amplitude_decay: λ, above 0.
        hidden_decay: κ in V(z) = κ|z|²/2, above 0.
        width: The number of neurons, drawn from the neuron's default law with this `seed`.
        start: A network, or its weights (width, parameters), to start from instead. Only its hidden
            parameters matter. Rows are (a, w, b) of a·act(w·x + b); negate b if yours is act(w·x − b).
        seed: Chooses the initial weights.
        neuron: `Dense("tanh")` by default. Its first parameter must be an amplitude.
        potential: Any V, as a JAX function of one vector z = (w, b), in place of `hidden_decay`.
        tolerance: The size of the net force on the neurons, relative to the pull of the penalty alone.
            From 1e-3 upwards no Hessian is formed.
        steps: Stop after this many L-BFGS steps, stationary or not, and form no Hessian. The amplitudes
            are still those of kernel ridge regression, which is enough to compare penalties.

    Returns:
        The network, whose `weights` have one row (a, w, b) for each neuron a·act(w·x + b).

    Raises:
        UnresolvedError: `tolerance` was not reached, and `steps` was not given.

    Example:
        ```python
        x = np.linspace(-1, 1, 32)
        network = stationary(Table(x, x**3), width=20, amplitude_decay=0.01, hidden_decay=0.001)
        network.predict([0.5])
        ```
    """
    data = require_table(data)
    objective = Objective.checked(data, neuron, amplitude_decay, hidden_decay, potential, start)
    theta = objective.start(width, start, seed)
    require_smooth(objective.form.neuron, data.dim)
    tolerance = real_number("tolerance", tolerance, positive=True)
    side = min(theta.shape[1], 2 * len(data.y))
    if steps is None and tolerance < _HANDOVERS[0]:
        require_memory(32 * theta.size**2, "Newton's method", "reduce width, or pass tolerance=1e-3")
    require_memory(32 * side * theta.shape[1], "The ridge solve", "reduce width")
    with double_precision():
        search = _VariableProjection(objective, in_blocks(data.rule()), theta)
        if steps is not None:
            search.descend(tolerance, whole_number("steps", steps, least=0))
            return objective.network(search.best.theta)
        for handover in _HANDOVERS:
            search.descend(max(handover, tolerance), _MOST_QUASI_NEWTON_STEPS)
            search.polish(tolerance)
            if search.best.imbalance <= tolerance:
                return objective.network(search.best.theta)
    raise UnresolvedError(
        f"The net force on the neurons stalled at {search.best.imbalance:.1e} of the penalty's pull, above "
        f"tolerance={tolerance:g}; scale the inputs and targets to about unit variance, or raise "
        "amplitude_decay, hidden_decay or tolerance."
    )


class _VariableProjection:
    """Minimises J over the hidden parameters, with the amplitudes always at their optimum."""

    def __init__(self, objective: Objective, rows: Rule, theta: Floats) -> None:
        self._objective, self._rows = objective, rows
        self.best = self._at(theta[1:])
        if not np.isfinite(self.best.imbalance):
            raise UnresolvedError(
                "The objective or its gradient is not finite at the start; scale the inputs and targets to "
                "about unit variance, raise amplitude_decay, or check the potential."
            )

    def _at(self, z: Floats) -> Iterate:
        return iterate_at(self._objective, self._rows, np.vstack([z[:1], z]), projected=True)

    def descend(self, tolerance: float, steps: int) -> None:
        """L-BFGS, until the imbalance is within `tolerance`."""
        if steps == 0 or self.best.imbalance <= tolerance:
            return
        shape = self.best.theta[1:].shape

        def value_and_gradient(flat: Floats) -> tuple[float, Floats]:
            iterate = self._at(flat.reshape(shape))
            if iterate.objective <= self.best.objective:
                self.best = iterate
            return iterate.objective * shape[1], iterate.gradient[1:].ravel()

        def stop_if_balanced(_: Floats) -> None:
            if self.best.imbalance <= tolerance:
                raise StopIteration

        minimize(
            value_and_gradient,
            self.best.theta[1:].ravel(),
            method="L-BFGS-B",
            jac=True,
            callback=stop_if_balanced,
            options={"maxiter": steps, "maxfun": 20 + 2 * steps, "maxcor": 20, "ftol": 0, "gtol": 0},
        )

    def polish(self, tolerance: float) -> None:
        """Newton steps, damped whenever one fails. A Hessian serves while its steps cut the force fast."""
        form, decays = self._objective.form, self._objective.decays
        damping, least_damping, failed = 0.0, 1e-4 * min(decays), False
        for _ in range(_MOST_FACTORISATIONS):
            if (first := self.best).imbalance <= tolerance:
                return
            if not failed:
                curvature = np.asarray(hessian(form, self._rows, first.theta, decays))
            damped = curvature.copy()
            damped.flat[:: len(damped) + 1] += damping
            with suppress(LinAlgError):  # It is not positive definite without more damping.
                factor = cho_factor(damped.T, lower=True, overwrite_a=True, check_finite=False)
                while self._newton_step(factor):
                    pass
            failed = self.best is first
            damping = max(8 * damping, least_damping) if failed else damping / 4 * (damping > least_damping)

    def _newton_step(self, factor: tuple[Floats, bool]) -> bool:
        """Take the step if it is better, and say whether it cut the force fast."""
        last = self.best
        step = cho_solve(factor, last.gradient.ravel(), check_finite=False).reshape(last.theta.shape)
        trial = self._at(last.theta[1:] - step[1:])
        # Close to the end, J changes by less than its rounding, and only the force tells.
        level = trial.objective <= last.objective + 1e-12 * abs(last.objective)
        if trial.objective < last.objective or (level and trial.imbalance < last.imbalance):
            self.best = trial
        return self.best.imbalance < 0.7 * last.imbalance
