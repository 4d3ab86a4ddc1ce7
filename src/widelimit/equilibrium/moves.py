"""Hamiltonian Monte Carlo moves, in float32, that leave ν ∝ exp(s²/(2λβ) − V/β) unchanged."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.objective import Form
from widelimit.equilibrium.dual import Dual
from widelimit.equilibrium.finite import Rows
from widelimit.problem.data import Rule
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.compilation import kernel, precision

BATCH = 256  # Particles moved by one call; every population is a multiple of it.
LEAPS = 12
_ACCEPTANCE = 0.7


@kernel("form")
def _trajectory(
    form: Form, rows: Rows, z: Array, kicks: Array, uniforms: Array, metric: Array, constants: Array
) -> tuple[Array, Array, Array]:
    """One move: the new particles, the gradient of the log density where they began, and who moved."""
    gain, stiffness = constants

    def log_density(z: Array) -> tuple[Array, Array]:
        field = rows.total(lambda x, residual, weights: form.unit(x, z).gradient(weights * residual))
        heights, pull_back = jax.vjp(form.height, z)
        slope = 2 * gain * field[0] * field[1:] - stiffness * pull_back(jnp.ones_like(heights))[0]
        return gain * field[0] ** 2 - stiffness * heights, slope

    # Curvature differs from well to well, and some of these random steps suit each.
    step = 0.3 + 1.2 * uniforms[0]

    def leap(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        position, momentum, _, slope = state
        momentum += step / 2 * (metric.T @ slope)
        position += step * (metric @ momentum)
        value, slope = log_density(position)
        return position, momentum + step / 2 * (metric.T @ slope), value, slope

    first, slope = log_density(z)
    position, momentum, last, _ = jax.lax.fori_loop(0, LEAPS, leap, (z, kicks, first, slope))
    accepted = jnp.log(uniforms[1]) < last - first + ((kicks**2).sum(axis=0) - (momentum**2).sum(axis=0)) / 2
    return jnp.where(accepted, position, z), slope, accepted


class Mover:
    """Moves a population, and tunes itself between moves.

    The metric is the inverse of the mean square gradient, so that correlated or unscaled inputs do no harm.
    """

    def __init__(self, z: Floats, rng: np.random.Generator) -> None:
        self._rng, self._step, self._metric = rng, 0.5, np.diag(z.std(axis=1))

    def move(self, dual: Dual, residual: Floats, z: Floats, moves: int) -> Floats:
        """`z` after this many moves under the field of `residual`."""
        objective, rng = dual.objective, self._rng
        # Heating scales V along with β, so the prior's stiffness is that of the cold problem.
        stiffness = objective.hidden_decay / dual.temperature * (dual.decay / objective.amplitude_decay)
        constants = np.array([dual.gain, stiffness], np.float32)
        z = z.astype(np.float32)
        slopes, accepted = np.empty(z.shape), np.empty(z.shape[1], bool)
        with precision(np.float32):
            rows = Rows.of(Rule(dual.x, residual, dual.root, 0.0), np.float32)
            for _ in range(moves):
                metric = (self._step * self._metric).astype(np.float32)
                for part in chunks(z.shape[1], BATCH):
                    noise = (
                        rng.standard_normal((len(z), BATCH), np.float32),
                        rng.random((2, BATCH), np.float32),
                    )
                    moved = _trajectory(objective.form, rows, z[:, part], *noise, metric, constants)
                    z[:, part], slopes[:, part], accepted[part] = moved
                self._step *= np.exp(accepted.mean() - _ACCEPTANCE)
                values, vectors = np.linalg.eigh(slopes @ slopes.T / z.shape[1])
                if values[0] > 1e-12 * values[-1]:  # Otherwise V is flat where all the particles are.
                    self._metric = vectors / np.sqrt(values)
        return z.astype(np.float64)
