"""Arguments that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from functools import update_wrapper
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from widelimit.tables.settings import DateOrder, DecimalMark, SeparatorName, Settings


def _share(value: float) -> float:
    if not 0 < value < 1:
        raise BadParameter("give a share between 0 and 1, such as 0.95.")
    return value


def shares(texts: list[str] | None) -> list[float]:
    """The levels in options such as `0.1,0.5,0.9`, each once."""
    try:
        return list(dict.fromkeys(_share(float(it)) for text in texts or () for it in text.split(",")))
    except (ValueError, BadParameter):
        raise BadParameter(
            "give shares between 0 and 1, such as 0.1,0.5,0.9.", param_hint="--quantiles"
        ) from None


def bounds(text: str) -> Any:
    """An estimator's `bounds`, from `LOW,HIGH`, `auto` or `none`."""
    words = {"auto": "auto", "none": None, "": None}
    with suppress(ValueError):
        ends = [words[it] if it in words else float(it) for it in map(str.strip, text.lower().split(","))]
        if len(ends) == 2 or text.lower() in words:
            return tuple(ends) if len(ends) == 2 else ends[0]
    raise BadParameter("give auto, none, or two ends such as 0,100 or 0,none.", param_hint="--bounds")


Model = Annotated[Path, Argument(metavar="MODEL", help="A file written by `widelimit fit`.")]
Rows = Annotated[
    Path, Argument(metavar="ROWS", help="A table with the model's columns, or - for standard input.")
]
Level = Annotated[
    float, Option(callback=_share, help="The share of new values that an interval or a set should hold.")
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw the results to a .png, .pdf or .svg file.")]
FigureFile = Annotated[Path, Option(metavar="FILE", help="The .png, .pdf or .svg file for the figure.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds all random choices.")]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the report.")]

_READING = {
    "encoding": Annotated[str | None, Option(metavar="NAME", help="A text file's encoding, such as cp1251.")],
    "separator": Annotated[SeparatorName | None, Option(help="What separates the cells of a text file.")],
    "header": Annotated[bool | None, Option("--header/--no-header", help="Whether a row names the columns.")],
    "sheet": Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook to read.")],
    "decimal": Annotated[DecimalMark | None, Option(help="The decimal mark, where 1,234 leaves it open.")],
    "dates": Annotated[DateOrder | None, Option(help="How to read 01/02/2024.")],
    "missing": Annotated[
        list[str] | None,
        Option(
            metavar="VALUE", help="A code for a gap, such as -999 or COLUMN=-999; or none. Repeat for more."
        ),
    ],
}


def reads_a_table(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one option for each field of `Settings`, in place of the command's `settings` argument."""

    def with_options(**arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in _READING}
        given["missing"] = tuple(given["missing"] or ())
        command(settings=Settings(**given), **arguments)

    parameters = [it for it in signature(command).parameters.values() if it.name != "settings"]
    for name, option in _READING.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=option))
    update_wrapper(with_options, command)
    with_options.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {it.name: it.annotation for it in parameters}
    return with_options
