"""Writing CSV that a spreadsheet opens safely."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from widelimit.cli.report import MEANINGS
from widelimit.tables.arrow import mask, matching

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER = r"\s*(-+|[-+]\p{Sc}?[\d.,'\p{Zs}]*\d\.?([eE][-+]?\d+)?\p{Zs}?[%\p{Sc}]?)\s*"
# The std is written to six digits and the prediction to the same place; float32 networks resolve no more.
_STD_DIGITS = 6


def text_cells(text: pa.Array) -> pa.Array:
    """Users' text as CSV cells. An apostrophe goes before whatever a spreadsheet would run as a formula."""
    formula = mask(pc.match_substring_regex(text, _FORMULA))
    if formula.any() and (formula := formula & ~matching(text, _SIGNED_NUMBER)).any():
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    special = pc.match_substring_regex(text, '[,;"\t\r\n]')
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text


def result_cells(results: pd.DataFrame) -> list[pa.Array]:
    """Our own columns as CSV cells."""
    classes, places = "set" in results, np.full(len(results), _STD_DIGITS)
    if not classes:
        with np.errstate(divide="ignore"):
            places = _STD_DIGITS - 1 - np.floor(np.log10(results["std"].to_numpy()))
    scale = 10.0 ** np.clip(places, 0, 22)  # Larger powers of ten are not exact.
    cells = []
    for name, column in results.items():
        values = column.to_numpy()
        if classes and name in ("prediction", "set"):
            which, distinct = pd.factorize(values)
            words = [" | ".join(map(str, it)) if name == "set" else str(it) for it in distinct]
            cells.append(text_cells(pa.array(words, pa.string())).take(which))
            continue
        if name != "outside" and name not in MEANINGS:
            values = np.where(places > 22, values, np.round(values * scale) / scale)
        cells.append(pa.array(values).cast(pa.string()))
    return cells


def carried_names(header: Sequence[str], ours: Sequence[str]) -> list[str]:
    """`header`, with "input_" before any name that we write too, so that no script reads a stale column."""
    taken, names = {*header, *ours}, []
    for name in header:
        if name in ours:
            while name in taken:
                name = f"input_{name}"
            taken.add(name)
        names.append(name)
    return names


def write_rows(file: BinaryIO, columns: Sequence[pa.Array]) -> None:
    """Write columns of finished cells as UTF-8 lines."""
    lines = pc.binary_join_element_wise(*columns, ",").to_pylist()
    file.write("\n".join([*lines, ""]).encode())


def write_header(file: BinaryIO, names: Sequence[str]) -> None:
    file.write((",".join(text_cells(pa.array(names)).to_pylist()) + "\n").encode())
