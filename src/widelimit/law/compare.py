"""`compare`: whether one recipe's gain over another is more than luck."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, ndtr, stdtr, stdtrit

from widelimit.law.law import Law
from widelimit.law.metrics import LOSSES, Metric, Scorer
from widelimit.law.outliers import outlying_runs
from widelimit.law.predictions import Form, Predictions, as_array, read_predictions
from widelimit.law.spread import Scores
from widelimit.law.what_if import least_count
from widelimit.runtime.arrays import Floats, Indices
from widelimit.runtime.checks import real_number

POWER = 0.8
_BLOCKS = 64  # Of rows, each left out in turn, for a metric that is the user's function.


class Interval(NamedTuple):
    """The two ends of a confidence interval."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:+.3g} to {self.high:+.3g}"


@dataclass(frozen=True, eq=False)
class Side:
    """One recipe's metric over seeds.

    Attributes:
        runs: Its runs; for a law that rests on none, its mean.
        scorer: The metric.
        scores: Of each real run.
        mean: The metric's mean.
        count: How many runs that is the mean of.
        variance: The metric's variance over seeds; 0 if it is unknown.
        freedom: The degrees of freedom of that variance.
        independent: The part of it that rows give one by one.
    """

    runs: Predictions
    scorer: Scorer
    scores: Floats
    mean: float
    count: float
    variance: float = 0.0
    freedom: float = 0.0
    independent: float = 0.0


def _side(given: Predictions | Law, metric: Metric, y: ArrayLike) -> Side:
    if isinstance(given, Law):
        spread, mean = given.spread(metric, y), given.as_runs(given.mean[None])
        count, freedom = (spread.std / (error or 1) for error in (spread.mean_error, spread.std_error))
        return Side(
            mean,
            Scorer.of(metric, y, mean),
            np.zeros(0),
            spread.mean,
            count**2 or 1,
            spread.std**2,
            freedom**2 / 2,
        )
    scorer = Scorer.of(metric, y, given)
    if len(given) == 1:
        return Side(given, scorer, values := scorer.values(given), float(values[0]), 1)
    scores = Scores.of(given, scorer)
    return Side(
        given,
        scorer,
        scores.values,
        float(scores.values.mean()),
        len(given),
        *scores.variance(),
        scores.independent,
    )


def _summed(*parts: tuple[float, float]) -> tuple[float, float]:
    """The sum of some variances, each with its degrees of freedom, and Satterthwaite's for the sum."""
    total = sum(variance for variance, _ in parts)
    if not 0 < total < math.inf:
        return math.inf, 1.0
    return total, 1 / sum((variance / total) ** 2 / freedom for variance, freedom in parts if variance)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """What `compare` returns. Printing it gives the verdict.

    Attributes:
        metric: Its name.
        level: That of the intervals.
        a: The first recipe: its runs' `scores`, and their `mean`.
        b: The second.
        notes: What was assumed, and any run that looks broken.
    """

    metric: str
    level: float
    a: Side
    b: Side
    notes: tuple[str, ...]
    _groups: Indices = field(repr=False)

    @property
    def difference(self) -> float:
        """The mean metric of B, less that of A."""
        return self.b.mean - self.a.mean

    def _noise(self, more: float = 0) -> tuple[float, float]:
        """The variance of `difference` with so many more runs of each, and its degrees of freedom."""
        sides = self.a, self.b
        if all(side.freedom for side in sides):
            return _summed(*((side.variance / (side.count + more), side.freedom) for side in sides))
        known = max(sides, key=lambda side: side.freedom)
        return _summed((known.variance * sum(1 / (side.count + more) for side in sides), known.freedom))

    def _around(self, variance: float, freedom: float) -> Interval:
        reach = float(stdtrit(freedom, (1 + self.level) / 2)) * math.sqrt(variance)
        return Interval(self.difference - reach, self.difference + reach)

    @property
    def interval(self) -> Interval:
        """For the difference over all seeds, on these test rows."""
        return self._around(*self._noise())

    @property
    def p_value(self) -> float:
        """The chance that seeds alone would give a difference as large, either way."""
        variance, freedom = self._noise()
        return float(2 * stdtr(freedom, -abs(self.difference) / math.sqrt(variance)))

    @cached_property
    def interval_over_rows(self) -> Interval:
        """For the difference over all seeds, and all rows or groups like these."""
        groups, sides = self._groups, (self.a, self.b)
        if (count := groups.max() + 1) < 2:
            return Interval(-math.inf, math.inf)
        if callable(self.a.scorer.metric):
            blocks = np.random.default_rng(0).permutation(count)[groups] % (count := min(count, _BLOCKS))
            rests = [np.flatnonzero(blocks != block) for block in range(count)]
            try:
                a, b = (
                    np.array([side.scorer.at(rows).values(side.runs.at(rows)).mean() for rows in rests])
                    for side in sides
                )
            except (ValueError, IndexError, TypeError) as error:
                raise ValueError(
                    f"interval_over_rows needs a metric that takes any subset of the rows: {error}"
                ) from error
            effects = (b - a) * (count - 1) / count
        else:
            a, b = (side.scorer.shares(side.runs).mean(axis=0) for side in sides)
            effects = np.bincount(groups, b - a - (b - a).mean())
        # The rows' effects already hold the part of the seeds' noise that each row has for itself.
        lone = max(side.independent for side in sides)
        twice = sum((side.independent if side.freedom else lone) / side.count for side in sides)
        return self._around(*_summed(self._noise(), (max(count * effects.var(ddof=1) - twice, 0), count - 1)))

    @property
    def winner(self) -> str | None:
        """`"a"` or `"b"` if `interval` leaves out 0. For your own metric, the one that scores higher."""
        if self.p_value >= 1 - self.level:
            return None
        return "b" if (self.difference > 0) != (self.metric in LOSSES) else "a"

    @cached_property
    def runs_needed(self) -> float:
        """How many more runs of each recipe would show a difference of this size, with a power of 80%.

        It is 0 if the question is settled, and infinite if a million would not do.
        """
        variance, freedom = self._noise()
        if self.winner or math.isinf(variance):
            return 0 if self.winner else 2
        # The power is averaged over what the variance may really be.
        excesses = freedom / chdtri(freedom, (np.arange(32) + 0.5) / 32)

        def miss(more: int) -> float:
            shift = abs(self.difference) / np.sqrt(self._noise(more)[0] * excesses)
            limit = stdtrit(later := freedom + 2 * more, (1 + self.level) / 2)
            return float(ndtr((limit - shift) / np.sqrt(1 + limit**2 / (2 * later))).mean())

        return least_count(miss, 1 - POWER)

    @property
    def verdict(self) -> str:
        """One plain sentence."""
        seen = f"B's {self.metric} is {self.b.mean:.4g} and A's is {self.a.mean:.4g}"
        if math.isinf(self._noise()[0]):
            return f"There is too little evidence to tell: {seen}, but nothing shows how far seeds move it."
        seen += f", a difference of {self.difference:+.3g} ({100 * self.level:g}% interval over seeds "
        seen += f"{self.interval}, p = {self.p_value:.2g})"
        if not self.winner:
            return f"There is too little evidence to tell A from B: {seen}."
        words = (
            ("scores lower", "scores higher") if callable(self.a.scorer.metric) else ("is worse", "is better")
        )
        return f"B {words[self.winner == 'b']} than A by more than luck: {seen}."

    def __repr__(self) -> str:
        lines = [self.verdict]
        with suppress(ValueError):
            if math.isfinite((ends := self.interval_over_rows).low):
                doubt = ", so other rows might not show it" * bool(self.winner and ends.low <= 0 <= ends.high)
                lines.append(f"Over new test rows as well, the interval is {ends}{doubt}.")
        if math.isinf(self._noise()[0]):
            lines.append("Train at least two more runs of each.")
        elif math.isinf(self.runs_needed):
            lines.append("If the difference is really this small, no number of runs would show it.")
        elif self.runs_needed:
            lines.append(
                f"If the difference is really this large, {self.runs_needed:,} more runs of each would "
                f"show it with a chance of {POWER:.0%}."
            )
        return "\n".join([*lines, *self.notes])


def compare(
    a: Any,
    b: Any,
    y: ArrayLike,
    *,
    metric: Metric,
    outputs: Form | None = None,
    level: float = 0.95,
    groups: ArrayLike | None = None,
) -> Comparison:
    """Is recipe B better than recipe A, or was it luck?

    Args:
        a: The predictions of runs of one recipe, (runs, rows[, outputs]), or their `Law`. A single run, with
            or without the first axis, is assumed to vary over seeds as much as the other side's runs do.
        b: Likewise, at the same rows. The numbers of runs may differ, and the seeds are taken as unpaired.
        y: The true target or label of each row.
        metric: As for `Law.spread`.
        outputs: As for `stability`. A `Law` on either side settles it.
        level: That of the intervals; the verdict needs a p-value below 1 − `level`.
        groups: A name for each row. Rows with one name, such as a patient's, are resampled together.

    Example:
        ```python
        print(compare(old_logits, new_logits, y, metric="accuracy", outputs="logits"))
        ```
    """
    if real_number("level", level, positive=True, most=1) == 1 or not np.ndim(y):
        raise ValueError("level must lie between 0 and 1, and y must hold the target of each row.")
    rows, laws = len(as_array(y)), [each.as_runs(each.mean[None]) for each in (a, b) if isinstance(each, Law)]
    sides, notes = [], []
    for name, given in (("A", a), ("B", b)):
        if not isinstance(given, Law):
            like = laws[0] if laws else None
            given = read_predictions(given, outputs, rows, like, f"{name}'s run")
            given.require_distinct(f"{name}'s run")
        elif given.details.evidence is not None:
            given = given.details.evidence.given
        sides.append(_side(given, metric, y))
        # It counts, since failing now and then may be a part of the recipe.
        notes += [
            f"{name}'s run {run} may be broken: it {why}. It is counted."
            for run, why in outlying_runs(sides[-1].runs).items()
        ]
    for name, side, other in zip("AB", sides, sides[::-1], strict=True):
        if other.freedom and not side.freedom:
            notes.append(
                f"{name} has one run, so this assumes that it varies over seeds as much as the other does."
            )
    members = (
        np.arange(rows)
        if groups is None
        else np.unique(as_array(groups).astype(str), return_inverse=True)[1].ravel()
    )
    if len(members) != rows:
        raise ValueError(f"groups must name the group of each of the {rows:,} rows; got {len(members):,}.")
    name = metric if isinstance(metric, str) else "score"
    return Comparison(name, level, sides[0], sides[1], tuple(notes), members)
