"""The tangent method: the forms of a few real runs, scaled to those runs and blended with them."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from widelimit.fluctuation.law import Law
from widelimit.fluctuation.tangent.calibration import Calibration, Comparison
from widelimit.fluctuation.tangent.effort import plan
from widelimit.fluctuation.tangent.form import TangentForm, build
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.fluctuation.tangent.runs import Reading, read_run
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.smoothness import require_smooth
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
_MARGIN = 0.9


@dataclass(frozen=True, eq=False)
class _Details:
    forms: list[TangentForm]
    x: Floats
    scales: Floats
    deviations: Floats
    data: Floats

    def covariance(self) -> Floats:
        factors = [form.factor(self.x, self.scales / len(self.forms)) for form in self.forms]
        factor = np.hstack([*factors, self.deviations.T])
        return factor @ factor.T

    def data_variance(self) -> Floats:
        return self.data

    def influence(self) -> Floats:
        total = self.forms[0].influence(self.x)
        for form in self.forms[1:]:
            total += form.influence(self.x)
        total /= len(self.forms)
        return total


def _runs_wanted(fit: Calibration, runs: int, error: float) -> int:
    """Enough runs for this error, but at most four times as many, since the fit will change on the way."""
    needed = 1 + (runs - 1) * fit.noise * (1 / error**2 - 1 / fit.misfit)
    return min(max(math.ceil(needed), runs + 1), 4 * runs)


def _blend(forms: list[TangentForm], fit: Calibration, x: Floats, predictions: Floats) -> Law:
    mean = predictions.mean(axis=0)
    deviations = (predictions - mean) * np.sqrt((1 - fit.trust) / (len(predictions) - 1))
    scales = fit.trust * np.array([fit.slow, fit.fast, 0])
    slow, fast, data = np.mean([form.sources(x) for form in forms], axis=0)
    slow, fast = scales[0] * slow, scales[1] * fast
    variance = slow + fast + np.einsum("rq,rq->q", deviations, deviations)
    # Runs cannot tell the parts apart, so the theory splits their total.
    share = forms[0].inherited * np.divide(slow, slow + fast, out=np.ones(len(x)), where=slow > 0)
    error, details = np.full(len(x), fit.error), _Details(forms, x, scales, deviations, data)
    return Law(forms[0].problem, mean, share * variance, (1 - share) * variance, error, "tangent", details)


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
    require_smooth(problem.network.neuron, problem.data.dim)
    wanted = _WORST_USUAL_ERROR if rtol is None else min(_MARGIN * rtol, _WORST_USUAL_ERROR)
    predictions: list[Floats] = []

    def train(until: int) -> Iterator[Reading]:
        require_memory(24 * until * len(x), "Keeping the runs", "raise rtol, or solve for fewer queries")
        members = range(len(predictions), until)
        with progress_bar("Training", len(members), show=progress) as advance:
            for run in ordered_map(partial(read_run, problem, x, seed), members, executor):
                predictions.append(run.predictions)
                advance(1)
                yield run

    with single_blas_thread():
        rows = Rows.of(problem.data)
        effort = plan(problem.training, len(rows.y), thorough=wanted < _THOROUGH_BELOW)
        first = list(train(effort.runs))
        networks = [run.settled for run in first]
        forms = [build(problem, networks[k:] + networks[:k], rows, effort.rank) for k in range(effort.forms)]
        comparison = Comparison(forms, rows.probes(float(forms[0].response.leverage)))
        for run in first:
            comparison.add(run)
        while (fit := comparison.calibrate()).error > wanted:
            for run in train(_runs_wanted(fit, len(predictions), wanted)):
                comparison.add(run)
        return _blend(forms, fit, x, np.array(predictions))
