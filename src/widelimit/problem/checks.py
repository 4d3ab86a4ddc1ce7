"""Argument checks whose messages name the argument and the remedy."""

import math
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import precision

_LARGEST = float(np.finfo(np.float32).max)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. 1e4 is accepted; 2.5 and True are not."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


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
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from None
    usable = np.abs(array) <= _LARGEST
    if not usable.all():
        where = tuple(int(index) for index in np.argwhere(~usable)[0])
        place = f" at index {where[0] if len(where) == 1 else where}" if where else ""
        remedy = "rescale it" if np.isfinite(array[where]) else "remove or replace NaN and infinite values"
        raise ValueError(f"{name} holds {array[where]}{place}; {remedy}.")
    array.flags.writeable = False
    return array


def input_rows(name: str, values: ArrayLike, inputs: int | None = None) -> Floats:
    """`values` as (rows, inputs). A flat array is a column when there is, or may be, just one input."""
    array = finite_array(name, values)
    if array.ndim == 1 and inputs in (None, 1):
        array = array[:, None]
    if array.ndim != 2 or array.shape[1] == 0 or inputs not in (None, array.shape[1]):
        raise ValueError(
            f"{name} must have shape (rows, {inputs or 'inputs'}), one row per point; got {array.shape}."
        )
    if len(array) == 0:
        raise ValueError(f"{name} has no rows; give at least one.")
    return array


@lru_cache(maxsize=256)
def result_shape(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that a user's `function` gives, once it is known to work on arguments of these shapes."""
    described = " and ".join(map(str, shapes))
    # JAX answers an index past the end with the last entry, which would silently change the problem.
    checked = jax.jit(checkify.checkify(lambda *at: jnp.asarray(function(*at)), checkify.index_checks))
    try:
        with precision(np.float32):
            failure, result = checked(*(np.ones(shape, np.float32) for shape in shapes))
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{name} must be a function written with jax.numpy that takes arguments of shape {described}; "
            f"calling it failed with: {reason}"
        ) from error
    if failure.get():
        raise ValueError(
            f"{name} reads past the end of arguments of shape {described}; check the number of inputs "
            "(a population's dim) and the neuron's size."
        )
    return tuple(result.shape)


def scalar_function(name: str, function: Callable[..., Any], *shapes: tuple[int, ...]) -> None:
    """Check that `function` gives one number for arguments of these shapes."""
    if shape := result_shape(name, function, *shapes):
        raise ValueError(f"{name} must return one number (shape ()); got shape {shape}.")


def settle(instance: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass."""
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
