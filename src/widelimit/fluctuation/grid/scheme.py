"""Semi-Lagrangian steps of the backward equation (T) on a uniform grid."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.problem.data import Rule
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, loop_over


class Grid(NamedTuple):
    """Nodes `corner + mesh·(i, j)`. Functions on it are arrays (*shape, functions)."""

    corner: Any  # (2, 1)
    mesh: Any

    def nodes(self, shape: tuple[int, ...]) -> Floats:
        """Every node, of shape (2, nodes)."""
        return self.corner + self.mesh * np.indices(shape, np.float32).reshape(2, -1)


def _bilinear(grid: Grid, field: Array, points: Array, shift: tuple[int, int] = (0, 0)) -> Any:
    """`field`, moved by `shift` nodes, at `points` (2, points). It is mirrored in its edges (Neumann)."""
    last = np.array(field.shape[:2])[:, None] - 1
    position = jnp.clip((points - grid.corner) / grid.mesh, 0, last)
    cell = jnp.minimum(position.astype(jnp.int32), last - 1)
    across, up = (position - cell)[..., None]
    flat = field.reshape(-1, field.shape[-1])

    def node(i: int, j: int) -> Array:
        index = last - jnp.abs(last - jnp.abs(cell + np.array([[i + shift[0]], [j + shift[1]]])))
        return flat.at[index[0] * field.shape[1] + index[1]].get(mode="promise_in_bounds")

    low, high = (node(i, 0) + up * (node(i, 1) - node(i, 0)) for i in (0, 1))
    return low + across * (high - low)


@compiled()
def read(grid: Grid, field: Array, points: Array) -> Array:
    """`field` at `points` (2, points), of shape (points, functions)."""
    return _bilinear(grid, field, points)


@compiled("neuron")
def step_back(
    neuron: AnyNeuron,
    rule: Rule,
    decay: Array,
    grid: Grid,
    field: Array,
    steps: Any,
    count: Array,
    size: Array,
) -> tuple[Array, Array]:
    """Take `count` steps of length `size` back in time. Return f, and G at the start of each step.

    `steps` holds, for each step, the particles at its start and the residual at its midpoint.
    """
    nodes = jnp.asarray(grid.nodes(field.shape[:2]))

    def step(index: Array, inputs: Any, carry: Any) -> Any:
        (particles, residual), (field, responses) = inputs, carry
        # Centred differences, needed only round the particles.
        along_w, along_b = (
            _bilinear(grid, field, particles, (i, j)) - _bilinear(grid, field, particles, (-i, -j))
            for i, j in ((1, 0), (0, 1))
        )
        jacobian = neuron.at(rule.x, particles).jacobian()
        response = (jacobian[:, 0] @ along_w + jacobian[:, 1] @ along_b) / (
            2 * grid.mesh * particles.shape[1]
        )

        def velocity(points: Array) -> Array:
            return neuron.at(rule.x, points).force(rule.weights, residual) - decay * points

        # The RK2 midpoint rule. As a loop, because XLA would otherwise redo each stage for every row.
        shares = jnp.array([0.5, 1.0], field.dtype) * size
        feet = jax.lax.fori_loop(0, 2, lambda stage, at: nodes + shares[stage] * velocity(at), nodes)
        source = neuron.at(rule.x, feet).values().T @ (size * rule.weights[:, None] * response)
        earlier = (_bilinear(grid, field, feet) - source).reshape(field.shape)
        return earlier, responses.at[index].set(response.T)

    responses = jnp.zeros((len(steps[0]), field.shape[-1], len(rule.weights)), field.dtype)
    return loop_over(step, steps, 0, count, (field, responses))
