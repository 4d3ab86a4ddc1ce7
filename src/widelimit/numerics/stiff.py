"""The implicit part of a step of dy/ds = −Jᵀg + …, where g is linear in y and J has few stiff rows."""

from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

# With more rows than this, only the leading modes of J Jᵀ are implicit.
MOST_EXACT_ROWS = 32
LEADING_MODES = 16


class Jacobian(Protocol):
    """A matrix J of (rows, *a state's shape), which is never stored."""

    neurons: int

    def push(self, moves: Array) -> Array:
        """J y/neurons, for each state y along the first axis."""

    def pull(self, coefficients: Array) -> Array:
        """Jᵀg, for each g along the first axis."""

    def kernel(self, other: Any) -> Array:
        """J Jᵀ/neurons."""


class StiffPart:
    """A `Jacobian` with each row times its `scale`, where g = J y/neurons + constant, and an orthonormal
    `basis` (rows, modes) near the leading eigenvectors of its kernel K. With no basis, every row is implicit.

    States y and multipliers g lie along the first axis of their arrays.
    """

    def __init__(self, jacobian: Jacobian, scale: Array, basis: Array | None) -> None:
        self._jacobian, self._scale, self.basis = jacobian, scale, basis
        if basis is None:
            self.reduced = self._cross = jacobian.kernel(jacobian) * jnp.outer(scale, scale)
        else:
            self._leading = self.pull(basis.T)
            self._cross = self.push(self._leading)
            self.reduced = self._cross @ basis

    def push(self, states: Array) -> Array:
        """J y/neurons."""
        return self._jacobian.push(states) * self._scale

    def pull(self, multipliers: Array) -> Array:
        """Jᵀg."""
        return self._jacobian.pull(multipliers * self._scale)

    def solve(
        self, length: Array, at_guess: Array | None, guess: Array, known: Array, kick: Array | None = None
    ) -> Array:
        """g at the y that solves y = known − Jᵀ(length·g + kick), taking g outside the basis from y = guess.

        `at_guess` is g at the guess, or None if g has no constant term.
        """
        identity = jnp.eye(len(self.reduced), dtype=known.dtype)
        # Few rows and many states: multiplying by the inverse beats two triangular solves.
        inverse = cho_solve(cho_factor(identity + length * self.reduced), identity)
        kicked = 0 if kick is None else kick @ self._cross.T
        if self.basis is None:
            free = self.push(known) if at_guess is None else at_guess + self.push(known - guess)
            return (free - kicked) @ inverse
        at_guess = self.push(guess) if at_guess is None else at_guess
        inside = at_guess @ self.basis
        outside = at_guess - inside @ self.basis.T
        moved = jnp.tensordot(known - guess, self._leading, ([1, 2], [1, 2])) / self._jacobian.neurons
        free = inside + moved - length * outside @ self._cross.T
        return outside + (free - kicked) @ inverse @ self.basis.T

    def refreshed_basis(self) -> tuple[Array | None, Array]:
        """The basis after one round of subspace iteration, and about the largest rate left explicit."""
        if self.basis is None:
            return None, jnp.zeros((), self.reduced.dtype)
        basis, triangle = jnp.linalg.qr(self._cross.T)
        return basis, jnp.abs(jnp.diag(triangle)).min()

    def top_rate(self) -> Array:
        """A close upper bound on the largest eigenvalue of K within the basis: its Schatten 8-norm."""
        trace = jnp.trace(self.reduced) + 1e-30
        square = (self.reduced / trace) @ (self.reduced / trace)
        return trace * jnp.sum((square @ square) ** 2) ** (1 / 8)
