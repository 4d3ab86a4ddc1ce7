"""Narrow networks as cheap stand-ins for wide ones.

In mean-field units, a batch moves a network alike at any width. Where the batches carry the variance, many
narrow runs therefore tell it, and a few wide runs on the same batches correct them. That is a control
variate: a poor likeness leaves more for the wide runs to sample.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.cost import require_affordable, run_seconds
from widelimit.fluctuation.plain import RunDetails
from widelimit.fluctuation.runs import LEAST_USUAL_RUNS, USUAL_ERROR, PlainRuns, usual_runs
from widelimit.fluctuation.variances import (
    LEAST_EXPLAINED,
    Variance,
    explained_share,
    regression,
    with_control,
)
from widelimit.law.law import Law
from widelimit.numerics.quadrature import match_moments
from widelimit.problem.distributions import Independent, VectorDistribution
from widelimit.problem.networks import Network
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError

_WIDTHS = (32, 64, 128, 256, 512)
# Of a wide run's time: what a narrow one should cost, and the most that it may.
_WANTED_COST, _MOST_COST = 0.125, 0.35
# A rare outcome may befall wide networks alone, so a small `rtol` still trains this share of its runs.
_FEWEST_PAIRS, _LEAST_WIDE_SHARE = 32, 0.125
_LEAST_SAVING = 0.8  # Of the time that plain runs would still take.
_OUT_OF_REACH = 1e15  # Runs. It is finite, so that a median can pass over it.


@dataclass(frozen=True, eq=False)
class _SameStart(VectorDistribution):
    """One set of neurons for every run. So few, drawn afresh, would add noise that wide networks lack."""

    neurons: Floats

    def from_uniform(self, uniform: Floats) -> Floats:
        return np.resize(self.neurons, uniform.shape)


def narrowed(runs: PlainRuns) -> Problem | None:
    """The problem that stands in for that of `runs`, if there is one that is cheap enough."""
    problem = runs.problem
    # Injected noise does not carry over between widths. Flips of labels need the wide runs' covariance.
    if not isinstance(problem.network, Network) or problem.recipe.weight_noise or problem.classifies:
        return None
    options = [replace(problem, network=replace(problem.network, width=width)) for width in _WIDTHS]
    costs = np.array([run_seconds(option, runs.size) for option in options]) / runs.seconds
    if costs[0] > _MOST_COST:
        return None
    narrow = options[np.flatnonzero(costs <= max(_WANTED_COST, 1.25 * costs[0]))[-1]]
    init, width = problem.init, narrow.network.width
    neurons = init.sample(np.random.default_rng([runs.seed, width]), width, problem.parameters)
    if isinstance(init, Independent):
        neurons = match_moments(neurons, *init.moments())
    return replace(narrow, network=replace(narrow.network, init=_SameStart(neurons))).pinned()


class _Estimate(NamedTuple):
    """The variance, and the parts of its squared error that more wide and more narrow runs would lessen."""

    value: Floats
    wide: Floats
    narrow: Floats

    @classmethod
    def of(cls, runs: PlainRuns, narrow: Floats) -> "_Estimate":
        pairs, known = (runs.samples[:, 0], narrow[: len(runs)]), Variance.of(narrow)
        share = explained_share(*pairs)
        value, error = with_control(*pairs, known)
        if runs.rare_rows is not None:
            error = np.maximum(error, runs.rare_rows.error(len(narrow), value))
        wide = with_control(*pairs, known._replace(error=0 * known.error)).error ** 2
        # A few pairs often miss their own tails, so they are trusted no more than normal ones would be.
        both = value, np.maximum(wide, 2 * (1 - share**2) / (len(runs) - 2)), np.maximum(error**2 - wide, 0)
        plain = runs.variance()
        return cls(*np.where(share >= LEAST_EXPLAINED, both, (plain.value, plain.error**2, 0 * share)))

    @property
    def error(self) -> Floats:
        return np.sqrt(self.wide + self.narrow)


def _plan(found: _Estimate, runs: PlainRuns, narrow: int, cost: float, rtol: float | None) -> tuple[int, int]:
    """The numbers of wide and of narrow runs that reach the goal soonest, as far as the cap allows."""
    goal, judge, most = (rtol or USUAL_ERROR) ** 2, runs.judge(rtol), runs.most(rtol)
    # The goal is met where a/(wide runs) + b/(narrow runs) ≤ 1.
    a, b = found.wide.ravel() * len(runs) / goal, found.narrow.ravel() * narrow / goal
    least = max(len(runs), _LEAST_WIDE_SHARE * usual_runs(runs.problem, runs.size, rtol))
    wides = np.geomspace(least, max(most, least), 32).round()
    left = wides[:, None] - a
    narrows = judge(ratio(b * wides[:, None], left, _OUT_OF_REACH), axis=1)
    times = wides + cost * np.maximum(narrows, wides)
    best = times.argmin()
    # Plain runs would meet the tails that the narrow ones have met.
    plain = max(judge(runs.variance().error) ** 2 * len(runs) / goal, judge(b), LEAST_USUAL_RUNS)
    if times[best] - cost * narrow - len(runs) > _LEAST_SAVING * (plain - len(runs)):
        raise UnresolvedError("Narrow networks would save too little.")
    share = min(most / times[best], 1)
    return round(share * wides[best]), max(math.ceil(share * narrows[best]), LEAST_USUAL_RUNS)


def _mean(wide: Floats, narrow: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The wide runs' mean, less the luck that their twins show; and its error."""
    twins = narrow[: len(wide)]
    (slope, rest), helps = regression(wide, twins), explained_share(wide, twins) >= LEAST_EXPLAINED
    luck = twins.mean(axis=0) - narrow.mean(axis=0)
    # What the twins leave unexplained grows with the tails that only the other narrow runs have met.
    unexplained = rest.var(axis=0, ddof=2) * np.maximum(ratio(narrow.var(axis=0), twins.var(axis=0)), 1)
    squares = np.where(helps, unexplained / len(wide) + variance / len(narrow), variance / len(wide))
    return wide.mean(axis=0) - helps * slope * luck, np.sqrt(squares)


def solve_narrow(runs: PlainRuns, problem: Problem, rtol: float | None) -> Law:
    """The law from a few wide `runs`, and from many of the `narrowed` problem.

    Raises:
        UnresolvedError: As soon as plain runs alone would be about as quick.
    """
    require_affordable(rtol)
    runs.extend(_FEWEST_PAIRS)
    if runs.remember_their_start:
        raise UnresolvedError("Narrow networks cannot stand in for the initial weights.")
    twins = PlainRuns(problem, runs.observables, runs.seed, runs.executor, runs.progress)
    narrow, wanted = twins.samples[:, 0], (0, 0)
    while len(runs) < wanted[0] or len(narrow) < max(wanted[1], len(runs)):
        # Early estimates of what is needed are rough, so it is approached in stages.
        runs.extend(min(wanted[0], 2 * len(runs)))
        if more := twins.whole_batches(len(narrow), max(min(wanted[1], 8 * len(narrow)), len(runs))):
            try:
                narrow = np.concatenate([narrow, twins.train(more)[:, 0]])
            except ValueError as error:  # They diverge, or leave the domain of a test function.
                raise UnresolvedError("Narrow networks do not train here.") from error
        found = _Estimate.of(runs, narrow)
        wanted = _plan(found, runs, len(narrow), twins.seconds / runs.seconds, rtol)
    if rtol and found.error.max() > rtol:
        raise UnresolvedError("Narrow networks could not reach the wanted error.")
    mean, mean_error = _mean(runs.samples[:, 0], narrow, found.value)
    details = RunDetails(runs, found.value, usual_runs(runs.problem, runs.size, rtol))
    reason = (
        f"The batches carry the variance, so {len(narrow):,} runs of width {problem.network.width} stand in, "
        f"corrected by {len(runs):,} of the full width."
    )
    return Law(runs.problem, mean, found.value, found.error, mean_error, "runs", details, reason)
