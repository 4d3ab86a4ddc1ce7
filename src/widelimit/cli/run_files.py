"""Files of saved predictions as columns, with their rows matched."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from widelimit.cli.output import tell
from widelimit.tables.arrow import as_text, floats, mask, matching, rewrite
from widelimit.tables.cells import Cells
from widelimit.tables.column import Column
from widelimit.tables.files.table import Expected, open_table
from widelimit.tables.frame import Frame, Origin, as_frame, concatenate
from widelimit.tables.kinds.numbers import read_numbers
from widelimit.tables.names import counted, fold, quote
from widelimit.tables.settings import Settings

TRUTH = ("y_true", "truth", "true_label", "ground_truth", "actual", "gold")
LABELS = (*TRUTH, "label", "labels", "target", "class", "y")  # These may name predictions too.
_INDEX = re.compile(r"|unnamed: 0|__index_level_0__")
_ID = re.compile(r"(?!pred|label|class)(.*[\W_])?(id|idx|index|row)")
_GAPS = ["NA", "nan", "NaN", "<NA>", "NULL"]
_NUMBER = r"[-+]?\p{Sc}?[.,]?\d[\d.,' ]*([eE][-+]?\d+)? ?[%\p{Sc}]?"
# The reader drops any row that repeats the header, so columns without names must not be called 1, 2, 3.
_UNNAMED = [[f"column {at + 1}" for at in range(width)] for width in range(1, 10)]


@dataclass(frozen=True, eq=False)
class Field(Cells):
    """A column of predictions, true values or ids."""

    @property
    def spelt(self) -> NDArray[Any]:
        return pc.utf8_trim_whitespace(as_text(self.array)).fill_null("").to_numpy(zero_copy_only=False)

    @cached_property
    def words(self) -> NDArray[Any]:
        """The cells as text, with one spelling for 7, 007 and 7.0, and for TRUE and true."""
        text = pc.utf8_trim_whitespace(as_text(self.array)).fill_null("")
        rules = (r"^0*(\d+?)([.,]0+)?$", r"\1"), ("(?i)^true$", "true"), ("(?i)^false$", "false")
        return rewrite(text, *rules).to_numpy(zero_copy_only=False)

    @cached_property
    def numbers(self) -> NDArray[Any] | None:
        """None for text. A stray word among decimals is a fault, and among whole numbers a label."""
        if self.stored_as == "number":
            return floats(self.array)
        valid = matching(some := self.text.drop_null()[:1000], _NUMBER)
        if valid.all() or (valid.mean() > 0.5 and matching(some, r".*\d[.,]\d.*").any()):
            return read_numbers(self, Column(self.name), ", or choose the predictions with --columns")
        return None

    @cached_property
    def discrete(self) -> bool:
        return self.numbers is None or not (self.numbers % 1 > 0).any()

    @property
    def values(self) -> NDArray[Any]:
        return self.words if self.numbers is None else self.numbers

    def finite(self) -> NDArray[Any]:
        numbers = np.full(len(self.lines), np.nan) if self.numbers is None else self.numbers
        self.refuse(~np.isfinite(numbers), "is not a finite number, and every row needs one.")
        return numbers

    def labels(self) -> NDArray[Any]:
        if self.numbers is None or not self.filled.any():
            words, gaps = pd.Index(self.words), ["", *(_GAPS * ("none" not in self.missing))]
            self.refuse(words.isin(gaps), "is a gap, and every row needs a label; or give --missing none.")
            return np.where(words == "true", "1", "0") if words.isin(["true", "false"]).all() else self.words
        self.refuse(self.finite() % 1 > 0, "is no label: classes are whole numbers or text.")
        return self.numbers.astype(np.int64).astype(str).astype(object)

    @cached_property
    def is_id(self) -> bool:
        name = fold(re.sub("(?<=[a-z])I[dD]$", " id", self.name))
        return bool(_INDEX.fullmatch(name) or _ID.fullmatch(name)) and self.discrete

    @property
    def is_key(self) -> bool:
        """Whether its name says that it describes the row, and is no prediction."""
        return self.is_id or fold(self.name) in TRUTH


class File:
    """One run, or the truth."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.name = frame, frame.origin.name
        self.fields = [Field.of(frame, at) for at in range(len(frame.names))]

    def __getitem__(self, name: str) -> Field:
        return self.fields[self.frame.origin.find(name)]


def read(path: Path, settings: Settings, wanted: Sequence[str], *, alone: bool = False) -> list[File]:
    """A table is one run. So is an array, unless it has three axes, or is `alone` and wider than long."""
    if path.suffix.lower() != ".npy":
        frame = _table(path, settings, wanted)
        tell(*(f"{frame.origin.name}: {note}" for note in frame.origin.notes))
        # The reader skips empty lines, but in a single column they are gaps, and would shift the rows below.
        if len(frame.names) == 1 and len(steps := np.diff(frame.lines)) and np.ptp(steps):
            place = f"{frame.origin.line_word} {frame.lines[steps.argmax()] + 1}"
            raise ValueError(f"{frame.origin.name}, {place}: there is no value, and every row needs one.")
        return [File(frame)]
    try:  # Mapping never unpickles, and never allocates what a damaged header asks for.
        array = np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise ValueError(
            f"{path} is no whole .npy file of numbers or text without pickles: {error}"
        ) from None
    if not array.size or not 0 < array.ndim < 4 or array.dtype.kind not in "biufU":
        raise ValueError(
            f"{path} holds {array.dtype} {array.shape}; save (rows[, outputs]) or (runs, rows, outputs)."
        )
    several = array.ndim == 3 or (alone and len(array) < array.shape[-1])
    runs = {f"{path}[{at}]": run for at, run in enumerate(array)} if several else {str(path): array}
    return [File(_unnamed(as_frame(run.reshape(len(run), -1), name))) for name, run in runs.items()]


def _unnamed(frame: Frame) -> Frame:
    header = [str(at + 1) for at in range(len(frame.origin.header))]
    return _renamed(frame, header, named=False)


def _renamed(frame: Frame, header: list[str], named: bool) -> Frame:
    old = frame.origin
    return replace(
        frame, origin=Origin(old.name, header, old.settings, named, True, old.separator, notes=old.notes)
    )


def _table(path: Path, settings: Settings, wanted: Sequence[str]) -> Frame:
    def rows(header: bool | None) -> tuple[Frame, bool]:
        expected = Expected([*wanted, "prediction", "label"], _UNNAMED)
        with open_table(path, replace(settings, header=header), expected) as table:
            if not (batches := list(table.batches)):
                raise ValueError(f"{table.name} has no rows.")
        return concatenate(batches), table.has_header

    frame, named = rows(None)
    titled = frame.origin.separator in (" ", ",") and not settings.separator and frame.lines[0] == 2 + named
    if titled and (not named or _recurs(frame.origin.header, frame)):
        # The title is the header of one column, whose cells hold spaces or commas; or else NumPy's comment.
        single = _table(path, replace(settings, separator="tab"), wanted)
        if not single.names[0].startswith("#"):
            return single
    if named and not {*map(fold, frame.names)} & {*LABELS, *map(fold, wanted)}:
        # A name that recurs below itself is a label. Alone on its line, it has been dropped as a header.
        dropped = len(frame.names) == 1 and frame.lines[-1] > len(frame) + 1
        if dropped or settings.header is False or _recurs(frame.origin.header, frame):
            whole, stored_names = rows(False)
            if not stored_names and (settings.header is False or _recurs(_first(whole), whole[1:])):
                return frame if settings.header else _unnamed(whole)
    if named:
        return frame
    first = _first(frame)
    names = first[not first[0] :]  # pandas calls its columns 0, 1, 2, and its index nothing.
    rising = all(map(str.isdecimal, names)) and all(int(a) < int(b) for a, b in pairwise(names))
    if (header := settings.header) is None:
        header = rising and (len(first) > 1 or first == ["0"])
        if header and first[0] and any(matching(column, r"\d+").any() for column in frame[1:].written):
            place = f"{frame.origin.name}, {frame.origin.line_word} {frame.lines[0]}"
            raise ValueError(f"{place}: this could be the header or a row; give --header or --no-header.")
    return _renamed(frame[1:], first, named=True) if header else _unnamed(frame)


def _first(frame: Frame) -> list[str]:
    return [column[0].as_py().strip() for column in frame[:1].written]


def _recurs(row: list[str], frame: Frame) -> bool:
    pairs = zip(row, frame.written, strict=True)
    return any(re.match(r"[^\W\d]", cell) and mask(pc.equal(column, cell)).any() for cell, column in pairs)


def matched(first: File, file: File, key: str | None, shared: list[str], *, spare: bool = False) -> File:
    """`file` with its rows in the order of `first`'s. Matched by `key`, it may have rows to `spare`.

    Matched by position, the two must agree in their ids, and in any `shared` columns that both have.
    """
    if key is None:
        _require_same_rows(first, file, [*map(fold, shared), *TRUTH])
        return file
    ours, theirs = first[key], file[key]
    for ids in (ours, theirs):
        ids.refuse(pd.Index(ids.words).duplicated() | (ids.words == ""), "is not an id of this row alone.")
    places = pd.Index(theirs.words).get_indexer(ours.words)
    ours.refuse(places < 0, f"is not in {file.name}.")
    theirs.refuse(
        (np.bincount(places, minlength=len(theirs.lines)) == 0) & (not spare), f"is not in {first.name}."
    )
    return File(file.frame.take(places))


def _require_same_rows(first: File, file: File, shared: list[str]) -> None:
    short, long = sorted((first.frame, file.frame), key=len)
    count, others = len(short), {fold(it.name): it for it in first.fields}
    for field in file.fields:
        agrees = field.is_id or fold(field.name) in shared
        if (other := others.get(fold(field.name))) is None or not (agrees or field.discrete):
            continue
        ours, theirs = other.words[:count], field.words[:count]
        if field.numbers is not None and other.numbers is not None and not field.discrete:
            wrong = ~np.isclose(other.numbers[:count], field.numbers[:count], 1e-4, equal_nan=True)
        elif not (wrong := ours != theirs).any():
            continue
        shuffled = len(set(ours)) == count > 2 and set(ours) == set(theirs)
        # An index that just counts the rows says nothing of which rows they are.
        counts = any((np.diff(it.values) == 1).all() for it in (field, other) if it.numbers is not None)
        if shuffled or (agrees and not (counts and _INDEX.fullmatch(fold(field.name)))):
            there, hint = (
                quote(ours[wrong.argmax()]),
                quote(field.name) if shuffled else "COLUMN",
            )
            field.refuse(wrong, f"stands where {first.name} has {there}; to match rows, give --id {hint}.")
    if len(long) > count:
        raise ValueError(
            f"{long.origin.name}, {long.origin.line_word} {long.lines[count]}: this row has no partner in "
            f"{short.origin.name}, which has {counted(count, 'row')} against {len(long):,}."
        )
