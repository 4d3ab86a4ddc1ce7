"""A regressor's fitted error bars: from the networks' answers at some rows to the laws of their labels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from widelimit.estimators.uncertainty.additive import Additive
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.distribution import LEAST_NOISE_SHARE, SCORES, Distribution
from widelimit.estimators.uncertainty.novelty import Dependence
from widelimit.estimators.uncertainty.rows import Indices
from widelimit.estimators.uncertainty.shape import Shape
from widelimit.estimators.uncertainty.support import Support
from widelimit.runtime.arrays import Floats

LEADING_FEATURES = 2
_TINY = 1e-14


def features(bounds: Bounds, means: Floats, member: Floats, inputs: Floats) -> Floats:
    """What the errors may depend on: the mean, logarithmic near a bound; one network's variance; inputs."""
    spread_out = bounds.unsquash(means[:, None] - bounds.typical, np.array([bounds.typical]))
    return np.column_stack([spread_out, np.log(member + _TINY), inputs])


def own_factor(error: Floats, counted: Floats, own: Floats) -> Floats:
    """The factor on a held-out `error` variance that swaps the part `counted` for the networks' `own`."""
    return np.maximum(1 - counted / error, LEAST_NOISE_SHARE) + own / error


@dataclass(frozen=True, eq=False)
class Atom:
    """The chance of exactly the lower (`side` 0) or upper bound.

    Its logit is linear in `terms`, so that it vanishes far from the bound, plus twice `correction`.
    """

    side: int
    slopes: Floats
    correction: Additive

    @staticmethod
    def terms(means: Floats, described: Floats) -> Floats:
        return np.column_stack([np.ones(len(means)), means, described[:, 0]])

    def logits(self, means: Floats, described: Floats) -> Floats:
        return self.terms(means, described) @ self.slopes + 2 * self.correction(described)


@dataclass(frozen=True, eq=False)
class Widening:
    """The variance that being a new subject, or a time h ahead, adds: level·growth(h)·size.

    Attributes:
        start: growth(h) is start + h + h², for h as a share of the training rows' span; ∞ for no growth.
        power: size is a familiar row's variance to this power.
    """

    level: float
    start: float
    power: float

    def __call__(self, horizons: Floats, familiar: Floats) -> Floats:
        growth = self.start + horizons * (1 + horizons) if np.isfinite(self.start) else 1.0
        return self.level * np.where(horizons > 0, growth, 0) * familiar**self.power


@dataclass(frozen=True, eq=False)
class FamiliarErrors:
    """The law of the error at a row like the training rows.

    Attributes:
        inputs: The inputs that it depends on.
        log_scale: The logarithm of the squared scale of a held-out error.
        variance: That error's variance over its squared scale.
        shape: The law of an error over its scale; None if every label is at a bound.
        atoms: The masses at the bounds.
    """

    inputs: Indices
    log_scale: Additive
    variance: float
    shape: Shape | None
    atoms: tuple[Atom, ...]

    def masses(self, logits: list[Floats], rows: int) -> Floats:
        """The chances of each bound, (rows, 2)."""
        masses = np.zeros((rows, 2))
        for atom, logit in zip(self.atoms, logits, strict=True):
            masses[:, atom.side] = (1 + np.tanh(np.clip(logit, -30, 12) / 2)) / 2
        if self.shape is None:
            return np.full((rows, 2), 0.5)
        return masses / np.maximum(masses.sum(axis=1, keepdims=True) * (1 + 1e-5), 1)

    def errors(self, means: Floats, logs: Floats, counted: Floats, own: Floats) -> Floats:
        """Quantiles at `SCORES`, given `log_scale`; see `own_factor` for the rest."""
        if self.shape is None:
            return np.zeros((len(means), len(SCORES)))
        squares, errors = np.exp(logs), self.shape(means, logs)
        errors *= np.sqrt(squares * own_factor(self.variance * squares, counted, own))[:, None]
        return errors

    def law(self, bounds: Bounds, x: Floats, means: Floats, moments: Any, left_out: float) -> Distribution:
        """With nothing added for being unfamiliar."""
        described, own = features(bounds, means, moments.member, x[:, self.inputs]), moments.variances.T
        masses = self.masses([atom.logits(means, described) for atom in self.atoms], len(x))
        errors = self.errors(
            means, self.log_scale(described), moments.member + left_out * own[:, 2], own.sum(axis=1)
        )
        return Distribution(
            bounds,
            means,
            masses,
            errors,
            own.astype(np.float64),
            np.zeros((len(x), 4)),
            np.zeros(len(x), bool),
        )


@dataclass(frozen=True, eq=False)
class ErrorBars:
    """Takes standardised inputs `x`, the networks' answers there, and the user's columns `values`.

    Attributes:
        left_out: How many rows a fold left out for each that it trained on. Its errors held that much more
            variance from the data than the final networks' do.
        subject: What a new subject adds, if known ones can be told from it.
        later: What a later time adds, if the rows drift.
    """

    bounds: Bounds
    familiar: FamiliarErrors
    left_out: float
    support: Support
    dependence: Dependence
    subject: Widening | None
    later: Widening | None

    @property
    def findings(self) -> list[str]:
        """What the fit found about the rows' dependence, in sentences."""
        return list(self.dependence.findings.values())

    def shareable(self) -> Self:
        """With nothing that is about fewer than several rows."""
        return replace(self, dependence=self.dependence.shareable())

    def mean(self, x: Floats, prediction: Floats, values: Floats | None = None) -> Floats:
        """The mean of `distribution`, at less cost."""
        prediction = prediction.astype(np.float64)
        if np.isfinite(self.bounds.scaled).any():
            prediction = self.bounds.confine(prediction, np.sqrt(self.support(x, prediction)[0]))
        return self.bounds.restore(prediction)

    def distribution(self, x: Floats, moments: Any, values: Floats) -> Distribution:
        """`moments` has the networks' `prediction`, their `variances`, and one `member`'s total variance."""
        prediction = moments.prediction.astype(np.float64)
        distance, outside = self.support(x, prediction)
        law = self.familiar.law(
            self.bounds, x, self.bounds.confine(prediction, np.sqrt(distance)), moments, self.left_out
        )
        added = np.zeros((len(x), 4))
        added[:, 0] = distance
        if self.subject:
            added[:, 1] = self.subject(self.dependence.new_subject(values), law.familiar_variance)
        if self.later:
            added[:, 2] = self.later(self.dependence.horizon(values), law.familiar_variance)
        return replace(law, added=added, outside=outside)

    def covariance(self, x: Floats, moments: Any, values: Floats, networks: Floats) -> Floats:
        """Between new labels, in the target's units, given that of the `networks`. Noise is not shared."""
        law = self.distribution(x, moments, values)
        parts, allowances = law.parts, law.added[:, :3]
        own = parts["data_variance"] + parts["init_variance"] + parts["sgd_variance"]
        gains = np.sqrt(own / np.maximum(networks.diagonal(), 1e-300))
        total = networks * gains * gains[:, None]
        allowances[:, 1] = np.maximum(allowances[:, 1] - allowances[:, 0], 0)
        shares = allowances / np.maximum(allowances.sum(axis=1, keepdims=True), 1e-300)
        far, subject, later = np.sqrt(shares.T * parts["distance_variance"])
        total += self.support.correlation(x) * np.outer(far, far)
        total += (
            self.dependence.subject_correlation(values) * np.outer(subject, subject) if self.subject else 0
        )
        total += self.dependence.time_correlation(values) * np.outer(later, later) if self.later else 0
        np.fill_diagonal(total, law.std**2)
        return total
