"""Programs for a network of finite width on a table, in float64: ridge amplitudes, forces and curvature.

Rows pass through in blocks, so activations stay in cache, memory does not grow with rows × width, and the
padding that spares a compilation costs no time.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

from widelimit.equilibrium.objective import Decays, Form, Objective
from widelimit.problem.data import Data, Rule, Table
from widelimit.runtime.arrays import Floats, bucket
from widelimit.runtime.compilation import compiled

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 512


def in_blocks(rule: Rule, dtype: type[np.floating] = np.float64) -> Rule:
    """`rule` on the device, with arrays (blocks, rows of a block, ...). Call it inside `precision(dtype)`."""
    rows = bucket(len(rule.x))
    block = rows if rows <= 2 * _SMALLEST_BLOCK else int(np.clip(rows // 8, _SMALLEST_BLOCK, _LARGEST_BLOCK))
    *arrays, noise_variance = rule.padded(rows, dtype)
    x, target, weights = (array.reshape(-1, block, *array.shape[1:]) for array in arrays)
    return jax.device_put(Rule(x, target, weights, noise_variance))


def used_blocks(rows: Rule) -> Array:
    """How many blocks there are before the weightless padding."""
    return jnp.max(rows.weights.any(axis=1) * jnp.arange(1, len(rows.weights) + 1))


def _sum_over_blocks(rows: Rule, term: Callable[[Array, Array, Array], Any]) -> Any:
    """The sum of `term(x, y, weights)` over the blocks."""

    def add(index: Array, sums: Any) -> Any:
        return jax.tree.map(jnp.add, sums, term(rows.x[index], rows.target[index], rows.weights[index]))

    shapes = jax.eval_shape(term, rows.x[0], rows.target[0], rows.weights[0])
    return jax.lax.fori_loop(0, used_blocks(rows), add, jax.tree.map(jnp.zeros_like, shapes))


def require_table(data: Data) -> Table:
    """`data`, which must be a table with one target."""
    if not isinstance(data, Table):
        raise ValueError(f"data must be Table(X, y); got {type(data).__name__}.")
    return data.one_target()


def _ridge(form: Form, rows: Rule, z: Array, decay: float) -> Array:
    """The amplitudes that minimise J at these hidden parameters, from the smaller Gram matrix."""
    width = z.shape[1]

    def solve(gram: Array, right: Array) -> Array:
        return cho_solve(cho_factor(gram / width + decay * jnp.eye(len(gram)), lower=True), right)

    def products(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        scaled = form.unit(x, z).values().T * jnp.sqrt(weights)
        return scaled @ scaled.T, scaled @ (jnp.sqrt(weights) * y)

    if width <= rows.target.size:
        return solve(*_sum_over_blocks(rows, products))
    root = jnp.sqrt(rows.weights.ravel())
    scaled = form.unit(rows.x.reshape(len(root), -1), z).values() * root[:, None]
    return solve(scaled @ scaled.T, root * rows.target.ravel()) @ scaled


class Iterate(NamedTuple):
    """Weights (parameters, neurons), with what decides whether they are stationary."""

    theta: Floats
    objective: float
    penalty: float  # The part of `objective` that is not the loss.
    field: Floats  # s = E[(ŷ − y)·φ] at each neuron, stacked on its gradient in z.
    pull: Floats  # The penalty's gradient.
    least_pull: float  # A floor under V's pull, so that a relative force means something where θ → 0.
    gradient: Floats  # Of width·J: minus the velocity of gradient flow.
    imbalance: float  # The size of `gradient` relative to that of `pull`.


@compiled("form", "projected")
def _iterate(form: Form, projected: bool, rows: Rule, theta: Array, decays: Decays) -> tuple[Array, ...]:
    size, width = theta.shape
    if projected:
        theta = theta.at[0].set(_ridge(form, rows, theta[1:], decays.amplitude))

    def sums(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        features = form.unit(x, theta[1:])
        residual = y - features.values() @ theta[0] / width
        return weights @ residual**2 / 2, -features.force(weights, residual)

    loss, field = _sum_over_blocks(rows, sums)
    penalty, pull = form.penalty(theta, decays).mean(), form.penalty_gradient(theta, decays)
    gradient = pull + jnp.concatenate([field[:1], theta[0] * field[1:]])
    least = 1e-3 * form.penalty_gradient(jnp.linspace(0.5, 1.0, size)[:, None], decays)
    imbalance = jnp.linalg.norm(gradient) / (jnp.linalg.norm(pull) + jnp.linalg.norm(least) * width**0.5)
    return theta, loss + penalty, penalty, field, pull, jnp.linalg.norm(least[1:]), gradient, imbalance


def iterate_at(objective: Objective, rows: Rule, theta: Floats, *, projected: bool = False) -> Iterate:
    """These weights with their objective and forces; if `projected`, with the best amplitudes instead."""
    return Iterate._make(map(np.asarray, _iterate(objective.form, projected, rows, theta, objective.decays)))


@compiled("form")
def hessian(form: Form, rows: Rule, theta: Array, decays: Decays) -> Array:
    """The Hessian of width·J in the flattened weights."""
    size, width = theta.shape

    def sums(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        features = form.neuron.at(x, theta)
        jacobian = features.jacobian().reshape(len(x), -1).T * jnp.sqrt(weights / width)
        return jacobian @ jacobian.T, -features.hessian(weights * features.residual(y))

    coupling, own = _sum_over_blocks(rows, sums)
    own += form.penalty_hessian(theta, decays)
    return coupling + (own.transpose(0, 2, 1)[..., None] * jnp.eye(width)[:, None]).reshape(size * width, -1)
