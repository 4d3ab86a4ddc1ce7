"""Text as categories, so that "South", "south " and "SOUTH" are one; and yes or no."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from widelimit.runtime.arrays import Floats, Indices
from widelimit.tables.arrow import as_text, distinct
from widelimit.tables.cells import MISSING, Cells
from widelimit.tables.column import Column
from widelimit.tables.names import tidy

# Spreadsheets turn the code 007 into 7, and pandas turns it into 7.0.
_WHOLE = re.compile(r"(-?)0*(\d+)(?:[.,]0{1,2})?")
_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
_TRUTH = {word: float(value) for pair in _PAIRS for value, word in enumerate(pair)}


def spellings(cells: Cells) -> tuple[Indices, list[str | None]]:
    """For each row the number of its text; and the different texts, with `None` for a frame's null."""
    rows, found = distinct(as_text(cells.array) if cells.stored_as == "mixed" else cells.array)
    texts = as_text(found).to_pylist()
    return rows, ["" if text and text.strip().lower() in cells.missing else text for text in texts]


def level(text: str | None, match_case: bool = False) -> str:
    """The category that `text` stands for."""
    text = tidy(text or "").removesuffix(" 00:00:00")  # A frame adds that to a day.
    text = text.rstrip(".") or text
    if whole := _WHOLE.fullmatch(text):
        return whole[1] + whole[2]
    return text if match_case else text.casefold()


def stored_level(name: str) -> str:
    """What a model keeps of a category: a hash, since any name could be a person's. Yes, no and NA stay."""
    if name.lower() in MISSING or name in _TRUTH:
        return name
    return "#" + hashlib.blake2b(name.encode(errors="replace"), digest_size=8).hexdigest()


def levels(rows: Indices, texts: list[str | None]) -> tuple[NDArray[np.object_], bool]:
    """Each text's category; and whether codes differ in case alone, as A and a or AaBb and aaBB do."""
    alike: dict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip((tidy(text or "") for text in texts), np.bincount(rows), strict=True):
        typed_so = len(text) > 2 and text in (text.lower(), text.upper(), text.title(), text.capitalize())
        if len(text) <= 6 and not typed_so and text.casefold() not in ("no", "na", "ok"):
            alike[text.casefold()][text] += count
    # One m among many M is a slip.
    cased = any(len(n) > 1 and (n.total() < 6 or n.total() - max(n.values()) > 1) for n in alike.values())
    return np.array([level(text, cased) for text in texts], object), cased


def looks_boolean(texts: Iterable[str]) -> bool:
    """Whether all are words for yes and no, or short forms of them. Alone, N and F may stand for anything."""
    words = set(map(level, texts))
    short = words - {*_PAIRS[0], *_PAIRS[1]}
    return not short or (short in map(set, _PAIRS[2:]) and words != {"0", "1"})


def read_booleans(cells: Cells) -> Floats:
    rows, texts = spellings(cells)
    return np.array([_TRUTH.get(level(text), np.nan) for text in texts])[rows]


def read_categories(cells: Cells, column: Column) -> Floats:
    """Positions in the column's levels, and NaN for a level that training did not have."""
    codes = {level(name, column.match_case): float(code) for code, name in enumerate(column.levels)}
    codes |= {name: float(code) for code, name in enumerate(column.levels)}
    if cells.stored_as != "number" and len(codes) == 2 and {_TRUTH.get(name) for name in codes} == {0, 1}:
        truth = {_TRUTH[name]: code for name, code in codes.items()}
        codes = {word: truth[_TRUTH[word]] for word in (*_PAIRS[0], *_PAIRS[1])} | codes
    empty = codes.get("", np.nan)
    # pandas reads NA and None as null, so a null is such a level unless training had empty cells.
    null = next((codes[name] for name in sorted(codes, key=len) if name.lower() in MISSING), np.nan)

    def code(text: str | None) -> float:
        if text is None:
            return empty if cells.origin.is_file else null
        names = [name := level(text, column.match_case)]
        if cells.stored_as == "number" and "." in name:  # A frame's 0.5 may be a file's 0.50 or .5.
            names += [*(name + "0" * zeros for zeros in range(1, 7)), name.removeprefix("0")]
        # A target's classes, and the levels in files of versions 1 and 2, are not hashed.
        keys = (key for name in names for key in (stored_level(name), name) if key in codes)
        return codes.get(next(keys, name), empty if text.strip().lower() in MISSING else np.nan)

    rows, texts = spellings(cells)
    return np.array(list(map(code, texts)), np.float64)[rows]
