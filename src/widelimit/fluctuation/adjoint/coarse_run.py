"""A coarse run: training with few particles and long steps, each on fresh quadrature nodes."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.meanfield import initial_particles
from widelimit.fluctuation.adjoint.coarse_step import Draws, Settings, State, Step, take_step
from widelimit.fluctuation.adjoint.nodes import Nodes, fresh_nodes
from widelimit.problem.data import Population
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.memory import require_memory


class Coarseness(NamedTuple):
    """How a coarse run is resolved.

    Attributes:
        tolerance: The largest product of a step's duration and the particles' own curvature.
        check: Make a run to check the others by, with the same programs. It has half as many distinct
            particles, and steps twice as long.
        noise: Give the run this share of the variance of real batches.
    """

    particles: int
    nodes: int
    tolerance: float
    check: bool = False
    noise: float = 0.0


class Leg(NamedTuple):
    """The steps of one call of the program, along a leading axis. Only the first `taken` were taken."""

    taken: int
    nodes: Nodes
    steps: Step


@compiled("neuron")
def _advance(neuron: AnyNeuron, settings: Settings, state: State, draws: Draws) -> tuple[State, Step]:
    """Take a step for each of the `draws`, or until the next stop."""

    def fetch(index: Array | int) -> Draws:  # A step ahead, as in `loop_over`.
        return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, index, keepdims=False), draws)

    def take(carry: Any) -> Any:
        index, current, state, steps = carry
        state, step = take_step(neuron, settings, state, current)
        return index + 1, fetch(index + 1), state, jax.tree.map(lambda a, b: a.at[index].set(b), steps, step)

    def unfinished(carry: Any) -> Array:
        return (carry[0] < len(draws.batch)) & (carry[2].left > 0)

    nodes, theta = draws.nodes.y.shape[1:], jnp.shape(state.theta)
    shapes = (), theta, 2 * nodes, nodes, nodes, nodes, (), theta[1:]
    empty = Step(*(jnp.zeros((len(draws.batch), *shape)) for shape in shapes))
    return jax.lax.while_loop(unfinished, take, (0, fetch(0), state, empty))[2:]


def _number(value: float) -> Array:
    return jax.device_put(np.float32(value))


def _draws(problem: Problem, coarseness: Coarseness, rng: np.random.Generator) -> Iterator[Draws]:
    steps = 192 if coarseness.nodes <= 16 else 64  # In a leg, which must outlast the cost of a call.
    for nodes in fresh_nodes(problem.data, rng, steps, coarseness.nodes):
        batch, injected = np.zeros((steps, 2, coarseness.nodes), np.float32), None
        if coarseness.noise:
            rng.standard_normal(dtype=np.float32, out=batch)
        if problem.training.weight_noise:
            shape = steps, problem.parameters, coarseness.particles // 2
            half = problem.training.weight_noise * rng.standard_normal(shape, np.float32)
            injected = np.concatenate([half, -half], axis=2)
        yield Draws._make([nodes, batch, injected])


def _start(problem: Problem, coarseness: Coarseness, rng: np.random.Generator) -> tuple[Settings, State]:
    training, data, (particles, _, tolerance, check, noise) = problem.training, problem.data, coarseness
    label_variance = data.noise**2 if isinstance(data, Population) else 0
    numbers = training.step_size, training.steps, training.batch_size, training.weight_decay, label_variance
    settings = Settings(*np.array([*numbers, tolerance * (1 + check), noise], np.float32))
    # In a plane the particles' error falls so fast that half of them would say little about all.
    repeats = (1 + (check and problem.parameters > 2)) * (1 + bool(training.weight_noise))
    theta = np.tile(initial_particles(problem, rng, particles // repeats), repeats).astype(np.float32)
    direction = rng.standard_normal(theta.shape, np.float32)
    direction /= np.linalg.norm(direction, axis=0)
    zero, one, ones = np.float32(0), np.float32(1), np.ones(particles, np.float32)
    return settings, State._make([theta, 0 * theta, 0 * theta, zero, one, zero, direction, direction, ones])


class CoarseRun:
    """A coarse run of `problem`, which stops after each of so many real steps as `stops` gives.

    With injected noise, the second half of the particles mirror the first: they start at the same weights,
    and get the opposite noise.

    Attributes:
        thetas: The particles at each stop, and at step 0.
        legs: The steps that led to each stop from the one before.
        taken: How many steps that is in all.

    Raises:
        UnresolvedError: It blew up, or would need more than `most_steps` steps.
    """

    def __init__(
        self,
        problem: Problem,
        coarseness: Coarseness,
        stops: list[int],
        rng: np.random.Generator,
        most_steps: float = np.inf,
    ) -> None:
        self.problem, (self.settings, state) = problem, _start(problem, coarseness, rng)
        self.thetas: dict[int, Floats] = {0: np.asarray(state.theta)}
        self.legs: dict[int, list[Leg]] = {}
        self.taken, draws = 0, _draws(problem, coarseness, rng)
        step_bytes = 4 * (problem.parameters * coarseness.particles + coarseness.nodes**2)
        for before, stop in pairwise(sorted({0, *stops})):
            state, self.legs[stop] = state._replace(left=_number(stop - before)), []
            if problem.training.averaged_steps > 1:  # G changes quickly where the averaging begins.
                state = state._replace(allowed=_number(1))
            while (left := float(state.left)) > 0:
                # Steps may yet grow, so only a quarter of those that seem to be left are counted.
                if self.taken * (1 + left / (4 * (stop - left) + 1) * bool(self.legs[stop])) > most_steps:
                    raise UnresolvedError("Its steps must be so short that it would cost too much.")
                require_memory((self.taken + 64) * step_bytes, "The adjoint", "use method='runs'")
                given = next(draws)
                with precision(np.float32):
                    state, steps = jax.tree.map(
                        np.asarray, _advance(problem.network.neuron, self.settings, state, given)
                    )
                if not np.isfinite(state.theta).all():
                    raise UnresolvedError("Its particles blow up.")
                self.legs[stop].append(Leg(int(np.count_nonzero(steps.length)), given.nodes, steps))
                self.taken += self.legs[stop][-1].taken
            self.thetas[stop] = np.asarray(state.theta)

    @property
    def feedback(self) -> float:
        """The mean of `Step.feedback` over training."""
        total = sum(leg.steps.length @ leg.steps.feedback for legs in self.legs.values() for leg in legs)
        return float(total) / max(*self.thetas, 1)
