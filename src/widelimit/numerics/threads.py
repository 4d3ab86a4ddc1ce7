"""Keeping BLAS from spinning idle threads around small matrices."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  SciPy has its own BLAS, which must be loaded before we look for it.
from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


def single_blas_thread() -> AbstractContextManager[Any]:
    """Run NumPy's and SciPy's matrix routines on the calling thread, for the length of a `with` block."""
    return _controller().limit(limits=1, user_api="blas")
