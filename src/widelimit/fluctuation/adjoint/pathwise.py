"""The adjoint along real runs: a few of them, differentiated, and checked against a few more."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from widelimit.fluctuation.adjoint.omitted import jackknife_error
from widelimit.fluctuation.adjoint.steps import (
    Terms,
    block_size,
    differentiate,
    group_size,
    own_rows,
    shared_rows,
)
from widelimit.fluctuation.cost import USUAL_SECONDS, announced, row_seconds, run_seconds
from widelimit.fluctuation.observables import Observables
from widelimit.fluctuation.plain import RunDetails
from widelimit.fluctuation.rare_rows import RareRows, Residuals
from widelimit.fluctuation.runs import PlainRuns, usual_runs
from widelimit.fluctuation.variances import Variance
from widelimit.law.law import Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Rule, Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, bucket, chunks, ratio
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.executors import ordered_map

# Fitted; `benchmarks/solve.py` checks them. A derivative counts an interaction of two draws once for each.
_COUNTED_TWICE, _INTERACTION_ERROR = 0.6, 0.35
# What is of second order in the neurons shows as scatter between the runs, and falls as 1/width.
_SCATTER_ERROR, _WIDTH_ERROR, _LEAST_ERROR = 0.25, 1.0, 0.005
_CONTRADICTION = 3.5  # Standard errors between the derivatives and the runs' own sample variance.
_USUAL_ERROR, _BIAS_SHARE, _FEWEST_RUNS = 0.06, 1.3, 4
# Of the wanted precision, 1/error², the share that derivatives must give. Plain runs give the rest.
_LEAST_SHARE = 0.25
_WORST_JACKKNIFE = 0.2  # Past this error, bootstrap runs give the variance from the data.
_ROWS_PER_PASS, _ERRORS_PER_CALL = 256, 1024

# Nominal seconds: of a group, and for each test function those of a step and of each weight in a step.
_START, _STEP, _WEIGHT = 1e-3, 1e-6, 1.5e-9
_LEAST_SHARED_SECONDS = 5e-3  # A quicker group is mostly Python, where threads only wait for each other.


def group_seconds(problem: Problem, observables: Observables, table_rows: int = 0) -> float:
    """The nominal cost of differentiating one group of runs."""
    functions = math.prod(observables.shape)
    size, ends = block_size(functions), observables.windows(problem)[:, 1]
    carried = size * math.ceil(functions / size) * (ends.max() + ends.mean()) / 2
    rows = own_rows(problem) + shared_rows(problem) + table_rows
    step = _STEP + problem.parameters * problem.network.width * _WEIGHT + rows * row_seconds(problem)
    return _START * math.ceil(functions / size) + group_size(problem) * (
        2 * run_seconds(problem) + carried * step
    )


def _fewest_groups(problem: Problem) -> int:
    return math.ceil(_FEWEST_RUNS / group_size(problem))


def first_seconds(problem: Problem, observables: Observables) -> float:
    """That of the fewest groups that can give an answer."""
    return _fewest_groups(problem) * group_seconds(problem, observables)


def _groups(runs: PlainRuns, numbers: range, **options: Any) -> list[Terms]:
    job = partial(differentiate, runs.problem, runs.observables, runs.seed, **options)
    seconds, groups = group_seconds(runs.problem, runs.observables), []
    with single_blas_thread(), announced("Differentiating", len(numbers), seconds, runs.progress) as advance:
        shared = len(numbers) > 1 and seconds > _LEAST_SHARED_SECONDS
        for terms in ordered_map(job, numbers, runs.executor) if shared else map(job, numbers):
            groups.append(terms)
            advance(1)
    return groups


class _Derivatives:
    """What some groups of runs say together. Arrays are shaped as the law's."""

    def __init__(self, runs: PlainRuns, groups: list[Terms], residuals: Residuals) -> None:
        def stacked(part: str) -> Floats:
            return np.concatenate([getattr(terms, part) for terms in groups]).reshape(
                -1, *runs.observables.shape
            )

        self.readings, neurons = stacked("readings"), stacked("neurons")
        each, width = neurons + stacked("batches"), runs.problem.network.width
        self._size, total = group_size(runs.problem), each.mean(axis=0)
        interactions = ratio(stacked("interactions").mean(axis=0), total)
        self.value = total / (1 + _COUNTED_TWICE * interactions)
        self.init_share = ratio(np.maximum(neurons - stacked("injected"), 0).mean(axis=0), total)
        scatter = ratio(each.var(axis=0, ddof=1), total**2)
        # A few runs often agree by chance at one query, but seldom at all; and neurons are never all alike.
        scatter = np.maximum(scatter, scatter.mean(axis=-1, keepdims=True))
        scatter *= 1 + 2 / (max(len(each), _FEWEST_RUNS) - 1)
        self.scatter = np.maximum(scatter, 2 * ratio(neurons.mean(axis=0), total) ** 2 / width)
        self.bias = _INTERACTION_ERROR * interactions + _SCATTER_ERROR * self.scatter + _WIDTH_ERROR / width
        self.bias = np.where(np.isfinite(each).all(axis=0), np.hypot(self.bias, _LEAST_ERROR), np.inf)
        batches, training = stacked("batches"), runs.problem.training
        steps = np.nan_to_num(ratio(batches.mean(axis=0) ** 2, stacked("step_squares").mean(axis=0)))
        rows = np.clip(steps, 1, max(training.steps, 1)) * training.batch_size
        self.rare_rows = RareRows(residuals, rows, batches.min(axis=0))

    def error(self, groups: int | Floats) -> Floats:
        """The relative error of `value`, if it came from so many groups. An array of them adds its axis."""
        runs = np.multiply.outer(groups, np.full((1,) * self.value.ndim, self._size))
        noise = np.maximum(np.sqrt(self.scatter / runs), self.rare_rows.error(runs, self.value))
        return np.hypot(noise, self.bias)


def _blend(theory: Variance, sample: Variance) -> Variance:
    """Both estimates by their precision, once it is known that they agree."""
    noise = np.hypot(theory.error, sample.error)
    # A sample variance is skewed, and its cube root is not.
    if (3 * np.abs(np.cbrt(ratio(sample.value, theory.value, 1.0)) - 1) > _CONTRADICTION * noise).any() or (
        sample.value[theory.value == 0].any()
    ):
        raise UnresolvedError(
            "Real runs contradict the adjoint: they differ by more than their derivatives show."
        )
    trust = ratio(sample.error**2, noise**2)
    return Variance(trust * theory.value + (1 - trust) * sample.value, theory.error * np.sqrt(trust))


def _plan(
    found: _Derivatives, runs: PlainRuns, counts: Floats, rtol: float | None, acceptable: float
) -> tuple[int, int]:
    """One of these `counts` of groups, and a number of plain runs, that reach the goal in the least time."""
    judge, worst, counts = np.max if rtol else np.median, rtol or acceptable, counts.round()
    parts = chunks(len(counts), math.ceil(_ERRORS_PER_CALL / runs.size))
    own = np.concatenate([found.error(counts[part]) for part in parts]).reshape(len(counts), -1)
    sample = runs.variance().error.ravel()
    missing = np.maximum(1 - (worst / own) ** 2, 0)
    plain = np.maximum(len(runs) * judge(missing * (sample / worst) ** 2, axis=1), len(runs))
    errors = judge(ratio(own * sample, np.hypot(own, sample)), axis=1)
    useful = (errors <= worst) | (judge(missing, axis=1) <= 1 - _LEAST_SHARE)
    useful &= plain <= max(usual_runs(runs.problem, runs.size, rtol), len(runs))
    if not useful.any() or not found.bias.max() < 1:
        raise UnresolvedError(
            "The adjoint explodes here, or the network is too narrow or its steps too noisy for it: a linear "
            f"law may be {min(found.bias.max(), 9.99):.0%} off. Leave method='auto', or raise rtol."
        )
    seconds = counts * group_seconds(runs.problem, runs.observables) + plain * runs.seconds
    best = np.argmin(np.where(useful, seconds, np.inf))
    if plain[best] == len(runs) and not rtol:
        # Derivatives are cheap here, so by default they go on until their bias takes over.
        best = max(best, np.argmax(errors <= max(_USUAL_ERROR, _BIAS_SHARE * judge(found.bias), errors[-1])))
    return int(counts[best]), math.ceil(plain[best])


def solve_pathwise(runs: PlainRuns, *, rtol: float | None, acceptable: float, seconds: float) -> Law:
    """The law that the derivatives of new runs give, blended with the variance of plain `runs`.

    Args:
        runs: A few plain runs. More are added where they buy precision for less than derivatives do.
        rtol: The wanted error at every query.
        acceptable: Without `rtol`, the largest error at a typical query that is worth returning.
        seconds: The most nominal time to spend on derivatives, after the first group.

    Raises:
        UnresolvedError: As soon as such an error is out of reach.
    """
    problem, fewest = runs.problem, _fewest_groups(runs.problem)
    most = max(int(seconds / group_seconds(problem, runs.observables)), fewest)
    with np.errstate(over="ignore", invalid="ignore"):
        groups = _groups(runs, range(1))
        calmest = groups[0].batches.sum(axis=1).argmin()  # An outlier spoils the fit of a run that draws it.
        residuals = Residuals.of(problem, groups[0].weights[calmest], runs.seed)
        while True:
            found = _Derivatives(runs, groups, residuals)
            runs.rare_rows = found.rare_rows
            counts = np.geomspace(max(len(groups), fewest), most, 32)
            wanted, plain = _plan(found, runs, counts, rtol, acceptable)
            if wanted > len(groups):
                groups += _groups(runs, range(len(groups), min(wanted, 3 * len(groups))))
            elif plain > len(runs):
                runs.extend(max(plain, math.ceil(1.1 * len(runs))))
            else:
                break
    alone = found.error(len(groups))
    value, error = _blend(Variance(found.value, alone), runs.variance())
    readings = np.concatenate([found.readings, runs.samples[:, 0]])
    mean, mean_error = readings.mean(axis=0), np.sqrt(value / len(readings))
    details = _PathwiseDetails(runs, value, len(runs), len(groups), found.init_share, alone)
    reason = (
        f"The derivatives of {len(found.readings)} real runs agree, and {len(runs)} plain runs bear them out."
    )
    return Law(problem, mean, value, error, mean_error, "adjoint", details, reason)


@dataclass(frozen=True, eq=False)
class _PathwiseDetails(RunDetails):
    """The large answers come from differentiating the same runs again, or else as for plain runs."""

    groups: int
    init_share: Floats
    error: Floats

    def init_variance(self) -> Floats:
        return self.init_share * self.variance

    def covariance(self) -> Floats:
        groups = _groups(self.runs, range(self.groups), joint=True)
        total = np.sum([(terms.neurons + terms.batches).sum(axis=0) for terms in groups], axis=0)
        scales = np.sqrt(ratio(self.variance.ravel(), np.diag(total)))
        return (total * np.outer(scales, scales)).reshape(self.variance.shape * 2)

    def draws(self, count: int, rng: np.random.Generator) -> None:
        return None

    @cached_property
    def _influences(self) -> Floats | None:
        """Each run's, of shape (runs, functions, rows); or None if the table is too long for that."""
        problem, table = self.runs.problem, self.runs.problem.data
        assert isinstance(table, Table)
        rule, seconds = table.rule(), group_seconds(problem, self.runs.observables, len(table.y))
        groups = min(self.groups, int(USUAL_SECONDS / seconds))
        if not groups:
            return None
        parts, size = [], min(bucket(len(table.y)), _ROWS_PER_PASS)
        for part in chunks(len(table.y), size):
            some = Rule(rule.x[part], rule.target[part], rule.weights[part], 0.0).padded(size, np.float32)
            parts.append(
                np.concatenate([terms.row_effects for terms in _groups(self.runs, range(groups), table=some)])
            )
        effects = np.concatenate(parts, axis=2)[..., : len(table.y)]
        return (effects - (effects @ rule.weights)[..., None]) / table.count

    def influence(self) -> Floats:
        if self._influences is None:
            return super().influence()
        return self._influences.mean(axis=0).reshape(*self.variance.shape, -1)

    @cached_property
    def _data(self) -> Variance:
        problem = self.runs.problem
        assert isinstance(problem.data, Table)
        if jackknife_error(problem) > _WORST_JACKKNIFE or self._influences is None:
            return super()._data
        each = self._influences**2 @ problem.data.weights
        noise = (
            ratio(each.std(axis=0, ddof=1), each.mean(axis=0)).reshape(self.error.shape) / len(each) ** 0.5
        )
        error = np.hypot(np.maximum(noise, self.error), jackknife_error(problem))
        return Variance(each.mean(axis=0).reshape(error.shape), error)
