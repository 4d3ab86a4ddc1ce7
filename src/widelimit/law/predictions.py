"""Several runs' predictions at the same rows, checked and brought to one form."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax

from widelimit.law.labels import class_numbers, holds_text
from widelimit.law.outputs import Outputs
from widelimit.runtime.arrays import Floats, Indices, evenly, ratio
from widelimit.runtime.memory import require_memory

Form = Literal["values", "logits", "probabilities", "labels"]
FORMS = ", ".join(map(repr, get_args(Form)))

_LARGE = 2**22  # A run with more logits than this is kept in float32.
_SUM_TOLERANCE = 0.03  # Probabilities may have been rounded, or computed in half precision.
_COMPARED_ENTRIES, _ROUNDING = 4096, 1e-2  # Pairs that are this near at some entries are compared at all.
_PLAUSIBLE_DIFFERENCES = 20  # Where runs usually differ in more places than this, none agree by chance.


@dataclass(frozen=True, eq=False)
class Predictions:
    """Real runs of one recipe.

    Attributes:
        values: (runs, rows, outputs). Logits and probabilities become centred logits, and labels one-hot.
        kind: The number of outputs, and the classes.
        form: What the runs gave.
    """

    values: Floats
    kind: Outputs
    form: Form

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def votes(self) -> Indices:
        """The class that each run chooses at each row."""
        return (
            self.values.argmax(axis=2) if self.kind.count > 1 else (self.values[..., 0] > 0).astype(np.intp)
        )

    @property
    def labels(self) -> NDArray[Any]:
        """The label that each run gives each row."""
        return self.kind.require_classes("A label")[self.votes]

    def with_values(self, values: Floats) -> Self:
        """Other runs or rows of the same kind."""
        return replace(self, values=values)

    def at(self, rows: Indices | slice) -> Self:
        """At some of the rows."""
        return self.with_values(self.values[:, rows])

    def as_given(self, run: int) -> NDArray[Any]:
        """One run in its original form, as a user's metric expects it."""
        if self.form == "labels":
            return self.kind.require_classes("A label")[self.votes[run]]
        values = self.values[run] if self.kind.count > 1 else self.values[run, :, 0]
        if self.form == "probabilities":
            return softmax(values, axis=1) if values.ndim > 1 else expit(values)
        return values

    @classmethod
    def of(
        cls, runs: Sequence[NDArray[Any]], form: Form, classes: ArrayLike | None = None, name: str = "run"
    ) -> Self:
        """From one array for each run. `classes` names the columns of logits or probabilities."""
        runs = [_rows_by_outputs(f"{name} {number}", run, form) for number, run in enumerate(runs)]
        for number, run in enumerate(runs):
            if run.shape != runs[0].shape:
                raise ValueError(
                    f"{name} {number} has {run.shape[0]:,} rows of {run.shape[1]:,} outputs, but {name} 0 "
                    f"has {runs[0].shape[0]:,} of {runs[0].shape[1]:,}; predict the same rows with every run."
                )
        if form == "labels":
            return cls._of_labels(runs, classes, name)
        dtype = np.float32 if runs[0].size > _LARGE and form != "values" else np.float64
        require_memory((4 + len(runs)) * runs[0].size * dtype().nbytes, "The law", "give fewer rows at once")
        values, count = np.empty((len(runs), *runs[0].shape), dtype), runs[0].shape[1]
        for number, run in enumerate(runs):
            _copy_numbers(f"{name} {number}", run, values[number], form)
        if form == "values":
            return cls(values, Outputs(count), form)
        named = np.arange(max(count, 2)) if classes is None else np.asarray(classes)
        if len(named) != max(count, 2):
            raise ValueError(f"The runs have {count} outputs, but there are {len(named)} classes.")
        if form == "probabilities":
            if not any(((run > 0) & (run < 1)).any() for run in values):  # As one tree gives: just labels.
                votes = values.argmax(axis=2) if count > 1 else values[..., 0].astype(np.intp)
                return cls._of_labels(list(named[votes]), named, name)
            against = log_chances(1 - values) if count == 1 else 0
            values = np.subtract(log_chances(values), against, out=values)
        if count > 1:
            values -= values.mean(axis=2, keepdims=True)
        return cls(values, Outputs(count, named), form)

    @classmethod
    def _of_labels(cls, runs: Sequence[NDArray[Any]], classes: ArrayLike | None, name: str) -> Self:
        found = [class_numbers(f"{name} {number}", run)[0] for number, run in enumerate(runs)]
        found += [] if classes is None else [np.asarray(classes)]
        if len({each.dtype.kind in "OUS" for each in found}) > 1:
            raise ValueError("Some labels are text and others are numbers; spell them alike in every run.")
        known = np.unique(np.concatenate(found))
        require_memory(40 * len(runs[0]) * len(known), f"A law over {len(known):,} labels", "give fewer rows")
        votes = np.array([class_numbers(name, run, known)[1] for run in runs])
        # One-hot rows need two columns, since a single output would be read as a logit.
        values = votes[..., None] == np.arange(count := max(len(known), 2))
        return cls(values, Outputs(count, known), "labels")

    def require_distinct(self, name: str = "run") -> None:
        """Copies of a run would pass for a recipe that is steadier than it is."""
        if len(self) < 2:
            return
        flat = (self.votes if self.form == "labels" else self.values).reshape(len(self), -1)
        some = flat[:, evenly(flat.shape[1], _COMPARED_ENTRIES)].astype(np.float64)
        gaps = pdist(ratio(some, np.abs(some).max(axis=0)), "chebyshev")
        shares = pdist(some, "hamming")
        # Sound runs can agree on every one of a few labels, or of a few trees' votes.
        by_chance = 0 < shares.max() < 1 and np.median(shares) * flat.shape[1] < _PLAUSIBLE_DIFFERENCES
        pairs = np.transpose(np.triu_indices(len(self), 1))
        for first, second in () if by_chance else pairs[gaps <= _ROUNDING]:
            one, other = (self.values[run].astype(np.float64) for run in (first, second))
            if (np.abs(one - other) <= 1e-5 * one.std(axis=0) + 1e-15 * np.abs(one)).all():
                raise ValueError(
                    f"{name}s {first} and {second} give the same {self.form}, as copies of one run do; train "
                    "each with its own seed. A recipe that ignores its seed has no spread to measure."
                )


def as_array(run: Any) -> NDArray[Any]:
    """An array, a list, a frame or any framework's tensor."""
    if hasattr(run, "detach"):  # PyTorch's, which may need a gradient, lie on a GPU or be bfloat16.
        run = run.detach().cpu()
        run = run.float() if run.is_floating_point() and run.element_size() < 4 else run
    try:
        return np.asarray(run)
    except ValueError:
        raise ValueError("The predictions are ragged; every run needs the same rows and outputs.") from None


def split_runs(runs: Iterable[Any]) -> Iterable[Any]:
    """A user's runs, one at a time. One array holds them along its first axis."""
    if hasattr(runs, "columns"):
        raise ValueError("A data frame may hold runs either way round; give a list of its columns or frames.")
    if not hasattr(runs, "shape"):
        return runs.values() if isinstance(runs, Mapping) else runs
    array = as_array(runs)
    if array.ndim < 2:
        raise ValueError(f"Predictions must have shape (runs, rows[, outputs]); got {array.shape}.")
    _require_runs_first(array)
    return array


def _require_runs_first(array: NDArray[Any]) -> None:
    """Swapped axes would give thousands of "runs", and an error bar that is far too narrow."""
    runs, rows, some = *array.shape[:2], array[:256, :256]
    swapped = array.ndim == 3 and 1 < rows <= 20 and array.shape[2] >= max(20 * rows, 200)
    if runs > rows > 1:
        some = some.reshape(*some.shape[:2], -1)[..., :64]
        if some.dtype.kind == "f" and (some % 1).any():
            apart = [np.median(np.abs(np.diff(some, axis=axis))) for axis in (0, 1)]
        else:
            apart = [np.mean(some[1:] != some[:-1]), np.mean(some[:, 1:] != some[:, :-1])]
        # Runs of one recipe resemble each other more than different rows do.
        swapped |= bool(apart[1] < 0.8 * apart[0] or (rows <= 20 and runs > 2000))
    if swapped:
        raise ValueError(
            f"Predictions of shape {array.shape} seem to have their axes swapped; they must be "
            "(runs, rows[, outputs]). If they are, pass list(predictions)."
        )


def same(first: Any, second: Any) -> bool:
    """Whether two arrays, or two Nones, are equal."""
    return bool(np.array_equal(first, second))


def named_classes(run: Any) -> NDArray[Any] | None:
    """The columns of a frame of predictions, if it has several."""
    names = list(getattr(run, "column_names", getattr(run, "columns", ())))
    return np.array(names) if len(names) > 1 else None


def read_predictions(
    given: Any, outputs: str | None, rows: int, like: Predictions | None, name: str
) -> Predictions:
    """One run or several, at so many `rows`. Runs that they are `like` give the form and the classes."""
    if hasattr(given, "shape"):
        single = len(given) == rows and (hasattr(given, "columns") or given.shape[1:2] != (rows,))
        runs = [given] if single else list(as_array(given))
    else:
        runs = list(split_runs(given))
        runs = [runs] if len(runs) == rows and np.shape(runs[0])[:1] != (rows,) else runs
    arrays = [as_array(run) for run in runs]
    if not arrays or any(run.shape[:1] != (rows,) for run in arrays):
        shapes = getattr(given, "shape", [run.shape for run in arrays[:8]])
        raise ValueError(f"{name}s must have shape (runs, {rows}[, outputs]); got {shapes}.")
    # Runs that count as labels may have given probabilities of 0 and 1.
    wide = like is not None and like.form == "labels" and arrays[0].size > rows
    form = stated_form(outputs or ("probabilities" if wide else like.form if like else None), arrays[0])
    if (
        outputs is None
        and form == "logits"
        and all(look_like_probabilities(run.reshape(rows, -1)) for run in arrays)
    ):
        raise ValueError(f"{name}s look like probabilities, and the law is of logits; say outputs=.")
    require_same_order(runs)
    classes = named_classes(runs[0])
    known = like.kind.classes if like and like.form != "values" else None
    if form != "labels" and classes is not None:
        # Other runs' classes are only positions if they are 0, 1, ..., and then these keep their own order.
        if known is not None and (not same(known, np.arange(len(known))) or set(known) == set(classes)):
            classes = known
        arrays = [
            in_order(f"{name} {number}", *each, classes)
            for number, each in enumerate(zip(arrays, map(named_classes, runs), strict=True))
        ]
    return Predictions.of(arrays, form, classes if known is None else known, name)


def require_same_order(runs: Sequence[Any]) -> None:
    """Rows are matched by position, so pandas indexes must not say otherwise."""
    first, *others = [run.index for run in runs if hasattr(run, "iloc")] or [None]
    for other in others:
        if not other.equals(first) and other.sort_values().equals(first.sort_values()):
            raise ValueError("The runs' indexes hold the same rows in different orders; sort them alike.")


def in_order(
    name: str, outputs: NDArray[Any], own: NDArray[Any] | None, wanted: NDArray[Any] | None
) -> NDArray[Any]:
    """Outputs whose columns are named `own`, with those columns in the `wanted` order."""
    if same(own, wanted):
        return outputs
    if (
        own is None
        or wanted is None
        or sorted(map(str, own)) != sorted(map(str, wanted))
        or outputs.shape[1:] != own.shape
    ):
        raise ValueError(f"{name} has the classes or columns {own}, but the other runs have {wanted}.")
    return outputs[:, [list(map(str, own)).index(str(each)) for each in wanted]]


def stated_form(outputs: str | None, run: NDArray[Any]) -> Form:
    """The form that the user stated. Only text speaks for itself."""
    if outputs is None and (run.ndim == 0 or not holds_text(run[:64])):
        raise ValueError(f"Say what the outputs are, with outputs= one of {FORMS}.")
    for form in get_args(Form):
        if form == (outputs or "labels"):
            return form  # type: ignore[no-any-return]
    raise ValueError(f"outputs must be one of {FORMS}; got {outputs!r}.")


def look_like_probabilities(run: Floats) -> bool:
    """Whether (rows, outputs) lie in [0, 1], and sum to one if there are several."""
    inside = run.min() >= 0 and run.max() <= 1 + 1e-6
    return bool(inside and (run.shape[1] == 1 or np.abs(run.sum(axis=1) - 1).max() <= _SUM_TOLERANCE))


def _rows_by_outputs(name: str, run: NDArray[Any], form: Form) -> NDArray[Any]:
    if run.ndim == 0 or run.size == 0:
        raise ValueError(f"{name} has no rows; predictions must have shape (runs, rows[, outputs]).")
    flat = run.reshape(len(run), -1)
    if form == "labels" and flat.shape[1] > 1:
        raise ValueError(f"{name} has shape {run.shape}, but labels are one for each row.")
    if form != "values" and flat.shape[1] != max(run.shape[1:], default=1):
        raise ValueError(f"{name} has shape {run.shape}; reshape its {form} to (rows, classes).")
    return flat


def _copy_numbers(name: str, run: NDArray[Any], into: Floats, form: Form) -> None:
    if run.dtype.kind == "c" or holds_text(run):
        raise ValueError(f"{name} must hold real numbers, as {form} are; for labels, say outputs='labels'.")
    into[:] = run
    if not np.isfinite(into).all():
        row, output = np.argwhere(~np.isfinite(into))[0]
        raise ValueError(f"{name} gives {into[row, output]} at row {row}; its training may have diverged.")
    if form == "probabilities" and not look_like_probabilities(into):
        raise ValueError(
            f"{name} does not hold probabilities, which lie in [0, 1] and sum to 1 along the last axis. "
            "For separate yes-or-no outputs, say outputs='values'."
        )
    if form == "logits" and into.shape[1] > 1 and len(into) > 1 and look_like_probabilities(into):
        raise ValueError(f"The rows of {name} sum to 1, so they are no logits; say outputs='probabilities'.")


def log_chances(chances: Floats) -> Floats:
    """In place. An exact 0 stands for half of the least chance that these runs usually resolve."""
    if (zero := chances <= 0).any():
        some = chances.ravel()[evenly(chances.size, 2**20)]
        chances[zero] = max(np.quantile(np.r_[some[some > 0], 1], 0.01, method="lower") / 2, 1e-37)
    return np.log(chances, out=chances)
