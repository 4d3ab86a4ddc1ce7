"""The one recipe that trains every network of the estimators: Adam, with a learnt scale for each input."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax

from widelimit.dynamics.step import Batch, Trainer, TrainingState
from widelimit.estimators.networks.layers import ACTIVATIONS
from widelimit.estimators.selection.design import Design, Weights
from widelimit.estimators.selection.recipe import QuasiLikelihood, Recipe, Targets
from widelimit.estimators.uncertainty.rows import effective_count
from widelimit.problem.losses import CrossEntropy
from widelimit.problem.neurons import with_pullback
from widelimit.runtime.arrays import Floats, Indices, aligned_empty, chunks
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import DivergenceError
from widelimit.runtime.executors import ordered_map

# Fitted constants; `benchmarks/peers.py --random 40 --tuning` scores a change to them.
# They are in mean-field units, so they hold at any width.
_STEP_SIZE, _USUAL_STEPS, _STEP_EXPONENT, _WARM_UP = 0.18, 384, 0.4, 0.05
_RATES = Weights(hidden=1.0, biases=1.0, amplitudes=2.0, intercept=0.1, scales=0.15)
_MOMENTUM, _MEMORY, _POOLED = 0.9, 0.95, 0.6
_INITIAL_BIAS, _INITIAL_AMPLITUDE = 1.4, 0.5

# A program takes this many steps on batches that NumPy has gathered, so no number of rows compiles it anew.
STEPS_AT_ONCE, _MOST_COLUMNS_AT_ONCE = 192, 256
_STEPS_OF_A_LEG = 24 * STEPS_AT_ONCE  # Between legs the progress bar moves, and Ctrl-C is heard.
In = TypeVar("In")
Out = TypeVar("Out")


class Job(NamedTuple):
    """One network to train: its rows, every row's target, and the seeds of its weights and batches."""

    rows: Indices
    y: Floats
    init: tuple[int, ...]
    order: tuple[int, ...]


def step_size(steps: Any) -> Any:
    """The highest rate of a run. A longer one has time for smaller steps, which leave more neurons alive."""
    return _STEP_SIZE * (_USUAL_STEPS / steps) ** _STEP_EXPONENT


def _optimiser(decay: Any, steps: Any) -> optax.GradientTransformation:
    """Adam on the loss plus decay·|weights|²/2, at a rate that warms up and then falls linearly to zero.

    The penalty drives the scales to the groups that help, where they allow smaller weights.
    """

    def update(gradient: Any, state: Any, weights: Any) -> tuple[Any, Any]:
        count, width = state.count + 1, len(weights.biases)
        done = (count - 0.5) / steps
        rate = step_size(steps) * jnp.minimum(done / _WARM_UP, 1) * (1 - done)
        penalties = Weights(1 / width, 0, 1 / width, 0, 0)
        pulled = jax.tree.map(lambda g, w, penalty: g + decay * penalty * w, gradient, weights, penalties)
        first = optax.tree.update_moment(pulled, state.mu, _MOMENTUM, 1)
        second = optax.tree.update_moment(pulled, state.nu, _MEMORY, 2)
        rate *= jnp.sqrt(1 - _MEMORY**count) / (1 - _MOMENTUM**count)

        def move(first: Any, second: Any, own_rate: float) -> Any:
            # Plain Adam gives a rare level or a fine ramp as large a step as a main input, and so overfits.
            pooled = (1 - _POOLED) * second + _POOLED * second.mean() if second.ndim == 2 else second
            return -rate * own_rate * first * jax.lax.rsqrt(pooled + 1e-20)

        return jax.tree.map(move, first, second, _RATES), optax.ScaleByAdamState(count, first, second)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


@compiled("activation")
def _descend(
    activation: str, state: TrainingState, x: Any, y: Any, groups: Any, settings: Any
) -> TrainingState:
    def outputs(weights: Weights, x: Any) -> Any:
        # With neurons first, no large product has a transposed left factor, which XLA runs four times slower.
        z = (weights.hidden * weights.column_scales(groups)) @ x.T + weights.biases[:, None]
        return (weights.amplitudes @ ACTIVATIONS[activation](z)).T / len(z) + weights.intercept

    decay, steps, *shape = settings
    loss = CrossEntropy() if len(state.weights.intercept) > 1 else QuasiLikelihood(*shape)
    trainer = Trainer(lambda at, x: with_pullback(partial(outputs, x=x), at), loss, _optimiser(decay, steps))
    return jax.lax.scan(
        lambda now, rows: (trainer.step(now, Batch(*rows, 1 / x.shape[1])), None), state, (x, y)
    )[0]


@dataclass(frozen=True, eq=False)
class Task:
    """All that the networks of one recipe share."""

    design: Design
    targets: Targets
    recipe: Recipe
    width: int

    def decay(self, rows: Indices) -> float:
        """The weight decay of a network on these rows."""
        return self.recipe.penalty / effective_count(self.targets.weights[rows])

    def start(self, job: Job) -> TrainingState:
        """Random weights, with an intercept that gives the classes' shares."""
        targets, columns = self.targets, len(self.design.groups)
        normal = partial(np.random.default_rng([*job.init, 0]).standard_normal, dtype=np.float32)
        intercept = np.zeros(1)
        if targets.classes:
            counts = np.bincount(job.y[job.rows], targets.weights[job.rows], targets.classes)
            intercept = np.log(counts / counts.mean() + 0.5 * targets.classes / len(job.rows))
        weights = Weights(
            normal((self.width, columns)) * (self.recipe.spread / (1 + self.design.variance) ** 0.5),
            normal(self.width) * _INITIAL_BIAS,
            normal((len(intercept), self.width)) * _INITIAL_AMPLITUDE,
            intercept.astype(np.float32),
            np.ones(columns, np.float32),
        )
        zeros = Weights(*map(np.zeros_like, weights))
        return TrainingState(weights, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros))  # type: ignore[arg-type]

    def _batches(self, job: Job, leg: slice) -> Indices:
        """Shuffled epochs, in which each row comes as nearly in proportion to its weight as can be."""
        rng = np.random.default_rng([*job.order, 1, leg.start])
        draws = (leg.stop - leg.start) * self.recipe.batch
        ends, count = np.cumsum(self.targets.weights[job.rows]), len(job.rows)
        points = (np.arange(count) + rng.random((-(-draws // count), 1))) * (ends[-1] / count)
        even = not np.ptp(self.targets.weights)  # Then there is no need to search.
        picks = np.tile(np.arange(count), (len(points), 1)) if even else np.searchsorted(ends[:-1], points)
        epochs = rng.permuted(picks, axis=1)
        return job.rows[epochs.ravel()[:draws]].reshape(-1, self.recipe.batch)

    def run(self, legs: Sequence[slice], work: tuple[Job, TrainingState]) -> TrainingState:
        """The job's state after these steps."""
        (job, state), link = work, self.targets.link
        shape = link.rate, link.top, self.recipe.limit / (link.factor or 1)
        settings = np.array([self.decay(job.rows), self.recipe.steps, *shape], np.float32)
        groups = self.design.groups.astype(np.int32)
        at_once = STEPS_AT_ONCE // (1 if len(groups) <= _MOST_COLUMNS_AT_ONCE else 6)  # To bound memory.
        x = aligned_empty((at_once, self.recipe.batch, len(groups)))
        with precision(np.float32):
            for leg in legs:
                for rows in self._batches(job, leg).reshape(-1, *x.shape[:2]):
                    self.design.matrix.take(rows, axis=0, out=x, mode="clip")  # "raise" would copy.
                    y = job.y[rows]
                    state = jax.block_until_ready(
                        _descend(self.recipe.activation, state, x, y, groups, settings)
                    )
        return jax.tree.map(np.asarray, state)


@dataclass
class Workers:
    """Runs jobs side by side, and keeps the progress bar in step with the time that they take.

    Attributes:
        advance: Moves the bar by a number of ticks.
        ticks: Those that are left.
        planned: The training steps that are thought to remain.
    """

    advance: Callable[[int], None]
    executor: Executor | None = None
    n_jobs: int | None = None
    ticks: float = 0.0
    planned: float = 0.0

    def map(
        self, work: Callable[[In], Out], jobs: Sequence[In], steps: float, python: float = 0
    ) -> list[Out]:
        """The results of jobs as long as `steps` of training, of which a share goes to `python`."""
        results = []
        for result in ordered_map(work, jobs, self.executor, n_jobs=self.n_jobs, python_share=python):
            results.append(result)
            self.spend(steps / max(self.planned, 2 * steps, 1))
            self.planned -= steps
        return results

    def spend(self, part: float) -> None:
        """Report that this part of the remaining work is done."""
        before, self.ticks = self.ticks, self.ticks * (1 - part)
        self.advance(round(before) - round(self.ticks))

    def train(self, task: Task, jobs: Sequence[Job]) -> list[Weights]:
        """One network for each job. They are the same on any executor."""
        states, legs = [task.start(job) for job in jobs], list(chunks(task.recipe.steps, _STEPS_OF_A_LEG))
        # Python's part of a step takes as long as this many multiplications.
        python_share = 1 / (1 + task.width * len(task.design.groups) * task.recipe.batch / 70_000)
        # A job on a cluster carries the table with it, so there it goes the whole way at once.
        for part in [legs] if self.executor else [[leg] for leg in legs]:
            work = list(zip(jobs, states, strict=True))
            states = self.map(partial(task.run, part), work, part[-1].stop - part[0].start, python_share)
        if not all(np.isfinite(array).all() for state in states for array in state.weights):
            # Adam's steps are bounded, and so are the columns and targets; a smaller step would not help.
            raise DivergenceError(
                "Training gave weights that are not finite; look for extreme values in X and y."
            )
        return [state.weights for state in states]
