"""Problems drawn at random over everything that `solve` accepts from a `Network` trained by `SGD`."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import widelimit as wl

QUERIES, MEMBERS = 5, 500
# Consecutive problems share their width, batch size, inputs and neuron, and so their compiled programs.
SHARING = 3
# Steps are drawn only up to about 10 ms a run, so that 500 runs of each problem stay affordable.
MOST_WORK = 1e8


@dataclass(frozen=True)
class Target:
    """One of four functions of about unit size, of the first and the last input."""

    kind: int

    def __call__(self, x):
        first, last = x[0], x[-1]
        if self.kind == 0:
            return jnp.sin(2 * first)
        if self.kind == 1:
            return first * last
        return jnp.cos(3 * first) * (1 + last / 2) if self.kind == 2 else jnp.abs(first) + last / 2


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _count(rng, low, high):
    return round(log_uniform(rng, low, high))


def _data(rng, inputs):
    target, noise = Target(int(rng.integers(4))), rng.choice([0.0, 0.03, 0.1, 0.5])
    normal = rng.random() < 0.5
    law = wl.Normal(1.0, dim=inputs) if normal else wl.Uniform(-1.0, 1.0, dim=inputs)
    queries = law.sample(rng, QUERIES, inputs)
    if rng.random() < 0.5:
        return wl.Population(target, law, noise), queries
    x = law.sample(rng, _count(rng, 3, 1000), inputs)
    return wl.Table(x, np.asarray(target(x.T)) + noise * rng.normal(size=len(x))), queries


def stable_step(network, data, batch, rng):
    """Where SGD with frozen features diverges, at the initial weights or at ordinary ones if that is less."""
    x = np.column_stack([data.draw(rng, 64)[0], np.ones(64)])
    dense, worst = network.neuron, 0.0
    for init in (network.init or dense.default_init(data.dim), dense.default_init(data.dim)):
        theta = init.sample(rng, 64, dense.parameters(data.dim))
        amplitude, hidden = (theta[:, 0], theta[:, 1:]) if dense.amplitude else (1.0, theta)
        # Every activation here has a slope of at most about 1, and is at most about its argument or 1.
        argument = x @ hidden.T
        bounded = dense.activation in ("tanh", "erf", "sigmoid")
        value = np.tanh(argument) if bounded else np.logaddexp(0, argument)
        slope = amplitude * (1 - value**2 if bounded else 1 - np.exp(-value))
        kernel = ((slope @ slope.T) * (x @ x.T) + dense.amplitude * value @ value.T) / 64**2
        worst = max(worst, (1 - 1 / batch) * np.linalg.norm(kernel, 2) + np.trace(kernel) / batch)
    return 2 / worst


def draw(seed, most_work=MOST_WORK):
    """A problem and its queries. Its step may lie past the edge of stability; see `with_smaller_step`."""
    shapes, rng = np.random.default_rng([0, seed // SHARING]), np.random.default_rng([1, seed])
    most_steps = 0
    while most_steps < 10:
        width, batch, inputs = _count(shapes, 1, 5000), _count(shapes, 1, 128), _count(shapes, 1, 30)
        activation = str(shapes.choice(["tanh", "tanh", "tanh", "sigmoid", "softplus", "gelu", "erf"]))
        slow = activation in ("softplus", "gelu")
        most_steps = most_work / (batch * (width * (inputs + 10 + 30 * slow) + 400 * inputs))
    neuron, steps = wl.Dense(activation, bool(shapes.random() < 0.85)), _count(rng, 3, min(most_steps, 3000))
    data, queries = _data(rng, inputs)
    init = None if rng.random() < 0.4 else wl.Normal(log_uniform(rng, 1e-3, 3))
    network = wl.Network(width, neuron, init)
    step = stable_step(network, data, batch, rng) * log_uniform(rng, 0.01, 1)
    decay = 0.0 if rng.random() < 0.4 else min(log_uniform(rng, 1e-4, 0.5), 0.5 / step)
    noise = 0.0 if rng.random() < 0.9 else log_uniform(rng, 1e-3, 0.1)
    average = 0.0 if rng.random() < 0.9 else rng.uniform(0.05, 0.5)
    return wl.Problem(network, data, wl.SGD(step, steps, batch, decay, noise, average)), queries


def with_smaller_step(problem, times):
    """The problem after its step has been cut by 30% so many `times`, to bring it inside the edge."""
    training = problem.training
    return replace(problem, training=replace(training, step_size=training.step_size * 0.7**times))


class Truth(NamedTuple):
    """What real runs gave, once the step was small enough for none to diverge."""

    cuts: int
    mean: np.ndarray
    variance: np.ndarray
    error: np.ndarray
    mean_error: np.ndarray


def checked(seed, cache=None, most_work=MOST_WORK):
    """A problem that trains without diverging, its queries, and the `Truth`, which a folder may `cache`."""
    drawn, x = draw(seed, most_work)
    file = cache and Path(cache) / f"{seed}-{most_work:g}.npz"
    if file and file.exists():
        truth = Truth(**np.load(file))
        return with_smaller_step(drawn, int(truth.cuts)), x, truth
    for cuts in count():
        with suppress(wl.DivergenceError):
            runs = wl.ensemble(with_smaller_step(drawn, cuts), x, members=MEMBERS, seed=1)
            break
    truth = Truth(cuts, runs.mean, runs.variance, runs.error, runs.mean_error)
    if file:
        file.parent.mkdir(exist_ok=True)
        np.savez(file, **truth._asdict())
    return with_smaller_step(drawn, cuts), x, truth


def misses(law, truth):
    """How far the variance and the mean lie from the truth, in the joint standard errors of both."""
    tiny = np.finfo(float).tiny
    gaps = np.log((law.variance + tiny) / (truth.variance + tiny)), law.mean - truth.mean
    errors = np.hypot(law.error, truth.error), np.hypot(law.mean_error, truth.mean_error)
    return [np.abs(gap) / (error + 1e-100) for gap, error in zip(gaps, errors, strict=True)]
