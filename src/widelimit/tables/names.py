"""Comparing names as a person would, and quoting users' text in messages."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

_INVISIBLE = re.compile("[\x00-\x1f\x7f\u200b\ufeff]")


def tidy(text: str) -> str:
    """`text` with one spelling of each accent, no invisible characters and no stray spaces."""
    return " ".join(_INVISIBLE.sub(" ", unicodedata.normalize("NFKC", text)).split())


def fold(text: str) -> str:
    """What is left of `text` once letter case is ignored too."""
    return tidy(text).casefold()


def column_key(name: str) -> str:
    """What identifies a column. NumPy and gnuplot put a comment mark before the first name of a header."""
    return fold(name).lstrip("# ") or fold(name)


def quote(text: str) -> str:
    """`text` in quotes, cut short, and with nothing in it that a terminal would act on."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Sequence[str], most: int = 8) -> str:
    """The first few of `texts`, quoted."""
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quote, texts[:most])) + rest


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, names: Sequence[str]) -> str:
    """A sentence that helps someone who asked for `name`, which is not among `names`."""
    spelling = {fold(other): other for other in names if other}
    close = difflib.get_close_matches(fold(name), spelling, n=1, cutoff=0.75)
    hint = f"Did you mean {quote(spelling[close[0]])}? " if close else ""
    return f"{hint}Its columns are {listing(names)}."
