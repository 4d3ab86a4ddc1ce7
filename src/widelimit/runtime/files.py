"""Writing a file so that readers see the old one or the new one, never a part."""

import errno
import glob
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_DESCRIPTORS = Path("/proc/self/fd")
_LONGEST_STEM = 50  # Characters, so that a partial file's name is legal whenever its target's is.


def _lock(file: BinaryIO) -> None:
    """Mark `file` as in use until it closes or its process dies; raise `OSError` if it already is."""
    if sys.platform != "win32":  # Windows refuses by itself to delete an open file.
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove_abandoned(folder: Path, stem: str) -> None:
    for partial in folder.glob(f".{glob.escape(stem)}.{'[0-9a-f]' * 8}.partial"):
        with suppress(OSError):
            with partial.open("r+b") as file:
                _lock(file)
            partial.unlink()


def _unnamed_file(folder: Path) -> BinaryIO | None:
    """A file that vanishes with its process unless it is given a name, where the file system has those."""
    if sys.platform == "linux" and _DESCRIPTORS.is_dir():
        with suppress(OSError):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None


@contextmanager
def _replacing(target: Path, partial: Path, private: bool) -> Iterator[BinaryIO]:
    unnamed = _unnamed_file(target.parent)
    try:
        with unnamed or partial.open("xb") as file:
            written = _DESCRIPTORS / str(file.fileno()) if unnamed else partial
            with suppress(OSError):  # Without locks, nobody can take this file for abandoned either.
                _lock(file)
            if private:
                written.chmod(0o600)
            elif target.exists():
                shutil.copymode(target, written)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                # Only with a folder's descriptor, which an absolute path ignores, is the link followed.
                os.link(written, partial, src_dir_fd=file.fileno())
            if sys.platform == "win32":
                file.close()
            partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block has ended without an error.

    A killed process leaves nothing behind on Linux's local file systems. Elsewhere it leaves a hidden
    partial file, which the next write to `path` removes. A device or a pipe is written to directly.
    A `private` file can be read by its owner alone.

    Raises:
        OSError: With `path` as its `filename`, also when the disk is full.
    """
    target = Path(path).resolve()
    stem = target.name[:_LONGEST_STEM]
    partial = target.with_name(f".{stem}.{os.urandom(4).hex()}.partial")
    special = os.path.exists(path) and not os.path.isfile(path)
    try:
        _remove_abandoned(target.parent, stem)
        with open(path, "wb") if special else _replacing(target, partial, private) as file:
            yield file
    except OSError as error:
        # A failed write names no file, and the user has never heard of the partial one.
        if str(partial) in (error.filename, error.filename2) or (
            error.errno in NO_ROOM and not error.filename
        ):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
