"""Predicting a file of any length, a batch of rows at a time."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from widelimit.cli import writing
from widelimit.cli.report import MEANINGS, plotted_input
from widelimit.estimators.model import TableModel
from widelimit.tables.files.table import OpenTable
from widelimit.tables.names import listing

_SAMPLE_ROWS = 5_000


def write_predictions(
    file: BinaryIO, model: TableModel, table: OpenTable, level: float, quantiles: Sequence[float], parts: bool
) -> pd.DataFrame:
    """Write the table's own columns, followed by ours. Returns a random sample of the results, to draw."""
    sample, rng = pd.DataFrame(), np.random.default_rng(0)
    schema, outside, total = model.schema, 0, 0
    ours = [name for name in model.sample_accounts(level, quantiles)[0] if parts or name not in MEANINGS]
    names = writing.carried_names(table.header, [*ours, "unknown_inputs"])
    if renamed := [new for new, old in zip(names, table.header, strict=True) if new != old]:
        table.notes.append(f"Columns with the same names as the results are carried as {listing(renamed)}.")
    batches = ((batch, schema.values(batch)) for batch in table.batches)
    first = list(islice(batches, 1))  # A short file with a fault in it writes nothing at all.
    writing.write_header(file, [*names, *ours, "unknown_inputs"])
    for batch, values in chain(first, batches):
        results = model.explain(values, level, quantiles)[0]
        unknown = writing.text_cells(pa.array(schema.unknown_inputs(batch, values)))
        carried = map(writing.text_cells, batch.written)
        writing.write_rows(file, [*carried, *writing.result_cells(results[ours]), unknown])
        outside, total = outside + int(results["outside"].sum()), total + len(batch)
        drawn = results.assign(x=plotted_input(schema, values), ticket=rng.random(len(results)))
        sample = (pd.concat([sample, drawn]) if len(sample) else drawn).nsmallest(_SAMPLE_ROWS, "ticket")
    if outside:
        table.notes.append(
            f"Outside the training data: {outside:,} of {total:,} rows (see the column outside)."
        )
    return sample
