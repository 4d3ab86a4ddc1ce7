"""How standardised inputs become the columns that a network sees."""

from dataclasses import dataclass

import numpy as np

from widelimit.runtime.arrays import Floats, Indices


@dataclass(frozen=True, eq=False)
class Encoding:
    """The inputs, then ramps: columns that each rise from 0 to 1 along a stretch of one input.

    Ramps let a network bend along one input wherever the rows are dense, as a tree would.

    Attributes:
        linear_range: Beyond this an input grows only logarithmically, so that no row can upset training.
        source: The input of each ramp.
        start: Where each begins to rise.
        slope: How steeply.
    """

    linear_range: float
    source: Indices
    start: Floats
    slope: Floats

    def __call__(self, x: Floats) -> Floats:
        """The columns, in float32: (rows, inputs + ramps)."""
        x, inputs = x.astype(np.float32), x.shape[1]
        columns = np.empty((len(x), inputs + len(self.source)), np.float32)
        inside = np.clip(x, -self.linear_range, self.linear_range)
        columns[:, :inputs] = inside + np.copysign(np.log1p(np.abs(x - inside)), x)
        rises = (x.take(self.source, axis=1) - self.start.astype(np.float32)) * self.slope.astype(np.float32)
        np.clip(rises, 0, 1, out=columns[:, inputs:])
        return columns

    def by_input(self, values: Floats) -> Floats:
        """Sum `values` of the columns, (columns, ...), over those of each input."""
        inputs = len(values) - len(self.source)
        sums = values[:inputs].copy()
        firsts = np.flatnonzero(np.diff(self.source, prepend=-1))  # An input's ramps lie together.
        if len(firsts):
            sums[self.source[firsts]] += np.add.reduceat(values[inputs:], firsts)
        return sums
