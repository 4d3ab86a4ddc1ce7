"""Failing at once in a forked process, where JAX would wait for ever for threads that were not copied."""

import os
import sys

_inherited_jax = False


def _note_fork() -> None:
    global _inherited_jax
    # JAX has no public way to ask whether it is running that would not start it.
    _inherited_jax = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def require_unforked() -> None:
    """Raise `RuntimeError` if this process was forked from one in which JAX was already running."""
    if _inherited_jax:
        raise RuntimeError(
            "This worker was forked from a process that had already used JAX, which cannot run after a fork. "
            "Start workers with spawn: multiprocessing.get_context('spawn').Pool(), or "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
