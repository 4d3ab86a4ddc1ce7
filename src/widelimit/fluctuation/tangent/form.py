"""The tangent form: the law of a training's predictions at any queries, from a few of its networks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from widelimit.estimate.blend import TINY
from widelimit.estimate.samples import deviations
from widelimit.estimate.signs import Rows
from widelimit.fluctuation.tangent.accuracy import Accuracy
from widelimit.fluctuation.tangent.probed import Probed, probe_count
from widelimit.fluctuation.tangent.probes import probe_rows, remoteness
from widelimit.fluctuation.tangent.response import Factors, Response, Scales, output_directions, squares
from widelimit.fluctuation.tangent.runs import Run, predict_run
from widelimit.fluctuation.tangent.storage import read_parts, write_parts
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.interop.networks import AnyNetwork, UserNetworks
from widelimit.law.details import Evidence
from widelimit.law.law import Details, Law
from widelimit.law.predictions import Predictions
from widelimit.numerics.spectral import relaxation
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.checks import input_rows
from widelimit.runtime.memory import require_memory

# Fitted by the `constants` of benchmarks/tables.py and networks.py: the relative error of the data's part
# under known dynamics, what a leverage of ½ adds, and what a fitted ridge adds, twice over with classes.
_DATA_ERROR, _DATA_LEVERAGE_ERROR, _DATA_RIDGE_ERROR = 0.4, 0.7, 0.2
# With classes, on the leverage squared: a boundary that rests on a few rows jumps when one of them is gone.
_DATA_BOUNDARY_ERROR = 5.0
_REMOTE_ERROR = 0.5  # Of the variance far from the rows, where no probe checks the theory.
_SITES_AT_ONCE = 1024


class Variances(NamedTuple):
    """The parts of a prediction's variance, as in `Law`; each is (queries,), or (queries, outputs)."""

    init: Floats
    sgd: Floats
    data: Floats


@dataclass(frozen=True, eq=False, repr=False)
class TangentForm:
    """What `linearise` returns: the law of predictions over retrainings, at any queries.

    Results have an axis for the outputs after that for the queries if there are several. Logits are centred.

    Attributes:
        problem: What is taken to have given the networks. Its `training` is `None` if it is unknown.
        reason: What the form rests on, in words.
    """

    problem: Problem
    runs: Sequence[Run]
    response: Response
    accuracy: Accuracy | Probed
    reason: str = ""
    users: UserNetworks | None = None
    outlying: dict[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, theory: Theory, runs: Sequence[Run], scales: Scales, probes: Floats | None = None) -> Self:
        """The `theory` of some `runs`, fitted to them at the user's `probes` or else between the rows."""
        problem, response = theory.problem, Response.of(theory, runs[0][0], scales)
        if len(runs) == 1:
            sizes = problem.network.width, len(theory.sites.rows)
            return cls(problem, runs, response, Accuracy.usual(*sizes, theory.fullness(1), response.leverage))
        rows = probe_rows(problem.data, probe_count(problem), probes)
        values = [predict_run(problem, run, rows) for run in runs]
        return cls(problem, runs, response, Probed.of(problem, response, rows, values))

    def __repr__(self) -> str:
        return f"TangentForm({self.network}, {self.problem.data}, rank={len(self.response.resampling)})"

    @property
    def network(self) -> AnyNetwork:
        """The first of the networks."""
        return self.runs[0][0]

    def _queries(self, x: ArrayLike) -> Floats:
        data = self.problem.data
        return self.users.rows("x", x) if self.users else input_rows("x", x, data.dim, data.columns)

    def law(self, x: ArrayLike) -> Law:
        """The law at the rows of `x` (queries, inputs)."""
        return FormAtQueries(self, self._queries(x)).law()

    def variances(self, x: ArrayLike) -> Variances:
        """The parts `init`, `sgd` and `data` of the variance at each row of `x` (queries, inputs)."""
        law = self.law(x)
        return Variances(law.init_variance, law.sgd_variance, law.data_variance)

    def covariance(self, x: ArrayLike, *, data: bool = False) -> Floats:
        """The covariance between the rows of `x` over retrainings; with `data`, on fresh samples."""
        return FormAtQueries(self, self._queries(x)).covariance(data=data)

    def influence(self, x: ArrayLike) -> Floats:
        """What one copy of each row of the table adds to each prediction: (queries, rows), in float32."""
        queries, problem = self._queries(x), self.problem
        if not isinstance(table := problem.data, Table):
            raise ValueError("influence is about the rows of a Table; a Population has none.")
        needed = 4 * len(table.y) * (len(queries) * problem.outputs + 3 * len(self.response.resampling))
        require_memory(needed, "influence", "ask for fewer queries")
        effects = self.response.influence(problem, [run[0] for run in self.runs], queries)
        return effects.reshape(len(queries), problem.outputs, -1) if problem.outputs > 1 else effects

    def to_arrays(self) -> dict[str, Floats]:
        """Everything but the problem, as plain arrays for a file. The landmarks are training inputs."""
        if self.users and self.users.transform and self.users.transform.has_steps:
            raise ValueError(
                "These pipelines transform their inputs, which arrays cannot hold; pickle the form."
            )
        return write_parts(self.problem, self.runs, self.response, self.accuracy)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Floats], problem: Problem) -> Self:
        """The form that gave `to_arrays`, whose `problem` this is."""
        with single_blas_thread():  # As when it was made, so that it rounds alike.
            return cls(problem := problem.pinned(), *read_parts(arrays, problem))


def _inherited(problem: Problem) -> float:
    """The share of the neurons' spread that the initial weights gave, and not injected noise."""
    if not problem.mean_field or not ((sgd := problem.training).weight_noise and sgd.steps):
        return 1.0
    start = problem.init.sample(np.random.default_rng(0), 1024, problem.parameters)
    rate = 2 * sgd.step_size * sgd.weight_decay
    kept = start.var(axis=0).mean() * np.exp(-rate * sgd.steps)
    return float(kept / (kept + sgd.weight_noise**2 * relaxation(rate, sgd.steps)))


class FormAtQueries(Details):
    """A form at fixed queries, blended with its runs. The theory is read a few queries at a time.

    `predictions` (runs, iterates, queries, outputs) are those of more runs than the form has kept.
    """

    def __init__(self, form: TangentForm, x: Floats, predictions: Floats | None = None) -> None:
        self._form, self._x, problem = form, x, form.problem
        self._shape = (len(x), problem.outputs) if problem.outputs > 1 else (len(x),)
        if predictions is None:
            predictions = np.array([predict_run(problem, run, x) for run in form.runs])
        self._values = predictions.reshape(*predictions.shape[:2], -1)
        self._remoteness = np.repeat(remoteness(problem.data, x), problem.outputs)
        self._slow, self._fast, self._data = np.hstack(
            [list(map(squares, each)) for _, each in self._chunks()]
        )
        doubt = _REMOTE_ERROR * self._remoteness
        if isinstance(form.accuracy, Accuracy):
            self._blend = form.accuracy.blend(self._slow, self._fast, self._values, doubt)
            return
        rows = Rows(predictions, theory=(self._slow + self._fast).reshape(len(x), -1))
        self._blend, level_error = form.accuracy.at(rows, doubt)
        runs = Predictions(
            predictions[:, 0], problem.output_kind, "logits" if problem.classifies else "values"
        )
        self.evidence = Evidence(runs, form.outlying, runs, level_error)

    def _chunks(self) -> Iterator[tuple[slice, Factors]]:
        """Some of the sites, and the theory there."""
        problem = self._form.problem
        for part in chunks(len(self._x), max(_SITES_AT_ONCE // problem.outputs, 1)):
            with single_blas_thread():
                factors = self._form.response.at(
                    self._x[part], output_directions(problem, part.stop - part.start)
                )
            yield slice(part.start * problem.outputs, part.stop * problem.outputs), factors

    def _blended_factors(self, *, data: bool = False) -> Iterator[Floats]:
        """A factor of the covariance, a few queries at a time."""
        growth = data * self._form.response.bootstrap_growth
        for sites, (slow, fast, rows) in self._chunks():
            seen = deviations(self._values[:, :, sites]).reshape(-1, len(slow)).T * np.sqrt(
                1 - self._blend.trust[sites, None]
            )
            # The theory gives the correlations, at whatever size the blend leaves for it.
            left = np.maximum(self._blend.variance[sites] - squares(seen), 0)
            share = (left / (self._slow + self._fast + TINY)[sites])[:, None]
            factor = np.hstack([slow * np.sqrt(share), fast * np.sqrt(share), seen])
            if self._form.problem.classifies and len(self._shape) > 1:
                # Each logit was scaled by itself, so centre them again, at the same variances.
                by_row = factor.reshape(-1, self._shape[1], factor.shape[1])
                factor = (by_row - by_row.mean(axis=1, keepdims=True)).reshape(factor.shape)
                factor *= np.sqrt(self._blend.variance[sites] / (squares(factor) + TINY))[:, None]
            yield np.hstack([factor, slow * np.sqrt(growth), rows]) if data else factor

    def law(self) -> Law:
        variance, error = (array.reshape(self._shape) for array in self._blend[:2])
        mean = self._values[:, 0].mean(axis=0).reshape(self._shape)
        mean_error = np.sqrt(variance / len(self._values))
        return Law(self._form.problem, mean, variance, error, mean_error, "tangent", self, self._form.reason)

    def init_variance(self) -> Floats:
        # Runs cannot tell the parts apart, so the theory splits their total.
        share = _inherited(self._form.problem) * (self._slow + TINY) / (self._slow + self._fast + TINY)
        return (share * self._blend.variance).reshape(self._shape)

    def covariance(self, *, data: bool = False) -> Floats:
        require_memory(24 * len(self._slow) ** 2, "The covariance", "ask for fewer queries")
        factor = np.vstack(list(self._blended_factors(data=data)))
        return (factor @ factor.T).reshape(self._shape * 2)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        parts, noise = [], None
        for factor in self._blended_factors():
            noise = rng.standard_normal((count, factor.shape[1]), np.float32) if noise is None else noise
            parts.append(noise @ factor.T.astype(np.float32))
        return np.hstack(parts, dtype=np.float64)

    def data_variance(self) -> Floats:
        return (self._data + self._form.response.bootstrap_growth * self._slow).reshape(self._shape)

    def data_error(self) -> Floats:
        response, classifies = self._form.response, self._form.problem.classifies
        # Leaving a row out magnifies its residual by 1/(1 − leverage), and with it all that is not linear.
        usual = (
            _DATA_ERROR
            + _DATA_LEVERAGE_ERROR * response.leverage / max(1 - response.leverage, 0.1)
            + _DATA_RIDGE_ERROR * (response.ridge != 1) * (1 + classifies)
            + _DATA_BOUNDARY_ERROR * response.leverage**2 * classifies
        )
        return (usual * (1 + self._remoteness)).reshape(self._shape)

    def influence(self) -> Floats:
        return self._form.influence(self._x)
