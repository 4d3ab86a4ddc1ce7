"""The convex dual of the free energy on a fixed set of nodes, minimised by damped Newton steps.

With u = √weight·(y − ŷ) on the rows, and the field s = −uᵀ√weight·φ on nodes of prior mass q,

    D(u) = |u|²/2 − u·√weight·y + β log Σ q exp(s²/(2λβ)).

The free energy is −min D. The Hessian is I + Cov(aφ)/β, so no error exceeds the size of the gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from widelimit.equilibrium.design import DesignMatrix
from widelimit.equilibrium.objective import Form, Objective
from widelimit.equilibrium.probes import FieldTraits, traits
from widelimit.numerics.resampling import systematic_sample
from widelimit.numerics.spectral import leading_modes
from widelimit.problem.data import Rule
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

# Up to this many rows Newton's method runs on all of them, and beyond it in a subspace.
_FEW_ROWS = 96
_MOST_STEPS, _MOST_ENRICHMENTS = 300, 200
TOO_COLD = "raise temperature, amplitude_decay or hidden_decay, or centre and scale the data"


class Tilt(NamedTuple):
    """A residual, and the prior as its field reweights, or tilts, it on the nodes."""

    nodes: Floats  # (hidden parameters, nodes)
    weights: Floats  # They sum to 1.
    amplitudes: Floats  # −s/λ, the mean of a given z.
    residual: Floats  # u
    log_partition: float = 0.0
    free_energy: float = 0.0

    @property
    def loss(self) -> float:
        """½E(ŷ − y)²."""
        return float(self.residual @ self.residual) / 2


class Expansion(NamedTuple):
    """A prediction Σ coefficient·φ_z(x)."""

    nodes: Floats
    coefficients: Floats

    @classmethod
    def of(cls, tilt: Tilt) -> "Expansion":
        """The prediction of a solution."""
        return cls(tilt.nodes, tilt.weights * tilt.amplitudes)

    def at(self, form: Form, x: Floats) -> Floats:
        """Its value at each row of `x`."""
        return DesignMatrix(form, x, self.nodes).over_nodes(self.coefficients)


@dataclass(frozen=True, eq=False)
class Dual:
    """The rows and the constants of D."""

    objective: Objective
    x: Floats
    root: Floats  # √weight
    target: Floats  # √weight·y
    temperature: float

    # The error, relative to `scale`, that a lattice may be left with at its size limit.
    acceptable: ClassVar[float] = 1e-4
    agreeing: ClassVar[int] = 2  # How many lattices in a row must agree.

    @classmethod
    def on(cls, objective: Objective, rule: Rule, temperature: float, **more: Any) -> Self:
        """The dual on the rows of `rule` that have weight."""
        kept = rule.weights > 0
        root = np.sqrt(rule.weights[kept])
        target = root * rule.target[kept]
        return cls(objective, rule.x[kept], root, target, temperature, **more)

    @property
    def decay(self) -> float:
        """λ."""
        return self.objective.amplitude_decay

    @property
    def gain(self) -> float:
        """1/(2λβ), which turns s² into a log density."""
        return 0.5 / self.decay / self.temperature

    @property
    def amplitude_variance(self) -> float:
        """β/λ, the variance of a given z."""
        return self.temperature / self.decay

    def square_masses(self, tilt: Tilt) -> Floats:
        """Each node's part of E a²."""
        return tilt.weights * (tilt.amplitudes**2 + self.amplitude_variance)

    @property
    def scale(self) -> float:
        """The size of y that tolerances refer to: its deviation, or a tenth of its size if that is more."""
        spread = np.linalg.norm(self.target - self.root * (self.root @ self.target))
        return float(max(spread, np.linalg.norm(self.target) / 10)) or 1.0

    @property
    def log_prior_mass(self) -> float | None:
        """log ∫exp(−V/β) if V is quadratic."""
        objective, variance = self.objective, self.temperature / self.objective.hidden_decay
        return (
            objective.hidden_size / 2 * float(np.log(2 * np.pi * variance)) if objective.quadratic else None
        )

    @property
    def traits(self) -> FieldTraits:
        """What the field is like."""
        return traits(self.objective.form, self.objective.data.dim)

    def design(self, z: Floats, *, reused: bool = False) -> DesignMatrix:
        """φ at the rows and these nodes."""
        return DesignMatrix(self.objective.form, self.x, z, reused=reused)

    def field_on(self, z: Floats) -> Callable[[Floats], Floats]:
        """The map from u to s at these nodes, for repeated use."""
        design = self.design(z, reused=True)
        return lambda residual: design.over_rows(-self.root * residual)

    def field(self, residual: Floats, z: Floats) -> Floats:
        """s at each node."""
        return self.design(z).over_rows(-self.root * residual)

    def residual_of(self, expansion: Expansion) -> Floats:
        """u for the predictions of `expansion`."""
        return self.target - self.root * expansion.at(self.objective.form, self.x)

    def stiff_directions(self, tilt: Tilt, samples: int, least: float) -> Floats:
        """Orthonormal rows that span where Cov(aφ)/β exceeds `least`, judged from a sample of the nodes."""
        mass = tilt.weights * (tilt.amplitudes**2 / self.temperature + 1 / self.decay)
        # Light nodes are drawn more often than their mass deserves: they hold the rare directions.
        chance = np.sqrt(mass) / np.sqrt(mass).sum()
        picked, copies = np.unique(systematic_sample(chance, samples, 0.5), return_counts=True)
        columns = self.design(tilt.nodes[:, picked]).dense(self.root)
        columns *= np.sqrt(mass[picked] * copies / (samples * chance[picked]))
        if len(columns) <= len(picked):
            values, vectors = leading_modes(columns @ columns.T)
            return vectors[:, values > least].T
        values, vectors = leading_modes(columns.T @ columns)
        return np.linalg.qr(columns @ vectors[:, values > least])[0].T

    def minimise(self, z: Floats, log_prior: Floats, start: Tilt, tolerance: float) -> Tilt:
        """The minimiser on nodes `z`, to a gradient of size `tolerance`, from a `start` on any nodes.

        With many rows, Newton's method runs in the span of the start's stiff directions, and each round adds
        the part of the true gradient that the span misses. Time and memory are then linear in the rows.
        """
        residual = start.residual
        if len(self.x) <= _FEW_ROWS:
            features = self.design(z).dense(self.root)
            return _Newton(self, z, log_prior, features, self.target).run(residual, tolerance)
        design = self.design(z, reused=True)
        basis = _extended(_extended(self.stiff_directions(start, 512, 1e-2), self.target), residual)
        features = design.over_rows(basis * self.root)
        for _ in range(_MOST_ENRICHMENTS):
            newton = _Newton(self, z, log_prior, features, basis @ self.target)
            tilt = newton.run(basis @ residual, tolerance / 2)
            residual = tilt.residual @ basis
            gradient = residual - self.target + self.root * design.over_nodes(tilt.weights * tilt.amplitudes)
            if np.linalg.norm(gradient) <= tolerance:
                return tilt._replace(residual=residual)
            basis = _extended(basis, gradient)
            features = np.vstack([features, design.over_rows(basis[len(features) :] * self.root)])
        raise UnresolvedError(f"The problem is too cold for Newton's method on this many rows; {TOO_COLD}.")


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


def _extended(basis: Floats, vector: Floats) -> Floats:
    """Orthonormal rows `basis`, with one more if `vector` is outside their span."""
    rest = vector
    for _ in range(2):  # One pass leaves rounding errors of the size of what it removed.
        rest = rest - (basis @ rest) @ basis
    size = np.linalg.norm(rest)
    return np.vstack([basis, rest / size]) if size > 1e-13 * np.linalg.norm(vector) else basis


class _Newton:
    """D in the coordinates of `features` (coordinates, nodes)."""

    def __init__(self, dual: Dual, z: Floats, log_prior: Floats, features: Floats, target: Floats) -> None:
        self._dual, self._z, self._log_prior = dual, z, log_prior
        self._features, self._target = features, target

    def _at(self, residual: Floats, amplitudes: Floats) -> Tilt:
        dual = self._dual
        weights = amplitudes * amplitudes
        weights *= dual.decay / (2 * dual.temperature)
        weights += self._log_prior
        top = weights.max()
        weights -= top
        # Weights that underflow would make the products below slow.
        np.exp(np.maximum(weights, -200.0, out=weights), out=weights)
        total = weights.sum()
        weights *= 1 / total
        log_partition = float(top + np.log(total))
        value = residual @ (residual / 2 - self._target) + dual.temperature * log_partition
        return Tilt(self._z, weights, amplitudes, residual, log_partition, -float(value))

    def _factor(self, tilt: Tilt, fitted: Floats) -> Floats:
        dual = self._dual
        spread = self._features * np.sqrt(dual.square_masses(tilt))
        hessian = spread @ spread.T - fitted[:, None] * fitted
        hessian.flat[:: len(hessian) + 1] += dual.temperature
        factor, failure = dpotrf(hessian.T, lower=True, overwrite_a=True)
        if failure:
            raise UnresolvedError(f"The problem is too cold to resolve in double precision; {TOO_COLD}.")
        return factor

    def run(self, start: Floats, tolerance: float) -> Tilt:
        """Newton steps, halved until D falls. A Hessian serves for as long as its steps work well."""
        dual, features = self._dual, self._features
        tilt = self._at(start, (start / dual.decay) @ features)
        previous, factor = np.inf, None
        for _ in range(_MOST_STEPS):
            fitted = features @ (tilt.weights * tilt.amplitudes)
            gradient = tilt.residual - self._target + fitted
            size = float(gradient @ gradient) ** 0.5
            if size <= tolerance:
                return tilt
            if not size < np.inf:
                break
            if factor is None or size > previous / 8:
                factor = self._factor(tilt, fitted)
            previous = size
            step = dpotrs(factor, gradient * -dual.temperature, lower=True)[0]
            shift, promised = (step / dual.decay) @ features, -float(gradient @ step)
            rounding = 1e-14 * (abs(tilt.free_energy) + dual.temperature * (1 + abs(tilt.log_partition)))
            while True:
                trial = self._at(tilt.residual + step, tilt.amplitudes + shift)
                if not promised > rounding or trial.free_energy >= tilt.free_energy + 0.1 * promised:
                    break
                step, shift, promised = step / 2, shift / 2, promised / 2
            tilt = trial
        raise UnresolvedError(f"The problem is too cold for Newton's method to converge; {TOO_COLD}.")
