"""How a solve shares its time between real runs and linear algebra.

Costs are counted in training rows, never timed, so that a seed gives the same answer on any machine.
"""

from typing import NamedTuple

from widelimit.fluctuation.tangent.form import MOST_NETWORKS, RANK, shape
from widelimit.problem.spec import Problem

# The time of a whole solve, in training runs.
_BUDGET, _BUDGET_OF_LONG_RUNS, _LONG_RUN = 5.0, 2.5, 20_000
_LEAST_BUDGET = 800_000  # About a tenth of a second.
# Measured on a CPU. Every cost grows in proportion to the width, which therefore cancels.
_SMALLEST_BATCH, _START_OF_RUN, _START_OF_FORM = 12, 10_000, 130_000
_EXACT_ENTRY, _LOW_RANK_ENTRY = 0.45, 0.7
_HIGHER_RANKS = (768, 1024)
_MOST_RUNS = 32


class Effort(NamedTuple):
    """How many networks to train, how many of them to linearise, and at what rank."""

    runs: int
    forms: int
    rank: int


def plan(problem: Problem, rows: int, *, thorough: bool) -> Effort:
    """The usual effort for so many distinct rows; `thorough` if many more runs will follow."""
    training, bulk = problem.training, 1 + min(problem.parameters, 64) / 100
    run = _START_OF_RUN + training.steps * max(training.batch_size, _SMALLEST_BATCH)
    budget = max(run * (_BUDGET if training.steps <= _LONG_RUN else _BUDGET_OF_LONG_RUNS), _LEAST_BUDGET)

    def cost(rank: int) -> float:
        used, spanning = shape(rows, rank)
        return _START_OF_FORM + bulk * used * spanning * (
            _EXACT_ENTRY if used == spanning else _LOW_RANK_ENTRY
        )

    rank = max([RANK, *(rank for rank in _HIGHER_RANKS if cost(rank) <= (_BUDGET_OF_LONG_RUNS - 2) * run)])
    form = cost(rank)
    if thorough:
        return Effort(MOST_NETWORKS, MOST_NETWORKS, rank)
    # A third run sharpens the scales more than a second form does the shape; after that, forms do more.
    runs = 3 if 3 * run + form <= budget else 2
    forms = int(min(max((budget - runs * run) // form, 1), runs))
    # Runs that cost little beside the algebra are worth having, whatever the budget.
    affordable = max(budget - forms * form, form) // run
    return Effort(int(min(max(affordable, runs), _MOST_RUNS)), forms, rank)
