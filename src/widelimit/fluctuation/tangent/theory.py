"""Trained networks linearised on their data: factorised once, and then read at any ridge."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.tangent.jitter import driven_jitter, thermal_jitter
from widelimit.fluctuation.tangent.layers import LinearisedLayers
from widelimit.fluctuation.tangent.linearised import KERNEL_NETWORKS, SOURCE_NETWORKS, Linearised, Tangents
from widelimit.fluctuation.tangent.modes import Modes
from widelimit.fluctuation.tangent.neurons import LinearisedNeurons
from widelimit.fluctuation.tangent.runs import Run
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory

SITES_PER_LANDMARK = 4


def landmark_count(problem: Problem, sites: float, rank: int) -> int:
    """Up to twice the rank, all the sites cost little more than some, unless the ridge must be fitted."""
    return int(sites) if sites <= (1 + problem.mean_field) * rank else rank


@dataclass(frozen=True, eq=False)
class Theory:
    """The smoother G = K (K + ridge)⁻¹ says how training cancels a disturbance of the outputs at the sites.

    What is left of a source's contribution c at a query q is c(q) − Σ G(q, site) c(site).

    Attributes:
        problem: What gave the networks. If it is `mean_field`, the ridge is 1.
        linearised: The networks.
        sites: Stand for the data; the first are the landmarks.
        tangents: The networks at the sites.
        slow_modes: Of the kernel of slow responses.
        fast_modes: Of the plain kernel.
    """

    problem: Problem
    linearised: Linearised
    sites: Sites
    tangents: Tangents
    slow_modes: Modes
    fast_modes: Modes

    @classmethod
    def of(cls, problem: Problem, runs: Sequence[Run], rank: int) -> Self:
        networks, used = [run[0] for run in runs[:SOURCE_NETWORKS]], SITES_PER_LANDMARK * rank
        # Only the neurons' curvature reads more rows than the smoother's sites are chosen from.
        every = Sites.of(problem, networks[:KERNEL_NETWORKS], *(() if problem.mean_field else (4 * used,)))
        sites = every.thinned(used)
        landmarks = sites.take(slice(landmark_count(problem, len(sites.rows), rank)))
        require_memory(40 * len(sites.rows) * len(landmarks.rows), "The tangent form", "lower rank")
        linearised: Linearised
        if problem.outputs == 1 and (wide := [each for each in networks if isinstance(each, TrainedNetwork)]):
            linearised = LinearisedNeurons.of(problem, wide, every, landmarks)
        else:
            linearised = LinearisedLayers.of(networks, landmarks)
        tangents = linearised.at(sites.x, sites.directions[:, None])
        slow, fast = (Modes.of(each, sites.weights) for each in (tangents.columns, tangents.plain))
        return cls(problem, linearised, sites, tangents, slow, fast)

    @property
    def unit(self) -> float:
        """The mean of the weighted kernel's diagonal."""
        return float(self.slow_modes.rates.sum()) / len(self.sites.rows) + 1e-30

    @property
    def residual_rate(self) -> float:
        """The rate at which further training would shrink the residuals."""
        pulls = self.sites.weights * self.sites.residuals
        return float(np.sum((pulls @ self.slow_modes.values) ** 2) / (pulls @ self.sites.residuals + 1e-200))

    @cached_property
    def _projections(self) -> Floats:
        """Σ over the sites of weight·ψ·contribution; (modes, sources)."""
        return self.slow_modes.values.T * self.sites.weights.astype(np.float32) @ self.tangents.contributions

    def cancelled(self, ridge: float) -> Floats:
        """Maps the kernel's columns to what training cancels of each source; (landmarks, sources)."""
        return self.slow_modes.basis * self.slow_modes.damping(ridge) ** 2 @ self._projections

    def fullness(self, ridge: float) -> float:
        """The share of the modes that the fit uses up. Near 1, the rank is too low; at full rank it is 0."""
        rates = self.slow_modes.rates
        return float(np.mean(rates / (rates + ridge))) * (len(self.sites.rows) > len(rates))

    def jitter(self, ridge: float) -> Floats:
        """Maps the plain kernel's columns to a factor of the jitter's covariance."""
        if self.problem.mean_field:
            return self.fast_modes.basis @ driven_jitter(self.fast_modes, self.sites, self.problem)
        return self.fast_modes.basis * thermal_jitter(self.fast_modes, ridge)
