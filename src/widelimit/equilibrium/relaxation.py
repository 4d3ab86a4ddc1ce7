"""How far simulated neurons are from equilibrium, in ways that no average over time shows.

In equilibrium z has a density proportional to exp(Ψ/β), with Ψ = s²/(2λ) − V. So wells that hold neurons
lie within a few β of each other in Ψ, and no empty well lies much higher. Behind high barriers a simulation
breaks both rules, and yet looks steady. Moving mass between the wells until the rules hold, by a solve of the
dual, shows how much that matters to the predictions.
"""

import numpy as np

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import Dual, Tilt
from widelimit.runtime.arrays import Floats

_PROBES = 2048
# Fitted by `benchmarks/equilibria.py errors --seeds 0 40`: the spread of Ψ/β that heat explains, per
# unit of the root of the number of hidden parameters.
_THERMAL_SPREAD = 1.0


def solve_on_draws(dual: Dual, z: Floats, residual: Floats, log_weights: Floats, tolerance: float) -> Tilt:
    """The minimiser of the dual on nodes `z`, which have these weights under the field of `residual`."""
    field = dual.field(residual, z)
    start = Tilt(z, np.full(len(field), 1 / len(field)), -field / dual.decay, residual)
    return dual.minimise(z, log_weights - dual.gain * field**2, start, tolerance * dual.scale)


def _probes(z: Floats) -> Floats:
    """Places to look for empty wells: on the scale of the neurons, and on that of standardised inputs."""
    rng = np.random.default_rng(0)
    near = np.sqrt(np.mean(z**2, axis=1, keepdims=True)) * 2 ** rng.uniform(-1, 1.5, _PROBES // 2)
    anywhere = np.tile(10 ** rng.uniform(-1, 1, _PROBES // 2), (len(z), 1))
    return np.hstack([near, anywhere]) * rng.standard_normal((len(z), _PROBES))


def relaxed(dual: Dual, snapshots: Floats, residual: Floats, tolerance: float) -> Tilt:
    """The measure that neurons would reach if they could cross every barrier.

    Args:
        dual: The problem.
        snapshots: Their z at two or more times, of shape (hidden parameters, times, neurons).
        residual: The mean of u over those times.
        tolerance: Of the solve, relative to the dual's scale.
    """
    size, times, neurons = snapshots.shape
    seen = snapshots.reshape(size, -1).astype(np.float64)
    z = np.hstack([seen, _probes(seen)])
    levels = dual.gain * dual.field(residual, z) ** 2 - potential_at(dual.objective, z) / dual.temperature
    own, probed = levels[: times * neurons].reshape(times, neurons), levels[times * neurons :]
    spread = _THERMAL_SPREAD * np.sqrt(size)
    # A neuron's level at the other times is that of its well, without the thermal noise of this one. A change
    # too large for noise is drift, and stays.
    noise = np.clip(own - (own.sum(axis=0) - own) / (times - 1), -2 * spread, 2 * spread)
    wells = (own - noise).ravel() - own.mean()
    # Wells of different volumes rightly differ in level, so only the excess counts.
    wells -= np.clip(wells, -spread, spread)
    # Heat keeps neurons below the top of their well, so a probe must lie clearly higher to count.
    log_weights = np.concatenate([wells - np.log(own.size), probed - own.mean() - size - np.log(_PROBES)])
    return solve_on_draws(dual, z, residual, log_weights, tolerance)
