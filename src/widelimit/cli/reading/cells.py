"""One column of one batch, and errors that say where in the file a cell is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from widelimit.cli.reading.names import quote
from widelimit.cli.reading.table import Batch, Table

Mask = NDArray[np.bool_]
MISSING: tuple[str, ...] = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
MISSING += ("?", ".", "-", "--", "–", "—")


def mask(values: pa.Array) -> Mask:
    """Arrow's booleans as NumPy's, with null as false."""
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def matching(text: pa.Array, pattern: str) -> Mask:
    """Which cells `pattern` matches from end to end."""
    return mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


@dataclass(frozen=True)
class Cells:
    """The column at `position` in `batch`."""

    table: Table
    batch: Batch
    position: int

    @property
    def name(self) -> str:
        return self.table.names[self.position]

    @property
    def written(self) -> pa.Array:
        return self.batch.columns[self.position]

    @cached_property
    def text(self) -> pa.Array:
        """The cells without surrounding spaces, and null where a value is missing."""
        trimmed = pc.utf8_trim_whitespace(self.written)
        return pc.if_else(pc.is_in(pc.ascii_lower(trimmed), pa.array(MISSING)), None, trimmed)

    @cached_property
    def filled(self) -> Mask:
        return mask(self.text.is_valid())

    def error(self, row: int, complaint: str) -> ValueError:
        """An error about one cell. `complaint` goes on from its quoted text."""
        place = f"{self.table.line_word} {self.batch.lines[row]}, column {quote(self.name)}"
        return ValueError(f"{self.table.name}, {place}: {quote(self.written[row].as_py())} {complaint}")

    def refuse(self, wrong: Mask, complaint: str) -> None:
        """Raise an error about the first `wrong` cell, if there is one."""
        if wrong.any():
            raise self.error(int(wrong.argmax()), complaint)
