"""The tangent method: the form of a few real runs, blended with as many runs as the wanted error takes."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from widelimit.dynamics.network import Trained
from widelimit.fluctuation.cost import USUAL_SECONDS, announced
from widelimit.fluctuation.tangent.agreement import FEWEST_TO_CHECK, contradiction
from widelimit.fluctuation.tangent.calibration import calibrate
from widelimit.fluctuation.tangent.effort import first_runs, read_run_seconds, usual_rank
from widelimit.fluctuation.tangent.form import FormAtQueries, TangentForm
from widelimit.fluctuation.tangent.probed import Probed
from widelimit.fluctuation.tangent.runs import Run, nearby_steps, predict_run, train_runs
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.law.law import Law
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory

# Where the theory fails, even the usual effort trains on until the error is below this, or its time is up.
_WORST_USUAL_ERROR = 0.5
_MOST_PROBED_RUNS = 256  # More tell nothing new about the theory.


def solve_tangent(
    problem: Problem,
    x: Floats,
    seed: int,
    rtol: float | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    networks: Sequence[Trained] = (),
) -> Law:
    """The law at the checked queries `x`, from the user's `networks` and this `seed`'s first members."""
    nearby, wanted = nearby_steps(problem), rtol or _WORST_USUAL_ERROR
    most = math.inf if rtol else min(USUAL_SECONDS // read_run_seconds(problem), _MOST_PROBED_RUNS)

    def train(first: int, count: int) -> Iterator[Run]:
        needed = 32 * (first + count) * (1 + len(nearby)) * len(x) * problem.outputs
        require_memory(needed, "Keeping the runs", "raise rtol, or solve for fewer queries")
        with announced("Training", count, read_run_seconds(problem, len(x)), progress) as advance:
            for run in train_runs(problem, seed, range(first, first + count), nearby, executor):
                advance(1)
                yield run

    with single_blas_thread():
        ours = list(train(0, max(first_runs(problem), FEWEST_TO_CHECK * bool(networks))))
        if networks and (how := contradiction(problem, networks, [run[0] for run in ours])):
            raise ValueError(
                f"The networks were not trained as the problem says: {how}. Correct the recipe, or give the "
                "networks to linearise, which needs none."
            )
        runs = [(network,) * (1 + len(nearby)) for network in networks] + ours
        theory = Theory.of(problem, runs, usual_rank(problem))
        predictions = [predict_run(problem, run, x) for run in runs]
        form = TangentForm.of(theory, runs, calibrate(theory, runs))
        probed = form.accuracy
        assert isinstance(probed, Probed)
        while True:
            count = len(predictions)
            form = replace(form, accuracy=probed, reason=f"It blends the theory with {count} real runs.")
            law = FormAtQueries(form, x, np.array(predictions)).law()
            # The usual effort looks at the probes alone, so that it does not depend on the queries.
            if (reached := law.error.max() if rtol else probed.error) <= wanted or count >= most:
                return law
            # At most four times as many, since the fit will change on the way.
            total = min(max(count * (reached / wanted) ** 2, count * 17 / 16) + 1, 4 * count, most)
            values = list(probed.values)
            for run in train(count - len(networks), int(total) - count):
                predictions.append(predict_run(problem, run, x))
                if len(values) < _MOST_PROBED_RUNS:
                    values.append(predict_run(problem, run, probed.probes))
            probed = Probed.of(problem, form.response, probed.probes, values)
