"""What a checkpoint holds, and whose it is. Every name and number here is part of the stored format."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from widelimit.dynamics.identity import Question, behaviour, behaviour_in_version_1, digest, same_behaviour
from widelimit.numerics.moments import Moments
from widelimit.runtime.archive import read_archive, write_archive

_KIND, _VERSION = "checkpoint", 2
_SECONDS_BETWEEN_SAVES = 2.0


class Tally(NamedTuple):
    """All that is kept of the members so far."""

    moments: Moments
    votes: NDArray[np.int64]  # (queries, classes): how many members chose each class. No columns for numbers.


class Checkpoint:
    """Members are counted strictly in order, so a count says exactly which of them are in the moments."""

    def __init__(self, path: str | os.PathLike[str], question: Question) -> None:
        self._path, self._question = Path(path), question
        self._digest, self._behaviour = digest(question), behaviour(question.problem)
        self._saved, self._due = 0, 0.0

    def load(self) -> Tally | None:
        """What an earlier run saved, if anything."""
        if not self._path.exists():
            return None
        header, arrays = read_archive(self._path, _KIND, _VERSION)
        try:
            old = header["version"] == 1
            ours = header["digest"] == self._digest and same_behaviour(
                arrays["behaviour"],
                behaviour_in_version_1(self._question.problem) if old else self._behaviour,
            )
            if old:
                origin = arrays["mean"]
                sums = np.array([0 * origin, arrays["squares"], arrays["cubes"], arrays["fourths"]])
                tally = Tally(Moments(header["members"], origin, sums), np.zeros((len(origin), 0), np.int64))
            else:
                tally = Tally(Moments(header["members"], arrays["origin"], arrays["sums"]), arrays["votes"])
        except KeyError as error:
            raise ValueError(f"{self._path} is damaged: it lacks {error}.") from None
        if not ours:
            raise ValueError(
                f"{self._path} is the checkpoint of another problem, other queries or another seed; "
                "name a new file, or delete this one to start afresh."
            )
        self._saved = tally.moments.count
        return tally

    def save(self, tally: Tally, *, now: bool = False) -> None:
        """Replace the file, at once if `now`, and else if the last save is no longer recent."""
        moments, votes = tally
        if moments.count > self._saved and (now or time.monotonic() >= self._due):
            header = {"members": moments.count, "digest": self._digest}
            arrays = {"origin": moments.origin, "sums": moments.sums, "votes": votes}
            write_archive(self._path, _KIND, _VERSION, header, arrays | {"behaviour": self._behaviour})
            self._saved, self._due = moments.count, time.monotonic() + _SECONDS_BETWEEN_SAVES
