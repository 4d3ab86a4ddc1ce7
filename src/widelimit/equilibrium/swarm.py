"""Interacting particles with momentum, in float32, whose equilibrium is exp(−width·J/β).

Plain Langevin steps are as short as the stiffest mode and must last as long as the slowest, a ratio of about
1/λ. With momentum (the BAOAB scheme) the number of steps is about the square root of that.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.objective import Form, prior_draw
from widelimit.equilibrium.dual import Dual
from widelimit.equilibrium.finite import Rows
from widelimit.numerics.resampling import systematic_sample
from widelimit.problem.data import Rule
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import UnresolvedError

STEPS = 32  # Of one stretch.
_TUNING_ROWS, _TUNING_PARTICLES = 128, 256
# Step × frequency. BAOAB is exact for the nearly linear modes that the loss holds, up to its limit of 2.
_COLLECTIVE_PHASE, _OWN_PHASE = 1.4, 1.1
# In units of the prior's frequency. More slows the crossing of barriers; less sheds heat too slowly.
_FRICTION = 0.4


class _Pace(NamedTuple):
    masses: Any  # (parameters, 1)
    step: Any
    friction: Any
    virial: Any  # The temperature at which the prior alone would spread the particles as widely.


@compiled("form")
def _tune(form: Form, x: Array, residual: Array, theta: Array, decays: Array, coldness: Array) -> _Pace:
    """Masses that even out the parameters' stiffness, and the step and friction that go with them."""
    features = form.neuron.at(x, theta)
    jacobian = features.jacobian() * jnp.sqrt(coldness / len(x))
    stiffness, pull = form.stiffness(theta, decays), form.pull(theta, decays)
    # In equilibrium E V'' = E V'²/β. The first misses kinks, and the second is 0 at the bottom of a well.
    held = (jnp.abs(jnp.einsum("ppj->pj", stiffness)) + pull**2 / decays[2]).mean(axis=1) / 2
    masses = (jacobian**2).sum(axis=0).mean(axis=1) + held
    scale = masses**-0.5
    flat = (jacobian * scale[:, None]).reshape(len(x), -1)
    gram = flat @ flat.T / theta.shape[1]
    square = gram @ gram
    collective = jnp.sum((square @ square) ** 2) ** (1 / 8)
    own = (stiffness + features.hessian(coldness * residual / len(x))) * (scale[:, None] * scale)[..., None]
    own = jnp.maximum(jnp.sqrt((own**2).sum(axis=(0, 1))).max(), (held / masses).max())
    step = (collective / _COLLECTIVE_PHASE**2 + own / _OWN_PHASE**2) ** -0.5
    return _Pace(masses[:, None], step, _FRICTION * jnp.sqrt((held / masses).mean()), jnp.mean(theta * pull))


@compiled("form")
def _stretch(
    form: Form,
    rows: Rows,
    theta: Array,
    momentum: Array,
    key: Array,
    pace: _Pace,
    decays: Array,
    coldness: Array,
) -> tuple[Array, Array, Array]:
    """`STEPS` steps: the new weights and momenta, and the mean of ŷ − y. Momenta have unit variance."""
    speed = pace.step * jnp.sqrt(decays[2] / pace.masses)
    kept = jnp.exp(-pace.friction * pace.step)
    # A smooth window averages the stiff modes' oscillation away much faster than a flat one.
    window = jnp.sin(jnp.pi * (jnp.arange(STEPS) + 0.5) / STEPS) ** 2 * (2 / STEPS)

    def step(state: tuple[Array, Array, Array], drawn: tuple[Array, Array]) -> tuple[Any, None]:
        theta, momentum, mean = state
        kick, share = drawn

        def add(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            features = form.neuron.at(rows.x[index], theta)
            residual = features.output() - rows.y[index]
            return sums[0] + features.gradient(rows.weights[index] * residual), sums[1].at[index].add(
                share * residual
            )

        gradient, mean = jax.lax.fori_loop(0, rows.used, add, (jnp.zeros_like(theta), mean))
        pushed = momentum - speed / decays[2] * (coldness * gradient + form.pull(theta, decays))
        momentum = kept * pushed + jnp.sqrt(1 - kept**2) * kick
        return (theta + speed * (pushed + momentum) / 2, momentum, mean), None

    kicks = jax.random.normal(key, (STEPS, *theta.shape))
    return jax.lax.scan(step, (theta, momentum, jnp.zeros_like(rows.y)), (kicks, window))[0]


class Swarm:
    """`count` particles (a, z), started from the prior, whose steps are `haste` times the usual length."""

    def __init__(self, dual: Dual, count: int, haste: float, rng: np.random.Generator) -> None:
        self._dual, self._rng, self._form = dual, rng, dual.objective.form
        self.stretching = 1.0  # How many times wider than the prior's the particles' variance is.
        self._haste = np.float32(haste)
        self.theta = prior_draw(dual.objective, dual.temperature, count, rng).astype(np.float32)
        self._momentum = rng.standard_normal(self.theta.shape, np.float32)
        self._misses = np.zeros(len(dual.x), np.float32)
        with precision(np.float32):
            self._rows = Rows.of(Rule(dual.x, dual.target / dual.root, dual.root**2, 0.0), np.float32)

    def advance(self, coldness: float, stretches: int, warmth: float = 1.0) -> Floats:
        """Move with the loss times `coldness` and β times `warmth`; return the mean of the residual u."""
        dual, rng = self._dual, self._rng
        constants = (
            np.array([*dual.objective.decays, dual.temperature * warmth], np.float32),
            np.float32(coldness),
        )
        total = np.zeros(len(dual.x))
        with precision(np.float32):
            picked = systematic_sample(dual.root**2, _TUNING_ROWS, rng.random())
            sample = (
                dual.x[picked].astype(np.float32),
                self._misses[picked],
                self.theta[:, :_TUNING_PARTICLES],
            )
            pace = jax.device_get(_tune(self._form, *sample, *constants))
            self.stretching = float(pace.virial) / dual.temperature
            pace = pace._replace(step=pace.step * self._haste)
            for _ in range(stretches):
                key = jax.random.key(int(rng.integers(2**31)))
                moved = _stretch(self._form, self._rows, self.theta, self._momentum, key, pace, *constants)
                self.theta, self._momentum, misses = map(np.asarray, moved)
                self._misses = misses.ravel()[: len(dual.x)]
                total += self._misses
        if not np.abs(self.theta).max() < 1e12:
            raise UnresolvedError(
                "The particles ran away; scale the data to about unit variance, "
                "and check that any potential grows in every direction."
            )
        return dual.root * total / stretches
