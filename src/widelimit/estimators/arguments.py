"""Checking what users pass to an estimator, with errors that name the argument."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.validation import check_array

from widelimit.estimators.training_rows import GivenRows
from widelimit.runtime.arrays import Floats, Indices
from widelimit.runtime.checks import real_number
from widelimit.tables import targets
from widelimit.tables.frame import Frame, Table, as_frame
from widelimit.tables.names import counted, listing
from widelimit.tables.remarks import input_codes

Seed = int | np.random.RandomState | None


class RowsNotStoredError(ValueError, AttributeError):
    """A loaded model lacks its training rows. It is an `AttributeError` too, so that `hasattr` works."""


def table(X: Table, least_rows: int = 1) -> Frame:
    frame = as_frame(X)
    if len(frame) < least_rows:
        raise ValueError(f"X has {len(frame)} sample(s), and at least {least_rows} must be given.")
    return frame


def one_for_each_row(name: str, values: NDArray[Any], rows: int, *, columns: bool = False) -> NDArray[Any]:
    if values.ndim not in (1, 1 + columns) or len(values) != rows:
        raise ValueError(f"{name} must have one entry for each of the {rows} rows; got shape {values.shape}.")
    return values


def numeric_targets(y: ArrayLike, rows: int) -> Floats:
    """(rows,) or (rows, targets). Durations become seconds, and dates days since 1970."""
    if np.asarray(y).ndim == 2:
        frame = as_frame(y, "y")
        numbers = np.column_stack([targets.numbers(frame.column(at)) for at in range(frame.shape[1])])
    else:
        numbers = targets.numbers(y)
    numbers = check_array(numbers, ensure_2d=False, dtype=np.float64, input_name="y")
    return one_for_each_row("y", numbers, rows, columns=True)


def check_codes(given: GivenRows) -> None:
    """Refuse a number such as -9999 that stands for "no reading" in the target, and warn of one in an input.

    The user drops such rows, since a score would still count those that we did.
    """
    y = given.y[given.weights > 0]
    for at, target in enumerate(y.T if given.classes is None else ()):
        if (code := targets.suspect_code(target)) is not None:
            name = "y" if y.shape[1] == 1 else f"Column {at} of y"
            raise ValueError(
                f"{name} is {code:.10g} in {counted(int((target == code).sum()), 'row')}, far from the rest, "
                "which looks like a code for a missing value. Leave those rows out, or set check_codes=False "
                "if it is real."
            )
    if codes := input_codes(given.schema, given.values):
        written = ", ".join(sorted({f"{code:.10g}" for code in codes.values()}))
        warnings.warn(
            f"X holds {written} in {listing(list(codes))}, far from the other values. If that means no "
            "reading, replace it with NaN, here and in the rows to predict.",
            stacklevel=2,
        )


def weights(sample_weight: ArrayLike | None, rows: int) -> Floats:
    """One weight for each row, none negative and not all zero."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    found = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    one_for_each_row("sample_weight", found, rows)
    if (found < 0).any():
        raise ValueError(f"sample_weight cannot be negative; row {found.argmin()} has {found.min()}.")
    if not found.any():
        raise ValueError("sample_weight is zero for every row; give at least two rows a non-zero weight.")
    return found


def groups(labels: ArrayLike | None, rows: int) -> Indices | None:
    _refuse_a_name("groups", labels)
    return None if labels is None else one_for_each_row("groups", targets.codes(labels), rows)


def times(values: ArrayLike | None, rows: int) -> Floats | None:
    if values is None:
        return None
    _refuse_a_name("times", values)
    found = one_for_each_row("times", targets.numbers(values, "times"), rows)
    if not (known := np.isfinite(found)).all():
        raise ValueError(f"times has no value in row {known.argmin()}; give every row a number or a date.")
    return found


def _refuse_a_name(argument: str, value: object) -> None:
    if isinstance(value, str):
        raise ValueError(f"{argument} takes a value for each row, not a name; pass X[{value!r}].")


def level(value: float, name: str = "level") -> float:
    if real_number(name, value, positive=True, most=1) == 1:
        raise ValueError(f"{name} must be below 1; for 90% it is 0.9.")
    return float(value)
