"""The Gibbs measure ρ_s of a given bounded field s, which need not be the minimiser's, nor be smooth.

There is nothing to minimise, so all that remains is to integrate exp(s²/(2λβ) − V/β): on the lattice, or for
many hidden parameters by sequential Monte Carlo, which needs no derivative of s.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from widelimit.equilibrium.design import FieldTraits, potential_at
from widelimit.equilibrium.dual import TOO_COLD, Dual, Expansion, Tilt
from widelimit.equilibrium.solution import GibbsSolution
from widelimit.numerics.resampling import log_sum_exp
from widelimit.numerics.tempering import tempered_sample
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.errors import UnresolvedError

Field = Callable[[Floats], ArrayLike]

_POINTS_PER_CALL = 2**14
_RADII, _PROBES = np.logspace(-4, 6, 41), 128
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

    def probes(self) -> Floats:
        """Normal draws of each of `_RADII` as deviation, of shape (hidden parameters, radii × draws)."""
        draws = np.random.default_rng(0).standard_normal((self.objective.hidden_size, len(_RADII), _PROBES))
        return (draws * _RADII[:, None]).reshape(len(draws), -1)

    @cached_property
    def largest(self) -> float:
        """The largest |s| seen, from very near the origin to very far from it."""
        with np.errstate(all="ignore"):
            sizes = np.abs(self.field(None, self.probes())).reshape(len(_RADII), -1)
        if sizes.max() > 1.5 * sizes[_RADII <= 1e3].max():
            raise ValueError(f"field must be bounded, but it grows to {sizes.max():.3g} far from the origin.")
        return float(sizes.max())

    @property
    def traits(self) -> FieldTraits:
        return FieldTraits(bounded=True, mirrored=False)

    @property
    def scale(self) -> float:
        """The size of y, or of the mean amplitudes if that is more."""
        return max(super().scale, self.largest / self.decay)

    def minimise(self, z: Floats, log_prior: Floats, *_: Any, **__: Any) -> Tilt:
        field = self.field(None, z)
        log_weights = log_prior + self.gain * field**2
        log_partition = log_sum_exp(log_weights)
        return self.measure(z, np.exp(log_weights - log_partition), field, log_partition)

    def measure(self, z: Floats, weights: Floats, field: Floats, log_partition: float) -> Tilt:
        """ρ_s on weighted nodes of ν[s], with its free energy: β·KL(ρ_s ‖ prior) is E s²/λ − β log Z."""
        amplitudes = -field / self.decay
        residual = self.residual_of(Expansion(z, weights * amplitudes))
        entropy = weights @ field**2 / self.decay - self.temperature * log_partition
        return Tilt(z, weights, amplitudes, residual, log_partition, float(residual @ residual / 2 + entropy))


def _wide_deviation(given: GivenField) -> float:
    """A normal law this wide covers every z where the tilt can outweigh the potential."""
    energies = np.median(potential_at(given.objective, given.probes()).reshape(len(_RADII), -1), axis=1)
    rise = (energies - np.minimum.accumulate(energies)) / given.temperature
    beyond = rise >= given.gain * given.largest**2 + given.objective.hidden_size
    if not beyond.any():
        raise ValueError("potential must be confining, but it does not grow in every direction of z.")
    return float(_RADII[beyond.argmax()])


def _replicate(given: GivenField, count: int, rng: np.random.Generator) -> tuple[Tilt, float]:
    """One independent sample of ρ_s, and its estimate of log ∫exp(−V/β)."""

    def log_prior(z: Floats) -> Floats:
        return -potential_at(given.objective, z) / given.temperature

    sample = partial(
        tempered_sample, deviation=_wide_deviation(given), shape=(given.objective.hidden_size, count), rng=rng
    )
    z, log_mass = sample(lambda z: log_prior(z) + given.gain * given.field(None, z) ** 2)
    log_prior_mass = sample(log_prior)[1] if given.log_prior_mass is None else given.log_prior_mass
    tilt = given.measure(z, np.full(count, 1 / count), given.field(None, z), log_mass - log_prior_mass)
    return tilt, log_prior_mass


def sample_given_field(given: GivenField, tolerance: float, rng: np.random.Generator) -> GibbsSolution:
    """ρ_s, to `tolerance` relative to the scale of y or of the amplitudes."""
    count = _PARTICLES
    while True:
        tilts, log_prior_masses = zip(
            *(_replicate(given, count, one) for one in rng.spawn(_REPLICATES)), strict=True
        )
        z = np.hstack([one.nodes for one in tilts])
        log_partitions = np.array([one.log_partition for one in tilts])
        # A replicate that missed a well has less mass, so weighing them by mass shows a bias that they share.
        field, by_mass = given.field(None, z), np.exp(log_partitions - log_sum_exp(log_partitions))
        tilt, other = (
            given.measure(z, np.repeat(shares / count, count), field, max(shares @ log_partitions, 0.0))
            for shares in (np.full(_REPLICATES, 1 / _REPLICATES), by_mass)
        )
        scatter = np.var([one.residual for one in tilts], axis=0, ddof=1).sum() / _REPLICATES
        error = float(np.sqrt(scatter + np.sum((other.residual - tilt.residual) ** 2)))
        excess = error / (tolerance * given.scale)
        if excess <= 1:
            break
        if count * max(excess, 2) > _MOST_PARTICLES:
            raise UnresolvedError(
                f"{len(field):,} particles still leave a relative error of {error / given.scale:.2g}, and "
                f"tolerance={tolerance:g} is out of reach; {TOO_COLD}."
            )
        count *= 2
    energies = [[one.free_energy, given.temperature * one.log_partition] for one in tilts]
    energy_error = np.linalg.norm(np.std(energies, axis=0, ddof=1)) / np.sqrt(_REPLICATES)
    return GibbsSolution(
        dual=given,
        tilt=tilt,
        mirrored=False,
        log_prior_mass=float(np.mean(log_prior_masses)),
        error=error,
        free_energy_error=float(np.hypot(energy_error, other.free_energy - tilt.free_energy)),
        others=(Expansion.of(other),),
        replicates=tuple(map(Expansion.of, tilts)),
    )
