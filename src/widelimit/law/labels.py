"""Labels of classes, and their positions among the logits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from widelimit.runtime.arrays import Indices

_MOST_CLASSES = 100_000


def holds_text(values: ArrayLike) -> bool:
    """Whether some value is text that is not a number."""
    array = np.asarray(values)
    try:
        if array.dtype.kind in "OUS":
            array.astype(np.float64)
    except (TypeError, ValueError):
        return any(isinstance(value, str | bytes) for value in array.ravel())
    return False


def class_numbers(
    name: str, labels: ArrayLike, classes: ArrayLike | None = None
) -> tuple[NDArray[Any], Indices]:
    """The `classes`, which are by default the sorted distinct labels, and each label's position in them."""
    array = np.asarray(labels)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} must hold one label for each row; got shape {array.shape}. "
            "For one-hot rows, pass their argmax(axis=1)."
        )
    try:
        distinct, numbers = np.unique(array, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} mixes text with numbers or gaps; give every row a label.") from None
    if distinct.dtype.kind == "f":
        if (broken := distinct[~np.isfinite(distinct) | (distinct != np.round(distinct))]).size:
            raise ValueError(
                f"{name} holds {broken[0]}, which is no label: classes are whole numbers, booleans or text."
            )
        distinct = distinct.astype(np.int64)
    if classes is None:
        if len(distinct) > _MOST_CLASSES:
            raise ValueError(f"{name} holds {len(distinct):,} classes; the most is {_MOST_CLASSES:,}.")
        return distinct, numbers
    known = np.asarray(classes)
    position = {label: index for index, label in enumerate(known.ravel().tolist())}
    if known.ndim != 1 or len(position) != len(known):
        raise ValueError(f"classes must list each label once; got {classes!r}.")
    if unknown := [label for label in distinct.tolist() if label not in position]:
        raise ValueError(f"{name} holds the label {unknown[0]!r}, which is not among the classes {known}.")
    return known, np.array([position[label] for label in distinct.tolist()], np.intp)[numbers]


def chosen_classes(logits: NDArray[Any], axis: int) -> Indices:
    """The class that logits choose, where the classes lie along `axis` if there is more than one logit."""
    return logits.argmax(axis=axis) if logits.ndim > axis else (logits > 0).astype(np.intp)
