"""Choosing how to train, from the training rows alone: short runs race, one change at a time.

Each change cures one kind of table and hurts others, so it is kept only if the held-out error falls.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.encoding import RAMPED_RELEVANCE
from widelimit.estimators.rows import Rows, effective_count, mean_and_error, quantile, spaced
from widelimit.estimators.trial import MOST_RAMPS, Recipe, Trial
from widelimit.runtime.arrays import Floats

LEAST_GAIN = 0.005
_LONGEST_RACE = 2**14
_LONGEST_RUN = 2**18
_MOST_WHITENED_INPUTS = 128
_FEW_INPUTS, _MANY_ROWS = 12, 4000
# A residual is gross beyond this many times the 90th percentile: five standard deviations of normal noise.
_GROSS = 3.0


def longest_run(rows: int) -> int:
    """The power of two nearest to 512·√rows: 16,384 steps for a thousand rows."""
    return min(2 ** round(9 + np.log2(rows) / 2), _LONGEST_RUN)


class _Race:
    """Holds the best trial so far, and lets others challenge it."""

    def __init__(self, rows: Rows, width: int) -> None:
        self.rows, self.width = rows, width
        self.steps = int(np.clip(longest_run(len(rows)) // 8, 1024, _LONGEST_RACE))
        self.held_weights = rows.weights[rows.held]
        relevance = np.ones((rows.folds, rows.x.shape[1]))
        self.leader = self.trial(
            Recipe(relevance, np.ones(len(rows)), 0.05 / max(effective_count(rows.weights), 50))
        )
        self.rival: Trial | None = None

    def trial(self, recipe: Recipe) -> Trial:
        return Trial(self.rows, recipe, self.width).extend(self.steps)

    def challenge(self, gain: float = LEAST_GAIN, **changes: Any) -> bool:
        trial = self.trial(replace(self.leader.recipe, **changes))
        won = trial.best.loss < (1 - gain) * self.leader.best.loss
        if won:
            self.leader = trial
        return won

    def climb(self, name: str, values: tuple[float, ...], gain: float = LEAST_GAIN) -> None:
        """Try ever stronger `values` of one choice, for as long as they help."""
        all(self.challenge(gain, **{name: value}) for value in values)

    def resist_outliers(self) -> None:
        """Take the weight off rows with gross errors, unless the plain fit shows that they are signal."""
        rows, plain = self.rows, self.leader
        low, high = quantile(rows.y, [0.1, 0.9], rows.weights)
        trust = _trust(rows.y - (low + high) / 2, 1.5 * (high - low))
        pilot = plain if trust.min() > 0.5 else self.trial(replace(plain.recipe, trust=trust, bend=0.0))
        residuals = pilot.all_residuals()
        limit = _GROSS * float(quantile(np.abs(residuals), 0.9, rows.weights))
        trust = _trust(residuals, limit)
        if trust.min() > 0.25:
            return
        robust = self.trial(replace(plain.recipe, trust=trust, bend=0.0))
        first, second, y = plain.best.predictions, robust.best.predictions, rows.y[rows.held]
        tamed = np.clip(y, np.minimum(first, second) - limit, np.maximum(first, second) + limit)
        gain, error = mean_and_error((y - first) ** 2 - (y - second) ** 2, self.held_weights)
        tamed_gain, tamed_error = mean_and_error(
            (tamed - first) ** 2 - (tamed - second) ** 2, self.held_weights
        )
        if tamed_gain > 2 * tamed_error and gain > -1.5 * error:
            self.leader = robust

    def compress_target(self) -> None:
        rows = self.rows
        weights = rows.weights * self.leader.recipe.trust
        centred = rows.y - np.average(rows.y, weights=weights)
        variance, third = (np.average(centred**power, weights=weights) for power in (2, 3))
        if abs(third) > 0.6 * variance**1.5:
            stronger = [bend for bend in (1.5, 5.0, 20.0) if bend > abs(self.leader.recipe.bend)]
            self.climb("bend", tuple(np.sign(third) * bend for bend in stronger))

    def weigh_inputs(self, rounds: int) -> None:
        for _ in range(rounds if self.rows.x.shape[1] > 1 else 0):
            importance = self.leader.importances(self.leader.best) + 1e-12
            if not self.challenge(relevance=importance / importance.max(axis=1, keepdims=True)):
                return

    def decorrelate(self) -> None:
        x = self.rows.x
        if 1 < x.shape[1] <= min(_MOST_WHITENED_INPUTS, len(x) / 4):
            spread = x.std(axis=0)
            varying = x[:, spread > 0] / spread[spread > 0]
            if (np.linalg.eigvalsh(varying.T @ varying / len(x)) < 0.4).any():
                self.challenge(whiten=True)

    def add_ramps(self) -> None:
        smooth, x = self.leader, self.rows.x
        levels = max(len(np.unique(column)) for column in x[spaced(len(x), 4096)].T)
        inputs = (smooth.recipe.relevance.mean(axis=0) >= RAMPED_RELEVANCE).sum()
        most = min(levels - 1, len(x) // (2 * inputs), 63)
        if levels > 2 and self.challenge(pieces=7):
            # Finer ramps slow down every later run and prediction, so they must earn more.
            affordable = min(most, (MOST_RAMPS if len(x) > _MANY_ROWS else MOST_RAMPS // 2) // inputs)
            self.climb("pieces", tuple(pieces for pieces in (15, 31, 63) if pieces <= affordable), gain=0.02)
        if most >= 15 and inputs <= 3:
            self.challenge(pieces=most, local=True)
        if self.leader is not smooth:
            self.rival = smooth
            self.weigh_inputs(1)
            self.compress_target()

    def simplify(self) -> None:
        if self.rival is None:
            self.challenge(spread=0.2)

    def regularise(self) -> None:
        """More decay or smaller steps can help only where longer training no longer does."""
        if self.leader.best.steps < self.steps:
            decay = self.leader.recipe.decay
            self.climb("decay", tuple(min(decay * factor, 0.2) for factor in (30, 150)))
            self.challenge(pace=self.leader.recipe.pace / 4)

    def finish(self) -> Trial:
        """Train on while it helps. Ramps learn fast, so the best trial without them gets a second chance."""
        finalists = [self.leader] if self.rival is None else [self.leader, self.rival]
        longest = longest_run(len(self.rows))
        for trial in finalists:
            while trial.steps < longest and _promising(trial, longest, self.leader.best.loss):
                trial.extend(2 * trial.steps)
        return min(finalists, key=lambda trial: trial.best.loss)


def _promising(trial: Trial, longest: int, target: float) -> bool:
    """Whether the trial could beat `target` if it kept up its latest rate of progress."""
    before, now = (checkpoint.loss for checkpoint in trial.history[-2:])
    return (
        0 < now < before
        and now * (now / before) ** np.log2(longest / trial.steps) < (1 - LEAST_GAIN) * target
    )


def _trust(errors: Floats, limit: float) -> Floats:
    """1 within `limit`, and beyond it so low that a row adds no more squared error than one at the limit."""
    return (limit / np.maximum(np.abs(errors), limit)) ** 2 if limit > 0 else np.ones_like(errors)


def search(rows: Rows, width: int, advance: Callable[[float], None]) -> Trial:
    """The best trial found. `advance` is told the share of the work that each stage was."""
    race = _Race(rows, width)
    many = rows.x.shape[1] > _FEW_INPUTS
    stages = [
        race.compress_target,
        race.resist_outliers,
        lambda: race.weigh_inputs(4 if many else 1),
        race.decorrelate,
        race.add_ramps,
        race.simplify,
        race.regularise,
    ]
    for stage in stages:
        stage()
        advance(0.6 / len(stages))
    winner = race.finish()
    advance(0.4)
    return winner
