"""The tangent form of one trained network: factorised once, then read at any queries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.law import Details, Law
from widelimit.fluctuation.tangent.jitter import Jitter
from widelimit.fluctuation.tangent.kernels import LandmarkKernel
from widelimit.fluctuation.tangent.response import Response, mobility
from widelimit.fluctuation.tangent.rows import REMOTE_ERROR, Rows
from widelimit.numerics.spectral import leading_modes, relaxation
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.checks import input_rows, whole_number
from widelimit.problem.data import Data, Table
from widelimit.problem.smoothness import require_smooth
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.memory import require_memory

RANK = 512
_MOST_JITTER_RANK = 128
_ROWS_PER_LANDMARK = 4
_MOST_CURVATURE_ROWS = 2**16
# The neurons are a sample of their own law, so some of them serve as well as all.
_FEWEST_NEURONS, _MOST_NEURONS, _MOST_WEIGHTS = 64, 2048, 2**18
MOST_NETWORKS = 4
_QUERIES_AT_ONCE = 1024
# Typical relative errors of the variance that no run has checked, measured against ensembles: a floor, what
# too low a rank adds, and what a high leverage adds when there are no other runs' neurons.
_FLOOR_ERROR, _LOW_RANK_ERROR, _OWN_NEURONS_ERROR = 0.25, 0.7, 0.8
USELESS_WIDTH = 16  # Here the error of the theory reaches 100%.


class Variances(NamedTuple):
    """The parts of a prediction's variance, as in `Law`; each has one entry per query."""

    init: Floats
    sgd: Floats
    data: Floats


def _squares(factor: Floats) -> Floats:
    return np.einsum("qk,qk->q", factor, factor)


@dataclass(frozen=True, eq=False)
class TangentForm:
    """What `linearise` returns: the law of one trained network's predictions, at any queries.

    Attributes:
        problem: The training that is taken to have given the network.
        network: The trained network.
    """

    problem: Problem
    network: TrainedNetwork
    response: Response
    jitter: Jitter

    def __repr__(self) -> str:
        return f"TangentForm({self.network}, {self.problem.data}, rank={len(self.response.resampling)})"

    @cached_property
    def _shaking(self) -> Floats:
        return self.jitter.covariance(self.problem.training.steps, self.problem.training.averaged_steps)

    @cached_property
    def inherited(self) -> float:
        """The share of the neurons' spread that the initial weights gave, as opposed to injected noise."""
        training = self.problem.training
        if not training.weight_noise or not training.steps:
            return 1.0
        start = self.problem.init.sample(np.random.default_rng(0), 1024, self.problem.parameters)
        rate = 2 * training.step_size * training.weight_decay
        kept = start.var(axis=0).mean() * np.exp(-rate * training.steps)
        return float(kept / (kept + training.weight_noise**2 * relaxation(rate, training.steps)))

    def sources(self, x: Floats) -> Floats:
        """The variance from the neurons' spread, the last batches and the residuals: (3, queries)."""
        result = np.empty((3, len(x)))
        with single_blas_thread():
            for part in chunks(len(x), _QUERIES_AT_ONCE):
                contributions, columns = self.response.at(x[part], self.network.width)
                modes = self.jitter.at(x[part])
                result[0, part] = _squares(contributions.reshape(len(columns), -1))
                result[1, part] = np.maximum(np.einsum("qa,qa->q", modes @ self._shaking, modes), 0)
                result[2, part] = _squares(columns @ self.response.resampling)
        return result

    def factor(self, x: Floats, scales: ArrayLike) -> Floats:
        """The F whose F·Fᵀ is the covariance between queries: the three `sources`, each times its scale."""
        slow, fast, data = np.sqrt(np.asarray(scales, np.float64))
        contributions, columns = self.response.at(x, self.network.width)
        values, vectors = leading_modes(self._shaking.astype(np.float64))
        factors = [
            slow * contributions.reshape(len(x), -1),
            fast * self.jitter.at(x) @ (vectors * np.sqrt(values)),
        ]
        if data:
            factors.append(data * (columns @ self.response.resampling))
        return np.hstack(factors)

    def _queries(self, x: ArrayLike) -> Floats:
        return input_rows("x", x, self.problem.data.dim)

    def variances(self, x: ArrayLike) -> Variances:
        """The parts `init`, `sgd` and `data` of the variance at each row of `x`, in flat memory."""
        slow, fast, data = self.sources(self._queries(x))
        data += self.response.loosening * slow
        return Variances(self.inherited * slow, fast + (1 - self.inherited) * slow, data)

    def covariance(self, x: ArrayLike, *, data: bool = False) -> Floats:
        """The covariance between the rows of `x` over retrainings; with `data`, on fresh samples."""
        queries = self._queries(x)
        require_memory(24 * len(queries) ** 2, "The covariance", "ask for fewer queries")
        factor = self.factor(queries, [1 + data * self.response.loosening, 1, data])
        return factor @ factor.T

    def influence(self, x: ArrayLike) -> Floats:
        """What one copy of each row of the table adds to each prediction: (queries, rows), in float32."""
        queries, table = self._queries(x), self.problem.data
        if not isinstance(table, Table):
            raise ValueError("influence is about the rows of a Table; a Population has none.")
        needed = 4 * len(table.y) * (len(queries) + 3 * len(self.response.resampling))
        require_memory(needed, "influence", "ask for fewer queries")
        return self.response.influence(queries, table, table.y - self.network.predict(table.X))

    def law(self, x: ArrayLike) -> Law:
        """The law at the rows of `x`. Its `error` is the one typical of such forms; no run checks it."""
        queries = self._queries(x)
        init, sgd, data = self.variances(queries)
        response = self.response
        alone = len(response.layers) == 1
        bias = _LOW_RANK_ERROR * response.fullness**3 + alone * _OWN_NEURONS_ERROR * response.leverage
        among_rows = np.hypot(_FLOOR_ERROR + bias, USELESS_WIDTH / self.network.width)
        error = np.hypot(among_rows, REMOTE_ERROR * Rows.of(self.problem.data).remoteness(queries))
        mean = self.network.predict(queries)
        return Law(
            self.problem,
            mean,
            init + sgd,
            error,
            np.sqrt(init + sgd),
            "tangent",
            _Details(self, queries, data, init),
        )

    def to_arrays(self) -> dict[str, Floats]:
        """Everything but the problem, as plain arrays for a file. The landmarks are training inputs."""
        parts: dict[str, Any] = {
            "response": self.response,
            "response_kernel": self.response.kernel,
            "jitter": self.jitter,
            "jitter_kernel": self.jitter.kernel,
        }
        return {"weights": self.network.weights} | {
            f"{prefix}.{field.name}": value
            for prefix, part in parts.items()
            for field in fields(part)
            if isinstance(value := getattr(part, field.name), np.ndarray)
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], problem: Problem) -> Self:
        """The form that gave `to_arrays`. Only `influence` and `law` read the rows of the problem's table."""
        neuron = problem.network.neuron

        def under(prefix: str) -> dict[str, Any]:
            return {
                key.removeprefix(prefix): value for key, value in arrays.items() if key.startswith(prefix)
            }

        return cls(
            problem,
            TrainedNetwork(arrays["weights"], neuron, problem.data.dim),
            Response(LandmarkKernel(neuron, **under("response_kernel.")), **under("response.")),
            Jitter(LandmarkKernel(neuron, **under("jitter_kernel.")), **under("jitter.")),
        )


@dataclass(frozen=True, eq=False)
class _Details(Details):
    form: TangentForm
    x: Floats
    data: Floats
    init: Floats

    def init_variance(self) -> Floats:
        return self.init

    def covariance(self) -> Floats:
        return self.form.covariance(self.x)

    def data_variance(self) -> Floats:
        return self.data

    def influence(self) -> Floats:
        return self.form.influence(self.x)


def shape(rows: int, rank: int) -> tuple[int, int]:
    """The rows and landmarks that a form uses. Up to twice the rank, all rows cost no more than some."""
    return (rows, rows) if rows <= 2 * rank else (min(rows, _ROWS_PER_LANDMARK * rank), rank)


def build(problem: Problem, networks: Sequence[TrainedNetwork], rows: Rows, rank: int) -> TangentForm:
    """The form of the first of some `networks` that `problem` gave, whose data `rows` stand for."""
    network, neuron, training = networks[0], problem.network.neuron, problem.training
    neurons = np.clip(_MOST_WEIGHTS // problem.parameters, _FEWEST_NEURONS, _MOST_NEURONS)
    kept = np.random.default_rng(0).permutation(network.width)[:neurons]
    layers = np.array([each.weights[kept].T for each in networks[:MOST_NETWORKS]], np.float32, order="C")
    theta = layers[0]
    used, spanning = shape(len(rows.y), rank)
    require_memory(20 * used * spanning + 4 * spanning * theta.size, "The tangent form", "lower rank")
    with single_blas_thread():
        many = rows.thinned(max(_MOST_CURVATURE_ROWS, used))
        many = many._replace(y=many.y - network.predict(many.x))
        yields = mobility(neuron, theta, many.x, many.shares * many.y, training)

        some = many.thinned(used).shuffled()
        landmarks = some.x[:spanning].astype(np.float32)
        fit = Response.exact if len(landmarks) == len(some.y) else Response.low_rank
        response = fit(LandmarkKernel(neuron, theta, landmarks, yields), layers, some, network.width)
        plain = LandmarkKernel(
            neuron, theta, landmarks[: min(rank, _MOST_JITTER_RANK)], np.ones((), np.float32)
        )
        return TangentForm(problem, network, response, Jitter.fit(plain, some, training, network.width))


def linearise(
    network: TrainedNetwork,
    data: Data,
    training: SGD,
    *,
    others: Sequence[TrainedNetwork] = (),
    rank: int = RANK,
) -> TangentForm:
    """The tangent form of a network that you have trained already. It trains nothing.

    Args:
        network: From `train`, or `TrainedNetwork(weights, neuron)` for weights trained elsewhere.
        data: What it was trained on.
        training: How it was trained.
        others: More networks from the same training with other seeds. The first three are used, and even
            one removes most of the bias of the initial part on noisy tables.
        rank: How many training rows span the kernel; a table with at most twice as many is used whole.
            Time per query grows in proportion. Too low a rank overstates the initial part.
    """
    networks = [network, *others]
    for each in networks:
        if not isinstance(each, TrainedNetwork):
            raise ValueError(
                f"Each network must be a TrainedNetwork(weights, neuron); got {type(each).__name__}."
            )
        if each.weights.shape != network.weights.shape or each.neuron != network.neuron:
            raise ValueError(f"others must have the width, inputs and neuron of {network}; got {each}.")
    problem = Problem(Network(network.width, network.neuron), data, training)
    if network.inputs not in (None, data.dim):
        raise ValueError(
            f"The network takes {network.inputs} inputs, but data has {data.dim}; "
            "give the data that it was trained on."
        )
    require_smooth(network.neuron, data.dim)
    return build(problem, networks, Rows.of(data), whole_number("rank", rank))
