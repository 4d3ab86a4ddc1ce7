"""Mean-field Langevin training of a finite network, in float32: the slow way to the Gibbs equilibrium."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from widelimit.dynamics.network import TrainedNetwork, member_outputs
from widelimit.equilibrium.design import double_precision
from widelimit.equilibrium.dual import Dual, Expansion
from widelimit.equilibrium.objective import Decays, Form, Objective, Potential, prior_draw
from widelimit.equilibrium.relaxation import relaxed
from widelimit.problem.data import Data, Rule
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.rules import MOST_NODES, resolving_rule
from widelimit.runtime.arrays import Floats, bucket, pad
from widelimit.runtime.checks import checked_seed, input_rows, real_number, whole_number
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.errors import DivergenceError, UnresolvedError
from widelimit.runtime.memory import require_memory

_NUMBERS_PER_BLOCK = 2**18
_NODES_PER_INPUT, _RULE_TOLERANCE = 32, 1e-4
_BATCHES = 8
_SNAPSHOT_NEURONS, _FEWEST_SNAPSHOTS, _MOST_SNAPSHOTS = 2**14, 8, 64
_SETTLED_STEPS, _FORGETTING = 100, 0.98  # Of the test for instability.


@dataclass(frozen=True, eq=False, repr=False)
class LangevinRun:
    """One run of `langevin`. Its statistics use the second half, and leave the first for settling.

    Attributes:
        network: The network after the last step, with rows (a, w, b) of a·act(w·x + b).
        predictions: ŷ at the queries along the run, of shape (records, queries).
    """

    network: TrainedNetwork
    predictions: Floats
    _dual: Dual
    _queries: Floats
    _snapshots: Floats  # (times, parameters, neurons), spread over the second half.

    def __repr__(self) -> str:
        return f"LangevinRun(width={self.network.width}, records={len(self.predictions)})"

    @property
    def _settled(self) -> Floats:
        return self.predictions[len(self.predictions) // 2 :].astype(np.float64)

    @property
    def mean(self) -> Floats:
        """The time average of ŷ at each query."""
        return self._settled.mean(axis=0)

    @property
    def covariance(self) -> Floats:
        """The covariance of ŷ over time, of shape (queries, queries)."""
        return np.atleast_2d(np.cov(self._settled, rowvar=False))

    @property
    def standard_error(self) -> Floats:
        """The noise in `mean`, from eight batch means. Unlike `error`, it trusts that the run has settled."""
        means = [batch.mean(axis=0) for batch in np.array_split(self._settled, _BATCHES)]
        return np.std(means, axis=0, ddof=1) / np.sqrt(_BATCHES)

    @cached_property
    def error(self) -> Floats:
        """The estimated distance of `mean` from the equilibrium that `gibbs` solves for, at each query.

        Besides `standard_error`, it counts the drift of ŷ, and how far ŷ moves if the amplitudes settle and
        the neurons may cross every barrier. So it is large for a run that is unsettled, trapped or narrow.
        """
        dual, form = self._dual, self._dual.objective.form
        residual = dual.target - dual.root * member_outputs(form.neuron, self._snapshots, dual.x).mean(axis=0)
        earlier, later = (half.mean(axis=0) for half in np.array_split(self._settled, 2))
        in_time = np.hypot(self.standard_error, later - earlier)
        with double_precision():
            try:
                tilt = relaxed(dual, self._snapshots[:, 1:].swapaxes(0, 1), residual, 1e-4)
            except UnresolvedError:  # Further training can move ŷ by at most the residual.
                return np.hypot(in_time, np.linalg.norm(residual))
            shift = Expansion.of(tilt).at(form, self._queries) - self.mean
        # The shift is itself uncertain, so a query where it happens to cross zero gets its size on the rows.
        return np.hypot(in_time, np.maximum(np.abs(shift), np.linalg.norm(tilt.residual - residual)))


class _Scheme(NamedTuple):
    step_size: float
    noise_scale: float  # Of each of the two normals that a step adds.
    decays: Decays
    record_every: int


class _Chain(NamedTuple):
    step: Array
    theta: Array
    normals: Array  # Of the last step.
    force: Array  # Of the last step.
    # Exponential moving sums, whose ratio is the force's autocorrelation at a lag of one step.
    force_product: Array
    force_square: Array


@compiled("form", "block")
def _advance(
    form: Form, block: int, rule: Rule, x: Array, seed: int, scheme: _Scheme, chain: _Chain, until: Array
) -> tuple[_Chain, Array]:
    """Go on to step `until`, within one block of steps. Return a row for each of its steps, filled if due."""
    first = chain.step // block * block
    normals = jax.random.normal(jax.random.fold_in(jax.random.key(seed), first), (block, *chain.theta.shape))

    def step(index: Array, state: tuple[_Chain, Array]) -> tuple[_Chain, Array]:
        chain, records = state
        features = form.neuron.at(rule.x, chain.theta)
        force = features.force(rule.weights, features.residual(rule.target))
        force -= form.penalty_gradient(chain.theta, scheme.decays)
        theta = chain.theta + scheme.step_size * force + scheme.noise_scale * (chain.normals + normals[index])
        prediction = jax.lax.cond(
            (chain.step + 1) % scheme.record_every == 0,
            lambda: form.neuron.at(x, theta).output(),
            lambda: jnp.zeros(len(x)),
        )
        product = _FORGETTING * chain.force_product + jnp.vdot(force, chain.force)
        square = _FORGETTING * chain.force_square + jnp.vdot(force, force)
        chain = _Chain(chain.step + 1, theta, normals[index], force, product, square)
        return chain, records.at[index].set(prediction)

    return jax.lax.fori_loop(chain.step - first, until - first, step, (chain, jnp.zeros((block, len(x)))))


def _require_stable(chain: _Chain, step_size: float) -> None:
    """Below the limit of stability, this scheme never makes a force oppose the one before it."""
    steps, product, square = int(chain.step), float(chain.force_product), float(chain.force_square)
    if not np.isfinite(product + square) or (steps >= _SETTLED_STEPS and product < -0.5 * square):
        raise DivergenceError(
            f"Langevin dynamics was unstable within {steps} steps at step_size={step_size:g}; "
            "lower step_size, or scale the inputs and targets to about unit variance."
        )


def _simulate(
    form: Form, rule: Rule, x: Floats, scheme: _Scheme, theta: Floats, steps: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """The recorded predictions at `x`, and snapshots of the weights from halfway to the last step."""
    block = int(np.clip(_NUMBERS_PER_BLOCK // (theta.size + bucket(len(x), 4)), 1, 1024))
    every = scheme.record_every
    theta, zero = theta.astype(np.float32), np.float32(0)
    first = np.int32(0), theta, rng.standard_normal(theta.shape, np.float32), 0 * theta, zero, zero
    count = np.clip(_SNAPSHOT_NEURONS // theta.shape[1], _FEWEST_SNAPSHOTS, _MOST_SNAPSHOTS)
    snapshot_steps = set(np.linspace(steps // 2, steps, count).round().astype(int).tolist())
    records, snapshots = [], []
    with precision(np.float32):
        padded = (
            rule.padded(bucket(len(rule.x)), np.float32),
            pad(x.astype(np.float32), bucket(len(x), 4), repeat=True),
        )
        fixed = jax.device_put((*padded, int(rng.integers(2**31)), scheme))
        chain = _Chain(*jax.device_put(first))
        for done, until in pairwise(sorted({*range(0, steps, block), *snapshot_steps})):
            chain, predictions = _advance(form, block, *fixed, chain, np.int32(until))
            _require_stable(chain, scheme.step_size)
            due = np.arange(done + -(done + 1) % every, until, every) % block
            records.append(np.asarray(predictions)[due, : len(x)])
            if until in snapshot_steps:
                snapshots.append(np.asarray(chain.theta))
    return np.concatenate(records), np.array(snapshots)


def langevin(
    data: Data,
    x: ArrayLike,
    *,
    amplitude_decay: float,
    hidden_decay: float | None = None,
    temperature: float,
    step_size: float,
    steps: int,
    width: int | None = None,
    start: TrainedNetwork | Floats | None = None,
    record_every: int = 1,
    seed: int = 0,
    neuron: AnyNeuron | None = None,
    potential: Potential | None = None,
) -> LangevinRun:
    """Simulate dθ = −width·∇J dt + √(2β) dB with full-batch gradients. `gibbs` gives its wide limit.

    Each step adds the mean of two successive normals, the scheme of Leimkuhler and Matthews. It costs no
    more than Euler's, and has no bias from the step where J is quadratic.

    The penalties, `neuron`, `start` and `seed` are as for `stationary`, but a start's amplitudes matter.

    Args:
        data: A `Table`, or a `Population`, for which a fixed rule of up to 1,024 points stands.
        x: Where to record predictions, of shape (queries, inputs).
        temperature: β, above 0.
        step_size: The time step.
        steps: The number of steps; at least 16 records.
        width: The number of neurons. They start from the prior; with a `potential`, z starts from N(0, I).
        record_every: The number of steps between records.

    Returns:
        The last network, and the predictions along the way with their mean, covariance and error.

    Raises:
        DivergenceError: The step size is too large.
    """
    objective = Objective.checked(data, neuron, amplitude_decay, hidden_decay, potential, start)
    theta = objective.start(width, start, seed)
    temperature = real_number("temperature", temperature, positive=True)
    step_size = real_number("step_size", step_size, positive=True)
    every = whole_number("record_every", record_every)
    steps = whole_number("steps", steps, least=2 * _BATCHES * every)
    x = input_rows("x", x, data.dim, data.columns)
    rng = np.random.default_rng([checked_seed(seed), 1])
    if start is None:
        theta = prior_draw(objective, temperature, theta.shape[1], rng)
    rule = resolving_rule(objective.data, min(_NODES_PER_INPUT**data.dim, MOST_NODES), rng, _RULE_TOLERANCE)
    needed = 12 * (steps // every) * len(x) + 24 * (len(rule.x) + len(x)) * theta.shape[1]
    require_memory(needed, "Langevin dynamics", "raise record_every, or use fewer rows, queries or neurons")

    scheme = _Scheme(step_size, (temperature * step_size / 2) ** 0.5, objective.decays, every)
    predictions, snapshots = _simulate(objective.form, rule, x, scheme, theta, steps, rng)
    denser = resolving_rule(objective.data, 2 * len(rule.x), rng, _RULE_TOLERANCE)  # To judge the result by.
    dual = Dual.on(objective, denser, temperature)
    return LangevinRun(objective.network(snapshots[-1]), predictions, dual, x, snapshots)
