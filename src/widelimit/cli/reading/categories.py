"""Text as categories, so that "South", "south " and "SOUTH" are one."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from widelimit.cli.reading.cells import Cells
from widelimit.cli.reading.names import tidy

# Spreadsheets turn the code 007 into 7, and pandas turns it into 7.0.
_WHOLE = re.compile(r"0*(\d+)(?:[.,]0{1,2})?")


def spellings(cells: Cells) -> tuple[NDArray[np.intp], list[str]]:
    """The different texts in the column, and for each row the number of its own."""
    encoded = pc.dictionary_encode(cells.written)
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def level(text: str, match_case: bool) -> str:
    """The category that `text` stands for."""
    text = tidy(text).rstrip(".") or tidy(text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text if match_case else text.casefold()


def case_matters(texts: Iterable[str]) -> bool:
    """Whether short codes differ in case alone, as the genotypes Aa and aa do."""
    codes = {
        text for text in map(tidy, texts) if len(text) == 2 and text.casefold() not in ("no", "na", "ok")
    }
    return len({code.casefold() for code in codes}) < len(codes)
