"""What a user can say about a file, and the limits on its size. `--help` imports this, so keep it light."""

from dataclasses import dataclass
from typing import Literal

MAX_COLUMNS = 2_000
MAX_TRAINING_ROWS = 2_000_000
MAX_TRAINING_CELLS = 100_000_000

SEPARATORS = {"tab": "\t", "semicolon": ";", "pipe": "|", "comma": ",", "space": " "}
SeparatorName = Literal["comma", "semicolon", "tab", "pipe", "space"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first", "year-first"]


@dataclass(frozen=True)
class Settings:
    """`None` leaves a choice to the file's contents. Each of `missing` is VALUE, COLUMN=VALUE or "none"."""

    encoding: str | None = None
    separator: SeparatorName | None = None
    header: bool | None = None
    sheet: str | None = None
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    missing: tuple[str, ...] = ()
