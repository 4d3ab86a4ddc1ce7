"""Choosing a method by cost. Plain runs are the yardstick, and a trial risks only a share of their time."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from widelimit.fluctuation.adjoint.pathwise import first_seconds, solve_pathwise
from widelimit.fluctuation.adjoint.solve import flow_seconds, solve_adjoint
from widelimit.fluctuation.cost import USUAL_SECONDS
from widelimit.fluctuation.narrow import narrowed, solve_narrow
from widelimit.fluctuation.plain import solve_plain
from widelimit.fluctuation.runs import LEAST_USUAL_RUNS, USUAL_ERROR, PlainRuns, usual_runs
from widelimit.fluctuation.tangent import solve_tangent
from widelimit.fluctuation.tangent.effort import forecast
from widelimit.law.law import Law
from widelimit.problem.smoothness import is_smooth
from widelimit.problem.spec import Problem
from widelimit.runtime.errors import DivergenceError, UnresolvedError

# Shares of the plain runs' time: what the first look of each adjoint may risk, and what either may spend.
_FLOW_RISK, _PATHWISE_RISK, _ADJOINT_SHARE = 0.15, 0.4, 0.7
_FLOW_OVERRUN = 3.0  # By default the flow is given up at this multiple of its estimated time.
# Nominal seconds. Runs that end within the first are not worth the flow's compilation, and within the
# second, not worth the tangent method's coarser answer.
_QUICK_SECONDS, _AFFORDABLE_SECONDS, _RISKED_SECONDS = 1.0, 4.0, 0.5
# Below these, the terms that each adjoint leaves out exceed the usual error by themselves.
_FLOW_WIDTH, _FLOW_STEPS, _PATHWISE_WIDTH = 64, 20, 40
# Past this step_size·steps, neurons often pass saddles and an adjoint explodes, so it may risk less.
_LONG_TRAINING, _LONG_RISK = 60.0, 0.03
_NARROW_SECONDS = 0.1  # Nor are runs that end within this worth a narrow network's compilation.
_DRAW = 1.5  # Estimated times within this factor are as good as equal.
_WORST_ADJOINT_ERROR = 0.5  # When the adjoint is asked for by name.


@dataclass(frozen=True)
class Planner:
    """Each way to a law gives it with its reason, or raises `UnresolvedError` to say why it will not do."""

    runs: PlainRuns
    rtol: float | None

    @property
    def _plain_seconds(self) -> float:
        return usual_runs(self.runs.problem, self.runs.size, self.rtol) * self.runs.seconds

    def _comparison(self, seconds: float) -> str:
        return f"Estimated CPU time: {seconds:.2g} s, against {self._plain_seconds:.2g} s for plain runs."

    @property
    def _differentiable(self) -> bool:
        problem = self.runs.problem
        smooth = problem.mean_field and is_smooth(problem.network.neuron, problem.data.dim)
        return smooth and not self.runs.observables.jumps

    def _flow(self, acceptable: float, seconds: float | None) -> Law:
        runs = self.runs
        try:
            law = solve_adjoint(
                runs.problem,
                runs.observables,
                seed=runs.seed,
                rtol=self.rtol,
                limit=False,
                acceptable=self.rtol or acceptable,
                seconds=seconds,
            )
        except (DivergenceError, MemoryError) as error:  # Real runs have the last word on divergence.
            raise UnresolvedError(str(error)) from error
        cost = self._comparison(flow_seconds(runs.problem, runs.observables))
        return replace(law, reason=f"The mean-field flow is close to real networks here. {cost}")

    def _pathwise(self, acceptable: float, seconds: float) -> Law:
        self.runs.start(self.rtol)
        try:
            return solve_pathwise(self.runs, rtol=self.rtol, acceptable=acceptable, seconds=seconds)
        except MemoryError as error:
            raise UnresolvedError(str(error)) from error

    def _flow_may_serve(self) -> bool:
        problem = self.runs.problem
        return problem.network.width >= _FLOW_WIDTH and problem.training.steps >= _FLOW_STEPS

    def _options(self) -> list[tuple[str, Callable[[], Law]]]:
        """What is worth trying before plain runs, in order. This follows from sizes alone."""
        problem, observables, plain = self.runs.problem, self.runs.observables, self._plain_seconds
        options: list[tuple[str, Callable[[], Law]]] = []
        if self._differentiable:
            flow, pathwise = flow_seconds(problem, observables), first_seconds(problem, observables)
            risk = _FLOW_RISK * plain
            if self._flow_may_serve() and plain > _QUICK_SECONDS and flow <= min(risk, pathwise):
                seconds = risk if self.rtol else min(risk, _FLOW_OVERRUN * flow)
                options.append(("the flow", partial(self._flow, USUAL_ERROR, seconds)))
            # A history fails if any one of its times does, so it is likelier to.
            stake = plain if observables.times is None else plain / 2
            risk = _PATHWISE_RISK * stake
            if problem.training.duration > _LONG_TRAINING:
                risk = min(risk, max(_RISKED_SECONDS, _LONG_RISK * plain))
            if problem.network.width >= _PATHWISE_WIDTH and pathwise <= risk:
                options.append(("real runs", partial(self._pathwise, USUAL_ERROR, _ADJOINT_SHARE * stake)))
        return options

    def tangent_seconds(self) -> float | None:
        """The tangent method's time, if it beats plain runs."""
        runs = self.runs
        if runs.observables.times is not None or not runs.observables.of_outputs:
            return None
        expected = forecast(runs.problem, len(runs.observables.queries), self.rtol)
        as_accurate = (1 + 2 / expected.error**2) * runs.seconds
        if not runs.problem.mean_field:  # Here a few runs are what people can afford, and a draw will do.
            return (
                expected.seconds
                if expected.seconds <= min(_DRAW * as_accurate, self._plain_seconds)
                else None
            )
        # Nor would a coarse answer repay the runs and derivatives of a trial that has failed.
        if not self.rtol and (len(runs) or self._plain_seconds <= _AFFORDABLE_SECONDS):
            return None
        wins = self._plain_seconds > _QUICK_SECONDS and expected.seconds <= _ADJOINT_SHARE * as_accurate
        return expected.seconds if wins else None

    def _stand_in(self) -> Problem | None:
        """A narrow problem that is worth trying beside the runs."""
        runs = self.runs
        enough = usual_runs(runs.problem, runs.size, self.rtol) >= LEAST_USUAL_RUNS // 2
        return narrowed(runs) if enough and self._plain_seconds > _NARROW_SECONDS else None

    def cheapest(self) -> Law:
        """The law by the cheapest method that can vouch for it."""
        runs, notes = self.runs, list[str]()
        if runs.giant_neurons:
            law = solve_plain(runs, self.rtol)
            return replace(law, reason=f"A rare initial neuron can outweigh all the others. {law.reason}")
        for name, option in self._options():
            try:
                law = option()
                return replace(law, reason=" ".join([*notes, law.reason]))
            except UnresolvedError:
                notes.append(f"The adjoint along {name} could not reach the wanted error.")
        if (seconds := self.tangent_seconds()) is not None:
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
                notes.append("Runs are costly, and the tangent form saves most of them.")
                return replace(law, reason=" ".join([*notes, self._comparison(seconds)]))
            except UnresolvedError:
                notes.append("The tangent form fits these runs too poorly.")
        if narrow := self._stand_in():
            try:
                law = solve_narrow(runs, narrow, self.rtol)
                return replace(law, reason=" ".join([*notes, law.reason]))
            except UnresolvedError as error:
                notes.append(str(error))
        law = solve_plain(runs, self.rtol)
        notes.append(f"No other method was both cheaper and safe. {law.reason}")
        return replace(law, reason=" ".join(notes))

    def adjoint(self) -> Law:
        """The law by the adjoint: along the flow if real networks are close to it, else along real runs."""
        problem, observables = self.runs.problem, self.runs.observables
        seconds = max(USUAL_SECONDS, first_seconds(problem, observables), self._plain_seconds)
        if self._flow_may_serve() and _FLOW_OVERRUN * flow_seconds(problem, observables) <= seconds:
            with suppress(UnresolvedError):
                return self._flow(USUAL_ERROR / 2, seconds)
        return self._pathwise(_WORST_ADJOINT_ERROR, seconds)
