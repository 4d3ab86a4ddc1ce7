"""Predicting a file of any length, a batch of rows at a time."""

from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from widelimit.cli import writing
from widelimit.cli.model import TableModel
from widelimit.cli.reading.names import listing
from widelimit.cli.report import MEANINGS
from widelimit.cli.schema import ValueReader
from widelimit.runtime.arrays import Floats

_SAMPLE_ROWS = 5_000


class Sample:
    """A uniform random sample of the rows that have streamed past, for a figure."""

    def __init__(self) -> None:
        self.results: pd.DataFrame | None = None
        self.values: Floats = np.empty((0, 1))
        self._tickets, self._rng = np.empty(0), np.random.default_rng(0)

    def add(self, results: pd.DataFrame, values: Floats) -> None:
        tickets = np.concatenate([self._tickets, self._rng.random(len(results))])
        kept = np.argsort(tickets)[:_SAMPLE_ROWS]
        self.results = pd.concat([self.results, results]).iloc[kept]
        self.values, self._tickets = np.concatenate([self.values, values[:, :1]])[kept], tickets[kept]


def write_predictions(
    file: BinaryIO,
    model: TableModel,
    reader: ValueReader,
    *,
    level: float,
    parts: bool,
    sample: Sample | None,
) -> None:
    """Write the table's own columns, followed by ours."""
    table, outside, total = reader.table, 0, 0
    ours = ["prediction", "std", "lower", "upper", *(MEANINGS if parts else ()), "outside"]
    names = writing.carried_names(table.header, [*ours, "unknown_inputs"])
    if renamed := [new for new, old in zip(names, table.header, strict=True) if new != old]:
        table.notes.append(f"Columns with the same names as the results are carried as {listing(renamed)}.")
    batches = ((batch, reader.inputs(batch, model.schema)) for batch in table.batches)
    first = list(islice(batches, 1))  # A short file with a fault in it writes nothing at all.
    writing.write_header(file, [*names, *ours, "unknown_inputs"])
    for batch, values in chain(first, batches):
        results = model.explain(values, level)
        unknown = writing.text_cells(pa.array(model.unknown_inputs(reader, batch, values)))
        carried = map(writing.text_cells, batch.columns)
        writing.write_rows(file, [*carried, *writing.result_cells(results[ours]), unknown])
        outside, total = outside + int(results["outside"].sum()), total + len(batch)
        if sample:
            sample.add(results, values)
    file.flush()
    if outside:
        table.notes.append(
            f"Outside the training data: {outside:,} of {total:,} rows (see the column outside)."
        )
