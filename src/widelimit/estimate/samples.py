"""The variance that real runs show, and how precise it is.

Values are (runs, iterates, entries). A run's first iterate is the network that training returned. Any others
come from just before and after its last step, and are fresh samples of the last batches' noise.
"""

import numpy as np

from widelimit.estimate.blend import TINY
from widelimit.numerics.moments import Moments
from widelimit.runtime.arrays import Floats

_RUNS_FOR_KURTOSIS = 100  # With so many, an entry's own kurtosis counts as much as the usual one.


def deviations(values: Floats) -> Floats:
    """The same shape, whose squares sum to the sample variance."""
    runs, iterates = values.shape[:2]
    return (values - values.mean(axis=0)) / np.sqrt(max(runs - 1, 1) * iterates)


def sample_variance(values: Floats) -> Floats:
    """Over the runs and iterates."""
    return np.square(deviations(values)).sum(axis=(0, 1))


def excess_kurtosis(values: Floats) -> Floats:
    """That of the returned networks. Three runs cannot show any."""
    runs = len(values)
    if runs < 4:
        return np.zeros(values.shape[2:])
    return runs * np.maximum(Moments.of(values[:, 0]).error ** 2 - 2 / (runs - 1), -1 / runs)


def degrees_of_freedom(values: Floats, usual_kurtosis: float) -> Floats:
    """Those of a normal sample whose variance is as precise.

    Heavy tails lower them. Further iterates raise them, as far as they differ from each other.
    """
    runs, iterates, entries = values.shape
    if runs == 1:
        return np.zeros(entries)
    overlap = 1.0  # The mean squared correlation between the iterates of a run.
    if iterates > 1:
        spread = deviations(values) / np.sqrt(sample_variance(values) + TINY)
        overlap = np.square(np.einsum("rsn,rtn->stn", spread, spread)).sum(axis=(0, 1)).clip(1 / iterates, 1)
    own = runs / (runs + _RUNS_FOR_KURTOSIS)
    kurtosis = np.maximum(own * excess_kurtosis(values) + (1 - own) * usual_kurtosis, 0)
    return 1 / overlap / (1 / (runs - 1) + kurtosis / (2 * runs))
