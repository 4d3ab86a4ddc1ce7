"""The backward equation (T) along a coarse run, step by step."""

from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.fluctuation.adjoint.coarse_run import CoarseRun, Leg
from widelimit.fluctuation.adjoint.coarse_step import Settings
from widelimit.fluctuation.adjoint.covariance import Carried, batch_covariance, in_blocks
from widelimit.fluctuation.observables import Probe
from widelimit.problem.data import Rule
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.compilation import compiled, loop_over, precision


@compiled("neuron")
def _undo(
    neuron: AnyNeuron, settings: Settings, leg: Leg, state: Any, source: Array | None, table: Rule | None
) -> Any:
    """Carry f, ∇f and ∫rG at the `table` back through a `leg`, and give G at each step's nodes."""

    def undo(index: Array, inputs: Any, carry: Any) -> Any:
        ((x, _, weights), step), ((values, gradients, effects), responses) = inputs, carry
        features, root = neuron.at(x, step.theta), jnp.sqrt(weights)
        duration = settings.step_size * step.length
        entered = gradients if source is None else gradients + (duration + settings.step_size) / 2 * source
        frozen = features.push(entered) * root
        if source is not None:  # A fast mode keeps up with the source, where a slow one sees half of it.
            late = (duration - settings.step_size) / 2 * features.push(source) * root
            frozen += late - late @ step.averaging
        response = frozen @ step.averaging  # G times the root of each node's weight.
        if table is not None:
            # The gradients' mean over the step is such that it gives this G at the nodes.
            kernel = features.kernel(features) * jnp.outer(root, root)
            pulls = jnp.linalg.solve(kernel + 0.01 / duration * jnp.eye(len(x)), (frozen - response).T).T
            rows, mean = neuron.at(table.x, step.theta), entered - features.pull(pulls * root)
            effects += duration * rows.residual(table.target) * rows.push(mean)
        if source is not None:
            gradients += duration * source
        gradients -= features.pull(duration * root * response)
        bent = features.curve(weights * step.residual, gradients) - settings.decay * gradients
        gradients = (gradients + duration * bent) / (1 + duration * step.damping)
        values -= (duration * root * response) @ features.values()
        return (values, gradients, effects), responses.at[~index].set(response)

    steps, nodes = leg.nodes.y.shape
    responses = jnp.zeros((steps, len(state[0]), nodes))
    backwards = jax.tree.map(lambda array: array[::-1], (leg.nodes, leg.steps))
    return loop_over(undo, backwards, steps - leg.taken, steps, (state, responses))


@dataclass(frozen=True, eq=False)
class CoarseCourse:
    """A coarse `run` as a `Course`. With a `table`, it also gives the effects of its rows."""

    run: CoarseRun
    table: Rule | None = None

    block: ClassVar[int] = 16
    precision: ClassVar[float] = 5e-4

    @property
    def rows(self) -> int:
        return 0 if self.table is None else len(self.table.x)

    def _stops(self, *times: float) -> list[int]:
        return [round(time / self.run.problem.training.step_size) for time in times]

    def average(self, start: float, end: float) -> Floats:
        (first, last), thetas = self._stops(start, end), self.run.thetas
        if first == last:
            return thetas[last]
        # A step's middle is the mean of the weights before each real step, and these are the ones after.
        parts = (np.tensordot(leg.steps.length, leg.steps.theta, 1) for leg in self.run.legs[last])
        return sum(parts, thetas[last] - thetas[first]) / (last - first)

    def carry_back(
        self, probe: Probe, start: float, end: float, source: Floats | None, mix: Floats
    ) -> Carried:
        run, count, size = self.run, len(probe.values), self.block
        effects, undo = (
            np.zeros((size, self.rows), np.float32),
            partial(_undo, run.problem.model, run.settings),
        )
        states = [(*block, effects) for block in in_blocks(probe, size)]
        sources = in_blocks(source, size) or [None] * len(states)
        noise, shift, fourths = np.zeros((count, count)), np.zeros(count), np.zeros(len(mix))
        for leg in reversed(run.legs[self._stops(end)[0]]):
            with precision(np.float32):
                found = [undo(leg, *each, self.table) for each in zip(states, sources, strict=True)]
            states, parts = (
                [state for state, _ in found],
                [np.asarray(part)[: leg.taken] for _, part in found],
            )
            responses = np.concatenate(parts, axis=1, dtype=np.float64)[:, :count]
            step, shares = jax.tree.map(itemgetter(slice(leg.taken)), (leg.steps, leg.nodes.weights))
            durations = run.problem.training.step_size * step.length.astype(np.float64)
            rule = Rule(None, None, shares, step.squares - step.residual**2)
            noise += batch_covariance(rule, responses, step.residual, durations)
            shift += np.einsum("sfn,sn->f", responses, durations[:, None] * step.noise)
            factors = ratio(durations[:, None] * step.squares.astype(np.float64) ** 2, shares)
            fourths += np.einsum("sfn,sn->f", np.square((mix @ responses) ** 2), factors)
        values, gradients, effects = (np.concatenate(parts)[:count] for parts in zip(*states, strict=True))
        return Carried(Probe(values, gradients), noise, shift, effects, fourths)
