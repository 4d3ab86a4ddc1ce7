"""Test metrics, whose spread over seeds a law forecasts."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax

from widelimit.law.labels import chosen_classes, class_numbers
from widelimit.law.outputs import Outputs
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import finite_array

Metric = Literal["accuracy", "log_loss", "rmse", "mae"] | Callable[[ArrayLike, Floats], float]


def _log_loss(y: Floats, logits: Floats) -> Floats:
    return -log_softmax(logits, axis=1)[np.arange(len(y)), y].mean()


_OF_CLASSES = {
    "accuracy": lambda y, logits: np.mean(chosen_classes(logits, axis=1) == y),
    "log_loss": lambda y, logits: _log_loss(y, logits if logits.ndim > 1 else np.c_[0 * logits, logits]),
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


def scorer(kind: Outputs, metric: Metric, y: ArrayLike, shape: tuple[int, ...]) -> Callable[[Floats], float]:
    """The user's `metric` against their targets `y`, as a function of outputs of this `shape`."""
    if callable(metric):
        return lambda outputs: float(metric(y, outputs))
    named = _OF_CLASSES if kind.classes is not None else _OF_NUMBERS
    if metric not in named:
        raise ValueError(
            f"With this loss, metric must be {', '.join(map(repr, named))} or a function; got {metric!r}."
        )
    if kind.classes is not None:
        targets, shape = class_numbers("y", y, kind.classes)[1], shape[:1]
    else:
        targets = finite_array("y", y)
    if targets.shape not in (shape, (*shape, 1)):
        raise ValueError(f"y must hold the target of each query, of shape {shape}; got {targets.shape}.")
    return lambda outputs: float(named[metric](targets.reshape(shape), outputs))
