"""Blending the theory's variance with that of real runs, query by query.

The theory counts as so many more runs, its worth, and the blend is the pooled variance. That is the
posterior under a conjugate prior. The prior is a mixture, since the theory's errors have heavy tails: so
where the runs contradict it, it counts for less or for nothing.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, softmax

from widelimit.runtime.arrays import Floats

# Fitted by `benchmarks/networks.py constants`: the chance that the theory is as good as usual at a query,
# that it is worth a sixth as much, and that it says nothing, which spreads the variance over 30 powers of e.
_CHANCES = np.array([0.9, 0.095, 0.005])
_WORTHS = np.array([1, 1 / 6, 0])
_LOG_FLAT = -np.log(30.0)
# A few runs often agree by luck, and too small an error bar is the worse fault, so those odds are lower.
_LOG_DOWNWARD = np.log(0.01)
_MISFIT_FACTORS, _MISFIT_SPREAD = (
    np.geomspace(1 / 8, 512, 13),
    0.8,
)  # On the usual misfit; the prior, in logs.
TINY = 1e-200


def _log_chances(theory: Floats, sample: Floats, freedom: Floats, misfit: Floats) -> Floats:
    """Of each kind of theory together with log(sample/theory), which follows Fisher's z: (..., kinds)."""
    worth, freedom = 2 / misfit[..., None] * _WORTHS[:2], freedom[:, None]
    odds = (np.log(sample + TINY) - np.log(theory + TINY))[..., None] + np.log(freedom / worth)
    density = (
        freedom / 2 * odds - (freedom + worth) / 2 * np.logaddexp(0, odds) - betaln(freedom / 2, worth / 2)
    )
    flat = np.broadcast_to(_LOG_FLAT + _LOG_DOWNWARD * (sample < theory), density.shape[:-1])
    return np.concatenate([density, flat[..., None]], axis=-1) + np.log(_CHANCES)


def fitted_misfit(theory: Floats, sample: Floats, freedom: Floats, usual: float, independent: float) -> float:
    """The theory's squared relative error, from its `usual` one and so many `independent` samples."""
    misfits = usual * _MISFIT_FACTORS
    fits = np.logaddexp.reduce(_log_chances(theory, sample, freedom, misfits[:, None]), axis=-1).mean(axis=1)
    return float(softmax(independent * fits - (np.log(_MISFIT_FACTORS) / _MISFIT_SPREAD) ** 2 / 2) @ misfits)


class Blend(NamedTuple):
    """The blended variance, its relative error, and the weight of the theory in it."""

    variance: Floats
    error: Floats
    trust: Floats


def blend(theory: Floats, sample: Floats, freedom: Floats, misfit: Floats) -> Blend:
    """The best estimate from the `theory`, and a `sample` variance with these degrees of `freedom`."""
    if not freedom.any():
        return Blend(theory, np.sqrt(misfit), np.ones_like(theory))
    chances = softmax(_log_chances(theory, sample, freedom, misfit), axis=-1)
    worths = 2 / misfit[..., None] * _WORTHS
    trusts = worths / (worths + freedom[:, None])
    each = trusts * theory[:, None] + (1 - trusts) * sample[:, None] + TINY
    # Averaging logarithms keeps a slim chance of a far larger variance from setting the answer.
    geometric = np.exp((chances * np.log(each)).sum(axis=-1))
    trust = np.divide(
        geometric - sample, theory - sample, out=trusts[:, 0].copy(), where=theory != sample
    ).clip(0, 1)
    variance, each = trust * theory + (1 - trust) * sample, np.minimum(each / geometric[:, None], 1e100)
    squares = each**2 * 2 / (worths + freedom[:, None]) + (each - 1) ** 2
    square = np.minimum((chances * squares).sum(axis=-1), 2 / freedom)
    # The truth can lie further above an uncertain variance than below; this is the next order of that skew.
    return Blend(variance, np.sqrt(square * (1 + 2 * square)), trust)
