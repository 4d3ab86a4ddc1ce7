"""The law of a new label. Its mean, variance, quantiles and density all come from one quantile function.

That function has a mass at either bound, and between them is piecewise linear in the normal score.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.normal import normal_cdf, normal_score
from widelimit.runtime.arrays import Floats, Mask

PARTS = tuple(f"{cause}_variance" for cause in ("noise", "data", "init", "sgd", "distance", "unknown_input"))
LEAST_NOISE_SHARE = 0.2
_STEP = 0.125
SCORES = _STEP * np.arange(-31, 32)
# Each knot's share in the mean, and in the mean square with itself and with the next knot.
_FINE = np.linspace(-6, 6, 1537)
_HATS = np.maximum(1 - np.abs(np.clip(_FINE, SCORES[0], SCORES[-1])[:, None] - SCORES) / _STEP, 0)
_MASSES = np.exp(-(_FINE**2) / 2) / np.exp(-(_FINE**2) / 2).sum()
MEAN_WEIGHTS = _MASSES @ _HATS
_SQUARE_WEIGHTS, _NEIGHBOUR_WEIGHTS = _MASSES @ _HATS**2, 2 * _MASSES @ (_HATS[:, 1:] * _HATS[:, :-1])
_QUARTILES = np.searchsorted(SCORES, [-0.625, 0.625])
_TINY = 1e-300


def mean_square(grid: Floats) -> Floats:
    """Of the laws whose quantiles at `SCORES` lie along the last axis."""
    return (grid * grid) @ _SQUARE_WEIGHTS + (grid[..., 1:] * grid[..., :-1]) @ _NEIGHBOUR_WEIGHTS


# What unfamiliar rows add has the tails of Student's law with 8 degrees of freedom, and unit variance.
ALLOWANCE = SCORES * (1 + (1 + SCORES**2) / 32)
ALLOWANCE /= np.sqrt(mean_square(ALLOWANCE))


def _with_balanced_tails(errors: Floats, bounded: Mask) -> Floats:
    """Where a few far values carry the errors' mean, scale them until it is zero.

    So few rows tell their size only roughly. Moving the whole law instead would take the intervals off the
    bulk of the labels.
    """
    low, high = errors[:, _QUARTILES].T
    spread = high - low + _TINY
    for sign, fence, closed in zip((-1, 1), (low - 3 * spread, high + 3 * spread), bounded, strict=True):
        rows = np.flatnonzero(sign * (errors[:, -(sign > 0)] - fence) > 4 * spread)
        excess = np.maximum(sign * (errors[rows] - fence[rows, None]), 0)
        pull = excess @ MEAN_WEIGHTS
        share = np.clip(2 * pull / spread[rows] - 0.5, 0, 1)  # None on tails as light as a lognormal's.
        if share.any():
            growth = np.clip(-sign * share * (errors[rows] @ MEAN_WEIGHTS) / pull, -1, 0 if closed else 2)
            errors = errors.copy()
            errors[rows] += sign * growth[:, None] * excess
    return errors


def means_over(count: int, law: object, *names: str) -> dict[str, Any]:
    """These fields of a `law`, averaged over each `count` consecutive rows."""
    arrays = {name: getattr(law, name) for name in names}
    return {name: each.reshape(-1, count, *each.shape[1:]).mean(axis=1) for name, each in arrays.items()}


@dataclass(frozen=True, eq=False)
class Distribution:
    """The laws of new labels at some rows. Fields are in standardised units, and answers in the target's.

    Attributes:
        centre: The mean.
        atoms: The chances of exactly the lower and the upper bound, (rows, 2), before `Bounds.split`.
        errors: Quantiles at `SCORES` of a familiar row's error between the bounds, before `Bounds.squash`.
        own: The networks' init, sgd and data variances, (rows, 3).
        added: Variances for distance, a new subject, a later date and unknown inputs, (rows, 4).
        outside: Whether each row lies outside the training data.
    """

    bounds: Bounds
    centre: Floats
    atoms: Floats
    errors: Floats
    own: Floats
    added: Floats
    outside: Mask

    def pooled(self, count: int) -> Self:
        """One law for each `count` consecutive rows, which try stand-ins for one row's unknown inputs."""
        means = means_over(count, self, "centre", "atoms", "errors", "own", "added")
        means["added"][:, 3] += self.centre.reshape(-1, count).var(axis=1)
        return replace(self, outside=np.ones(len(means["centre"]), bool), **means)

    @cached_property
    def familiar_variance(self) -> Floats:
        """That of `errors`."""
        return mean_square(self.errors)

    @cached_property
    def _allowances(self) -> tuple[Floats, Floats]:
        """For being unfamiliar, and for unknown inputs. A new subject's already holds its unknown name."""
        distance, subject, later, unknown = self.added.T
        return np.maximum(distance, subject - unknown) + later, unknown

    @cached_property
    def _law(self) -> tuple[Floats, Floats, Floats]:
        """The masses at the bounds, the mean between them, and quantiles of the distance from that mean."""
        atoms, middle = self.bounds.split(self.centre, self.atoms)
        errors, added = self.errors, sum(self._allowances, np.zeros(len(middle)))
        if len(wide := np.flatnonzero(added)):
            squares = errors[wide] * np.abs(errors[wide]) + added[wide, None] * ALLOWANCE * np.abs(ALLOWANCE)
            errors = errors.copy()
            errors[wide] = np.sign(squares) * np.sqrt(np.abs(squares))
        errors = _with_balanced_tails(self.bounds.squash(errors, middle), np.isfinite(self.bounds.scaled))
        return atoms, middle, self.bounds.centred(errors, middle, MEAN_WEIGHTS)

    @cached_property
    def _variance(self) -> Floats:
        atoms, middle, grid = self._law
        gaps = np.where(atoms > 0, self.bounds.scaled - self.centre[:, None], 0)
        between = mean_square(grid) + (middle - self.centre) ** 2
        return np.maximum(1 - atoms.sum(axis=1), 0) * between + (atoms * gaps**2).sum(axis=1)

    @property
    def mean(self) -> Floats:
        return self.bounds.restore(self.centre)

    @property
    def std(self) -> Floats:
        return self.bounds.scale * np.sqrt(self._variance)

    @cached_property
    def parts(self) -> dict[str, Floats]:
        """The variance by cause. They sum to `std`²."""
        total, (distance, unknown) = self._variance, self._allowances
        familiar, wide = total - distance - unknown, distance + unknown > 0
        familiar[wide] = np.maximum(familiar[wide], mean_square(self.errors[wide]))
        kept = total / (familiar + distance + unknown + _TINY)  # Bounds leave less room than was asked for.
        room = (1 - LEAST_NOISE_SHARE) * familiar * kept
        init, sgd, data = self.own.T * (room / np.maximum(self.own.sum(axis=1), room + _TINY))
        variances = [familiar * kept - init - sgd - data, data, init, sgd, distance * kept, unknown * kept]
        return {name: part * self.bounds.scale**2 for name, part in zip(PARTS, variances, strict=True)}

    def quantiles(self, levels: ArrayLike) -> Floats:
        """(rows, levels), for levels strictly between 0 and 1."""
        (atoms, middle, grid), wanted = self._law, np.asarray(levels, np.float64).reshape(1, -1)
        low, high = atoms[:, :1], atoms[:, 1:]
        inner = np.clip((wanted - low) / np.maximum(1 - low - high, 1e-12), 0, 1) if atoms.any() else wanted
        scores = normal_score(inner)
        inside = np.clip(scores, SCORES[0], SCORES[-1])
        place = (inside + np.sinh(2 * (scores - inside)) / 2 - SCORES[0]) / _STEP
        knot = np.clip(place, 0, len(SCORES) - 2).astype(np.intp)
        left, right = (np.take_along_axis(grid, knot + shift, axis=1) for shift in (0, 1))
        errors = np.minimum(left + (place - knot) * (right - left), np.where(place - knot > 1, np.inf, right))
        values = self.bounds.restore(middle[:, None] + errors)
        if self.bounds.whole:
            values = np.clip(np.round(values) + 0.0, self.bounds.low, self.bounds.high)
        return np.where(wanted <= low, self.bounds.low, np.where(wanted > 1 - high, self.bounds.high, values))

    def scores(self, y: Floats) -> tuple[Floats, Floats]:
        """The normal score of each label between the bounds, and its derivative in standardised units."""
        _, middle, grid = self._law
        gap = self.bounds.standardise(y) - middle
        knot = np.clip((grid <= gap[:, None]).sum(axis=1) - 1, 0, len(SCORES) - 2)
        left, right = (grid[np.arange(len(y)), knot + shift] for shift in (0, 1))
        slope = _STEP / np.maximum(right - left, 1e-30)
        linear = SCORES[knot] + (gap - left) * slope
        inside = np.clip(linear, SCORES[0], SCORES[-1])
        return inside + np.arcsinh(2 * (linear - inside)) / 2, slope / np.hypot(1, 2 * (linear - inside))

    def cdfs(self, y: ArrayLike) -> tuple[Floats, Floats]:
        """The chances of a label below `y`, and of one at or below it."""
        labels, (low, high), bounds = np.asarray(y, np.float64), self._law[0].T, self.bounds
        edges = (np.ceil(labels) - 0.5, np.floor(labels) + 0.5) if bounds.whole else (labels, labels)
        below, upto = (low + (1 - low - high) * normal_cdf(self.scores(edge)[0]) for edge in edges)
        below = np.select([labels <= bounds.low, labels > bounds.high], [0, 1], below)
        upto = np.select([labels < bounds.low, labels >= bounds.high], [0, 1], upto)
        if not bounds.scale:
            return (labels > self.mean) * 1.0, (labels >= self.mean) * 1.0
        return below, upto

    def covering_level(self, y: ArrayLike) -> Floats:
        """For each row, the least level whose central interval holds its `y`."""
        below, upto = self.cdfs(y)
        return np.maximum(np.maximum(1 - 2 * upto, 2 * below - 1), 0)

    def log_density(self, y: ArrayLike) -> Floats:
        """At each row's `y`. At a bound that has a mass, it is the logarithm of that mass."""
        labels, (low, high), bounds = np.asarray(y, np.float64), self._law[0].T, self.bounds
        if not bounds.scale:
            return np.where(labels == self.mean, 0.0, -np.inf)
        scores, slopes = self.scores(labels)
        with np.errstate(divide="ignore"):
            height = np.log(np.maximum(1 - low - high, 0) * slopes / np.sqrt(2 * np.pi)) - np.log(
                bounds.scale
            )
            cases = [(labels < bounds.low) | (labels > bounds.high)]
            cases += [(labels == bounds.low) & (low > 0), (labels == bounds.high) & (high > 0)]
            return np.select(cases, [-np.inf, np.log(low), np.log(high)], height - scores**2 / 2)
