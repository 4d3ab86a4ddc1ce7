"""The slow parts of the paper's experiment, kept on disk as they finish: the ensemble and the grid runs."""

import math
import time
from functools import partial
from pathlib import Path

import numpy as np

import widelimit as wl
from widelimit.cli.output import timed
from widelimit.dynamics.checkpoint import Checkpoint
from widelimit.dynamics.identity import Question
from widelimit.runtime.archive import read_archive, write_archive
from widelimit.runtime.arrays import Floats
from widelimit.runtime.executors import worker_count
from widelimit.runtime.progress import progress_bar

_KIND, _VERSION = "grid runs", 1
_TIME_STEP = 600 * 6e-4  # The paper's α·Δs.
_INPUTS, _GRID_INPUTS = 200, 25
_MEMBERS_PER_CORE = 16  # Between two looks at the clock.


class Experiment:
    """The two take turns, so that a run that is cut short has the same share of each."""

    def __init__(
        self, members: int, proxies: int, proxy_width: int, mesh: float, seed: int, path: Path
    ) -> None:
        self.problem, self.x = wl.paper_problem(), np.linspace(-1, 1, _INPUTS)
        self.grid_queries = np.linspace(0, _INPUTS - 1, _GRID_INPUTS).round().astype(int)
        self._members, self._proxy_width, self._mesh, self._seed = members, proxy_width, mesh, seed
        self._path, self._grid_path = path, Path(f"{path}.grids")
        tally = Checkpoint(path, Question(self.problem.pinned(), self.x[:, None], seed, False)).load()
        self._trained = self.resumed = 0 if tally is None else tally.moments.count
        self.ensemble_seconds = 0.0
        # Each run is stored under its settings, so runs with other settings are kept and never mistaken.
        self._names = [f"mesh {mesh!r}, width {proxy_width}, seed {seed + run}" for run in range(proxies)]
        self._seconds: dict[str, float] = {}
        self._variances: dict[str, Floats] = {}
        if self._grid_path.exists():
            header, self._variances = read_archive(self._grid_path, _KIND, _VERSION)
            self._seconds = header["seconds"]

    def run(self, deadline: float) -> None:
        """Do what is missing, but start nothing after `deadline`, on the clock of `time.monotonic`."""
        for index, name in enumerate(self._names):
            if name not in self._variances:
                self._train(math.ceil(self._members * (index + 1) / len(self._names)), deadline)
                if time.monotonic() < deadline:
                    self._solve_grid(name, self._seed + index)
        self._train(self._members, deadline)

    def _ensemble_of(self, members: int) -> "wl.Ensemble":
        return wl.ensemble(self.problem, self.x, members=members, seed=self._seed, checkpoint=self._path)

    def _train(self, until: int, deadline: float) -> None:
        if self._trained >= until or time.monotonic() >= deadline:
            return
        with progress_bar("Training", self._members, show=True, done=self._trained) as advance:
            while self._trained < until and time.monotonic() < deadline:
                members = min(max(until, 2), self._trained + _MEMBERS_PER_CORE * worker_count())
                self.ensemble_seconds += timed(partial(self._ensemble_of, members))[1]
                advance(members - self._trained)
                self._trained = members

    def _solve_grid(self, name: str, seed: int) -> None:
        law, self._seconds[name] = timed(
            lambda: wl.solve_grid(
                self.problem,
                self.x[self.grid_queries],
                seed=seed,
                mesh=self._mesh,
                time_step=_TIME_STEP,
                proxy_width=self._proxy_width,
                progress=True,
            )
        )
        self._variances[name] = law.variance
        write_archive(self._grid_path, _KIND, _VERSION, {"seconds": self._seconds}, self._variances)

    def ensemble(self) -> "wl.Ensemble | None":
        """The networks trained so far, if they are enough for a variance."""
        return self._ensemble_of(self._trained) if self._trained > 1 else None

    def grids(self) -> list[Floats]:
        """The variances of the finished grid runs."""
        return [self._variances[name] for name in self._names if name in self._variances]

    def grid_seconds(self) -> float:
        """The CPU time of those runs."""
        return sum(self._seconds.get(name, 0.0) for name in self._names)
