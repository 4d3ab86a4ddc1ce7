"""Compiled programs, kept on disk for later processes.

An entry is named by a hash of the lowered program, constants included, and of the compiler and processor.
So it cannot be stale: a changed function or closed-over value lowers to another program. The price is that
every process still traces and lowers, which is several times quicker than compiling.
"""

import copyreg
import hashlib
import os
import platform
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

import jax
import jaxlib
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal
from jax.stages import Compiled, Traced
from numpy.typing import ArrayLike

from widelimit.runtime.files import atomic_write

MOST_BYTES = 2**28
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# JAX 0.12 compares its default layout by identity, but pickles a copy of it into a stored program. Pickled by
# name, it stays the same object.
if repr(_layout := getattr(jax.core.ShapedArray((), np.float32), "layout", None)) == "AutoLayout":
    copyreg.pickle(type(_layout), repr)


def load_or_compile(traced: Traced, options: Mapping[str, object]) -> Compiled:
    """The program from the cache, or else compiled and stored. A cache that fails costs only time.

    `traced` must keep its unused arguments, or its text would not say which ones it reads. `options` are
    the compiler options that it was made with.
    """
    lowered = traced.lower()
    folder, text = _private_folder(), lowered.as_text()
    # A callback is a Python object of this process, which the text only numbers.
    if folder is None or "callback" in text:
        return lowered.compile()
    settings = options, jax.config.values, os.environ.get("XLA_FLAGS"), jax.__version__, jaxlib.__version__
    # The text leaves out whether a result's type is weak, and from JAX 0.12 on, the constant arrays.
    key = repr((text, jax.tree.leaves(lowered.out_info), settings, _processor()))
    entry = folder / digest(traced.jaxpr, key).hex()
    with suppress(Exception):  # JAX does not say what loading or serialising may raise.
        program = deserialize_and_load(_read(entry), lowered.in_tree, lowered.out_tree)
        if program.in_avals == lowered.in_avals:  # Types that storage has changed would break later traces.
            return program
    program = lowered.compile()
    with suppress(Exception):
        _write(entry, serialize(program)[0])
    return program


def digest(trace: ClosedJaxpr, text: str) -> bytes:
    """A hash of all that a trace computes, given a `text` that describes it."""
    return hashlib.sha256(b"".join([text.encode(), *map(_bytes, _constants(trace))])).digest()


def _bytes(constant: ArrayLike) -> bytes:
    if isinstance(constant, jax.Array) and jax.dtypes.issubdtype(constant.dtype, jax.dtypes.prng_key):
        constant = jax.random.key_data(constant)
    return np.asarray(constant).tobytes()


def _constants(part: object) -> Iterator[ArrayLike]:
    """Every number in a trace, which a text may leave out or round."""
    if isinstance(part, ClosedJaxpr):
        yield from part.consts
        part = part.jaxpr
    if isinstance(part, Jaxpr):
        for equation in part.eqns:
            yield from (value.val for value in equation.invars if isinstance(value, Literal))
            for inner in equation.params.values():
                yield from _constants(inner)
    elif isinstance(part, tuple):
        for inner in part:
            yield from _constants(inner)


def _private_folder() -> Path | None:
    """The cache's folder, unless there is none that only this user can reach: loading an entry runs code."""
    try:
        folder = platformdirs.user_cache_path("widelimit") / "compiled"
        if not folder.is_absolute():  # Without a home folder, "~" may be left as it is.
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):
        return None
    # Windows has no such modes, and keeps the folder in the user's profile.
    private = os.name == "nt" or (status.st_uid == os.getuid() and status.st_mode & 0o777 == 0o700)
    return folder if private and stat.S_ISDIR(status.st_mode) else None


@cache
def _processor() -> list[str]:
    """What machine code depends on, since the nodes of a cluster share a home folder."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        first = "".join(takewhile(str.strip, lines))
        if traits := re.findall(r"^(?:model name|flags|CPU part|Features)\s*:.*", first, re.MULTILINE):
            return traits
    return list(platform.uname())


def _checksum(entry: Path, program: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + program).digest()


def _read(entry: Path) -> bytes:
    stored = entry.read_bytes()
    checksum, program = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(entry, program):
        raise ValueError(f"{entry} is damaged.")
    with suppress(OSError):  # A read-only cache still serves.
        os.utime(entry)
    return program


def _write(entry: Path, program: bytes) -> None:
    """Store the entry, and delete those unused for longest until the rest fit in `MOST_BYTES`."""
    if len(program) > MOST_BYTES // 8:  # Its constants would push out too many others.
        return
    with atomic_write(entry) as file:
        file.write(_checksum(entry, program) + program)
    found = []
    for other in os.scandir(entry.parent):
        with suppress(OSError):  # Another process may be deleting too.
            found.append((other.stat().st_mtime, other.stat().st_size, other.path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        if (total := total + size) > MOST_BYTES:
            with suppress(OSError):
                os.unlink(path)
