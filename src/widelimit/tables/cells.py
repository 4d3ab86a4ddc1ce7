"""One column of a frame, and errors that say where a cell is."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from widelimit.runtime.arrays import Mask
from widelimit.tables.arrow import as_text, floats, kind_of_type, mask, members, rewrite
from widelimit.tables.frame import Frame, Origin
from widelimit.tables.names import quote

MISSING: tuple[str, ...] = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n")
MISSING += ("?", ".", "-", "--", "–", "—", "-nan", "0000-00-00", "0000-00-00 00:00:00")
_TYPOGRAPHY = ((r"\p{Zs}", " "), (r"\p{Cf}", ""), ("[−–]", "-"), ("’", "'"))


class CellError(ValueError):
    """A cell cannot be read as its column's kind."""


@dataclass(frozen=True, eq=False)
class Cells:
    """The column at `position` in `frame`, or some of its rows. `missing` are more words for a gap."""

    frame: Frame
    position: int
    array: pa.Array
    lines: NDArray[np.int64]
    missing: tuple[str, ...] = ()

    @classmethod
    def of(cls, frame: Frame, position: int) -> Self:
        codes = []
        for given in frame.origin.settings.missing:
            name, _, code = given.rpartition("=")
            codes += [code] if not name or position in frame.origin.matches(name) else []
        return cls(frame, position, frame.column(position), frame.lines).without(codes)

    def without(self, codes: list[str]) -> Self:
        """The same cells, in which `codes` stand for gaps too."""
        added = [code.strip().lower().replace("−", "-") for code in codes]
        return replace(self, missing=tuple(sorted({*self.missing, *added}))) if codes else self

    def __getitem__(self, rows: slice | NDArray[Any]) -> Self:
        array = self.array[rows] if isinstance(rows, slice) else self.array.take(rows)
        return replace(self, array=array, lines=self.lines[rows])

    @property
    def origin(self) -> Origin:
        return self.frame.origin

    @property
    def name(self) -> str:
        return self.origin.names[self.position]

    @property
    def style(self) -> dict[str, str]:
        """How this table writes the column, as far as its rows have shown. Readers add to it."""
        return self.origin.styles.setdefault(self.position, {})

    @property
    def stored_as(self) -> str | None:
        return kind_of_type(self.array.type)

    @property
    def parts(self) -> list[Self]:
        """The cells of each type, with gaps where the others stand."""
        mixed = self.stored_as == "mixed"
        return [replace(self, array=member) for member in members(self.array)] if mixed else [self]

    @cached_property
    def text(self) -> pa.Array:
        """The cells with plain signs and no surrounding spaces, and null where a value is missing."""
        text = as_text(self.array)
        plain = rewrite(text, *_TYPOGRAPHY) if pc.string_is_ascii(text).false_count else text
        trimmed, lower = pc.utf8_trim_whitespace(plain), pc.utf8_lower if self.missing else pc.ascii_lower
        gaps = pc.is_in(lower(trimmed), pa.array(MISSING + self.missing))
        return pc.if_else(gaps, None, trimmed) if gaps.true_count else trimmed

    @cached_property
    def filled(self) -> Mask:
        if self.stored_as in ("text", "mixed"):
            return mask(self.text.is_valid())
        return ~np.isnan(floats(self.array))

    def refuse(self, wrong: Mask, complaint: str) -> None:
        """Raise an error about the first `wrong` cell, if any. `complaint` goes on from its quoted text."""
        if wrong.any():
            row = int(wrong.argmax())
            place = f"{self.origin.line_word} {self.lines[row]}, column {quote(self.name)}"
            written = as_text(self.array[row : row + 1])[0].as_py() or ""
            raise CellError(f"{self.origin.name}, {place}: {quote(written)} {complaint}")
