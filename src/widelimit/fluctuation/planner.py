"""Choosing how to answer: the adjoint where it holds, and real runs for the precision that it lacks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widelimit.fluctuation.adjoint.coarse import CoarseAdjoint
from widelimit.fluctuation.combined import combined_law
from widelimit.fluctuation.cost import USUAL_SECONDS, announced, require_affordable
from widelimit.fluctuation.runs import FEWEST_RUNS, PlainRuns
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.fluctuation.tangent.effort import forecast
from widelimit.law.law import Law
from widelimit.problem.data import Table
from widelimit.problem.distributions import Quantiles
from widelimit.problem.smoothness import is_smooth
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError

# Without `rtol`, a solve aims at the first error. It settles for what runs would reach in _PATIENCE seconds,
# up to the second. An adjoint whose error is past the third is in doubt.
_USUAL_ERROR, _SETTLED_ERROR, _DOUBTFUL_ERROR, _PATIENCE = 0.1, 0.3, 0.5, 0.5
_FINE_ERROR, _SPARE_SECONDS = 0.06, 0.1  # The adjoint is refined to this error, if that takes no longer.
_ADJOINT_SHARE = 0.5  # Of the time of the runs that it would replace.
_AFFORDABLE_SECONDS = 4.0  # Runs that end within this are preferred to the tangent method's coarser answer.
# Narrower networks that train long on a table come to rest on a few neurons, and the adjoint is too high.
_WIDE_ON_TABLES = 400
_MOST_TAIL_COST = 32  # Where `rtol` takes this many times a normal law's runs, there may be no variance.


@dataclass(frozen=True)
class Planner:
    """The ways to a law. Their costs follow from sizes, so a seed gives the same answer on any machine."""

    runs: PlainRuns
    rtol: float | None

    @property
    def _plain_runs(self) -> int:
        """How many runs alone would answer."""
        return max(math.ceil(1 + 2 / self.rtol**2), FEWEST_RUNS) if self.rtol else self.runs.usual

    def _judged(self, error: Floats) -> float:
        """The error that must meet the goal: the worst, or by default a typical query's at the worst time."""
        if self.rtol:
            return float(error.max())
        return float(np.median(error, axis=None if self.runs.observables.times is None else 1).max())

    @property
    def _goal(self) -> float:
        """The error that will do, once the adjoint has answered."""
        return self.rtol or float(
            np.clip((2 * self.runs.seconds / _PATIENCE) ** 0.5, _USUAL_ERROR, _SETTLED_ERROR)
        )

    def _adjoint(self, seconds: float) -> CoarseAdjoint:
        """The adjoint, refined for as long as that buys precision for less than runs do."""
        runs = self.runs
        best = CoarseAdjoint(runs.problem, runs.observables, runs.seed)
        error, allowed = np.inf, seconds
        while True:
            try:
                with announced("Solving", 1, best.next_seconds, runs.progress) as advance:
                    finer = best.refined(2 * allowed if best.pairs else seconds)
                    advance(1)
            except (UnresolvedError, MemoryError) as failure:
                if best.pairs:
                    return best
                raise UnresolvedError(str(failure)) from failure
            best, before, error = finer, error, self._judged(finer.estimate.error)
            if not np.isfinite(finer.estimate.error).all():
                raise UnresolvedError("It explodes.")
            # Four times the work can at best halve the error, which saves so many runs.
            saved = min(2 / self._goal**2, 8 / error**2) - 2 / error**2
            spare = 0 if self.rtol or error <= _FINE_ERROR else _SPARE_SECONDS
            allowed = max(_ADJOINT_SHARE * saved * runs.seconds, spare * (error < _DOUBTFUL_ERROR))
            if best.next_seconds > allowed or (best.level and error > 0.8 * before):
                return best

    def _finished(self, adjoint: CoarseAdjoint | None) -> Law:
        """The law, once runs have made up what the `adjoint` lacks."""
        runs, goal, first = self.runs, self.rtol or _USUAL_ERROR, self._plain_runs
        if adjoint is not None:
            theory = adjoint.estimate
            if (error := self._judged(theory.error)) <= _DOUBTFUL_ERROR:
                goal, first = self._goal, 0
            # Runs check the theory where a useful number cost no more than it did; and one steadies a mean
            # that is less sure than a single run's.
            check = min(int(adjoint.seconds / runs.seconds), 4 * FEWEST_RUNS)
            unsure = np.median(ratio(theory.mean_error, np.sqrt(theory.variance))) > 1
            first = max(first - int(2 / error**2), check * (check >= FEWEST_RUNS), int(unsure))
        most = (
            _MOST_TAIL_COST * self._plain_runs
            if self.rtol
            else max(runs.usual, int(_PATIENCE / runs.seconds))
        )
        if adjoint is None or error > goal:
            require_affordable(self.rtol)
        runs.extend(first)
        while (error := self._judged((law := combined_law(runs, adjoint)).error)) > goal and len(runs) < most:
            # Runs with heavy tails count for less, as those so far have shown.
            missing = min(2 / goal**2 - 2 / error**2, 2 / goal**2) * max(len(runs) * error**2 / 2, 1)
            runs.extend(
                int(
                    np.clip(
                        len(runs) + 1 + 1.05 * missing,
                        FEWEST_RUNS,
                        min(most, 2 * len(runs) + self._plain_runs),
                    )
                )
            )
        if self.rtol and error > goal:
            raise UnresolvedError(
                f"After {len(runs):,} runs the error is still {error:.2g}, because a few rare runs carry the "
                "variance; ask for a larger rtol."
            )
        return law

    def by_runs(self) -> Law:
        """The law by real runs alone."""
        return self._finished(None)

    def by_adjoint(self) -> Law:
        """The law by the adjoint, whatever it costs."""
        try:
            adjoint = self._adjoint(max(USUAL_SECONDS, self._plain_runs * self.runs.seconds))
            if (error := self._judged(adjoint.estimate.error)) > 2 * _DOUBTFUL_ERROR:
                raise UnresolvedError(
                    f"It explodes, or the steps are too noisy: it may be {min(error, 9.99):.0%} off."
                )
        except UnresolvedError as failure:
            self.runs.extend(1)  # If real training diverges, that is the cause to report.
            raise UnresolvedError(
                f"The adjoint fails on this problem. {failure} Leave method='auto'."
            ) from None
        return self._finished(adjoint)

    def tangent_pays(self) -> bool:
        """Whether the tangent method is expected to beat an ensemble of the same accuracy."""
        runs, plain = self.runs, self._plain_runs * self.runs.seconds
        if runs.observables.times is not None or not runs.observables.of_outputs:
            return False
        expected = forecast(runs.problem, len(runs.observables.queries), self.rtol)
        as_accurate = (1 + 2 / expected.error**2) * runs.seconds
        if not runs.problem.mean_field:  # Here a few runs are what people can afford, and a draw will do.
            return expected.seconds <= min(1.5 * as_accurate, plain)
        return plain > _AFFORDABLE_SECONDS and expected.seconds <= as_accurate

    def _against_adjoint(self) -> str:
        """Why the adjoint is not worth trying; or nothing, if it is."""
        problem, observables = self.runs.problem, self.runs.observables
        if (
            not problem.mean_field
            or not is_smooth(problem.network.neuron, problem.data.dim)
            or observables.jumps
        ):
            return "The adjoint needs a smooth Network with one output, squared loss and SGD."
        init, width = problem.network.init, problem.network.width
        if isinstance(init, Quantiles) and init.has_giants(max(width, 40), problem.parameters, 1 / 256):
            return "A rare initial neuron can outweigh all the others, which the adjoint would miss."
        if isinstance(problem.data, Table) and width < _WIDE_ON_TABLES and self.tangent_pays():
            return "The adjoint is too high where a narrow network trains long on a table."
        if CoarseAdjoint(problem, observables, 0).next_seconds > self._adjoint_seconds:
            return "Runs cost little beside the adjoint."
        return ""

    @property
    def _adjoint_seconds(self) -> float:
        return _ADJOINT_SHARE * self._plain_runs * self.runs.seconds

    def cheapest(self) -> Law:
        """The law by the cheapest method that can vouch for it."""
        runs, adjoint = self.runs, None
        if not (note := self._against_adjoint()):
            try:
                adjoint = self._adjoint(self._adjoint_seconds)
                error = self._judged(adjoint.estimate.error)
                note = f"The adjoint's own error is {min(error, 9.99):.0%}."
            except UnresolvedError as failure:
                note = f"The adjoint was given up. {failure}"
        if (adjoint is None or error > _DOUBTFUL_ERROR) and self.tangent_pays():
            try:
                law = solve_tangent(
                    runs.problem,
                    runs.observables.queries,
                    seed=runs.seed,
                    rtol=self.rtol,
                    executor=runs.executor,
                    progress=runs.progress,
                    persist=bool(self.rtol) or not runs.problem.mean_field,
                )
                return replace(
                    law, reason=f"{note} Runs are costly, and the tangent form saves most of them."
                )
            except UnresolvedError:
                note += " The tangent form fits the runs too poorly."
        law = self._finished(adjoint)
        return replace(law, reason=f"{note} {law.reason}")
