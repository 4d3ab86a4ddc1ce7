"""The theory's bounds on the Gibbs minimiser, beside the values that they bound."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf

from widelimit.equilibrium.design import Design
from widelimit.equilibrium.solution import GibbsSolution

_FAR = 1e6


class Bound(NamedTuple):
    """A quantity, and the most that the theory allows it to be."""

    value: float
    limit: float


def amplitude_moments(solution: GibbsSolution) -> tuple[float, float]:
    """E|a| and E a²."""
    weights, means = solution.tilt.weights, solution.tilt.amplitudes
    variance = solution.dual.temperature / solution.dual.decay
    scaled = means / np.sqrt(2 * variance)
    folded = means * erf(scaled) + np.sqrt(2 * variance / np.pi) * np.exp(-(scaled**2))
    return float(weights @ folded), float(weights @ means**2 + variance)


def gibbs_bounds(solution: GibbsSolution) -> dict[str, Bound]:
    """The bounds for |φ| ≤ 1, scaled by the largest |φ| of this neuron."""
    dual, tilt = solution.dual, solution.tilt
    form, decay, variance = dual.objective.form, dual.decay, dual.temperature / dual.decay
    size = float(np.linalg.norm(dual.target))
    most_field = np.inf if size else 0.0
    if dual.traits.bounded:
        sample = tilt.nodes[:, :: 1 + len(tilt.weights) // 256]
        trials = np.hstack([sample, sample * _FAR, sample * -_FAR, sample * 0])
        most_field = size * Design(form, dual.x, trials).largest()
    most_log = dual.gain * most_field**2
    largest = float(np.abs(tilt.amplitudes).max())
    mean_absolute, mean_square = amplitude_moments(solution)
    log_ratio = max(tilt.log_partition, dual.gain * (decay * largest) ** 2 - tilt.log_partition)
    return {
        "residual_norm": Bound((2 * tilt.loss) ** 0.5, size),
        "loss": Bound(tilt.loss, size**2 / 2),
        "largest_field": Bound(decay * largest, most_field),
        "largest_mean_amplitude": Bound(largest, most_field / decay),
        "mean_amplitude_norm": Bound(
            float(tilt.weights @ tilt.amplitudes**2) ** 0.5, size / (2 * decay**0.5)
        ),
        "mean_absolute_amplitude": Bound(mean_absolute, most_field / decay + (2 * variance / np.pi) ** 0.5),
        "mean_square_amplitude": Bound(
            mean_square, min((most_field / decay) ** 2, size**2 / (4 * decay)) + variance
        ),
        "log_partition": Bound(tilt.log_partition, most_log),
        "largest_log_density_ratio": Bound(log_ratio, most_log),
    }
