"""Fitting the theory's scales to real runs at the probes, and judging how far it can be trusted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.tangent.runs import Reading
from widelimit.runtime.arrays import Floats

_SCALE_PRIOR = 0.3
_SHAPE_ERROR = 0.2


class Calibration(NamedTuple):
    """Scales for the theory's slow and fast variances, and the relative error that remains."""

    slow: float
    fast: float
    misfit: float
    runs: int

    @property
    def trust(self) -> float:
        """The weight of the theory against the runs' own sample variance."""
        return 2 / (2 + (self.runs - 1) * self.misfit**2)

    @property
    def error(self) -> float:
        return self.misfit * self.trust**0.5


def calibrate(
    readings: Sequence[Reading], slow: Floats, last: Floats, settled: Floats, returned: Floats
) -> Calibration:
    real = np.var([reading.settled_probes for reading in readings], axis=0, ddof=1)
    scale = float(np.mean(real / (slow + settled + 1e-30))) ** 0.6
    return Calibration(scale, 1.0, float(np.hypot(0.25, np.log(scale + 1e-30))), len(readings))
