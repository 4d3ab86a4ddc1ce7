"""The one integrator of the particle flow dθ/ds = E[(y − ŷ)∇σ] − decay·θ.

The flow is stiff only through the residual, which couples all particles by way of a few rows. That term
is implicit, so the number of steps follows how fast the particles move and not the training time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.numerics import multistep
from widelimit.numerics.stiff import LEADING_MODES, MOST_EXACT_ROWS, StiffPart
from widelimit.problem.data import Rule
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats, bucket
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.memory import require_memory

_STEPS_PER_CALL = 64
_MOST_STEPS = 200_000
# A function of one neuron's weights, which pulls on it besides the decay.
Penalty = Callable[[Array], Array]


class FiniteSteps(NamedTuple):
    """What real steps add to the flow, at first order in the step size."""

    lag: Any  # step_size/2: an explicit step uses a residual that is half a step old.
    penalty: Any  # step_size/(4·batch_size): batch noise acts as a penalty of this times E[r²|∇σ|²].


class Forces(NamedTuple):
    """Everything that moves the particles, as arrays for a program."""

    rule: Rule
    decay: Any  # (parameters, 1)
    finite: FiniteSteps
    # Injected noise, as a smooth path: its Chebyshev coefficients (terms, parameters, particles) in time.
    noise: Any


@dataclass(frozen=True, eq=False)
class Path:
    """The flow at the integrator's own times; `at` gives it at any other."""

    neuron: AnyNeuron
    forces: Forces
    tolerance: float
    times: Floats
    stable_steps: Floats  # (times − 1,): the longest stable step, during each step taken.
    thetas: Floats  # (times, parameters, particles)
    residuals: Floats  # (times, rows): y − ŷ as the steps used it, which is smooth in time.
    bases: Floats | None  # (times, rows, modes): the stiff modes, when there are many rows.
    top_rates: Floats  # (times − 1,): the largest eigenvalue of the tangent kernel, during each step.

    @property
    def top_rate(self) -> float:
        """The largest eigenvalue that the tangent kernel reached."""
        return float(self.top_rates.max(initial=0))

    def thetas_at(self, times: Floats) -> Floats:
        """The particles at any times."""
        return multistep.interpolate(self.times, self.thetas, times)

    def residuals_at(self, times: Floats) -> Floats:
        """The residuals at any times."""
        return multistep.interpolate(self.times, self.residuals, times)

    def bases_at(self, times: Floats | float) -> Floats | None:
        """The stiff modes of the steps in which these times, or this one, fall."""
        return None if self.bases is None else self.bases[np.searchsorted(self.times[:-1], times)]

    def at(self, time: float) -> Floats:
        """The particles at one time, of shape (parameters, particles)."""
        return self.thetas_at(np.array([time]))[0]

    def average(self, start: float, end: float) -> Floats:
        """The particles averaged over time from `start` to `end`."""
        if end <= start:
            return self.at(end)
        knots = np.concatenate([[start], self.times[(self.times > start) & (self.times < end)], [end]])
        # Two Gauss points integrate each cubic piece exactly.
        points = knots[:-1, None] + np.diff(knots)[:, None] * (0.5 + np.array([-1, 1]) / np.sqrt(12))
        thetas = self.thetas_at(points.ravel())
        return np.average(thetas, axis=0, weights=np.repeat(np.diff(knots), 2)).astype(thetas.dtype)


def own_force(neuron: AnyNeuron, forces: Forces, residual: Array, theta: Array) -> Array:
    """The forces on each particle besides E[r∇σ] and injected noise."""
    rule = forces.rule
    noise = forces.finite.penalty * rule.weights * (residual**2 + rule.noise_variance)
    return -forces.decay * theta - neuron.at(rule.x, theta).sharpening(noise)


class _State(NamedTuple):
    history: Any  # The last three states, newest first.
    origin: Any
    sizes: Any  # The step to try, and the last two taken.
    remaining: Any
    residual: Any
    basis: Any
    direction: Any  # Power iteration for each particle's own curvature.
    stable: Any
    top_rate: Any


def _first_state(theta: Floats, rows: int, duration: float, tolerance: float) -> _State:
    dtype, rng = theta.dtype.type, np.random.default_rng(0)
    basis = None
    if rows > MOST_EXACT_ROWS:
        basis = np.linalg.qr(rng.standard_normal((rows, LEADING_MODES)))[0].astype(dtype)
    direction = rng.standard_normal(theta.shape).astype(dtype)
    return _State(
        (theta, theta, theta),
        theta.mean(axis=1, keepdims=True),
        np.array([min(duration, 1.0) * tolerance, multistep.LONG_AGO, multistep.LONG_AGO], dtype),
        dtype(duration),
        np.zeros(rows, dtype),
        basis,
        direction / np.linalg.norm(direction, axis=0),
        dtype(0),
        dtype(0),
    )


def _attempt(
    neuron: AnyNeuron,
    penalty: Penalty | None,
    forces: Forces,
    state: _State,
    duration: Array,
    tolerance: Array,
) -> tuple[_State, Array]:
    """Try one step; return the next state, and the size of the step or 0 if it was rejected."""
    rule, root = forces.rule, jnp.sqrt(forces.rule.weights)  # Multipliers carry it, to keep K symmetric.
    size = jnp.where(
        state.remaining <= state.sizes[0], state.remaining, jnp.minimum(state.sizes[0], state.remaining / 2)
    )
    step = multistep.bdf_step(size, state.sizes[1], state.sizes[2])
    guess = multistep.combine(step.guess, state.history)
    features = neuron.at(rule.x, guess)
    guessed_residual = features.residual(rule.target)

    force = own_force(neuron, forces, guessed_residual, guess)
    if penalty is not None:
        slope, stiffness = jax.jvp(jax.vmap(jax.grad(penalty), 1, 1), (guess,), (state.direction,))
        force -= slope
    if forces.noise is not None:
        angle = jnp.arccos(jnp.clip(1 - 2 * (state.remaining - size) / duration, -1, 1))
        force += jnp.tensordot(jnp.cos(angle * jnp.arange(len(forces.noise))), forces.noise, 1)
    known = multistep.combine(step.known, state.history) + step.length * force
    stiff = StiffPart(features, root, state.basis)
    top_rate = stiff.top_rate()
    # An unstable step size has no lag to speak of. Go on without one, so that the caller can report it.
    lag = jnp.where(forces.finite.lag * top_rate < 1, forces.finite.lag, 0)
    # The residual lags behind the whole motion, so that the fixed points stay those of the flow.
    lagging = known - lag * force
    excess = stiff.solve(step.length - lag, -(root * guessed_residual)[None], guess[None], lagging[None])
    theta = known - step.length * stiff.pull(excess)[0]
    residual = jnp.where(root > 0, -excess[0] / root, guessed_residual)

    # The explicit terms limit the step, whatever the error estimate says.
    basis, explicit_rate = stiff.refreshed_basis()
    bent = features.curve(rule.weights * residual, state.direction[None])[0] - forces.decay * state.direction
    if penalty is not None:
        bent -= stiffness
    curvature = jnp.linalg.norm(bent, axis=0)
    direction = jnp.where(curvature > 0, bent / curvature, state.direction)
    stable = multistep.STABLE_STEP / (explicit_rate + curvature.max())

    # Each parameter is judged against how far it lies from where the particles began, whatever its units.
    scales = jnp.mean((theta - state.origin) ** 2, axis=1, keepdims=True)
    error = jnp.sqrt(jnp.mean((theta - guess) ** 2 / (scales + 1e-4 * scales.mean() + 1e-30))) / tolerance
    growth = jnp.clip(jnp.nan_to_num(0.8 * error ** (-1 / 3)), 0.2, multistep.MOST_GROWTH)
    following = jnp.minimum(size * growth, stable)
    taken = _State(
        (theta, *state.history[:2]),
        state.origin,
        jnp.stack([following, size, state.sizes[1]]),
        state.remaining - size,
        residual,
        basis,
        direction,
        stable,
        top_rate,
    )
    refused = state._replace(sizes=state.sizes.at[0].set(size * growth))
    return jax.tree.map(lambda yes, no: jnp.where(error <= 1, yes, no), taken, refused), size * (error <= 1)


@compiled("neuron", "penalty")
def _advance(
    neuron: AnyNeuron,
    penalty: Penalty | None,
    forces: Forces,
    state: _State,
    duration: Array,
    tolerance: Array,
) -> Any:
    def record(state: _State, size: Array) -> tuple[Array | None, ...]:
        return size, state.stable, state.history[0], state.residual, state.basis, state.top_rate

    def attempt(carry: Any) -> Any:
        index, state, records = carry
        state, size = _attempt(neuron, penalty, forces, state, duration, tolerance)
        return (
            index + 1,
            state,
            jax.tree.map(lambda all, new: all.at[index].set(new), records, record(state, size)),
        )

    empty = jax.tree.map(
        lambda one: jnp.zeros((_STEPS_PER_CALL, *one.shape), one.dtype), record(state, duration)
    )
    unfinished = lambda carry: (carry[0] < _STEPS_PER_CALL) & (carry[1].remaining > 0)  # noqa: E731
    return jax.lax.while_loop(unfinished, attempt, (0, state, empty))[1:]


def integrate_flow(
    neuron: AnyNeuron,
    rule: Rule,
    theta: Floats,
    decay: ArrayLike,
    duration: float,
    tolerance: float,
    *,
    finite: FiniteSteps | None = None,
    noise: Floats | None = None,
    penalty: Penalty | None = None,
    most_steps: int | None = None,
) -> Path:
    """Follow particles `theta` (parameters, particles) for `duration`, in the precision of `theta`.

    `decay` is one number, or one per parameter. `tolerance` bounds the relative error of a step.

    Raises:
        UnresolvedError: The flow blew up, or needs more than `most_steps` steps.
    """
    dtype, rows = theta.dtype.type, bucket(len(rule.weights))
    most_steps = most_steps or _MOST_STEPS
    require_memory(3 * rows * theta.nbytes, "The flow", "use fewer rows or particles")
    forces = Forces(
        rule.padded(rows, dtype),
        np.broadcast_to(np.asarray(decay, dtype).reshape(-1, 1), (len(theta), 1)),
        FiniteSteps(*map(dtype, finite or (0, 0))),
        None if noise is None else noise.astype(dtype),
    )
    if duration == 0:
        residuals, none = np.zeros((1, rows), dtype), np.zeros(0)
        return Path(neuron, forces, tolerance, np.zeros(1), none, theta[None], residuals, None, none)
    state = _first_state(theta, rows, duration, tolerance)
    pieces: list[Any] = []
    with precision(dtype):
        while state.remaining > 0:
            if len(pieces) * _STEPS_PER_CALL >= most_steps:
                raise UnresolvedError(
                    f"The mean-field flow needs more than {most_steps:,} time steps; train for less time."
                )
            require_memory(
                4 * len(pieces) * _STEPS_PER_CALL * (theta.nbytes + 8 * rows * LEADING_MODES),
                "The flow",
                "train for less time",
            )
            state, records = jax.device_get(
                _advance(neuron, penalty, forces, state, dtype(duration), dtype(tolerance))
            )
            taken = records[0] > 0
            if not taken.any():
                raise UnresolvedError(
                    "The mean-field flow blew up; scale the inputs and targets to about unit variance, "
                    "and check that the neuron is finite wherever its weights can go."
                )
            pieces.append(jax.tree.map(lambda record, taken=taken: record[taken], records))
    sizes, stable_steps, thetas, residuals, bases, top_rates = jax.tree.map(
        lambda *parts: np.concatenate(parts), *pieces
    )
    times = np.concatenate([[0], np.cumsum(sizes, dtype=np.float64)])
    # The first step is tiny, so its residual stands for that at time 0 too.
    return Path(
        neuron,
        forces,
        tolerance,
        times * (duration / times[-1]),
        stable_steps,
        np.concatenate([theta[None], thetas]),
        np.concatenate([residuals[:1], residuals]),
        None if bases is None else np.concatenate([bases[:1], bases]),
        top_rates,
    )
