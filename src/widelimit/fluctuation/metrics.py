"""Test metrics, whose spread over seeds a law forecasts."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from widelimit.problem.checks import finite_array
from widelimit.problem.labels import chosen_classes, class_numbers
from widelimit.problem.losses import CrossEntropy
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

Metric = Literal["accuracy", "log_loss", "rmse", "mae"] | Callable[[ArrayLike, Floats], float]

_OF_CLASSES = {
    "accuracy": lambda y, logits: np.mean(chosen_classes(logits, axis=1) == y),
    "log_loss": lambda y, logits: np.mean(CrossEntropy().value(logits, y)),
}
_OF_NUMBERS = {
    "rmse": lambda y, outputs: np.sqrt(np.mean((outputs - y) ** 2)),
    "mae": lambda y, outputs: np.mean(np.abs(outputs - y)),
}


class Spread(NamedTuple):
    """A test metric's mean and standard deviation over seeds, on the same test rows."""

    mean: float
    std: float

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {self.std:.2g}"


def scorer(
    problem: Problem, metric: Metric, y: ArrayLike, shape: tuple[int, ...]
) -> Callable[[Floats], float]:
    """The user's `metric` against their targets `y`, as a function of outputs of this `shape`."""
    if callable(metric):
        return lambda outputs: float(metric(y, outputs))
    named = _OF_CLASSES if problem.classifies else _OF_NUMBERS
    if metric not in named:
        raise ValueError(
            f"With this loss, metric must be {', '.join(map(repr, named))} or a function; got {metric!r}."
        )
    if problem.classifies:
        targets, shape = class_numbers("y", y, problem.classes)[1], shape[:1]
    else:
        targets = finite_array("y", y)
    if targets.shape not in (shape, (*shape, 1)):
        raise ValueError(f"y must hold the target of each query, of shape {shape}; got {targets.shape}.")
    return lambda outputs: float(named[metric](targets.reshape(shape), outputs))
