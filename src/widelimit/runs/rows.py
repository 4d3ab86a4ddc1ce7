"""Rows in the forms that models take: an array, a tensor or a frame, or a tuple or dict of them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from widelimit.runs.protocol import is_from
from widelimit.runtime.arrays import Indices


def is_loader(rows: object) -> bool:
    return is_from("torch.utils.data", "DataLoader", rows)


def each_part(function: Callable[[Any], Any], rows: Any) -> Any:
    """The same structure, with `function` applied to every array in it."""
    if isinstance(rows, Mapping):
        return {name: each_part(function, part) for name, part in rows.items()}
    texts = isinstance(rows, tuple) and all(isinstance(each, str) for each in rows)
    if (isinstance(rows, tuple) and not texts) or (
        isinstance(rows, list) and rows and is_from("torch", "Tensor", rows[0])
    ):
        return tuple(each_part(function, part) for part in rows)
    return None if rows is None else function(list(rows) if texts else rows)


def count_rows(name: str, rows: Any) -> int:
    """Raises `ValueError` unless all the parts have as many."""
    counts: set[int] = set()
    try:
        each_part(lambda part: counts.add(part.shape[0] if hasattr(part, "shape") else len(part)), rows)
    except (TypeError, IndexError):
        raise ValueError(
            f"{name} must be an array, a tensor, a frame, a tuple or dict of them, or a DataLoader."
        ) from None
    if len(counts) != 1 or 0 in counts:
        raise ValueError(
            f"{name} must have at least one row, and as many in each part; got {sorted(counts)}."
        )
    return counts.pop()


def take_rows(rows: Any, which: Indices | slice) -> Any:
    """Some of them, in the same form."""

    def take(part: Any) -> Any:
        if isinstance(part, list):
            return [part[row] for row in np.arange(len(part))[which]]
        if hasattr(part, "tocsr"):
            return part.tocsr()[which]
        if is_from("pyarrow", "Table", part) or is_from("pyarrow", "RecordBatch", part):
            return part.take(np.arange(len(part))[which])
        return getattr(part, "iloc", part)[which]

    return each_part(take, rows)
