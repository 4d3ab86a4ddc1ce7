"""Test metrics, with each row's share in them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax

from widelimit.law.labels import class_numbers
from widelimit.law.predictions import Predictions, as_array
from widelimit.runtime.arrays import Floats, Indices, ratio
from widelimit.runtime.checks import finite_array

Metric = Literal["accuracy", "log_loss", "auc", "f1", "rmse", "mae"] | Callable[[Any, Any], float]


class Score(NamedTuple):
    """A metric, and the change in it that one more copy of each row would make, up to a constant."""

    value: float
    effects: Floats


def _mean(losses: Floats) -> Score:
    return Score(losses.mean(), losses / len(losses))


def _log_chances(logits: Floats) -> Floats:
    return log_softmax(logits if logits.shape[1] > 1 else np.c_[0 * logits, logits], axis=1)


def _rmse(y: Floats, outputs: Floats) -> Score:
    square, effects = _mean(np.mean((outputs - y) ** 2, axis=1))
    return Score(square**0.5, ratio(effects, np.asarray(2 * square**0.5)))


def _f1(y: Indices, votes: Indices, classes: NDArray[Any]) -> Score:
    """That of the larger of two labels; of more, the mean over those that occur."""
    size = len(classes)
    totals = np.bincount(y, minlength=size) + np.bincount(votes, minlength=size)
    scores = ratio(2.0 * np.bincount(y[votes == y], minlength=size), totals)
    counted = np.arange(2) == np.argmax(classes) if size == 2 else totals > 0
    steps = ratio(counted / counted.sum(), totals)
    effects = steps[y] * (2 * (votes == y) - scores[y]) - steps[votes] * scores[votes]
    return Score(scores[counted].mean(), effects)


def _auc(y: Indices, logits: Floats) -> Score:
    """Of more than two classes, the mean of each one's against the rest. The effects are DeLong's."""
    if len(present := np.unique(y)) < 2:
        raise ValueError("auc needs rows of two classes, and y has only one.")
    ranked, found = _log_chances(logits), []
    if ranked.shape[1] == 2:
        ranked, present = ranked - ranked[:, ::-1], present[1:]
    for label in present:
        positive, effects = y == label, np.empty(len(y))
        for own, sign in ((~positive, -1), (positive, 1)):
            others, mine = np.sort(sign * ranked[~own, label]), sign * ranked[own, label]
            beaten = (others.searchsorted(mine) + others.searchsorted(mine, "right")) / (2 * len(others))
            effects[own] = (beaten - beaten.mean()) / len(beaten)
        found.append(Score(beaten.mean(), effects))
    return Score(*(np.mean(each, axis=0) for each in zip(*found, strict=True)))


_SCORES: dict[str, Callable[["Scorer", Predictions, int], Score]] = {
    "accuracy": lambda truth, runs, run: _mean(1.0 * (runs.votes[run] == truth.y)),
    "f1": lambda truth, runs, run: _f1(truth.y, runs.votes[run], truth.classes),
    "log_loss": lambda truth, runs, run: _mean(
        -_log_chances(runs.values[run])[np.arange(len(truth.y)), truth.y]
    ),
    "auc": lambda truth, runs, run: _auc(truth.y, runs.values[run]),
    "rmse": lambda truth, runs, run: _rmse(truth.y, runs.values[run]),
    "mae": lambda truth, runs, run: _mean(np.mean(np.abs(runs.values[run] - truth.y), axis=1)),
}
OF_LABELS, _OF_CHANCES, _OF_NUMBERS = ("accuracy", "f1"), ("log_loss", "auc"), ("rmse", "mae")
LOSSES = ("log_loss", *_OF_NUMBERS)


def _all_classes(y: ArrayLike, runs: Predictions) -> NDArray[Any]:
    """Where runs gave labels, a class of `y` may be one that none of them predicts."""
    classes = runs.kind.require_classes("A label")
    if runs.form != "labels":
        return classes
    own = class_numbers("y", as_array(y))[0]
    if (own.dtype.kind in "OUS") != (classes.dtype.kind in "OUS"):
        raise ValueError(f"y holds labels such as {own[0]!r}, but the runs predict {classes[0]!r}.")
    return np.r_[classes, np.setdiff1d(own, classes)]


def checked_targets(y: ArrayLike, runs: Predictions) -> NDArray[Any]:
    """Class numbers (rows,), or values (rows, outputs)."""
    classes, shape = runs.kind.classes, runs.values.shape[1:]
    if classes is None:
        targets = finite_array("y", as_array(y))
    else:
        targets, shape = class_numbers("y", as_array(y), _all_classes(y, runs))[1], shape[:1]
    if targets.shape[:1] != shape[:1] or targets.size != np.prod(shape):
        raise ValueError(
            f"y must hold the target of each query, of shape {shape[: 1 + (shape[-1] > 1)]}; "
            f"got {targets.shape}."
        )
    return targets.reshape(shape)


@dataclass(frozen=True, eq=False)
class Scorer:
    """A metric with its targets: as the user gave them for a function, and else checked."""

    metric: Metric
    y: Any
    classes: NDArray[Any] = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def of(cls, metric: Metric, y: ArrayLike, runs: Predictions) -> Self:
        """For outputs like those of these `runs`."""
        if callable(metric):
            return cls(metric, y)
        named: tuple[str, ...] = _OF_NUMBERS if runs.kind.classes is None else OF_LABELS + _OF_CHANCES
        if runs.form == "labels" and metric in _OF_CHANCES:
            raise ValueError(f"{metric} needs the runs' logits or probabilities, and these gave labels.")
        if metric not in named:
            raise ValueError(
                f"For {runs.form}, metric must be {', '.join(map(repr, named))} or a function; "
                f"got {metric!r}."
            )
        targets = checked_targets(y, runs)
        return (
            cls(metric, targets) if runs.kind.classes is None else cls(metric, targets, _all_classes(y, runs))
        )

    def at(self, rows: Indices) -> Self:
        """For some of the rows."""
        return replace(self, y=as_array(self.y)[rows])

    def values(self, runs: Predictions) -> Floats:
        """The metric of each run."""
        if not callable(self.metric):
            return np.array([_SCORES[self.metric](self, runs, run).value for run in range(len(runs))])
        found = np.array([float(self.metric(self.y, runs.as_given(run))) for run in range(len(runs))])
        if not np.isfinite(found).all():
            raise ValueError(f"metric gave {found[~np.isfinite(found)][0]}; it must give a finite number.")
        return found

    def shares(self, runs: Predictions) -> Floats:
        """Of a named metric: (runs, rows), where each run's rows sum to its score."""
        assert not callable(self.metric)
        scores = (_SCORES[self.metric](self, runs, run) for run in range(len(runs)))
        return np.array([effects + (value - effects.sum()) / len(effects) for value, effects in scores])
