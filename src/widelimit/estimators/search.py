"""Choosing how to train, from the training rows alone: short runs race, one change at a time.

Each change cures one kind of table and hurts others, so it is kept only if the held-out error falls.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.encoding import RAMPED_RELEVANCE
from widelimit.estimators.recipe import MOST_RAMPS, Recipe
from widelimit.estimators.rows import Rows, effective_count, mean_and_error, quantile, spaced
from widelimit.estimators.trial import Trial
from widelimit.runtime.arrays import Floats

LEAST_GAIN = 0.005
_GAIN_PER_DOUBLING, _GAIN_OF_SINES = 0.015, 0.04
_MOST_SINE_INPUTS, _SINE_SPREADS = 5, (2.0, 8.0, 32.0)
_SHORTEST_RACE = 2**10
_LONGEST_RUN = 2**18
_MOST_WHITENED_INPUTS = 128
_FEW_INPUTS, _MANY_ROWS = 12, 4000
# A residual is gross beyond this many times the 90th percentile: five standard deviations of normal noise.
_GROSS = 3.0


def _longest_run(rows: int) -> int:
    """The power of two nearest to 512·√rows: 16,384 steps for a thousand rows."""
    return min(2 ** round(9 + np.log2(rows) / 2), _LONGEST_RUN)


class _Race:
    """Holds the best trial so far, and lets others challenge it."""

    def __init__(self, rows: Rows, width: int) -> None:
        self.rows, self.width = rows, width
        self.longest = _longest_run(len(rows))
        self.steps = max(self.longest // 16, min(self.longest // 4, _SHORTEST_RACE))
        self.held_weights = rows.weights[rows.held]
        relevance = np.ones((rows.folds, rows.x.shape[1]))
        self.leader = self.trial(
            Recipe(relevance, np.ones(len(rows)), 0.05 / max(effective_count(rows.weights), 50))
        )
        self.rivals: list[Trial] = []
        self.smooth = self.leader.recipe  # The best without ramps.

    def trial(self, recipe: Recipe) -> Trial:
        return Trial(self.rows, recipe, self.width).extend(self.steps)

    def challenge(
        self, gain: float = LEAST_GAIN, prolong: bool = False, start: Recipe | None = None, **changes: Any
    ) -> bool:
        trial = self.trial(replace(start or self.leader.recipe, **changes))
        if prolong:
            self._prolonged(trial)
        won = trial.best.loss < (1 - gain) * self.leader.best.loss
        if won:
            self.leader = trial
        return won

    def climb(
        self, name: str, values: tuple[float, ...], gain: float = LEAST_GAIN, prolong: bool = False
    ) -> None:
        """Try ever stronger `values` of one choice, for as long as they help."""
        for value in values:
            if not self.challenge(gain, prolong, None, **{name: value}):
                return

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
            importance = self.leader.importances() + 1e-12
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
        """Race the trials with ramps among themselves; the best of them and the smooth one both go on."""
        smooth, x = self.leader, self.rows.x
        self.smooth = smooth.recipe
        levels = max(len(np.unique(column)) for column in x[spaced(len(x), 4096)].T)
        if levels <= 2:
            return
        # An input that acts only through sharp bends has seemed irrelevant so far.
        relevance = (
            smooth.recipe.relevance if x.shape[1] > _FEW_INPUTS else np.ones_like(smooth.recipe.relevance)
        )
        self.leader = self.trial(replace(smooth.recipe, pieces=7, relevance=relevance))
        self.weigh_inputs(1)
        inputs = (self.leader.recipe.relevance.mean(axis=0) >= RAMPED_RELEVANCE).sum()
        most = len(x) // (2 * max(inputs, 1))
        if self.leader.best.loss < smooth.best.loss:
            # Finer ramps slow down every later run and prediction, and few rows seldom repay that.
            columns, gain = (MOST_RAMPS, LEAST_GAIN) if len(x) > _MANY_ROWS else (MOST_RAMPS // 2, 0.02)
            finer = tuple(
                pieces
                for pieces in (15, 31, 63)
                if 2 * pieces <= most and pieces < 2 * levels and pieces * inputs <= columns
            )
            self.climb("pieces", finer, gain)
            self.compress_target()
        self.leader, rival = sorted([smooth, self.leader], key=lambda trial: trial.best.loss)
        self.rivals.append(rival)

    def try_sines(self) -> None:
        """Sines suit smooth or periodic functions of few inputs. Keeping no trend, they must win clearly."""
        smooth = self.smooth
        inputs = (smooth.relevance.mean(axis=0) >= RAMPED_RELEVANCE).sum()
        if inputs > _MOST_SINE_INPUTS or len(self.rows) < 15 * inputs:
            return
        for spread in _SINE_SPREADS[: 1 if inputs > 2 else None]:
            self.challenge(_GAIN_OF_SINES, prolong=True, start=smooth, activation="sine", spread=spread)

    def simplify(self) -> None:
        if not self.leader.recipe.pieces:
            self.challenge(spread=0.2)

    def train_on(self) -> None:
        """A short race can favour either kind of trial, so the rival gets a second chance."""
        finalists, self.rivals = [self.leader, *self.rivals], []
        self.leader = min(map(self._prolonged, finalists), key=lambda trial: trial.best.loss)

    def regularise(self) -> None:
        """More decay or smaller steps can help where training has soon stopped helping."""
        recipe, steps = self.leader.recipe, self.leader.best.steps
        if steps <= self.steps:
            self.climb("decay", tuple(min(recipe.decay * factor, 0.2) for factor in (20, 120)), prolong=True)
        if steps < self.steps:
            self.challenge(pace=recipe.pace / 4, prolong=True)

    def _prolonged(self, trial: Trial) -> Trial:
        """Double its length while that pays, and while at that rate it could still end in the lead."""
        while trial.steps < self.longest:
            before, now = (checkpoint.loss for checkpoint in trial.history[-2:])
            if now >= (1 - _GAIN_PER_DOUBLING) * before:
                break
            if now * (now / before) ** np.log2(self.longest / trial.steps) > self.leader.best.loss:
                break
            trial.extend(2 * trial.steps)
        return trial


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
        race.train_on,
        race.try_sines,
        race.regularise,
    ]
    for stage in stages:
        stage()
        advance(1 / len(stages))
    return race.leader
