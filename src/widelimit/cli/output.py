"""Where results go: checks on output paths, JSON, and remarks on standard error."""

import io
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from widelimit.cli.interrupts import stop_if_interrupted
from widelimit.runtime.files import NO_ROOM, atomic_write

Result = TypeVar("Result")
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def tell(*remarks: str) -> None:
    """Print each remark as one line on standard error, apart from the results."""
    for remark in remarks:
        print("widelimit:", *remark.split(), file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or that would replace an input."""
    paths = [path for path in outputs if path is not None]
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise ValueError(f"{paths[-1]} is named for two outputs; give each its own file.")
    for path in paths:
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise ValueError(f"{path} cannot be written: the folder {folder} does not exist.")
        if os.path.lexists(path) and not path.is_file():
            raise ValueError(f"{path} is a folder, a device or a broken link; name a file to write.")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{path} cannot be written: permission denied.")
        if path.exists():
            _refuse_input(str(path), path.stat(), inputs)
    with suppress(OSError):  # `predict MODEL rows.csv >> rows.csv` would feed on its own output.
        if os.path.isfile(f"/dev/fd/{sys.stdout.fileno()}"):
            _refuse_input("standard output", os.fstat(sys.stdout.fileno()), inputs)


def _refuse_input(name: str, output: os.stat_result, inputs: Sequence[Path]) -> None:
    for path in inputs:
        with suppress(OSError):  # A missing input is reported when it is opened.
            if os.path.samestat(output, os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()):
                raise ValueError(f"{name} is the input file {path}; write to another file.")


def check_figure(path: Path | None) -> None:
    if path is not None and path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise ValueError(f"a figure's name must end in {', '.join(_FIGURE_SUFFIXES)}; got {path}.")


@contextmanager
def open_output(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that replaces `path` only if the block ends well and uninterrupted."""
    if path is not None:
        with atomic_write(path) as file:
            yield file
            stop_if_interrupted()
        return
    try:
        # Under PYTHONUNBUFFERED the stream is raw, and a write to a full disk would stop short in silence.
        raw = isinstance(sys.stdout.buffer, io.RawIOBase)
        with (
            open(sys.stdout.fileno(), "wb", closefd=False) if raw else nullcontext(sys.stdout.buffer) as file
        ):
            yield file
            file.flush()
    except OSError as error:
        if error.errno in NO_ROOM and not error.filename:
            error.filename = "standard output"
        raise


def save_figure(figure: Any, path: Path) -> None:
    with open_output(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)


def print_columns(columns: dict[str, list[str]]) -> None:
    """Print a table with its cells aligned to the right."""
    cells = [[name, *values] for name, values in columns.items()]
    widths = [max(map(len, column)) for column in cells]
    for row in zip(*cells, strict=True):
        print(*(cell.rjust(width) for cell, width in zip(row, widths, strict=True)), sep="  ")


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result of `work`, and the CPU seconds that it took."""
    start = time.process_time()
    return work(), time.process_time() - start
