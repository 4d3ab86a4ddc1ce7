"""Version 3 of the model file: a header that lists the parts of the model, and the arrays that it names.

`PARTS` is the format. Any change to it needs a new `VERSION` and a migration from this one.
"""

import math
import os
from dataclasses import is_dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from widelimit.estimators.model import TableModel, TargetModel
from widelimit.estimators.model_file.contents import ESTIMATORS, ModelFile
from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.networks.encoding import Encoding
from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.networks.link import Link
from widelimit.estimators.networks.variances import LastLayer
from widelimit.estimators.training_rows import HeldOutResults, TrainingRows
from widelimit.estimators.uncertainty.additive import Additive
from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.classes import ClassBars
from widelimit.estimators.uncertainty.copies import DistinctRows
from widelimit.estimators.uncertainty.familiar import Atom, FamiliarErrors
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.rows import Scaling
from widelimit.estimators.uncertainty.shape import Shape
from widelimit.estimators.uncertainty.support import Support
from widelimit.estimators.uncertainty.widening import Widening
from widelimit.runtime.archive import read_archive, write_archive
from widelimit.runtime.arrays import Arrays
from widelimit.tables import stored as columns

VERSION = 3
# For each kind of part in a file, the class that holds it and its entries, which that class describes.
PARTS: dict[str, tuple[type, str]] = {
    "model": (TableModel, "scaling targets target_axis classes references digest"),
    "scaling": (Scaling, "centre scale"),
    "target": (TargetModel, "scaling committee bars baseline importances settings scores"),
    "committee": (Committee, "networks link slopes last_layer levels"),
    "networks": (Networks, "encoding hidden biases amplitudes intercept activation members"),
    "encoding": (Encoding, "linear_range source start slope"),
    "link": (Link, "offset factor rate top"),
    "last layer": (LastLayer, "centre modes spectrum ridge freedom"),
    "error bars": (ErrorBars, "bounds familiar support dependence subject later"),
    "class bars": (ClassBars, "gain biases shares softening thresholds support dependence"),
    "bounds": (Bounds, "low high centre scale margins typical usual_gap retreat whole"),
    "familiar errors": (FamiliarErrors, "inputs log_scale shape atoms"),
    "additive": (Additive, "knots heights limits"),
    "shape": (Shape, "means usual spreads table"),
    "atom": (Atom, "side slopes correction least"),
    "widening": (Widening, "level start power drift scatter"),
    "support": (Support, "metric centres profiles reach radii limits constant excused unit timeless"),
    "dependence": (Dependence, "subject_columns fingerprints modulus time_column end span findings"),
    # Only a file that was asked to store its rows has these.
    "rows": (TrainingRows, "x y copies held_out"),
    "copies": (DistinctRows, "first weights given distinct"),
    "held out": (HeldOutResults, "rows columns odd heavy"),
}
_KINDS = {holder: kind for kind, (holder, _) in PARTS.items()}


def write_model(path: str | os.PathLike[str], file: ModelFile) -> None:
    """Write `file` atomically. Only its owner can read it, since a model tells about its rows."""
    model, arrays = file.model, Arrays()
    header = {
        "estimator": file.estimator,
        "parameters": {name: _store(_plain(value), name, {}) for name, value in file.parameters.items()},
        "metadata": file.metadata,
        "schema": columns.schema_to_json(model.schema),
        "source": file.source and columns.file_to_json(file.source),
        "model": _store(model, "model", arrays),
        "rows": _store(file.rows, "rows", arrays),
    }
    write_archive(path, "model", VERSION, header, arrays, private=True)


def read_model(path: str | os.PathLike[str]) -> ModelFile:
    """Read a file of any version, or raise a `ValueError` that says why not. It runs no code from it."""
    header, arrays = read_archive(path, "model", VERSION)
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not name.startswith("rows/") and np.isnan(array).any():
            raise ValueError(f"{path} is damaged: its array {name} holds NaN; fit the model again.")
    try:
        if header["version"] == 1:
            from widelimit.estimators.model_file.migrations import from_version_1

            file = from_version_1(header, arrays)
        else:
            file = _from_header(header, arrays)
        with np.errstate(all="ignore"):
            answers = [answer for account in file.model.sample_accounts() for answer in account.values()]
        if file.estimator not in ESTIMATORS:
            raise KeyError(file.estimator)
    except (AttributeError, KeyError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: a part of the model is missing or malformed.") from error
    if not all(np.isfinite(answer).all() for answer in answers if answer.dtype.kind == "f"):
        raise ValueError(f"{path} is damaged: its predictions are not finite; fit the model again.")
    return file


def _from_header(header: dict[str, Any], arrays: Arrays) -> ModelFile:
    model = _restore(
        header["model"], arrays, header["version"], schema=columns.schema_from_json(header["schema"])
    )
    parameters = {name: _restore(value, {}) for name, value in header["parameters"].items()}
    rows, source = (
        _restore(header["rows"], arrays),
        header["source"] and columns.file_from_json(header["source"]),
    )
    return ModelFile(header["estimator"], parameters, model, rows, source, header["metadata"])


def _plain(parameter: Any) -> Any:
    """A random generator has no stored form, and is not needed to predict."""
    if isinstance(parameter, list | tuple | np.ndarray):
        return tuple(map(_plain, parameter))
    return parameter if isinstance(parameter, Real | str | np.generic) else None


def _store(value: Any, path: str, arrays: Arrays) -> Any:
    """`value` as JSON, in which an object's first key says what it stands for. Arrays go into `arrays`."""
    if isinstance(value, np.ndarray) and value.dtype != object:
        arrays[path] = value
        return {"array": path}
    if isinstance(value, np.ndarray | tuple | list):
        items = [_store(item, f"{path}/{place}", arrays) for place, item in enumerate(value)]
        return (
            items if isinstance(value, list) else {"tuple" if isinstance(value, tuple) else "objects": items}
        )
    if isinstance(value, dict):
        return {
            "dict": {key: _store(item, f"{path}/{n}", arrays) for n, (key, item) in enumerate(value.items())}
        }
    if is_dataclass(value):
        kind = _KINDS[type(value)]
        entries = PARTS[kind][1].split()
        return {"part": kind, **{it: _store(getattr(value, it), f"{path}/{it}", arrays) for it in entries}}
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _restore(stored: Any, arrays: Arrays, version: int = VERSION, **known: Any) -> Any:
    restore = partial(_restore, arrays=arrays, version=version)
    match stored:
        case {"part": kind, **given}:
            parts = {str(entry): restore(it) for entry, it in given.items()}
            parts, (holder, entries) = _from_version_2(kind, parts) if version == 2 else parts, PARTS[kind]
            return holder(**known, **{entry: parts[entry] for entry in entries.split()})
        case {"array": path}:
            return arrays[path]
        case {"tuple": items}:
            return tuple(restore(items))
        case {"objects": items}:
            return np.fromiter(restore(items), object)
        case {"dict": items}:
            return {key: restore(entry) for key, entry in items.items()}
        case {"float": text}:
            return float(text)
        case list():
            return [restore(item) for item in stored]
    return stored


def _from_version_2(kind: str, parts: dict[str, Any]) -> dict[str, Any]:
    """With the entries that version 3 added, set so that the part answers as it did."""
    match kind:
        case "committee":
            return parts | {"slopes": None}
        case "atom":
            return parts | {"least": 0.0}
        case "bounds":
            return parts | {"retreat": 1.0, "whole": False}
        case "support":
            return parts | {"radii": np.zeros(len(parts["centres"])), "timeless": False}
        case "class bars":
            return parts | {"thresholds": parts["thresholds"][:, None]}
    return parts
