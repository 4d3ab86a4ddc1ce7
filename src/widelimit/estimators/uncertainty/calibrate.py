"""Fitting a regressor's error bars to its held-out errors."""

import numpy as np

from widelimit.estimators.networks.committee import Committee
from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.estimators.uncertainty.bounds import Bounds, Stated
from widelimit.estimators.uncertainty.dependence import Evidence
from widelimit.estimators.uncertainty.distribution import Distribution
from widelimit.estimators.uncertainty.familiar import FamiliarErrors
from widelimit.estimators.uncertainty.rows import Rows, Scaling, Scheme, effective_count, quantile
from widelimit.estimators.uncertainty.support import Support, relevance
from widelimit.estimators.uncertainty.widening import Widening, fit_widening
from widelimit.runtime.arrays import Indices

_MOST_INPUTS = 96


def fit_error_bars(
    rows: Rows, committee: Committee, evidence: Evidence, scaling: Scaling, stated: Stated
) -> tuple[ErrorBars, dict[Scheme, Distribution], Indices]:
    """Error bars for the committee, within the `stated` bounds.

    Returns:
        The error bars; the laws of the evidence's answers, fitted without them; and the rows with odd errors.
    """
    answers, scheme, dependence = evidence
    base, effects = answers[scheme], relevance(committee, rows.x)
    bounds = Bounds.fit(rows.y, scaling, stated, base).with_margins(base.prediction, base.y, base.weight)
    inputs = np.argsort(-effects, kind="stable")[:_MOST_INPUTS]
    count = base.units if scheme == "new subject" else effective_count(base.weight)
    familiar, base_law, odd = FamiliarErrors.fit(bounds, rows.x, inputs, base, count)

    laws, widenings = {scheme: base_law}, dict[Scheme, Widening]()
    for name, these in answers.items():
        if name != scheme:
            laws[name] = law = familiar.law(
                bounds, rows.x[these.row], bounds.confine(these.prediction), these.moments
            )
        if name not in (scheme, "random"):
            horizons = dependence.readable(these.ahead) if name == "later" else None
            widenings[name], law.added[:, 1 + (name == "later")] = fit_widening(law, these, horizons)

    low, high = quantile(base.y, [0.02, 0.98], base.weight)
    unit = float(np.clip(base.y, 2 * low - high, 2 * high - low).std()) or 1.0
    support = Support.fit(rows.x, committee.predict, effects, unit, rows.source == dependence.time_column)
    bars = ErrorBars(
        bounds, familiar, support, dependence, widenings.get("new subject"), widenings.get("later")
    )
    return bars, laws, base.row[odd]
