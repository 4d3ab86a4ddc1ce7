"""The few choices that no one recipe makes for every table, each tried on held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from widelimit.estimators.selection.design import Design, Weights, collinear
from widelimit.estimators.selection.recipe import Recipe, Targets, capped
from widelimit.estimators.selection.training import STEPS_AT_ONCE, Job, Task, Workers
from widelimit.estimators.uncertainty.rows import Fold, Rows, mean_and_error, quantile
from widelimit.problem.losses import CrossEntropy
from widelimit.runtime.arrays import Floats

# Chosen on held-out rows of the tables that docs/regressor.md names; benchmarks/peers.py scores them.
_ENOUGH_HELD_ROWS, _MANY_ROWS = 1200, 6000
_FIRST_PENALTY, _FIRST_PENALTY_OF_CLASSES = 3.0, 8.0
_PENALTY_PER_NOISE, _PENALTY_PER_BRIER_SCORE = 30.0, 50.0
_PENALTY_RATIO, _MOST_RUNGS = 3.0, 4
_LENGTH_RATIO = 3
LEAST_GAIN, _GAIN_WORTH_STEPS, _CLEAR_GAIN = 0.004, 0.01, 0.03
_LEAST_LIMIT, _UNLIMITED_SHARE = 2.0, 0.98
_SKEWED, _MUCH_LOWER = 0.6, 0.9
_MOST_SINE_INPUTS, _UNEXPLAINED, _GAIN_OF_SINES = 3, 0.2, 0.1
_SINE_SPREADS, _SINE_PENALTY = (12.0, 48.0), 0.003
# A residual is gross beyond this many times the 90th percentile: five standard deviations of normal noise.
_GROSS = 3.0
DISTRUSTED = 0.25  # The trust in a row whose residual is twice as large again.

_MOST_STEPS = 2**16


@dataclass(frozen=True, eq=False)
class Trial:
    """One network for each of the folds that choose, and how they do on the rows that those hold out.

    Attributes:
        predictions: Of the target, or logits, at the folds' held-out rows in turn: (rows, outputs).
        loss: Their mean Huber loss, or log loss.
        noise: The Huber loss in the units that the networks train in, or the Brier score.
    """

    task: Task
    weights: list[Weights]
    predictions: Floats
    loss: float
    noise: float

    @property
    def recipe(self) -> Recipe:
        return self.task.recipe


def fold_job(rows: Rows, fold: Fold) -> Job:
    """Its seeds are fixed, so that `random_state` changes no setting."""
    seed = (0, rows.folds.index(fold))
    return Job(fold.train, seed, seed)


def _choosing_folds(folds: tuple[Fold, ...]) -> list[Fold]:
    """The first of each scheme, until they hold out enough rows to tell settings apart."""
    chosen: list[Fold] = []
    for fold in folds:
        held = sum(len(other.held) for other in chosen if other.scheme == fold.scheme)
        if fold.selects and held < _ENOUGH_HELD_ROWS:
            chosen.append(fold)
    return chosen


def _whole(steps: float) -> int:
    return STEPS_AT_ONCE * max(round(steps / STEPS_AT_ONCE), 1)


class Search:
    """Holds the best trial so far, and lets one change at a time challenge it.

    Args:
        later_networks: How many more the caller will train with the winning recipe, for the progress bar.
    """

    def __init__(self, rows: Rows, width: int, workers: Workers, later_networks: int) -> None:
        self.rows, self.width, self.workers = rows, width, workers
        self.folds = _choosing_folds(rows.folds)
        self.held = np.concatenate([fold.held for fold in self.folds])
        self._designs: dict[tuple[bool, ...], Design] = {}
        self._limit = np.inf
        self._later = later_networks + len(rows.folds) - len(self.folds)
        self.longest = _whole(np.clip(0.4 * len(rows), min(10 * len(rows), 2304), _MOST_STEPS))
        first = _whole(max(min(2 * len(rows), 256), 64, self.longest / _LENGTH_RATIO**3))
        workers.planned = (6 * first + 1.5 * self.longest) * len(self.folds) + self._later * self.longest
        self.best = self._trial(Recipe(first, _FIRST_PENALTY_OF_CLASSES if rows.classes else _FIRST_PENALTY))

    def run(self) -> Trial:
        """The winner."""
        if not self.rows.classes:
            self._set_limit()
            self._curve_link()
            self._resist_outliers()
        self._match_noise()
        self._choose_columns()
        self._walk_penalty()
        if self.best.recipe.penalty < _FIRST_PENALTY / _PENALTY_RATIO**3 and not self.rows.classes:
            self._curve_link()  # The first penalty was too strong to show what it is worth.
        self._try_sines()
        self._lengthen()
        self.workers.planned = self._later * self.best.recipe.steps
        return self.best

    def _trial(self, recipe: Recipe) -> Trial:
        key = recipe.ramps, recipe.decorrelated, recipe.rough
        if key not in self._designs:
            self._designs[key] = Design.of(self.rows, ramps=key[0], decorrelated=key[1], rough=key[2])
        task = Task(self._designs[key], Targets.of(self.rows, recipe), recipe, self.width)
        return self.score(task, self.workers.train(task, [fold_job(self.rows, fold) for fold in self.folds]))

    def score(self, task: Task, weights: list[Weights]) -> Trial:
        """The trial of these networks, one for each of `folds`."""
        rows, link, shares = self.rows, task.targets.link, task.targets.weights[self.held]
        pairs = zip(weights, self.folds, strict=True)
        predictions = link(np.vstack([task.network(each)(rows.x[fold.held]) for each, fold in pairs]))
        y = rows.y[self.held]
        if rows.classes:
            losses = CrossEntropy().value(predictions, y)
            squares = (CrossEntropy().residual(predictions, y) ** 2).sum(axis=1)
        else:
            errors = np.abs(y - predictions[:, 0])
            losses = errors**2 - np.maximum(errors - self._limit, 0) ** 2
            squares = losses / (link.factor or 1) ** 2
        return Trial(task, weights, predictions, self._pooled(losses, shares), self._pooled(squares, shares))

    def _pooled(self, values: Floats, shares: Floats) -> float:
        """The geometric mean over schemes of their means, so that the hardest does not decide alone."""
        schemes = np.repeat([fold.scheme for fold in self.folds], [len(fold.held) for fold in self.folds])
        means = [np.average(values, weights=shares * (schemes == scheme)) for scheme in np.unique(schemes)]
        return float(np.prod(means) ** (1 / len(means)))

    def _challenge(self, gain: float = LEAST_GAIN, **changes: Any) -> bool:
        self._latest = trial = self._trial(replace(self.best.recipe, **changes))
        won = trial.loss < (1 - gain) * self.best.loss
        if won:
            self.best = trial
        return won

    def _curve_link(self) -> None:
        targets = self.best.task.targets
        skewness = np.average(targets.values**3, weights=targets.weights)
        if abs(skewness) > _SKEWED and not self.best.recipe.skew:
            self._challenge(skew=int(np.sign(skewness)))

    def _resist_outliers(self) -> None:
        """Take the weight off rows with gross errors, unless the plain fit shows that they are signal."""
        rows, plain, weights = self.rows, self.best, capped(self.rows.weights)
        low, middle, high = quantile(rows.y, [0.1, 0.5, 0.9], weights)
        # Where most rows have one value, as claims of zero do, the others are the signal and set the scale.
        others = np.abs(rows.y - middle)[rows.y != middle]
        least = _GROSS * float(np.quantile(others, 0.75)) if 2 < len(others) < len(rows) / 2 else 0.0
        trust = _trust(rows.y - (low + high) / 2, max(1.5 * (high - low), least))
        pilot = plain if trust.min() > 0.5 else self._trial(replace(plain.recipe, trust=trust, skew=0))
        predictions = pilot.task.targets.link(pilot.task.network(pilot.weights[0])(rows.x))
        predictions[self.held] = pilot.predictions
        residuals = rows.y - predictions[:, 0]
        limit = _GROSS * float(quantile(np.abs(residuals[self.held]), 0.9, weights[self.held]))
        limit = max(limit, least)
        trust = _trust(residuals, limit)
        if trust.min() > DISTRUSTED:
            return
        robust = self._trial(replace(plain.recipe, trust=trust, skew=0))
        first, second, y = plain.predictions[:, 0], robust.predictions[:, 0], rows.y[self.held]
        clipped = np.clip(y, np.minimum(first, second) - limit, np.maximum(first, second) + limit)
        (gain, error), (clipped_gain, clipped_error) = (
            mean_and_error((each - first) ** 2 - (each - second) ** 2, weights[self.held])
            for each in (y, clipped)
        )
        half = np.average((clipped - first) ** 2, weights=weights[self.held]) / 2
        if clipped_gain > min(2 * clipped_error, half) and gain > -1.5 * error:
            self.best = robust
            self._set_limit()
            self._curve_link()

    def _choose_columns(self) -> None:
        """A smooth target is better off without them; collinear inputs may hide it in small differences."""
        ramped = smooth = self.best
        if ramped.task.design.ramps:
            self._challenge(_CLEAR_GAIN, ramps=False)
            smooth = self._latest
        if collinear(self.rows.x):
            self._challenge(_CLEAR_GAIN, ramps=False, decorrelated=True)
            if ramped.loss < smooth.loss and self._latest.loss < (1 - _CLEAR_GAIN) * smooth.loss:
                self._challenge(ramps=True, decorrelated=True)
        # Labels are often thresholds of the inputs. Where ramps helped much, sharper ones may help more.
        if self.rows.classes and self.best is ramped and ramped.loss < _MUCH_LOWER * smooth.loss:
            self._challenge(rough=True)

    def _guessed_penalty(self) -> float:
        """A fixed prior on the weights is a penalty in proportion to the noise."""
        return self.best.noise * (_PENALTY_PER_BRIER_SCORE if self.rows.classes else _PENALTY_PER_NOISE)

    def _match_noise(self) -> None:
        """Take the penalty and the limit that the errors so far suggest, unless that hides a hard target."""
        pilot = self.best
        recipe = replace(pilot.recipe, limit=self._limit)
        self.best = self._trial(replace(recipe, penalty=self._guessed_penalty()))
        if self.best.loss > (1 + _CLEAR_GAIN) * pilot.loss:
            self.best = pilot if self.rows.classes else self._trial(recipe)

    def _set_limit(self) -> None:
        """A few wild rows should decide neither the fit nor the choices."""
        errors = self.rows.y[self.held] - self.best.predictions[:, 0]
        weights = self.best.task.targets.weights[self.held]
        spread = np.sqrt(np.average(errors**2, weights=weights))
        self._limit = float(max(_LEAST_LIMIT * spread, quantile(np.abs(errors), _UNLIMITED_SHARE, weights)))
        self.best = self.score(self.best.task, self.best.weights)

    def _walk_penalty(self) -> None:
        if self._guessed_penalty() < self.best.recipe.penalty / _PENALTY_RATIO:
            self._challenge(penalty=self._guessed_penalty())
        for ratio in (_PENALTY_RATIO, 1 / _PENALTY_RATIO):
            start = self.best
            for _ in range(_MOST_RUNGS):
                if not self._challenge(penalty=self.best.recipe.penalty * ratio):
                    break
            if self.best is not start:
                return

    def _try_sines(self) -> None:
        """What looks like noise along a few inputs may be an oscillation, too fast for the ramps."""
        if not self.rows.classes and self.rows.x.shape[1] <= _MOST_SINE_INPUTS:
            for spread in _SINE_SPREADS:
                if self.best.noise > _UNEXPLAINED:
                    smooth = {"ramps": False, "decorrelated": False, "penalty": _SINE_PENALTY}
                    self._challenge(_GAIN_OF_SINES, activation="sine", spread=spread, **smooth)

    def _lengthen(self) -> None:
        """Train for longer while that pays. As the noise falls, so does the penalty."""
        # On many rows, a longer run's networks differ more, so their mean gains where one alone does not.
        noise, gain = self.best.noise, -_CLEAR_GAIN if len(self.rows) > _MANY_ROWS else _GAIN_WORTH_STEPS
        while self.best.recipe.steps < self.longest:
            before = self.best
            steps = _LENGTH_RATIO * before.recipe.steps
            penalty = before.recipe.penalty * min(before.noise / (noise or 1), 1)
            self._challenge(
                gain,
                steps=self.longest if 1.5 * steps > self.longest else steps,
                penalty=penalty,
            )
            noise = before.noise
            if self.best.loss >= (1 - _CLEAR_GAIN) * before.loss:
                return


def _trust(errors: Floats, limit: float) -> Floats:
    """1 within `limit`, and beyond it so low that a row adds no more squared error than one at the limit."""
    return (limit / np.maximum(np.abs(errors), limit)) ** 2 if limit > 0 else np.ones_like(errors)
