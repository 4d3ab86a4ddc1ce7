"""A quick linear fit, whose held-out residuals show which rows err together before any network is trained."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from widelimit.estimators.uncertainty.normal import normal_score
from widelimit.estimators.uncertainty.rows import CROSS_PARTS, dealt, spaced, tamed
from widelimit.runtime.arrays import Floats, Indices, Mask

MOST_ROWS = 4000
_MOST_INPUTS, _MOST_BENT, _MOST_CLASSES = 160, 16, 8
_BENDS = np.linspace(0, 1, 6)


class Pilot:
    """Ridge regression on the inputs and on ramps in the strongest, for a target with its outliers tamed."""

    def __init__(self, x: Floats, y: Floats, classes: int) -> None:
        self.x, self.sample = x, spaced(len(y), MOST_ROWS)
        if classes:
            self.y = (y[:, None] == np.argsort(-np.bincount(y.astype(np.intp)))[:_MOST_CLASSES]).astype(
                np.float32
            )
        else:
            # Ranks would flatten the newest rows of a trend, so only a skewed target is replaced by them.
            low, middle, high = np.quantile(y, [0.01, 0.5, 0.99])
            _, level, counts = np.unique(y, return_inverse=True, return_counts=True)
            ranks = normal_score((np.cumsum(counts) - counts / 2) / len(y))[level]
            even = (high - middle) / 3 < middle - low < 3 * (high - middle)
            self.y = (np.clip(y, 2 * low - middle, 2 * high - middle) if even else ranks)[:, None]
        inputs, targets = (each[self.sample] - each[self.sample].mean(axis=0) for each in (x, self.y))
        strength = np.abs(inputs.T @ targets).sum(axis=1) / (inputs.std(axis=0) + 1e-9)
        self._inputs = np.argsort(-strength, kind="stable")[:_MOST_INPUTS]
        knots = [
            np.unique(column) for column in np.quantile(x[self.sample][:, self._inputs], _BENDS, axis=0).T
        ]
        self._bent = [(index, each) for index, each in enumerate(knots) if len(each) > 2][:_MOST_BENT]

    def _design(self, rows: Indices) -> Floats:
        x = self.x[rows][:, self._inputs].astype(np.float64)
        ramps = [np.clip((x[:, [index]] - knots[:-1]) / np.diff(knots), 0, 1) for index, knots in self._bent]
        return np.hstack([np.full((len(x), 1), 100.0), np.clip(x, -5, 5), *ramps])

    def residuals(self, rows: Indices, held: Iterable[Mask]) -> Iterable[Floats]:
        """For each mask over `rows`, the residuals there of a fit to the rest: (held rows, targets)."""
        design, y = self._design(rows), self.y[rows]
        gram, moments = design.T @ design + np.eye(design.shape[1]), design.T @ y
        for mask in held:
            part = design[mask]
            yield y[mask] - part @ np.linalg.solve(gram - part.T @ part, moments - part.T @ y[mask])

    def cross_residuals(self, rows: Indices, labels: Indices) -> Floats:
        """At each of `rows`, from a fit without any row that has its label."""
        part, residuals = dealt(labels), np.empty((len(rows), self.y.shape[1]))
        masks = [part == index for index in range(CROSS_PARTS)]
        for mask, values in zip(masks, self.residuals(rows, masks), strict=True):
            residuals[mask] = values
        return tamed(residuals)

    def without(self, inputs: Mask) -> Floats:
        """The residuals of `sample` from a fit to all of it that does not see these `inputs`."""
        seen = ~inputs[self._inputs]
        kept = np.r_[True, seen, *(np.full(len(knots) - 1, seen[index]) for index, knots in self._bent)]
        design, y = self._design(self.sample)[:, kept], self.y[self.sample]
        return y - design @ np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ y)

    @cached_property
    def usual(self) -> Floats:
        """The residuals of `sample` on random folds."""
        return self.cross_residuals(self.sample, self.sample)
