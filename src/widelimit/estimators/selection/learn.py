"""From rows and folds to a committee and its held-out predictions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from widelimit.estimators.networks.committee import OutputMoments, Predictor
from widelimit.estimators.selection.design import Weights
from widelimit.estimators.selection.retraining import Runs, fold_moments, form_committee
from widelimit.estimators.selection.search import DISTRUSTED, Search, Trial
from widelimit.estimators.selection.training import Task, Workers, step_size
from widelimit.estimators.uncertainty.held_out import Learnt
from widelimit.estimators.uncertainty.rows import Fold, Rows, mean_and_error
from widelimit.runtime.checks import whole_number


def learn(rows: Rows, workers: Workers, *, width: int, members: int, seed: int) -> Learnt:
    """Choose the settings on the folds, and train `members` networks of this `width` on all rows.

    The `seed` chooses their initial weights and batches, and nothing else.
    """
    width, members = whole_number("width", width, least=2), whole_number("members", members)
    search = Search(rows, width, workers)
    task, jobs = search.best.task, search.jobs(search.best.task, rows.folds)
    finals = [search.job(task, search.everything, (1, seed, member)) for member in range(max(members, 2))]
    reordered = [job._replace(order=(2, *job.order)) for job in finals[:2]]
    # The winning trial has trained the first folds' networks already.
    pairs = zip(search.best.weights, search.folds, rows.folds, strict=False)
    known = [weights for weights, chosen, fold in pairs if chosen is fold]
    workers.planned = (len(jobs) - len(known) + len(finals) + 3) * task.recipe.steps
    *others, reseeded = workers.train(task, [*jobs[len(known) :], search.job(task, rows.folds[0], (2, 0))])
    wide = workers.train(replace(task, width=width), finals + reordered)
    return conclude(search, search.best, task, known + others + wide[:-2], [*wide[-2:], reseeded], members)


def conclude(
    search: Search, best: Trial, task: Task, trained: list[Weights], repeats: list[Weights], members: int
) -> Learnt:
    """The result of a search. `trained` has a network for each fold, and then some for all rows."""
    rows, share, recipe = search.rows, search.share(best), task.recipe
    shift = _shift(rows, task, search.predictor(task, trained[0], rows.folds[0], share))

    def predictor(weights: Weights, fold: Fold = search.everything) -> Predictor:
        found = search.predictor(task, weights, fold, share)
        link = found.link  # A curved one moves in proportion to the distance from its floor.
        factor = link.factor + share * shift[0] * link.rate
        return replace(found, link=replace(link, offset=link.offset + shift[1], factor=factor))

    def hold_out(folds: Sequence[Fold]) -> list[OutputMoments]:
        networks = search.workers.train(search.best.task, search.jobs(task, folds))
        pairs = zip(map(predictor, networks, folds), folds, strict=True)
        return [fold_moments(rows, committee, *pair) for pair in pairs]

    folds, finals = [*map(predictor, trained, rows.folds)], [*map(predictor, trained[len(rows.folds) :])]
    runs = Runs(finals, [*map(predictor, repeats, [search.everything] * 2 + [rows.folds[0]])], folds)
    committee = form_committee(rows, task.targets.weights, runs, members)
    settings = {
        "step_size": step_size(recipe.steps),
        "steps": recipe.steps,
        "weight_decay": task.decay(search.everything.train),
        "ramps": task.design.ramps,
        "activation": recipe.activation,
        "weighted_inputs": True,
        "decorrelated": recipe.decorrelated,
        "target_compression": task.targets.link.rate,
        "outliers": 0 if recipe.trust is None else int((recipe.trust < DISTRUSTED).sum()),
        "initial_spread": recipe.spread,
        "linear_share": 1.0 if recipe.linear else round(1 - share, 1),
    }
    held = [fold_moments(rows, committee, *pair) for pair in zip(folds, rows.folds, strict=True)]
    return Learnt(committee, held, settings, hold_out)


def _shift(rows: Rows, task: Task, predictor: Predictor) -> tuple[float, float]:
    """The mean error that Huber's loss leaves under skewed noise: first without gross errors, then with them.

    Gross errors count only if more of them lie on one side than chance would put there.
    """
    if rows.classes:
        return 0.0, 0.0
    errors, trust = rows.y - predictor.predict(rows.x), 1 if task.recipe.trust is None else task.recipe.trust
    second_worst = np.sort(np.abs(errors))[-2]  # One row alone does not move every prediction.
    errors = errors.clip(-second_worst, second_worst)
    usual = float(np.average(errors, weights=task.targets.weights))
    side, error = mean_and_error((trust < DISTRUSTED) * np.sign(errors), rows.capped)
    return usual, float(np.average(errors, weights=rows.capped)) if abs(side) > 3 * error else usual
