"""Whether a row belongs to a new subject or a later date, and so has no relatives among the training rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats

_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


def row_hashes(values: Floats) -> NDArray[np.uint64]:
    """One number for each row, equal for equal rows and the same on every machine (SplitMix64)."""
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        bits = (np.where(np.isnan(column), np.inf, column).astype(np.float64) + 0.0).view(np.uint64)
        hashes = (hashes + np.uint64(0x9E3779B97F4A7C15)) ^ bits
        for shift, mixer in zip((30, 27), _MIXERS, strict=True):
            hashes = (hashes ^ (hashes >> np.uint64(shift))) * mixer
        hashes ^= hashes >> np.uint64(31)
    return hashes


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the training rows depend on each other. It reads the user's columns, with NaN for an unknown value.

    Attributes:
        subject_columns: The columns that name a subject; empty if no column does.
        fingerprints: The known subjects' hashes modulo `modulus`, sorted.
        modulus: So small that many other subjects would have the same fingerprint.
        shared: Which of those subjects have several rows with different inputs.
        time_column: The column that tells the time; −1 if none does.
        end: The last time of the training rows, rounded.
        span: How long they last.
        findings: What was found, in sentences.
    """

    subject_columns: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    fingerprints: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    modulus: int = 1
    shared: NDArray[np.bool_] = field(default_factory=lambda: np.empty(0, bool))
    time_column: int = -1
    end: float = 0.0
    span: float = 1.0
    findings: list[Any] = field(default_factory=list)
