"""The stored form of a schema and of a training file's description; and how versions 1 and 2 are read.

The keys are listed here and nowhere else, so that renaming or adding a field cannot change a user's file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np

from widelimit.tables.column import STAND_INS, Column, Kind
from widelimit.tables.schema import LeftOut, Schema
from widelimit.tables.settings import Settings
from widelimit.tables.training import Roles, TrainingFile

VERSION = 3
_COLUMN_1 = ("name", "kind", "unit", "levels", "match_case", "cycles", "median", "marks_gaps", "stand_ins")
_COLUMN_2 = (*_COLUMN_1, "style", "missing", "own_levels", "shares_input", "identifier", "offset")
_COLUMN = (*_COLUMN_2, "holidays", "parts")
_LEFT_OUT = ("name", "reason")
_FILE = ("name", "header", "has_header", "line_steps")
_ROLES = ("target", "weight", "group", "time", "ignore", "category", "number")
_SETTINGS = ("encoding", "separator", "header", "sheet", "decimal", "dates", "missing")
_FIRST_DAY_OF_1900 = -25567.0


def schema_to_json(schema: Schema) -> dict[str, Any]:
    return {
        "schema_version": VERSION,
        "inputs": [_picked(vars(column), _COLUMN) for column in schema.inputs],
        "left_out": [_picked(vars(column), _LEFT_OUT) for column in schema.left_out],
        **_picked(vars(schema), ("names", "named")),
    }


def schema_from_json(stored: Any) -> Schema:
    with _reading(stored):
        inputs = [_column(column, stored) for column in stored["inputs"]]
        left_out = [LeftOut(**_picked(column, _LEFT_OUT)) for column in stored["left_out"]]
        return Schema(inputs, stored["names"], stored["named"], left_out)


def file_to_json(file: TrainingFile) -> dict[str, Any]:
    return {
        "schema_version": VERSION,
        "target": _picked(vars(file.target), _COLUMN),
        "roles": _picked(vars(file.roles), _ROLES),
        "settings": _picked(vars(file.settings), _SETTINGS),
        **_picked(vars(file), _FILE),
    }


def file_from_json(stored: Any) -> TrainingFile:
    with _reading(stored):
        target, roles = _column(stored["target"], stored), Roles(**_frozen(stored["roles"], _ROLES))
        settings = Settings(**_frozen(stored["settings"], _SETTINGS))
        return TrainingFile(**_picked(stored, _FILE), target=target, roles=roles, settings=settings)


def from_version_1(metadata: Any) -> tuple[Schema, TrainingFile]:
    """The columns that `widelimit fit` 0.1 kept as a model's metadata. They give the same inputs as then."""
    with _reading(metadata):
        inputs = [_column_1(column) for column in metadata["inputs"]]
        target, header = _column_1(metadata["target"]), metadata["header"]
        roles = Roles(target.name, metadata["weight"])
        names = [name for name in header if name not in (roles.target, roles.weight)]
        file = TrainingFile(
            metadata["source"], header, metadata["has_header"], target, metadata["line_steps"], roles
        )
        return Schema(inputs, names), file


def _column_1(stored: dict[str, Any]) -> Column:
    fields: dict[str, Any] = _picked(stored, _COLUMN_1) | {"own_levels": len(stored["levels"])}
    quantiles = np.array(stored["stand_ins"])
    if stored["kind"] == "date" and (np.floor(quantiles) == _FIRST_DAY_OF_1900).all():
        fields |= {"kind": "time", "offset": _FIRST_DAY_OF_1900}
    if stored["kind"] == "number" and len(quantiles) and np.quantile(np.abs(quantiles), 0.9) <= 1.5:
        fields["style"] = {"range": "fractions"}
    return _checked(Column(**fields))


def _column(stored: dict[str, Any], whole: dict[str, Any]) -> Column:
    return _checked(Column(**_picked(stored, _COLUMN_2 if whole["schema_version"] == 2 else _COLUMN)))


def _checked(column: Column) -> Column:
    numbers = [column.median, column.offset, *column.cycles, *column.stand_ins]
    whole = len(column.stand_ins) in (0, STAND_INS) and 0 <= column.own_levels <= len(column.levels)
    if not (column.kind in get_args(Kind) and whole and np.isfinite(numbers).all()):
        raise TypeError
    return column


def _picked(stored: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: stored[key] for key in keys}


def _frozen(stored: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: tuple(stored[key]) if isinstance(stored[key], list) else stored[key] for key in keys}


@contextmanager
def _reading(stored: Any) -> Iterator[None]:
    try:
        if stored["schema_version"] > VERSION:
            raise ValueError("The model file describes its columns in a newer format; upgrade widelimit.")
        yield
    except (KeyError, TypeError):
        raise ValueError("The model file is damaged: its list of columns cannot be read.") from None
