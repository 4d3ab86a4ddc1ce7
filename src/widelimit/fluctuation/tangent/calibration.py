"""How real networks scale the theory's two parts.

The networks are read at some of the sites, and at probes that stand for new rows. Training cancels nearly all
of the slow part in the kernel's leading modes, so the networks' differences there are jitter, and set its
level. What is left at the probes sets the level of the slow part, and how much less is left at the sites sets
the ridge. Mean-field training fixes the ridge, and gives both levels a prior.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from widelimit.estimate.blend import TINY
from widelimit.estimate.fit import excess
from widelimit.estimate.samples import deviations
from widelimit.fluctuation.tangent.probes import probe_rows
from widelimit.fluctuation.tangent.response import Scales, output_directions, squares
from widelimit.fluctuation.tangent.runs import Run, predict_run
from widelimit.fluctuation.tangent.sites import thin
from widelimit.fluctuation.tangent.theory import Theory
from widelimit.runtime.arrays import Floats

# Fitted by benchmarks/networks.py and tables.py.
_USUAL_RIDGE, _RIDGE_SPREAD = 0.3, 1.7  # The centre of the ridge's prior, and its width in logs.
_EVIDENCE = 100.0  # How many independent numbers the sites and probes count as, in choosing the ridge.
_DATA_RIDGE_SHARE = 0.37  # Training follows a changed row as if with this share of that ridge.
_RIDGE_IN_RATES = 2.0  # With classes, the least ridge, in units of the rate at which the residuals fall.
_THEORY_RUNS = 3.0  # Mean-field theory tells the levels as well as this many further runs.

_RIDGES = np.geomspace(0.015, 4, 5)  # In mean diagonals of the kernel.
_LEAST_SLOW_SHARE = 0.03  # The jitter can hide a slow part as small as this at the probes.
_HELD_SITES, _PROBES, _MOST_LEADING_MODES, _SWEEPS = 384, 512, 20, 8


class _Variances(NamedTuple):
    """Those of the leading modes, and of what they leave at the sites and probes."""

    leading: Floats
    rest: Floats


class _Comparison:
    """The theory beside real runs. Arrays run over the held sites and then the probes."""

    def __init__(self, theory: Theory, runs: Sequence[Run], given: Floats | None) -> None:
        self.theory, problem, sites, self.freedom = theory, theory.problem, theory.sites, len(runs) - 1
        probes = probe_rows(problem.data, _PROBES, given)
        turns = np.arange(len(probes))
        directions = output_directions(problem, len(probes))[turns, turns % problem.outputs]
        held, chances = thin(sites.shares * sites.importance, _HELD_SITES)
        self.probes, found = slice(len(held), None), theory.linearised.at(probes, directions[:, None])
        self.tangents = [np.vstack([old[held], new]) for old, new in zip(theory.tangents, found, strict=True)]

        # A mode leads if it outweighs a single site, so that many sites pin it down together.
        rates, roots = theory.fast_modes.rates, np.sqrt(sites.weights[held] / chances, dtype=np.float32)
        count = np.clip(np.sum(rates > rates.sum() / len(sites.rows)), 1, _MOST_LEADING_MODES)
        self.leading = self.tangents[1] @ theory.fast_modes.basis[:, :count]
        self.regression = np.linalg.pinv(self.leading[: len(held)] * roots[:, None]) * roots

        x, directions = np.vstack([sites.x[held], probes]), np.vstack([sites.directions[held], directions])
        values = np.array([np.einsum("sno,no->sn", predict_run(problem, run, x), directions) for run in runs])
        every, returned = (deviations(each).reshape(-1, len(x)).T for each in (values, values[:, :1]))
        # Further iterates tell of the jitter alone.
        self.seen = _Variances(self._split(every).leading, self._split(returned).rest)

    def _split(self, factor: Floats) -> _Variances:
        leading = self.regression @ factor[: self.probes.start]
        return _Variances(squares(leading) + 1e-100, squares(factor - self.leading @ leading) + 1e-100)

    def _excess(self, rest: Floats, where: slice) -> float:
        return float(excess(self.seen.rest[where], rest[where], self.freedom))

    def fitted(self, ridge: float) -> tuple[Scales, float]:
        """The best scales at this ridge, and their log likelihood."""
        theory, (columns, plain, contributions), probes = self.theory, self.tangents, self.probes
        net, is_neuron = contributions - columns @ theory.cancelled(ridge), theory.linearised.is_neuron
        sources = np.ones(len(is_neuron), np.float32)
        if not is_neuron.all():  # The two kinds of source count alike.
            for kind in (is_neuron, ~is_neuron):
                sources[kind] /= np.mean(np.sqrt(self._split(net[:, kind]).rest[probes])) + 1e-30
        slow_part, fast_part = self._split(net * sources), self._split(plain @ theory.jitter(ridge))
        slow, fast = self._excess(slow_part.rest, probes), np.mean(self.seen.leading / fast_part.leading)
        least = _LEAST_SLOW_SHARE * slow
        for _ in range(_SWEEPS):
            fast *= np.mean(self.seen.leading / (slow * slow_part.leading + fast * fast_part.leading + TINY))
            slow = max(slow * self._excess(slow * slow_part.rest + fast * fast_part.rest, probes), least)
        rest = slow * slow_part.rest + fast * fast_part.rest + TINY
        likelihood = -np.log(self._excess(rest, slice(None)) + TINY) - np.mean(np.log(rest))
        return Scales(ridge, ridge, sources * np.sqrt(slow), float(fast)), likelihood


def calibrate(theory: Theory, runs: Sequence[Run], probes: Floats | None = None) -> Scales:
    """The scales that these `runs` give the theory. One run leaves it as it stands."""
    if len(runs) == 1:
        return Scales(1.0, 1.0, np.ones(len(theory.linearised.is_neuron)), 1.0)
    comparison = _Comparison(theory, runs, probes)
    if theory.problem.mean_field:
        found = comparison.fitted(1.0)[0]
        # Both levels are drawn towards 1, unless they are far from it.
        gaps = np.log(np.array([found.sources[0] ** 2, found.fast]) + TINY)
        evidence = (len(runs) - 1) * (1 + gaps**2)
        slow, fast = np.exp(gaps * evidence / (evidence + _THEORY_RUNS))
        return Scales(1.0, 1.0, np.full(len(found.sources), slow**0.5), fast)
    likelihoods = np.array([comparison.fitted(each * theory.unit)[1] for each in _RIDGES])
    chances = softmax(_EVIDENCE * likelihoods - (np.log(_RIDGES / _USUAL_RIDGE) / _RIDGE_SPREAD) ** 2 / 2)
    ridge = float(np.exp(chances @ np.log(_RIDGES))) * theory.unit
    if not theory.problem.classifies:
        return comparison.fitted(ridge)[0]._replace(data_ridge=_DATA_RIDGE_SHARE * ridge)
    # These residuals fall no faster than 1/time, so the rate at which they fall bounds the time. A row's pull
    # saturates, which a linear response overstates, so only that bound is lowered for the rows' effects.
    least = _RIDGE_IN_RATES * theory.residual_rate
    return comparison.fitted(max(ridge, least))[0]._replace(data_ridge=max(ridge, _DATA_RIDGE_SHARE * least))
