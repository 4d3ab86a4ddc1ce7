"""Kernel ridge regression on a kernel that is learnt from the data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from widelimit.equilibrium.stationary import stationary
from widelimit.estimators.activations import NEURONS
from widelimit.estimators.base import Advance, TableRegressor
from widelimit.estimators.committee import Learnt
from widelimit.estimators.rows import Rows
from widelimit.estimators.search import LEAST_GAIN, search
from widelimit.estimators.trial import Checkpoint, Trained, Trial
from widelimit.problem.checks import whole_number
from widelimit.problem.data import Table
from widelimit.problem.spec import SGD
from widelimit.runtime.arrays import Floats
from widelimit.runtime.executors import ordered_map

_RATIO = 4.0
_PENALTY_RANGE = (1e-8, 0.3)
# So small a step stands for the gradient flow, in which batches add nothing.
_FLOW_STEP = 1e-12
_FLOW_TIME = 2.0  # In units of 1/λ.


class AdaptiveKernelRegressor(TableRegressor):
    """Kernel ridge regression with the kernel k(x, x') = meanⱼ φ(x, zⱼ) φ(x', zⱼ), whose zⱼ are learnt.

    They descend ½·mean (ŷ − y)² + meanⱼ (λaⱼ² + κ|zⱼ|²)/2, with the amplitudes aⱼ always at their ridge
    solution. λ and κ are chosen out of fold.

    Args:
        width: The number of features φ.
        steps: The most L-BFGS steps for the features, which start where SGD leaves them.
        random_state: Chooses that start.
        progress: Whether `fit` shows a progress bar.
    """

    def __init__(
        self, *, width: int = 128, steps: int = 30, random_state: Any = None, progress: bool = False
    ) -> None:
        self.width, self.steps, self.random_state, self.progress = width, steps, random_state, progress

    def _learn(self, rows: Rows, seed: int, advance: Advance) -> Learnt:
        whole_number("steps", self.steps, least=0)
        winner = search(rows, whole_number("width", self.width, least=2), lambda share: advance(0.3 * share))
        penalties, checkpoint = self._choose_penalties(winner)
        advance(0.55)
        starts, link = winner.retrain(seed, 1), winner.final_link(checkpoint)
        thetas = ordered_map(partial(self._descend, penalties=penalties), starts)
        ends = [start._replace(thetas=[theta]) for start, theta in zip(starts, thetas, strict=True)]
        advance(0.15)
        settings = winner.settings(starts[0].training)
        settings |= {"amplitude_decay": penalties[0], "hidden_decay": penalties[1]}
        # In units of √(κ/λ) for targets and amplitudes, both penalties are λ, as the tangent form needs.
        unit = float(np.sqrt(penalties[1] / penalties[0]))
        final, twin, *folds = (
            _as_flow(trained, unit, penalties[0]) for trained in (*ends, *winner.fold_networks(checkpoint))
        )
        link = replace(link, factor=link.factor * unit, rate=link.rate * unit)
        return Learnt.of(rows, link, final, folds, twin, settings)

    def _descend(self, start: Trained, penalties: tuple[float, float]) -> Floats:
        network = stationary(
            start.table,
            amplitude_decay=penalties[0],
            hidden_decay=penalties[1],
            start=start.thetas[0].T,
            neuron=NEURONS[start.activation],
            tolerance=1e-3,
            steps=self.steps,
        )
        return np.ascontiguousarray(network.weights.T, np.float32)

    def _choose_penalties(self, winner: Trial) -> tuple[tuple[float, float], Checkpoint]:
        """Walk on a grid of (λ, κ): first both together, then κ alone, for as long as the error falls."""
        starts = winner.fold_networks(winner.best)

        def tried(penalties: tuple[float, float]) -> Checkpoint:
            thetas = ordered_map(partial(self._descend, penalties=penalties), starts)
            return winner.score(winner.best.steps, list(thetas))

        # Stopping SGD at time T restrains a network about as a penalty of 1/T does.
        guess = float(np.clip(winner.recipe.decay + 0.5 / starts[0].training.duration, *_PENALTY_RANGE))
        penalties = (guess, guess)
        best = tried(penalties)
        for direction in (np.array([1, 1]), np.array([0, 1])):
            origin = penalties
            for ratio in (1 / _RATIO, _RATIO):
                while True:
                    amplitude, hidden = np.clip(penalties * ratio**direction, *_PENALTY_RANGE).tolist()
                    checkpoint = tried((amplitude, hidden))
                    if not checkpoint.loss < (1 - LEAST_GAIN) * best.loss:
                        break
                    penalties, best = (amplitude, hidden), checkpoint
                if penalties != origin:
                    break
        return penalties, best


def _as_flow(trained: Trained, unit: float, decay: float) -> Trained:
    """The same networks with outputs in this `unit`, as the end of a gradient flow with one `decay`."""
    thetas, table = [np.vstack([theta[:1] / unit, theta[1:]]) for theta in trained.thetas], trained.table
    flow = SGD(_FLOW_STEP, round(_FLOW_TIME / decay / _FLOW_STEP), 1, decay)
    return trained._replace(thetas=thetas, table=Table(table.X, table.y / unit, table.weights), training=flow)
