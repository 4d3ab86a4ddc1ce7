"""Fitting a regressor's error bars to its held-out errors."""

from dataclasses import replace
from typing import Any

import numpy as np

from widelimit.estimators.uncertainty.additive import Additive, bernoulli, student_variance
from widelimit.estimators.uncertainty.bars import (
    LEADING_FEATURES,
    Atom,
    ErrorBars,
    FamiliarErrors,
    features,
    own_factor,
)
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.distribution import SCORES, Distribution
from widelimit.estimators.uncertainty.held_out import Answers, HeldOut, Validation, gather_evidence
from widelimit.estimators.uncertainty.rows import (
    Indices,
    Mask,
    Rows,
    Scaling,
    effective_count,
    quantile,
    spaced,
)
from widelimit.estimators.uncertainty.shape import Shape
from widelimit.estimators.uncertainty.support import Support
from widelimit.estimators.uncertainty.widening import fit_widening, student_factor
from widelimit.runtime.arrays import Floats

_MOST_INPUTS, _MOST_ANSWERS = 16, 40_000
_FEWEST_AT_A_BOUND = 5
_MOST_ODD_ROWS = 10
# Fitted constant; benchmarks/error_bars.py --few scores a change to it. The held-out rows have also chosen
# the settings, which makes their errors look as much smaller as this many rows with no error would.
_ROWS_SPENT_ON_CHOICES = 2.0


def fit_error_bars(
    rows: Rows, learnt: Any, scaling: Scaling, bounds: Any = "auto"
) -> tuple[ErrorBars, Validation]:
    """Error bars for the networks in `learnt`, and how they did on held-out rows.

    Args:
        rows: The training rows and their folds.
        learnt: Has the final `committee`, each fold's answers `held`, and each input's `relevance`.
        scaling: The target's.
        bounds: "auto", None, or a pair of ends that are each a number, None or "auto".
    """
    answers, scheme, dependence, heavy = gather_evidence(rows, learnt.held)
    base = answers[scheme] = answers[scheme][spaced(len(answers[scheme]), _MOST_ANSWERS)]
    limits = Bounds.fit(rows.y, scaling, bounds).with_margins(base.prediction, base.y, base.weight)
    inputs = np.argsort(-learnt.relevance, kind="stable")[:_MOST_INPUTS]
    count = base.units if scheme == "new subject" else effective_count(base.weight)
    familiar, base_law, odd = _fit_familiar(limits, base, rows.x[np.ix_(base.row, inputs)], inputs, count)

    held, widenings = [], {}
    for name, these in answers.items():
        law = base_law
        if name != scheme:
            law = familiar.law(limits, rows.x[these.row], limits.confine(these.prediction), these, 0.0)
        if name not in (scheme, "random"):
            later = name == "later"
            widenings[name], law.added[:, 1 + later] = fit_widening(law, these, later=later)
        held.append(HeldOut(name, these.row[these.once], law.take(these.once)))

    low, high = quantile(base.y, [0.02, 0.98], base.weight)
    unit = float(np.clip(base.y, 2 * low - high, 2 * high - low).std()) or 1.0
    clock = rows.source == dependence.time_column
    support = Support.fit(rows.x, learnt.committee.predict, learnt.relevance, unit, clock)
    left_out = len(rows) / len(rows.folds[base.fold[0]].train) - 1
    subject, later_rows = widenings.get("new subject"), widenings.get("later")
    bars = ErrorBars(limits, familiar, left_out, support, dependence, subject, later_rows)
    return bars, Validation(tuple(held), base.row[odd], heavy)


def _fit_familiar(
    bounds: Bounds, answers: Answers, x: Floats, inputs: Indices, count: float
) -> tuple[FamiliarErrors, Distribution, Indices]:
    """The law of errors; that of each of `answers`, fitted without its part; and which of them are odd."""
    means, member, part = bounds.confine(answers.prediction), answers.member, answers.part
    described, touched = features(bounds, means, member, x), bounds.touched(answers.y)
    sides = np.flatnonzero((touched.sum(axis=0) >= _FEWEST_AT_A_BOUND) | touched.any(axis=1).all())
    fitted = [_fit_atom(side, touched[:, side], means, described, answers) for side in sides]
    between, nothing = ~touched[:, sides].any(axis=1), np.zeros((0, 1))
    blank = Shape(*[nothing] * 4) if between.any() else None
    familiar = FamiliarErrors(
        inputs, Additive(nothing, nothing, np.zeros(2)), 1.0, blank, tuple(atom for atom, _ in fitted)
    )
    masses = familiar.masses([logits for _, logits in fitted], len(means))
    errors, odd = np.zeros((len(means), len(SCORES))), np.empty(0, np.intp)
    if between.any():
        middle, weights = bounds.split(means, masses)[1][between], answers.weight[between]
        # The odd label at a bound that has no mass is taken to be just inside it.
        y = (answers.y + touched @ (bounds.margins * [0.5, -0.5]))[between]
        residuals = bounds.unsquash((y - middle)[:, None], middle)[:, 0]
        likelihood = student_variance(residuals**2, weights)
        log_scale, held_logs = Additive.fit(
            described[between], LEADING_FEATURES, likelihood, weights, part[between]
        )
        logs = log_scale(described)
        logs[between] = held_logs
        scores, odd = _tamed(residuals / np.exp(held_logs / 2))
        variance = max(float(np.average(scores**2, weights=weights)), 1e-6)
        scores /= np.sqrt(own_factor(variance * np.exp(held_logs), member[between], member[between]))
        shape, others = Shape.fit(scores, means[between], held_logs, weights, part[between])
        count *= between.mean()
        factors = student_factor(SCORES, count) * (1 + _ROWS_SPENT_ON_CHOICES / max(count, 2))
        shapes = [replace(each, table=each.table * factors) for each in (*others, shape)]
        familiar = replace(familiar, log_scale=log_scale, variance=variance, shape=shapes[-1])
        for index in np.unique(part):
            at, without = part == index, replace(familiar, shape=shapes[min(index, len(others))])
            errors[at] = without.errors(means[at], logs[at], member[at], member[at])
    law = Distribution(
        bounds, means, masses, errors, answers.own, np.zeros((len(means), 4)), np.zeros(len(means), bool)
    )
    return familiar, law, np.flatnonzero(between)[odd]


def _fit_atom(
    side: int, happened: Mask, means: Floats, described: Floats, answers: Answers
) -> tuple[Atom, Floats]:
    """The mass at one bound, and its held-out logits."""
    terms, slopes = Atom.terms(means, described), np.zeros(3)
    weights, ridge = answers.weight / answers.weight.mean(), 0.02 * np.eye(3)
    for _ in range(25):  # Newton's method.
        chances = (1 + np.tanh(terms @ slopes / 2)) / 2
        curvature = terms.T * (weights * chances * (1 - chances)) @ terms + ridge
        step = np.linalg.solve(curvature, terms.T @ (weights * (happened - chances)) - ridge @ slopes)
        slopes += step / max(1, np.median(np.abs(terms @ step)) / 4)
    likelihood = bernoulli(happened, terms @ slopes)
    correction, held = Additive.fit(described, LEADING_FEATURES, likelihood, answers.weight, answers.part)
    return Atom(int(side), slopes, correction), terms @ slopes + 2 * held


def _tamed(scores: Floats) -> tuple[Floats, Indices]:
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
