"""The saved state of an ensemble: the moments of its first members, and whose they are."""

import os
import time
from pathlib import Path

from widelimit.dynamics.moments import Moments
from widelimit.problem.identity import Identity
from widelimit.runtime.archive import read_archive, write_archive

_KIND, _VERSION = "checkpoint", 1
_SUMS = ("mean", "squares", "cubes", "fourths")
_SECONDS_BETWEEN_SAVES = 2.0


class Checkpoint:
    """Members are counted strictly in order, so a count says exactly which of them are in the moments."""

    def __init__(self, path: str | os.PathLike[str], identity: Identity) -> None:
        self._path, self._identity = Path(path), identity
        self._saved, self._due = 0, 0.0

    def load(self) -> Moments | None:
        """What an earlier run saved, if anything."""
        if not self._path.exists():
            return None
        header, arrays = read_archive(self._path, _KIND, _VERSION)
        if not self._identity.matches(Identity(header["digest"], arrays["behaviour"])):
            raise ValueError(
                f"{self._path} is the checkpoint of another problem, other queries or another seed; "
                "name a new file, or delete this one to start afresh."
            )
        self._saved = header["members"]
        return Moments(self._saved, *(arrays[name] for name in _SUMS))

    def save(self, moments: Moments, *, now: bool = False) -> None:
        """Replace the file, at once if `now`, and else if the last save is no longer recent."""
        if moments.count > self._saved and (now or time.monotonic() >= self._due):
            arrays = {name: getattr(moments, name) for name in _SUMS} | {
                "behaviour": self._identity.behaviour
            }
            header = {"members": moments.count, "digest": self._identity.digest}
            write_archive(self._path, _KIND, _VERSION, header, arrays)
            self._saved, self._due = moments.count, time.monotonic() + _SECONDS_BETWEEN_SAVES
