"""What the commands on saved predictions share: their options, and flags that take several files."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option
from typer.core import TyperCommand

from widelimit.cli import options
from widelimit.cli.output import check_figure
from widelimit.tables.settings import Settings

Kind = Literal["values", "logits", "probabilities", "labels"]
Metric = Annotated[
    Literal["accuracy", "log_loss", "auc", "f1", "rmse", "mae"] | None,
    Option(help="By default, accuracy for classes and rmse for values."),
]


@dataclass(frozen=True, kw_only=True)
class Options:
    id: Annotated[str | None, Option(metavar="COLUMN", help="Match rows by this, not by position.")] = None
    outputs: Annotated[Kind | None, Option(help="What the predictions are.")] = None
    truth: Annotated[Path | None, Option(metavar="FILE", help="Each row's true label or value.")] = None
    target: Annotated[str, Option(metavar="NAMES", help="The truth's column, in --truth or the runs.")] = ""
    columns: Annotated[str, Option(metavar="NAMES", help="The predictions' columns, as in p0,p1.")] = ""
    classes: Annotated[str, Option(metavar="NAMES", help="Each column's class; for just one, no,yes.")] = ""
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write rows as CSV.")] = None
    plot: options.Plot = None
    json: options.Json = False
    settings: Settings

    def __post_init__(self) -> None:
        check_figure(self.plot)
        if self.output and self.output.suffix.lower() in (".xlsx", ".parquet", ".tsv", ".json", ".npy"):
            raise ValueError(f"rows are written as CSV; name the output {self.output.stem}.csv.")


def reads_runs(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer one option for each field of `Options`, in place of the command's `given` argument."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        command(given=Options(**{it.name: arguments.pop(it.name) for it in fields(Options)}), **arguments)

    every = signature(command).parameters | signature(Options).parameters
    with_options.__signature__ = Signature([every[it] for it in every if it != "given"])  # type: ignore[attr-defined]
    return options.reads_a_table(with_options)


class SeveralFiles(TyperCommand):
    """A command in which one flag takes all the files that a shell's pattern expands to."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words, flag = list[str](), ""
        for word in args:
            if word.startswith("-") and word != "-":
                flag = word.partition("=")[0]
            elif flag in ("--a", "--b", "--runs", "--new") and words[-1] != flag:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)
