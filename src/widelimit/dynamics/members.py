"""Real training runs in float32, batched where that is faster, and spread over cores or a cluster."""

from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, TypeVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef

from widelimit.dynamics.batches import Stream, independent_rows, shuffled_rows
from widelimit.dynamics.divergence import diverged, require_stable
from widelimit.dynamics.network import Trained, member_outputs, trained
from widelimit.dynamics.step import Batch, Trainer, TrainingState
from widelimit.problem.data import Table
from widelimit.problem.losses import Loss
from widelimit.problem.networks import MLP, Model
from widelimit.problem.recipes import EpochRecipe, Recipe, Schedule
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.arrays import Floats, aligned_empty, chunks, pad
from widelimit.runtime.checks import checked_seed, whole_number
from widelimit.runtime.compilation import as_dtype, compiled, over_members, precision
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory

Reading = TypeVar("Reading")

# Rows are drawn a block of steps at a time. Seeded results on a population depend on the block's size.
_MOST_STEPS_PER_BLOCK, _NUMBERS_PER_BLOCK = 1024, 2**19
# Members that train as one batch, under `vmap`, are its lanes.
# On a CPU, batching pays while a step's fixed cost rivals its arithmetic, and all members stay in cache.
# An MLP's step has several times the fixed cost. Each entry is (lanes, most activations, most weights).
_CPU_LANES, _CPU_MLP_LANES = (16, 2048, 4096), (4, 8192, 16384)
_GPU_LANES, _GPU_NUMBERS = 256, 2**26
# A job should outlast the milliseconds that it takes to hand out: about 0.1 s, in activations computed.
_WORK_PER_JOB, _FEWEST_JOBS = 2e8, 32
# In the same unit: a member's set-up in Python, a step's fixed cost, and drawing one input of one row.
_SET_UP_WORK, _STEP_WORK, _INPUT_WORK = 1e5, 5e2, 16


def batch_rows(problem: Problem) -> int:
    """The rows in a full batch."""
    size = problem.recipe.batch_size
    epochs = isinstance(problem.training, EpochRecipe) and isinstance(problem.data, Table)
    return min(size, len(problem.data.epoch)) if epochs else size  # type: ignore[union-attr]


def step_sizes(problem: Problem) -> tuple[int, int]:
    """The activations that one step of one member computes, and the weights that it moves."""
    network = problem.network
    if isinstance(network, MLP):
        weights = sum((rows + 1) * columns for rows, columns in network.shapes(problem.data.dim))
        return batch_rows(problem) * sum(network.hidden), weights
    return batch_rows(problem) * network.width, problem.parameters * network.width


def lanes_for(problem: Problem) -> int:
    """How many members train as one batch. It follows from the problem alone, and so does their rounding."""
    activations, weights = step_sizes(problem)
    if jax.default_backend() != "cpu":
        return int(np.clip(_GPU_NUMBERS // (activations + weights + _NUMBERS_PER_BLOCK), 1, _GPU_LANES))
    lanes, most_activations, most_weights = _CPU_MLP_LANES if isinstance(problem.network, MLP) else _CPU_LANES
    return lanes if activations <= most_activations and weights <= most_weights else 1


@compiled("model", "loss", "recipe", "summing")
def _descend(
    model: Model,
    loss: Loss,
    recipe: type[Recipe],
    summing: bool,
    schedule: Schedule,
    span: Array,
    state: TrainingState,
    block: Batch,
) -> tuple[TrainingState, Any]:
    trainer = Trainer(model.forward, loss, recipe.optimiser(schedule))

    def member(state: TrainingState, block: Batch) -> tuple[TrainingState, Any]:
        def batch_at(index: Array) -> Batch:
            batch = jax.tree.map(lambda array: array[index], block)
            return batch._replace(shares=1 / len(batch.x)) if batch.shares is None else batch

        return trainer.descend(state, batch_at, span[0], span[1], summing=summing)

    return over_members(member, state, block, axes=(0, 1))


class Members:
    """A few members of the ensemble that `seed` gives. They can be paused and read at any step.

    Where they are paused does not change their course. Weights are a tree of arrays with a leading axis for
    the members: (members, parameters, neurons) for a `Network`, and layers for an `MLP`.

    Args:
        problem: What to train.
        seed: Fixes the ensemble.
        members: Their numbers in it; at most `lanes` of them.
        bootstrap: Train each on its own resample of the table.
        order: Any but 0 keeps the initial weights and the table, and draws other batches and noise.
        lanes: The size of the batch, which is padded. By default `lanes_for(problem)`.
    """

    def __init__(
        self,
        problem: Problem,
        seed: int,
        members: Sequence[int],
        *,
        bootstrap: bool = False,
        order: int = 0,
        lanes: int | None = None,
    ) -> None:
        self.problem = problem = problem.pinned()
        self.step, self.numbers, self._seed = 0, members, checked_seed(seed)
        self._lanes, self._order = lanes or lanes_for(problem), order
        self.data = [problem.data] * len(members)
        if bootstrap:
            if not isinstance(problem.data, Table):
                raise ValueError("bootstrap resamples a Table; a Population already gives fresh rows.")
            self.data = [problem.data.resampled(rng) for rng in Stream.BOOTSTRAP.of(seed, members)]
        activations, weights = step_sizes(problem)
        inputs = batch_rows(problem) * (problem.data.dim + 1)
        require_memory(
            self._lanes * (32 * weights + 16 * activations + 16 * inputs),
            "Training one network",
            "reduce width or batch_size",
        )
        numbers = inputs + (weights if problem.recipe.weight_noise else 0)
        self._block_steps = min(max(_NUMBERS_PER_BLOCK // numbers, 1), _MOST_STEPS_PER_BLOCK)
        self._schedule = Schedule(*np.array(problem.schedule, np.float32))
        self.initial = self._initial_weights(Stream.INITIAL_WEIGHTS.of(seed, members))
        self.restart(self.initial)
        self._drawn = 0

    def _initial_weights(self, rngs: Sequence[np.random.Generator]) -> Any:
        problem = self.problem
        if isinstance(problem.network, MLP):
            each = [problem.network.initial(rng, problem.data.dim) for rng in rngs]
            return jax.tree.map(lambda *arrays: np.array(arrays, np.float32), *each)
        neurons = problem.init.sample_each(rngs, problem.network.width, problem.parameters)
        return np.ascontiguousarray(neurons.mT, np.float32)

    def restart(self, weights: Any) -> None:
        """Go on from these weights, with a fresh optimiser and the members' own batches."""
        leaves, structure = jax.tree.flatten(weights)
        shapes = (jax.ShapeDtypeStruct(leaf.shape[1:], np.float32) for leaf in leaves)
        like = _optimiser_shapes(self.problem.recipe.optimiser, structure, *shapes)
        # Every recipe's state starts at zero, and making it on the host compiles nothing.
        optimiser = jax.tree.map(lambda leaf: np.zeros((self._lanes, *leaf.shape), leaf.dtype), like)
        self.weights = as_dtype(weights, np.float32)  # Those after `step` steps.
        self._state = TrainingState(self._padded(self.weights), optimiser)

    def _padded(self, tree: Any) -> Any:
        full = len(self.numbers) == self._lanes
        return tree if full else jax.tree.map(lambda array: pad(array, self._lanes, repeat=True), tree)

    def _real(self, tree: Any) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[: len(self.numbers)], tree)

    def _blocks(self, steps: int) -> Iterator[Batch]:
        """The batches of a whole block at a time, of which only the first `steps` are drawn."""
        recipe, size = self.problem.recipe, batch_rows(self.problem)
        rngs, data = Stream.ROWS.of(self._seed, self.numbers, self._order), self.data
        if isinstance(recipe, EpochRecipe):
            source: Iterator[tuple[Floats, Floats, Floats | None]] = shuffled_rows(data, rngs, steps, size)  # type: ignore[arg-type]
        else:
            source = independent_rows(data, rngs, steps, size, self._block_steps)
        kick_rngs = Stream.KICKS.of(self._seed, self.numbers, self._order) if recipe.weight_noise else []

        def kicks(array: Floats) -> Floats:
            shape = (steps, *array.shape[1:])
            return recipe.weight_noise * np.array([g.standard_normal(shape, np.float32) for g in kick_rngs])

        def filled(array: Floats) -> Floats:
            # Steps come first, so that a short run fills only the start and the rest is never paged in.
            block = aligned_empty((self._block_steps, self._lanes, *array.shape[2:]))
            lanes = block[:steps].swapaxes(0, 1)
            lanes[: len(array)], lanes[len(array) :] = array, array[-1]
            return block

        for x, y, shares in source:
            yield jax.tree.map(
                filled, Batch(x, y, shares, jax.tree.map(kicks, self.initial) if kick_rngs else None)
            )

    def _block_for(self, until: int) -> Batch:
        """The block that holds the next step, drawn at least as far as step `until` or its own end."""
        if self._drawn < min(until, self._block_steps):
            # A short run needs only the start of its first block. Whoever goes on gets it again, whole.
            steps = self.problem.schedule.steps
            self._drawn = steps if until <= steps < self._block_steps else self._block_steps
            self._source = self._blocks(self._drawn)
            self._block = next(self._source)
        elif self.step % self._block_steps == 0 and self.step > 0:
            self._block = next(self._source)
        return self._block

    def advance(self, until: int, *, average: bool = False) -> Any:
        """Train up to step `until`, which may lie past the end, and return the weights.

        With `average`, return their mean after each of these steps, in float64.
        """
        problem, steps = self.problem, until - self.step
        total = jax.tree.map(lambda array: np.zeros(array.shape), self.initial) if average else None
        with precision(np.float32):
            while self.step < until:
                block, before = self._block_for(until), self.weights
                first = self.step % self._block_steps
                taken = min(self._block_steps - first, until - self.step)
                self._state, offsets = _descend(
                    problem.model,
                    problem.criterion,
                    type(problem.recipe),
                    average,
                    self._schedule,
                    np.array([first, first + taken], np.int32),
                    self._state,
                    block,
                )
                self.step, self.weights = self.step + taken, self._real(self._state.weights)
                if not all(np.isfinite(array).all() for array in jax.tree.leaves(self.weights)):
                    raise diverged(problem, self.step)
                if average:
                    total = jax.tree.map(partial(_add_block, taken), total, before, self._real(offsets))
        return jax.tree.map(lambda array: array / steps, total) if average and steps > 0 else self.weights

    def finish(self) -> Any:
        """Train to the end, and return the weights that the recipe returns.

        Call it before the steps that `SGD.average` covers have begun.
        """
        steps, averaged = self.problem.schedule.steps, self.problem.recipe.averaged_steps
        if averaged > 1:
            self.advance(steps - averaged)
        weights = self.advance(steps, average=averaged > 1)
        self.check()
        return weights

    def check(self) -> None:
        """Raise `DivergenceError` if a run has blown up without overflowing."""
        require_stable(self.problem, self._padded(self.initial), self._padded(self.weights), self.step)

    def predict(self, x: Floats, weights: Any = None) -> Floats:
        """Outputs in float64, of shape (members, queries[, outputs]), with logits centred over the classes.

        They are those of `weights`, or else of the current ones.
        """
        double = as_dtype(self.weights if weights is None else weights, np.float64)
        values = member_outputs(self.problem.model, self._padded(double), x)[: len(self.numbers)]
        return self.problem.criterion.centred(values, axis=2)

    def networks(self, weights: Any = None) -> list[Trained]:
        """Each member's `weights`, or else its current ones, as a network."""
        weights = self.weights if weights is None else weights
        each = (jax.tree.map(itemgetter(lane), weights) for lane in range(len(self.numbers)))
        data = self.problem.data
        return [trained(self.problem.model, one, data.dim, data.columns) for one in each]


def _add_block(steps: int, total: Floats, first: Floats, offsets: Floats) -> Floats:
    return total + steps * first.astype(np.float64) + offsets


@lru_cache(maxsize=64)
def _optimiser_shapes(optimiser: Callable, structure: PyTreeDef, *leaves: jax.ShapeDtypeStruct) -> object:
    with precision(np.float32):
        return jax.eval_shape(optimiser(Schedule(1.0, 0.0, 1, 1.0)).init, structure.unflatten(leaves))


def _read_job(
    read: Callable[[Members], Reading], start: Callable[..., Members], lanes: int, members: Sequence[int]
) -> list[Reading]:
    return [read(start(members[part], lanes=lanes)) for part in chunks(len(members), lanes)]


def map_members(
    read: Callable[[Members], Reading],
    problem: Problem,
    seed: int,
    members: Sequence[int],
    *,
    bootstrap: bool = False,
    order: int = 0,
    executor: Executor | None = None,
    size: int = 1,
) -> Generator[Reading, None, None]:
    """Yield `read(group)` for consecutive groups of untrained `members`, from all cores or an `executor`.

    This is the one place that chooses between batching, threads and a cluster. `size` is how many numbers
    `read` returns for each member, which bounds the results that wait in memory.
    """
    problem = problem.pinned()
    lanes, drawing = lanes_for(problem), _INPUT_WORK * batch_rows(problem) * problem.data.dim
    work = _SET_UP_WORK + problem.schedule.steps * (_STEP_WORK + drawing + sum(step_sizes(problem)))
    work += size * problem.network.width
    per_job = min(_WORK_PER_JOB / work, len(members) / _FEWEST_JOBS, _NUMBERS_PER_BLOCK / size)
    jobs = (members[part] for part in chunks(len(members), lanes * max(1, int(per_job / lanes))))
    start = partial(Members, problem, seed, bootstrap=bootstrap, order=order)
    job = partial(_read_job, read, start, lanes)
    with closing(ordered_map(job, jobs, executor, python_share=_SET_UP_WORK / work)) as results:
        for readings in results:
            yield from readings


def train(problem: Problem, *, seed: int = 0, member: int = 0) -> Any:
    """Train one network.

    Args:
        problem: The network, its data and its training.
        seed: Fixes an ensemble.
        member: Which of its members to train.

    Returns:
        A `TrainedNetwork` for a `Network`, and a `TrainedMLP` for an `MLP`.

    Raises:
        DivergenceError: The step size is too large.
    """
    run = Members(checked_problem(problem), seed, [whole_number("member", member, least=0)], lanes=1)
    return run.networks(run.finish())[0]
