"""How often a retraining changes the label, from a normal law of the logits."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtri, softmax

from widelimit.runtime.arrays import Floats

_NODES = ndtri((np.arange(32) + 0.5) / 32)
_SURE = 40.0  # Standard deviations past which nothing flips.


@dataclass(frozen=True, eq=False)
class Margins:
    """The lead of each query's top class over each other class, as arrays of shape (queries, classes − 1)."""

    mean: Floats
    std: Floats
    mean_error: Floats

    def flips(self, networks: int = 1) -> tuple[Floats, Floats]:
        """For each query, the chance of another label than the commonest, and that two retrainings disagree.

        Each retraining averages the logits of this many `networks`. Both chances are averaged over what the
        true mean may be: from three runs, a query that seems safe may lie on the boundary.
        """
        flip, disagreement = np.zeros((2, len(self.mean)))
        varies = self.std > 0
        for node in _NODES:
            lead = (self.mean + node * self.mean_error) * np.sqrt(networks) / np.where(varies, self.std, 1)
            lead = np.clip(np.where(varies, lead, _SURE), -_SURE, _SURE)
            # Each class has its pairwise odds against the top one, which is exact with one rival.
            odds = log_ndtr(-lead) - log_ndtr(lead)
            shares = softmax(np.column_stack([np.zeros(len(odds)), odds]), axis=1)
            flip += 1 - shares.max(axis=1)
            disagreement += 1 - (shares**2).sum(axis=1)
        return flip / len(_NODES), disagreement / len(_NODES)


def margins(mean: Floats, variance: Floats, mean_error: Floats, with_top: Floats) -> Margins:
    """The margins of logits (queries, classes), whose correlations with the top logit are `with_top`."""
    top = np.arange(mean.shape[1]) == mean.argmax(axis=1)[:, None]

    def rivals(array: Floats) -> Floats:
        return array[~top].reshape(len(mean), -1)

    def of_difference(std: Floats) -> Floats:
        first, others = std[top][:, None], rivals(std)
        return np.sqrt(np.maximum(first**2 + others**2 - 2 * rivals(with_top) * first * others, 0))

    return Margins(
        mean[top][:, None] - rivals(mean), of_difference(np.sqrt(variance)), of_difference(mean_error)
    )
