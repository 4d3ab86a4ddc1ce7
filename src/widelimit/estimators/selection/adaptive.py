"""Kernel ridge regression on features that are learnt: L-BFGS from where Adam leaves a network."""

from dataclasses import replace
from functools import partial

import numpy as np

from widelimit.equilibrium.stationary import stationary
from widelimit.estimators.networks.layers import ACTIVATIONS
from widelimit.estimators.selection.design import Weights
from widelimit.estimators.selection.learn import conclude
from widelimit.estimators.selection.recipe import QuasiLikelihood
from widelimit.estimators.selection.search import LEAST_GAIN, Search, Trial
from widelimit.estimators.selection.training import Job, Task, Workers
from widelimit.estimators.uncertainty.held_out import Learnt
from widelimit.estimators.uncertainty.rows import Rows
from widelimit.problem.data import Table
from widelimit.problem.neurons import Dense
from widelimit.runtime.checks import whole_number

_PENALTY_RANGE = (1e-9, 0.3)
_NEURONS = {"silu": Dense("silu"), "sine": Dense(ACTIVATIONS["sine"])}
_FEWEST_ROWS = 128  # Fewer are repeated, so that all small tables share a compiled program.
# For the progress bar: an L-BFGS step takes as long as a step of Adam for every so many rows.
_ROWS_PER_STEP, _USUAL_TRIES = 30, 5

Penalties = tuple[float, float]


def learn_kernel(rows: Rows, workers: Workers, *, width: int, steps: int, seed: int) -> Learnt:
    """As `learn` with one member, which then takes up to `steps` of L-BFGS with exact amplitudes."""
    width, steps = whole_number("width", width, least=2), whole_number("steps", steps, least=0)
    search, cost = Search(rows, width, workers), (steps + 1) * len(rows) / _ROWS_PER_STEP
    task = replace(search.best.task, width=width)
    jobs = search.jobs(task, rows.folds) + [search.job(task, search.everything, (1, seed, k)) for k in (0, 1)]
    workers.planned = len(jobs) * (task.recipe.steps + cost) + _USUAL_TRIES * len(search.folds) * cost
    starts = list(zip(jobs, workers.train(task, jobs), strict=True))
    choosing = [starts[rows.folds.index(fold)] for fold in search.folds]

    def trial(penalties: Penalties) -> Trial:
        return search.scored(task, workers.map(partial(_descend, task, penalties, steps), choosing, cost))

    penalties = (float(np.clip(task.decay(search.everything.train), *_PENALTY_RANGE)),) * 2
    best = trial(penalties)
    # Walk on a grid of λ and κ for as long as the loss falls: both together, and then κ alone.
    for direction in np.array([[-1, -1], [1, 1], [0, -1], [0, 1]]):
        while True:
            amplitude, hidden = np.clip(penalties * 4.0**direction, *_PENALTY_RANGE).tolist()
            if not search.loss(tried := trial((amplitude, hidden))) < (1 - LEAST_GAIN) * search.loss(best):
                break
            penalties, best = (amplitude, hidden), tried
    ends = workers.map(partial(_descend, task, penalties, steps), starts, cost)
    learnt = conclude(search, best, task, ends, [], 1)
    learnt.settings.update(amplitude_decay=penalties[0], hidden_decay=penalties[1])
    return learnt


def _descend(task: Task, penalties: Penalties, steps: int, start: tuple[Job, Weights]) -> Weights:
    """The network nearer to a stationary point. Its input scales and its intercept stay."""
    (job, weights), targets = start, task.targets
    rows = np.resize(job.rows, max(len(job.rows), _FEWEST_ROWS))
    shares = targets.weights[rows] / np.bincount(rows)[rows]
    x = task.design.matrix[rows] * weights.column_scales(task.design.groups)
    # Near the start's outputs, the loss is a weighted squared error of the working response.
    features = ACTIVATIONS[task.recipe.activation](x @ weights.hidden.T + weights.biases)
    outputs = features @ weights.amplitudes.T / task.width + weights.intercept
    loss = QuasiLikelihood(
        targets.link.rate, targets.link.top, task.recipe.limit / (targets.link.factor or 1)
    )
    curvature = loss.curvature(outputs)
    response = outputs - weights.intercept + loss.residual(outputs, job.y[rows]) / curvature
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
