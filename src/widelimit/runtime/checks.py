"""Argument checks whose messages name the argument and the remedy."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats

Columns = tuple[str, ...]

_LARGEST = float(np.finfo(np.float32).max)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. 1e4 is accepted; 2.5 and True are not."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def checked_seed(seed: Any) -> int:
    """A user's `seed`."""
    return whole_number("seed", seed, least=0)


def real_number(name: str, value: Any, *, positive: bool = False, most: float = math.inf) -> float:
    """`value` as a finite float that is not negative."""
    scalar = np.ndim(value) == 0 and np.asarray(value).dtype.kind in "fiu"
    if not scalar or not math.isfinite(value) or not 0 <= value <= most or (positive and value == 0):
        wanted = "above 0" if positive else "of at least 0"
        limit = f" and at most {most:g}" if most < math.inf else ""
        raise ValueError(f"{name} must be a finite number {wanted}{limit}; got {value!r}.")
    return float(value)


def finite_array(name: str, values: ArrayLike) -> Floats:
    """A read-only float64 copy of `values`, so that later edits cannot change a problem or a result."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.array(np.asanyarray(values), dtype=np.float64, order="C")
    except (TypeError, ValueError, RuntimeError) as error:  # The last is from a tensor with gradients.
        raise ValueError(f"{name} must be an array of real numbers: {str(error).rstrip('.')}.") from None
    usable = np.abs(array) <= _LARGEST
    if not usable.all():
        where = tuple(int(index) for index in np.argwhere(~usable)[0])
        place = f" at index {where[0] if len(where) == 1 else where}" if where else ""
        remedy = "rescale it" if np.isfinite(array[where]) else "remove or replace NaN and infinite values"
        raise ValueError(f"{name} holds {array[where]}{place}; {remedy}.")
    array.flags.writeable = False
    return array


def column_names(values: Any) -> Columns:
    """Those of a data frame, if they are distinct texts."""
    # An Arrow table's `columns` are its arrays.
    names = tuple(
        values.column_names if hasattr(type(values), "column_names") else getattr(values, "columns", ())
    )
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else ()


def input_rows(name: str, values: Any, inputs: int | None = None, columns: Columns = ()) -> Floats:
    """`values` as (rows, inputs). A flat array is a column when there is, or may be, just one input.

    A data frame that has any of these `columns` is read by their names.
    """
    if (given := set(column_names(values))) & set(columns):
        if missing := [column for column in columns if column not in given]:
            raise ValueError(f"{name} lacks the column {missing[0]!r}, which the training rows have.")
        values = np.column_stack([np.asarray(values[column]) for column in columns])
    array = finite_array(name, values)
    if array.ndim > 2 and array.size:  # Images or sequences.
        array = array.reshape(len(array), -1)
    if array.ndim == 1 and inputs in (None, 1):
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0 or inputs not in (None, array.shape[1]):
        raise ValueError(
            f"{name} must have shape (rows, {inputs or 'inputs'}), one row per point; got {array.shape}."
        )
    if len(array) == 0:
        raise ValueError(f"{name} has no rows; give at least one.")
    return array


def settle(instance: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
