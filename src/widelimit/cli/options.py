"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from widelimit.cli.reading.settings import DateOrder, DecimalMark, SeparatorName


def _share(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter("give a share between 0 and 1, such as 0.95.")
    return value


Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `widelimit fit`.")]
Rows = Annotated[
    Path, Argument(metavar="ROWS", help="A table with the model's columns, or - for standard input.")
]
Level = Annotated[
    float, Option(callback=_share, help="The share of new values that an interval should hold.")
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw the results to a .png, .pdf or .svg file.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the report.")]

Encoding = Annotated[str | None, Option(metavar="NAME", help="A text file's encoding, such as cp1251.")]
Separator = Annotated[SeparatorName | None, Option(help="What separates the cells of a text file.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether a row names the columns.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")]
Decimal = Annotated[DecimalMark | None, Option(help="The decimal mark, where 1,234 or 1.234 leaves it open.")]
Dates = Annotated[DateOrder | None, Option(help="How to read 01/02/2024.")]
