"""A layer of neurons evaluated on rows: the hot arithmetic, behind one interface.

Inside programs, weights are (parameters, neurons), so that the long axis is the one that is vectorised.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import jax
import jax.numpy as jnp
from jax import Array

# On a CPU, a written-out sum fuses with its neighbours and beats a matrix product, whose packing
# dominates when one of its sides is this short.
_SHORT_SIDE = 12
_MOST_TERMS = 32
_MOST_UNROLLED = 64  # Written out, a Hessian's product needs no transposes, but takes longer to compile.


def _thin_product(left: Array, right: Array) -> Array:
    """`left @ right`."""
    if left.shape[1] > _MOST_TERMS or min(left.shape) > _SHORT_SIDE:
        return left @ right
    return sum((left[:, term, None] * right[term] for term in range(1, len(right))), left[:, :1] * right[0])


def _against(left: Array, right: Array) -> Array:
    """`left @ right.T`."""
    # For one row XLA would transpose the whole matrix, unless it is asked for a matrix-vector product.
    return (right @ left[0])[None] if len(left) == 1 else left @ right.T


class Features(ABC):
    """σ(x, θ) and its derivatives in θ, for rows `x` (rows, inputs) and `theta` (parameters, neurons).

    Build one inside a compiled function: what is not asked for is never computed.
    """

    def __init__(self, x: Array, theta: Array) -> None:
        self.x, self.theta = x, theta
        self.neurons = theta.shape[1]

    @abstractmethod
    def values(self) -> Array:
        """σ, of shape (rows, neurons)."""

    @abstractmethod
    def jacobian(self) -> Array:
        """∇σ, of shape (rows, parameters, neurons)."""

    @abstractmethod
    def gradient(self, coefficients: Array) -> Array:
        """Σ over rows of coefficient·∇σ, of shape (parameters, neurons)."""

    @abstractmethod
    def hessian(self, coefficients: Array) -> Array:
        """Σ over rows of coefficient·∇²σ, of shape (parameters, parameters, neurons)."""

    @abstractmethod
    def sharpening(self, coefficients: Array) -> Array:
        """Σ over rows of coefficient·∇|∇σ|², of shape (parameters, neurons)."""

    def output(self) -> Array:
        """The network's prediction at each row."""
        return self.values().mean(axis=1)

    def forward(self) -> tuple[Array, Callable[[Array], Array]]:
        """`output` and `gradient`, as the trainer takes them."""
        return self.output(), self.gradient

    def residual(self, target: Array) -> Array:
        """r = y − ŷ at each row."""
        return target - self.output()

    def force(self, weights: Array, residual: Array) -> Array:
        """The force E[r∇σ] of rows with these weights on each neuron, of shape (parameters, neurons)."""
        return self.gradient(weights * residual)

    def push(self, moves: Array) -> Array:
        """How `moves` (count, parameters, neurons) of the weights change the `output`: (count, rows)."""
        return (
            _against(moves.reshape(len(moves), -1), self.jacobian().reshape(len(self.x), -1)) / self.neurons
        )

    def pull(self, coefficients: Array) -> Array:
        """The `gradient` for each row of `coefficients` (count, rows): (count, parameters, neurons)."""
        return jnp.tensordot(coefficients, self.jacobian(), 1)

    def curve(self, coefficients: Array, moves: Array) -> Array:
        """The `hessian` times each of the `moves`, of their shape."""
        hessian = self.hessian(coefficients)
        if len(hessian) > _MOST_UNROLLED:
            return jnp.einsum("abj,qbj->qaj", hessian, moves)
        return sum(
            (hessian[:, b] * moves[:, b, None] for b in range(1, len(hessian))), hessian[:, 0] * moves[:, :1]
        )

    def kernel(self, other: "Features") -> Array:
        """The tangent kernel meanⱼ ∇σ(x, θⱼ)·∇σ(x', θⱼ), of shape (rows, other's rows)."""
        return jnp.einsum("npj,mpj->nm", self.jacobian(), other.jacobian()) / self.neurons


class DenseFeatures(Features):
    """σ = a·act(w·x + b), by matrix products."""

    def __init__(self, activation: Callable[[Array], Array], amplitude: bool, x: Array, theta: Array) -> None:
        super().__init__(x, theta)
        self._activation, self._has_amplitude = activation, amplitude
        self._amplitudes = theta[0] if amplitude else jnp.ones_like(theta[0])
        hidden = theta[1:] if amplitude else theta
        self._argument = _thin_product(x, hidden[:-1]) + hidden[-1]
        self._activity, self._slope = self._with_slope(self._argument)

    def _with_slope(self, argument: Array) -> tuple[Array, Array]:
        return jax.jvp(self._activation, (argument,), (jnp.ones_like(argument),))

    @property
    def _bend(self) -> Array:
        return jax.jvp(self._with_slope, (self._argument,), (jnp.ones_like(self._argument),))[1][1]

    @cached_property
    def _augmented(self) -> Array:
        return jnp.concatenate([self.x, jnp.ones_like(self.x[:, :1])], axis=1)

    def values(self) -> Array:
        return self._activity * self._amplitudes

    def output(self) -> Array:
        return self._activity @ self._amplitudes / self.neurons

    def jacobian(self) -> Array:
        hidden = self._augmented[:, :, None] * (self._slope * self._amplitudes)[:, None]
        return jnp.concatenate([self._activity[:, None], hidden], axis=1) if self._has_amplitude else hidden

    def gradient(self, coefficients: Array) -> Array:
        hidden = _thin_product(self._augmented.T * coefficients, self._slope) * self._amplitudes
        if not self._has_amplitude:
            return hidden
        return jnp.concatenate([(coefficients @ self._activity)[None], hidden])

    def push(self, moves: Array) -> Array:
        hidden, slopes = moves[:, self._has_amplitude :], self._slope * self._amplitudes
        if len(moves) == 1:
            total = (slopes * _thin_product(self._augmented, hidden[0])).sum(axis=1)[None]
        else:
            by_weight = (hidden.reshape(-1, self.neurons) @ slopes.T).reshape(*hidden.shape[:2], -1)
            total = (by_weight * self._augmented.T).sum(axis=1)
        if self._has_amplitude:
            total += _against(moves[:, 0], self._activity)
        return total / self.neurons

    def pull(self, coefficients: Array) -> Array:
        if len(coefficients) == 1:
            return self.gradient(coefficients[0])[None]
        hidden = jnp.tensordot(coefficients[:, None] * self._augmented.T, self._slope * self._amplitudes, 1)
        if not self._has_amplitude:
            return hidden
        return jnp.concatenate([(coefficients @ self._activity)[:, None], hidden], axis=1)

    def sharpening(self, coefficients: Array) -> Array:
        # |∇σ|² = act² + a²·act'²·|(x, 1)|², without its first term if there is no amplitude.
        lengths = (self._augmented**2).sum(axis=1)
        along = self._bend * self._amplitudes**2 * lengths[:, None]
        if self._has_amplitude:
            along += self._activity
        hidden = (self._augmented.T * (2 * coefficients)) @ (along * self._slope)
        if not self._has_amplitude:
            return hidden
        return jnp.concatenate(
            [((2 * coefficients * lengths) @ self._slope**2 * self._amplitudes)[None], hidden]
        )

    def hessian(self, coefficients: Array) -> Array:
        weighted = self._augmented.T * coefficients
        size = len(weighted)
        pairs = (weighted[:, None] * self._augmented.T).reshape(size * size, -1)
        hidden = (pairs @ self._bend).reshape(size, size, -1) * self._amplitudes
        if not self._has_amplitude:
            return hidden
        mixed = weighted @ self._slope
        top = jnp.concatenate([jnp.zeros_like(mixed[:1]), mixed])
        return jnp.concatenate([top[None], jnp.concatenate([mixed[:, None], hidden], axis=1)])

    def curve(self, coefficients: Array, moves: Array) -> Array:
        count, (rows, size) = len(moves), self._augmented.shape
        # The cost of a neuron, in multiplications of a matrix product: with its Hessian, and without.
        if size**2 * (rows + 8 * count) <= count * rows * (2 * size + 30):
            return super().curve(coefficients, moves)
        weighted, hidden = self._augmented.T * coefficients, moves[:, self._has_amplitude :]
        # Products that are batched over the moves need no reshape, which XLA would not vectorise.
        left, right = (jnp.broadcast_to(each, (count, *each.shape)) for each in (weighted, self._augmented))
        bent = left @ (right @ hidden * (self._bend * self._amplitudes))
        if not self._has_amplitude:
            return bent
        mixed = weighted @ self._slope
        return jnp.concatenate([(mixed * hidden).sum(axis=1)[:, None], bent + mixed * moves[:, :1]], axis=1)

    def kernel(self, other: Features) -> Array:
        assert isinstance(other, DenseFeatures)
        slopes = (self._slope * self._amplitudes) @ (other._slope * other._amplitudes).T
        total = slopes * (self._augmented @ other._augmented.T)
        if self._has_amplitude:
            total += self._activity @ other._activity.T
        return total / self.neurons


class AutomaticFeatures(Features):
    """Any σ(x, θ), by automatic differentiation."""

    def __init__(self, function: Callable[[Array, Array], Array], x: Array, theta: Array) -> None:
        super().__init__(x, theta)
        self._function = function

    def _everywhere(self, function: Callable[[Array, Array], Array]) -> Array:
        over_neurons = jax.vmap(function, in_axes=(None, 1), out_axes=-1)
        return jax.vmap(over_neurons, in_axes=(0, None))(self.x, self.theta).astype(self.theta.dtype)

    def _summed(self, derivative: Callable[..., Callable[[Array], Array]], coefficients: Array) -> Array:
        def total(theta: Array) -> Array:
            return coefficients @ jax.vmap(self._function, in_axes=(0, None))(self.x, theta)

        return jax.vmap(derivative(total), in_axes=1, out_axes=-1)(self.theta)

    def values(self) -> Array:
        return self._everywhere(self._function)

    def jacobian(self) -> Array:
        return self._everywhere(jax.grad(self._function, argnums=1))

    def gradient(self, coefficients: Array) -> Array:
        return self._summed(jax.grad, coefficients)

    def hessian(self, coefficients: Array) -> Array:
        return self._summed(jax.hessian, coefficients)

    def sharpening(self, coefficients: Array) -> Array:
        def sharpness(x: Array, theta: Array) -> Array:
            return jnp.sum(jax.grad(self._function, argnums=1)(x, theta) ** 2)

        return AutomaticFeatures(sharpness, self.x, self.theta).gradient(coefficients)
