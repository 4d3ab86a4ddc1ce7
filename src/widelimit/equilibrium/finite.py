"""Kernels for a network of finite width on a table, in float64: ridge amplitudes, forces and curvature.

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

from widelimit.dynamics.objective import Form
from widelimit.problem.data import Data, Rule, Table
from widelimit.runtime.arrays import bucket
from widelimit.runtime.compilation import compiled

_SMALLEST_BLOCK, _LARGEST_BLOCK = 64, 512


class Rows(NamedTuple):
    """A table as (blocks, rows of a block, ...), of which the first `used` blocks have weight."""

    x: Any
    y: Any
    weights: Any
    used: Any

    @classmethod
    def of(cls, rule: Rule, dtype: type[np.floating[Any]] = np.float64) -> "Rows":
        """The rows of `rule`, on the device. Call it inside `precision(dtype)`."""
        rows = bucket(len(rule.x))
        block = (
            rows if rows <= 2 * _SMALLEST_BLOCK else int(np.clip(rows // 8, _SMALLEST_BLOCK, _LARGEST_BLOCK))
        )
        arrays = rule.padded(rows, dtype)[:3]
        blocks = (array.reshape(-1, block, *array.shape[1:]) for array in arrays)
        return jax.device_put(cls(*blocks, np.int32(-(-len(rule.x) // block))))  # type: ignore[call-arg]

    def total(self, term: Callable[[Array, Array, Array], Any]) -> Any:
        """The sum of `term(x, y, weights)` over the blocks."""

        def add(index: Array, sums: Any) -> Any:
            return jax.tree.map(jnp.add, sums, term(self.x[index], self.y[index], self.weights[index]))

        shapes = jax.eval_shape(term, self.x[0], self.y[0], self.weights[0])
        return jax.lax.fori_loop(0, self.used, add, jax.tree.map(jnp.zeros_like, shapes))


def require_table(data: Data) -> Table:
    """`data`, which must be a table."""
    if not isinstance(data, Table):
        raise ValueError(f"data must be Table(X, y); got {type(data).__name__}.")
    return data


def ridge(form: Form, rows: Rows, z: Array, decay: Array) -> Array:
    """The amplitudes that minimise J at these hidden parameters, from the smaller Gram matrix."""
    width = z.shape[1]

    def solve(gram: Array, right: Array) -> Array:
        return cho_solve(cho_factor(gram / width + decay * jnp.eye(len(gram)), lower=True), right)

    def products(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        scaled = form.unit(x, z).values().T * jnp.sqrt(weights)
        return scaled @ scaled.T, scaled @ (jnp.sqrt(weights) * y)

    if width <= rows.y.size:
        return solve(*rows.total(products))
    root = jnp.sqrt(rows.weights.ravel())
    scaled = form.unit(rows.x.reshape(len(root), -1), z).values() * root[:, None]
    return solve(scaled @ scaled.T, root * rows.y.ravel()) @ scaled


def loss_and_field(form: Form, rows: Rows, theta: Array) -> tuple[Array, Array]:
    """½E r², and the field s = E[r φ] stacked on its gradient at each neuron, where r = ŷ − y."""

    def sums(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        features = form.unit(x, theta[1:])
        residual = features.values() @ theta[0] / theta.shape[1] - y
        return weights @ residual**2 / 2, features.gradient(weights * residual)

    return rows.total(sums)


class State(NamedTuple):
    """Weights (parameters, neurons), with what decides whether they are stationary."""

    theta: Any
    objective: Any
    gradient: Any  # Of width·J: minus the velocity of gradient flow.
    imbalance: Any  # The size of `gradient` relative to the pull of the penalty.


def least_pull(form: Form, size: int, decays: Array) -> Array:
    """A floor under the penalty's pull, so that a relative force still means something where θ → 0."""
    return 1e-3 * jnp.linalg.norm(form.pull(jnp.linspace(0.5, 1.0, size)[:, None], decays))


def _state(form: Form, rows: Rows, theta: Array, decays: Array) -> State:
    loss, field = loss_and_field(form, rows, theta)
    pull = form.pull(theta, decays)
    gradient = pull + jnp.concatenate([field[:1], theta[0] * field[1:]])
    floor = least_pull(form, len(theta), decays) * theta.shape[1] ** 0.5
    imbalance = jnp.linalg.norm(gradient) / (jnp.linalg.norm(pull) + floor)
    return State(theta, loss + form.penalty(theta, decays).mean(), gradient, imbalance)


@compiled("form")
def state_at(form: Form, rows: Rows, theta: Array, decays: Array) -> State:
    """The state of these weights."""
    return _state(form, rows, theta, decays)


@compiled("form")
def projected_state(form: Form, rows: Rows, z: Array, decays: Array) -> State:
    """The state of these hidden parameters, with their best amplitudes."""
    return _state(form, rows, jnp.concatenate([ridge(form, rows, z, decays[0])[None], z]), decays)


@compiled("form")
def hessian(form: Form, rows: Rows, theta: Array, decays: Array) -> Array:
    """The Hessian of width·J in the flattened weights."""
    size, width = theta.shape

    def sums(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        features = form.neuron.at(x, theta)
        jacobian = features.jacobian().reshape(len(x), -1).T * jnp.sqrt(weights / width)
        return jacobian @ jacobian.T, features.hessian(weights * (features.output() - y))

    coupling, own = rows.total(sums)
    own += form.stiffness(theta, decays)
    return coupling + (own.transpose(0, 2, 1)[..., None] * jnp.eye(width)[:, None]).reshape(size * width, -1)
