"""Third-order backward differences (BDF3) on uneven steps, and what goes with them on a known grid.

A step of y' = g(y) is y = Σ known·history + length·g(y), with the history newest first. Terms that are
not stiff are evaluated at Σ guess·history, which keeps the order and needs no iteration.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from widelimit.runtime.arrays import Floats

# A history this far in the past gets no weight, so the first two steps fall back to orders 1 and 2.
LONG_AGO = 1e15
# Beyond this ratio between one step and the next, BDF3 amplifies its own errors.
MOST_GROWTH = 1.4
# BDF3 with an explicit term is stable up to step·rate = 20/21.
STABLE_STEP = 0.8


class Step(NamedTuple):
    """The coefficients of one step, or of many when its entries are arrays."""

    known: tuple[Any, Any, Any]
    guess: tuple[Any, Any, Any]
    length: Any


def bdf_step(new: Any, last: Any, older: Any) -> Step:
    """Coefficients for a step of size `new` after steps of sizes `last` and `older`; NumPy or JAX."""
    near, middle, far = new, new + last, new + last + older
    guess = (
        (middle / last) * (far / (last + older)),
        -(near / last) * (far / older),
        (near / (last + older)) * (middle / older),
    )
    length = 1 / (1 / near + 1 / middle + 1 / far)
    return Step(
        (guess[0] * length / near, guess[1] * length / middle, guess[2] * length / far), guess, length
    )


def combine(weights: Sequence[Any], history: Sequence[Any]) -> Any:
    """Σ weights·history, for weights that sum to one. Differences keep float32 from drifting."""
    return history[0] + weights[1] * (history[1] - history[0]) + weights[2] * (history[2] - history[0])


def bdf_steps(sizes: Floats) -> Step:
    """Coefficients for a whole grid of steps, from a standing start."""
    padded = np.concatenate([[LONG_AGO, LONG_AGO], sizes])
    return bdf_step(sizes, padded[1:-1], padded[:-2])


def reach(steps: Step) -> Floats:
    """How much of what each step adds is left at the end. So Σ reach·length·g is their ∫g."""
    first, second, third = (entry.tolist() for entry in steps.known)
    share = [0.0] * (len(first) + 2) + [1.0]
    for index in range(len(first) - 1, -1, -1):
        share[index + 2] += first[index] * share[index + 3]
        share[index + 1] += second[index] * share[index + 3]
        share[index] += third[index] * share[index + 3]
    return np.array(share[3:])


def interpolate(times: Floats, values: Floats, wanted: Floats) -> Floats:
    """The cubic through the four `values` (first axis) nearest in time to each of `wanted`."""
    points = min(4, len(times))
    first = np.clip(np.searchsorted(times, wanted) - 2, 0, len(times) - points)
    near = first[:, None] + np.arange(points)
    knots, own = times[near], np.eye(points, dtype=bool)
    gaps = np.where(own, 1, knots[:, :, None] - knots[:, None])
    weights = np.where(own, 1, (wanted[:, None] - knots)[:, None] / gaps).prod(axis=2)
    rows = weights.astype(values.dtype).ravel(), near.ravel(), points * np.arange(len(wanted) + 1)
    matrix = sparse.csr_array(rows, shape=(len(wanted), len(times)))
    return (matrix @ values.reshape(len(times), -1)).reshape(len(wanted), *values.shape[1:])
