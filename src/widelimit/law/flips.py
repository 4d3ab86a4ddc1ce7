"""How often a retraining changes the label, from a normal law of the logits."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax

from widelimit.runtime.arrays import Floats

# Rules for a standard normal. The chances have a kink in the mean, and are smooth in the variance.
_MEAN_NODES = ndtri((np.arange(24) + 0.5) / 24)
_MEAN_NODES /= _MEAN_NODES.std()
_VARIANCE_RULE = ((-(3**0.5), 1 / 6), (0.0, 2 / 3), (3**0.5, 1 / 6))
_CLASSES = 5  # The others at a query almost never win.
_SURE = 30.0  # Standard deviations past which nothing flips.
_TINY = 1e-150


def _log_orthant(mean: Floats, covariance: Floats) -> Floats:
    """log P(every coordinate > 0), by Mendell and Elston's sequential conditioning. Exact for one."""
    total = np.zeros(len(mean))
    for index in range(mean.shape[1]):
        std = np.sqrt(np.maximum(covariance[:, index, index], _TINY))
        lead = np.clip(mean[:, index] / std, -_SURE, _SURE)
        total += (chance := log_ndtr(lead))
        mills = np.exp(-(lead**2) / 2 - chance) / np.sqrt(2 * np.pi)
        slope = covariance[:, index] / std[:, None]
        mean = mean + slope * mills[:, None]
        covariance = covariance - slope[:, :, None] * slope[:, None] * (mills * (mills + lead))[:, None, None]
    return total


@dataclass(frozen=True, eq=False)
class LeadingLogits:
    """The largest few logits of each query, in falling order.

    Attributes:
        mean: Of shape (queries, classes).
        covariance: Between them, over retrainings: (queries, classes, classes).
        shift: How they move when the top one's lead is off by one standard error.
        doubt: The standard error of the logarithm of their spread: (queries, 1).
    """

    mean: Floats
    covariance: Floats
    shift: Floats
    doubt: Floats

    @classmethod
    def of(
        cls, mean: Floats, std: Floats, error: Floats, mean_error: Floats, draws: Iterable[Floats]
    ) -> Self:
        """From logits (queries, outputs). Blocks of joint `draws` give their correlations, past two."""
        error = np.take_along_axis(error, mean.argmax(axis=1)[:, None], 1)
        doubt = np.sqrt(np.log1p(np.fmin(error, 1) ** 2)) / 2
        if mean.shape[1] == 1:
            mean = np.hstack([mean, -mean]) / 2
            std = std.repeat(2, 1) / 2
            mean_error = mean_error.repeat(2, 1) / 2
        order = np.argsort(-mean, axis=1)[:, :_CLASSES]
        correlation = np.array([[1.0, -1], [-1, 1]])
        if mean.shape[1] > 2:
            blocks = (np.take_along_axis(block.reshape(-1, *mean.shape), order[None], 2) for block in draws)
            products = sum(block.transpose(1, 2, 0) @ block.transpose(1, 0, 2) for block in blocks)
            lengths = np.sqrt(np.maximum(np.einsum("qcc->qc", products), _TINY))
            correlation = products / lengths[:, :, None] / lengths[:, None]
        mean, std, mean_error = (np.take_along_axis(array, order, 1) for array in (mean, std, mean_error))
        covariance, errors = (correlation * scale[:, :, None] * scale[:, None] for scale in (std, mean_error))
        with_lead = errors[:, 0] - errors[:, 1]
        lead_error = np.sqrt(np.maximum(with_lead[:, 0] - with_lead[:, 1], _TINY))
        return cls(mean, covariance, with_lead / lead_error[:, None], doubt)

    def flips(self, networks: int = 1) -> tuple[Floats, Floats]:
        """For each query, the chance of another label than the commonest, and that two retrainings disagree.

        Each retraining averages the logits of this many `networks`. Both chances are averaged over what the
        true mean and variance may be: from three runs, a query that seems safe may lie on the boundary.
        """
        unit = np.eye(self.mean.shape[1])
        leads = [np.delete(unit[winner] - unit, winner, axis=0) for winner in range(len(unit))]
        covariances = [lead @ self.covariance @ lead.T / networks for lead in leads]
        flip, disagreement = np.zeros((2, len(self.mean)))
        for node, (excess, weight) in product(_MEAN_NODES, _VARIANCE_RULE):
            # A wider spread, with the mean's error wider in step, is the same as a smaller lead.
            mean = self.mean * np.exp(-excess * self.doubt) + node * self.shift
            wins = [_log_orthant(mean @ lead.T, each) for lead, each in zip(leads, covariances, strict=True)]
            shares = softmax(wins, axis=0)
            flip += weight * (1 - shares.max(axis=0))
            disagreement += weight * (1 - (shares**2).sum(axis=0))
        return flip / len(_MEAN_NODES), disagreement / len(_MEAN_NODES)
