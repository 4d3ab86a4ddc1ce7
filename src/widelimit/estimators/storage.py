"""Nested dataclasses as named arrays and back, so that a model's fields are its file format."""

from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

import numpy as np

from widelimit.runtime.archive import Arrays

Kind = TypeVar("Kind")


def flatten(value: Any, name: str = "") -> Arrays:
    """Every array and number inside `value`, named by its path, such as `target0/committee/thetas`."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if not isinstance(value, dict):
        return {name.removeprefix("/"): np.asarray(value)}
    return {
        path: array for key, part in value.items() for path, array in flatten(part, f"{name}/{key}").items()
    }


def restore(kind: type[Kind], arrays: Arrays, name: str) -> Kind:
    """The dataclass that `flatten` was given. A missing array is a `KeyError`."""
    parts: dict[str, Any] = {}
    for field, hint in get_type_hints(kind).items():
        path = f"{name}/{field}"
        if isinstance(hint, type) and is_dataclass(hint):
            parts[field] = restore(hint, arrays, path)
        elif get_origin(hint) is dict:
            parts[field] = {
                key[len(path) + 1 :]: a for key, a in arrays.items() if key.startswith(f"{path}/")
            }
        else:
            parts[field] = hint(arrays[path]) if hint in (int, float, str) else arrays[path]
    return kind(**parts)
