"""Keeping BLAS from spinning idle threads around small matrices."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # A child must not inherit it from a thread that the child lacks.
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


@lru_cache(maxsize=1)
def _blas(imported_modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so look again only after an import, which may add one."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Run NumPy's and SciPy's matrix routines on the calling thread, for the length of a `with` block.

    Blocks may overlap across threads in any order. A library can have one setting for the whole process, so
    one that is already on a single thread is left alone: restoring that 1 later would make it last for good.
    """
    blas = _blas(len(sys.modules))
    with ExitStack() as limits:
        with _LOCK:
            if threaded := [library.filepath for library in blas.lib_controllers if library.num_threads != 1]:
                limits.enter_context(blas.select(filepath=threaded).limit(limits=1))
        yield
