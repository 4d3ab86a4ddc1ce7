"""Linear gradient flow in the eigenbasis of its kernel."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from widelimit.runtime.arrays import Floats


def relaxation(rates: ArrayLike, time: ArrayLike) -> Floats:
    """∫ exp(−rate·s) ds over [0, time], which is (1 − exp(−rate·time))/rate, also at rate 0."""
    return np.asarray(time) * exprel(-np.multiply(rates, time))
