"""Telling a run that has blown up from one that has merely learnt little."""

from typing import Any

import numpy as np
from jax import Array

from widelimit.dynamics.network import member_outputs
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.recipes import SGD
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import DivergenceError

_ROWS = 64
# The rise in the loss that is looked into; and that which is a blow-up, where no stable step is known.
_SUSPECT_RISE, _BLOWN_RISE = 1.5, 1e3


def diverged(problem: Problem, steps: int) -> DivergenceError:
    """The error to raise."""
    name = "step_size" if isinstance(problem.training, SGD) else "learning_rate"
    return DivergenceError(
        f"Training diverged within {steps} steps at {name}={problem.schedule.rate:g}; "
        f"lower {name}, or scale the inputs and targets to about unit variance."
    )


def require_stable(problem: Problem, initial: Any, last: Any, steps: int) -> None:
    """Raise if a member has blown up without overflowing, as a bounded activation lets it."""
    x, y = problem.data.draw(np.random.default_rng(0), _ROWS)

    def losses(weights: Any) -> Floats:
        values = member_outputs(problem.model, weights, x)
        each = problem.criterion.value(np.concatenate(values), np.concatenate([y] * len(values)))
        return each.reshape(len(values), -1).mean(axis=1)

    after = losses(last)
    if problem.mean_field and (after <= np.mean(y**2) / 2).all():  # Better than an output of zero.
        return
    before = losses(initial)
    if not problem.mean_field:
        if not (after <= _BLOWN_RISE * before).all() and not problem.recipe.weight_noise:
            raise diverged(problem, steps)
        return
    # Noise, decay or bad luck can raise the loss too. It is the step only if that is unstable.
    for member in np.flatnonzero(~(after <= _SUSPECT_RISE * before)):
        if not all(_step_is_stable(problem, weights[member], x) for weights in (initial, last)):
            raise diverged(problem, steps)


def _step_is_stable(problem: Problem, theta: Floats, x: Floats) -> bool:
    with precision(np.float32):
        gram = np.asarray(_tangent_kernel(problem.network.neuron, x, theta), np.float64) / len(x)
    if not np.isfinite(gram).all():
        return False
    share = 1 / problem.training.batch_size
    top = np.linalg.eigvalsh(gram)[-1]
    return bool(problem.training.step_size * ((1 - share) * top + share * np.trace(gram)) < 2)


@compiled("neuron")
def _tangent_kernel(neuron: AnyNeuron, x: Array, theta: Array) -> Array:
    features = neuron.at(x, theta)
    return features.kernel(features)
