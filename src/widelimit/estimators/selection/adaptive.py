"""Kernel ridge regression on features that are learnt: L-BFGS from where Adam leaves a network."""

from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial

import numpy as np

from widelimit.equilibrium.stationary import stationary
from widelimit.estimators.networks.layers import ACTIVATIONS
from widelimit.estimators.selection.design import Weights
from widelimit.estimators.selection.learn import conclude, member_jobs, train_the_rest
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.selection.retraining import Learnt, Runs
from widelimit.estimators.selection.search import LEAST_GAIN, Search
from widelimit.estimators.selection.training import Task, Workers
from widelimit.estimators.uncertainty.rows import Rows
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.data import Table
from widelimit.problem.neurons import Dense
from widelimit.runtime.arrays import Indices
from widelimit.runtime.checks import whole_number

_RATIO = 4.0
_PENALTY_RANGE = (1e-9, 0.3)
_NEURONS = {"silu": Dense("silu"), "sine": Dense(ACTIVATIONS["sine"])}
_FEWEST_ROWS = 128  # Fewer are repeated, so that all small tables share a compiled program.
# For the progress bar: an L-BFGS step takes as long as a step of Adam for every so many rows.
_ROWS_PER_STEP, _USUAL_TRIES = 30, 5

Penalties = tuple[float, float]


def learn_kernel(
    rows: Rows,
    *,
    width: int,
    steps: int,
    seed: int,
    advance: Callable[[float], None] = lambda share: None,
    executor: Executor | None = None,
    n_jobs: int | None = None,
) -> Learnt:
    """As `learn` with one member, which then takes up to `steps` of L-BFGS with exact amplitudes."""
    width, steps = whole_number("width", width, least=2), whole_number("steps", steps, least=0)
    jobs, workers = member_jobs(rows, seed, 2), Workers(advance, executor, n_jobs)
    cost = (steps + 1) * len(rows) / _ROWS_PER_STEP
    with single_blas_thread():
        search = Search(rows, width, workers, len(jobs) + _USUAL_TRIES * len(rows.folds))
        task = search.run().task
        networks, tries = len(jobs) + len(rows.folds), _USUAL_TRIES * len(search.folds)
        workers.planned = networks * (task.recipe.steps + cost) + tries * cost
        finals, folds = train_the_rest(search, jobs)

        def descend(starts: list[tuple[Indices, Weights]], penalties: Penalties) -> list[Weights]:
            return workers.map(partial(_descend, task, penalties, steps), starts, cost)

        choosing = [
            (fold.train, start) for fold, start in zip(search.folds, search.best.weights, strict=True)
        ]
        penalties = _walk(
            lambda each: search.score(task, descend(choosing, each)).loss, task.decay(jobs[0].rows)
        )
        trained = [job.rows for job in jobs] + [fold.train for fold in rows.folds]
        ends = [*map(task.network, descend([*zip(trained, finals + folds, strict=True)], penalties))]
        runs = Runs(ends[: len(jobs)], None, ends[len(jobs) :])
        return conclude(search, runs, 1, amplitude_decay=penalties[0], hidden_decay=penalties[1])


def _descend(task: Task, penalties: Penalties, steps: int, start: tuple[Indices, Weights]) -> Weights:
    """The network nearer to a stationary point. Its input scales and its intercept stay."""
    (rows, weights), targets = start, task.targets
    rows = np.resize(rows, max(len(rows), _FEWEST_ROWS))
    shares = targets.weights[rows] / np.bincount(rows)[rows]
    x = task.design.matrix[rows] * weights.column_scales(task.design.groups)
    # Round the start's outputs, the loss is a weighted squared error of the working response.
    features = ACTIVATIONS[task.recipe.activation](x @ weights.hidden.T + weights.biases)
    outputs = features @ weights.amplitudes.T / task.width + weights.intercept
    loss = QuasiLikelihood(targets.link.rate, targets.link.top, targets.limit)
    curvature = loss.curvature(outputs)
    response = outputs - weights.intercept + loss.residual(outputs, targets.values[rows]) / curvature
    ends = stationary(
        Table(x, response[:, 0], shares * curvature[:, 0]),
        amplitude_decay=penalties[0],
        hidden_decay=penalties[1],
        start=np.column_stack([weights.amplitudes.T, weights.hidden, weights.biases]),
        neuron=_NEURONS[task.recipe.activation],
        tolerance=1e-3,
        steps=steps,
    ).weights
    return weights._replace(amplitudes=ends[:, :1].T, hidden=ends[:, 1:-1], biases=ends[:, -1])


def _walk(loss: Callable[[Penalties], float], guess: float) -> Penalties:
    """Walk on a grid of (λ, κ): first both together, then κ alone, for as long as the `loss` falls."""
    penalties = (float(np.clip(guess, *_PENALTY_RANGE)),) * 2
    best = loss(penalties)
    for direction in (np.array([1, 1]), np.array([0, 1])):
        origin = penalties
        for ratio in (1 / _RATIO, _RATIO):
            while True:
                amplitude, hidden = np.clip(penalties * ratio**direction, *_PENALTY_RANGE).tolist()
                tried = loss((amplitude, hidden))
                if not tried < (1 - LEAST_GAIN) * best:
                    break
                penalties, best = (amplitude, hidden), tried
            if penalties != origin:
                break
    return penalties
