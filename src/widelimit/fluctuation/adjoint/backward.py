"""The solution of the backward equation itself, away from the particles and over time."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.dynamics.flow import Forces, Path, own_force
from widelimit.dynamics.meanfield import Resolution, follow, training_time, usual_nodes
from widelimit.fluctuation.adjoint.covariance import batch_covariance
from widelimit.fluctuation.adjoint.flow_sweep import Sweep
from widelimit.fluctuation.observables import Observables, Queries, evaluate, observe, require_differentiable
from widelimit.numerics.multistep import interpolate
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.arrays import Floats, bucket, chunks, pad
from widelimit.runtime.checks import checked_seed, input_rows, whole_number
from widelimit.runtime.compilation import compiled, loop_over, precision
from widelimit.runtime.memory import require_memory

_POINTS_PER_CALL, _STEPS_PER_CALL = 512, 64
_TOLERANCE = 3e-4


@compiled("neuron")
def _trace(neuron: AnyNeuron, forces: Forces, steps: Any, count: Array, state: Any) -> Any:
    """Carry massless neurons along the flow by classical Runge-Kutta, and sum E[Gσ] on the way."""
    rule = forces.rule

    def rate(state: Any, residual: Array, response: Array) -> Any:
        features = neuron.at(rule.x, state[0])
        velocity = features.force(rule.weights, residual) + own_force(neuron, forces, residual, state[0])
        return velocity, (response * rule.weights**0.5) @ features.values()

    def step(_: Array, inputs: Any, state: Any) -> Any:
        size, residuals, responses = inputs
        slopes = [rate(state, residuals[0], responses[0])]
        for point, share in ((1, 0.5), (1, 0.5), (2, 1.0)):
            trial = (state[0] + share * size * slopes[-1][0], None)
            slopes.append(rate(trial, residuals[point], responses[point]))
        return jax.tree.map(lambda y, a, b, c, d: y + size / 6 * (a + 2 * (b + c) + d), state, *slopes)

    return loop_over(step, steps, 0, count, state)


@dataclass(frozen=True, eq=False)
class Backward:
    """The solution f of the paper's equation (T), for each query.

    f(s, θ)/width is how far the final prediction moves if a neuron at θ is added at time s, up to a constant.

    Attributes:
        times: Increasing training times, dense near the end, where the rate changes fastest.
        sgd_rate: The variance of the final prediction that batch noise adds per unit of time, of shape
            (times, queries). Its integral over `times` is `law.sgd_variance`.
    """

    problem: Problem = field(repr=False)
    times: Floats
    sgd_rate: Floats
    _observables: Observables = field(repr=False)
    _path: Path = field(repr=False)
    _responses: Floats = field(repr=False)

    def at(self, time: float, weights: ArrayLike) -> Floats:
        """f at `time`, for neurons `weights` (points, parameters); the result is (queries, points)."""
        path, training, dtype = self._path, self.problem.training, self._responses.dtype
        start = training_time(time, training)
        points = input_rows("weights", weights, self.problem.parameters).astype(dtype)
        knots = np.concatenate([[start], self.times[self.times > start], [training.duration]])
        sizes = np.diff(knots)
        stages = (knots[:-1, None] + sizes[:, None] * np.array([0, 0.5, 1])).ravel()
        queries = self.sgd_rate.shape[1]
        responses = pad(self._responses.swapaxes(0, 1), bucket(queries)).swapaxes(0, 1)
        along = path.residuals_at(stages), interpolate(self.times, responses, stages)
        steps = (sizes.astype(dtype), *(array.reshape(len(sizes), 3, *array.shape[1:]) for array in along))
        spans = list(chunks(len(sizes), _STEPS_PER_CALL))
        calls = [[pad(array[span], _STEPS_PER_CALL) for array in steps] for span in spans]
        result = np.empty((queries, len(points)))
        nothing = np.zeros((bucket(queries), _POINTS_PER_CALL), dtype)
        with precision(dtype):
            for part in chunks(len(points), _POINTS_PER_CALL):
                state = pad(points[part], _POINTS_PER_CALL, repeat=True).T, nothing
                for span, inputs in zip(spans, calls, strict=True):
                    state = _trace(path.neuron, path.forces, inputs, span.stop - span.start, state)
                theta, absorbed = jax.device_get(state)
                values = evaluate(self._observables, theta).values - absorbed[:queries]
                result[:, part] = values[:, : part.stop - part.start]
        return result


def backward(
    problem: Problem, x: Queries, *, seed: int = 0, limit: bool = False, particles: int = 2048
) -> Backward:
    """Solve the backward equation (T) on one set of particles, and keep the whole solution.

    One set cannot judge its own error, or tell that it has exploded: `solve` does both.

    Args:
        problem: A `Network` with a smooth neuron, under squared loss and `SGD` without noise or averaging.
        x: Queries, of shape (queries, inputs), or a test function, as in `solve`.
        seed: Fixes the particles.
        limit: Follow the limit of small steps, and not steps of the problem's size.
        particles: How many stand for the law of a neuron.

    Returns:
        f at any time and weights, and the rate at which the batches add variance.
    """
    problem = checked_problem(problem)
    problem.require_mean_field("backward")
    training = problem.training
    if training.weight_noise or training.averaged_steps > 1 or not training.steps:
        raise ValueError(
            "backward needs at least one step, with weight_noise=0 and average=0; solve has no such limits."
        )
    observables = observe(problem, x, None)
    require_differentiable(problem, observables)
    resolution = Resolution(
        whole_number("particles", particles), usual_nodes(problem.data, 1), _TOLERANCE, double=False
    )
    with single_blas_thread():
        path = follow(problem, np.random.default_rng(checked_seed(seed)), resolution, limit=limit)
        require_memory(40 * len(observables.queries) * path.residuals.size, "backward", "use fewer queries")
        sweep = Sweep(path, 0.0, training.duration, evaluate(observables, path.thetas[-1]), None)
        responses, rule = np.concatenate([responses for _, responses in sweep]), path.forces.rule
        # At finite steps the prediction jitters in proportion to |∇σ|², which adds to the residual.
        at_nodes = evaluate(Observables(path.neuron, rule.x, None), path.thetas[-1]).gradients
        square = rule.weights @ path.residuals[-1] ** 2 + rule.noise_variance
        jitter = 2 * path.forces.finite.penalty * square * (at_nodes**2).sum(axis=1).mean(axis=1)
        rule = rule._replace(noise_variance=rule.noise_variance + jitter)
        steps = zip(responses[:, None], sweep.residuals[:, None], strict=True)
        rate = np.array([np.diag(batch_covariance(rule, *step, np.ones(1))) for step in steps])
    rate *= training.step_size / training.batch_size
    return Backward(problem, sweep.times[::-1], rate[::-1], observables, path, responses[::-1])
