"""Real training runs, and the variance that they show.

A run is a tuple of networks: the one that training returns, and perhaps iterates from just before and after
the last step. Those are fresh samples of the jitter, and lie evenly on both sides, so that a drift cancels.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial

import numpy as np

from widelimit.dynamics.members import Members, map_members, step_sizes
from widelimit.interop.networks import AnyNetwork
from widelimit.problem.recipes import EpochRecipe
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

Run = tuple[AnyNetwork, ...]

_ITERATES_EACH_SIDE, _SPACING, _MOST_REACH = 2, 0.0075, 0.05  # The last two are shares of the steps.
# Past this many decay times, the variance can fall too fast for a drift to cancel.
_MOST_DECAY_TIMES = 10


def nearby_steps(problem: Problem) -> list[int]:
    """The steps of the iterates that are worth reading besides the last, if any."""
    recipe, schedule = problem.recipe, problem.schedule
    if (
        schedule.last_share < 1
        or recipe.averaged_steps > 1
        or schedule.decay * schedule.total > _MOST_DECAY_TIMES
    ):
        return []
    # The jitter depends on the place in an epoch.
    period = schedule.steps // max(recipe.epochs, 1) if isinstance(recipe, EpochRecipe) else 1
    spacing = period * max(round(_SPACING * schedule.steps / max(period, 1)), 1)
    reach = [
        k * spacing
        for k in range(1, _ITERATES_EACH_SIDE + 1)
        if 0 < k * spacing <= _MOST_REACH * schedule.steps
    ]
    return sorted(schedule.steps + side * distance for distance in reach for side in (-1, 1))


def _read(nearby: Sequence[int], group: Members) -> list[Run]:
    half = len(nearby) // 2
    before = [group.advance(step) for step in nearby[:half]]
    returned = group.finish()
    after = [group.advance(step) for step in nearby[half:]]
    return list(zip(*map(group.networks, [returned, *before, *after]), strict=True))


def train_runs(
    problem: Problem, seed: int, members: range, nearby: Sequence[int], executor: Executor | None
) -> Iterator[Run]:
    """These `members` of the ensemble that `seed` gives, each read at the `nearby` steps too."""
    size = step_sizes(problem)[1] * (1 + len(nearby))
    groups = map_members(partial(_read, nearby), problem, seed, members, executor=executor, size=size)
    with closing(groups):
        for group in groups:
            yield from group


def predict_run(problem: Problem, run: Run, x: Floats) -> Floats:
    """The outputs or centred logits of each network of a run: (networks, rows, outputs)."""
    each = {id(network): network for network in run}  # A run that came without iterates repeats its network.
    found = {key: problem.criterion.centred(network.predict(x), axis=1) for key, network in each.items()}
    return np.array([found[id(network)] for network in run]).reshape(len(run), len(x), -1)
