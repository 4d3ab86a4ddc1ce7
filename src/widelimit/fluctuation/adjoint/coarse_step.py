"""One long step of training, which stands for many real ones.

The neurons' features are frozen at the middle of the step. Training is then linear and has a closed form, so
the step is stable however stiff the tangent kernel is. A step of length one is a step of SGD.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from widelimit.fluctuation.adjoint.nodes import Nodes
from widelimit.problem.neurons import AnyNeuron

# In units of the tolerance: a step's share of the time to the next stop, and its largest share of training.
_GRADING, _LONGEST = 2.5, 0.6
_SERIES_REACH = 0.7  # Up to this duration × rate, one term of a series stands for an exponential.
_STABLE_STEP = 1.0  # The largest duration × curvature at which the middle can be extrapolated.
_MEMORY = 0.8  # Of the running mean of the curvature, from one step to the next.
# A particle saturates once it holds this share of all the amplification, and keeps at least this of the mean.
_SATURATED, _LEAST_AMPLIFICATION = 1 / 64, 0.5
_TINY = 1e-30


class Settings(NamedTuple):
    """The numbers that stay the same through a run."""

    step_size: Array
    steps: Array
    batch_size: Array
    decay: Array
    label_variance: Array
    tolerance: Array  # The largest product of a step's duration and the particles' own curvature.
    noise_share: Array  # The share of the variance of real batches that the run is given.


class Draws(NamedTuple):
    """What is random in a step."""

    nodes: Nodes
    batch: Array  # (2, nodes): standard normals for the choice of rows and for their labels, or zeros.
    injected: Array | None  # (parameters, particles): the noise that one real step would inject.


class State(NamedTuple):
    """A run between two steps."""

    theta: Array
    velocity: Array
    restoring: Array  # The part of the velocity that comes from weight decay and from flattening.
    left: Array  # Real steps until the next stop.
    allowed: Array  # The most real steps to take at once.
    curvature: Array  # A running mean of its square.
    stiffest: Array  # Power iteration for each particle's largest curvature.
    direction: Array  # Of a small change in each particle, as the particle's curvature carries it along.
    amplification: Array  # That change's squared size, over the mean of all particles.


class Step(NamedTuple):
    """What the backward equation needs of a step."""

    length: Array  # In real steps.
    theta: Array  # At its middle: (parameters, particles).
    averaging: Array  # (nodes, nodes): from residuals at its start to their means over it.
    residual: Array  # Those means.
    noise: Array  # What a noisy run added to the residuals at its start, times the root of their weights.
    squares: Array  # The mean square of a real run's residual, at each node.
    feedback: Array  # The share of that which the run's own jitter makes.
    damping: Array  # A rate for each particle; see `_saturation`.


def _averaging(kernel: Array, step_size: Array, length: Array) -> Array:
    """The mean of (I − step_size·kernel)ᵏ over k < length, by repeated doubling."""
    pieces = length * jnp.minimum(step_size * jnp.linalg.norm(kernel) / _SERIES_REACH, 1)
    doublings, identity = jnp.ceil(jnp.log2(jnp.maximum(pieces, 1)) - 1e-3), jnp.eye(len(kernel))
    shortest = step_size * length / 2**doublings

    def double(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        mean, decayed = carry  # The second is the first times its duration and the kernel.
        factor = identity - decayed / 2
        return mean @ factor, 2 * decayed @ factor

    mean = identity - (shortest - step_size) / 2 * kernel
    return jax.lax.fori_loop(0, doublings.astype(int), double, (mean, shortest * mean @ kernel))[0]


def _saturation(state: State, bent: Array, duration: Array, lag: Array) -> tuple[Array, Array, Array]:
    """`Step.damping`, and the next `direction` and `amplification`. `bent` is curvature × direction.

    Near a saddle a particle amplifies a small change without bound, where a real neuron only falls to one
    side or the other. So growth stops in a particle that is far ahead of the rest. The second term takes off
    the growth that comes from the nodes' own noise.
    """
    excess = (state.amplification / (_SATURATED * bent.shape[1])) ** 2
    growth = jnp.maximum((bent * state.direction).sum(axis=0), 0)
    damping = growth * excess / (1 + excess) + 2 * lag * (bent**2).sum(axis=0)
    change = (state.direction + duration * bent) / (1 + duration * damping)
    square = (change**2).sum(axis=0) + _TINY
    amplification = state.amplification * square
    relative = jnp.maximum(amplification / amplification.mean(), _LEAST_AMPLIFICATION)
    return damping, change / jnp.sqrt(square), relative


def take_step(neuron: AnyNeuron, settings: Settings, state: State, draws: Draws) -> tuple[State, Step]:
    """The state after the longest step that the tolerance allows."""
    step_size, steps, batch_size, decay, label_variance, tolerance, noise_share = settings
    # Steps grow from the start, and shrink towards each stop, where the last batches are not yet forgotten.
    grading = _GRADING * tolerance
    length = jnp.floor(jnp.minimum(state.allowed, 1 + grading / (1 + grading) * (state.left - 1)))
    duration, lag = step_size * length, step_size * (length - 1) / 2
    theta, middle = state.theta, state.theta + lag * state.velocity
    if draws.injected is not None:
        injected = jnp.sqrt(length) * draws.injected
        theta, middle = theta + injected, middle + lag / duration * injected

    x, y, weights = draws.nodes
    features, root = neuron.at(x, middle), jnp.sqrt(weights)
    kernel = features.kernel(features)
    weighted = kernel * jnp.outer(root, root)
    averaging = _averaging(weighted, step_size, length)
    ahead, pulled = lag * features.push(jnp.stack([state.velocity, state.restoring]))
    at_start = features.residual(y) + ahead
    # A slow mode feels half of what the other forces do over the step, and a fast one keeps up with them.
    driving = root * (at_start - 2 * pulled) + (root * pulled) @ averaging
    rows, labels = draws.batch * jnp.sqrt(noise_share / (batch_size * length))
    noise = at_start * (rows - root * (root @ rows)) + jnp.sqrt(label_variance) * labels
    residual, kick = jnp.stack([driving, noise]) @ averaging / jnp.maximum(root, _TINY)

    # The step has partly fitted its own nodes, which makes their residuals too small.
    squares = residual**2 / jnp.diag(averaging) + label_variance
    # Batch noise flattens the network, as a penalty on |∇σ|² would, and makes its predictions jitter. A noisy
    # run does both by itself, but only in the modes that outlast a step.
    missing = 1 - noise_share * (averaging * weighted).sum() / (jnp.trace(weighted) + _TINY)
    # Both grow towards the edge of stability, as far as they have steps to build up in.
    margin = jnp.maximum(2 - step_size * jnp.linalg.norm(weighted), jnp.clip(4 / steps, 0.05, 2))
    temperature = missing * step_size / (margin * batch_size)
    squares += temperature * (weights @ squares) * jnp.diag(kernel)
    feedback = temperature * jnp.trace(weighted)
    restoring = -features.sharpening(temperature / 2 * weights * squares) - decay * middle
    velocity = features.force(weights, residual + kick) + restoring

    moves = jnp.stack([state.direction, state.stiffest, state.velocity, velocity])
    bent, stiffest, turning, turning_now = features.curve(weights * residual, moves)
    # The middle is then moved halfway to where this step's velocity puts it. That cancels much of the
    # flattening that the nodes' own noise causes.
    velocity += lag / 2 * (turning_now - turning)
    damping, direction, amplification = _saturation(state, bent, duration, lag)
    curvature = ((turning - decay * state.velocity) ** 2).sum() / (jnp.sum(state.velocity**2) + _TINY)
    stiffness = (stiffest**2).sum(axis=0) + _TINY
    curvature = jnp.maximum(curvature, (tolerance / _STABLE_STEP) ** 2 * stiffness.max())
    curvature = _MEMORY * state.curvature + (1 - _MEMORY) * curvature
    allowed = jnp.minimum(state.allowed * (1 + grading), tolerance / (step_size * jnp.sqrt(curvature)))
    allowed = jnp.maximum(jnp.minimum(jnp.nan_to_num(allowed), _LONGEST * tolerance * steps), 1)
    motion = theta + duration * velocity, velocity, restoring
    control = state.left - length, allowed, curvature, stiffest / jnp.sqrt(stiffness)
    after = State(*motion, *control, direction, amplification)
    return after, Step(length, middle, averaging, residual, noise, squares, feedback, damping)
