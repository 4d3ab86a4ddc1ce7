"""The fast part of the law: the noise of the last batches, in the modes of the plain tangent kernel.

With frozen features the modes are independent, and are driven by correlated noise.
"""

import numpy as np

from widelimit.fluctuation.tangent.cloud import Dynamics
from widelimit.fluctuation.tangent.features import Modes
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.numerics.spectral import leading_modes, relaxation
from widelimit.runtime.arrays import Floats

_LAG_GROUPS = 64
# A mode at the edge of stability would have unbounded variance, where a real one saturates.
_MOST_CONTRACTION = 1.9


def _lags(count: int) -> tuple[Floats, Floats]:
    """The middles and sizes of groups of lags 0, ..., count − 1: single ones at first, then ever wider."""
    edges = np.unique(np.r_[0, np.geomspace(1, max(count, 1), _LAG_GROUPS).round()].clip(0, count))
    return (edges[1:] + edges[:-1] - 1) / 2, np.diff(edges)


def memory(contractions: Floats, steps: int, window: int) -> Floats:
    """Σ over steps of cₐ·c_b, where c is how much of that step's noise a mode keeps in the returned weights.

    Args:
        contractions: Each step multiplies mode a by 1 − contractions[a].
        steps: The number of steps.
        window: How many of the last iterates are averaged.
    """
    window = min(window, steps)
    factors = 1 - np.minimum(contractions, _MOST_CONTRACTION)[:, None]
    rates = -np.log(np.maximum(np.abs(factors), 1e-12))
    # Factors are negative only near the edge of stability, and those modes die before lags are grouped.
    alternates = factors < 0

    def power(count: Floats | int) -> Floats:
        return np.exp(-np.minimum(rates * count, 40)) * np.where(
            alternates, np.cos(np.pi * np.ceil(count)), 1
        )

    def kept(count: Floats | int) -> Floats:
        """Σ factorᵏ over k < count."""
        steady = relaxation(rates, count) / relaxation(rates, 1)
        return np.where(alternates, (1 - power(count)) / (1 + np.abs(factors)), steady)

    (inside, inside_sizes), (before, before_sizes) = _lags(window), _lags(steps - window)
    shares = np.hstack([kept(inside + 1), kept(window) * power(before + 1)]) / max(window, 1)
    shares *= np.sqrt(np.r_[inside_sizes, before_sizes])
    return shares @ shares.T


def jitter_root(kicks: Floats, contractions: Floats, dynamics: Dynamics) -> Floats:
    """A factor of the modes' covariance in the returned weights, if one step's noise has `kicks`."""
    steps = round(dynamics.duration / dynamics.step_size)
    values, vectors = leading_modes(kicks * memory(contractions, steps, dynamics.averaged_steps), 1e-9)
    return (vectors * np.sqrt(values)).astype(np.float32)


def driven_jitter(modes: Modes, sites: Sites, dynamics: Dynamics, label_noise: float, width: int) -> Floats:
    """`jitter_root` under SGD, whose batches draw on the residuals at the `sites`."""
    roots = np.sqrt(sites.shares)[:, None]
    pulls = modes.values * (roots * sites.residuals[:, None])
    pulls -= roots * (roots.T @ pulls)
    batches = pulls.T @ pulls + np.diag(label_noise**2 * modes.rates)
    # Noise injected into modes that training never damps is in the spread of the neurons already.
    injected = (dynamics.weight_noise * np.expm1(-modes.rates * dynamics.duration)) ** 2 / width
    kicks = dynamics.step_size**2 / dynamics.batch_size * batches + np.diag(injected)
    return jitter_root(kicks, dynamics.step_size * (modes.rates + dynamics.decay), dynamics)


def thermal_jitter(modes: Modes, ridge: float) -> Floats:
    """The same up to a factor, for any training: each mode that has relaxed holds an equal energy."""
    return np.diag(np.sqrt(modes.rates / (modes.rates + ridge))).astype(np.float32)
