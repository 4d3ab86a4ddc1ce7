"""Choosing how to answer: the adjoint where it holds, and real runs for the precision that it lacks."""

import math
from dataclasses import dataclass, replace

import numpy as np

from widelimit.fluctuation.adjoint.coarse import MOST_PAIRS, CoarseAdjoint
from widelimit.fluctuation.adjoint.coarse_error import WIDTH_ERROR
from widelimit.fluctuation.adjoint.rare import RareEventsError, require_no_rare_neurons
from widelimit.fluctuation.combined import combined_law
from widelimit.fluctuation.cost import USUAL_SECONDS, announced
from widelimit.fluctuation.runs import FEWEST_RUNS, PlainRuns
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.fluctuation.tangent.accuracy import size_error
from widelimit.fluctuation.tangent.effort import algebra_seconds, first_runs, read_run_seconds, usual_rank
from widelimit.law.law import Law
from widelimit.problem.data import Table
from widelimit.problem.smoothness import is_smooth
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError

# Without `rtol`, a solve aims at the first error. From the adjoint it settles for what runs would reach in
# _PATIENCE seconds, up to the second. Past the third, the adjoint is in doubt.
_USUAL_ERROR, _SETTLED_ERROR, _DOUBTFUL_ERROR, _PATIENCE = 0.1, 0.3, 0.5, 0.5
# In a few inputs the adjoint's error is mostly scatter, which more pairs of runs reduce. They are added if
# it is past this error, or a third of the one that will do, and they take no longer than this.
_FEW_INPUTS, _FINE_ERROR, _SPARE_SECONDS = 3, 0.06, 0.15
_ADJOINT_SHARE = 0.5  # The most that it may cost, as a share of the runs that it would replace.
_MEAN_ERROR_PER_GOAL = 6.0  # The mean is brought within this many deviations, times the wanted error.
_AFFORDABLE_SECONDS = 4.0  # Runs that end within this are preferred to the tangent method's coarser answer.
# Narrower networks that train long on a table come to rest on a few neurons, and the adjoint is too high.
_WIDE_ON_TABLES = 400
_TANGENT_ERROR = 0.27  # Of the tangent theory alone, by `benchmarks/tables.py accuracy`.
_MOST_TAIL_COST = 32  # Where `rtol` takes this many times a normal law's runs, there may be no variance.


def _runs_for(error: float) -> float:
    """How many runs give the variance of a normal law with this relative error."""
    return 2 / error**2


@dataclass(frozen=True)
class Planner:
    """The ways to a law. Their costs follow from sizes, so a seed gives the same answer on any machine."""

    runs: PlainRuns
    rtol: float | None

    @property
    def _plain_runs(self) -> int:
        """How many runs would answer alone."""
        return max(math.ceil(1 + _runs_for(self.rtol)), FEWEST_RUNS) if self.rtol else self.runs.usual

    @property
    def _plain_seconds(self) -> float:
        return self._plain_runs * self.runs.seconds

    @property
    def _goal(self) -> float:
        """The error that will do, once the adjoint has answered."""
        reached = (2 * self.runs.seconds / _PATIENCE) ** 0.5
        return self.rtol or min(max(reached, _USUAL_ERROR), _SETTLED_ERROR)

    def _judged(self, error: Floats) -> float:
        """What must meet the goal: the worst error, or by default the root mean square at the worst time."""
        queries = None if self.runs.observables.times is None else 1
        return float((error if self.rtol else np.sqrt(np.mean(error**2, axis=queries))).max())

    def _adjoint(self, seconds: float) -> CoarseAdjoint:
        """The adjoint, begun within so many `seconds`, and refined while that is cheaper than runs."""
        runs, error = self.runs, np.inf
        adjoint = CoarseAdjoint(runs.problem, runs.observables, runs.seed)
        while True:
            try:
                with announced("Solving", 1, adjoint.next_seconds, runs.progress) as advance:
                    adjoint = adjoint.refined(seconds)
                    advance(1)
            except (UnresolvedError, MemoryError):
                if adjoint.pairs:
                    return adjoint
                raise
            if not np.isfinite(adjoint.estimate.error).all():
                raise UnresolvedError("It explodes.")
            before, error = error, self._judged(adjoint.estimate.error)
            # Four times the work can at best halve the error, which saves so many runs.
            saved = _runs_for(max(self._goal, error / 2)) - _runs_for(error)
            rough = not self.rtol and min(_FINE_ERROR, self._goal / 3) < error < _DOUBTFUL_ERROR
            spare = _SPARE_SECONDS * (
                rough and len(adjoint.pairs) == 1 and runs.problem.data.dim <= _FEW_INPUTS
            )
            worthwhile = adjoint.next_seconds <= max(_ADJOINT_SHARE * saved * runs.seconds, spare)
            unchecked = adjoint.needs_more_checks and error <= self._goal  # Or else real runs will check it.
            if not (unchecked or worthwhile) or (adjoint.level and error > 0.8 * before):
                return adjoint
            seconds = 2 * adjoint.next_seconds

    def _trained(self, adjoint: CoarseAdjoint | None, first: int, goal: float) -> Law:
        """The law after so many `first` runs, and as many more as it takes to reach the `goal`."""
        runs = self.runs
        most = _MOST_TAIL_COST * self._plain_runs if self.rtol else max(runs.usual, _PATIENCE // runs.seconds)
        runs.extend(first)
        while (error := self._judged((law := combined_law(runs, adjoint)).error)) > goal and len(runs) < most:
            # Under heavy tails a run counts for less, as those so far have shown.
            missing = (_runs_for(goal) - _runs_for(error)) * min(max(len(runs) / _runs_for(error), 1), 4)
            runs.extend(int(min(max(len(runs) + 1 + 1.05 * missing, FEWEST_RUNS), most)))
        if self.rtol and error > goal:
            raise UnresolvedError(
                f"After {len(runs):,} runs the error is still {error:.2g}, because a few rare runs carry the "
                "variance; ask for a larger rtol."
            )
        return law

    def by_runs(self, adjoint: CoarseAdjoint | None = None) -> Law:
        """The law by real runs, with whatever help a doubtful `adjoint` can give."""
        return self._trained(adjoint, self._plain_runs, self.rtol or _USUAL_ERROR)

    def _checked(self, adjoint: CoarseAdjoint) -> Law:
        """The law by the `adjoint`, with the runs that check it and make up the precision that it lacks."""
        theory, wanted = adjoint.estimate, _MEAN_ERROR_PER_GOAL * (self.rtol or _SETTLED_ERROR)
        # A check is worth having if enough runs to tell anything cost no more than the theory did.
        checks = min(int(adjoint.seconds(len(adjoint.pairs)) / self.runs.seconds), 4 * FEWEST_RUNS)
        mean_error = float(np.median(ratio(theory.mean_error, np.sqrt(theory.variance), np.inf)))
        for_mean = math.ceil(wanted**-2 - max(mean_error, wanted) ** -2)
        return self._trained(adjoint, max(checks * (checks >= FEWEST_RUNS), for_mean), self._goal)

    def _answer(self, adjoint: CoarseAdjoint) -> Law:
        error = self._judged(adjoint.estimate.error)
        law = self._checked(adjoint) if error <= _DOUBTFUL_ERROR else self.by_runs(adjoint)
        return replace(law, reason=f"The adjoint's own error is {min(error, 9.99):.0%}. {law.reason}")

    def by_adjoint(self) -> Law:
        """The law by the adjoint, whatever it costs."""
        try:
            require_no_rare_neurons(self.runs.problem, self.runs.observables)
            adjoint = self._adjoint(max(USUAL_SECONDS, self._plain_seconds))
        except UnresolvedError as failure:
            self.runs.extend(1)  # If real training diverges, that is the cause to report.
            raise UnresolvedError(f"The adjoint fails here. {failure} Leave method='auto'.") from None
        return self._answer(adjoint)

    def tangent_pays(self) -> bool:
        """Whether the tangent method is expected to beat an ensemble of the same accuracy."""
        runs = self.runs
        if runs.observables.times is not None or not runs.observables.of_outputs:
            return False
        problem = runs.problem
        worth = _runs_for(math.hypot(_TANGENT_ERROR, size_error(problem.network.width, np.inf)))
        count = max(first_runs(problem), self._plain_runs - worth if self.rtol else 0)
        seconds = algebra_seconds(problem, usual_rank(problem))
        seconds += count * read_run_seconds(problem, len(runs.observables.queries))
        if not problem.mean_field:  # Here a few runs are what people can afford, and a draw will do.
            return seconds <= min(1.5 * (count + worth) * runs.seconds, self._plain_seconds)
        return self._plain_seconds > _AFFORDABLE_SECONDS and seconds <= (count + worth) * runs.seconds

    def _require_promise(self) -> None:
        """Raise `UnresolvedError` to say why the adjoint is not worth trying, if it is not."""
        problem, observables = self.runs.problem, self.runs.observables
        network, width = problem.network, problem.network.width
        require_no_rare_neurons(problem, observables)
        if not problem.mean_field or not is_smooth(network.neuron, problem.data.dim) or observables.jumps:
            raise UnresolvedError("It needs a smooth Network with one output, squared loss and SGD.")
        on_table = isinstance(problem.data, Table) and width < _WIDE_ON_TABLES and self.tangent_pays()
        if on_table or WIDTH_ERROR / width > max(self._goal, _USUAL_ERROR):
            raise UnresolvedError("The network is too narrow.")
        untried = CoarseAdjoint(problem, observables, 0)
        if (
            untried.seconds(MOST_PAIRS if untried.needs_more_checks else 1)
            > _ADJOINT_SHARE * self._plain_seconds
        ):
            raise UnresolvedError("It would cost nearly as much as real runs.")

    def cheapest(self) -> Law:
        """The law by the cheapest method that can vouch for it."""
        runs, adjoint, note, rare = self.runs, None, "The adjoint is in doubt.", False
        try:
            self._require_promise()
            adjoint = self._adjoint(_ADJOINT_SHARE * self._plain_seconds)
        except (UnresolvedError, MemoryError) as failure:
            note, rare = f"The adjoint does not serve here. {failure}", isinstance(failure, RareEventsError)
        doubtful = adjoint is None or self._judged(adjoint.estimate.error) > _DOUBTFUL_ERROR
        # On a population, what defeats the adjoint defeats the tangent form too.
        hopeless = rare or (adjoint is not None and not isinstance(runs.problem.data, Table))
        if doubtful and not hopeless and self.tangent_pays():
            queries = runs.observables.queries
            law = solve_tangent(runs.problem, queries, runs.seed, self.rtol, runs.executor, runs.progress)
            return replace(law, reason=f"{note} Runs are costly, and the tangent form saves most.")
        law = self.by_runs() if adjoint is None else self._answer(adjoint)
        return replace(law, reason=f"{note} {law.reason}") if doubtful else law
