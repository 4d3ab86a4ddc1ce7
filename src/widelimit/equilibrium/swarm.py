"""Interacting particles with momentum, in float32, whose equilibrium is exp(−width·J/β).

Plain Langevin steps are as short as the stiffest mode and must last as long as the slowest, a ratio of about
1/λ. With momentum (the BAOAB scheme) the number of steps is about the square root of that.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.equilibrium.dual import Dual
from widelimit.equilibrium.finite import in_blocks, used_blocks
from widelimit.equilibrium.objective import Decays, Form, prior_draw
from widelimit.numerics.resampling import systematic_sample
from widelimit.problem.data import Rule
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import UnresolvedError

SEGMENT = 32  # Steps between two tunings of the integrator.
_TUNING_ROWS, _TUNING_PARTICLES = 128, 256
# The step times the highest frequency: of all particles together, and of each alone. BAOAB is stable to 2.
_COLLECTIVE_PHASE, _OWN_PHASE = 1.4, 1.1
# In units of the prior's frequency. More slows the crossing of barriers; less sheds heat too slowly.
_FRICTION = 0.4


_State = tuple[Array, Array, Array]  # Weights, momenta of unit variance, and the mean residual.


class _Conditions(NamedTuple):
    """The particles sample exp(−width·(loss_weight·loss + penalty)/temperature)."""

    decays: Decays
    temperature: float
    loss_weight: float


class _Integrator(NamedTuple):
    masses: Array  # (parameters, 1)
    step: Array
    friction: Array


@compiled("form")
def _tune(
    form: Form, x: Array, residual: Array, theta: Array, conditions: _Conditions
) -> tuple[_Integrator, Array]:
    """Masses that even out the parameters' stiffness, their step and friction, and the mean of θ·∇penalty."""
    decays, temperature, loss_weight = conditions
    features = form.neuron.at(x, theta)
    jacobian = features.jacobian() * jnp.sqrt(loss_weight / len(x))
    curvature, slope = form.penalty_hessian(theta, decays), form.penalty_gradient(theta, decays)
    # In equilibrium E V'' = E V'²/β. The first misses kinks, and the second is 0 at the bottom of a well.
    confining = (jnp.abs(jnp.einsum("ppj->pj", curvature)) + slope**2 / temperature).mean(axis=1) / 2
    masses = (jacobian**2).sum(axis=0).mean(axis=1) + confining
    scale = masses**-0.5
    flat = (jacobian * scale[:, None]).reshape(len(x), -1)
    gram = flat @ flat.T / theta.shape[1]
    square = gram @ gram
    collective = jnp.sum((square @ square) ** 2) ** (1 / 8)
    own = curvature - features.hessian(loss_weight * residual / len(x))
    own *= (scale[:, None] * scale)[..., None]
    own = jnp.maximum(jnp.sqrt((own**2).sum(axis=(0, 1))).max(), (confining / masses).max())
    step = (collective / _COLLECTIVE_PHASE**2 + own / _OWN_PHASE**2) ** -0.5
    friction = _FRICTION * jnp.sqrt((confining / masses).mean())
    return _Integrator(masses[:, None], step, friction), jnp.mean(theta * slope)


@compiled("form")
def _segment(
    form: Form,
    rows: Rule,
    theta: Array,
    momentum: Array,
    seed: int,
    integrator: _Integrator,
    conditions: _Conditions,
) -> _State:
    """`SEGMENT` steps of the integrator."""
    decays, temperature, loss_weight = conditions
    speed = integrator.step * jnp.sqrt(temperature / integrator.masses)
    kept, blocks = jnp.exp(-integrator.friction * integrator.step), used_blocks(rows)
    # A smooth window averages the stiff modes' oscillation away much faster than a flat one.
    window = jnp.sin(jnp.pi * (jnp.arange(SEGMENT) + 0.5) / SEGMENT) ** 2 * (2 / SEGMENT)

    def step(state: _State, drawn: tuple[Array, Array]) -> tuple[_State, None]:
        (theta, momentum, mean), (noise, share) = state, drawn

        def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            (force, mean), features = sums, form.neuron.at(rows.x[index], theta)
            residual = features.residual(rows.target[index])
            return force + features.force(rows.weights[index], residual), mean.at[index].add(share * residual)

        force, mean = jax.lax.fori_loop(0, blocks, add, (jnp.zeros_like(theta), mean))
        pushed = momentum + speed / temperature * (loss_weight * force - form.penalty_gradient(theta, decays))
        momentum = kept * pushed + jnp.sqrt(1 - kept**2) * noise
        return (theta + speed * (pushed + momentum) / 2, momentum, mean), None

    noises = jax.random.normal(jax.random.key(seed), (SEGMENT, *theta.shape))
    return jax.lax.scan(step, (theta, momentum, jnp.zeros_like(rows.target)), (noises, window))[0]


class Swarm:
    """`count` particles (a, z), started from the prior, with steps of `step_factor` times the usual length.

    Attributes:
        theta: Their weights, of shape (parameters, particles).
        virial_ratio: The temperature at which the prior alone would spread them as widely, over β.
    """

    def __init__(self, dual: Dual, count: int, step_factor: float, rng: np.random.Generator) -> None:
        self._dual, self._rng, self._form = dual, rng, dual.objective.form
        self._step_factor, self.virial_ratio = np.float32(step_factor), 1.0
        self.theta = prior_draw(dual.objective, dual.temperature, count, rng).astype(np.float32)
        self._momentum = rng.standard_normal(self.theta.shape, np.float32)
        self._residual = np.zeros(len(dual.x), np.float32)
        with precision(np.float32):
            self._rows = in_blocks(Rule(dual.x, dual.target / dual.root, dual.root**2, 0.0), np.float32)

    def advance(self, segments: int = 1, *, loss_weight: float = 1.0, heating: float = 1.0) -> Floats:
        """Move under this much of the loss, at β times `heating`; return the mean of the residual u."""
        dual, rng = self._dual, self._rng
        conditions = _Conditions(dual.objective.decays, float(dual.temperature * heating), float(loss_weight))
        total = np.zeros(len(dual.x))
        with precision(np.float32):
            picked = systematic_sample(dual.root**2, _TUNING_ROWS, rng.random())
            x, some = dual.x[picked].astype(np.float32), self.theta[:, :_TUNING_PARTICLES]
            integrator, virial = jax.device_get(
                _tune(self._form, x, self._residual[picked], some, conditions)
            )
            self.virial_ratio = float(virial) / dual.temperature
            integrator = integrator._replace(step=integrator.step * self._step_factor)
            for _ in range(segments):
                seed = int(rng.integers(2**31))
                moved = _segment(
                    self._form, self._rows, self.theta, self._momentum, seed, integrator, conditions
                )
                self.theta, self._momentum, residual = map(np.asarray, moved)
                self._residual = residual.ravel()[: len(dual.x)]
                total += self._residual
        if not np.abs(self.theta).max() < 1e12:
            raise UnresolvedError(
                "The particles ran away; scale the data to about unit variance, "
                "and check that any potential grows in every direction."
            )
        return dual.root * total / segments
