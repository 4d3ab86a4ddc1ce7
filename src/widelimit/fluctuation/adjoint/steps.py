"""The backward equation along real training runs, one discrete step at a time.

It is the exact derivative of a run's result in the mass of each neuron, which gives f(0, θⱼ), and in the
weight of each row of each batch, which gives rG. Their squares make up (4.1), so one run estimates the whole
variance from as many terms as it has neurons and rows.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.step import Batch, Trainer
from widelimit.fluctuation.observables import Observables
from widelimit.problem.data import Rule
from widelimit.problem.losses import Squared
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.recipes import SGD, Schedule
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, bucket, chunks, pad
from widelimit.runtime.compilation import compiled, loop_over, precision
from widelimit.runtime.memory import require_memory

_FUNCTIONS_PER_CALL = 16
_STEPS_PER_CALL, _NUMBERS_PER_CALL = (16, 128), 2**21
_NUMBERS_KEPT = 2**24  # A longer run keeps the start of each block, and takes its steps twice.
_FEW_ACTIVATIONS = 1024  # Up to here a step is mostly overhead, which more runs can share.
_FEWEST_OWN_ROWS = 4


class _Carried(NamedTuple):
    """A block of test functions on their way back. On the host, a leading axis is for the runs."""

    values: Any  # f: (functions, neurons)
    gradients: Any  # ∇f: (functions, parameters, neurons)
    squares: Any  # |∇f|² summed over steps and neurons, which injected noise multiplies: (functions,)
    row_effects: Any  # rG summed over steps, at the rows of a table: (functions, rows), or None


class Terms(NamedTuple):
    """What each run of a group gives. Axes are (runs, functions), where functions are times × queries.

    With `joint`, the variances gain a second axis of functions, and are covariances.
    """

    readings: Floats
    neurons: Floats  # The variance from the neurons being a sample: their start and their injected noise.
    batches: Floats
    interactions: Floats  # The part of `batches` that differs between runs at the same row and step.
    injected: Floats  # The part of `neurons` that is injected noise, to first order in it.
    # Each step's part of `batches`, squared and summed, which tells how many steps matter.
    step_squares: Floats
    row_effects: Floats | None
    weights: Floats  # At the last reading: (runs, parameters, neurons).


def _moved(neuron: AnyNeuron, schedule: Schedule, batch: Batch, theta: Array) -> Array:
    trainer = Trainer(lambda theta, x: neuron.at(x, theta).forward(), Squared(), SGD.optimiser(schedule))
    return trainer.step(trainer.start(theta), batch).weights


@compiled("neuron")
def _record(
    neuron: AnyNeuron, schedule: Schedule, shares: Array, count: Array, theta: Array, block: Any
) -> Any:
    """The weights after `count` steps; and before each, from the end of an array backwards."""

    def run(theta: Array, block: Batch) -> Any:
        def step(index: Array, batch: Batch, carry: Any) -> Any:
            theta, thetas = carry
            moved = _moved(neuron, schedule, batch._replace(shares=shares), theta)
            return moved, thetas.at[~index].set(theta)

        return loop_over(step, block, 0, count, (theta, jnp.zeros((len(block.y), *theta.shape))))

    return jax.vmap(run)(theta, block)


@compiled("neuron")
def _observe(neuron: AnyNeuron, queries: Array, thetas: Array) -> Any:
    def one(query: Array, theta: Array) -> tuple[Array, Array]:
        features = neuron.at(query[None], theta)
        return features.values()[0], features.jacobian()[0]

    return jax.vmap(jax.vmap(one), (None, 0))(queries, thetas)


@compiled("neuron")
def _carry_back(
    neuron: AnyNeuron,
    schedule: Schedule,
    shares: Array,
    count: Array,
    entering: Array,
    table: Rule | None,
    runs: Any,
) -> Any:
    """Undo `count` steps. `entering` (steps, functions) is the share of `source` that is read after each."""

    def run(block: Batch, thetas: Array, source: Array, carried: _Carried) -> Any:
        def step(done: Array, inputs: Any, carry: Any) -> Any:
            (batch, theta, share), (carried, effects) = inputs, carry
            gradients = carried.gradients + share[:, None, None] * source

            # A step follows a gradient, so its Jacobian is symmetric. G is how far the output rises.
            features = neuron.at(batch.x, theta)
            residual, rises = features.residual(batch.y), features.push(gradients)
            force = features.curve(shares * residual, gradients) - features.pull(shares * rises)
            earlier = gradients + schedule.rate * (force - schedule.decay * gradients)
            values = carried.values - (rises * (schedule.rate * shares)) @ features.values()
            squares = carried.squares if batch.kick is None else carried.squares + (gradients**2).sum((1, 2))
            rows = carried.row_effects
            if table is not None:
                on_table = neuron.at(table.x, theta)
                rows += on_table.residual(table.target) * on_table.push(gradients)
            return _Carried(values, earlier, squares, rows), effects.at[done].set(residual * rises)

        effects = jnp.zeros((*entering.shape, len(shares)))
        block, reads = jax.tree.map(lambda array: array[::-1], (block, entering))
        return loop_over(step, (block, thetas, reads), len(reads) - count, len(reads), (carried, effects))

    return jax.vmap(run)(*runs)


def group_size(problem: Problem) -> int:
    """How many runs make a group, and go through a program together."""
    return 4 if problem.network.width * problem.training.batch_size <= _FEW_ACTIVATIONS else 2


def own_rows(problem: Problem) -> int:
    """How many rows each step reads in one run alone: its batch, and weightless ones if that is tiny."""
    return max(problem.training.batch_size, _FEWEST_OWN_ROWS)


def shared_rows(problem: Problem) -> int:
    """How many weightless rows each step reads in all the runs of a group."""
    return max(2, problem.training.batch_size // 8)


def block_size(functions: int) -> int:
    """How many test functions go through a program together."""
    return bucket(math.ceil(functions / math.ceil(functions / _FUNCTIONS_PER_CALL)), smallest=1)


class _Group:
    """Real runs that can be replayed backwards, a block of steps at a time."""

    def __init__(self, problem: Problem, seed: int, number: int, steps: int) -> None:
        training, self.lanes = problem.training, group_size(problem)
        self.problem, self._key = problem, [seed, number]
        # Each batch ends in a few weightless rows that all the runs share.
        self.own, self.shared = own_rows(problem), shared_rows(problem)
        self.shares = pad(
            np.full(training.batch_size, 1 / training.batch_size, np.float32), self.own + self.shared
        )
        self.schedule = Schedule(*np.array(problem.schedule, np.float32))
        self._shape = (problem.parameters, problem.network.width)
        numbers = self.lanes * (math.prod(self._shape) + len(self.shares) * problem.data.dim)
        self._length = int(
            np.clip(_NUMBERS_PER_CALL // numbers, 1, _STEPS_PER_CALL[steps > 2 * _STEPS_PER_CALL[0]])
        )
        self.spans = list(chunks(steps, self._length))
        self._keeps = numbers * steps <= _NUMBERS_KEPT
        require_memory(4 * numbers * (len(self.spans) + 4 * self._length), "The adjoint", "use method='runs'")
        start = problem.init.sample(self._rng(0), self.lanes * self._shape[1], self._shape[0])
        self._starts = [np.ascontiguousarray(start.reshape(self.lanes, -1, self._shape[0]).mT, np.float32)]
        self._kept: dict[int, tuple[Batch, Array]] = {}

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([*self._key, stream])

    def block(self, index: int) -> tuple[Batch, Array]:
        """The batches of one of the `spans`, and the weights before each. Ask first in order."""
        if index in self._kept:
            return self._kept[index]
        rng, noise = self._rng(index + 1), self.problem.training.weight_noise
        shape = (self.spans[index].stop - self.spans[index].start, self.lanes, len(self.shares))
        x, y = self.problem.data.draw(rng, math.prod(shape))
        kicks = noise * rng.standard_normal((*shape[:2], *self._shape), np.float32) if noise else None
        block = Batch(x.reshape(*shape, -1), y.reshape(shape), None, kicks)
        for array in block[:2]:
            array[:, 1:, -self.shared :] = array[:, :1, -self.shared :]
        block = jax.tree.map(lambda array: jax.device_put(pad(array, self._length).swapaxes(0, 1)), block)
        neuron = self.problem.network.neuron
        last, thetas = _record(neuron, self.schedule, self.shares, shape[0], self._starts[index], block)
        self._starts[index + 1 : index + 2] = [np.asarray(last)]
        if self._keeps:
            self._kept[index] = block, thetas
        return block, thetas

    def train(self, windows: Floats) -> Floats:
        """The weights averaged over each window of steps: (runs, windows, parameters, neurons)."""
        totals = np.zeros((self.lanes, len(windows), *self._shape))
        for index, span in enumerate(self.spans):
            thetas = np.asarray(self.block(index)[1])[:, ::-1][:, : span.stop - span.start]
            for which, (first, last) in enumerate(windows - span.start):
                if last >= 0 and first < thetas.shape[1]:
                    totals[:, which] += thetas[:, max(first, 0) : last + 1].sum(axis=1, dtype=np.float64)
        totals[:, windows[:, 1] == windows.max()] += self._starts[-1][:, None]
        return (totals / (np.diff(windows) + 1)[..., None]).astype(np.float32)

    def backwards(self) -> Iterator[tuple[Floats, Batch, Array]]:
        """For each block from the last: the steps that it reaches, padded with −1, and `block`."""
        for index, span in reversed(list(enumerate(self.spans))):
            yield pad(np.arange(span.start, span.stop) + 2, self._length) - 1, *self.block(index)


def _squares(factor: Floats, joint: bool) -> Floats:
    return factor @ factor.mT if joint else np.einsum("rfk,rfk->rf", factor, factor)


def differentiate(
    problem: Problem,
    observables: Observables,
    seed: int,
    number: int,
    *,
    joint: bool = False,
    table: Rule | None = None,
) -> Terms:
    """Train group `number` of this `seed`, and solve the backward equation along its runs."""
    training, width = problem.training, problem.network.width
    windows = observables.windows(problem)
    times, queries = np.divmod(np.arange(len(windows) * len(observables.queries)), len(observables.queries))
    size = block_size(len(times))
    blocks = [pad(np.arange(part.start, part.stop), size, repeat=True) for part in chunks(len(times), size)]
    # The caller judges an explosion.
    with precision(np.float32), np.errstate(over="ignore", invalid="ignore"):
        group = _Group(problem, seed, number, int(windows.max()))
        require_memory(
            12 * group.lanes * len(times) * width * problem.parameters, "The adjoint", "use fewer queries"
        )
        read, inputs = group.train(windows), observables.queries.astype(np.float32)
        ends = [
            _observe(observables.neuron, inputs[queries[block]], read[:, times[block]]) for block in blocks
        ]
        rows = None if table is None else np.zeros((group.lanes, size, len(table.x)), np.float32)
        nothing = np.zeros(ends[0][1].shape, np.float32)
        states = [_Carried(values, nothing, nothing[:, :, 0, 0], rows) for values, _ in ends]

        def joined(parts: Any, axis: int = 1) -> Floats:
            whole = np.concatenate([np.asarray(part) for part in parts], axis, dtype=np.float64)
            return whole.take(range(len(times)), axis)

        batches = _squares(np.zeros((group.lanes, len(times), 0)), joint)
        interactions, step_squares = np.zeros((2, group.lanes, len(times)))
        for steps, batch, thetas in group.backwards():
            count, effects = int((steps > 0).sum()), []
            for index, block in enumerate(blocks):
                first, last = windows[times[block]].T
                if last.max() < steps[0]:
                    effects.append(np.zeros((group.lanes, count, size, len(group.shares))))
                    continue
                entering = ((first <= steps[:, None]) & (steps[:, None] <= last)) / (last - first + 1)
                states[index], effect = _carry_back(
                    problem.network.neuron,
                    group.schedule,
                    group.shares,
                    count,
                    entering.astype(np.float32),
                    table,
                    (batch, thetas, ends[index][1], states[index]),
                )
                effects.append(np.asarray(effect)[:, -count:])
            # The runs' scatter is the error, so their variances must not rest on the rows that they share.
            own, shared = np.split(joined(effects, axis=2).swapaxes(1, 2), [group.own], axis=3)
            centred = own - own.mean(axis=3, keepdims=True)
            batches += _squares(centred.reshape(group.lanes, len(times), -1), joint)
            interactions += (shared - shared.mean(axis=0)).var(axis=3, ddof=1).sum(axis=2)
            # Two estimates from separate rows, since the square of one would add its noise.
            step_squares += (own.var(axis=3, ddof=1) * shared.var(axis=3, ddof=1)).sum(axis=2)

        values = joined(state.values for state in states)
        return Terms(
            joined(values for values, _ in ends).mean(axis=2),
            _squares(values - values.mean(axis=2, keepdims=True), joint) / (width * max(width - 1, 1)),
            batches * training.step_size**2 / (training.batch_size * (group.own - 1)),
            interactions * training.step_size**2 / training.batch_size * group.lanes / (group.lanes - 1),
            joined(state.squares for state in states) * (training.weight_noise / width) ** 2,
            step_squares * (training.step_size**2 / training.batch_size) ** 2,
            None if table is None else training.step_size * joined(state.row_effects for state in states),
            read[:, windows[:, 1].argmax()].copy(),
        )
