"""The few choices that no one recipe makes for every table, each tried on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from widelimit.estimators.networks.committee import Predictor
from widelimit.estimators.selection.design import Design, Weights, collinear, many_levels
from widelimit.estimators.selection.recipe import Recipe, Targets, huber_limit
from widelimit.estimators.selection.ridge import Line, Ridge
from widelimit.estimators.selection.training import STEPS_AT_ONCE, Job, Task, Workers
from widelimit.estimators.uncertainty.rows import Fold, Rows, mean_and_error, quantile
from widelimit.problem.losses import CrossEntropy
from widelimit.runtime.arrays import Floats

# In mean-field units a setting suits any width, so narrow networks choose it at a third of the cost.
_NARROW = 32
_ENOUGH_HELD_ROWS, _MANY_ROWS, _MOST_STEPS = 800, 6000, 2**16
_SHARES = np.linspace(0.1, 1, 10)  # Of the networks, in their blend with ridge regression.
# Fitted constants; `benchmarks/peers.py --random 40 --tuning` scores a change to them.
_FIRST_PENALTY, _PENALTY_PER_NOISE, _RATIO = 5.0, 30.0, 3
LEAST_GAIN, _CLEAR_GAIN = 0.004, 0.03
_SKEWED, _STRUCTURED, _QUIET = 0.6, 0.8, 0.03
_EXACT = 1e-12  # A smaller loss is rounding.
_GROSS = 3.0  # Times the errors' 90th percentile, which is five standard deviations of normal noise.
DISTRUSTED = 0.25  # The trust in a row whose error is twice as large again.


@dataclass(frozen=True, eq=False)
class Trial:
    """One network for each of the folds that choose, and what they say of the rows that those hold out.

    Attributes:
        predictions: For each of `_SHARES`, (rows, shares); or logits, (rows, classes).
    """

    task: Task
    weights: list[Weights]
    predictions: Floats


class Search:
    """Holds the best trial so far, and lets one change at a time challenge it."""

    def __init__(self, rows: Rows, width: int, workers: Workers) -> None:
        self.rows, self.width, self.workers = rows, width, workers
        self.everything, self.folds = Fold(np.arange(len(rows)), np.arange(0)), list[Fold]()
        for fold in rows.folds:
            held = sum(len(other.held) for other in self.folds if other.scheme == fold.scheme)
            self.folds += [fold] * (fold.selects and held < _ENOUGH_HELD_ROWS)
        self.held = np.concatenate([fold.held for fold in self.folds])
        self._design, self._limit, self._skew = cache(partial(Design.of, rows)), np.inf, 0
        self._penalties = [_FIRST_PENALTY]  # Those that have been tried.
        self._ridges: dict[bool, Ridge] = {}
        self._lines: dict[tuple[bool, Fold], Line] = {}
        self._longest = _whole(np.clip(0.4 * len(rows), min(10 * len(rows), 1728), _MOST_STEPS))
        steps = _whole(self._longest / _RATIO**3)
        first = Recipe(steps, _FIRST_PENALTY, 128 if len(rows) > _MANY_ROWS else 64)
        workers.planned = (6 * first.steps + self._longest) * len(self.folds) + 10 * self._longest
        self.best = self._trial(first) if rows.classes else self._first_regression(first)
        self._choose_columns()
        self._walk_penalty()
        if self._skew and self.recipe.linear and self.recipe.penalty < _FIRST_PENALTY / _RATIO**2:
            # Try the link again at the lower penalty. It wins ties, being more exact on small targets.
            self._challenge(-0.1, linear=False, skew=self._skew, penalty=self.recipe.penalty / _RATIO)
        self._try_sines()
        if len(rows) > _MANY_ROWS or self._structured():
            self._refine()

    @property
    def recipe(self) -> Recipe:
        return self.best.task.recipe

    def _line(self, recipe: Recipe, fold: Fold) -> Line:
        key = recipe.trust is not None, fold
        if key not in self._lines:
            self._lines[key] = self._ridges[key[0]].line(fold.train)
        return self._lines[key]

    def _target(self, recipe: Recipe, fold: Fold) -> Floats:
        return self.rows.y - self._line(recipe, fold)(self.rows.x) if recipe.linear else self.rows.y

    def job(self, task: Task, fold: Fold, seed: tuple[int, ...]) -> Job:
        return Job(fold.train, task.targets.values(self._target(task.recipe, fold)), seed, seed)

    def jobs(self, task: Task, folds: Sequence[Fold]) -> list[Job]:
        """Their seeds are fixed, so that `random_state` changes no setting."""
        return [self.job(task, fold, (0, number)) for number, fold in enumerate(folds)]

    def predictor(self, task: Task, weights: Weights, fold: Fold, share: float) -> Predictor:
        """A network that was trained on `fold`, with this `share` beside that fold's ridge regression."""
        networks, link = task.design.network(weights, task.recipe.activation), task.targets.link
        if self.rows.classes:
            return Predictor(networks, link, None)
        line, rest = self._line(task.recipe, fold), 1 if task.recipe.linear else 1 - share
        link = replace(link, offset=share * link.offset + rest * line.intercept, factor=share * link.factor)
        return Predictor(networks, link, rest * line.slopes)

    def _trial(self, recipe: Recipe) -> Trial:
        design = self._design(recipe.ramps, recipe.decorrelated, recipe.emphasis, recipe.levels)
        targets = Targets.of(self.rows, recipe, self._target(recipe, self.everything))
        width = self.width if recipe.emphasis else min(self.width, _NARROW)
        task = Task(design, targets, replace(recipe, limit=self._limit), width)
        return self.scored(task, self.workers.train(task, self.jobs(task, self.folds)))

    def scored(self, task: Task, weights: list[Weights]) -> Trial:
        """The trial of these networks, one for each of `folds`."""
        predictions = []
        for each, fold in zip(weights, self.folds, strict=True):
            x = self.rows.x[fold.held]
            outputs = self.predictor(task, each, fold, 1.0).outputs(x)
            if not self.rows.classes:
                outputs = outputs * _SHARES + self._line(task.recipe, fold)(x)[:, None] * (1 - _SHARES)
            predictions.append(outputs)
        return Trial(task, weights, np.vstack(predictions))

    def _losses(self, trial: Trial) -> Floats:
        """The log loss, or Huber's at each share. Ways of holding out are pooled in a geometric mean."""
        y, weights = self.rows.y[self.held], trial.task.targets.weights[self.held]
        if self.rows.classes:
            losses = CrossEntropy().value(trial.predictions, y)[:, None]
        else:
            errors = np.abs(y[:, None] - trial.predictions)
            losses = errors**2 - np.maximum(errors - self._limit, 0) ** 2
        schemes = np.repeat([fold.scheme for fold in self.folds], [len(fold.held) for fold in self.folds])
        means = [np.average(losses, 0, weights * (schemes == scheme)) for scheme in np.unique(schemes)]
        return np.prod(means, axis=0) ** (1 / len(means))

    def loss(self, trial: Trial) -> float:
        return float(self._losses(trial).min())

    def share(self, trial: Trial) -> float:
        """The networks' best share."""
        return 1.0 if self.rows.classes else float(_SHARES[self._losses(trial).argmin()])

    def _errors(self, trial: Trial) -> Floats:
        return self.rows.y[self.held] - trial.predictions[:, self._losses(trial).argmin()]

    def _noise(self) -> float:
        """The networks' loss in the units that they train in."""
        return min(self.loss(self.best) / (self.best.task.targets.link.factor or 1) ** 2, 1)

    def _structured(self) -> bool:
        """Whether the networks clearly beat ridge regression, or the classes' shares."""
        if self.rows.classes:
            shares = np.bincount(self.rows.y, self.rows.capped, self.rows.classes) + 1e-9
            plain = np.tile(np.log(shares), (len(self.held), 1))
        else:
            plain = np.vstack([self._line(self.recipe, it)(self.rows.x[it.held, None]) for it in self.folds])
        return self.loss(self.best) + _EXACT < _STRUCTURED * self.loss(replace(self.best, predictions=plain))

    def _challenge(self, gain: float = LEAST_GAIN, **changes: Any) -> bool:
        trial = self._trial(replace(self.recipe, **changes))
        self._penalties.append(trial.task.recipe.penalty)
        if won := self.loss(trial) < (1 - gain) * self.loss(self.best):
            self.best = trial
        return won

    def _first_regression(self, first: Recipe) -> Trial:
        """Take the weight off rows with gross errors, unless the plain fit shows that they are signal."""
        rows, trust = self.rows, np.ones(len(self.rows))
        ridge = self._ridges[False] = Ridge(rows.x, rows.y, rows.capped)
        # Where most rows have one value, as claims of zero do, the others are the signal and set the scale.
        others = (gaps := np.abs(rows.y - np.median(rows.y)))[gaps > 0]
        least = float(np.quantile(others, 0.75)) if 2 < len(others) < len(rows) / 2 else 1e-5
        for _ in range(3):  # The largest errors hide the next largest at first.
            gross = _GROSS * max(float(quantile(np.abs(ridge.errors), 0.9, rows.capped)), least)
            trust = (gross / np.maximum(np.abs(ridge.errors), gross)) ** 2
            if trust.min() > DISTRUSTED:
                return self._best_form(first)
            ridge = self._ridges[True] = Ridge(rows.x, rows.y, rows.capped * trust)
        plain, limit = self._best_form(first), self._limit
        errors, robust = self._errors(plain), self._best_form(replace(first, trust=trust))
        others, weights = self._errors(robust), rows.capped[self.held]
        # The robust fit must win when gross errors are clipped, and must not clearly lose when they count.
        excess = np.clip(0, np.minimum(errors, others) - gross, np.maximum(errors, others) + gross)
        (gain, error), (clipped_gain, clipped_error) = (
            mean_and_error((errors - cut) ** 2 - (others - cut) ** 2, weights) for cut in (0, excess)
        )
        half = np.average((errors - excess) ** 2, weights=weights) / 2
        if clipped_gain > min(2 * clipped_error, half) and gain > -1.5 * error:
            return robust
        self._limit = limit
        return plain

    def _best_form(self, first: Recipe) -> Trial:
        """Networks on what a line leaves, or else on the target, through a curved link if it is skewed."""
        targets = Targets.of(self.rows, first, self.rows.y)
        errors, values = self._ridges[first.trust is not None].errors, targets.values(self.rows.y)
        self._limit = huber_limit(errors, targets.weights)
        skewness = np.average(values**3, weights=targets.weights)
        self._skew = int(np.sign(skewness) * (abs(skewness) > _SKEWED))
        self.best = self._trial(replace(first, linear=True))
        stray = np.abs(errors).max() > np.ptp(self.rows.y)  # A line magnifies a mistaken input.
        if self._skew or stray or self.rows.times is not None or self._structured():
            self._challenge(linear=False, skew=self._skew)
        self._limit = huber_limit(self._errors(self.best), targets.weights[self.held])
        return self.best

    def _choose_columns(self) -> None:
        """A smooth target is better off without ramps. Collinear inputs may hide it in small differences."""
        if many_levels(self.rows).any():
            self._challenge(levels=False)
        # A fixed prior on the weights gives a penalty in proportion to the noise. It wins a near tie.
        self._challenge(-_CLEAR_GAIN, penalty=_PENALTY_PER_NOISE * self._noise())
        if self.best.task.design.ramps and self._structured():
            self._challenge(_CLEAR_GAIN, ramps=False)
        if collinear(self.rows.x[self.rows.sample]):
            self._challenge(_CLEAR_GAIN, ramps=False, decorrelated=True, linear=False)
            if not self.recipe.decorrelated and len(self.rows) > _MANY_ROWS:
                self._challenge(decorrelated=True)

    def _walk_penalty(self) -> None:
        if (guess := _PENALTY_PER_NOISE * self._noise()) < self.recipe.penalty / _RATIO:
            self._challenge(penalty=guess)
        for ratio in (_RATIO, 1 / _RATIO):
            start = self.best
            for _ in range(4):
                penalty = self.recipe.penalty * ratio
                tried = any(penalty / 2 <= other <= 2 * penalty for other in self._penalties)
                if tried or not self._challenge(penalty=penalty):
                    break
            if self.best is not start:
                return

    def _try_sines(self) -> None:
        """What looks like noise along a few inputs may be an oscillation, too fast for the ramps."""
        for spread in (12.0, 48.0) if not self.rows.classes and self.rows.x.shape[1] <= 3 else ():
            if self._noise() > 0.2:
                smooth = {"ramps": False, "decorrelated": False, "penalty": 0.003}
                self._challenge(0.1, activation="sine", spread=spread, **smooth)

    def _refine(self) -> None:
        """Where there is a pattern to find, train full networks, for longer while that pays."""
        emphasis, many = self.best.task.design.emphasis(self.best.weights), len(self.rows) > _MANY_ROWS
        self.best = self._trial(replace(self.recipe, emphasis=emphasis, steps=self._longer()))
        # On few rows, a longer run only follows the noise, unless there is hardly any.
        while self.recipe.steps < self._longest and (many or self.loss(self.best) < _QUIET):
            # Short runs of narrow networks favour too high a penalty, which would hold long runs back.
            for _ in range(5):
                if not self._challenge(
                    LEAST_GAIN if many else _CLEAR_GAIN, penalty=self.recipe.penalty / _RATIO
                ):
                    break
            before = self.loss(self.best)
            # Longer runs differ more and so gain more from averaging. On many rows they win a near tie.
            self._challenge(-_CLEAR_GAIN if many else 0.01, steps=self._longer())
            if not self.loss(self.best) < (1 - _CLEAR_GAIN) * before:
                return

    def _longer(self) -> int:
        steps = _RATIO * self.recipe.steps
        return self._longest if 1.5 * steps > self._longest else steps


def _whole(steps: float) -> int:
    return STEPS_AT_ONCE * max(round(steps / STEPS_AT_ONCE), 1)
