"""The share of rows on which two retrainings disagree, and its error.

Real runs' disagreements are counted, which assumes nothing. A normal law of the logits says at which rows
they will fall next time, and is widened or narrowed until it agrees with the count.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widelimit.law.details import Evidence
from widelimit.law.flips import LeadingLogits, flips_of_votes
from widelimit.runtime.arrays import Floats, Indices, evenly, ratio

_MODEL_WORTH = 3.0  # The normal law's churn counts as this many disagreements that were really seen.
_UNSEEN_RUN_ERROR = 0.12  # The relative error from two runs, which cannot show how much pairs differ.
_MODE_EFFECT = 0.15  # How far churn follows an error in the level that shared modes cause.
_SAMPLED_ROWS = 8192


class Churn(NamedTuple):
    value: float
    error: float


def disagreements(votes: Indices) -> Floats:
    """From labels (runs, rows): at each row, the share of the other runs that each run disagrees with."""
    keys = votes + (votes.max() + 1) * np.arange(votes.shape[1])
    _, groups, sizes = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return (len(votes) - sizes[groups].reshape(votes.shape)) / (len(votes) - 1)


def counted_churn(seen: Floats, expected: Floats, shared_error: float) -> Churn:
    """From the runs' `disagreements`, helped by a normal law's `expected` ones where those are few."""
    runs, rows = seen.shape
    counted = float(seen.mean())
    value, events = counted, counted * rows * runs / 2
    if (model := float(expected.mean())) > 0:
        worth = _MODEL_WORTH / (model * rows * runs / 2)
        value, events = (counted + worth * model) / (1 + worth), events + _MODEL_WORTH
    # A count of rare events is Poisson; where none was seen, the next run may still bring one.
    by_rows = (events + 1) / (rows * runs / 2) ** 2 * (1 - value) / 2
    by_runs = (value * _UNSEEN_RUN_ERROR) ** 2
    if runs > 2:  # The jackknife over runs, as far as they differ by more than their rows explain.
        between, within = seen.mean(axis=1).var(ddof=1), seen.var(axis=0, ddof=1).mean() / rows
        jackknife = 4 * (runs - 1) ** 3 / (runs * (runs - 2)) ** 2 * between
        by_runs = by_runs / (4 * runs**2) + jackknife * ratio(between, between + within)
    # Luck in a shared mode moves the count of all rows at once, away from what the logits' spread predicts.
    by_modes = shared_error**2 * ((_MODE_EFFECT * model) ** 2 + (model - counted) ** 2)
    return Churn(value, float(np.sqrt(by_rows + by_runs + by_modes)))


@dataclass(frozen=True, eq=False)
class Labelling:
    """How labels vary, by the law's `logits` and by real runs, of which there is at least one.

    `mean` (queries, outputs) is the law's, which for runs that gave labels is each class's share of them.
    """

    logits: LeadingLogits | None
    evidence: Evidence | None
    mean: Floats

    @cached_property
    def _normal(self) -> tuple[Floats, Floats]:
        assert self.logits is not None
        return self.logits.flips()

    @cached_property
    def _expected_so_far(self) -> Floats:
        """NaN at the queries that nothing has asked for yet."""
        return np.full(len(self.mean), np.nan)

    def _expected(self, rows: Indices | slice) -> Floats:
        """The normal law's disagreements at enough of these queries to give their mean."""
        if self.logits is None:
            return np.zeros(1)
        some, known = np.arange(len(self.mean))[rows], self._expected_so_far
        some = some[evenly(len(some), _SAMPLED_ROWS)]
        missing = some[np.isnan(known[some])]
        known[missing] = self.logits.at(missing).flips()[1]
        return known[some]

    @cached_property
    def _seen(self) -> Floats:
        assert self.evidence is not None
        return disagreements(self.evidence.sound.votes)

    def churn(self, rows: Indices | slice = slice(None)) -> Churn:
        """Among these queries."""
        if self.evidence is not None:
            return counted_churn(self._seen[:, rows], self._expected(rows), self.evidence.shared_error)
        assert self.logits is not None
        expected, doubt = self._normal[1][rows], self.logits.doubt[rows, 0]
        # A row's chance follows its spread, and is off in its own way as far as its mean is.
        lead = np.square(self.logits.shift[rows, 0] - self.logits.shift[rows, 1])
        met = ratio(lead, self.logits.lead_variances[rows, 1])
        return Churn(expected.mean(), np.hypot(expected @ doubt, np.sqrt(expected @ met / 4)) / len(expected))

    @cached_property
    def calibrated(self) -> LeadingLogits:
        """The logits, at the width that gives `churn`. The two are nearly in proportion."""
        assert self.logits is not None
        if self.evidence is None or not (expected := self._expected(slice(None))).any():
            return self.logits
        return self.logits.widened(self.overall.value / expected.mean())

    @cached_property
    def overall(self) -> Churn:
        return self.churn()

    @cached_property
    def _calibrated_flips(self) -> tuple[Floats, Floats]:
        return self._normal if self.calibrated is self.logits else self.calibrated.flips()

    @property
    def flip_probability(self) -> Floats:
        if self.logits is None:
            return flips_of_votes(self.mean, len(self._seen), max(self.overall))
        return self._calibrated_flips[0]

    def averaged(self, networks: int) -> Floats:
        """At each query, the chance that two means of so many networks disagree."""
        single = self._calibrated_flips[1]
        found = single if networks == 1 else self.calibrated.flips(networks)[1]
        return found * (self.overall.value / single.mean() if single.any() else 0)
