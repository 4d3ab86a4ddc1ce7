"""How often a retraining changes the label, from a normal law of the logits."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import betainc, ndtr, ndtri

from widelimit.runtime.arrays import Floats, Indices, chunks

# Rules for a standard normal. The chances have a kink in the mean, and are smooth in the variance.
_MEAN_RULE = ndtri((np.arange(24) + 0.5) / 24)
_NODES = np.tile(_MEAN_RULE / _MEAN_RULE.std(), 3)[:, None]
_EXCESS = np.repeat([-(3**0.5), 0, 3**0.5], 24)[:, None]
_WEIGHTS = np.repeat([1 / 6, 2 / 3, 1 / 6], 24) / 24
_ROWS_AT_ONCE = 256
_CLASSES = 5  # The others at a query almost never win.
_SURE = 30.0  # Standard deviations past which nothing flips.
_CONTENDING = 6.0  # Standard deviations behind the leader, past which a class is left out.
_TINY = 1e-150


def _orthant(mean: Floats, covariance: Floats) -> Floats:
    """P(every coordinate > 0), by Mendell and Elston's sequential conditioning. Exact for one.

    The coordinates come first, so that NumPy loops over the long axes.
    """
    std = np.sqrt(np.maximum(covariance[0, 0], _TINY))
    chance = ndtr(lead := np.clip(mean[0] / std, -_SURE, _SURE))
    if len(mean) == 1:
        return chance
    mills, slope = np.exp(-(lead**2) / 2) / (np.sqrt(2 * np.pi) * chance), covariance[0, 1:] / std
    narrowed = covariance[1:, 1:] - slope * slope[:, None] * (mills * (mills + lead))
    return chance * _orthant(mean[1:] + slope * mills, narrowed)


def win_chances(mean: Floats, covariance: Floats) -> Floats:
    """That each of a few normal logits is the largest, where the classes are the last axes."""
    unit, chances = np.eye(mean.shape[-1]), []
    for winner in range(len(unit)):
        lead = np.delete(unit[winner] - unit, winner, axis=0)
        between = np.einsum("ac,bd,cd...->ab...", lead, lead, covariance.T)
        chances.append(_orthant(np.tensordot(lead, mean.T, 1), between))
    return (np.array(chances) / sum(chances)).T


def drawn_correlations(draws: Iterable[Floats], order: Indices) -> Floats:
    """Between the logits in `order` (queries, few), from blocks of joint draws."""
    blocks = (np.take_along_axis(each.reshape(len(each), len(order), -1), order[None], 2) for each in draws)
    products = sum(block.transpose(1, 2, 0) @ block.transpose(1, 0, 2) for block in blocks)
    lengths = np.sqrt(np.maximum(np.einsum("qcc->qc", products), _TINY))
    return products / lengths[:, :, None] / lengths[:, None]


@dataclass(frozen=True, eq=False)
class LeadingLogits:
    """The largest few logits of each query, in falling order.

    Attributes:
        order: Their classes, of shape (queries, few).
        mean: Likewise.
        covariance: Between them, over retrainings: (queries, few, few).
        shift: How they move when the top one's lead is off by one standard error.
        doubt: The standard error of the logarithm of their spread: (queries, 1).
    """

    order: Indices
    mean: Floats
    covariance: Floats
    shift: Floats
    doubt: Floats

    @classmethod
    def of(
        cls,
        mean: Floats,
        std: Floats,
        error: Floats,
        mean_error: Floats,
        correlations: Callable[[Indices], Floats],
    ) -> Self:
        """From logits (queries, outputs). Their `correlations` are asked for only past two classes."""
        error = np.take_along_axis(error, mean.argmax(axis=1)[:, None], 1)
        doubt = np.sqrt(np.log1p(np.fmin(error, 1) ** 2)) / 2
        if mean.shape[1] == 1:
            mean = np.hstack([-mean, mean]) / 2
            std = std.repeat(2, 1) / 2
            mean_error = mean_error.repeat(2, 1) / 2
        parts = chunks(len(mean), _ROWS_AT_ONCE)
        order = np.vstack([np.argsort(-mean[part], axis=1)[:, :_CLASSES].copy() for part in parts])
        correlation = correlations(order) if mean.shape[1] > 2 else np.array([[1.0, -1], [-1, 1]])
        mean, std, mean_error = (
            np.take_along_axis(each, order, 1).astype(np.float64) for each in (mean, std, mean_error)
        )
        covariance, errors = (correlation * scale[:, :, None] * scale[:, None] for scale in (std, mean_error))
        with_lead = errors[:, 0] - errors[:, 1]
        lead_error = np.sqrt(np.maximum(with_lead[:, 0] - with_lead[:, 1], _TINY))
        return cls(order, mean, covariance, with_lead / lead_error[:, None], doubt)

    @property
    def lead_variances(self) -> Floats:
        """That of the top logit's lead over each of the few."""
        each = np.einsum("qcc->qc", self.covariance)
        return np.maximum(each[:, :1] + each - 2 * self.covariance[:, 0], 0)

    def at(self, rows: Indices) -> Self:
        """At some of the queries."""
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))

    def widened(self, factor: float) -> Self:
        """With standard deviations that are this many times as large."""
        return replace(self, covariance=factor**2 * self.covariance, shift=factor * self.shift)

    def flips(self, networks: int = 1) -> tuple[Floats, Floats]:
        """For each query, the chance of another label than the commonest, and that two retrainings disagree.

        Each retraining averages the logits of this many `networks`. Both chances are averaged over what the
        true mean and variance may be: from three runs, a query that seems safe may lie on the boundary.
        """
        near = self.mean[:, :1] - self.mean <= _CONTENDING * np.sqrt(self.lead_variances)
        contenders = (near * np.arange(1, near.shape[1] + 1)).max(axis=1)
        flip, disagreement = np.zeros((2, len(self.mean)))
        for count in range(2, near.shape[1] + 1):
            rows = np.flatnonzero(contenders == count)
            for some in (rows[part] for part in chunks(len(rows), _ROWS_AT_ONCE)):
                # A wider spread, with the mean's error wider in step, is the same as a smaller lead.
                mean, shift = (each[some, None, :count] for each in (self.mean, self.shift))
                mean = mean * np.exp(-_EXCESS * self.doubt[some, None]) + _NODES * shift
                shares = win_chances(mean, self.covariance[some, None, :count, :count] / networks)
                flip[some] = (1 - shares.max(axis=2)) @ _WEIGHTS
                disagreement[some] = (1 - (shares**2).sum(axis=2)) @ _WEIGHTS
        return flip, disagreement


def flips_of_votes(shares: Floats, runs: int, churn: float) -> Floats:
    """The chance of another label than the commonest, from each class's `shares` of the runs' labels alone.

    A query's chances follow a Dirichlet process, whose concentration gives this `churn`.
    """
    concentration = churn / max(1 - churn, 1e-3) + 1e-12
    second, first = runs * np.sort(shares, axis=1)[:, -2:].T
    second = np.where(second > 0, second, concentration)
    # The runner-up in the votes may really be the commoner of the two.
    swap = second * betainc(first, second + 1, 0.5) - first * betainc(first + 1, second, 0.5)
    return 1 - (first + swap) / (runs + concentration)


def vote_variance(shares: Floats, runs: int, churn: float) -> tuple[Floats, Floats]:
    """Under the same process, the variance of whether each class is chosen, and its relative error."""
    concentration = max(churn / max(1 - churn, 1e-3), 1 / (runs * len(shares)))
    total = runs + concentration
    own = runs * shares + concentration / shares.shape[1]
    variance = own * (total - own) / (total * (total + 1))
    square = variance * (own + 1) * (total - own + 1) / ((total + 2) * (total + 3))
    return variance, np.sqrt(np.maximum(square / variance**2 - 1, 0))
