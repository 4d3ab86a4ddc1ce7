"""Rescaling a finished law to other settings, by the powers that each part of its variance follows."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.checks import finite_array

_MOST_NETWORKS = 10**6
_ROUNDING = 1e-9  # So that a spread which a count just meets does not ask for one more.


@dataclass(frozen=True, eq=False)
class WhatIf:
    """The parts of a `Law`'s variance under other settings. Each array has one entry per query."""

    init_variance: Floats
    sgd_variance: Floats
    _data_variance: Callable[[], Floats] = field(repr=False)

    @property
    def variance(self) -> Floats:
        """The variance of the prediction over retrainings on the same data."""
        return self.init_variance + self.sgd_variance

    @property
    def data_variance(self) -> Floats:
        """What a fresh sample of rows would add to `variance`."""
        return self._data_variance()

    def __reduce__(self) -> tuple[Any, ...]:
        return WhatIf, (self.init_variance, self.sgd_variance, partial(np.asarray, self.data_variance))


def least_count(falling: Callable[[int], float], wanted: float) -> float:
    """The least whole k with falling(k) ≤ wanted, or infinity if a million is too few."""
    enough = 1
    while falling(enough) > wanted:
        if enough > _MOST_NETWORKS:
            return math.inf
        enough *= 2
    return bisect_left(range(enough), True, enough // 2 + 1, key=lambda k: falling(k) <= wanted)


def count_for(std: ArrayLike | None, falling: Floats, fixed: Floats | float) -> Floats:
    """The least whole k with falling/k + fixed ≤ std², or infinity where there is none."""
    wanted = finite_array("std", np.asarray(std))
    if (wanted <= 0).any() or wanted.shape not in ((), falling.shape, falling.shape[-1:]):
        raise ValueError(
            f"std must be one number above 0, or one per query ({falling.shape[-1]}); got {std!r}."
        )
    counts = ratio(falling, wanted**2 - fixed, np.inf)
    return np.maximum(np.ceil(counts * (1 - _ROUNDING)), 1)
