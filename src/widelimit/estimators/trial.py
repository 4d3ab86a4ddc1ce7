"""One way of training, tried on every fold and scored on the rows that each fold holds out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import NamedTuple, Self

import numpy as np

from widelimit.dynamics.network import outputs
from widelimit.dynamics.sgd import Run
from widelimit.estimators.activations import NEURONS, importance
from widelimit.estimators.encoding import Encoding
from widelimit.estimators.link import Link
from widelimit.estimators.recipe import Recipe
from widelimit.estimators.rows import Rows, mean_and_error, spaced
from widelimit.problem.data import Table
from widelimit.problem.spec import SGD, Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import DivergenceError
from widelimit.runtime.executors import ordered_map

_FEWEST_STEPS = 32
_PROBE_ROWS = 512
_SURE = 3.0  # Standard errors.
_STALLED, _MOST_SLOWINGS = 2.0, 2


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Each fold's weights after `steps`, and what they give on the held-out rows."""

    steps: int
    thetas: Sequence[Floats]
    link: Link
    outputs: Floats
    loss: float

    @cached_property
    def predictions(self) -> Floats:
        return self.link(self.outputs)


class Trained(NamedTuple):
    """The weights of networks that were trained alike, and what they were trained on."""

    encoding: Encoding
    thetas: list[Floats]
    table: Table
    training: SGD
    activation: str

    def outputs(self, x: Floats) -> Floats:
        """Of each network at standardised inputs, (networks, rows)."""
        encoded = self.encoding(x)
        return np.array([outputs(NEURONS[self.activation], theta, encoded) for theta in self.thetas])


class _Fold:
    def __init__(self, rows: Rows, recipe: Recipe, width: int, fold: int) -> None:
        self.encoding = recipe.encoding(rows, fold)
        self.run = Run(recipe.problem(rows, self.encoding, width, fold), member=fold)
        self.held = self.encoding(rows.x[rows.fold == fold])

    def read(self, lengths: list[int]) -> list[Floats]:
        """For each length, the weights averaged over its last half."""
        self.run.advance(lengths[0] // 2)
        return [self.run.advance(steps).astype(np.float32) for steps in lengths]


class Trial:
    """A recipe's runs on all folds, read each time that their length has doubled."""

    def __init__(self, rows: Rows, recipe: Recipe, width: int) -> None:
        self.rows, self.width, self.neuron = rows, width, NEURONS[recipe.activation]
        self._link, self._targets = recipe.targets(rows)
        self._start(recipe)

    def _start(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.history: list[Checkpoint] = []
        self.folds = [_Fold(self.rows, recipe, self.width, fold) for fold in range(self.rows.folds)]

    @property
    def best(self) -> Checkpoint:
        return min(self.history, key=lambda checkpoint: checkpoint.loss)

    @property
    def steps(self) -> int:
        return self.history[-1].steps if self.history else _FEWEST_STEPS // 2

    def all_residuals(self) -> Floats:
        """At the best checkpoint: out of fold, or from the first fold's network for rows never held out."""
        rows, best = self.rows, self.best
        predictions = np.empty(len(rows))
        predictions[rows.held] = best.predictions
        others = self.folds[0].encoding(rows.x[~rows.held])
        predictions[~rows.held] = best.link(outputs(self.neuron, best.thetas[0], others))
        return rows.y - predictions

    def extend(self, steps: int) -> Self:
        """Train on to `steps`, a power of two. If a run diverges, all start again at a slower pace."""
        while self.steps < steps:
            lengths = [self.steps << power for power in range(1, (steps // self.steps).bit_length())]
            try:
                readings = list(ordered_map(partial(_Fold.read, lengths=lengths), self.folds))
            except DivergenceError:
                self._start(replace(self.recipe, pace=self.recipe.pace / 3))
                continue
            self.history += map(self.score, lengths, zip(*readings, strict=True))
        return self

    def score(self, steps: int, thetas: Sequence[Floats]) -> Checkpoint:
        """The squared error, in the target's own units, of one network for each fold on its held-out rows."""
        rows, held = self.rows, self.rows.held
        gathered = np.empty(held.sum())
        for index, (fold, theta) in enumerate(zip(self.folds, thetas, strict=True)):
            gathered[rows.fold[held] == index] = outputs(self.neuron, theta, fold.held)
        y, weights = rows.y[held], (rows.weights * self.recipe.trust)[held]
        link = self._link.unbiased(gathered, y, weights)
        return Checkpoint(
            steps, thetas, link, gathered, float(np.average((y - link(gathered)) ** 2, weights=weights))
        )

    def importances(self) -> Floats:
        """Each fold's `importance`, (folds, inputs). The last weights know the most interactions."""
        pairs = zip(self.folds, self.history[-1].thetas, strict=True)
        return np.stack([importance(self.neuron, fold.encoding, theta, self.rows.x) for fold, theta in pairs])

    def final_link(self, checkpoint: Checkpoint) -> Link:
        """Its link, plus what the distrusted rows add to the mean, in so far as that is beyond chance."""
        held = self.rows.held
        ignored = (1 - self.recipe.trust[held]) * (self.rows.y[held] - checkpoint.predictions)
        shift, error = mean_and_error(ignored, self.rows.weights[held])
        if abs(shift) <= _SURE * error:
            return checkpoint.link
        return replace(checkpoint.link, offset=checkpoint.link.offset + shift - (_SURE * error) ** 2 / shift)

    def _trained(self, encoding: Encoding, thetas: list[Floats], problem: Problem, steps: int) -> Trained:
        assert isinstance(problem.data, Table)
        training = replace(problem.training, steps=steps)
        return Trained(encoding, thetas, problem.data, training, self.recipe.activation)

    def fold_networks(self, checkpoint: Checkpoint) -> list[Trained]:
        pairs = zip(self.folds, checkpoint.thetas, strict=True)
        return [
            self._trained(fold.encoding, [theta], fold.run.problem, checkpoint.steps) for fold, theta in pairs
        ]

    def retrain(self, seed: int, members: int) -> tuple[Trained, Trained]:
        """New networks on all rows, which see each row as often as those of the best checkpoint did.

        Returns:
            Those, and a twin of the first fold's network from another seed.
        """
        encoding, first = self.recipe.encoding(self.rows, None), self.folds[0]
        problem = self.recipe.problem(self.rows, encoding, self.width, None)
        steps = round(self.best.steps / np.mean(self.rows.fold != 0))
        final = self._train_safely(encoding, problem, steps, seed, members)
        return final, self._train_safely(first.encoding, first.run.problem, self.best.steps, 1, 1)

    def _train_safely(
        self, encoding: Encoding, problem: Problem, steps: int, seed: int, members: int
    ) -> Trained:
        """If one diverges, or stalls far behind the folds' networks, all take half the step for longer."""
        usual = max(map(self._worst_loss, self.fold_networks(self.best)))
        for slowings in count():
            training = replace(
                problem.training, step_size=problem.training.step_size / 2**slowings, steps=steps << slowings
            )
            slowed = replace(problem, training=training)
            with suppress(DivergenceError):
                thetas = list(ordered_map(partial(_weights, slowed, seed), range(members)))
                trained = self._trained(encoding, thetas, slowed, training.steps)
                if slowings >= _MOST_SLOWINGS or self._worst_loss(trained) <= _STALLED * usual + 1e-4:
                    break
        return trained

    def _worst_loss(self, trained: Trained) -> float:
        probes = spaced(len(self.rows), _PROBE_ROWS)
        errors = trained.outputs(self.rows.x[probes]) - self._targets[probes]
        return float(
            np.average(errors**2, axis=1, weights=(self.rows.weights * self.recipe.trust)[probes]).max()
        )

    def settings(self, training: SGD) -> dict[str, float | str]:
        """What was chosen, in the words of the documentation."""
        recipe = self.recipe
        return {
            "step_size": training.step_size,
            "steps": training.steps,
            "weight_decay": training.weight_decay,
            "ramps": recipe.pieces,
            "activation": recipe.activation,
            "weighted_inputs": bool(recipe.relevance.min() < 1),
            "decorrelated": recipe.whiten,
            "target_compression": float(recipe.bend),
            "outliers": int((recipe.trust < 1).sum()),
            "initial_spread": recipe.spread,
        }


def _weights(problem: Problem, seed: int, member: int) -> Floats:
    run = Run(problem, seed, member)
    run.advance(problem.training.steps - problem.training.averaged_steps)
    return run.advance(problem.training.steps).astype(np.float32)
