"""The theory at fixed scales: how a prediction answers each source of randomness, and each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from widelimit.fluctuation.tangent.linearised import KERNEL_NETWORKS, Linearised
from widelimit.fluctuation.tangent.modes import Modes, gram_factor
from widelimit.fluctuation.tangent.sites import Sites, split_rows
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.interop.networks import AnyNetwork
from widelimit.problem.data import Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks

# Nearer to 1, a leverage magnifies rounding; or, in a single row's influence, the jitter of its residual.
_MOST_LEVERAGE, _MOST_INFLUENCE_LEVERAGE = 0.999, 0.9
_FLOAT32_RANGE = 1e25  # With a margin. A network that decay has killed lies outside it.
_MOST_INFLUENCE_SITES, _SITES_AT_ONCE = 2**14, 1024


def output_directions(problem: Problem, rows: int) -> Floats:
    """The sites at which queries are read, (rows, outputs, outputs): each output, or each centred logit."""
    each = np.eye(problem.outputs)
    each = problem.criterion.centred(each, axis=1) if problem.outputs > 1 else each
    return np.broadcast_to(each, (rows, *each.shape))


def squares(factor: Floats) -> Floats:
    """The variances that a factor of a covariance gives."""
    sums = np.einsum("qk,qk->q", factor, factor).astype(np.float64)
    in_range = 1 / _FLOAT32_RANGE < sums.max(initial=0) < _FLOAT32_RANGE
    return sums if in_range else np.einsum("qk,qk->q", factor, factor, dtype=np.float64)


def independent_sites(factor: Floats) -> float:
    """How many independent sites these count as, if `factor` is one of their covariance."""
    lengths = np.sqrt(squares(factor))
    unit = (factor[lengths > 0] / lengths[lengths > 0, None]).astype(np.float32)
    return 1 / float(np.mean((unit @ unit.T) ** 2)) if len(unit) else 1.0


class Factors(NamedTuple):
    """Each is an F, (sites, sources), whose F·Fᵀ is one part of the covariance between the sites."""

    slow: Floats
    fast: Floats
    data: Floats


class Scales(NamedTuple):
    """The theory's free numbers.

    Attributes:
        ridge: That of the smoother.
        data_ridge: That for the rows' effects.
        sources: The factor on each source of the slow part.
        fast: The factor on the jitter's variance.
    """

    ridge: float
    data_ridge: float
    sources: Floats
    fast: float


def _left_out(
    theory: Theory, smoothed: Floats, leverages: Floats, network: AnyNetwork, ridge: float
) -> Floats:
    """The residual of each site if a bootstrap sample had left its row out and the network were retrained."""
    sites, residuals = theory.sites, theory.sites.residuals
    if not theory.problem.classifies:
        # A network that interpolates has no residual left, but the smoother's own misfit of it still tells.
        # The fuller the rank, the more of that misfit a higher rank would have removed.
        f = np.einsum("no,no->n", network.predict(sites.x).reshape(len(residuals), -1), sites.directions)
        misfit = f - (smoothed @ (f * sites.weights).astype(np.float32)) @ smoothed
        misfit *= np.sqrt(1 - theory.fullness(ridge))
        residuals = np.where(np.abs(misfit) > np.abs(residuals), misfit, residuals)
    # An interpolating fit depends only on whether a row is drawn, which has 1/(e − 1) of a count's variance.
    leverages = np.minimum(leverages, _MOST_LEVERAGE)
    return residuals * np.sqrt(1 - (1 - 1 / (np.e - 1)) * leverages**3) / (1 - leverages)


def _resampling(sites: Sites, smoothed: Floats, residuals: Floats) -> Floats:
    """The covariance of the smoother's coefficients over samples of the rows."""
    pulls = smoothed * (sites.curvatures * residuals).astype(np.float32)
    pulls -= (pulls @ (sites.shares / sites.shares.sum()).astype(np.float32))[:, None]
    pulls *= np.sqrt(sites.shares / sites.size).astype(np.float32)
    return pulls @ pulls.T


@dataclass(frozen=True, eq=False)
class Response:
    """What turns the networks' tangents at a query into the effects of the sources and the rows on it.

    Attributes:
        linearised: The networks.
        cancelled: Maps the kernel's columns to what training cancels of each source; (landmarks, sources).
        scales: The factor on each source.
        jitter: Maps the plain columns to a factor of the fast part.
        resampling: Maps the columns to a factor of the data's part.
        ridge: That of the smoother for the rows' effects.
        leverage: The mean share of a row's fit that comes from its own target.
    """

    linearised: Linearised
    cancelled: Floats
    scales: Floats
    jitter: Floats
    resampling: Floats
    ridge: float
    leverage: float

    @classmethod
    def of(cls, theory: Theory, network: AnyNetwork, scales: Scales) -> Self:
        """The `theory` at these `scales`."""
        sites, modes, ridge = theory.sites, theory.slow_modes, scales.data_ridge
        smoothed = (modes.values * modes.damping(ridge)).T
        leverages = squares(smoothed.T) * sites.curvatures * np.minimum(sites.copies, 1) / sites.size
        covariance = _resampling(sites, smoothed, _left_out(theory, smoothed, leverages, network, ridge))
        return cls(
            theory.linearised,
            theory.cancelled(scales.ridge),
            np.minimum(scales.sources, _FLOAT32_RANGE).astype(np.float32),
            theory.jitter(scales.ridge) * np.float32(min(scales.fast**0.5, _FLOAT32_RANGE)),
            modes.basis * modes.damping(ridge) @ gram_factor(covariance),
            ridge,
            float(np.average(leverages, weights=sites.weights)),
        )

    @property
    def bootstrap_growth(self) -> float:
        """The share by which the slow part grows on a bootstrap sample, with its fewer distinct rows.

        It vanishes when rows are plentiful, and when the fit interpolates them anyway.
        """
        return max(2 * self.leverage * (1 - self.leverage), 0)

    def at(self, x: Floats, directions: Floats) -> Factors:
        """At rows `x`, each with its `directions`."""
        columns, plain, net = self.linearised.at(x, directions)
        net -= columns @ self.cancelled
        net *= self.scales
        return Factors(net, plain @ self.jitter, columns @ self.resampling)

    def _columns(self, x: Floats, directions: Floats) -> Floats:
        parts = chunks(len(x), max(_SITES_AT_ONCE // directions.shape[1], 1))
        return np.vstack([self.linearised.at(x[part], directions[part]).columns for part in parts])

    def influence(self, problem: Problem, networks: Sequence[AnyNetwork], x: Floats) -> Floats:
        """What one copy of each row of the table adds to the outputs at `x`: (queries × outputs, rows)."""
        table, networks = problem.data, networks[:KERNEL_NETWORKS]
        assert isinstance(table, Table)
        # The smoother is made afresh, since the form may have seen only a few of the rows.
        sites = Sites.of(problem, networks).thinned(_MOST_INFLUENCE_SITES)
        columns = self._columns(sites.x, sites.directions[:, None])
        modes = Modes.of(columns, sites.weights, self.linearised.gram())
        basis = modes.basis * modes.damping(self.ridge)

        rows = np.arange(len(table.y))
        directions, curvatures, residuals = split_rows(problem, networks, table, rows, slice(1))
        effects = self._columns(table.X, directions) @ basis
        pulls = curvatures[:, 0] / table.count
        leverages = np.minimum(
            squares(effects) * pulls * np.minimum(table.weights, 1), _MOST_INFLUENCE_LEVERAGE
        )
        effects *= (pulls * residuals[:, 0] / (1 - leverages)).astype(np.float32)[:, None]
        effects -= (table.weights / table.count).astype(np.float32) @ effects
        return self._columns(x, output_directions(problem, len(x))) @ basis @ effects.T
