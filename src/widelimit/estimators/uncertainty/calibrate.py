"""Fitting a regressor's error bars to its held-out errors."""

from typing import Any

import numpy as np

from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.estimators.uncertainty.bounds import Bounds
from widelimit.estimators.uncertainty.familiar import FamiliarErrors
from widelimit.estimators.uncertainty.held_out import HeldOut, Validation, gather_evidence
from widelimit.estimators.uncertainty.rows import Rows, Scaling, effective_count, quantile, spaced
from widelimit.estimators.uncertainty.support import Support
from widelimit.estimators.uncertainty.widening import Widening, fit_widening, least_drift, turn_of_trend

_MOST_INPUTS, _MOST_ANSWERS = 96, 40_000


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
    familiar, base_law, odd = FamiliarErrors.fit(limits, rows.x, inputs, base, count)

    held, widenings, clock = [], dict[str, Widening](), rows.source == dependence.time_column
    for name, these in answers.items():
        law = base_law
        if name != scheme:
            law = familiar.law(limits, rows.x[these.row], limits.confine(these.prediction), these)
        if name == "later" and rows.times is not None:
            turn = turn_of_trend(rows.x, clock, learnt.committee.predict)
            walk, horizons = least_drift(these, base, rows.times, turn), dependence.readable(these.horizon)
            widenings[name], law.added[:, 2] = fit_widening(law, these, walk, horizons)
        elif name not in (scheme, "random"):
            widenings[name], law.added[:, 1] = fit_widening(law, these, None, these.horizon)
        held.append(HeldOut(name, these.row[these.once], law.take(these.once)))

    low, high = quantile(base.y, [0.02, 0.98], base.weight)
    unit = float(np.clip(base.y, 2 * low - high, 2 * high - low).std()) or 1.0
    support = Support.fit(rows.x, learnt.committee.predict, learnt.relevance, unit, clock)
    bars = ErrorBars(
        limits, familiar, support, dependence, widenings.get("new subject"), widenings.get("later")
    )
    return bars, Validation(tuple(held), base.row[odd], heavy)
