"""The implicit part of a step of dy/ds = −Jᵀg + …, where g is linear in y and J has few stiff rows."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_factor, cho_solve

# With more rows than this, only the leading modes of J Jᵀ are implicit.
MOST_EXACT_ROWS = 32
LEADING_MODES = 16


def _against(states: Array, matrix: Array) -> Array:
    # For one state XLA would transpose the whole matrix, unless it is asked for a matrix-vector product.
    return (matrix @ states[0])[None] if len(states) == 1 else states @ matrix.T


class StiffPart:
    """The matrix J (rows, size), with g = J y/count + constant, and an orthonormal `basis` (rows, modes)
    near the leading eigenvectors of K = J Jᵀ/count. With no basis, every row is implicit.

    States y and multipliers g are rows of their arrays.
    """

    def __init__(self, jacobian: Array, count: int, basis: Array | None) -> None:
        self._jacobian, self._count, self.basis = jacobian, count, basis
        self._leading = jacobian if basis is None else basis.T @ jacobian
        self._cross = self._leading @ jacobian.T / count
        self.reduced = self._cross if basis is None else self._cross @ basis

    def push(self, states: Array) -> Array:
        """J y/count."""
        return _against(states, self._jacobian) / self._count

    def pull(self, multipliers: Array) -> Array:
        """Jᵀg."""
        return multipliers @ self._jacobian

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
        free = (
            inside + _against(known - guess, self._leading) / self._count - length * outside @ self._cross.T
        )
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
