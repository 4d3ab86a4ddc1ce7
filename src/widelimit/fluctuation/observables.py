"""What a law is about: the network's outputs, or the user's own functions of a neuron's parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.dynamics.meanfield import training_times
from widelimit.dynamics.network import member_outputs
from widelimit.problem.functions import Pinned, pin
from widelimit.problem.networks import MLP, Model
from widelimit.problem.neurons import AnyNeuron, Neuron
from widelimit.problem.recipes import SGD
from widelimit.problem.smoothness import has_jump, require_smooth
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, Indices, chunks, pad
from widelimit.runtime.checks import input_rows
from widelimit.runtime.compilation import compiled, precision

_QUERIES_PER_CALL = 32
Queries = ArrayLike | Callable[[Array], Array]


class Observables(NamedTuple):
    """Test functions θ ↦ neuron(query, θ), each read at all `times`, or else on the returned network.

    For the outputs of an `MLP`, `neuron` is that `MLP`.
    """

    neuron: Model
    queries: Floats
    times: Floats | None

    @property
    def of_outputs(self) -> bool:
        """Whether these are the network's predictions."""
        return not isinstance(getattr(self.neuron, "function", None), _Component)

    @property
    def jumps(self) -> bool:
        """Whether a test function has a jump. Neurons cross it, and no derivative shows that."""
        component = getattr(self.neuron, "function", None)
        return isinstance(component, _Component) and has_jump(
            component.function, *component.function.shapes[0]
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a law's arrays."""
        outputs = (count,) if (count := self.neuron.outputs or 1) > 1 else ()
        return (*(() if self.times is None else self.times.shape), len(self.queries), *outputs)

    def steps(self, problem: Problem) -> Indices:
        """The step that is nearest to each of the `times`."""
        assert self.times is not None
        return np.rint(self.times * (problem.schedule.steps / (_duration(problem) or 1))).astype(np.intp)

    def of(self, problem: Problem, weights: Any) -> Floats:
        """The values (members, queries[, outputs]) at the members' `weights`, in their precision."""
        if self.of_outputs:
            return problem.criterion.centred(member_outputs(self.neuron, weights, self.queries), axis=2)
        if isinstance(problem.network, MLP):
            hidden, last = weights[-2:]
            weights = np.concatenate([last.weight.mT, hidden.weight, hidden.bias[:, None]], axis=1)
        values = member_outputs(self.neuron, weights, self.queries)
        if not np.isfinite(values).all():
            raise ValueError("x gives a value that is not finite at some of the trained weights.")
        return values


class Probe(NamedTuple):
    """Test functions f and their gradients p, at each particle."""

    values: Floats  # (functions, particles)
    gradients: Floats  # (functions, parameters, particles)


@dataclass(frozen=True)
class _Component:
    """A vector of test functions, as a neuron whose input picks one of them."""

    function: Pinned

    def __call__(self, index: Array, theta: Array) -> Array:
        return jnp.ravel(jnp.asarray(self.function(theta)))[index[0].astype(int)]


def _duration(problem: Problem) -> float:
    recipe = problem.recipe
    return recipe.duration if isinstance(recipe, SGD) else recipe.epochs


def observe(problem: Problem, x: Queries, times: ArrayLike | None, *, limit: bool = True) -> Observables:
    """Check the user's queries or test function, and times. Unless in the `limit`, times are whole steps."""
    when = None
    if times is not None:
        duration, steps = _duration(problem), problem.schedule.steps
        when = training_times("times", times, duration).ravel()
        if steps and not limit:
            when = duration * (np.rint(when / duration * steps) / steps)
    if not callable(x):
        return Observables(problem.model, input_rows("x", x, problem.data.dim, problem.data.columns), when)
    if isinstance(problem.network, MLP):
        size = problem.outputs + problem.network.shapes(problem.data.dim)[-2][0] + 1
    else:
        size = problem.parameters
    function = pin("The test function x", x, (size,))
    indices = np.arange(float(math.prod(function.shape)))[:, None]
    return Observables(Neuron(_Component(function), size), indices, when)


def require_differentiable(problem: Problem, observables: Observables) -> None:
    """Raise `ValueError` unless the backward equation holds for this neuron and these test functions."""
    require_smooth(problem.network.neuron, problem.data.dim)
    if observables.jumps:
        raise ValueError(
            "The test function x has a jump, as an indicator has, but this method needs its derivative; "
            "smooth it with a sigmoid, or use solve's default method."
        )


@compiled("neuron")
def _evaluate(neuron: AnyNeuron, queries: Array, theta: Array) -> tuple[Array, Array]:
    features = neuron.at(queries, theta)
    return features.values(), features.jacobian()


def evaluate(observables: Observables, theta: Floats) -> Probe:
    """The test functions and their gradients at particles `theta`."""
    queries = observables.queries.astype(theta.dtype)
    with precision(theta.dtype):
        parts = [
            _evaluate(observables.neuron, pad(queries[block], _QUERIES_PER_CALL, repeat=True), theta)
            for block in chunks(len(queries), _QUERIES_PER_CALL)
        ]
    probe = Probe(*(np.concatenate(arrays)[: len(queries)] for arrays in zip(*parts, strict=True)))
    if not all(np.isfinite(array).all() for array in probe):
        raise ValueError("x gives a value or a gradient that is not finite at some of the trained weights.")
    return probe
