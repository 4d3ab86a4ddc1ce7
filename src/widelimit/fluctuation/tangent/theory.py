"""Trained networks linearised on their data: factorised once, and then read at any ridge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from widelimit.dynamics.network import TrainedNetwork
from widelimit.fluctuation.tangent.cloud import CLOUD_NETWORKS, KERNEL_NETWORKS, Cloud, Dynamics, Tangents
from widelimit.fluctuation.tangent.features import Modes, NystromFeatures, Smoother
from widelimit.fluctuation.tangent.jitter import driven_jitter, thermal_jitter
from widelimit.fluctuation.tangent.layers import LayerCloud
from widelimit.fluctuation.tangent.neurons import NeuronCloud
from widelimit.fluctuation.tangent.runs import Run
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.interop.networks import AnyNetwork
from widelimit.problem.data import Population
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory

SITES_PER_LANDMARK = 4


def landmark_count(sites: float, rank: int, *, known_dynamics: bool) -> int:
    """Up to twice the rank, all the sites cost little more than some, unless the ridge must be fitted."""
    return int(sites) if sites <= (1 + known_dynamics) * rank else rank


def _settled(run: Run) -> AnyNetwork:
    """A neuron's curvature is small beside what jitter adds to it, so its iterates are averaged."""
    first, iterates = run[0], [each.weights for each in run if isinstance(each, TrainedNetwork)]
    if not isinstance(first, TrainedNetwork) or first.neuron.outputs > 1:
        return first
    return TrainedNetwork(np.mean(iterates, axis=0), first.neuron, first.inputs)


@dataclass(frozen=True, eq=False)
class Theory:
    """The smoother G = K (K + ridge)⁻¹ says how training cancels a disturbance of the outputs at the sites.

    What is left of a source's contribution c at a query q is c(q) − Σ G(q, site) c(site).

    Attributes:
        problem: What gave the networks.
        dynamics: Their training, where the theory can follow it. The ridge is then 1.
        cloud: Their neurons.
        sites: Stand for the data; the first are the landmarks.
        tangents: The cloud at the sites.
        features: Of the kernel of slow responses.
        fast_modes: Of the plain kernel.
    """

    problem: Problem
    dynamics: Dynamics | None
    cloud: Cloud
    sites: Sites
    tangents: Tangents
    features: NystromFeatures
    fast_modes: Modes

    @classmethod
    def of(cls, problem: Problem, runs: Sequence[Run], rank: int, dynamics: Dynamics | None) -> Self:
        networks, used = [_settled(run) for run in runs[:CLOUD_NETWORKS]], SITES_PER_LANDMARK * rank
        # Only the neurons' curvature reads more rows than the smoother's sites are chosen from.
        every = Sites.of(problem, networks[:KERNEL_NETWORKS], *(() if dynamics else (4 * used,)))
        sites = every.thinned(used)
        landmarks = sites.take(slice(landmark_count(len(sites.rows), rank, known_dynamics=bool(dynamics))))
        require_memory(40 * len(sites.rows) * len(landmarks.rows), "The tangent form", "lower rank")
        cloud: Cloud
        if isinstance(networks[0], TrainedNetwork) and problem.outputs == 1:
            neurons: Any = networks
            cloud = NeuronCloud.of(neurons, every, landmarks, dynamics)
        else:
            cloud = LayerCloud.of(networks, landmarks)
        tangents = cloud.at(sites.x, sites.directions[:, None])
        slow, fast = (NystromFeatures.of(each, sites.weights) for each in (tangents.columns, tangents.plain))
        return cls(problem, dynamics, cloud, sites, tangents, slow, fast.modes())

    @property
    def unit(self) -> float:
        """The mean of the weighted kernel's diagonal."""
        return float(np.trace(self.features.moments)) / len(self.sites.rows) + 1e-30

    @property
    def residual_rate(self) -> float:
        """The rate at which further training would shrink the residuals."""
        pulls = self.sites.weights * self.sites.residuals
        return float(np.sum((self.features.values @ pulls) ** 2) / (pulls @ self.sites.residuals + 1e-200))

    @cached_property
    def projections(self) -> Floats:
        """Σ over the sites of weight·φ·contribution; (features, sources)."""
        return (self.features.values * self.sites.weights.astype(np.float32)) @ self.tangents.contributions

    @cached_property
    def smoother(self) -> Callable[[float], Smoother]:
        """At any ridge."""
        return lru_cache(maxsize=1)(self.features.smoother)

    def fullness(self, ridge: float) -> float:
        """Near 1, the rank is too low. It is 0 if all sites are landmarks."""
        return self.smoother(ridge).fullness * (len(self.sites.rows) > len(self.features.moments))

    @cached_property
    def _driven(self) -> Floats:
        assert self.dynamics is not None
        noise = self.problem.data.noise if isinstance(self.problem.data, Population) else 0.0
        return driven_jitter(self.fast_modes, self.sites, self.dynamics, noise, self.problem.network.width)

    def jitter(self, ridge: float) -> Floats:
        """A factor of the covariance of the fast modes."""
        return thermal_jitter(self.fast_modes, ridge) if self.dynamics is None else self._driven
