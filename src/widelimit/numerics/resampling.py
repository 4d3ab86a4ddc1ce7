"""Sums of weights, and draws by weight."""

import numpy as np

from widelimit.runtime.arrays import Floats, Indices


def log_sum_exp(values: Floats) -> float:
    """log Σ exp(value). SciPy's takes ten times as long on a few thousand values."""
    top = values.max()
    return float(top + np.log(np.exp(np.maximum(values - top, -200.0)).sum()))


def systematic_sample(weights: Floats, count: int, offset: float) -> Indices:
    """`count` indices, each within one copy of its share of `weights`. A uniform `offset` is unbiased."""
    total = np.cumsum(weights)
    return np.searchsorted(total[:-1], (np.arange(count) + offset) * (total[-1] / count), side="right")
