"""From rows and folds to a committee and its held-out predictions."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.networks.link import Link
from widelimit.estimators.selection.design import Weights
from widelimit.estimators.selection.retraining import Learnt, Runs, form_committee, relevance
from widelimit.estimators.selection.search import DISTRUSTED, Search, fold_job
from widelimit.estimators.selection.training import Job, Task, Workers, step_size
from widelimit.estimators.uncertainty.rows import Rows, mean_and_error
from widelimit.numerics.threads import single_blas_thread
from widelimit.runtime.checks import whole_number

_SURE = 3.0  # Standard errors.


def learn(
    rows: Rows,
    *,
    width: int,
    members: int,
    seed: int,
    advance: Callable[[float], None] = lambda share: None,
    executor: Executor | None = None,
    n_jobs: int | None = None,
) -> Learnt:
    """Choose the settings on the folds, and train `members` networks of this `width` on all rows.

    Args:
        rows: The table and its folds.
        width: The number of neurons in each network.
        members: How many are averaged.
        seed: Chooses their initial weights and batches, and nothing else.
        advance: Is told each further share of the work that is done.
        executor: Where networks train; by default on threads.
        n_jobs: How many threads; by default one for each core.
    """
    width, members = whole_number("width", width, least=2), whole_number("members", members)
    jobs = member_jobs(rows, seed, max(members, 2))
    jobs.append(fold_job(rows, rows.folds[0])._replace(order=(2,)))
    with single_blas_thread():
        search = Search(rows, width, Workers(advance, executor, n_jobs), len(jobs))
        task = search.run().task
        (*finals, twin), folds = train_the_rest(search, jobs)
        network = task.network
        return conclude(search, Runs([*map(network, finals)], network(twin), [*map(network, folds)]), members)


def member_jobs(rows: Rows, seed: int, count: int) -> list[Job]:
    """Networks on all rows."""
    everything = np.arange(len(rows))
    return [Job(everything, (1, seed, member), (1, seed, member)) for member in range(count)]


def train_the_rest(search: Search, jobs: Sequence[Job]) -> tuple[list[Weights], list[Weights]]:
    """With the winning recipe, a network for each of `jobs`, and one for every fold."""
    rows, known = search.rows, dict(zip(search.folds, search.best.weights, strict=True))
    missing = [fold for fold in rows.folds if fold not in known]
    trained = search.workers.train(search.best.task, [*jobs, *(fold_job(rows, fold) for fold in missing)])
    known.update(zip(missing, trained[len(jobs) :], strict=True))
    return trained[: len(jobs)], [known[fold] for fold in rows.folds]


def conclude(search: Search, runs: Runs, members: int, **settings: float) -> Learnt:
    """The result of a finished search whose recipe gave these `runs`."""
    rows, task = search.rows, search.best.task
    committee, held = form_committee(rows, task.targets.weights, _final_link(rows, task, runs), runs, members)
    learnt = Learnt(committee, tuple(held), relevance(committee, rows.x), _settings(rows, task) | settings)
    search.workers.spend(1.0)
    return learnt


def _final_link(rows: Rows, task: Task, runs: Runs) -> Link:
    """The link with the mean restored, which the limit on residuals lowers where the noise is skewed.

    Gross outliers count in the mean only if more of them lie on one side than chance would put there.
    """
    link, weights = task.targets.link, task.targets.weights
    if rows.classes:
        return link
    outputs = runs.folds[0](rows.x)[:, 0]
    errors, trust = rows.y - link(outputs), 1 if task.recipe.trust is None else task.recipe.trust
    second_worst = np.sort(np.abs(errors))[-2]  # One row alone does not move every prediction.
    errors = errors.clip(-second_worst, second_worst)
    shift = float(np.average(errors, weights=weights))
    if link.rate:  # In proportion to the distance from the link's floor.
        link = replace(link, factor=link.factor + shift * link.rate)
    side, error = mean_and_error((trust < DISTRUSTED) * np.sign(errors), weights / trust)
    if abs(side) > _SURE * error:
        shift = float(np.average(errors, weights=weights / trust))
    return replace(link, offset=link.offset + shift)


def _settings(rows: Rows, task: Task) -> dict[str, Any]:
    """What was chosen, in the words of the documentation."""
    recipe = task.recipe
    return {
        "step_size": step_size(recipe.steps),
        "steps": recipe.steps,
        "weight_decay": task.decay(np.arange(len(rows))),
        "ramps": task.design.ramps,
        "activation": recipe.activation,
        "weighted_inputs": True,
        "decorrelated": recipe.decorrelated,
        "target_compression": task.targets.link.rate,
        "outliers": 0 if recipe.trust is None else int((recipe.trust < 1).sum()),
        "initial_spread": recipe.spread,
    }
