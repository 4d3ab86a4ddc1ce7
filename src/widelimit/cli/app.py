"""The list of commands, and the one place where a failure becomes a message and a status.

A command's module imports NumPy, pandas and JAX inside the command, so that `--help` answers at once.
"""

import gc
import io
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from widelimit.cli import interrupts
from widelimit.cli.decisions import changes, compare, stability
from widelimit.cli.demo import demo
from widelimit.cli.evaluate import evaluate
from widelimit.cli.example import example
from widelimit.cli.explain import explain
from widelimit.cli.fit import fit
from widelimit.cli.output import tell
from widelimit.cli.predict import predict
from widelimit.cli.reproduce import reproduce
from widelimit.cli.run_options import SeveralFiles

FAILED, INTERNAL_ERROR, INTERRUPTED, PIPE_CLOSED = 1, 70, 130, 141
_TRACEBACK = "WIDELIMIT_TRACEBACK"

# Plain help starts in half the time of Rich's, and never reads users' text as markup.
app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"widelimit {version('widelimit')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Predictions with error bars from wide neural networks, and the theory behind them."""


for _command in (example, stability, compare, changes, fit, predict, evaluate, explain, demo, reproduce):
    app.command(cls=SeveralFiles if _command in (compare, changes) else None)(_command)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if arguments is None:  # The process is ours.
        interrupts.listen()
        # A file's rows pass as short-lived lists, and seeking cycles in them doubles the cost of reading.
        gc.set_threshold(50_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show is no failure.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _invoke(words)
        finally:  # A library may have swallowed the interruption, or turned it into another error.
            interrupts.stop_if_interrupted()
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        usage = getattr(getattr(error, "ctx", None), "command_path", "widelimit")
        return _fail(f"{error.format_message()} See `{usage} --help`.", error.exit_code)
    except KeyboardInterrupt:
        return _fail("interrupted.", INTERRUPTED)
    except BrokenPipeError:
        _drop_unwritten_output()  # The reader, such as `head`, has all it wants.
        return PIPE_CLOSED
    except Exception as error:
        return _report(error)
    return 0


def _invoke(words: list[str]) -> None:
    command = typer.main.get_command(app)
    with (
        warnings.catch_warnings(),
        command.make_context("widelimit", words, help_option_names=["-h", "--help"]) as context,
    ):
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        command.invoke(context)
    sys.stdout.flush()


def _report(error: Exception) -> int:
    if isinstance(error, OSError):
        unwritten = _drop_unwritten_output()
        place = error.filename or ("standard output" if unwritten else None)
        return _fail(f"{f'{place}: ' if place else ''}{error.strerror or error}.")
    if isinstance(error, MemoryError):
        return _fail(str(error) or "out of memory; use fewer rows or a machine with more memory.")
    if _is_refusal(error):
        return _fail(str(error))
    return _fail(
        f"internal error, which is our fault and not your file's ({type(error).__name__}: {error}). "
        f"To report it, run the command again with {_TRACEBACK}=1 set.",
        INTERNAL_ERROR,
    )


def _is_refusal(error: Exception) -> bool:
    """Whether our own code raised it on purpose. NumPy's and pandas' `ValueError`s are our mistakes."""
    origin = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(origin.filename).is_relative_to(Path(__file__).parents[1])
    return isinstance(error, ValueError) and ours and (origin.line or "raise").startswith("raise")


def _drop_unwritten_output() -> bool:
    """Return whether there was any. Python would otherwise fail again, when it flushes the output at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _fail(message: str, status: int = FAILED) -> int:
    if os.environ.get(_TRACEBACK):
        traceback.print_exc()
    tell(message)
    return status
