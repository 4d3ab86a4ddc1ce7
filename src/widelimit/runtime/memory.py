"""Refusing work that cannot fit, before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For cgroups 2 and 1, by the controller that a membership names, which is also their folder: the files of
# the limit and of the use, and the prefix of totals in memory.stat.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Asking the system costs more than the small jobs that most calls are.
_ALWAYS_FITS = 2**27


def _room_in_control_groups() -> Iterator[int]:
    """The bytes left in this process's memory cgroup, and in each of its ancestors.

    Docker limits the top one, systemd the process's own, and SLURM the job's, some levels above that.
    """
    lines = (
        _MEMBERSHIPS.read_text(errors="surrogateescape").splitlines()
        if os.access(_MEMBERSHIPS, os.R_OK)
        else []
    )
    groups = {name: Path(path.lstrip("/")) for _, name, path in (line.split(":", 2) for line in lines)}
    for name in groups.keys() & _CGROUP_FILES:
        limit, usage, prefix = _CGROUP_FILES[name]
        for folder in (_CGROUPS / name / level for level in (groups[name], *groups[name].parents)):
            with suppress(OSError, ValueError):  # A group without a limit has no such file, or "max" in it.
                room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                with suppress(OSError, KeyError):  # Cached files count as used, but give way.
                    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    room += int(counts[f"{prefix}inactive_file"]) + int(counts[f"{prefix}active_file"])
                yield max(room, 0)


def available_memory() -> int:
    """Bytes that this process could still take, on its machine and within its container or batch job."""
    import psutil

    return min([int(psutil.virtual_memory().available), *_room_in_control_groups()])


def require_memory(needed: float, task: str, remedy: str) -> None:
    """Raise `MemoryError`, with the estimate and the remedy, if `task` needs more bytes than are free."""
    if needed > _ALWAYS_FITS and needed > (free := available_memory()):
        raise MemoryError(
            f"{task} needs about {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB is free; {remedy}."
        )
