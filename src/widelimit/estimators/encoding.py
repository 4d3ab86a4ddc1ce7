"""How standardised inputs become the columns that a network sees."""

from dataclasses import dataclass
from itertools import repeat
from typing import Self

import numpy as np

from widelimit.estimators.rows import Indices, spaced
from widelimit.runtime.arrays import Floats, bucket, chunks

# Beyond this many standard deviations an input grows only logarithmically, so no row can upset training.
_LINEAR_RANGE = 5.0
_TOTAL_VARIANCE = 12.0
# The more ramps an input has, the lower each is, so that together they keep about the same variance.
_RAMP_HEIGHT, _FEWEST_PIECES = 2.6, 7
RAMPED_RELEVANCE = 0.1
_WHITENING_FLOOR = 0.03
_SAMPLE_ROWS = 8192
_CHUNK_ROWS = 512


def soften(x: Floats) -> Floats:
    """`x` within the linear range, continued by a logarithm."""
    inside = np.clip(x, -_LINEAR_RANGE, _LINEAR_RANGE)
    return inside + np.sign(x) * np.log1p(np.abs(x - inside))


@dataclass(frozen=True)
class Ramps:
    """Columns that each rise from 0 to 1 between two neighbouring quantiles of one input.

    They let a network bend along one input wherever the rows are dense, as a tree would.
    """

    source: Indices
    start: Floats
    slope: Floats

    @classmethod
    def fit(cls, x: Floats, inputs: Indices, pieces: int, most: int) -> Self:
        """Up to `pieces` ramps for each of `inputs` in turn, while they fit within `most`."""
        ramps: list[tuple[int, float, float]] = []
        for index in inputs if pieces else ():
            knots = np.unique(np.quantile(x[:, index], np.linspace(0, 1, pieces + 1), method="nearest"))
            if len(ramps) + len(knots) - 1 > most:
                break
            if len(knots) > 2:
                ramps += zip(repeat(index), knots[:-1], 1 / np.diff(knots))
        source, start, slope = np.array(ramps).reshape(-1, 3).T
        return cls(source.astype(np.intp), start, slope)

    def __call__(self, x: Floats) -> Floats:
        return np.clip((x[:, self.source] - self.start) * self.slope, 0, 1)


@dataclass(frozen=True)
class Encoding:
    """The inputs, decorrelated if `mixing` is not empty, then their ramps; all centred and weighted."""

    mixing: Floats
    ramps: Ramps
    centre: Floats
    gain: Floats

    @classmethod
    def fit(
        cls,
        x: Floats,
        relevance: Floats,
        *,
        pieces: int,
        most_ramps: int,
        whiten: bool = False,
    ) -> Self:
        """`relevance` is each input's weight, at most 1; ramps go to the most relevant inputs first."""
        sample = x[spaced(len(x), _SAMPLE_ROWS)]
        linear = soften(sample)
        # Inputs that never vary would only carry initial weights that no row can correct.
        relevance = relevance * (np.ptp(x, axis=0) > 0)
        mixing = _whitening(linear, relevance) if whiten else np.empty((0, 0))
        if whiten:
            linear = linear @ mixing
        ramped = np.argsort(-relevance, kind="stable")[: (relevance >= RAMPED_RELEVANCE).sum()]
        ramps = Ramps.fit(sample, ramped, pieces, most_ramps)
        gain = relevance / np.sqrt(max(1.0, relevance**2 @ linear.var(axis=0) / _TOTAL_VARIANCE))
        heights = _RAMP_HEIGHT / np.sqrt(np.maximum(np.bincount(ramps.source), _FEWEST_PIECES))
        centre = np.r_[linear.mean(axis=0), ramps(sample).mean(axis=0)]
        return cls(mixing, ramps, centre, np.r_[gain, gain[ramps.source] * heights[ramps.source]])

    @property
    def source(self) -> Indices:
        """The input behind each column."""
        return np.r_[np.arange(len(self.gain) - len(self.ramps.source)), self.ramps.source]

    @property
    def columns(self) -> int:
        """The number of columns with their padding, which lets similar tables share compiled programs."""
        return min(bucket(len(self.gain)), -(-len(self.gain) // 64) * 64)

    def __call__(self, x: Floats) -> Floats:
        encoded = np.zeros((len(x), self.columns), np.float32)
        for part in chunks(len(x), _CHUNK_ROWS):
            linear = soften(x[part]) @ self.mixing if self.mixing.size else soften(x[part])
            encoded[part, : len(self.gain)] = (
                np.hstack([linear, self.ramps(x[part])]) - self.centre
            ) * self.gain
        return encoded


def _whitening(x: Floats, relevance: Floats) -> Floats:
    """A symmetric decorrelation that keeps each input's scale, and mixes no irrelevant input into others."""
    centred = x - x.mean(axis=0)
    spread = np.where(relevance > 0, centred.std(axis=0), 1) + 1e-9
    unit = centred / spread * np.minimum(2 * relevance, 1)
    correlation = unit.T @ unit / len(x)
    np.fill_diagonal(correlation, 1)
    values, vectors = np.linalg.eigh(correlation)
    return (vectors / np.sqrt(values + _WHITENING_FLOOR)) @ vectors.T * spread / spread[:, None]
