"""Whether a row belongs to a new subject, or to a date after the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats, Indices, Mask
from widelimit.tables.column import Column
from widelimit.tables.summaries import row_hashes

# One new subject in this many has the fingerprint of a known one.
_FINGERPRINTS_PER_SUBJECT = 256
# As shares of the training span: how far folds look ahead, and where a row with no time is taken to lie.
FARTHEST_AHEAD, USUAL_HORIZON = 0.4, 0.2


@dataclass(frozen=True, eq=False)
class Dependence:
    """How the training rows depend on each other. It reads the user's columns, with NaN for an unknown value.

    Attributes:
        subject_columns: The columns that name a subject; empty if no column does.
        fingerprints: The known subjects' hashes modulo `modulus`, sorted.
        modulus: So small that many other subjects would have the same fingerprint.
        time_column: The column that tells the time; −1 if none does.
        end: The last time of the training rows, or just past it.
        span: How long they last.
        findings: A sentence on each thing that was found.
    """

    subject_columns: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    fingerprints: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    modulus: int = 1
    time_column: int = -1
    end: float = 0.0
    span: float = 1.0
    findings: dict[str, str] = field(default_factory=dict)

    def knowing(self, named_by: Indices, values: Floats, columns: Sequence[Column]) -> Self:
        """It will recognise the subjects that these columns name among the training rows' `values`.

        A fingerprint of measured traits confirms a guess at them, so only three rows or more leave one.
        """
        if not len(named_by):
            return self
        keys, rows = np.unique(row_hashes(values[:, named_by]), return_counts=True)
        keys = keys if all(columns[at].levels for at in named_by) else keys[rows >= 3]
        modulus = _FINGERPRINTS_PER_SUBJECT * max(len(keys), 1)
        prints = np.sort(keys % np.uint64(modulus))
        return replace(self, subject_columns=named_by, fingerprints=prints, modulus=modulus)

    def lasting(self, times: Floats) -> Self:
        """Unless several rows share the last time, the end is put a little past it, to show no row."""
        distinct = np.unique(times[np.isfinite(times)])
        step = np.diff(distinct[-8:]).mean() / np.pi * (np.sum(times == distinct[-1]) < 3)
        return replace(self, end=float(distinct[-1] + step), span=float(f"{np.ptp(distinct):.2g}"))

    def new_subject(self, values: Floats) -> Mask:
        """Whether each row's subject is absent from the training rows, as far as one can tell."""
        if not len(self.fingerprints):
            return np.ones(len(values), bool)
        prints = row_hashes(values[:, self.subject_columns]) % np.uint64(self.modulus)
        places = np.minimum(np.searchsorted(self.fingerprints, prints), len(self.fingerprints) - 1)
        return (self.fingerprints[places] != prints) | np.isnan(values[:, self.subject_columns[0]])

    def readable(self, ahead: Floats) -> Floats:
        """What `horizon` would give for rows that lie so far `ahead`, in the unit of the times."""
        if self.time_column < 0:
            return np.full(len(ahead), USUAL_HORIZON)
        return np.clip(np.nan_to_num(ahead / self.span, nan=USUAL_HORIZON), 0, 1e6)

    def horizon(self, values: Floats) -> Floats:
        """How far each row lies past the training rows, as a share of their span."""
        return self.readable(values[:, self.time_column].astype(np.float64) - self.end)

    def subject_correlation(self, values: Floats) -> Floats:
        """Rows of one subject share its effect. Two unknown names are taken to differ."""
        keys = row_hashes(values[:, self.subject_columns])
        named = ~np.isnan(values[:, self.subject_columns[:1]]).all(axis=1)
        return (keys[:, None] == keys) & named

    def time_correlation(self, values: Floats) -> Floats:
        """Later rows drift together, as the steps of a random walk do."""
        ahead = np.maximum(self.horizon(values), 1e-300)
        return np.sqrt(np.minimum.outer(ahead, ahead) / np.maximum.outer(ahead, ahead))
