"""What a solver of the Gibbs problem hands to the result."""

from typing import NamedTuple

from widelimit.equilibrium.dual import Dual, Expansion, Tilt


class GibbsSolution(NamedTuple):
    """A solution, with what its error is judged from."""

    dual: Dual
    tilt: Tilt
    log_prior_mass: float | None  # log ∫exp(−V/β), where it is known.
    error: float
    free_energy_error: float
    others: tuple[Expansion, ...] = ()  # Rougher solutions, whose gaps to this one count as its error.
    replicates: tuple[Expansion, ...] = ()  # Independent solutions, of which `tilt` is the mean.
    mirrored: bool = False  # Each node stands for z and −z, with half its weight at each.
