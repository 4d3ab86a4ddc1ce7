"""Refusing work that cannot fit, before it starts."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# Asking the system costs more than the small jobs that most calls are.
_ALWAYS_FITS = 2**27


def available_memory() -> int:
    """Bytes that this process could still take."""
    free = int(psutil.virtual_memory().available)
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(free, int(limit) - psutil.Process().memory_info().rss) if limit.isdigit() else free


def require_memory(needed: float, task: str, remedy: str) -> None:
    """Raise `MemoryError`, with the estimate and the remedy, if `task` needs more bytes than are free."""
    if needed > _ALWAYS_FITS and needed > (free := available_memory()):
        raise MemoryError(
            f"{task} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free; {remedy}."
        )
