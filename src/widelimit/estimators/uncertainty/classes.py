"""A classifier's fitted error bars: calibrated probabilities, sets of labels, and the causes of doubt."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from widelimit.estimators.networks.committee import OutputMoments
from widelimit.estimators.uncertainty.distribution import LEAST_NOISE_SHARE, PARTS, means_over
from widelimit.estimators.uncertainty.novelty import USUAL_HORIZON, Dependence
from widelimit.estimators.uncertainty.support import Support
from widelimit.runtime.arrays import Floats, Mask

# The levels at which thresholds are kept, closer together towards 1.
LEVELS = 1 - np.linspace(1, 0, 101) ** 2
_MOST_RIVALS = 4


def softmax(logits: Floats) -> Floats:
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def softmax_gains(chances: Floats) -> Floats:
    """What each centred logit's variance adds to the probabilities': the Jacobian's squared columns."""
    classes = chances.shape[1]
    lengths = chances**2 * (1 - 2 * chances + (chances**2).sum(axis=1, keepdims=True))
    return lengths * classes / (classes - 1)  # Centring took a share of the variance.


@dataclass(frozen=True, eq=False)
class ClassDistribution:
    """The laws of new labels at some rows.

    Attributes:
        probabilities: (rows, classes).
        familiar: What they would be at a row like the training rows, with no input unknown.
        own: The init, sgd and data variances of the calibrated logits, (rows, 3, classes).
        thresholds: The least probability of a label in a set, (kinds of row, classes, `LEVELS`).
        kinds: Each row's weights on those kinds, (rows, kinds).
        outside: Whether each row lies outside the training data.
        unknown: The variance of the probabilities over stand-ins for unknown inputs.
    """

    probabilities: Floats
    familiar: Floats
    own: Floats
    thresholds: Floats
    kinds: Floats
    outside: Mask
    unknown: Floats | float = 0.0

    def pooled(self, count: int) -> Self:
        """One law for each `count` consecutive rows, which try stand-ins for one row's unknown inputs."""
        unknown = self.probabilities.reshape(-1, count, self.probabilities.shape[1]).var(axis=1).sum(axis=1)
        means = means_over(count, self, "probabilities", "familiar", "own", "kinds")
        return replace(self, outside=np.ones(len(unknown), bool), unknown=unknown, **means)

    @property
    def doubt(self) -> Floats:
        """The chance that two new labels of the row differ: the total variance of the label's indicators."""
        return _gini(self.probabilities)

    @cached_property
    def parts(self) -> dict[str, Floats]:
        """`doubt` by cause. All but the noise are variances of the probabilities, summed over the classes."""
        doubt, chances = self.doubt, self.familiar
        unknown = np.minimum(self.unknown, doubt)
        distance = np.clip(doubt - _gini(chances), 0, doubt - unknown)
        own, rest = np.einsum("rpc,rc->pr", self.own, softmax_gains(chances)), doubt - unknown - distance
        room = (1 - LEAST_NOISE_SHARE) * rest
        init, sgd, data = own * room / np.maximum(np.hypot(own.sum(axis=0), room), 1e-300)
        return dict(zip(PARTS, [rest - init - sgd - data, data, init, sgd, distance, unknown], strict=True))

    @property
    def flip_probability(self) -> Floats:
        """The chance that training again on the same rows, from another seed, changes the likeliest label."""
        from widelimit.law.flips import win_chances  # It imports SciPy, which a regressor does without.

        classes = self.familiar.shape[1]
        best = np.argsort(-self.probabilities, axis=1, kind="stable")[:, : 1 + _MOST_RIVALS]
        logits = np.log(np.take_along_axis(self.familiar, best, axis=1) + 1e-300)
        variances = np.take_along_axis(self.own[:, :2].sum(axis=1), best, axis=1) * classes / (classes - 1)
        # These networks are themselves one draw, so a new draw differs from them by twice the variance.
        return 1 - win_chances(logits, 2 * variances[:, :, None] * np.eye(best.shape[1]))[:, 0]

    def sets(self, level: float) -> Mask:
        """The members of sets that hold a share `level` of each class, (rows, classes). None is empty."""
        least = self.kinds @ np.apply_along_axis(lambda it: np.interp(level, LEVELS, it), 2, self.thresholds)
        return self.probabilities >= np.minimum(least, self.probabilities.max(axis=1, keepdims=True))

    def covering_level(self, y: ArrayLike) -> Floats:
        """For each row, the least level whose set holds its class number `y`."""
        rows, labels = np.arange(len(self.kinds)), np.asarray(y, np.intp)
        own = self.thresholds[:, labels % self.thresholds.shape[1]]  # Version 2 has one for all classes.
        chances, thresholds = self.probabilities[rows, labels], np.einsum("rk,krl->rl", self.kinds, own)
        knot = np.clip((thresholds > chances[:, None]).sum(axis=1), 1, len(LEVELS) - 1)
        above, below = thresholds[rows, knot - 1], thresholds[rows, knot]
        share = np.clip((above - chances) / np.maximum(above - below, 1e-300), 0, 1)
        levels = LEVELS[knot - 1] + share * np.diff(LEVELS)[knot - 1]
        return np.where(chances >= self.probabilities.max(axis=1), 0, levels)


def _gini(probabilities: Floats) -> Floats:
    return (probabilities * (1 - probabilities)).sum(axis=1)


@dataclass(frozen=True, eq=False)
class ClassBars:
    """Takes standardised inputs `x`, the networks' logits there, and the user's columns `values`.

    Attributes:
        gain: The factor on the logits of a familiar row: one over the temperature.
        biases: Added to them.
        shares: Each class's share of the training rows, to which a wholly unfamiliar row tends.
        softening: What a new subject, and a row `USUAL_HORIZON` ahead, add to the squared temperature.
        thresholds: Of sets for a familiar row, a new subject and a later row, (3, classes, levels).
    """

    gain: float
    biases: Floats
    shares: Floats
    softening: Floats
    thresholds: Floats
    support: Support
    dependence: Dependence

    def law(
        self, logits: Floats, own: Floats, novelty: Floats, distance: Floats | float = 0.0
    ) -> ClassDistribution:
        """`novelty` is 1 for a new subject, then the time ahead over `USUAL_HORIZON`: (rows, 2)."""
        prior = np.log(self.shares)
        evidence = self.gain * logits + self.biases - prior
        # A normal doubt in a logit acts nearly as a higher temperature does.
        temperature = np.sqrt(1 + novelty @ self.softening + np.pi / 4 * self.gain**2 * distance)
        kinds = np.minimum(novelty, 1) / np.maximum(np.minimum(novelty, 1).sum(axis=1, keepdims=True), 1)
        return ClassDistribution(
            softmax(prior + evidence / temperature[:, None]),
            softmax(prior + evidence),
            self.gain**2 * own,
            self.thresholds,
            np.column_stack([1 - kinds.sum(axis=1), kinds]),
            np.zeros(len(logits), bool),
        )

    def _law(self, x: Floats, logits: Floats, own: Floats, values: Floats) -> ClassDistribution:
        logits, novelty = logits.astype(np.float64), np.zeros((len(x), 2))
        distance, outside = self.support(x, logits)
        if "new subject" in self.dependence.findings:
            novelty[:, 0] = self.dependence.new_subject(values)
        if "later" in self.dependence.findings:
            novelty[:, 1] = self.dependence.horizon(values) / USUAL_HORIZON
        return replace(self.law(logits, own, novelty, distance.mean(axis=1)), outside=outside)

    def mean(self, x: Floats, logits: Floats, values: Floats) -> Floats:
        """The probabilities of `distribution`, with no need of the networks' variances."""
        return self._law(x, logits, np.zeros(0), values).probabilities

    def distribution(self, x: Floats, moments: OutputMoments, values: Floats) -> ClassDistribution:
        """`moments` has the networks' logits as `prediction`, and their `variances`, (3, rows, classes)."""
        return self._law(
            x, moments.prediction, np.moveaxis(moments.variances, 0, 1).astype(np.float64), values
        )
