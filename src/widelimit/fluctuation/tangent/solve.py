"""The tangent method: the form of a few real runs, scaled to all the runs and blended with them."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from widelimit.dynamics.network import Trained
from widelimit.fluctuation.cost import USUAL_SECONDS, announced, require_affordable
from widelimit.fluctuation.tangent.agreement import FEWEST_TO_CHECK, contradiction
from widelimit.fluctuation.tangent.calibration import calibrate
from widelimit.fluctuation.tangent.cloud import CLOUD_NETWORKS, Dynamics
from widelimit.fluctuation.tangent.comparison import Comparison
from widelimit.fluctuation.tangent.effort import plan, read_run_seconds
from widelimit.fluctuation.tangent.form import FormAtQueries, TangentForm
from widelimit.fluctuation.tangent.probed import Probed, probe_count
from widelimit.fluctuation.tangent.probes import probe_rows
from widelimit.fluctuation.tangent.runs import Run, nearby_steps, predict_run, train_runs
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.law.law import Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError
from widelimit.runtime.memory import require_memory

# Where the theory fails, even the usual effort trains on until the error is below this, or its time is up.
_WORST_USUAL_ERROR = 0.5
_MOST_PROBED_RUNS = 256  # More tell nothing new about the theory.


def _runs_wanted(runs: int, reached: float, wanted: float) -> int:
    """Enough runs for this error, but at most four times as many, since the fit will change on the way."""
    return min(max(math.ceil(runs * (reached / wanted) ** 2), runs + 1 + runs // 16), 4 * runs)


def solve_tangent(
    problem: Problem,
    x: Floats,
    *,
    seed: int = 0,
    rtol: float | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    networks: Sequence[Trained] = (),
    persist: bool = True,
) -> Law:
    """The law at the checked queries `x`, from the user's `networks` and this `seed`'s first members.

    Unless it is to `persist`, it raises `UnresolvedError` where its first runs show that the theory fails.
    """
    require_affordable(rtol)
    nearby, effort, seconds = nearby_steps(problem), plan(problem, rtol), read_run_seconds(problem, len(x))
    wanted = _WORST_USUAL_ERROR if rtol is None else rtol
    most = min(USUAL_SECONDS / read_run_seconds(problem), _MOST_PROBED_RUNS) if rtol is None else math.inf
    runs: list[Run] = [(network,) * (1 + len(nearby)) for network in networks]

    def train(first: int, count: int) -> Iterator[Run]:
        needed = 32 * (first + count) * (1 + len(nearby)) * len(x) * problem.outputs
        require_memory(needed, "Keeping the runs", "raise rtol, or solve for fewer queries")
        with announced("Training", count, seconds, progress) as advance:
            for run in train_runs(problem, seed, range(first, first + count), nearby, executor):
                advance(1)
                yield run

    with single_blas_thread():
        runs += train(0, max(effort.runs, FEWEST_TO_CHECK * bool(networks)))
        returned = [run[0] for run in runs]
        if networks and (how := contradiction(problem, networks, returned[len(networks) :])):
            raise ValueError(
                f"The networks were not trained as the problem says: {how}. Correct the recipe, or give the "
                "networks to linearise, which needs none."
            )
        theory = Theory.of(problem, runs, effort.rank, Dynamics.of(problem))
        comparison, predictions = Comparison(theory, runs), [predict_run(problem, run, x) for run in runs]
        probes = x[:0] if theory.dynamics else probe_rows(problem.data, probe_count(problem))
        probed = [predict_run(problem, run, probes) for run in runs if len(probes)]
        while True:
            fit, count = calibrate(comparison), len(predictions)
            form = TangentForm.of(theory, runs[:CLOUD_NETWORKS], fit, probes, probed)
            reached = form.accuracy.error if isinstance(form.accuracy, Probed) else fit.error
            if reached <= wanted or count + 1 > min(most, _MOST_PROBED_RUNS):
                form = replace(form, reason=f"It blends the theory with {count} real runs.")
                law = FormAtQueries(form, x, np.array(predictions)).law()
                # The usual effort looks at the probes alone, so no query's answer depends on the others.
                if rtol is None or (reached := law.error.max()) <= wanted:
                    return law
            if not persist:
                raise UnresolvedError(f"The tangent form leaves an error of {reached:.0%}.")
            total = min(_runs_wanted(count, reached, wanted), most)
            for run in train(count - len(networks), int(total) - count):
                if len(predictions) < _MOST_PROBED_RUNS:
                    comparison.add(run)
                    probed += [predict_run(problem, run, probes)] if len(probes) else []
                predictions.append(predict_run(problem, run, x))
