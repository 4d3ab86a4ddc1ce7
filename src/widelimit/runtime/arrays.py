"""Array types, and the padding that lets one compiled program serve many sizes."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# float32 or float64. NumPy's stubs infer a union of the two differently in each release.
Floats = NDArray[Any]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
Arrays = dict[str, NDArray[Any]]


def bucket(size: int, smallest: int = 16) -> int:
    """The next of 16, 24, 32, 48, 64, 96, ... that holds `size`."""
    power = 1 << (max(size, smallest) - 1).bit_length()
    return power * 3 // 4 if max(size, smallest) <= power * 3 // 4 else power


def pad(array: NDArray[Any], length: int, *, repeat: bool = False) -> NDArray[Any]:
    """Lengthen the first axis with zeros, or with the last entry where zero may not be a valid input."""
    padded = np.empty((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = array[-1] if repeat else 0
    return padded


def aligned_empty(shape: tuple[int, ...]) -> Floats:
    """An empty float32 array on a 64-byte boundary, which XLA on a CPU reads without a copy."""
    size = math.prod(shape)
    room = np.empty(size + 16, np.float32)
    start = -room.ctypes.data % 64 // 4
    return room[start : start + size].reshape(shape)


def chunks(length: int, size: int) -> Iterator[slice]:
    """Consecutive slices of at most `size` entries."""
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


def ratio(top: Floats, bottom: Floats, otherwise: float = 0.0) -> Floats:
    """top/bottom where `bottom` is positive, and `otherwise` elsewhere."""
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, otherwise), where=bottom > 0)


def evenly(length: int, most: int) -> Indices:
    """At most `most` positions, in order, one drawn from each of as many equal stretches."""
    if length <= most:
        return np.arange(length)
    return ((np.arange(most) + np.random.default_rng(0).random(most)) * (length / most)).astype(np.intp)
