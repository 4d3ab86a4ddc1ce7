"""What a user should check in the columns of a training file, where no rule could tell for certain."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats
from widelimit.tables.column import Column
from widelimit.tables.names import listing, quote
from widelimit.tables.schema import Schema
from widelimit.tables.targets import suspect_code

_ROWS_TO_JUDGE_BY, _SAMPLE_ROWS = 20, 2**15
# As a spreadsheet counts days: the years 2000 to 2039, and under a name that suggests dates, 1910 to 2099.
_SERIALS, _NAMED_SERIALS = (36_526, 51_135), (3_654, 73_050)
_DATE_NAME = re.compile(r"(?i:.*(?:date|datum|birth|timestamp).*|day|time|dob|born)")


def input_codes(schema: Schema, values: Floats) -> dict[str, float]:
    """By column, a number that looks like a code for "no reading"."""
    sample = values[:: len(values) // _SAMPLE_ROWS + 1]
    return {
        column.name: code
        for column, numbers in zip(schema.inputs, sample.T, strict=True)
        if column.kind == "number" and len(values) > _ROWS_TO_JUDGE_BY
        if (code := suspect_code(numbers)) is not None
    }


def remarks(schema: Schema, values: Floats) -> list[str]:
    """Sentences for the report of a fit to `values`."""
    enough = len(values) > _ROWS_TO_JUDGE_BY
    notes = [
        f"{quote(name)} holds {code:.10g}, far from its other values; if that means no reading, give "
        f"--missing {code:.10g}."
        for name, code in input_codes(schema, values).items()
    ]
    serials, counters = [], []
    for column, numbers in zip(schema.inputs, values.T, strict=True):
        if column.kind != "number" or np.isnan(numbers).all():
            continue
        first, last = _NAMED_SERIALS if _DATE_NAME.fullmatch(column.name) else _SERIALS
        if first <= np.nanmin(numbers) < np.nanmax(numbers) <= last:
            serials.append(column.name)
        if enough and schema.inputs[1:] and (np.diff(numbers) == 1).all():  # It stays: a day does that too.
            counters.append(column.name)
    if serials:
        notes.append(f"If a spreadsheet wrote dates as numbers in {listing(serials)}, format them as dates.")
    if counters:
        notes.append(f"{listing(counters)} rises by one a row; --ignore it if it only numbers the rows.")
    if enough and _heads_blocks(schema.inputs[0], values[:, 0]):
        notes.append(
            f"If an empty cell of {quote(schema.inputs[0].name)} means the same as above, fill it in."
        )
    return notes


def giveaways(schema: Schema, values: Floats, labels: NDArray[Any]) -> list[str]:
    """The columns in which a row's class is nearly always that of the row with the next value."""
    order, found = np.random.default_rng(0).permutation(len(labels))[:_SAMPLE_ROWS], []
    codes = np.unique(labels[order], return_inverse=True)[1]
    chance = np.mean(codes[1:] != codes[:-1])
    for column, numbers in zip(schema.inputs, np.nan_to_num(values[order].T, nan=np.inf), strict=True):
        ranked = np.argsort(numbers, kind="stable")
        changes, tied = np.diff(codes[ranked]) != 0, numbers[ranked][1:] == numbers[ranked][:-1]
        # Where values repeat, compare equal ones only. Otherwise allow one change between two classes.
        rate = changes[tied].mean() if tied.mean() > 0.5 else (changes.sum() - codes.max()) / len(changes)
        found += [column.name] * bool(rate < 0.1 * chance and len(order) > _ROWS_TO_JUDGE_BY)
    return found


def _heads_blocks(column: Column, values: Floats) -> bool:
    """Whether each label stands alone above empty cells, as merged cells do once they are saved as CSV."""
    if "" not in column.levels:
        return False
    labelled = values != column.levels.index("")
    return bool(labelled[0] and labelled.sum() > 2 and not (labelled[1:] & labelled[:-1]).any())
