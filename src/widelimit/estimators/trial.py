"""One way of training, tried on every fold and scored on the rows that each fold holds out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from widelimit.dynamics.network import outputs
from widelimit.dynamics.sgd import Run, train
from widelimit.estimators.encoding import Encoding
from widelimit.estimators.link import Link
from widelimit.estimators.rows import Rows, mean_and_error, spaced
from widelimit.problem.data import Table
from widelimit.problem.distributions import Normal
from widelimit.problem.neurons import Dense
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.arrays import Floats, pad
from widelimit.runtime.compilation import kernel, precision
from widelimit.runtime.errors import DivergenceError
from widelimit.runtime.executors import ordered_map

NEURON = Dense("gelu")
BATCH_SIZE = 32
FEWEST_STEPS = 32
_LARGEST_STEP = 0.5
MOST_RAMPS = 256
_MOST_ENTRIES = 24_000_000  # Ramps may widen a table only this far: training holds it at 12 bytes each.
_PROBE_ROWS = 512
_SURE = 3.0  # Standard errors.


@dataclass(frozen=True, eq=False)
class Recipe:
    """The choices that the search makes.

    Attributes:
        relevance: A weight for each input, of shape (folds, inputs). Each fold has its own, learnt without
            the rows that it holds out: a shared one would find signal in pure noise, and seem to be right.
        trust: A factor on each row's weight, below 1 for gross outliers.
        decay: The weight decay.
        pieces: How many ramps an input gets.
        local: Whether the ramps fall again; see `Ramps`.
        whiten: Whether inputs are decorrelated.
        bend: How strongly a skewed target is compressed; see `Link.fit`.
        spread: The size of the initial weights; small ones keep a network close to linear.
        pace: The step size, as a share of the largest that is safe at the start.
    """

    relevance: Floats
    trust: Floats
    decay: float
    pieces: int = 0
    local: bool = False
    whiten: bool = False
    bend: float = 0.0
    spread: float = 1.4
    pace: float = 1.0

    def encoding(self, rows: Rows, fold: int | None) -> Encoding:
        """The encoding for one fold's network, or with `None` for the networks of all rows."""
        relevance = self.relevance.mean(axis=0) if fold is None else self.relevance[fold]
        most = min(MOST_RAMPS, _MOST_ENTRIES // len(rows) - rows.x.shape[1])
        return Encoding.fit(
            rows.x, relevance, pieces=self.pieces, most_ramps=most, local=self.local, whiten=self.whiten
        )

    def targets(self, rows: Rows) -> tuple[Link, Floats]:
        return Link.fit(rows.y, rows.weights * self.trust, self.bend)

    def problem(self, rows: Rows, encoding: Encoding, width: int, fold: int | None) -> Problem:
        """Training on all rows but one fold, for no steps yet."""
        kept = slice(None) if fold is None else rows.fold != fold
        x = encoding(rows.x[kept])
        table = Table(x, self.targets(rows)[1][kept], (rows.weights * self.trust)[kept])
        norms = np.einsum("ij,ij->i", x, x, dtype=np.float64)
        # The step must be stable along the inputs' main direction, and on the batch that holds the
        # longest row. The tangent kernel at the start is about (1 + x·x')/2.
        sample = table.X[spaced(len(x), _PROBE_ROWS)]
        gram = sample @ sample.T if len(sample) < x.shape[1] else sample.T @ sample
        stiffness = 1 + np.linalg.eigvalsh(gram)[-1] / len(sample) + (norms.mean() + norms.max()) / BATCH_SIZE
        step_size = self.pace * min(_LARGEST_STEP, 2.5 / stiffness)
        used = np.arange(encoding.columns) < len(encoding.gain)
        init = Normal(np.r_[1, self.spread * used / np.sqrt(1 + norms.mean()), 0.7])
        training = SGD(step_size, 0, BATCH_SIZE, self.decay, average=0.5)
        return Problem(Network(width, NEURON, init), table, training)


@kernel("neuron")
def _input_gradients(neuron: Dense, x: Array, theta: Array) -> Array:
    """∂ŷ/∂x, from the derivative in each neuron's bias."""
    return neuron.at(x, theta).jacobian()[:, -1] @ theta[1:-1].T / theta.shape[1]


def importance(encoding: Encoding, theta: Floats, x: Floats) -> Floats:
    """How far the output moves per standard deviation of each input, to first order, on rows `x`."""
    x = x[np.random.default_rng(0).permutation(len(x))[:_PROBE_ROWS]]
    encoded, used = encoding(x), len(encoding.gain)
    with precision(np.float32):
        gradients = np.asarray(_input_gradients(NEURON, pad(encoded, _PROBE_ROWS), theta))[: len(x), :used]
    moves = np.zeros((x.shape[1], len(x)))
    np.add.at(moves, encoding.source, (gradients * (encoded - np.roll(encoded, 1, axis=0))[:, :used]).T)
    return np.sqrt(np.mean(moves**2, axis=1) / np.maximum(2 * x.var(axis=0), 1e-12))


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

    @classmethod
    def of(cls, encoding: Encoding, thetas: list[Floats], problem: Problem, steps: int) -> Self:
        assert isinstance(problem.data, Table)
        return cls(encoding, thetas, problem.data, replace(problem.training, steps=steps))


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
        self.rows, self.width = rows, width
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
        return self.history[-1].steps if self.history else FEWEST_STEPS // 2

    def all_residuals(self) -> Floats:
        """At the best checkpoint: out of fold, or from the first fold's network for rows never held out."""
        rows, best = self.rows, self.best
        predictions = np.empty(len(rows))
        predictions[rows.held] = best.predictions
        others = self.folds[0].encoding(rows.x[~rows.held])
        predictions[~rows.held] = best.link(outputs(NEURON, best.thetas[0], others))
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
            gathered[rows.fold[held] == index] = outputs(NEURON, theta, fold.held)
        y, weights = rows.y[held], (rows.weights * self.recipe.trust)[held]
        link = self._link.unbiased(gathered, y, weights)
        return Checkpoint(
            steps, thetas, link, gathered, float(np.average((y - link(gathered)) ** 2, weights=weights))
        )

    @cached_property
    def _link(self) -> Link:
        return self.recipe.targets(self.rows)[0]

    def importances(self) -> Floats:
        """Each fold's `importance`, (folds, inputs). The last weights know the most interactions."""
        pairs = zip(self.folds, self.history[-1].thetas, strict=True)
        return np.stack([importance(fold.encoding, theta, self.rows.x) for fold, theta in pairs])

    def final_link(self, checkpoint: Checkpoint) -> Link:
        """Its link, plus what the distrusted rows add to the mean, in so far as that is beyond chance."""
        held = self.rows.held
        ignored = (1 - self.recipe.trust[held]) * (self.rows.y[held] - checkpoint.predictions)
        shift, error = mean_and_error(ignored, self.rows.weights[held])
        if abs(shift) <= _SURE * error:
            return checkpoint.link
        return replace(checkpoint.link, offset=checkpoint.link.offset + shift - (_SURE * error) ** 2 / shift)

    def fold_networks(self, checkpoint: Checkpoint) -> list[Trained]:
        pairs = zip(self.folds, checkpoint.thetas, strict=True)
        return [
            Trained.of(fold.encoding, [theta], fold.run.problem, checkpoint.steps) for fold, theta in pairs
        ]

    def retrain(self, seed: int, members: int) -> tuple[Trained, Trained]:
        """New networks on all rows, which see each row as often as those of the best checkpoint did.

        Returns:
            Those, and a twin of the first fold's network from another seed.
        """
        encoding, first = self.recipe.encoding(self.rows, None), self.folds[0]
        problem = self.recipe.problem(self.rows, encoding, self.width, None)
        steps = round(self.best.steps / np.mean(self.rows.fold != 0))
        return _trained(encoding, problem, steps, seed, members), _trained(
            first.encoding, first.run.problem, self.best.steps, 1, 1
        )

    def settings(self, training: SGD) -> dict[str, float]:
        """What was chosen, in the words of the documentation."""
        recipe = self.recipe
        return {
            "step_size": training.step_size,
            "steps": training.steps,
            "weight_decay": training.weight_decay,
            "ramps": recipe.pieces,
            "local_ramps": recipe.local,
            "weighted_inputs": bool(recipe.relevance.min() < 1),
            "decorrelated": recipe.whiten,
            "target_compression": float(recipe.bend),
            "outliers": int((recipe.trust < 1).sum()),
            "initial_spread": recipe.spread,
        }


def _trained(encoding: Encoding, problem: Problem, steps: int, seed: int, members: int) -> Trained:
    """Networks of `problem`; if one diverges, all of them with half the step for twice as long."""
    planned = replace(problem, training=replace(problem.training, steps=steps))
    try:
        networks = list(ordered_map(lambda member: train(planned, seed=seed, member=member), range(members)))
    except DivergenceError:
        slower = replace(problem.training, step_size=problem.training.step_size / 2)
        return _trained(encoding, replace(problem, training=slower), 2 * steps, seed, members)
    return Trained.of(
        encoding, [network.weights.T.astype(np.float32) for network in networks], problem, steps
    )
