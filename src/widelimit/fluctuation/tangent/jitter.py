"""The fast part of the law: the noise of the last batches, in the modes of the plain tangent kernel.

With frozen features the modes are independent, and are driven by correlated noise.
"""

import numpy as np

from widelimit.fluctuation.tangent.modes import Modes
from widelimit.fluctuation.tangent.sites import Sites
from widelimit.numerics.spectral import leading_modes, relaxation
from widelimit.problem.data import Population
from widelimit.problem.recipes import SGD
from widelimit.problem.spec import Problem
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


def jitter_root(kicks: Floats, contractions: Floats, sgd: SGD) -> Floats:
    """A factor of the modes' covariance in the returned weights, if one step's noise has `kicks`."""
    values, vectors = leading_modes(kicks * memory(contractions, sgd.steps, sgd.averaged_steps), 1e-9)
    return (vectors * np.sqrt(values)).astype(np.float32)


def driven_jitter(modes: Modes, sites: Sites, problem: Problem) -> Floats:
    """`jitter_root` under mean-field SGD, whose batches draw on the residuals at the `sites`."""
    sgd, roots = problem.training, np.sqrt(sites.shares)[:, None]
    pulls = modes.values * (roots * sites.residuals[:, None])
    pulls -= roots * (roots.T @ pulls)
    label_noise = problem.data.noise if isinstance(problem.data, Population) else 0.0
    batches = pulls.T @ pulls + np.diag(label_noise**2 * modes.rates)
    # Noise injected into modes that training never damps is in the spread of the neurons already.
    injected = (sgd.weight_noise * np.expm1(-modes.rates * sgd.duration)) ** 2 / problem.network.width
    kicks = sgd.step_size**2 / sgd.batch_size * batches + np.diag(injected)
    return jitter_root(kicks, sgd.step_size * (modes.rates + sgd.weight_decay), sgd)


def thermal_jitter(modes: Modes, ridge: float) -> Floats:
    """The modes' deviations under any training, up to a factor: each relaxed mode holds the same energy."""
    return np.sqrt(modes.rates / (modes.rates + ridge)).astype(np.float32)
