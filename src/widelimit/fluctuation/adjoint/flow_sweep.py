"""The backward equation (T) along the particles of the mean-field flow, for many test functions."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.flow import Forces, Path
from widelimit.fluctuation.adjoint.covariance import Carried, batch_covariance, in_blocks
from widelimit.fluctuation.observables import Probe
from widelimit.numerics import multistep
from widelimit.numerics.stiff import StiffPart
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats, chunks, pad, ratio
from widelimit.runtime.compilation import compiled, loop_over, precision

_STEPS_PER_CALL, _BLOCK = 48, 24


@compiled("neuron")
def _step_back(
    neuron: AnyNeuron, forces: Forces, steps: Any, count: Array, state: Any, source: Array | None
) -> Any:
    rule, root = forces.rule, jnp.sqrt(forces.rule.weights)

    def step(index: Array, inputs: Any, carry: Any) -> Any:
        ((values, history), responses), (theta, residual, basis, bdf, weight) = carry, inputs
        guess, known = multistep.combine(bdf.guess, history), multistep.combine(bdf.known, history)
        features = neuron.at(rule.x, theta)
        force = features.curve(rule.weights * residual, guess) - forces.decay * guess
        known += bdf.length * (force if source is None else force + source)
        stiff = StiffPart(features, root, basis)
        response = stiff.solve(bdf.length - forces.finite.lag, None, guess, known)
        values -= (weight * root * response) @ features.values()
        history = known - stiff.pull(bdf.length * response), *history[:2]
        return (values, history), responses.at[index].set(response)

    responses = jnp.zeros((_STEPS_PER_CALL, _BLOCK, len(root)), root.dtype)
    return loop_over(step, steps, 0, count, (state, responses))


def _step_sizes(path: Path, start: float, end: float) -> Floats:
    """Steps from `end` back to `start`: in proportion to the flow's, and growing from a short one.

    G first falls at the kernel's own rates, which are far faster than the flow moves.
    """
    # The factors are fitted to closed forms (tests/fluctuation/test_limit.py): they keep the relative error
    # of a variance below twice the tolerance.
    grading, fastest = 0.9 * path.tolerance ** (1 / 3), 1 / max(path.top_rate, 1e-30)
    taken = np.diff(path.times)
    taken[-2:] = taken[-3:].max()  # The last two were cut short to land on the end.
    # The flow's first steps are short only because it starts at first order.
    allowed = np.maximum(np.minimum(2 * taken, path.stable_steps), grading * min(fastest, path.times[-1]) / 2)
    left, sizes = end - start, []
    offset = 0.1 * grading * min(allowed[np.searchsorted(path.times[1:-1], end)], left, fastest)
    size = 0.4 * offset
    while left > 0:
        local = allowed[np.searchsorted(path.times[1:-1], start + left)]
        size = min(size, local, offset + grading * (end - start - left))
        size = left if left <= size else min(size, left / 2)
        sizes.append(size)
        left -= size
        size *= multistep.MOST_GROWTH
    return np.array(sizes)


class Sweep:
    """Carries test functions from time `end` back to `start`. Iterate over it to run it.

    Args:
        source: Gradients that enter at a constant rate, as they do while weights are averaged.

    Attributes:
        times: Where each step ends.
        weights: Each step's weight in an integral over time.
        probe: The test functions at `end`; and once it has run, at `start`.
    """

    def __init__(self, path: Path, start: float, end: float, probe: Probe, source: Floats | None) -> None:
        self._path, self.probe, self._source = path, probe, source
        sizes = _step_sizes(path, start, end)
        self.times, self._bdf = np.maximum(end - np.cumsum(sizes), start), multistep.bdf_steps(sizes)
        self.weights = multistep.reach(self._bdf) * self._bdf.length
        self.residuals = path.residuals_at(self.times)

    def __iter__(self) -> Iterator[tuple[slice, Floats]]:
        """Yield a few steps at a time, and G there times the root of each row's weight."""
        path, dtype, functions = self._path, self._path.thetas.dtype, len(self.probe.values)
        states = [(values, (gradients,) * 3) for values, gradients in in_blocks(self.probe, _BLOCK)]
        sources = in_blocks(self._source, _BLOCK) or [None] * len(states)
        for part in chunks(len(self.times), _STEPS_PER_CALL):
            times, rest = self.times[part], jax.tree.map(itemgetter(part), (self._bdf, self.weights))
            steps = path.thetas_at(times), self.residuals[part], path.bases_at(times), *rest
            steps = jax.tree.map(lambda array: pad(array.astype(dtype), _STEPS_PER_CALL), steps)
            back = partial(_step_back, path.neuron, path.forces, steps, len(times))
            with precision(dtype):
                states, responses = map(list, zip(*map(back, states, sources), strict=True))
            yield part, np.concatenate(responses, axis=1)[: len(times), :functions]
        ends = ((value, history[0]) for value, history in states)
        self.probe = Probe(*(np.concatenate(parts)[:functions] for parts in zip(*ends, strict=True)))


@dataclass(frozen=True, eq=False)
class FlowCourse:
    """A `path` of the flow as a `Course`."""

    path: Path
    block: ClassVar[int] = _BLOCK

    @property
    def precision(self) -> float:
        return self.path.tolerance / 5  # A variance is what is left after large cancellations.

    @property
    def rows(self) -> int:
        return len(self.path.forces.rule.weights)

    def average(self, start: float, end: float) -> Floats:
        return self.path.average(start, end)

    def carry_back(
        self, probe: Probe, start: float, end: float, source: Floats | None, mix: Floats
    ) -> Carried:
        sweep = Sweep(self.path, start, end, probe, source)
        rule, count = self.path.forces.rule, len(probe.values)
        noise, effects = np.zeros((count, count)), np.zeros((count, self.rows))
        for steps, responses in sweep:
            noise += batch_covariance(rule, responses, sweep.residuals[steps], sweep.weights[steps])
            effects += np.einsum("sfn,sn->fn", responses, sweep.weights[steps, None] * sweep.residuals[steps])
        effects = ratio(effects, np.sqrt(rule.weights))
        return Carried(sweep.probe, noise, np.zeros(count), effects - (effects @ rule.weights)[:, None])
