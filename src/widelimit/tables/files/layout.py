"""Finding the separator, the header and the last row of data."""

import re
from collections import Counter
from collections.abc import Collection, Container, Sequence
from contextlib import suppress
from statistics import median_high
from typing import Any

from widelimit.tables.cells import MISSING
from widelimit.tables.files.sources import Row, Splitter
from widelimit.tables.names import column_key, fold
from widelimit.tables.settings import SEPARATORS

is_number = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*").fullmatch
_MEASURED = re.compile(r"(?!1/[a-z])[^\w\[]{0,3}\d.*")
_BRACKETED = re.compile(r"\[.*\]|\(\D*\)")
_RULE = re.compile(r"[-+: ]*---[-+: ]*")
_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|avg|all):?")
_STATISTIC = re.compile(r"(median|min(imum)?|max(imum)?|s\.?d\.?|se|sem|std|st(d|d?\.? ?dev)\.?|count|n):?")
_FOOTNOTE = re.compile(r"# |```|\*|(sources?|notes?):|\(\d+ rows|$")


def as_words(rows: Sequence[Row]) -> list[Row]:
    """Rows of a worksheet as text, to judge their layout by."""
    return [(line, ["" if it is None else str(it).removesuffix(".0") for it in row]) for line, row in rows]


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells."""
    return Counter(len(cells) for _, cells in rows).most_common(1)[0][0]


def find_separator(lines: list[str], wanted: Collection[str]) -> str:
    """The separator that shows the most `wanted` names in a header, above rows of the same width.

    Commas and spaces come last in a tie, since they also occur inside numbers and words.
    """

    def merit(separator: str) -> tuple[float, ...]:
        rows: list[Row] = []
        with suppress(ValueError):  # Quotes make no sense under a wrong separator, or in a cut-off sample.
            rows.extend(Splitter("", separator, padded=True).rows(lines))
        if not rows:
            return (-1,)
        start, found = find_header(rows, wanted)
        width = len(rows[start][1])
        even = sum(abs(len(cells) - width) <= (not cells[-1]) for _, cells in rows[start:])
        share = even / (len(rows) - start)
        return (found, share > 0.5, width > 1) if found else (0, width > 1 and share > 0.5, share)

    return max(SEPARATORS.values(), key=merit)


def find_header(rows: Sequence[Row], wanted: Collection[str]) -> tuple[int, int]:
    """Which of `rows` starts the table, and how many `wanted` names it holds.

    It is the fullest row among those with the most names, which passes over titles and rows of group
    names. Without a name to go by, it is the first row that is about as full as the rest.
    """
    # A name that is a number could be any cell of the data.
    words = {column_key(name) for name in wanted if not is_number(name)}
    found = [len(words.intersection(map(column_key, cells))) for _, cells in rows]
    # An index column often has no name, so the first cell always counts.
    filled = [1 + sum(bool(cell.strip()) for cell in cells[1:]) for _, cells in rows]
    width, half, places = usual_width(rows), median_high(filled) / 2, range(len(rows))
    if not any(found):
        return next((i for i in places if len(rows[i][1]) == width and filled[i] > half), 0), 0
    # A wanted name may also stand in a title above the header, or in the data below it.
    data = [any(map(is_number, cells)) for _, cells in rows] + [False]
    merits = [(found[i], not data[i] and filled[i] > half, filled[i], data[i + 1] > data[i]) for i in places]
    return merits.index(max(merits)), max(found)


def holds_units(rows: Sequence[Row], categories: Container[str]) -> bool:
    """Whether the first of `rows` is no data, but a rule or the units of the numbers below it."""
    if _RULE.fullmatch("".join(rows[0][1])):
        return True
    first, *below = ([fold(cell) for cell in cells] for _, cells in rows[:30])
    counts: Counter[bool] = Counter()
    for at, cell in enumerate(first):
        column = [cells[at] for cells in below if at < len(cells) and cells[at] not in MISSING]
        if cell not in MISSING:
            if _MEASURED.fullmatch(cell) or cell in column or cell in categories:
                return False
            measured = 2 * sum(bool(_MEASURED.fullmatch(it)) for it in column) > len(column)
            counts[measured or bool(_BRACKETED.fullmatch(cell))] += 1
    return len(first) > 1 and counts[True] > bool(counts[False])


def is_data(cells: list[Any], header: list[str], has_header: bool) -> bool:
    """Whether a row is neither a comment nor the header again, as in tables that were joined end to end."""
    if len(cells) != len(header):
        return cells[0][:2] not in ("#", "# ")
    repeatable = has_header and (len(header) > 1 or not is_number(header[0]))  # A lone 0 may be data.
    return not repeatable or cells[-1] != header[-1] or [str(cells[0]).lstrip("\ufeff"), *cells[1:]] != header


def footer_length(rows: Sequence[Row], width: int, categories: Container[str]) -> int:
    """How many of the last `rows` are totals or footnotes. `categories` are words known to be data."""
    labels = [next((fold(cell) for cell in cells if cell.strip()), "") for _, cells in rows]
    repeats = Counter(labels)
    length = 0
    for row in range(len(rows) - 1, 0, -1):
        (line, cells), label = rows[row], labels[row]
        summary = _SUMMARY.fullmatch(label) and repeats[label] == 1
        lone_text = cells[0].strip() and not "".join(cells[1:]).strip() and not is_number(label)
        # Max may be someone's name, so such a row goes only with a total or a mean above it.
        if label in categories or not (summary or lone_text or _STATISTIC.fullmatch(label)):
            break
        # A lone word straight after the data may be a row that was cut short.
        set_apart = width > 1 and line > rows[row - 1][0] + 1
        if summary or (lone_text and (set_apart or _FOOTNOTE.match(label))):
            length = len(rows) - row
    return length
