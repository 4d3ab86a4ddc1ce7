"""Real training runs, in float32. This is the package's only SGD loop."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.problem.checks import whole_number
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import DivergenceError
from widelimit.runtime.memory import require_memory

# Batches are drawn on the host, a block of steps at a time. The loop therefore compiles once for any
# table, target, seed and length, and a seed gives the same batches on every device.
_MOST_STEPS_PER_BLOCK = 1024
_NUMBERS_PER_BLOCK = 2**19
_CHECK_ROWS = 128


class _Block(NamedTuple):
    x: Floats  # (steps, batch, inputs)
    y: Floats  # (steps, batch)
    kicks: Floats | None  # (steps, parameters, neurons)


@compiled("neuron", "summing")
def _descend(
    neuron: AnyNeuron, theta: Array, block: _Block, span: Array, rates: Array, summing: bool
) -> tuple[Array, Array]:
    """Take the block's steps in `span`; return the weights and, if `summing`, their summed offsets."""
    x, y = jnp.asarray(block.x), jnp.asarray(block.y)

    def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        current, offsets = state
        features = neuron.at(x[index], current)
        move = features.gradient((y[index] - features.output()) * rates[0]) - rates[1] * current
        if block.kicks is not None:
            move += jnp.asarray(block.kicks)[index]
        return current + move, offsets + (current - theta) if summing else offsets

    last, offsets = jax.lax.fori_loop(span[0], span[1], step, (theta, jnp.zeros_like(theta)))
    return last, offsets + (last - theta)


class Run:
    """One training run that can be paused and read at any step.

    Where it is paused does not change its course. `theta` is the current weights, (parameters, neurons).
    """

    def __init__(self, problem: Problem, seed: int = 0, member: int = 0, *, bootstrap: bool = False) -> None:
        streams = np.random.SeedSequence(whole_number("seed", seed, least=0), spawn_key=(member,)).spawn(4)
        init_rng, self._row_rng, self._kick_rng, sample_rng = map(np.random.default_rng, streams)
        if bootstrap:
            if not isinstance(problem.data, Table):
                raise ValueError("bootstrap resamples a Table; a Population already gives fresh rows.")
            problem = replace(problem, data=problem.data.resampled(sample_rng))
        self.problem, self.step = problem, 0
        width, size, training = problem.network.width, problem.parameters, problem.training
        require_memory(
            width * (32 * size + 16 * training.batch_size) + 16 * training.batch_size * problem.data.dim,
            "Training one network",
            "reduce width or batch_size",
        )
        self.theta: Floats = np.ascontiguousarray(problem.init.sample(init_rng, width, size).T, np.float32)
        self._initial = self.theta
        numbers = training.batch_size * (problem.data.dim + 1) + (
            width * size if training.weight_noise else 0
        )
        self._block_steps = int(np.clip(_NUMBERS_PER_BLOCK // numbers, 1, _MOST_STEPS_PER_BLOCK))
        self._block = self._draw_block()

    def _draw_block(self) -> _Block:
        training, steps = self.problem.training, self._block_steps
        x, y = self.problem.data.draw(self._row_rng, steps * training.batch_size)
        kicks = None
        if training.weight_noise:
            kicks = training.weight_noise * self._kick_rng.standard_normal(
                (steps, *self.theta.shape), np.float32
            )
        return _Block(x.reshape(steps, training.batch_size, -1), y.reshape(steps, -1), kicks)

    def advance(self, until: int, *, average: bool = True) -> Floats:
        """Train up to step `until`. Return the mean of the weights after each of these steps, or the last."""
        training, steps = self.problem.training, until - self.step
        rates = (training.step_size * np.array([1 / training.batch_size, training.weight_decay])).astype(
            np.float32
        )
        total = np.zeros(self.theta.shape)
        with precision(np.float32):
            while self.step < until:
                first = self.step % self._block_steps
                if first == 0 and self.step > 0:
                    self._block = self._draw_block()
                taken = min(self._block_steps - first, until - self.step)
                span = np.array([first, first + taken], np.int32)
                theta, offsets = _descend(
                    self.problem.network.neuron, self.theta, self._block, span, rates, average
                )
                self.step += taken
                if not np.isfinite(theta := np.asarray(theta)).all():
                    raise self._diverged()
                total += taken * self.theta.astype(np.float64) + np.asarray(offsets)
                self.theta = theta
        return total / steps if average and steps > 0 else self.theta.astype(np.float64)

    def finish(self) -> TrainedNetwork:
        """Train to the end. Call it before the steps that `SGD.average` covers have begun."""
        training = self.problem.training
        self.advance(training.steps - training.averaged_steps, average=False)
        theta = self.advance(training.steps, average=training.averaged_steps > 1)
        self.check()
        return TrainedNetwork(theta.T, self.problem.network.neuron, self.problem.data.dim)

    def check(self) -> None:
        """Raise if the run has blown up without overflowing, as a bounded activation lets it."""
        neuron, training = self.problem.network.neuron, self.problem.training
        x = self._block.x.reshape(-1, self.problem.data.dim)[:_CHECK_ROWS]
        y = self._block.y.ravel()[:_CHECK_ROWS]
        before, after = (
            np.mean((y - outputs(neuron, theta, x)) ** 2) for theta in (self._initial, self.theta)
        )
        if after <= 1.5 * before:
            return
        # Noise, decay or bad luck can raise the loss too. It is the step only if that is unstable.
        with precision(np.float32):
            for theta in (self._initial, self.theta):
                features = neuron.at(jnp.asarray(x), jnp.asarray(theta))
                gram = np.asarray(features.kernel(features), np.float64) / len(x)
                if not np.isfinite(gram).all():
                    raise self._diverged()
                share = 1 / training.batch_size
                if training.step_size * ((1 - share) * np.linalg.norm(gram, 2) + share * np.trace(gram)) >= 2:
                    raise self._diverged()

    def _diverged(self) -> DivergenceError:
        return DivergenceError(
            f"Training diverged within {self.step} steps at step_size={self.problem.training.step_size:g}; "
            "lower step_size, or scale the inputs and targets to about unit variance."
        )


def train(problem: Problem, *, seed: int = 0, member: int = 0) -> TrainedNetwork:
    """Train one network: number `member` of the ensemble that this `seed` gives.

    Raises:
        DivergenceError: The step size is too large.
    """
    return Run(problem, seed, whole_number("member", member, least=0)).finish()
