"""Keeping compiled programs between runs of the command."""

import glob
import os
import re
import stat
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

_FAILED_ENTRY = r"Error (?:reading|writing) persistent compilation cache entry for '(.+?)'"


def _discard_failed_entries(folder: Path) -> None:
    """JAX warns of an entry that a kill or a full disk cut short, and compiles, but never writes over it.

    Deleting it at the warning lets that same compilation take its place.
    """
    show = warnings.showwarning

    def heal_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        if not (failed := re.match(_FAILED_ENTRY, str(message))):
            return show(message, *where, **more)
        for entry in folder.glob(f"{glob.escape(failed[1])}-*"):
            with suppress(OSError):
                entry.unlink()
        return None

    warnings.filterwarnings("always", _FAILED_ENTRY)
    warnings.showwarning = heal_or_show  # type: ignore[assignment]


def use_compilation_cache() -> None:
    """Point JAX, which is not imported yet, at a private folder. The user's own JAX settings win."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("widelimit") / "compiled"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return
    # Whoever can write to the cache can run code as this user. Windows keeps the folder in the profile.
    private = os.name == "nt" or (status.st_uid == os.getuid() and stat.S_IMODE(status.st_mode) == 0o700)
    if private and stat.S_ISDIR(status.st_mode) and os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")
        _discard_failed_entries(folder)
