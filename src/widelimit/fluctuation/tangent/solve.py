"""The tangent method: the forms of a few real runs, scaled to those runs and blended with them."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.law import Details, Law
from widelimit.fluctuation.tangent.calibration import Calibration, Comparison
from widelimit.fluctuation.tangent.effort import plan
from widelimit.fluctuation.tangent.form import MOST_NETWORKS, TangentForm, build
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.fluctuation.tangent.runs import MOST_SAMPLES, Reading, read_run
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

# Where the theory fails, even the usual effort goes on training until the error is below this.
_WORST_USUAL_ERROR = 0.6
_THOROUGH_BELOW = 0.2
_SMALLEST_RTOL = 0.005  # About 100,000 runs.
# The error is itself an estimate, and the delivered one should not exceed the wanted one.
_MARGIN = 0.85


@dataclass(frozen=True, eq=False)
class _Linearised:
    """The first runs of a solve, each of which can be linearised, with the others lending their neurons."""

    problem: Problem
    networks: list[TrainedNetwork]
    rows: Rows
    rank: int

    def form(self, index: int) -> TangentForm:
        return build(self.problem, self.networks[index:] + self.networks[:index], self.rows, self.rank)


@dataclass(frozen=True, eq=False)
class _Details(Details):
    runs: _Linearised
    forms: list[TangentForm]
    x: Floats
    scales: Floats
    trust: Floats
    deviations: Floats
    data: Floats
    init: Floats

    def init_variance(self) -> Floats:
        return self.init

    def covariance(self) -> Floats:
        factors = [
            form.factor(self.x, self.scales) * np.sqrt(self.trust / len(self.forms))[:, None]
            for form in self.forms
        ]
        factor = np.hstack([*factors, self.deviations.T])
        return factor @ factor.T

    def data_variance(self) -> Floats:
        return self.data

    def influence(self) -> Floats:
        count = len(self.runs.networks)
        total = self.forms[0].influence(self.x)
        for form in [*self.forms[1:], *map(self.runs.form, range(len(self.forms), count))]:
            total += form.influence(self.x)
        total /= count
        return total


def _runs_wanted(fit: Calibration, runs: int, error: float) -> int:
    """Enough runs for this error, but at most four times as many, since the fit will change on the way."""
    needed = 1 + (runs - 1) * fit.noise * (1 / error**2 - 1 / fit.misfit)
    return min(max(math.ceil(needed), runs + 1), 4 * runs)


def _blend(
    runs: _Linearised, forms: list[TangentForm], fit: Calibration, x: Floats, predictions: Floats
) -> Law:
    remoteness = runs.rows.remoteness(x)
    trust, means = fit.trust(remoteness), predictions.mean(axis=0)
    members, samples, _ = predictions.shape
    deviations = (predictions - means).reshape(-1, len(x)) * np.sqrt((1 - trust) / (samples * (members - 1)))
    slow, fast, data = np.mean([form.sources(x) for form in forms], axis=0)
    slow, fast = fit.slow * slow, fit.fast * fast
    data += forms[0].response.loosening * slow
    variance = trust * (slow + fast) + np.einsum("rq,rq->q", deviations, deviations)
    # Runs cannot tell the parts apart, so the theory splits their total.
    share = forms[0].inherited * np.divide(slow, slow + fast, out=np.ones(len(x)), where=slow > 0)
    details = _Details(
        runs, forms, x, np.array([fit.slow, fit.fast, 0]), trust, deviations, data, share * variance
    )
    error = fit.error(remoteness)
    return Law(runs.problem, means[0], variance, error, np.sqrt(variance / members), "tangent", details)


def solve_tangent(
    problem: Problem,
    x: Floats,
    *,
    seed: int = 0,
    rtol: float | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Law:
    """The law at the checked queries `x`. It trains the first members of the ensemble of this `seed`."""
    if rtol is not None and rtol < _SMALLEST_RTOL:
        raise ValueError(
            f"rtol={rtol:g} would take the tangent method about {2 / rtol / rtol:.0g} training runs; "
            f"ask for at least {_SMALLEST_RTOL}."
        )
    wanted = _WORST_USUAL_ERROR if rtol is None else min(_MARGIN * rtol, _WORST_USUAL_ERROR)
    thorough = wanted < _THOROUGH_BELOW
    job = partial(read_run, problem, x, seed, nearby=thorough)
    predictions: list[Floats] = []

    def train(until: int) -> Iterator[Reading]:
        samples = until * (MOST_SAMPLES if thorough else 1)
        require_memory(32 * samples * len(x), "Keeping the runs", "raise rtol, or solve for fewer queries")
        members = range(len(predictions), until)
        with progress_bar("Training", len(members), show=progress) as advance:
            for run in ordered_map(job, members, executor):
                predictions.append(run.predictions)
                advance(1)
                yield run

    with single_blas_thread():
        rows = Rows.of(problem.data)
        effort = plan(problem, len(rows.y), thorough=thorough)
        first = list(train(effort.runs))
        runs = _Linearised(problem, [run.settled for run in first[:MOST_NETWORKS]], rows, effort.rank)
        forms = [runs.form(index) for index in range(effort.forms)]
        comparison = Comparison(forms, rows.probes(float(forms[0].response.leverage)))
        for run in first:
            comparison.add(run)
        while (fit := comparison.calibrate()).error(np.zeros(())) > wanted:
            for run in train(_runs_wanted(fit, len(predictions), wanted)):
                comparison.add(run)
        return _blend(runs, forms, fit, x, np.array(predictions))
