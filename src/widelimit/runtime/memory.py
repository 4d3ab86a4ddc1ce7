"""Refusing work that cannot fit, before it starts."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
# For each version of cgroups: the files of the limit and of the use, and the prefix of totals in memory.stat.
_CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
# Asking the system costs more than the small jobs that most calls are.
_ALWAYS_FITS = 2**27


def _control_groups() -> Iterator[tuple[str, Path]]:
    """The version and folder of this process's memory cgroup, and of every ancestor that it can see.

    Docker limits the top one, systemd the process's own, and SLURM the job's, some levels above that.
    """
    try:
        memberships, mounts = (
            (_PROCESS / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # Not Linux.
        return
    groups = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(group)
        for _, controllers, group in (line.split(":", 2) for line in memberships)
        if not controllers or "memory" in controllers.split(",")
    }
    for line in mounts:
        fields = line.split(" ")
        root, top, version, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        if version in groups and (version == "cgroup2" or "memory" in options):
            group = groups[version]
            inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from ((version, top / level) for level in (inner, *inner.parents))


def _room_in_control_groups() -> Iterator[int]:
    for version, folder in _control_groups():
        limit, usage, prefix = _CGROUP_FILES[version]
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
