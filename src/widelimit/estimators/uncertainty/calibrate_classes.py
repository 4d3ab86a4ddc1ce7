"""Fitting a classifier's probabilities and sets to its held-out logits."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from widelimit.estimators.uncertainty.classes import LEVELS, ClassBars, ClassDistribution, softmax
from widelimit.estimators.uncertainty.held_out import Answers, HeldOut, Validation, gather_evidence
from widelimit.estimators.uncertainty.novelty import USUAL_HORIZON
from widelimit.estimators.uncertainty.rows import Rows, as_counts, effective_count
from widelimit.estimators.uncertainty.support import Support
from widelimit.runtime.arrays import Floats

_KINDS = ("random", "new subject", "later")
# Normal priors on the logarithm of the gain and on each bias, which few rows or rare classes cannot outweigh.
_GAIN_SPREAD, _BIAS_SPREAD = 0.5, 0.2
_AVERAGED = 3


def fit_class_bars(rows: Rows, learnt: Any) -> tuple[ClassBars, Validation]:
    """Error bars for the networks in `learnt`, and how they did on held-out rows; see `fit_error_bars`."""
    answers, scheme, dependence, heavy = gather_evidence(rows, learnt.held)
    counts = np.bincount(rows.y.astype(np.intp), rows.weights / rows.weights.mean(), rows.classes) + 0.5
    clock = rows.source == dependence.time_column
    support = Support.fit(rows.x, learnt.committee.predict, learnt.relevance, 1.0, clock)
    (gain, biases), thresholds = _temperature(answers[scheme]), np.zeros((3, len(LEVELS)))
    bars = ClassBars(gain, biases, counts / counts.sum(), np.zeros(2), thresholds, support, dependence)
    held = {}
    for name in sorted(answers, key=lambda name: name != scheme):
        these, kind = answers[name], 0 if name == scheme else _KINDS.index(name)
        if kind:
            bars.softening[kind - 1] = _softening(bars, these, kind)
        law = _law(bars, these, kind)
        if kind or name == scheme:
            chances, part = law.probabilities[np.arange(len(these)), these.y.astype(np.intp)], these.part
            thresholds[kind or slice(None)] = _thresholds(chances, these.weight)
            # Each part takes its threshold from the others, so that its coverage is a real test.
            masks = part != np.arange(part.max() + 1)[:, None]
            others = np.array([_thresholds(chances[mask], these.weight[mask]) for mask in masks])
            law = replace(law, thresholds=others, kinds=1.0 - masks.T)
        held[name] = HeldOut(name, these.row[these.once], law.take(these.once))
    return bars, Validation(tuple(held[name] for name in answers), heavy[:0], heavy)


def _law(bars: ClassBars, answers: Answers, kind: int) -> ClassDistribution:
    novelty = np.column_stack([answers.horizon, bars.dependence.readable(answers.horizon) / USUAL_HORIZON])
    novelty *= np.arange(1, 3) == kind
    return bars.law(answers.prediction, answers.own, novelty)


def _log_loss(probabilities: Floats, answers: Answers) -> float:
    chances = probabilities[np.arange(len(answers)), answers.y.astype(np.intp)]
    return float(-np.average(np.log(chances + 1e-300), weights=answers.weight))


def _temperature(answers: Answers) -> tuple[float, Floats]:
    """The likeliest gain and biases.

    Labels are softened as Platt does, so that rows with no mistake among them do not make it certain.
    """
    logits, labels = answers.prediction, answers.y.astype(np.intp)
    count, classes = effective_count(answers.weight), logits.shape[1]
    # A class that a fold never saw says nothing of the classes that it did see.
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
        return _log_loss(_law(replace(bars, softening=softening), answers, kind).probabilities, answers)

    return float(np.expm1(2 * minimize_scalar(loss, bounds=(0, 5), options={"xatol": 0.01}).x))


def _thresholds(chances: Floats, weights: Floats) -> Floats:
    """Conformal quantiles of the true labels' `chances` at `LEVELS`, each the mean of a few."""
    if len(chances) < _AVERAGED:
        return np.zeros(len(LEVELS))
    order, count, window = np.argsort(-chances, kind="stable"), effective_count(weights), np.ones(_AVERAGED)
    ranks = np.cumsum(weights[order]) / weights.sum() * count / (count + 1)
    ranks, values = (np.convolve(each, window / _AVERAGED, "valid") for each in (ranks, chances[order]))
    # Past the last rank no label is rare enough to go by, and sets hold every class.
    return np.interp(LEVELS, np.r_[0, ranks, count / (count + 1)], np.r_[1, values, 0])
