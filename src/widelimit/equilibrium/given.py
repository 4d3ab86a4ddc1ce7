"""The Gibbs measure ρ_s of a given bounded field s, which need not be the minimiser's, nor be smooth.

There is nothing to minimise, so all that remains is to integrate exp(s²/(2λβ) − V/β): on the lattice, or for
many hidden parameters by sequential Monte Carlo, which needs no derivative of s.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import TOO_COLD, Dual, Expansion, GibbsSolution, Tilt
from widelimit.equilibrium.probes import FieldTraits, bound, prior_reach, probes
from widelimit.numerics.resampling import log_sum_exp
from widelimit.numerics.tempering import tempered_sample
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.errors import UnresolvedError

Field = Callable[[Floats], ArrayLike]

_POINTS_PER_CALL = 2**14  # This bounds the memory that the user's function may take.
_REPLICATES, _PARTICLES, _MOST_PARTICLES = 8, 512, 8192


@dataclass(frozen=True, eq=False)
class GivenField(Dual):
    """Stands in for the dual, so that the same lattice serves: its field ignores the residual."""

    function: Field

    acceptable: ClassVar[float] = 1e-2  # Across a jump, a lattice converges only as fast as its step.
    agreeing: ClassVar[int] = 3  # And there, two can agree by chance.

    def field(self, residual: Floats | None, z: Floats) -> Floats:
        values = np.empty(z.shape[1])
        for part in chunks(len(values), _POINTS_PER_CALL):
            rows = z[:, part].T.copy()
            if (some := np.asarray(self.function(rows), float)).shape != (len(rows),):
                raise ValueError(
                    f"field must give one number for each row z = (w, b); for shape {rows.shape} it gave "
                    f"shape {some.shape}."
                )
            values[part] = some
        if not np.isfinite(values).all():
            raise ValueError(f"field is not finite at z = {z[:, np.isfinite(values).argmin()]}.")
        return values

    def field_on(self, z: Floats) -> Callable[[Floats], Floats]:
        values = self.field(None, z)
        return lambda residual: values

    @cached_property
    def largest(self) -> float:
        """The largest |s| seen, from very near the origin to very far from it."""
        with np.errstate(all="ignore"):
            values = self.field(None, probes(self.objective.hidden_size, 8192))
        if (largest := bound(values)) == np.inf:
            raise ValueError(f"field must be bounded, but it grows to {abs(values).max():.3g} far out.")
        return largest

    @property
    def traits(self) -> FieldTraits:
        return FieldTraits(bounded=True, mirrored=False)

    @property
    def scale(self) -> float:
        """The size of y, or of the mean amplitudes if that is more."""
        return max(super().scale, self.largest / self.decay)

    def minimise(self, z: Floats, log_prior: Floats, *_: object, **__: object) -> Tilt:
        """ρ_s on these nodes, with its free energy: β·KL(ρ_s ‖ prior) is E s²/λ − β log Z."""
        field = self.field(None, z)
        log_weights = log_prior + self.gain * field**2
        log_partition = log_sum_exp(log_weights)
        weights, amplitudes = np.exp(log_weights - log_partition), -field / self.decay
        residual = self.residual_of(Expansion(z, weights * amplitudes))
        entropy = weights @ field**2 / self.decay - self.temperature * log_partition
        return Tilt(z, weights, amplitudes, residual, log_partition, float(residual @ residual / 2 + entropy))


def _draws(given: GivenField, count: int, rng: np.random.Generator) -> tuple[Floats, Floats, float]:
    """A sample of ν[s], each point's share of the prior in logarithms, and log ∫exp(−V/β)."""
    size = given.objective.hidden_size

    def log_prior(z: Floats) -> Floats:
        return -potential_at(given.objective, z) / given.temperature

    # A normal law this wide covers every z where the field can outweigh the potential.
    reach = prior_reach(given.objective, given.largest**2 / (2 * given.decay) + size * given.temperature)
    sample = partial(tempered_sample, deviation=reach.max() / size**0.5, shape=(size, count), rng=rng)
    z, log_mass = sample(lambda z: log_prior(z) + given.gain * given.field(None, z) ** 2)
    log_total = sample(log_prior)[1] if given.log_prior_mass is None else given.log_prior_mass
    return z, log_mass - log_total - np.log(count) - given.gain * given.field(None, z) ** 2, log_total


def sample_given_field(given: GivenField, tolerance: float, rng: np.random.Generator) -> GibbsSolution:
    """ρ_s, to `tolerance` relative to the scale of y or of the amplitudes."""
    count = _PARTICLES
    while True:
        nodes, shares, totals = zip(
            *(_draws(given, count, one) for one in rng.spawn(_REPLICATES)), strict=True
        )
        tilts = list(map(given.minimise, nodes, shares))
        tilt = given.minimise(np.hstack(nodes), np.hstack(shares) - np.log(_REPLICATES))
        # That pools the replicates by their mass. If some missed a well, it differs from their plain mean.
        even = Expansion(tilt.nodes, np.hstack([one.weights * one.amplitudes for one in tilts]) / _REPLICATES)
        scatter = np.var([one.residual for one in tilts], axis=0, ddof=1).sum() / _REPLICATES
        error = float(np.sqrt(scatter + np.sum((given.residual_of(even) - tilt.residual) ** 2)))
        if (excess := error / (tolerance * given.scale)) <= 1:
            break
        if count * max(excess, 2) > _MOST_PARTICLES:
            raise UnresolvedError(
                f"{len(tilt.weights):,} particles still leave a relative error of {error / given.scale:.2g}, "
                f"and tolerance={tolerance:g} is out of reach; {TOO_COLD}."
            )
        count *= 2
    energies = np.array([[one.free_energy, given.temperature * one.log_partition] for one in (tilt, *tilts)])
    gaps = energies[1:] - energies[0]
    energy_error = np.sqrt(np.sum(gaps.var(axis=0, ddof=1) / _REPLICATES + gaps.mean(axis=0) ** 2))
    tilt, replicates = tilt._replace(log_partition=max(tilt.log_partition, 0.0)), map(Expansion.of, tilts)
    return GibbsSolution(given, tilt, np.mean(totals), error, energy_error, (even,), tuple(replicates))
