"""The slow way to a retraining variance: train many networks."""

import os
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widelimit.dynamics.checkpoint import Checkpoint, Tally
from widelimit.dynamics.identity import Question
from widelimit.dynamics.members import Members, map_members
from widelimit.law.labels import chosen_classes
from widelimit.law.outputs import Outputs
from widelimit.law.summary import printed, to_frame
from widelimit.numerics.moments import Moments
from widelimit.problem.spec import Problem, checked_problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import checked_seed, input_rows, whole_number
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    """The moments of real training runs at each query.

    Arrays are (queries,), or (queries, outputs). With classes they describe the logits, centred over the
    classes, and `votes` (queries, classes) counts the members that chose each class.
    """

    problem: Problem
    x: Floats
    bootstrap: bool
    seeds: frozenset[int]
    moments: Moments
    votes: NDArray[np.int64]

    def __repr__(self) -> str:
        return printed(self, f"An ensemble of {self.members:,} trained networks.")

    def to_frame(self) -> "pd.DataFrame":
        """The whole table that `print` shows the start of."""
        return to_frame(self)

    @property
    def output_kind(self) -> Outputs:
        """How many outputs a query has, and the classes if they are logits."""
        return self.problem.output_kind

    @property
    def members(self) -> int:
        """The number of runs."""
        return self.moments.count

    @property
    def mean(self) -> Floats:
        """The mean prediction."""
        return self.moments.mean

    @property
    def variance(self) -> Floats:
        """The unbiased variance of the predictions."""
        return self.moments.variance

    @property
    def std(self) -> Floats:
        """√variance."""
        return np.sqrt(self.variance)

    @property
    def error(self) -> Floats:
        """The relative standard error of `variance`."""
        return self.moments.error

    @property
    def mean_error(self) -> Floats:
        """The standard error of `mean`, in its units."""
        return self.moments.mean_error

    @property
    def labels(self) -> NDArray[Any]:
        """The commonest label at each query."""
        return self.problem.classes[self.votes.argmax(axis=1)]

    @property
    def flip_probability(self) -> Floats:
        """For each query, the share of members that give another label than the commonest."""
        self.problem.require_classes("flip_probability")
        return 1 - self.votes.max(axis=1) / self.members

    @property
    def churn(self) -> float:
        """The share of queries on which two members disagree, averaged over all pairs."""
        self.problem.require_classes("churn")
        agreeing = (self.votes * (self.votes - 1.0)).sum(axis=1).mean()
        return float(1 - agreeing / (self.members * (self.members - 1)))

    def merge(self, other: "Ensemble") -> "Ensemble":
        """Both ensembles as one. They must answer the same question, from different seeds."""
        ours, theirs = (Question(part.problem, part.x, 0, part.bootstrap) for part in (self, other))
        if not ours.matches(theirs):
            raise ValueError("These ensembles differ in their problem, their queries or bootstrap.")
        if shared := self.seeds & other.seeds:
            raise ValueError(
                f"Both ensembles hold the members of seed {min(shared)}; train one with another seed."
            )
        moments, votes = self.moments.merge(other.moments), self.votes + other.votes
        return replace(self, seeds=self.seeds | other.seeds, moments=moments, votes=votes)


def final_predictions(x: Floats, members: Members) -> Floats:
    """Train a group to the end, and read it at `x`: (members, queries[, outputs])."""
    return members.predict(x, members.finish())


def _counted(problem: Problem, tally: Tally | None, predictions: Floats) -> Tally:
    votes = np.zeros((predictions.shape[1], 0), np.int64)
    if problem.classifies:
        chosen = chosen_classes(predictions, axis=2)
        votes = (chosen[..., None] == np.arange(len(problem.classes))).sum(axis=0)
    if tally is None:
        return Tally(Moments.of(predictions), votes)
    return Tally(tally.moments.extended(predictions), tally.votes + votes)


def ensemble(
    problem: Problem,
    x: ArrayLike,
    *,
    members: int,
    seed: int = 0,
    bootstrap: bool = False,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Ensemble:
    """Train many networks and return the moments of their predictions. Memory does not grow with `members`.

    Args:
        problem: The network, its data and its training.
        x: Queries, of shape (queries, inputs).
        members: How many networks to train.
        seed: Fixes every member, however the work is split.
        bootstrap: Train each member on its own resample of the table.
        executor: Where to train, such as Dask's `client.get_executor()`. By default, on all local cores.
        checkpoint: A file that holds the progress. The same call resumes from it, and a call with more
            `members` extends it.
        progress: Show a progress bar.

    Returns:
        The mean and the variance at each query, with their errors, and with classes the members' votes.

    Raises:
        DivergenceError: The step size is too large.

    Example:
        ```python
        runs = ensemble(paper_problem(width=100), [-0.5, 0.5], members=50)
        runs.std, runs.error
        ```
    """
    problem = checked_problem(problem)
    queries = input_rows("x", x, problem.data.dim, problem.data.columns)
    members, seed = whole_number("members", members, least=2), checked_seed(seed)
    size = len(queries) * problem.outputs
    require_memory(2000 * size, "The moments", "use fewer queries")
    question = Question(problem, queries, seed, bool(bootstrap))
    store = None if checkpoint is None else Checkpoint(checkpoint, question)
    tally = store.load() if store else None
    left = range(tally.moments.count if tally else 0, members)
    if left.start > members:
        raise ValueError(f"{checkpoint} already holds {left.start} members; ask for at least as many.")
    read = partial(final_predictions, queries)
    results = map_members(read, problem, seed, left, bootstrap=bootstrap, executor=executor, size=size)
    with closing(results), progress_bar("Training", members, show=progress, done=left.start) as advance:
        try:
            for predictions in results:
                tally = _counted(problem, tally, predictions)
                if store:
                    store.save(tally)
                advance(len(predictions))
        finally:
            if store and tally:
                store.save(tally, now=True)
    assert tally is not None
    return Ensemble(problem, queries, bool(bootstrap), frozenset([seed]), *tally)
