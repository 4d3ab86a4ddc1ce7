"""`changes`: what an update changed, beyond what another seed would have."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import binom, ndtri, poch, stdtr

from widelimit.law.law import Law
from widelimit.law.metrics import checked_targets
from widelimit.law.predictions import Form, Predictions, read_predictions
from widelimit.runtime.arrays import Floats, Indices, Mask, ratio

if TYPE_CHECKING:
    import pandas as pd

_FALSE_DISCOVERIES = 0.05
_LEAST_FREEDOM = 8  # A large `error` is a reach to the variance's upper bound, and overstates the tails.
_USUAL_TIES = 0.05
_PRINTED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Changes:
    """What `changes` returns.

    Attributes:
        rows: Those whose change seeds do not explain, at a false discovery rate of 5%. With classes, only
            rows whose label changed are listed.
        p_values: For every row, the chance that another seed would change it as much.
        before: The law's label or mean at every row.
        after: The new runs' label or mean.
        seen: The share of rows on which a new run and an old one disagree; for values, the root mean square
            of their difference.
        expected: The same for two old runs, which is what another seed would have caused.
        expected_error: The standard error of `expected`.
        fixed: Given `y`, the `rows` that were wrong and are now right, or whose values came closer.
        broken: Likewise, those that were right and are now wrong, or whose values moved away.
        classifies: Whether `before` and `after` are labels.
        note: What limits the answer, if anything.
    """

    rows: Indices
    p_values: Floats
    before: NDArray[Any]
    after: NDArray[Any]
    seen: float
    expected: float
    expected_error: float
    fixed: Indices | None
    broken: Indices | None
    classifies: bool
    note: str = ""

    def to_frame(self) -> "pd.DataFrame":
        """The listed `rows`, surest first."""
        import pandas as pd

        rows = self.rows[np.argsort(self.p_values[self.rows], kind="stable")]
        columns: dict[str, NDArray[Any]] = {}
        for name, values in (("before", self.before[rows]), ("after", self.after[rows])):
            columns |= (
                {name: values}
                if values.ndim == 1
                else {f"{name}_{k}": each for k, each in enumerate(values.T)}
            )
        columns["p_value"] = self.p_values[rows]
        if self.fixed is not None and self.broken is not None:
            columns["effect"] = np.select(
                [np.isin(rows, self.fixed), np.isin(rows, self.broken)], ["fixed", "broken"], "neither"
            )
        return pd.DataFrame(columns, pd.Index(rows, name="row"))

    def __repr__(self) -> str:
        if self.classifies:
            sizes = (
                f"The update changed the label of {self.seen:.2%} of the rows; another seed would have "
                f"changed {self.expected:.2%} ± {self.expected_error:.2%}."
            )
        else:
            sizes = (
                f"The update moved the outputs by {self.seen:.3g}, as a root mean square; another seed would "
                f"have moved them by {self.expected:.3g} ± {self.expected_error:.2g}."
            )
        found = f"Rows that changed beyond luck: {len(self.rows):,} of {len(self.p_values):,}"
        if self.fixed is not None and self.broken is not None and len(self.rows):
            found += f", of which {len(self.fixed):,} are fixed and {len(self.broken):,} broken"
        lines = [sizes, f"{found}. {self.note}".strip()]
        if len(self.rows):
            lines.append(self.to_frame().head(_PRINTED_ROWS).to_string(float_format="{:.3g}".format))
        return "\n".join(lines)


def _discoveries(p_values: Floats) -> Mask:
    """Benjamini and Hochberg's."""
    ordered = np.sort(p_values)
    passing = ordered[ordered <= _FALSE_DISCOVERIES * np.arange(1, len(ordered) + 1) / len(ordered)]
    return p_values <= passing.max(initial=-1)


def _tail(shift: Floats, variance: Floats, error: Floats, level_error: float) -> Floats:
    """The chance of a `shift` this large in one direction, by Student's t, since the variance has an `error`.

    A mode that rows share moves them all at once. So where the typical row moved more than expected, that
    is taken for luck, as far as `level_error` makes it plausible.
    """
    sizes = ratio(shift, np.sqrt(variance), 1e30) * (shift != 0)
    typical = np.clip(np.median(np.abs(sizes), axis=0) / ndtri(0.75), 1, 1 + 2 * level_error)
    return stdtr(np.clip(ratio(2 + 0 * error, error**2, np.inf), _LEAST_FREEDOM, 1e6), -sizes / typical)


def _of_logits(law: Law, new: Predictions, after: Indices) -> Floats:
    """The chance that the old label's lead over the new one, or else over the runner-up, falls this far."""
    logits, rows = law.labelling.calibrated, np.arange(len(after))
    means = law.mean.reshape(len(after), -1), new.values.mean(axis=0)
    old, now = (each if each.shape[1] > 1 else np.c_[-each, each] / 2 for each in means)
    before = logits.order[:, 0]
    rival = np.where(after == before, logits.order[:, 1], after)
    fall = old[rows, before] - old[rows, rival] - (now[rows, before] - now[rows, rival])
    arrays = law.variance, law.error, law.mean_error
    variance, error, mean_error = (each[rows, before] if each.ndim > 1 else each for each in arrays)
    ranked, leads = logits.order == rival[:, None], logits.lead_variances
    leading, lead = ranked.any(axis=1), (leads * ranked).sum(axis=1)
    if not leading.all():
        lead = np.where(leading, lead, np.maximum(leads[:, -1], variance + law.variance[rows, rival]))
    # Any nearer class could have been the new label too.
    rivals = np.where(leading, ranked.argmax(axis=1), old.shape[1] - 1)
    return rivals * _tail(
        fall, lead * (1 / len(new) + ratio(mean_error**2, variance)), error, law.level_error
    )


def _of_jumps(old: Floats, new: Floats) -> Floats:
    """Where runs often tie exactly, as trees do, a row that tied can still jump as far as others have."""
    if np.mean((old == old[0]).all(axis=(0, 2))) < _USUAL_TIES:
        return np.zeros(old.shape[1])
    mean, units = old.mean(axis=0), old.std(axis=(0, 1))
    seen = np.sort(ratio(np.abs(old - mean), units).max(axis=2), axis=None) * len(old) / (len(old) - 1)
    return 1 - seen.searchsorted(ratio(np.abs(new.mean(axis=0) - mean), units).max(axis=1)) / (len(seen) + 1)


def _of_votes(law: Law, new: Predictions, after: Indices) -> Floats:
    """The chance of so many votes for the new label, under the Dirichlet process of `flips_of_votes`."""
    assert law.details.evidence is not None
    old, churn = law.details.evidence.sound, max(law.churn, law.churn_error)
    concentration, votes = churn / max(1 - churn, 1e-3), (new.votes == after).sum(axis=0)
    earlier = (old.labels == new.kind.require_classes("A label")[after]).sum(axis=0)
    return (
        binom(len(new), votes) * poch(earlier + concentration, votes) / poch(len(old) + concentration, votes)
    )


def changes(law: Law, new: Any, y: ArrayLike | None = None, *, outputs: Form | None = None) -> Changes:
    """What did an update really change? It is assumed to vary over seeds as the old recipe does.

    Args:
        law: That of the old recipe.
        new: The updated model's outputs at the law's rows: (rows[, outputs]), several runs, or their law.
        y: The true labels or targets, to split the changes into fixed and broken.
        outputs: As for `stability`; by default, what the law's own runs gave.
    """
    if not isinstance(law, Law):
        raise ValueError(f"law must be a Law, as stability(runs) gives; got {type(law).__name__}.")
    old, note = law.as_runs(law.mean[None]), ""
    if isinstance(new, Law) and new.details.evidence is not None:
        runs = new.details.evidence.sound
    else:
        runs = read_predictions(new, outputs, len(law.mean), old, "new run")
    if (
        runs.kind.classes is not None
        and (old.kind.count, runs.kind.count) == (1, 2)
        and runs.form != "labels"
    ):
        runs = Predictions(np.diff(runs.values, axis=2), old.kind, runs.form)
    if (
        (runs.form == "labels" != old.form)
        or (runs.kind.classes is None) != (old.kind.classes is None)
        or (old.form != "labels" and runs.kind.count != old.kind.count)
    ):
        raise ValueError(f"new must be like the law's runs, which gave {old.kind.count} {old.form} a row.")
    real = old if law.details.evidence is None else law.details.evidence.sound
    if runs.kind.classes is None:
        before, after = law.mean, runs.values.mean(axis=0).reshape(law.mean.shape)
        tails = _tail(
            np.abs(after - before), law.variance / len(runs) + law.mean_error**2, law.error, law.level_error
        )
        p_values = 2 * runs.kind.count * tails.reshape(len(before), -1).min(axis=1)
        expected = float(np.sqrt(2 * law.variance.mean()))
        squares = np.square(runs.values - old.values).mean() + np.mean(law.variance - law.mean_error**2)
        seen, doubt = float(np.sqrt(max(squares, 0))), expected * law.level_error / 2
    else:
        chosen = runs.with_values(runs.values.mean(axis=0, keepdims=True)).votes[0]
        before, after = law.labels, runs.kind.classes[chosen]
        tails = _of_votes(law, runs, chosen) if old.form == "labels" else _of_logits(law, runs, chosen)
        p_values = np.where(before == after, 1, tails)
        seen = float(np.mean([each != runs.labels for each in real.labels]))
        expected, doubt = law.churn, law.churn_error
        note = "Labels alone seldom single out a row; logits or probabilities do." * (old.form == "labels")
    if len(real) > 1 and old.form != "labels":
        p_values = np.maximum(p_values, _of_jumps(real.values, runs.values))
    rows, fixed, broken = np.flatnonzero(_discoveries(p_values)), None, None
    if y is not None:
        targets = checked_targets(y, runs)
        if runs.kind.classes is None:
            was, now = (
                np.square(each.reshape(targets.shape) - targets).sum(axis=1) for each in (before, after)
            )
        else:
            was, now = np.ravel(np.asarray(y)) != before, targets != chosen
        fixed, broken = rows[now[rows] < was[rows]], rows[now[rows] > was[rows]]
    return Changes(
        rows,
        np.minimum(p_values, 1),
        before,
        after,
        seen,
        expected,
        doubt,
        fixed,
        broken,
        runs.kind.classes is not None,
        note,
    )
