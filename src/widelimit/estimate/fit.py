"""The variance over seeds at every row and output, from a few runs.

The runs' sample variance is regressed on the signs of instability, and then blended with that fit.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import poch

from widelimit.estimate.blend import TINY, Blend, blend, fitted_misfit
from widelimit.estimate.modes import SharedModes
from widelimit.estimate.samples import degrees_of_freedom, deviations, excess_kurtosis, sample_variance
from widelimit.estimate.signs import SLOPES, Leverage, Rows, Signs
from widelimit.runtime.arrays import Floats, evenly, ratio

# Fitted to real runs of many recipes. With one output, the prior slopes count as this share of the evidence
# of three runs, and as so many entries besides.
_PRIOR_SHARE, _PRIOR_ENTRIES = 0.8, 50
# The regression's least squared relative error, and what one output adds, whose signs say less than many do.
_USUAL_MISFIT, _LONE_MISFIT = 0.06, 0.16
_THEORY_PRIOR = 40.0  # The tangent theory's shape is this many times as sure as the other signs' slopes.
_TIE = 0.01
_MOST_ROWS, _MOST_ENTRIES, _CHECKED_ENTRIES, _STEPS = 4096, 2**17, 512, 3


def excess(sample: Floats, fit: Floats, freedom: float, axis: int | None = None) -> Floats:
    """The ratio of two variances. Averaging its root tames the entries where the fit is far too small."""
    bias = poch(freedom / 2, 0.5) ** 2 * 2 / freedom
    return np.asarray(np.mean(np.sqrt(sample / (fit + TINY)), axis=axis) ** 2 / bias)


def fitted_rows(rows: int, outputs: int) -> Floats:
    """Enough of the rows to fit a few slopes."""
    return evenly(rows, min(_MOST_ROWS, max(_MOST_ENTRIES // outputs, 256)))


@dataclass(frozen=True, eq=False)
class Fit:
    """log variance = levels + Σ slope·sign.

    Attributes:
        signs: Their definitions.
        slopes: By name.
        levels: One for all logits, or one for each output that has units of its own.
        misfit: The squared relative error of the fit, from one entry to the next.
        kurtosis: The usual excess kurtosis of the runs.
        modes: What rows share.
    """

    signs: Signs
    slopes: dict[str, float]
    levels: Floats
    misfit: float
    kurtosis: float
    modes: SharedModes

    @classmethod
    def of(cls, rows: Rows, leverage: Leverage | None, *, classifies: bool) -> Self:
        """To two or more runs at some `rows`."""
        runs, iterates, count, outputs = rows.values.shape
        signs, sample = Signs.of(rows.mean, leverage, classifies=classifies), sample_variance(rows.values)
        flat = rows.values.reshape(runs, iterates, -1)
        some = evenly(sample.size, _CHECKED_ENTRIES)
        kurtosis = float(excess_kurtosis(flat[..., some]).mean())
        freedoms = degrees_of_freedom(flat[..., some], kurtosis)
        freedom, found = float(freedoms.mean()), signs.at(rows)
        slopes = _regress(sample, found, freedom, None if classifies else 0)
        shape = np.exp(sum(slope * found[name] for name, slope in slopes.items()))
        levels = excess(sample, shape, freedom, None if classifies else 0)
        variance = levels * shape
        standard = ratio(deviations(rows.values), np.sqrt(variance))
        modes = SharedModes.of(standard, signs.coordinates(rows.mean))
        # Neurons halve that. The theory removes it, except that confident logits grow at a run's own rate.
        lone = _LONE_MISFIT * (0.5 * classifies if "theory" in found else 0.5 if "neurons" in found else 1)
        usual = _USUAL_MISFIT + lone / max(outputs - classifies, 1)
        misfit = fitted_misfit(
            variance.ravel()[some],
            sample.ravel()[some],
            freedoms,
            usual,
            independent=min(count, len(some)) / 2,
        )
        return cls(signs, slopes, levels, max(misfit, usual), kurtosis, modes)

    def variance(self, rows: Rows) -> Floats:
        """The regression alone: (rows, outputs)."""
        found = self.signs.at(rows)
        return self.levels * np.exp(sum(slope * found[name] for name, slope in self.slopes.items()))

    def at(self, rows: Rows, doubt: Floats | float = 0.0) -> Blend:
        """The regression blended with the runs, in flat arrays. `doubt` is a further relative error of it."""
        values, fit = rows.values.reshape(*rows.values.shape[:2], -1), self.variance(rows).ravel()
        freedom = degrees_of_freedom(values, self.kurtosis)
        # Runs that tie exactly, as clipped or rounded outputs do, have not shown that the next one will.
        found = blend(
            fit, np.maximum(sample_variance(values), _TIE * fit), freedom, np.asarray(self.misfit + doubt**2)
        )
        # The level came from these same runs, so blending with them cannot mend it.
        return found._replace(error=np.hypot(found.error, found.trust * self.modes.level_error))

    def scaled(self, factors: Floats | float) -> Self:
        return replace(self, levels=self.levels * factors)


def _regress(sample: Floats, signs: dict[str, Floats], freedom: float, axis: int | None) -> dict[str, float]:
    """Slopes by Fisher scoring, drawn towards their prior. The level is fitted along `axis`.

    Rows share modes, so their number says little of the slopes' precision, and only more runs outweigh the
    prior. A few rows are outweighed by it.
    """
    prior = np.array([SLOPES[name] * ("theory" not in signs or name == "theory") for name in signs])
    design = np.array([np.broadcast_to(each, sample.shape) for each in signs.values()])
    design = (design - design.mean(axis=(1, 2) if axis is None else 1, keepdims=True)).reshape(len(signs), -1)
    gram = design @ design.T / sample.size
    penalty = (
        _PRIOR_SHARE * (0.125 + 1 / sample.shape[1]) + _PRIOR_ENTRIES / sample.size
    ) * 2 / freedom * np.diagonal(gram) + 1e-9
    penalty *= _THEORY_PRIOR if "theory" in signs else 1
    slopes = prior.copy()
    for _ in range(_STEPS):
        roots = np.sqrt(sample) * np.exp(-slopes @ design / 2).reshape(sample.shape)
        residuals = 2 * (ratio(roots, roots.mean(axis=axis), 1.0) - 1).ravel()
        pull = design @ np.minimum(residuals, 10) / sample.size - penalty * (slopes - prior)
        slopes += np.linalg.solve(gram + np.diag(penalty), pull)
    return dict(zip(signs, slopes.tolist(), strict=True))
