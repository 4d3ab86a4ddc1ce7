"""What a law says of a test metric, over all its queries or over slices of them."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from widelimit.law.metrics import Metric, Scorer
from widelimit.law.predictions import as_array
from widelimit.law.spread import Scores, Spread
from widelimit.runtime.arrays import Indices, ratio

if TYPE_CHECKING:
    import pandas as pd

    from widelimit.law.law import Law

DRAWS = 1024  # They give the correlations between logits to 3%, and a metric's spread to 2%.


def spread_of(law: "Law", scorer: Scorer, rows: Indices | slice, networks: int) -> Spread:
    """From the law's real runs if it has any, and else from its draws."""
    if (evidence := law.details.evidence) is None:
        return _drawn_spread(law, scorer, rows, networks)
    one = Scores.of(evidence.sound.at(rows), scorer).spread()
    if networks == 1:
        return one
    law.require_outputs("Averaging networks")
    # The normal law says only how averaging changes what the real runs show.
    single, averaged = (_drawn_spread(law, scorer, rows, count) for count in (1, networks))
    share = averaged.std / single.std if single.std else networks**-0.5
    gain = averaged.mean - single.mean
    return Spread(
        one.mean + gain,
        share * one.std,
        math.hypot(one.mean_error, gain * law.level_error),
        share * one.std_error,
    )


def _drawn_spread(law: "Law", scorer: Scorer, rows: Indices | slice, networks: int) -> Spread:
    # The mean is itself off by mean_error, which is spread that the metric's level has already met.
    met = ratio(law.mean_error**2, law.variance)
    scales = np.sqrt(np.maximum(1 / networks - met, 0)), networks**-0.5
    blocks = [
        [scorer.values(law.as_runs(law.mean + scale * block).at(rows)) for scale in scales]
        for block in law.deviations(DRAWS)
    ]
    levels, scores = np.hstack(blocks)
    std, error = float(scores.std(ddof=1)), math.hypot(law.error.mean() / 2, (2 * DRAWS) ** -0.5)
    return Spread(float(levels.mean()), std, std * math.sqrt(networks * met.mean() + 1 / DRAWS), std * error)


def by_slice(law: "Law", slices: ArrayLike, metric: Metric | None, y: ArrayLike | None) -> "pd.DataFrame":
    """See `Law.by_slice`."""
    import pandas as pd

    if (metric is None) != (y is None):
        raise ValueError("A metric's spread needs both metric and y.")
    runs, names = law.as_runs(law.mean[None]), pd.Series(as_array(slices).ravel())
    if len(names) != len(law.mean):
        raise ValueError(f"slices must name each of the {len(law.mean):,} queries; got {len(names):,}.")
    scorer = None if metric is None or y is None else Scorer.of(metric, y, runs)
    (codes, distinct), table = pd.factorize(names, use_na_sentinel=False), []
    for rows in np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1]):
        if law.output_kind.classes is None:
            std = np.sqrt(law.variance[rows].mean())
            found = {"std": std, "std_error": std * law.error[rows].mean() / 2}
        else:
            found = dict(zip(("churn", "churn_error"), law.labelling.churn(rows), strict=True))
        if scorer is not None:
            # A slice of one class has no AUC.
            ranked = metric != "auc" or np.ptp(scorer.y[rows])
            spread = spread_of(law, scorer.at(rows), rows, 1) if ranked else Spread(*[np.nan] * 4)
            found |= {f"metric_{name}": value for name, value in asdict(spread).items()}
        table.append({"rows": len(rows)} | found)
    frame = pd.DataFrame(table, pd.Index(distinct, name="slice"))
    return frame.sort_values(frame.columns[1], ascending=False, kind="stable")
