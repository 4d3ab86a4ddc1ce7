"""A fitted regressor together with the columns it reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from widelimit.cli.output import tell
from widelimit.cli.reading.settings import Settings
from widelimit.cli.reading.table import Batch, open_table
from widelimit.cli.schema import STAND_INS, Schema, ValueReader
from widelimit.runtime.arrays import Floats, chunks

UNKNOWN_PART = "unknown_input_variance"
_ENCODED_CELLS = 2**22


@dataclass(frozen=True)
class TableModel:
    """What `widelimit fit` writes."""

    regressor: Any
    schema: Schema

    @classmethod
    def load(cls, path: Path) -> Self:
        from widelimit.estimators import load

        regressor = load(path)
        return cls(regressor, Schema.from_json(regressor.metadata_, str(path)))

    @contextmanager
    def open_rows(self, path: Path, settings: Settings) -> Iterator[ValueReader]:
        """Open a table that has the model's inputs, and afterwards say what of it was skipped."""
        with open_table(path, settings, self.schema.expected()) as table:
            reader = ValueReader(table)
            reader.require(self.schema)
            yield reader
        tell(*table.notes)

    def explain(self, values: Floats, level: float) -> pd.DataFrame:
        """The regressor's account of each row, with one more part of the variance for unknown inputs."""
        unknown = self.schema.unknown(values)
        partial = unknown.any(axis=1)
        size = max(_ENCODED_CELLS // self.schema.width, STAND_INS)
        results = []
        for rows, step, account in (
            (np.flatnonzero(~partial), size, self._complete),
            (np.flatnonzero(partial), min(size, len(values)) // STAND_INS + 1, self._incomplete),
        ):
            results += [account(values[rows[p]], level).set_axis(rows[p]) for p in chunks(len(rows), step)]
        return pd.concat(results).sort_index()

    def stand_in(self, values: Floats) -> Floats:
        """Each row `STAND_INS` times over, with its unknown values running through the training values."""
        # Each column has its own fixed shuffle, so that two unknown values do not rise together.
        trials = np.random.default_rng(0).permuted([c.stand_ins for c in self.schema.inputs], axis=1).T
        filled = np.where(self.schema.unknown(values)[:, None], trials, values[:, None])
        return filled.reshape(-1, values.shape[1])

    def _complete(self, values: Floats, level: float) -> pd.DataFrame:
        return self.regressor.explain(self.schema.encode(values), level).assign(**{UNKNOWN_PART: 0.0})

    def _incomplete(self, values: Floats, level: float) -> pd.DataFrame:
        """The mean and variance of a mixture: one guess would give error bars as if the value were known."""
        trials = self._complete(self.stand_in(values), level)
        trials["std"] **= 2
        grouped = trials.groupby(np.arange(len(trials)) // STAND_INS)
        result = grouped.mean().assign(outside=True)
        result[UNKNOWN_PART] = grouped["prediction"].var(ddof=0)
        within = result["std"].clip(lower=np.finfo(float).tiny)
        result["std"] = np.sqrt(result["std"] + result[UNKNOWN_PART])
        for end in ("lower", "upper"):
            reach = (result[end] - result["prediction"]) / np.sqrt(within)
            result[end] = result["prediction"] + reach * result["std"]
        return result

    def unknown_inputs(self, reader: ValueReader, batch: Batch, values: Floats) -> list[str]:
        """For each row, which inputs were missing and which categories were new."""
        notes = np.full(len(values), "", dtype=object)
        for at in np.flatnonzero(np.isnan(values).any(axis=0)):
            name, gaps = self.schema.inputs[at].name, np.isnan(values[:, at])
            filled = reader.cells(batch, name).filled[gaps]
            notes[gaps] += np.array([f"missing {name}, ", f"unseen {name}, "], dtype=object)[
                filled.astype(int)
            ]
        return [note[:-2] for note in notes]
