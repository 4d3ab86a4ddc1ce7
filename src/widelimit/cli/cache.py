"""Keeping compiled programs between runs of the command."""

import os
import stat

import platformdirs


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
