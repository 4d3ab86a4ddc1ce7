"""The linear part of a regressor: ridge regression on the inputs, with a penalty chosen by leave-one-out."""

from typing import NamedTuple

import numpy as np

from widelimit.runtime.arrays import Floats, Indices, evenly

_PENALTIES = np.geomspace(1e-9, 10, 21)  # For weights that sum to 1.
_MOST_INPUTS, _MOST_ENTRIES = 1024, 2**23


class Line(NamedTuple):
    slopes: Floats
    intercept: float

    def __call__(self, x: Floats) -> Floats:
        return x @ self.slopes + self.intercept


class Ridge:
    """Holds the penalty that suits all rows, and fits any of them with it.

    Attributes:
        errors: Each row's error when it is left out.
    """

    def __init__(self, x: Floats, y: Floats, weights: Floats) -> None:
        self._x, self._y = x, y
        self._inputs = np.sort(np.argsort(-x[evenly(len(x), 2048)].var(axis=0), kind="stable")[:_MOST_INPUTS])
        # A row far larger than the others has larger errors too, and would otherwise set the slopes alone.
        sizes = np.einsum("ij,ij->i", x, x).astype(np.float64)
        self._weights = weights / np.maximum(sizes / (10 * np.quantile(sizes, 0.95) + 1), 1)
        rows, shares, design, target = self._centred(np.arange(len(y)))
        values, vectors = np.linalg.eigh(design.T * shares @ design)
        along, gains = design @ vectors, 1 / (np.maximum(values, 0)[:, None] + _PENALTIES)
        fitted = along @ (gains * (shares * target @ along)[:, None])
        leverages = shares[:, None] * (1 + along**2 @ gains)
        errors = (target[:, None] - fitted) / np.maximum(1 - leverages, 1e-12)
        best = int(np.argmin(shares @ errors**2))
        self._penalty = _PENALTIES[best]
        self.errors = y - self.line(np.arange(len(y)))(x)
        self.errors[rows] = errors[:, best]

    def _centred(self, rows: Indices) -> tuple[Indices, Floats, Floats, Floats]:
        rows = rows[evenly(len(rows), _MOST_ENTRIES // len(self._inputs))]
        shares, x = self._weights[rows] / self._weights[rows].sum(), self._x[rows][:, self._inputs]
        return rows, shares, x - shares @ x, self._y[rows] - shares @ self._y[rows]

    def line(self, rows: Indices) -> Line:
        """The fit to these rows."""
        rows, shares, design, target = self._centred(rows)
        slopes, scaled = np.zeros(self._x.shape[1]), design * np.sqrt(shares)[:, None]
        gram = scaled.T @ scaled + self._penalty * np.eye(len(self._inputs))
        slopes[self._inputs] = np.linalg.solve(gram, shares * target @ design)
        return Line(slopes, float(shares @ (self._y[rows] - self._x[rows] @ slopes)))
