"""Any column as an Arrow array of one of the few types that the rest of the package handles."""

import datetime
import numbers
from collections.abc import Sequence
from decimal import Decimal
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from widelimit.runtime.arrays import Indices, Mask

_KINDS = {
    "text": pa.types.is_string,
    "number": lambda type_: pa.types.is_integer(type_) or pa.types.is_floating(type_),
    "boolean": pa.types.is_boolean,
    "date": lambda type_: pa.types.is_timestamp(type_) or pa.types.is_date(type_),
    "time": pa.types.is_time,
    "duration": pa.types.is_duration,
    "mixed": pa.types.is_union,
}
_TYPES = (
    (bool | np.bool_, pa.bool_()),
    (datetime.timedelta, pa.duration("us")),
    (datetime.datetime, pa.timestamp("us")),
    (datetime.date, pa.date32()),
    (datetime.time, pa.time64("us")),
    (numbers.Real | Decimal, pa.float64()),
)
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LARGEST_WHOLE = 2.0**53


@cache
def kind_of_type(type_: pa.DataType) -> str | None:
    """Text, number, boolean, date, time or duration; or mixed, for a union of those."""
    return next((kind for kind, test in _KINDS.items() if test(type_)), None)


def to_arrow(column: Any) -> pa.Array:
    """A column of Arrow, pandas, Polars or NumPy, or a list."""
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return _plain(column)
    if not isinstance(column, pd.Series):
        if hasattr(column, "__arrow_c_stream__"):
            return _plain(pa.chunked_array(column))
        column = pd.Series(column if isinstance(column, list | tuple | pd.Index) else np.asarray(column))
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported; split column {column.name!r} into real parts.")
    # Left to guess, Arrow would give every object the type of the first, and drop a later one's time of day.
    if column.dtype == object and pd.api.types.infer_dtype(column) not in ("string", "integer"):
        return _from_series(column)
    try:
        return _plain(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError):
        return _from_series(column)


def _from_series(column: pd.Series) -> pa.Array:
    return from_objects(column.astype(object).where(column.notna(), None).tolist())


def _plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    type_ = array.type
    if isinstance(array, pa.ChunkedArray):
        if array.num_chunks > 1 and not pa.types.is_dictionary(type_):
            return _plain(pa.concat_arrays(array.chunks))
        parts = [_plain(chunk) for chunk in array.chunks or [pa.nulls(0)]]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    if pa.types.is_dictionary(type_):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_decimal(type_) or pa.types.is_float16(type_):
        return array.cast(pa.float64())
    if pa.types.is_large_string(type_) or pa.types.is_string_view(type_) or pa.types.is_null(type_):
        return array.cast(pa.string())
    return _from_series(array.to_pandas()) if kind_of_type(type_) in (None, "mixed") else array


def from_objects(values: Sequence[Any]) -> pa.Array:
    """Python's values, each keeping its type: a union, if they differ, whose other members are null there."""
    classes = set(map(type, values))
    if classes == {str}:
        return pa.array(values, pa.string())
    zoned = classes & {datetime.datetime, pd.Timestamp} and any(map(_has_zone, values))
    if zoned or classes & {pd.Period, np.datetime64, np.timedelta64}:
        return from_objects([_standard(value) for value in values])
    types = {it: next((t for base, t in _TYPES if issubclass(it, base)), pa.string()) for it in classes}
    types.pop(type(None), None)
    parts = []
    for type_ in sorted(set(types.values()) or [pa.string()], key=str):
        own = {it for it in types if types[it] == type_}
        convert = {pa.string(): _text, pa.float64(): float}.get(type_, lambda value: value)
        parts.append(pa.array([convert(v) if type(v) in own else None for v in values], type_))
    if len(parts) == 1:
        return parts[0]
    return pa.UnionArray.from_sparse(pa.array(np.argmax([mask(p.is_valid()) for p in parts], 0), "i1"), parts)


def _has_zone(value: Any) -> bool:
    return isinstance(value, datetime.datetime) and value.tzinfo is not None


def _standard(value: Any) -> Any:
    if _has_zone(value):  # An Arrow column has one zone, and text keeps each value's own.
        return value.isoformat()
    if isinstance(value, np.datetime64 | np.timedelta64):
        return pd.Series([value])[0]
    return value.to_timestamp() if isinstance(value, pd.Period) else value


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value.tolist() if isinstance(value, np.ndarray) else value)


def members(array: pa.Array) -> list[pa.Array]:
    """The arrays, each of one type, that a mixed one is made of."""
    return [array.field(at) for at in range(array.type.num_fields)]


def as_text(array: pa.Array) -> pa.Array:
    """Values as a person would write them, for names of categories, messages and carried columns."""
    kind = kind_of_type(array.type)
    if kind == "mixed":
        return pc.coalesce(*map(as_text, members(array)))
    if kind == "duration":
        return _from_series(array.to_pandas().map(str, na_action="ignore"))
    if (getattr(array.type, "tz", None) or "").startswith(("+", "-")):  # Arrow 18 cannot write these.
        array = array.cast(pa.timestamp(array.type.unit, "UTC"))
    text = array.cast(pa.string())
    if pa.types.is_floating(array.type):  # Arrow gives a long code, such as a barcode, an exponent.
        values = floats(array)
        long = (np.abs(values) >= 1e9) & (np.abs(values) < _LARGEST_WHOLE) & (values == np.floor(values))
        if long.any():
            text = pc.if_else(long, pa.array(np.where(long, values, 0).astype(np.int64)).cast("str"), text)
        return pc.if_else(np.isnan(values), None, text)
    return pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1") if kind in ("date", "time") else text


def floats(array: pa.Array) -> NDArray[np.float64]:
    """Typed values with NaN for null. Dates (since 1970, in UTC), times and durations are in seconds."""
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    ticks = _TICKS_A_SECOND.get(getattr(array.type, "unit", ""))
    if ticks:
        array = array.view(f"int{array.type.bit_width}")
    values = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return values / ticks if ticks else values


def mask(values: pa.Array) -> Mask:
    """Arrow's booleans as NumPy's, with null as false."""
    return (values.fill_null(False) if values.null_count else values).to_numpy(zero_copy_only=False)


def matching(text: pa.Array, pattern: str) -> Mask:
    """Which cells `pattern` matches from end to end."""
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def groups(text: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """The named groups of `pattern` in each cell; null where it does not match from end to end."""
    found = pc.extract_regex(text, f"^(?:{pattern})$")
    return dict(zip(found.type.names, found.flatten(), strict=True))


def rewrite(text: pa.Array, *rules: tuple[str, str]) -> pa.Array:
    """`text` after each pattern in turn has been replaced."""
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def distinct(array: pa.Array) -> tuple[Indices, pa.Array]:
    """For each row, its position among the different values; and those values, null included."""
    encoded = pc.dictionary_encode(array, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary
