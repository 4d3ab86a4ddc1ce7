"""Where training rows come from: a finite table, or a population that never repeats."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from widelimit.numerics.quadrature import match_moments, sobol, tensor_rule
from widelimit.problem.checks import finite_array, input_rows, real_number, scalar_function, settle
from widelimit.problem.distributions import Independent, Uniform
from widelimit.runtime.arrays import Floats, bucket, pad
from widelimit.runtime.compilation import compiled, precision

# Up to this many copies a row, listing the copies is the fastest way to draw from whole-number weights.
_MOST_LISTED_COPIES = 32
# With fewer nodes along each input than this, Sobol points beat a product rule.
_FEWEST_NODES_PER_INPUT = 6


class Rule(NamedTuple):
    """Rows and weights that stand for a data law: E[g] = Σ weight·g(x, y), with y = target + noise."""

    x: Any
    target: Any
    weights: Any
    noise_variance: Any

    def padded(self, rows: int, dtype: type[np.floating[Any]]) -> "Rule":
        """The same rule with weightless rows added, ready for a kernel."""
        x, target = (pad(array.astype(dtype), rows, repeat=True) for array in (self.x, self.target))
        return Rule(x, target, pad(self.weights.astype(dtype), rows), dtype(self.noise_variance))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Table:
    """Rows that training draws with replacement. Nothing is rescaled.

    Args:
        X: Inputs, of shape (rows, inputs).
        y: Targets, of shape (rows,).
        weights: Counts, of shape (rows,): weight 2 is a duplicated row, and weight 0 a dropped one.
    """

    X: Floats
    y: Floats
    weights: Floats

    def __init__(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> None:
        rows = input_rows("X", X)
        counts = _column("weights", np.ones(len(rows)) if weights is None else weights, len(rows))
        if (counts < 0).any():
            raise ValueError(
                f"weights are counts and cannot be negative; row {counts.argmin()} has {counts.min()}."
            )
        if not counts.any():
            raise ValueError("weights are all zero; give at least one row a positive weight.")
        settle(self, X=rows, y=_column("y", y, len(rows)), weights=counts)

    def __repr__(self) -> str:
        return f"Table({len(self.y)} rows, {self.dim} inputs)"

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self.X.shape[1]

    @property
    def count(self) -> float:
        """The sum of the weights: the size of the sample."""
        return float(self.weights.sum())

    @cached_property
    def _single(self) -> tuple[Floats, Floats]:
        return self.X.astype(np.float32), self.y.astype(np.float32)

    @cached_property
    def _copies(self) -> NDArray[np.intp] | None:
        if (self.weights % 1).any() or self.weights.mean() > _MOST_LISTED_COPIES:
            return None
        return np.repeat(np.arange(len(self.y)), self.weights.astype(np.intp))

    @cached_property
    def _cumulative(self) -> Floats:
        total = np.cumsum(self.weights)
        return total / total[-1]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """`count` independent rows and their labels, in float32."""
        if self._copies is None:
            rows = np.searchsorted(self._cumulative, rng.random(count), side="right")
        else:
            rows = self._copies.take(rng.integers(len(self._copies), size=count))
        return self._single[0].take(rows, axis=0), self._single[1].take(rows)

    def rule(self, nodes: int = 0, rng: np.random.Generator | None = None, variant: int = 0) -> Rule:
        """The table itself, which is exact whatever number of `nodes` is asked for."""
        return Rule(self.X, self.y, self.weights / self.count, 0.0)

    def resampled(self, rng: np.random.Generator) -> "Table":
        """A bootstrap sample of as many rows, as new weights on the same rows."""
        if self.count < 1.5:
            raise ValueError(
                f"weights are counts, and these sum to {self.count:g}: too few rows to bootstrap. "
                "Scale them to sum to the number of rows."
            )
        return Table(self.X, self.y, rng.multinomial(round(self.count), self.weights / self.count))


def _column(name: str, values: ArrayLike, rows: int) -> Floats:
    array = finite_array(name, values)
    if array.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must have shape ({rows},), one value per row of X; got {array.shape}.")
    return array.reshape(rows)


@compiled("target")
def _targets(target: Callable[[Array], Array], x: Array) -> Array:
    return jax.vmap(target)(x).astype(x.dtype)


@dataclass(frozen=True)
class Population:
    """Fresh rows at every step: y = target(x) + noise·N(0, 1).

    Args:
        target: A JAX function from one input vector to one number.
        inputs: `Uniform` or `Normal`, whose `dim` is the number of inputs.
        noise: The standard deviation of the label noise.
    """

    target: Callable[[Array], Array]
    inputs: Independent = field(default_factory=Uniform)
    noise: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Independent):
            raise ValueError(
                f"inputs must be Uniform(low, high, dim) or Normal(scale, dim=); got {self.inputs!r}."
            )
        scalar_function("target", self.target, (self.dim,))
        settle(self, noise=real_number("noise", self.noise))

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self.inputs.dim or 1

    def _labels(self, x: Floats) -> Floats:
        with precision(x.dtype):
            labels = np.asarray(_targets(self.target, pad(x, bucket(len(x), 256), repeat=True)))[: len(x)]
        if not np.isfinite(labels).all():
            raise ValueError(
                f"target is not finite at x = {x[np.isfinite(labels).argmin()]}; "
                "it must be finite wherever inputs can fall."
            )
        return labels

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """`count` independent rows and their noisy labels, in float32."""
        x = self.inputs.sample(rng, count, self.dim).astype(np.float32)
        return x, self._labels(x) + self.noise * rng.standard_normal(count, np.float32)

    def rule(self, nodes: int, rng: np.random.Generator, variant: int = 0) -> Rule:
        """A quadrature rule of at most `nodes` rows: a product rule, or Sobol points for many inputs.

        Each `variant` errs in its own way, so that their spread shows whether `nodes` is enough.
        """
        per_input = int(nodes ** (1 / self.dim) + 1e-9)
        if per_input >= _FEWEST_NODES_PER_INPUT:
            unit, weights = tensor_rule(*self.inputs.unit_rule(per_input - variant % 3), self.dim)
            x = self.inputs.from_uniform(unit)
        else:
            x = match_moments(self.inputs.from_uniform(sobol(rng, nodes, self.dim)), *self.inputs.moments())
            weights = np.full(nodes, 1 / nodes)
        return Rule(x, self._labels(x), weights, self.noise**2)


Data = Table | Population
