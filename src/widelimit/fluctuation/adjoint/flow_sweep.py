"""One stretch of the backward equation (T) along the particles of a flow, for many test functions."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.flow import Forces, Path
from widelimit.fluctuation.observables import Probe
from widelimit.numerics import multistep
from widelimit.numerics.spectral import relaxation
from widelimit.numerics.stiff import StiffPart
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats, chunks, pad
from widelimit.runtime.compilation import compiled, loop_over, precision

_STEPS_PER_CALL = 48


class Stretch(NamedTuple):
    """G at some consecutive steps. Both arrays of multipliers carry a factor √weight of the row."""

    steps: slice
    responses: Floats  # (steps, functions, rows): G at the end of each step.
    integrals: Floats  # Likewise: each step's share of ∫G ds.


def block_size(path: Path) -> int:
    """How many test functions go through the program at once. It is fixed, so that any number can."""
    # With many rows a step has large costs of its own, which a longer block spreads.
    return 24 if path.bases is None else 48


@compiled("neuron")
def _frozen(neuron: AnyNeuron, forces: Forces, theta: Array, basis: Array | None, gradients: Array) -> Any:
    stiff = StiffPart(neuron.at(forces.rule.x, theta), jnp.sqrt(forces.rule.weights), basis)
    return stiff.reduced, stiff.push(gradients)


@compiled("neuron")
def _step_back(
    neuron: AnyNeuron, forces: Forces, steps: Any, count: Array, layer: Any, state: Any, source: Array | None
) -> Any:
    rule, root = forces.rule, jnp.sqrt(forces.rule.weights)
    amplitudes, modes = layer

    def step(index: Array, inputs: Any, carry: Any) -> Any:
        (values, ring), records = carry
        theta, residual, basis, length, turned, reach, defect = inputs
        guess, known = (
            turned[k, 0] * ring[0] + turned[k, 1] * ring[1] + turned[k, 2] * ring[2] for k in (0, 1)
        )
        features = neuron.at(rule.x, theta)
        force = features.curve(rule.weights * residual, guess) - forces.decay * guess
        known += length * (force if source is None else force + source)
        stiff, kick = StiffPart(features, root, basis), (amplitudes * defect) @ modes.T
        response = stiff.solve(length - forces.finite.lag, None, guess, known, kick)
        total = length * response + kick
        ring = ring.at[index % 3].set(known - stiff.pull(total))
        values -= (reach * root * total) @ features.values()
        return (values, ring), records.at[index].set(jnp.stack([response, reach * total]))

    records = jnp.zeros((_STEPS_PER_CALL, 2, len(amplitudes), len(root)), root.dtype)
    return loop_over(step, steps, 0, count, (state, records))


def _step_sizes(path: Path, start: float, end: float, resolve_layer: bool) -> Floats:
    """Steps from `end` back to `start`: in proportion to the flow's, and growing from a short one.

    They depend on the flow alone, so a test function's answer does not depend on the others.
    """
    # The factors are fitted to closed forms (tests/fluctuation/test_limit.py):
    # they keep the relative error of a variance below twice the tolerance.
    grading = 1.2 * path.tolerance ** (1 / 3)
    taken = np.diff(path.times)
    taken[-2:] = taken[-3:].max()  # The last two were cut short to land on the end.
    # The mean must be right to a fraction of a standard deviation, so the flow's steps are the finer.
    taken = np.minimum(2 * taken, path.stable_steps)
    # The flow's first steps are short only because it starts at first order.
    local = np.maximum(taken, min(grading / max(path.top_rate, 1e-30), grading * path.times[-1]) / 2).tolist()
    knots = path.times[1:-1].tolist()

    def allowed(time: float) -> float:
        return local[bisect_left(knots, time)]

    left, sizes = end - start, []
    offset = 0.1 * grading * min(allowed(end), left)
    if resolve_layer:
        offset = min(offset, 0.1 * grading / max(path.top_rate, 1e-30))
    size = 0.4 * offset
    while left > 0:
        size = min(size, allowed(start + left), offset + grading * (end - start - left))
        size = left if left <= size else min(size, left / 2)
        sizes.append(size)
        left -= size
        size *= multistep.MOST_GROWTH
    return np.array(sizes)


class Sweep:
    """Carries test functions from time `end` back to `start`. Iterate over it to run it.

    G first falls at the kernel's own rates, far faster than the flow moves. With the features frozen
    that boundary layer has a closed form, so each step is told its error on the frozen problem and need
    not resolve the layer.

    Args:
        source: Gradients that enter at a constant rate, as they do while weights are averaged.
        resolve_layer: Step through the layer all the same, for a caller that wants G at every time.
    """

    def __init__(
        self,
        path: Path,
        start: float,
        end: float,
        probe: Probe,
        source: Floats | None = None,
        resolve_layer: bool = False,
    ) -> None:
        self.path, self.probe, self._source = path, probe, source
        sizes = _step_sizes(path, start, end, resolve_layer)
        self._elapsed = np.cumsum(sizes)
        self.times = np.maximum(end - self._elapsed, start)
        self._bdf = multistep.bdf_steps(sizes)
        self._reach = multistep.reach(self._bdf)
        self.weights = self._reach * self._bdf.length
        self.residuals = path.residuals_at(self.times)
        self.final_residual = path.residuals_at(np.array([end]))[0]
        self._size = block_size(path)
        self._blocks = list(chunks(len(probe.values), self._size))

        theta, basis = path.at(end), path.bases_at(end)
        with precision(theta.dtype):
            frozen = [
                jax.device_get(
                    _frozen(path.neuron, path.forces, theta, basis, pad(probe.gradients[block], self._size))
                )
                for block in self._blocks
            ]
        rates, modes = np.linalg.eigh(frozen[0][0].astype(np.float64))
        gain = 1 / (1 - path.forces.finite.lag * rates)
        self.rates = np.maximum(rates, 0) * gain
        self.modes = modes if basis is None else basis @ modes
        self.amplitudes = (
            np.concatenate([push for _, push in frozen])[: len(probe.values)] @ self.modes * gain
        )
        self._decays = np.exp(-np.outer(self._elapsed, self.rates))

    def missed_layer(self) -> Floats:
        """For each pair of `modes`, the part of the integral of their product that `weights` miss."""
        exact = relaxation(self.rates[:, None] + self.rates, self._elapsed[-1])
        return exact - (self._decays.T * self.weights) @ self._decays

    def __iter__(self) -> Iterator[Stretch]:
        """Yield G a few steps at a time, to keep memory flat. Afterwards `probe` is that at `start`."""
        path, dtype = self.path, self.path.thetas.dtype
        defects = multistep.defects(self._bdf, relaxation(self.rates, self._elapsed[:, None]), self._decays)
        # The three last gradients sit in a ring, and the weights turn instead: that saves five copies a step.
        ages = (np.arange(len(self.times))[:, None] - 1 - np.arange(3)) % 3
        turned = np.take_along_axis(
            np.transpose([self._bdf.guess, self._bdf.known], (2, 0, 1)), ages[:, None], 2
        )
        states: list[Any] = [
            (
                pad(self.probe.values[block], self._size),
                np.stack([pad(self.probe.gradients[block], self._size)] * 3),
            )
            for block in self._blocks
        ]
        functions = len(self.probe.values)
        for part in chunks(len(self.times), _STEPS_PER_CALL):
            count = part.stop - part.start
            thetas = path.thetas_at(self.times[part])
            rest = jax.tree.map(
                lambda array, part=part: array[part], (self._bdf.length, turned, self._reach, defects)
            )
            steps = (thetas, self.residuals[part], path.bases_at(self.times[part]), *rest)
            steps = jax.tree.map(lambda array: pad(array.astype(dtype), _STEPS_PER_CALL), steps)
            records = []
            with precision(dtype):
                for index, block in enumerate(self._blocks):
                    layer = pad(self.amplitudes[block].astype(dtype), self._size), self.modes.astype(dtype)
                    source = None if self._source is None else pad(self._source[block], self._size)
                    states[index], record = _step_back(
                        path.neuron, path.forces, steps, count, layer, states[index], source
                    )
                    records.append(np.asarray(record)[:count])
            joined = np.concatenate(records, axis=2)[:, :, :functions]
            yield Stretch(part, joined[:, 0], joined[:, 1])
        newest = (len(self.times) - 1) % 3
        ends = [(values, ring[newest]) for values, ring in jax.device_get(states)]
        values, gradients = (np.concatenate(parts)[:functions] for parts in zip(*ends, strict=True))
        self.probe = Probe(values, gradients)
