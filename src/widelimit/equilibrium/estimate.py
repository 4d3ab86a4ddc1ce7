"""What a solver of the Gibbs problem hands to the result."""

from typing import NamedTuple

import numpy as np

from widelimit.equilibrium.dual import Dual, Mixture, Tilt


class Estimate(NamedTuple):
    """A solution, with what its error is judged from."""

    dual: Dual
    tilt: Tilt
    mirrored: bool  # Each node stands for z and −z, with half its weight at each.
    log_prior_mass: float | None  # log ∫exp(−V/β), where it is known.
    error: float
    free_energy_error: float
    others: tuple[Mixture, ...]  # The same solution with less effort.
    replicates: tuple[Mixture, ...]  # Independent solutions, of which `tilt` is the mean.


def log_prior_mass(dual: Dual) -> float | None:
    """log ∫exp(−V/β) if V is quadratic."""
    objective = dual.objective
    if not objective.quadratic:
        return None
    return objective.hidden_size / 2 * float(np.log(2 * np.pi * dual.temperature / objective.hidden_decay))
