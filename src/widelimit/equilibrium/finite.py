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

from widelimit.equilibrium.objective import Decays, Form
from widelimit.problem.data import Data, Rule, Table
from widelimit.runtime.arrays import bucket
from widelimit.runtime.compilation import compiled

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 512


def in_blocks(rule: Rule, dtype: type[np.floating[Any]] = np.float64) -> Rule:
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


def ridge(form: Form, rows: Rule, z: Array, decay: Array) -> Array:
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


def loss_and_field(form: Form, rows: Rule, theta: Array) -> tuple[Array, Array]:
    """½E r², and the field s = −E[r·φ] stacked on its gradient at each neuron, where r = y − ŷ."""

    def sums(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        features = form.unit(x, theta[1:])
        residual = y - features.values() @ theta[0] / theta.shape[1]
        return weights @ residual**2 / 2, -features.force(weights, residual)

    return _sum_over_blocks(rows, sums)


class Iterate(NamedTuple):
    """Weights (parameters, neurons), with what decides whether they are stationary."""

    theta: Any
    objective: Any
    penalty: Any  # The part of `objective` that is not the loss.
    gradient: Any  # Of width·J: minus the velocity of gradient flow.
    imbalance: Any  # The size of `gradient` relative to the pull of the penalty.


def least_pull(form: Form, size: int, decays: Decays) -> Array:
    """A floor under the penalty's pull, so that a relative force still means something where θ → 0."""
    return 1e-3 * jnp.linalg.norm(form.penalty_gradient(jnp.linspace(0.5, 1.0, size)[:, None], decays))


def _iterate(form: Form, rows: Rule, theta: Array, decays: Decays) -> Iterate:
    loss, field = loss_and_field(form, rows, theta)
    pull = form.penalty_gradient(theta, decays)
    gradient = pull + jnp.concatenate([field[:1], theta[0] * field[1:]])
    floor = least_pull(form, len(theta), decays) * theta.shape[1] ** 0.5
    imbalance = jnp.linalg.norm(gradient) / (jnp.linalg.norm(pull) + floor)
    penalty = form.penalty(theta, decays).mean()
    return Iterate(theta, loss + penalty, penalty, gradient, imbalance)


@compiled("form")
def iterate_at(form: Form, rows: Rule, theta: Array, decays: Decays) -> Iterate:
    """These weights, with their objective and its gradient."""
    return _iterate(form, rows, theta, decays)


@compiled("form")
def projected_iterate(form: Form, rows: Rule, z: Array, decays: Decays) -> Iterate:
    """The same for these hidden parameters, with their best amplitudes."""
    return _iterate(form, rows, jnp.concatenate([ridge(form, rows, z, decays.amplitude)[None], z]), decays)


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
