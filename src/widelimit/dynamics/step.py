"""The one training step, and its loop. Both are pure, so they work inside any program and under `vmap`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

if TYPE_CHECKING:
    from optax import GradientTransformation

# From weights and rows to the outputs, and to the map from their coefficients to Σ coefficient·∇output.
Forward = Callable[[Any, Any], tuple[Array, Callable[[Array], Any]]]


class HasResidual(Protocol):
    """All that a step needs of a loss."""

    def residual(self, f: Array, y: Array) -> Array: ...


class Batch(NamedTuple):
    """The rows of one step."""

    x: Any
    y: Any
    shares: Any  # Each row's weight in the loss: (batch,), or one number. Padding has 0.
    kick: Any = None  # Added to the weights after the update.


class TrainingState(NamedTuple):
    """The weights, in any tree of arrays, and the optimiser's own state."""

    weights: Any
    optimiser: Any


class Trainer(NamedTuple):
    """A model, a loss and an optax update."""

    forward: Forward
    loss: HasResidual
    optimiser: "GradientTransformation"

    def start(self, weights: Any) -> TrainingState:
        """The state before the first step."""
        return TrainingState(weights, self.optimiser.init(weights))

    def step(self, state: TrainingState, batch: Batch) -> TrainingState:
        """The state after one step."""
        outputs, pullback = self.forward(state.weights, batch.x)
        gradient = pullback(-(self.loss.residual(outputs, batch.y).T * batch.shares).T)
        moves, optimiser = self.optimiser.update(gradient, state.optimiser, state.weights)
        if batch.kick is not None:
            moves = jax.tree.map(jnp.add, moves, batch.kick)
        return TrainingState(jax.tree.map(jnp.add, state.weights, moves), optimiser)

    def descend(
        self,
        state: TrainingState,
        batch_at: Callable[[Array], Batch],
        start: Array | int,
        stop: Array | int,
        *,
        summing: bool = False,
    ) -> tuple[TrainingState, Any]:
        """Take steps `start` to `stop`, which may be traced.

        Returns:
            The state; and, if `summing`, the sum over these steps of the weights minus the first ones. In
            float32, a sum of the weights themselves would lose their small movements.
        """

        def advance(index: Array, carry: tuple[TrainingState, Any]) -> tuple[TrainingState, Any]:
            # Adding the weights that a step starts from lets XLA update them in place.
            return self.step(carry[0], batch_at(index)), add(carry[1], carry[0])

        def add(total: Any, now: TrainingState) -> Any:
            if not summing:
                return None
            return jax.tree.map(lambda sum_, a, b: sum_ + (a - b), total, now.weights, state.weights)

        zero = jax.tree.map(jnp.zeros_like, state.weights) if summing else None
        last, total = jax.lax.fori_loop(start, stop, advance, (state, zero))
        return last, add(total, last)
