"""Sample paths of the fluctuation process: the paper's forward equation (3.5), driven by the noise (3.4).

On particles, η is a change mⱼ in each one's mass, which is fixed, and a displacement dⱼ, which moves:
⟨φ, η⟩ = meanⱼ (mⱼ φ(θⱼ) + ∇φ(θⱼ)·dⱼ).
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.dynamics.flow import Forces, Path
from widelimit.dynamics.meanfield import Resolution, follow, usual_nodes
from widelimit.fluctuation.observables import Queries, evaluate, observe, require_differentiable
from widelimit.numerics.stiff import StiffPart
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.checks import checked_seed, whole_number
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.memory import require_memory

_PATHS_PER_CALL, _TOLERANCE = 128, 3e-4
# The midpoint rule gives a fast mode its true variance at any step, but takes rate·step/4 steps to get there.
_MOST_STEP_TIMES_RATE = 8.0


@compiled("neuron")
def _step(
    neuron: AnyNeuron,
    forces: Forces,
    theta: Array,
    residual: Array,
    basis: Array | None,
    size: Array,
    draws: Array,
    masses: Array,
    displacements: Array,
) -> Array:
    """One step of the midpoint rule. `draws` (2, paths, rows) are normal increments for rows and labels."""
    rule, root = forces.rule, jnp.sqrt(forces.rule.weights)
    features = neuron.at(rule.x, theta)
    stiff = StiffPart(features, root, basis)
    # These increments of the G-process have the covariance (3.4).
    kick = residual * (draws[0] - jnp.outer(draws[0] @ root, root)) + jnp.sqrt(rule.noise_variance) * draws[1]
    by_masses = root * (masses @ features.values().T) / features.neurons
    middle = displacements
    for _ in range(2):  # The curvature is explicit, so it needs a second look at the middle.
        force = features.curve(rule.weights * residual, middle) - forces.decay * middle
        known = displacements + size / 2 * force
        excess = stiff.solve(size / 2, stiff.push(middle) + by_masses, middle, known, kick / 2)
        middle = known - stiff.pull((size * excess + kick) / 2)
    return 2 * middle - displacements


def _knots(path: Path, times: Floats) -> Floats:
    counts = np.ceil(np.diff(path.times) * path.top_rates / _MOST_STEP_TIMES_RATE).astype(int) + 1
    spans = zip(pairwise(path.times), counts, strict=True)
    knots = np.concatenate([times, *(np.linspace(*span, count, endpoint=False) for span, count in spans)])
    return np.unique(knots[knots <= times.max()])


def _displacements(
    path: Path, knots: Floats, masses: Floats, strength: float, rng: np.random.Generator
) -> Iterator[tuple[float, Floats]]:
    """Each knot, and the displacements (paths, parameters, particles) there, under noise of this strength."""
    moved = np.zeros((len(masses), *path.thetas.shape[1:]), np.float32)
    yield knots[0], moved
    for before, now in pairwise(knots):
        size = float(now - before)
        middle = before + size / 2
        theta, basis = path.at(middle), path.bases_at(middle)
        residual = path.residuals_at(np.array([middle]))[0]
        draws = rng.standard_normal((2, len(masses), len(residual)), np.float32) * (strength * size) ** 0.5
        moved = _step(path.neuron, path.forces, theta, residual, basis, size, draws, masses, moved)
        yield now, moved


def forward(
    problem: Problem, x: Queries, times: ArrayLike, *, paths: int = 256, seed: int = 0, particles: int = 512
) -> Floats:
    """Draw paths of the limiting fluctuation process η*, by solving the forward equation (3.5).

    Their covariance is width times that of `solve(problem, x, times=times, limit=True)`, which is the quicker
    way to the law itself. Like (3.5), they ignore injected noise.

    Args:
        problem: A `Network` with a smooth neuron, under `SGD` and squared loss.
        x: Queries or a test function, as in `solve`.
        times: Training times, from 0 to step_size·steps.
        paths: How many to draw.
        seed: Fixes the particles and the paths.
        particles: How many stand for the law of a neuron.

    Returns:
        ⟨φ, η*⟩, which stands for √width·(ŷ − the flow's prediction), of shape (paths, times, queries).
    """
    problem = checked_problem(problem)
    problem.require_mean_field("forward")
    training, observables = problem.training, observe(problem, x, np.asarray(times))
    require_differentiable(problem, observables)
    paths, particles = whole_number("paths", paths), whole_number("particles", particles)
    when, rng = observables.times, np.random.default_rng(checked_seed(seed))
    assert when is not None
    numbers = particles * problem.parameters * (8 * _PATHS_PER_CALL + 2 * math.prod(observables.shape))
    require_memory(
        4 * numbers + 8 * paths * math.prod(observables.shape), "forward", "use fewer paths or queries"
    )
    result = np.empty((paths, *observables.shape))
    strength = problem.network.width * training.step_size / training.batch_size
    with single_blas_thread(), precision(np.float32):
        resolution = Resolution(particles, usual_nodes(problem.data, 1), _TOLERANCE, double=False)
        path = follow(problem, rng, resolution, limit=True, injected=False)
        knots, probes = _knots(path, when), [evaluate(observables, path.at(time)) for time in when]
        for part in chunks(paths, _PATHS_PER_CALL):
            masses = rng.standard_normal((_PATHS_PER_CALL, particles), np.float32) * particles**0.5
            masses -= masses.mean(axis=1, keepdims=True)
            for now, displacements in _displacements(path, knots, masses, strength, rng):
                for index in np.flatnonzero(when == now):
                    values, gradients = probes[index]
                    total = masses @ values.T + np.tensordot(displacements, gradients, ([1, 2], [1, 2]))
                    result[part, index] = total[: part.stop - part.start] / particles
    return result
