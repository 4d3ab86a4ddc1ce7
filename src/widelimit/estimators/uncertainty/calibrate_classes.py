"""Fitting a classifier's probabilities and sets to its held-out logits."""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.uncertainty.classes import LEVELS, ClassBars, ClassDistribution, softmax
from widelimit.estimators.uncertainty.dependence import Evidence
from widelimit.estimators.uncertainty.held_out import Answers
from widelimit.estimators.uncertainty.novelty import USUAL_HORIZON
from widelimit.estimators.uncertainty.rows import Rows, Scheme, as_counts, effective_count
from widelimit.estimators.uncertainty.support import Support, relevance
from widelimit.runtime.arrays import Floats, Indices

_KINDS = ("random", "new subject", "later")
# Normal priors on the logarithm of the gain and on each bias, which few rows or rare classes cannot outweigh.
_GAIN_SPREAD, _BIAS_SPREAD = 0.5, 0.2
_ROWS_OF_A_CLASS = 12  # With fewer, a threshold of its own would put the class in nearly every set.


def fit_class_bars(
    rows: Rows, committee: Committee, evidence: Evidence
) -> tuple[ClassBars, dict[Scheme, ClassDistribution], Indices]:
    """As `fit_error_bars`, for classes, which have no odd errors."""
    answers, scheme, dependence = evidence
    counts = np.bincount(rows.y, rows.weights / rows.weights.mean(), rows.classes) + 0.5
    clock = rows.source == dependence.time_column
    support = Support.fit(rows.x, committee.predict, relevance(committee, rows.x), 1.0, clock)
    # Only a stated category may switch the probabilities. A measured trait would make them jump.
    by_name = all(rows.columns[at].levels for at in dependence.subject_columns)
    softened = {"new subject": rows.groups is not None and by_name, "later": rows.times is not None}
    gain, biases = _temperature(answers[scheme if rows.groups is None or by_name else "new subject"])
    thresholds, laws = np.zeros((3, rows.classes, len(LEVELS))), {}
    bars = ClassBars(gain, biases, counts / counts.sum(), np.zeros(2), thresholds, support, dependence)
    for name in sorted(answers, key=lambda name: name != scheme):
        these, kind = answers[name], 0 if name == scheme else _KINDS.index(name)
        if kind and softened[name]:
            bars.softening[kind - 1] = _softening(bars, these, kind)
        laws[name] = law = _law(bars, these, kind)
        if kind or name == scheme:
            chances = law.probabilities[np.arange(len(these)), these.y]
            found = _thresholds(chances, these, rows.classes)
            thresholds[kind or slice(None)] = np.minimum(found, thresholds[0]) if kind else found
            # Each part takes its thresholds from the others, so that its coverage is a real test.
            masks = these.part != np.arange(these.part.max() + 1)[:, None]
            others = np.array([_thresholds(chances[mask], these[mask], rows.classes) for mask in masks])
            laws[name] = replace(law, thresholds=others, kinds=1.0 - masks.T)
    return bars, laws, rows.order[:0]


def _law(bars: ClassBars, answers: Answers, kind: int) -> ClassDistribution:
    novelty = np.column_stack(
        [np.ones(len(answers)), bars.dependence.readable(answers.ahead) / USUAL_HORIZON]
    )
    return bars.law(answers.prediction, answers.own, novelty * (np.arange(1, 3) == kind))


def _temperature(answers: Answers) -> tuple[float, Floats]:
    """The likeliest gain and biases.

    Labels are softened as Platt does, so that rows with no mistake among them do not make it certain.
    """
    logits, labels = answers.prediction, answers.y.astype(np.intp)
    count, classes = effective_count(answers.weight), logits.shape[1]
    # A class of one row was never in training when held out, so its error is left out.
    weights = as_counts(answers.weight) * (np.bincount(labels, minlength=classes)[labels] > 1)
    targets = (np.eye(classes)[labels] * count + 0.5 / classes) / (count + 0.5)
    precisions = np.r_[_GAIN_SPREAD, np.full(classes, _BIAS_SPREAD)] ** -2

    def loss(point: Floats) -> tuple[float, Floats]:
        scaled = np.exp(point[0]) * logits
        probabilities = softmax(scaled + point[1:])
        slopes = weights[:, None] * (probabilities - targets)
        value = precisions @ point**2 / 2 - weights @ (targets * np.log(probabilities + 1e-300)).sum(axis=1)
        return value / count, (
            np.r_[np.sum(slopes * scaled), slopes.sum(axis=0)] + precisions * point
        ) / count

    point = minimize(
        loss, np.zeros(1 + classes), jac=True, method="L-BFGS-B", bounds=[(-5, 5)] * (1 + classes)
    ).x
    return float(np.exp(point[0])), point[1:]


def _softening(bars: ClassBars, answers: Answers, kind: int) -> float:
    def loss(log_temperature: float) -> float:
        softening = np.expm1(2 * log_temperature) * (np.arange(1, 3) == kind)
        chances = _law(replace(bars, softening=softening), answers, kind).probabilities
        return float(-answers.weight @ np.log(chances[np.arange(len(answers)), answers.y] + 1e-300))

    return float(np.expm1(2 * minimize_scalar(loss, bounds=(0, 5), options={"xatol": 0.01}).x))


def _thresholds(chances: Floats, answers: Answers, classes: int) -> Floats:
    """For each class, conformal quantiles at `LEVELS` of the `chances` that its rows got."""

    def quantiles(chances: Floats, weights: Floats) -> Floats:
        if not len(chances):
            return np.zeros(len(LEVELS))
        order, count = np.argsort(-chances, kind="stable"), effective_count(weights)
        ranks = np.cumsum(weights[order]) / weights.sum() * count / (count + 1)
        # Past the last rank no label is rare enough to go by, and sets always hold the class.
        return np.interp(LEVELS, np.r_[0, ranks], np.r_[1, chances[order]], right=0)

    thresholds = np.tile(quantiles(chances, answers.weight), (classes, 1))
    for label in np.flatnonzero(np.bincount(answers.y, minlength=classes) >= _ROWS_OF_A_CLASS):
        thresholds[label] = quantiles(chances[answers.y == label], answers.weight[answers.y == label])
    return thresholds
