"""How large a network's error on a new row is, as a function of the row."""

from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np

from widelimit.estimators.encoding import Encoding
from widelimit.estimators.rows import FOLDS, Indices, effective_count, quantile
from widelimit.runtime.arrays import Floats

_MOST_INPUTS = 16
_PENALTIES = np.array([1e6, 300, 100, 30, 10, 3, 1, 0.3])
_INPUT_RELEVANCES = (0.15, 0.7)
_DEGREES_OF_FREEDOM = 16.0
_ITERATIONS = 16
_TINY = 1e-14


@dataclass(frozen=True)
class ErrorModel:
    """The variance of an out-of-fold residual. Its logarithm is a sum of piecewise linear terms.

    They are in the prediction, in the logarithm of the network's own variance, and in the most important
    inputs. Each term, and their sum, levels off where the training rows end.
    """

    inputs: Indices
    scaling: Floats
    limits: Floats
    encoding: Encoding
    coefficients: Floats
    log_range: Floats

    @classmethod
    def fit(
        cls,
        x: Floats,
        predictions: Floats,
        own: Floats,
        residuals: Floats,
        weights: Floats,
        importance: Floats,
    ) -> tuple[Self, Floats]:
        """The model, and its variances for these rows, each from coefficients fitted without that row."""
        inputs = np.argsort(-importance, kind="stable")[:_MOST_INPUTS]
        raw = _clues(x[:, inputs], predictions, own)
        scaling = np.array([raw.mean(axis=0), np.r_[raw[:, :2].std(axis=0) + 1e-9, np.ones(len(inputs))]])
        clues, squares = (raw - scaling[0]) / scaling[1], residuals**2 + _TINY
        weights = weights * effective_count(weights) / weights.sum()
        pieces = 3 if len(x) < 1500 else 7

        candidates: list[tuple[Encoding, float, Floats]] = []
        for relevance in _INPUT_RELEVANCES:
            gains = np.r_[1, 1, np.full(len(inputs), relevance)]
            encoding = Encoding.fit(clues, gains, pieces=pieces, most_ramps=pieces * len(gains))
            held = _cross_fitted(_design(encoding, clues), squares, weights)
            candidates += zip(repeat(encoding), _PENALTIES, held.T)
        encoding, penalty, held_logs = min(candidates, key=lambda each: weights @ _surprise(each[2], squares))

        design = _design(encoding, clues)
        coefficients = _student_fit(design, squares, weights, np.array([penalty]))[:, 0]
        # The heavy-tailed fit gives the shape. The level makes it a variance, rare large errors included,
        # and allows for being estimated from few rows, as Student's law does.
        count = weights.sum()
        level = np.log(weights @ (squares / np.exp(held_logs)) / max(count - 2, count / 3))
        coefficients[0] += level
        logs = design @ coefficients
        limits = np.array([clues.min(axis=0), clues.max(axis=0)])
        log_range = np.array([logs.min(), logs.max()])
        return cls(inputs, scaling, limits, encoding, coefficients, log_range), np.exp(held_logs + level)

    def __call__(self, x: Floats, predictions: Floats, own: Floats) -> Floats:
        clues = (_clues(x[:, self.inputs], predictions, own) - self.scaling[0]) / self.scaling[1]
        logs = _design(self.encoding, np.clip(clues, *self.limits)) @ self.coefficients
        return np.exp(np.clip(logs, *self.log_range))


def _clues(x: Floats, predictions: Floats, own: Floats) -> Floats:
    return np.column_stack([predictions, np.log(own + _TINY), x])


def _design(encoding: Encoding, clues: Floats) -> Floats:
    return np.column_stack([np.ones(len(clues)), encoding(clues)[:, : len(encoding.gain)]])


def _surprise(logs: Floats, squares: Floats) -> Floats:
    """Twice the negative log-likelihood under Student's law, up to a constant."""
    return logs + (_DEGREES_OF_FREEDOM + 1) * np.log1p(squares / np.exp(logs) / _DEGREES_OF_FREEDOM)


def _cross_fitted(design: Floats, squares: Floats, weights: Floats) -> Floats:
    """Held-out log variances, (rows, penalties)."""
    logs = np.empty((len(design), len(_PENALTIES)))
    for fold in range(min(FOLDS, len(design))):
        held = np.arange(len(design)) % FOLDS == fold
        coefficients = _student_fit(design[~held], squares[~held], weights[~held], _PENALTIES)
        seen = design[~held] @ coefficients
        logs[held] = np.clip(design[held] @ coefficients, seen.min(axis=0), seen.max(axis=0))
    return logs


def _student_fit(design: Floats, squares: Floats, weights: Floats, penalties: Floats) -> Floats:
    """Ridge-penalised Fisher scoring for the log scale of Student's law, for all penalties at once.

    The information matrix does not depend on the coefficients, so one eigendecomposition serves every step.
    """
    centre = np.average(design[:, 1:], axis=0, weights=weights)
    centred = design[:, 1:] - centre
    values, vectors = np.linalg.eigh(centred.T * weights @ centred)
    basis = np.column_stack([np.ones(len(design)), centred @ vectors])
    ridge = np.r_[0, np.ones(len(values))][:, None] * penalties
    information = np.r_[weights.sum(), values][:, None] + ridge
    solution = np.zeros_like(ridge)
    solution[0] = np.log(quantile(squares, 0.7, weights))
    for _ in range(_ITERATIONS):
        ratios = squares[:, None] / np.exp(basis @ solution)
        scores = (_DEGREES_OF_FREEDOM + 1) * ratios / (_DEGREES_OF_FREEDOM + ratios) - 1
        solution += (basis.T @ (weights[:, None] * scores) - ridge * solution) / information
    slopes = vectors @ solution[1:]
    return np.vstack([solution[0] - centre @ slopes, slopes])
