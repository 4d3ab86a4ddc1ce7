"""A fit at some queries, as a law."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from widelimit.estimate.fit import Fit
from widelimit.estimate.samples import deviations
from widelimit.estimate.signs import Rows
from widelimit.law.details import Details, Evidence
from widelimit.runtime.arrays import Floats, Indices, chunks, ratio

_ENTRIES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class Estimate(Details):
    """The covariance is that of the fitted modes and that of the runs, in the proportions of the blend.

    Attributes:
        fit: The regression.
        rows: The runs at the queries.
        evidence: The same runs, for the answers that count them.
        mean: Shaped as a law's arrays are, like the next three.
        variance: The blend's.
        error: Its relative error.
        trust: The weight of the regression in it.
    """

    fit: Fit
    rows: Rows
    mean: Floats
    variance: Floats
    error: Floats
    trust: Floats
    evidence: Evidence | None = None

    @staticmethod
    def arrays(fit: Fit, rows: Rows) -> list[Floats]:
        """The mean, variance, error and trust, worked out a few rows at a time."""
        runs, iterates, count, outputs = rows.values.shape
        found = [
            np.empty((count, outputs), np.float32 if rows.values.dtype == np.float32 else float)
            for _ in range(3)
        ]
        found.append(np.empty((count, outputs), np.float32))
        for part in chunks(count, max(4 * _ENTRIES_AT_ONCE // (outputs * max(runs * iterates, 4)), 1)):
            some = rows.take(part)
            for whole, each in zip(found, (some.mean, *fit.at(some)), strict=True):
                whole[part] = each.reshape(-1, outputs)
        return [each if outputs > 1 else each[:, 0] for each in found]

    @cached_property
    def _coordinates(self) -> Floats:
        return self.fit.signs.coordinates(self.mean.reshape(len(self.mean), -1))

    def _factors(self) -> tuple[Floats, Floats]:
        """The regression's standard deviations, and a factor (samples, entries) of the runs' covariance."""
        seen = deviations(self.rows.values.astype(np.float64)).reshape(-1, self.mean.size) * np.sqrt(
            1 - self.trust.ravel()
        )
        return np.sqrt(np.maximum(self.variance.ravel() - np.square(seen).sum(axis=0), 0)), seen

    def covariance(self) -> Floats:
        std, seen = self._factors()
        fitted = self.fit.modes.correlation(self._coordinates) * std * std[:, None]
        return (fitted + seen.T @ seen).reshape(self.mean.shape * 2)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        std, seen = self._factors()
        fitted = self.fit.modes.draws(self._coordinates, count, rng).reshape(count, -1) * std
        return fitted + rng.standard_normal((count, len(seen))) @ seen

    def correlations(self, order: Indices) -> Floats:
        """Rival classes move against each other more than others do, so these are pooled by rank."""
        mean, variance, trust = (
            np.take_along_axis(each, order, 1) for each in (self.mean, self.variance, self.trust)
        )
        values = np.take_along_axis(self.rows.values, order[None, None], 3).astype(np.float64)
        standard = ratio(deviations(values), np.sqrt(variance)).reshape(-1, *order.shape)
        own = standard.transpose(1, 2, 0) @ standard.transpose(1, 0, 2)
        # Only rows near a boundary can flip.
        near = 1 / (1 + ratio(np.square(mean[:, 0] - mean[:, 1]), 8 * variance[:, 0], 1e6))
        pooled = _unit_diagonal(np.tensordot(near, own, 1) + 1e-3 * np.eye(order.shape[1]))
        share = trust.mean(axis=1)[:, None, None]
        return _unit_diagonal(share * pooled + (1 - share) * own)

    def init_variance(self) -> Floats:
        raise _needs_the_table("The split into init_variance and sgd_variance")

    def data_variance(self) -> Floats:
        raise _needs_the_table("data_variance")

    def data_error(self) -> Floats:
        raise _needs_the_table("data_error")

    def influence(self) -> Floats:
        raise _needs_the_table("influence")


def _unit_diagonal(covariance: Floats) -> Floats:
    lengths = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    return ratio(covariance, lengths[..., :, None] * lengths[..., None, :])


def _needs_the_table(wanted: str) -> ValueError:
    return ValueError(
        f"{wanted} needs the networks' derivatives on their training rows: "
        "use linearise(models, Table(X, y)).law(queries)."
    )
