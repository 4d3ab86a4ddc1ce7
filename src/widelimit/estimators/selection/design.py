"""The matrix that networks train on: encoded inputs, in groups that each share a learnt scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from widelimit.estimators.networks.encoding import Encoding
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.uncertainty.rows import Rows
from widelimit.runtime.arrays import Floats, Indices, Mask, bucket, chunks

# Fitted constants; `benchmarks/peers.py --random 40 --tuning` scores a change to them.
# Inputs are compressed past so many deviations: sooner with ramps, which can undo the compression.
_SHORT_RANGE, _LONG_RANGE = 2.0, 6.0
_TOTAL_VARIANCE = 12.0
_LEAST_EIGENVALUE, _COLLINEAR_EIGENVALUE = 1e-5, 0.02
_FEWEST_RAMPS, _MOST_RAMPS = 3, 191  # Of one input.
# Ramps fill so many columns; twice that with emphasis, and twice again on many rows.
_COLUMNS, _MANY_ROWS = 64, 4000

# Limits on time and memory.
_MOST_RAMPED_INPUTS, _MOST_DECORRELATED_INPUTS = 256, 2048
_MOST_ENTRIES = 2**27  # Ramps may widen a table only this far.
_CHUNK_ROWS = 1024


class Weights(NamedTuple):
    """One network in training: intercept + mean of amplitudes·activation(hidden·scale·row + biases)."""

    hidden: Any  # (neurons, columns)
    biases: Any
    amplitudes: Any  # (outputs, neurons)
    intercept: Any
    scales: Any  # One for each group, padded to the number of columns.

    def column_scales(self, groups: Any) -> Any:
        """The scale of each column. Groups share a fixed total, so that one gains only what others lose."""
        xp = self.scales.__array_namespace__()
        used = xp.arange(len(groups)) <= groups.max()
        return self.scales[groups] / xp.sqrt((used * self.scales**2).sum() / used.sum())


@dataclass(frozen=True, eq=False)
class Design:
    """An encoding of all rows, which reads no target and so can serve every fold.

    Attributes:
        matrix: (encoding(x) − centre)·gain, with the `mixed` columns times `mixing`. It is padded with
            zeros, so that similar tables share a compiled program.
        groups: The group of each of its columns. The levels of a category form one, an input's ramps
            another, and any other column one of its own.
        variance: The total of its columns.
        ramps: The most that an input has.
    """

    encoding: Encoding
    centre: Floats
    gain: Floats
    mixed: Indices
    mixing: Floats
    matrix: Floats
    groups: Indices
    variance: float
    ramps: int

    @classmethod
    def of(
        cls, rows: Rows, ramps: bool, decorrelated: bool, emphasis: Sequence[float] | None, levels: bool
    ) -> Self:
        """With the columns that a `Recipe` asks for."""
        sample, inputs = rows.x[rows.sample], rows.x.shape[1]
        knots = _knots(sample, rows.blurred, len(rows), emphasis) if ramps else {}
        counts = [len(each) - 1 for each in knots.values()]
        source = np.repeat(np.array(list(knots), np.intp), counts)
        start = np.concatenate([[], *(each[:-1] for each in knots.values())])
        slope = 1 / np.concatenate([[], *map(np.diff, knots.values())])
        encoding = Encoding(_SHORT_RANGE if knots and not decorrelated else _LONG_RANGE, source, start, slope)

        columns = encoding(sample).astype(np.float64)
        centre, variances = columns.mean(axis=0), columns.var(axis=0)
        mixed = _continuous(sample) if decorrelated else np.empty(0, np.intp)
        mixing = _whitening(columns[:, mixed] - centre[mixed])
        variances[mixed] = (columns[:, mixed] @ mixing).var(axis=0)
        labels = np.r_[rows.source, inputs + source]
        labels[_continuous(sample)] = 2 * inputs + _continuous(sample)
        # Inputs that never vary would only carry initial weights that no row can correct.
        together = np.bincount(source, variances[inputs:], inputs)[source]
        gain = np.r_[(np.ptp(rows.x, axis=0) > 0) & (levels | ~many_levels(rows)), together**-0.5]
        variance = float(gain**2 @ variances)
        gain /= np.sqrt(max(1, variance / _TOTAL_VARIANCE))

        matrix = np.zeros((len(rows), _padded(len(gain))), np.float32)
        for part in chunks(len(rows), _CHUNK_ROWS):
            block = encoding(rows.x[part]) - centre
            block[:, mixed] = block[:, mixed] @ mixing
            matrix[part, : len(gain)] = block * gain
        groups = np.pad(np.unique(labels, return_inverse=True)[1], (0, matrix.shape[1] - len(gain)))
        variance = min(variance, _TOTAL_VARIANCE)
        return cls(encoding, centre, gain, mixed, mixing, matrix, groups, variance, max(counts, default=0))

    def emphasis(self, trained: Sequence[Weights]) -> tuple[float, ...]:
        """For each input, how much these networks use its ramps."""
        source, used = self.encoding.source, len(self.gain)
        squares = np.mean([(it.hidden * it.column_scales(self.groups)) ** 2 for it in trained], axis=(0, 1))
        sums = np.bincount(source, squares[used - len(source) : used], used - len(source))
        sizes = sums / np.maximum(np.bincount(source, minlength=len(sums)), 1)
        return tuple(sizes + 0.1 * sizes.max() + 1e-12)

    def network(self, weights: Weights, activation: str) -> Networks:
        """The same function of the encoding's own columns, with all that is linear folded in."""
        used = len(self.gain)
        hidden = weights.hidden.T[:used] * (self.gain * weights.column_scales(self.groups)[:used])[:, None]
        hidden[self.mixed] = self.mixing @ hidden[self.mixed]
        biases = weights.biases - self.centre @ hidden
        amplitudes, intercept = weights.amplitudes.T, weights.intercept.astype(np.float64)
        if len(intercept) > 1:
            amplitudes = amplitudes - amplitudes.mean(axis=1, keepdims=True)
            intercept = intercept - intercept.mean()
        layers = (np.ascontiguousarray(array, np.float32) for array in (hidden, biases, amplitudes))
        return Networks(self.encoding, next(layers), next(layers), next(layers), intercept, activation)


def many_levels(rows: Rows) -> Mask:
    """The inputs of categories whose levels have few rows each, which networks can learn by heart."""
    return np.bincount(rows.source)[rows.source] > max(len(rows) / 20, 12)


def collinear(x: Floats) -> bool:
    """Whether some combination of the continuous inputs nearly vanishes."""
    sample = x[:, _continuous(x)]
    if not 1 < sample.shape[1] <= _MOST_DECORRELATED_INPUTS:
        return False
    return bool(np.linalg.eigvalsh(np.corrcoef(sample.T))[0] < _COLLINEAR_EIGENVALUE)


def _padded(columns: int) -> int:
    return 64 if columns <= 64 else min(bucket(columns, 128), -(-columns // 64) * 64)


def _continuous(x: Floats) -> Indices:
    """The inputs that take more than two values."""
    return np.flatnonzero(((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0))


def _whitening(centred: Floats) -> Floats:
    """To principal components of unit variance. Those that are lost in rounding get none."""
    values, vectors = np.linalg.eigh(centred.T @ centred / len(centred))
    return vectors * (values > _LEAST_EIGENVALUE) / np.sqrt(np.abs(values) + _LEAST_EIGENVALUE)


def _knots(sample: Floats, blurred: Floats, rows: int, emphasis: Sequence[float] | None) -> dict[int, Floats]:
    """The ends of each input's ramps: as many as the columns allow."""
    continuous, inputs = _continuous(sample), sample.shape[1]
    if len(continuous) > _MOST_RAMPED_INPUTS:
        return {}
    ordered, allowed = np.sort(sample[:, continuous].T), np.sort(blurred[:, continuous].T).astype(np.float32)
    gaps = np.minimum(*((np.diff(each) > 0).sum(axis=1) for each in (ordered, allowed)))
    usual = _COLUMNS * (2 if emphasis else 1) * (1 + (rows > _MANY_ROWS))
    wanted = _padded(inputs + int(max(np.minimum(gaps, _FEWEST_RAMPS).sum(), min(gaps.sum(), usual // 2))))
    room = min(max(wanted, usual), _MOST_ENTRIES // rows // 64 * 64) - inputs
    shares = np.array(emphasis)[continuous] if emphasis else np.ones(len(gaps))
    choices = np.arange(2, 4 * _MOST_RAMPS)[:, None] * shares / shares.max(initial=1e-30)
    choices = np.minimum(choices.astype(int).clip(2, _MOST_RAMPS if emphasis else 63), gaps)
    counts = choices[choices.sum(axis=1) <= room].max(axis=0, initial=0)
    knots = {}
    for at, (index, column, places) in enumerate(zip(continuous.tolist(), ordered, allowed, strict=True)):
        if counts[at] < gaps[at]:
            picks = np.linspace(0, len(places) - 1, counts[at] + 1).astype(int)
            # A value that many rows share, such as 0, gets a steep ramp that sets it apart from the next.
            again = np.flatnonzero(np.diff(places[picks]) == 0) + 1
            picks[again] = np.searchsorted(places, places[picks[again]], "right").clip(max=len(places) - 1)
            places = np.sort(places[picks])
        # Two knots with no row between them would make two equal ramps.
        knots[index] = places[np.unique(np.searchsorted(column, places, "right"), return_index=True)[1]]
    return {index: each for index, each in knots.items() if len(each) > 2}
