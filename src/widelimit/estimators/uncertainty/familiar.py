"""The law of the error at a row like the training rows: masses at the bounds, a scale and a shape."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from widelimit.estimators.networks.committee import OutputMoments
from widelimit.estimators.uncertainty.additive import Additive, bernoulli, fit_additive, student_variance
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.distribution import SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers, few_rows_factor
from widelimit.estimators.uncertainty.rows import effective_count
from widelimit.estimators.uncertainty.shape import Shape
from widelimit.runtime.arrays import Floats, Indices, Mask
from widelimit.tables.summaries import SEVERAL

_MOST_ODD_ROWS = 10
_UNSEEN_ROWS = 0.5  # A mass that fewer of all the rows would fall on is not seen.
_TINY = 1e-14


def _features(bounds: Bounds, means: Floats, member: Floats, inputs: Floats) -> Floats:
    """What the errors may depend on: the mean, logarithmic near a bound; one network's variance; inputs."""
    spread_out = bounds.unsquash(means[:, None] - bounds.typical, np.array([bounds.typical]))
    return np.column_stack([spread_out, np.log(member + _TINY), inputs])


@dataclass(frozen=True, eq=False)
class Atom:
    """The chance of exactly the lower (`side` 0) or upper bound.

    Its logit is linear in `terms`, so that it vanishes far from the bound, plus twice `correction`. It is
    then lowered by `least`: a mass too small for the rows to show would still move the rest of an exact law.
    """

    side: int
    slopes: Floats
    correction: Additive
    least: float

    @staticmethod
    def terms(means: Floats, described: Floats) -> Floats:
        return np.column_stack([np.ones(len(means)), means, described[:, 0]])

    def _chances(self, logits: Floats) -> Floats:
        chances = (1 + np.tanh(np.clip(logits, -30, 12) / 2)) / 2
        return np.maximum(chances - self.least, 0) / (1 - self.least)

    def __call__(self, means: Floats, described: Floats) -> Floats:
        return self._chances(self.terms(means, described) @ self.slopes + 2 * self.correction(described))

    @classmethod
    def fit(
        cls, side: int, happened: Mask, means: Floats, described: Floats, answers: Answers
    ) -> tuple[Self, Floats]:
        """The mass at one bound, and its held-out values."""
        terms, slopes = cls.terms(means, described), np.zeros(3)
        weights, ridge = answers.weight / answers.weight.mean(), 0.02 * np.eye(3)
        for _ in range(25):  # Newton's method.
            chances = (1 + np.tanh(terms @ slopes / 2)) / 2
            curvature = terms.T * (weights * chances * (1 - chances)) @ terms + ridge
            step = np.linalg.solve(curvature, terms.T @ (weights * (happened - chances)) - ridge @ slopes)
            slopes += step / max(1, np.median(np.abs(terms @ step)) / 4)
        likelihood = bernoulli(happened, terms @ slopes)
        correction, held = fit_additive(described, likelihood, answers.weight, answers.part)
        atom = cls(int(side), slopes, correction, _UNSEEN_ROWS / len(means))
        return atom, atom._chances(terms @ slopes + 2 * held)


@dataclass(frozen=True, eq=False)
class FamiliarErrors:
    """If every label is at a bound, the mean says all, and there is no scale or shape.

    Attributes:
        inputs: The inputs that it depends on.
        log_scale: The logarithm of the squared scale of an error between the bounds.
        shape: The law of such an error over its scale.
        atoms: The masses at the bounds.
    """

    inputs: Indices
    log_scale: Additive | None
    shape: Shape | None
    atoms: tuple[Atom, ...]

    def law(self, bounds: Bounds, x: Floats, means: Floats, moments: OutputMoments) -> Distribution:
        """At standardised inputs `x`, with nothing added for being unfamiliar."""
        if self.log_scale is None or self.shape is None:
            return _law(bounds, means, np.full((len(x), 2), 0.5), np.zeros((len(x), len(SCORES))), moments)
        described = _features(bounds, means, moments.member, x[:, self.inputs])
        masses = _masses({atom.side: atom(means, described) for atom in self.atoms}, len(x))
        return _law(bounds, means, masses, self.shape(means, self.log_scale(described)), moments)

    @classmethod
    def fit(
        cls, bounds: Bounds, x: Floats, inputs: Indices, answers: Answers, count: float
    ) -> tuple[Self, Distribution, Indices]:
        """For `answers` about the training rows `x`, which tell as much as `count` independent ones.

        Returns:
            The fit; the law of each answer, fitted without its part; and which answers are odd.
        """
        means, part, touched = bounds.confine(answers.prediction), answers.part, bounds.touched(answers.y)
        if touched.any(axis=1).all():
            coin = cls(inputs, None, None, ())
            return coin, coin.law(bounds, x[answers.row], means, answers.moments), part[:0]
        described = _features(bounds, means, answers.member, x[np.ix_(answers.row, inputs)])
        sides = np.flatnonzero(touched.sum(axis=0) >= SEVERAL)
        atoms = [Atom.fit(side, touched[:, side], means, described, answers) for side in sides.tolist()]
        masses = _masses({atom.side: chances for atom, chances in atoms}, len(means))

        between = touched[:, sides].sum(axis=1) == 0
        middle, weights = bounds.split(means, masses)[1][between], answers.weight[between]
        # The rare label at a bound that has no mass is taken to be just inside it.
        plain = (answers.y + touched @ (bounds.margins * [0.5, -0.5]))[between] - middle
        # Even an exact relation is predicted only to single precision.
        plain += 1e-6 * (1 + np.abs(middle)) * np.random.default_rng(0).normal(size=len(plain))
        residuals = bounds.unsquash(plain[:, None], middle)[:, 0]
        likelihood = student_variance(residuals**2, weights)
        log_scale, held = fit_additive(described[between], likelihood, weights, part[between])
        scores, odd = _without_odd(residuals / np.exp(held / 2))
        shape, others = Shape.fit(scores, means[between], held, weights, part[between])
        factors = few_rows_factor(SCORES, count * between.mean())
        shapes = [replace(each, table=each.table * factors) for each in (*others, shape)]

        logs, errors = log_scale(described), np.empty((len(means), len(SCORES)))
        whole = _law(bounds, means, masses, shapes[-1](means, logs), answers.moments)
        logs[between] = held
        for index in np.unique(part):
            errors[part == index] = shapes[min(index, len(others))](means[part == index], logs[part == index])
        # The fit to all rows can be sharper than the fits to most of them, so both must cover.
        factor = max(_widening(each, answers, between) for each in (whole, replace(whole, errors=errors)))
        shape, law = (
            replace(shape, table=shape.table * factors * factor),
            replace(whole, errors=factor * errors),
        )
        return cls(inputs, log_scale, shape, tuple(it for it, _ in atoms)), law, np.flatnonzero(between)[odd]


def _widening(law: Distribution, answers: Answers, between: Mask) -> float:
    """The factor on the errors that keeps 90% intervals from missing more rows than chance explains.

    A law is centred on its mean. Where errors are biased and hardly scatter, that moves it off them.
    """
    y, weights, factor = law.bounds.restore(answers.y), answers.weight * between, 1.0
    most_missed = 0.1 + 0.6 / np.sqrt(effective_count(weights))  # Two standard errors too many.
    while np.average(np.abs(law.scores(y)[0]) > 1.645, weights=weights) > most_missed and factor < 5:
        law, factor = replace(law, errors=1.1 * law.errors), 1.1 * factor
    return factor


def _law(
    bounds: Bounds, means: Floats, masses: Floats, errors: Floats, moments: OutputMoments
) -> Distribution:
    own, added = moments.variances.T.astype(np.float64), np.zeros((len(means), 4))
    return Distribution(bounds, means, masses, errors, own, added, np.zeros(len(means), bool))


def _masses(chances: dict[int, Floats], rows: int) -> Floats:
    """The chances of each bound, (rows, 2), which leave a little for the values between."""
    masses = np.zeros((rows, 2))
    for side, chance in chances.items():
        masses[:, side] = chance
    return masses / np.maximum(masses.sum(axis=1, keepdims=True) * (1 + 1e-5), 1)


def _without_odd(scores: Floats) -> tuple[Floats, Indices]:
    """Odd errors are cut back to the largest usual one, so they still count as misses but set no scale.

    They are the few that stand well clear of all others, and would each add a tenth to the variance.
    """
    order = np.argsort(-np.abs(scores), kind="stable")
    squares = scores[order] ** 2
    ranks = np.arange(min(max(len(scores) // 50, 1), _MOST_ODD_ROWS) * (len(scores) >= 8))
    rest = np.cumsum(squares[::-1])[::-1][ranks + 1]
    clear = squares[ranks] > np.maximum(
        2.25 * squares[ranks + 1], rest * np.maximum(0.1, 36 / (len(scores) - ranks - 1))
    )
    odd = order[: np.flatnonzero(clear)[-1] + 1] if clear.any() else order[:0]
    limit = np.sqrt(squares[len(odd)])
    return np.clip(scores, -limit, limit), odd
