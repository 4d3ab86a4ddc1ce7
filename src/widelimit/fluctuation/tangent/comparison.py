"""The theory and real runs side by side, at some of the sites and at probes that stand for new rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.tangent.probes import probe_rows
from widelimit.fluctuation.tangent.response import output_directions, squares
from widelimit.fluctuation.tangent.runs import Run, predict_run
from widelimit.fluctuation.tangent.sites import thin
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.runtime.arrays import Floats

_HELD_SITES, _MOST_LEADING_MODES = 384, 20
_PROBES, PROBES_FOR_FEW = 192, 512  # Where a few networks alone set the level, more probes lower its noise.
COMPARED_SITES = _HELD_SITES + _PROBES


class ModeVariances(NamedTuple):
    """Along the last axis: those of the leading modes, and of what they leave at the sites and probes."""

    leading: Floats
    rest: Floats


class Comparison:
    """Arrays here run over the held sites and then the probes.

    Attributes:
        theory: What is compared.
        probes: Where the probes lie in those arrays.
    """

    def __init__(self, theory: Theory, runs: Sequence[Run], given: Floats | None = None) -> None:
        self.theory, problem, sites = theory, theory.problem, theory.sites
        probes = probe_rows(
            problem.data, PROBES_FOR_FEW if theory.dynamics is None and len(runs) <= 5 else _PROBES, given
        )
        turns = np.arange(len(probes))
        directions = output_directions(problem, len(probes))[turns, turns % problem.outputs]
        columns, plain, contributions = theory.cloud.at(probes, directions[:, None])

        held, chances = thin(sites.shares * sites.importance, _HELD_SITES)
        self.probes = slice(len(held), None)
        self._x = np.vstack([sites.take(held).x, probes])
        self._directions = np.vstack([sites.directions[held], directions])
        self._features = np.vstack([theory.features.values.T[held], theory.features.at(columns).T]).T
        self._modes = np.vstack([theory.fast_modes.values[held], plain @ theory.fast_modes.basis])
        self._contributions = np.vstack([theory.tangents.contributions[held], contributions])

        # A mode leads if it outweighs a single site, so that many sites pin it down together.
        rates, roots = theory.fast_modes.rates, np.sqrt(sites.weights[held] / chances)
        count = np.clip(np.sum(rates > rates.sum() / len(sites.rows)), 1, _MOST_LEADING_MODES)
        self._leading = self._modes[:, :count]
        self._regression = (np.linalg.pinv(self._leading[: len(held)] * roots[:, None]) * roots).astype(
            np.float32
        )
        self._values: list[Floats] = []
        for run in runs:
            self.add(run)

    def add(self, run: Run) -> None:
        """Read one more run."""
        outputs = predict_run(self.theory.problem, run, self._x)
        self._values.append(np.einsum("sno,no->sn", outputs, self._directions))

    @property
    def values(self) -> Floats:
        """What the runs gave, (runs, iterates, sites + probes)."""
        return np.array(self._values)

    def slow(self, ridge: float) -> Floats:
        """What training leaves of each source, as a factor of the slow part's covariance."""
        damped = self.theory.smoother(ridge).damped
        return self._contributions - damped(self._features).T @ damped(self.theory.projections)

    def fast(self, ridge: float) -> Floats:
        """A factor of the jitter's covariance."""
        return self._modes @ self.theory.jitter(ridge)

    def split(self, factor: Floats) -> tuple[Floats, Floats]:
        """The leading modes' coefficients in a `factor`, and what they leave of it."""
        leading = self._regression @ factor[: self.probes.start]
        return leading, factor - self._leading @ leading

    def expected(self, ridge: float) -> ModeVariances:
        """From the neurons, the displacements and the jitter, one row each, before any scale."""
        sources = np.hsplit(self.slow(ridge), [np.count_nonzero(self.theory.cloud.is_neuron)])
        parts = zip(*map(self.split, (*sources, self.fast(ridge))), strict=True)
        return ModeVariances(*(np.array(list(map(squares, part))) for part in parts))
