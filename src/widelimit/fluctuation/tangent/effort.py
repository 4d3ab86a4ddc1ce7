"""How a solve shares its time between real runs and linear algebra.

Costs are counted in training rows, never timed, so that a seed gives the same answer on any machine.
"""

from typing import NamedTuple

from widelimit.fluctuation.tangent.form import RANK, shape
from widelimit.problem.spec import SGD

# The time of a whole solve, in training runs.
_BUDGET, _BUDGET_OF_LONG_RUNS, _LONG_RUN = 5.0, 2.5, 20_000
# Measured on a CPU. Every cost grows in proportion to the width, which therefore cancels.
_SMALLEST_BATCH, _START_OF_RUN, _START_OF_FORM, _KERNEL_ENTRY = 12, 10_000, 100_000, 0.45
_HIGHER_RANKS = (768, 1024)
_MOST_FORMS, _MOST_RUNS = 4, 32


class Effort(NamedTuple):
    """How many networks to train, how many of them to linearise, and at what rank."""

    runs: int
    forms: int
    rank: int


def plan(training: SGD, rows: int, *, thorough: bool) -> Effort:
    """The usual effort for so many distinct rows; `thorough` if many more runs will follow."""
    run = _START_OF_RUN + training.steps * max(training.batch_size, _SMALLEST_BATCH)
    budget = run * (_BUDGET if training.steps <= _LONG_RUN else _BUDGET_OF_LONG_RUNS)

    def cost(rank: int) -> float:
        used, spanning = shape(rows, rank)
        return _START_OF_FORM + _KERNEL_ENTRY * used * spanning

    rank = max([RANK, *(rank for rank in _HIGHER_RANKS if cost(rank) <= (_BUDGET_OF_LONG_RUNS - 2) * run)])
    form = cost(rank)
    if thorough:
        return Effort(_MOST_FORMS, _MOST_FORMS, rank)
    # A third run sharpens the scales more than a second form does the shape; after that, forms do more.
    runs = 3 if 3 * run + form <= budget else 2
    forms = int(min(max((budget - runs * run) // form, 1), runs))
    # Runs that cost little beside the algebra are worth having, whatever the budget.
    affordable = max(budget - forms * form, form) // run
    return Effort(int(min(max(affordable, runs), _MOST_RUNS)), forms, rank)
