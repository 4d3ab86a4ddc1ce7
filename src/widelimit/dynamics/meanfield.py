"""A problem's mean-field flow, carried by particles."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from widelimit.dynamics.flow import FiniteSteps, Path, integrate_flow
from widelimit.dynamics.network import TrainedNetwork
from widelimit.numerics.quadrature import even_points, match_moments
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Data, Table
from widelimit.problem.distributions import Independent, Normal
from widelimit.problem.rules import resolving_rule
from widelimit.problem.spec import SGD, Problem, checked_problem
from widelimit.runtime.arrays import Floats, bucket
from widelimit.runtime.checks import checked_seed, finite_array, real_number, whole_number
from widelimit.runtime.errors import DivergenceError


class Resolution(NamedTuple):
    """How finely parameters, data and time are resolved."""

    particles: int
    nodes: int  # At the least: a population's target may need more.
    tolerance: float
    double: bool  # float32 is twice as fast, and its rounding is far below the error of a loose tolerance.
    rule_tolerance: float = 1e-3


def usual_nodes(data: Data, level: int = 0) -> int:
    """The rows of a quadrature rule for `data`; each `level` doubles them."""
    if isinstance(data, Table):
        return len(data.y)
    if data.dim == 1:
        return (32 if isinstance(data.inputs, Normal) else 24) << level
    return (256 if data.dim == 2 else 512) << level


def initial_particles(problem: Problem, rng: np.random.Generator, count: int) -> Floats:
    """Points (parameters, particles) that stand for the law of a neuron's initial weights."""
    # A symmetric rule would stay on a symmetric branch of the flow, which can be unstable.
    init = problem.init
    points = init.from_uniform(even_points(rng, count, problem.parameters))
    return match_moments(points, *init.moments()).T if isinstance(init, Independent) else points.T


def _noise_paths(training: SGD, rng: np.random.Generator, shape: tuple[int, ...], tolerance: float) -> Floats:
    """White noise cut to its first Legendre modes in time, as Chebyshev coefficients (terms, *shape).

    A smooth path suits the integrator, and Legendre modes are finest at both ends of training: where the
    particles move fastest, and where no time is left to forget a kick.
    """
    forgetting = training.duration * training.weight_decay
    terms = min(bucket(int((32 + 2 * forgetting) * (0.001 / tolerance) ** (1 / 3))), 512)
    points = chebyshev.chebpts1(terms)
    modes = legendre.legvander(points, terms - 1) * np.sqrt((2 * np.arange(terms) + 1) / training.duration)
    strength = training.weight_noise / np.sqrt(training.step_size)
    coefficients = np.linalg.solve(chebyshev.chebvander(points, terms - 1), strength * modes)
    draws = rng.standard_normal((terms, *shape))
    # Opposite noises cancel the odd part of the sampling error, and exact second moments most of the rest.
    slow = min(terms, shape[1] // (4 * shape[0]))
    if slow:
        matched = match_moments(draws[:slow].reshape(-1, shape[1]).T, np.zeros(()), np.ones(()))
        draws[:slow] = matched.T.reshape(slow, *shape)
    return np.tensordot(coefficients, draws, 1)


def follow(
    problem: Problem,
    rng: np.random.Generator,
    resolution: Resolution,
    *,
    limit: bool,
    injected: bool = True,
    variant: int = 0,
    most_steps: int | None = None,
) -> Path:
    """The flow of `problem` from fresh particles; unless `limit`, with the first effects of finite steps.

    With `injected` noise, the second half of the particles start as the first, and get the opposite noise.
    """
    training = problem.training
    theta = initial_particles(problem, rng, resolution.particles)
    noise = None
    if injected and training.weight_noise and training.steps:
        noise = _noise_paths(training, rng, theta.shape, resolution.tolerance)
        theta, noise = np.concatenate([theta, theta], axis=-1), np.concatenate([noise, -noise], axis=-1)
    step = 0.0 if limit else training.step_size
    rule = resolving_rule(problem.data, resolution.nodes, rng, resolution.rule_tolerance, variant)
    path = integrate_flow(
        problem.network.neuron,
        rule,
        np.ascontiguousarray(theta, np.float64 if resolution.double else np.float32),
        training.weight_decay,
        training.duration,
        resolution.tolerance,
        finite=FiniteSteps(step / 2, step / (4 * training.batch_size)),
        noise=noise,
        most_steps=most_steps,
    )
    if training.step_size * (rate := path.top_rate + training.weight_decay) >= 2:
        raise DivergenceError(
            f"Training diverges at step_size={training.step_size:g}: the loss reaches a curvature of "
            f"{rate:.3g}, so step_size must be below {2 / rate:.3g}. Lower it, or scale the inputs and "
            "targets to about unit variance."
        )
    return path


def training_times(name: str, times: ArrayLike, duration: float) -> Floats:
    """`times` as an array, checked to lie between the start and the end of training."""
    array = finite_array(name, times)
    if array.size == 0 or array.min() < 0 or array.max() > duration * (1 + 1e-9):
        raise ValueError(
            f"{name} must lie between 0 and step_size·steps = {duration:g} (for Adam and Momentum, the "
            f"number of epochs); got {array}."
        )
    return np.minimum(array, duration)


def training_time(time: float, training: SGD) -> float:
    """One such time."""
    return float(training_times("time", real_number("time", time), training.duration))


@dataclass(frozen=True, eq=False)
class Flow:
    """Where training takes an infinitely wide network. Time is step_size·steps, from 0 to `duration`."""

    problem: Problem
    path: Path = field(repr=False)

    @property
    def duration(self) -> float:
        """The time at which training ends."""
        return self.problem.training.duration

    def network(self, time: float | None = None) -> TrainedNetwork:
        """The particles at `time`, or at the end, as a network; its `weights` sample the law of a neuron."""
        when = self.duration if time is None else training_time(time, self.problem.training)
        data = self.problem.data
        return TrainedNetwork(self.path.at(when).T, self.path.neuron, data.dim, columns=data.columns)

    def predict(self, x: ArrayLike, time: float | None = None) -> Floats:
        """The limiting prediction at each row of `x`, at `time` or at the end."""
        return self.network(time).predict(x)

    def loss(self, time: float | None = None) -> float:
        """Half the mean squared error over the data, label noise included, at `time` or at the end."""
        rule = self.path.forces.rule
        return float(rule.weights @ (rule.target - self.predict(rule.x, time)) ** 2 + rule.noise_variance) / 2


def flow(
    problem: Problem,
    *,
    seed: int = 0,
    particles: int = 2048,
    nodes: int | None = None,
    tolerance: float = 1e-3,
) -> Flow:
    """Solve the mean-field equation (3.3) of the paper.

    Args:
        problem: Its width, batch size, injected noise and averaging play no part in that equation.
        seed: Scrambles the particles. The gap between two seeds shows the error.
        particles: How many stand for the law of a neuron; a power of two is best.
        nodes: The rows of the quadrature rule for a `Population`; by default, as many as its target needs.
        tolerance: The relative error allowed in one time step.

    Returns:
        The flow, whose predictions, loss and neurons can be read at any time.

    Raises:
        DivergenceError: Real steps of this size would diverge.
        UnresolvedError: The flow blows up.
    """
    problem = checked_problem(problem)
    problem.require_mean_field("flow")
    resolution = Resolution(
        whole_number("particles", particles),
        usual_nodes(problem.data, level=1) if nodes is None else whole_number("nodes", nodes),
        real_number("tolerance", tolerance, positive=True, most=0.1),
        double=True,
        rule_tolerance=1e-3 if nodes is None else np.inf,
    )
    rng = np.random.default_rng(checked_seed(seed))
    with single_blas_thread():
        return Flow(problem, follow(problem, rng, resolution, limit=True, injected=False))
