"""The tangent method: the form of a few real runs, scaled to those runs and blended with them."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from widelimit.fluctuation.law import Law
from widelimit.fluctuation.tangent.calibration import calibrate
from widelimit.fluctuation.tangent.form import TangentForm, build, quadratic
from widelimit.fluctuation.tangent.rows import Rows
from widelimit.fluctuation.tangent.runs import read_run, settling_steps
from widelimit.problem.smoothness import require_smooth
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.progress import progress_bar


@dataclass(frozen=True, eq=False)
class _Details:
    form: TangentForm
    x: Floats
    scales: Floats
    deviations: Floats
    data: Floats

    def covariance(self) -> Floats:
        return self.form.joint(self.x, self.scales) + self.deviations.T @ self.deviations

    def data_variance(self) -> Floats:
        return self.data

    def influence(self) -> Floats:
        return self.form.influence(self.x)


def solve_tangent(
    problem: Problem,
    x: Floats,
    *,
    seed: int = 0,
    rtol: float | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Law:
    """The law at the checked queries `x`, from real runs until its `error` is at most `rtol`."""
    require_smooth(problem.network.neuron, problem.data.dim)
    rows, training = Rows.of(problem.data), problem.training
    probes = rows.probes()
    train = partial(read_run, problem, probes, x, seed)
    with progress_bar("Training", 3, show=progress) as advance:
        readings = list(ordered_map(train, range(3), executor))
        advance(3)
    form = build(problem, readings[0].settled, rows)
    modes = form.jitter.at(probes)
    windows = (1, settling_steps(training), training.averaged_steps)
    theory = (
        form.sources(probes)[0],
        *(quadratic(modes, form.jitter.covariance(training.steps, w)) for w in windows),
    )
    fit = calibrate(readings, *theory)
    while fit.error > (rtol or 0.4):
        readings += ordered_map(train, range(len(readings), len(readings) * 4 // 3), executor)
        fit = calibrate(readings, *theory)
    predictions = np.array([reading.queries for reading in readings])
    mean = predictions.mean(axis=0)
    deviations = (predictions - mean) * np.sqrt((1 - fit.trust) / (len(readings) - 1))
    scales = fit.trust * np.array([fit.slow, fit.fast, 0])
    slow, fast, data = form.sources(x)
    slow, fast = scales[0] * slow, scales[1] * fast
    variance = slow + fast + (deviations**2).sum(axis=0)
    share = np.divide(form.inherited * slow, slow + fast, out=np.ones(len(x)), where=slow + fast > 0)
    details = _Details(form, x, scales, deviations, data)
    error = np.full(len(x), fit.error)
    return Law(problem, mean, share * variance, (1 - share) * variance, error, "tangent", details)
