"""The regressor made of wide networks trained by SGD."""

from typing import Any

from widelimit.estimators.base import Advance, TableRegressor
from widelimit.estimators.committee import Learnt
from widelimit.estimators.rows import Rows
from widelimit.estimators.search import search
from widelimit.problem.checks import whole_number


class MeanFieldRegressor(TableRegressor):
    """The mean of a few wide two-layer networks, with error bars that say where they come from.

    It needs no tuning: scaling, step size, training length and weight decay are chosen out of fold.

    Args:
        width: The number of neurons in each network.
        members: How many networks are averaged.
        random_state: Chooses their initial weights and batches, and nothing else.
        progress: Whether `fit` shows a progress bar.
    """

    def __init__(
        self, *, width: int = 128, members: int = 4, random_state: Any = None, progress: bool = False
    ) -> None:
        self.width, self.members, self.random_state, self.progress = width, members, random_state, progress

    def _learn(self, rows: Rows, seed: int, advance: Advance) -> Learnt:
        width, members = whole_number("width", self.width, least=2), whole_number("members", self.members)
        winner = search(rows, width, lambda share: advance(0.75 * share))
        (final, twin), link = winner.retrain(seed, members), winner.final_link(winner.best)
        advance(0.25)
        return Learnt.of(
            rows, link, final, winner.fold_networks(winner.best), twin, winner.settings(final.training)
        )
