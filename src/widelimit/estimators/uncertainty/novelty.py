"""Whether a row belongs to a new subject or a later date, and so has no relatives among the training rows."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats, Indices, Mask

# One new subject in this many has the fingerprint of a known one.
_FINGERPRINTS_PER_SUBJECT = 256
_SEVERAL_ROWS = 3
# With no time to read, a row is taken to lie this share of the training rows' span ahead.
USUAL_HORIZON = 0.2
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
        end: The last time of the training rows, or just past it.
        span: How long they last.
        findings: A sentence on each thing that was found.
    """

    subject_columns: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    fingerprints: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    modulus: int = 1
    shared: Mask = field(default_factory=lambda: np.empty(0, bool))
    time_column: int = -1
    end: float = 0.0
    span: float = 1.0
    findings: dict[str, str] = field(default_factory=dict)

    def knowing(self, columns: Indices, values: Floats) -> Self:
        """It will recognise the subjects that `columns` name among the training rows' `values`."""
        values = values[np.unique(row_hashes(values), return_index=True)[1]]
        keys, rows = np.unique(row_hashes(values[:, columns]), return_counts=True)
        modulus = _FINGERPRINTS_PER_SUBJECT * len(keys)
        order = np.argsort(prints := keys % np.uint64(modulus), kind="stable")
        shared = rows[order] >= _SEVERAL_ROWS
        return replace(
            self, subject_columns=columns, fingerprints=prints[order], modulus=modulus, shared=shared
        )

    def without_subjects(self) -> Self:
        """For networks that turn out to do as well on a new subject as on a known one."""
        findings = {name: text for name, text in self.findings.items() if name != "new subject"}
        return type(self)(time_column=self.time_column, end=self.end, span=self.span, findings=findings)

    def shareable(self) -> Self:
        """Without the subjects that are too few rows to hide any one. They will count as new."""
        return replace(self, fingerprints=self.fingerprints[self.shared], shared=self.shared[self.shared])

    def new_subject(self, values: Floats) -> Mask:
        """Whether each row's subject is absent from the training rows, as far as one can tell."""
        if not len(self.fingerprints):
            return np.ones(len(values), bool)
        prints = row_hashes(values[:, self.subject_columns]) % np.uint64(self.modulus)
        places = np.minimum(np.searchsorted(self.fingerprints, prints), len(self.fingerprints) - 1)
        return (self.fingerprints[places] != prints) | np.isnan(values[:, self.subject_columns[0]])

    def readable(self, horizons: Floats) -> Floats:
        """What `horizon` would give for rows that really lie these `horizons` ahead."""
        return horizons if self.time_column >= 0 else np.full(len(horizons), USUAL_HORIZON)

    def horizon(self, values: Floats) -> Floats:
        """How far each row lies past the training rows, as a share of their span."""
        if self.time_column < 0:
            return np.full(len(values), USUAL_HORIZON)
        ahead = (values[:, self.time_column].astype(np.float64) - self.end) / self.span
        return np.clip(np.nan_to_num(ahead, nan=USUAL_HORIZON), 0, 1e6)

    def subject_correlation(self, values: Floats) -> Floats:
        """Rows of one subject share its effect. Two unknown names are taken to differ."""
        keys = row_hashes(values[:, self.subject_columns])
        return (keys[:, None] == keys) & ~np.isnan(values[:, self.subject_columns[0]])

    def time_correlation(self, values: Floats) -> Floats:
        """Later rows drift together, as the steps of a random walk do."""
        ahead = np.maximum(self.horizon(values), 1e-300)
        return np.sqrt(np.minimum.outer(ahead, ahead) / np.maximum.outer(ahead, ahead))
