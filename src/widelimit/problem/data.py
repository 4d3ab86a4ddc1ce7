"""Where training rows come from: a finite table, or a population that never repeats."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from widelimit.law.labels import class_numbers, holds_text
from widelimit.numerics.quadrature import match_moments, sobol, tensor_rule
from widelimit.problem.distributions import Independent, Uniform
from widelimit.problem.functions import pin_scalar
from widelimit.runtime.arrays import Floats, Indices, bucket, pad
from widelimit.runtime.checks import Columns, column_names, finite_array, input_rows, real_number, settle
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

    def gap_to(self, denser: "Rule") -> float:
        """How far it is from a `denser` rule on the target's mean and root mean square, in units of y.

        Two coarse rules can agree with each other by stepping over the same narrow feature; this shows it.
        """
        own, other = (
            np.array([rule.weights @ rule.target, np.sqrt(rule.weights @ rule.target**2)])
            for rule in (self, denser)
        )
        return float(np.abs(own - other).max())

    def padded(self, rows: int, dtype: type[np.floating[Any]]) -> "Rule":
        """The same rule with weightless rows added, ready for a program."""
        x, target = (pad(array.astype(dtype), rows, repeat=True) for array in (self.x, self.target))
        return Rule(x, target, pad(self.weights.astype(dtype), rows), dtype(self.noise_variance))


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Table:
    """A finite set of rows to train on. Nothing is rescaled.

    Args:
        X: Inputs, of shape (rows, inputs), or (rows, ...) for a module that takes images or sequences. If it
            is a data frame, frames of queries are read by its names.
        y: Targets, of shape (rows,) or (rows, outputs). For `loss="cross_entropy"`, one label for each row:
            whole numbers, booleans or text.
        weights: Counts, of shape (rows,): weight 2 is a duplicated row, and weight 0 a dropped one.
        classes: The label of each logit. By default, the distinct labels in sorted order. In a `Problem`
            with classes, `y` holds each row's position among them.
    """

    X: Floats
    y: Floats
    weights: Floats
    classes: NDArray[Any] | None
    columns: Columns = ()
    row_shape: tuple[int, ...] = ()
    _text: Any = None

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        classes: ArrayLike | None = None,
    ) -> None:
        rows = input_rows("X", X)
        counts = _column("weights", np.ones(len(rows)) if weights is None else weights, len(rows))
        if (counts < 0).any():
            raise ValueError(
                f"weights are counts and cannot be negative; row {counts.argmin()} has {counts.min()}."
            )
        if not counts.any():
            raise ValueError("weights are all zero; give at least one row a positive weight.")
        if classes is None and np.asarray(y).dtype == bool and np.size(y) == len(rows):
            classes = [False, True]
        if classes is not None or holds_text(y):
            classes, y = class_numbers("y", y, classes)
        targets = finite_array("y", y)
        if targets.ndim != 2 or len(targets) != len(rows) or targets.shape[1] < 2:
            targets = _column("y", targets, len(rows))
        settle(self, X=rows, y=targets, weights=counts, classes=classes, columns=column_names(X))
        text = hasattr(X, "iloc") and np.asarray(X).dtype == object
        settle(self, row_shape=tuple(np.shape(X)[1:]) or (1,), _text=copy.deepcopy(X) if text else None)

    @property
    def given(self) -> Any:
        """`X` for a pipeline: with its names, and with codes such as "7" still text."""
        if self._text is not None or not self.columns:
            return self.X if self._text is None else self._text
        import pandas as pd

        return pd.DataFrame(self.X, columns=self.columns)

    def with_labels(self, labels: ArrayLike, classes: ArrayLike) -> "Table":
        """The same rows, with these labels among these classes."""
        known, numbers = class_numbers("y", labels, classes)
        return self._with(y=finite_array("y", numbers), classes=known)

    def with_relative_weights(self) -> "Table":
        """With weights that weigh the rows and do not count them, so that their scale means nothing."""
        return self._with(weights=self.weights / self.weights[self.weights > 0].mean())

    def _with(self, **changes: Any) -> "Table":
        """A copy that shares its arrays with this one."""
        table = object.__new__(Table)
        settle(table, **{each.name: getattr(self, each.name) for each in fields(self)} | changes)
        return table

    def as_classes(self) -> "Table":
        """The table with its targets read as labels."""
        if self.classes is not None and len(self.classes) > 1:
            return self
        classes, numbers = class_numbers("y", self.y if self.classes is None else self.labels)
        if len(classes) < 2:
            raise ValueError(f"loss='cross_entropy' needs two classes or more; every label is {classes[0]}.")
        return self._with(y=finite_array("y", numbers), classes=classes)

    def as_numbers(self) -> "Table":
        """The table with its targets read as numbers."""
        if self.classes is None:
            return self
        if holds_text(self.classes):
            raise ValueError(f"y holds labels such as '{self.classes[0]}'; they need loss='cross_entropy'.")
        return self._with(y=finite_array("y", self.labels), classes=None)

    def one_target(self) -> "Table":
        """The table, for the methods that take one number as the target of each row."""
        if self.y.ndim > 1:
            raise ValueError(f"This method takes one target for each row; y has {self.y.shape[1]}.")
        return self.as_numbers()

    def pinned(self) -> Self:
        """The table itself, which holds no function."""
        return self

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

    @property
    def labels(self) -> NDArray[Any]:
        """The targets as they were given."""
        return self.y if self.classes is None else self.classes[self.y.astype(np.intp)]

    @property
    def outputs(self) -> tuple[int, ...]:
        """The numbers of outputs that a network may have, the usual one first."""
        if self.classes is None:
            return (self.y[0].size,)
        return (1, 2) if len(self.classes) == 2 else (len(self.classes),)

    @cached_property
    def epoch(self) -> Indices:
        """The rows of one pass: whole-number weights as copies, or else each row of any weight once."""
        return np.flatnonzero(self.weights) if self._copies is None else self._copies

    @cached_property
    def epoch_weights(self) -> Floats:
        """For each row, the factor on its loss in a pass, which is 1 where `epoch` lists copies."""
        return self.weights * (len(self.epoch) / self.count) if self._copies is None else np.ones(len(self.y))

    def take(self, rows: Indices) -> tuple[Floats, Floats]:
        """The inputs and targets of these rows, in float32."""
        return self._single[0].take(rows, axis=0), self._single[1].take(rows, axis=0)

    @cached_property
    def _single(self) -> tuple[Floats, Floats]:
        return self.X.astype(np.float32), self.y.astype(np.float32)

    @cached_property
    def _copies(self) -> Indices | None:
        if (self.weights % 1).any() or self.weights.mean() > _MOST_LISTED_COPIES:
            return None
        return np.repeat(np.arange(len(self.y)), self.weights.astype(np.intp))

    @cached_property
    def _cumulative(self) -> Floats:
        total = np.cumsum(self.weights)
        return total / total[-1]

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """`count` independent rows and their labels, in float32."""
        return self.take(self.draw_rows(rng, count))

    def draw_rows(self, rng: np.random.Generator, count: int) -> Indices:
        """The numbers of `count` independent rows."""
        if self._copies is None:
            return np.searchsorted(self._cumulative, rng.random(count), side="right")
        return self._copies.take(rng.integers(len(self._copies), size=count))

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
        counts = rng.multinomial(round(self.count), self.weights / self.count)
        return self._with(weights=counts.astype(np.float64), _single=self._single)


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

    outputs: ClassVar[tuple[int, ...]] = (1,)
    columns: ClassVar[Columns] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, Independent):
            raise ValueError(
                f"inputs must be Uniform(low, high, dim) or Normal(scale, dim=); got {self.inputs!r}."
            )
        pin_scalar("target", self.target, (self.dim,))
        settle(self, noise=real_number("noise", self.noise))

    def pinned(self) -> Self:
        """With the user's function pinned to what it computes now."""
        return replace(self, target=pin_scalar("target", self.target, (self.dim,)))

    @property
    def dim(self) -> int:
        """The number of inputs."""
        return self.inputs.dim or 1

    def labels(self, x: Floats) -> Floats:
        """The target at each row of `x`, without noise."""
        target = pin_scalar("target", self.target, (self.dim,))
        with precision(x.dtype):
            labels = np.asarray(_targets(target, pad(x, bucket(len(x), 256), repeat=True)))[: len(x)]
        if not np.isfinite(labels).all():
            raise ValueError(
                f"target is not finite at x = {x[np.isfinite(labels).argmin()]}; "
                "it must be finite wherever inputs can fall."
            )
        return labels

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """`count` independent rows and their noisy labels, in float32."""
        x, y = self.draw_each([rng], count)
        return x[0], y[0]

    def draw_each(
        self, rngs: Sequence[np.random.Generator], count: int, of: int = 0
    ) -> tuple[Floats, Floats]:
        """`draw` from each generator, stacked. With `of`, they are the first rows of a draw of that many."""
        x = self.inputs.sample_each(rngs, count, self.dim).astype(np.float32)
        for rng in rngs if of > count else ():
            rng.bit_generator.advance((of - count) * self.dim)  # type: ignore[attr-defined]
        noise = np.array([rng.standard_normal(count, np.float32) for rng in rngs])
        return x, self.labels(x.reshape(-1, self.dim)).reshape(noise.shape) + self.noise * noise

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
        return Rule(x, self.labels(x), weights, self.noise**2)


Data = Table | Population


def require_data(data: object) -> None:
    """Raise `ValueError` unless a user's argument is a `Table` or a `Population`."""
    if not isinstance(data, Data):
        raise ValueError(f"data must be Table(X, y) or a Population; got {type(data).__name__}.")
