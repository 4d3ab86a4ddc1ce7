"""The theory's bounds on the Gibbs minimiser, beside the values that they bound."""

from typing import NamedTuple

import numpy as np
from scipy.special import erf

from widelimit.equilibrium.dual import Dual, GibbsSolution, Tilt
from widelimit.equilibrium.given import GivenField
from widelimit.equilibrium.probes import bound, probes


class Bound(NamedTuple):
    """A quantity, and the most that the theory allows it to be."""

    value: float
    limit: float


def amplitude_moments(solution: GibbsSolution) -> tuple[float, float]:
    """E|a| and E a²."""
    weights, means = solution.tilt.weights, solution.tilt.amplitudes
    variance = solution.dual.amplitude_variance
    scaled = means / np.sqrt(2 * variance)
    folded = means * erf(scaled) + np.sqrt(2 * variance / np.pi) * np.exp(-(scaled**2))
    return float(weights @ folded), float(weights @ means**2 + variance)


def _largest_field(dual: Dual, tilt: Tilt) -> float:
    """The C of |s| ≤ C. For the minimiser it is ‖y‖ times the largest |φ|, which the theory takes as 1."""
    if isinstance(dual, GivenField):
        return max(dual.largest, dual.decay * float(np.abs(tilt.amplitudes).max()))
    size = float(np.linalg.norm(dual.target))
    # The nodes come first, since only the last probes are judged for growth.
    z = np.hstack([tilt.nodes[:, :: 1 + len(tilt.weights) // 64], probes(len(tilt.nodes), 192)])
    return size and size * bound(dual.design(z).dense())


def gibbs_bounds(solution: GibbsSolution) -> dict[str, Bound]:
    """The bounds that hold for any bounded field, and for the minimiser those in terms of ‖y‖ too."""
    dual, tilt = solution.dual, solution.tilt
    decay, variance, most_field = dual.decay, dual.amplitude_variance, _largest_field(dual, tilt)
    most_log, most_mean = dual.gain * most_field**2, most_field / decay
    largest = float(np.abs(tilt.amplitudes).max())
    mean_absolute, mean_square = amplitude_moments(solution)
    log_ratio = max(tilt.log_partition, dual.gain * (decay * largest) ** 2 - tilt.log_partition)
    of_minimiser, most_norm = {}, most_mean
    if not isinstance(dual, GivenField):
        size = float(np.linalg.norm(dual.target))
        most_norm = size / (2 * decay**0.5)
        of_minimiser = {
            "residual_norm": Bound((2 * tilt.loss) ** 0.5, size),
            "loss": Bound(tilt.loss, size**2 / 2),
            "largest_field": Bound(decay * largest, most_field),
            "largest_mean_amplitude": Bound(largest, most_mean),
            "mean_amplitude_norm": Bound(float(tilt.weights @ tilt.amplitudes**2) ** 0.5, most_norm),
        }
    return of_minimiser | {
        "mean_absolute_amplitude": Bound(mean_absolute, most_mean + (2 * variance / np.pi) ** 0.5),
        "mean_square_amplitude": Bound(mean_square, min(most_mean, most_norm) ** 2 + variance),
        "log_partition": Bound(tilt.log_partition, most_log),
        "largest_log_density_ratio": Bound(log_ratio, most_log),
    }
