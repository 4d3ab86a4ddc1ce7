"""Where the hidden density has mass: a coarse lattice of cells, in a box that sizes itself."""

from functools import cache, reduce
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import TOO_COLD, Dual
from widelimit.equilibrium.objective import Form
from widelimit.numerics.resampling import log_sum_exp, systematic_sample
from widelimit.runtime.arrays import Floats, Mask
from widelimit.runtime.compilation import compiled

_FIRST_REACH = 11.0  # In deviations of the prior.
_GROWTH, _FARTHEST = 1.7, 1e12
_FEWEST_CELLS = 12  # From the centre of the box to a face.
_CELL_IN_FEATURE_LENGTHS = 0.5
# Probes lie on shells of these sizes, in units of the box, to see mass that the box does not touch.
_SHELLS = np.array([0.5, 0.62, 0.78, 1.0, 1.3, 1.8, 3.0, 8.0])
_DIRECTIONS = {1: 2, 2: 64, 3: 512}
# Between the probes, a bounded field is taken to reach this many times the largest square seen.
_UNSEEN_FIELD, _UNSEEN_SLOPE = 1.25, 1.05
# A cell that is this many nats above the cutoff, and was left out, spoils the solve that left it out.
_SLACK = 3.0
# Leaving out cells lighter than this still gives a fair start for a finer lattice.
_LOG_SMALL_MASS = -9.0
Coverage = Literal["all", "most", "poor"]


_TOO_WIDE = "wide; raise hidden_decay or amplitude_decay, or scale the data to about unit variance"
_UNBOUNDED = ". With an unbounded activation, mass can escape to infinity unless V grows faster than |z|²"


class TooManyNodesError(Exception):
    """A lattice would be larger than the budget. The message completes "the density is too"."""


@compiled("form")
def _feature_lengths(form: Form, x: Array, z: Array) -> Array:
    def steepest(row: Array) -> tuple[Array, Array]:
        features, one = form.unit(row[None], z), jnp.ones(1)
        bends = jnp.einsum("ppj->pj", features.hessian(one))
        return (features.gradient(one)[1:] ** 2).max(axis=1), (bends[1:] ** 2).max(axis=1)

    slopes, bends = jax.vmap(steepest)(x)
    return jnp.where(bends.sum(axis=0) > 0, jnp.sqrt(slopes.sum(axis=0) / bends.sum(axis=0)), jnp.inf)


@cache
def _trial_parameters(size: int) -> Floats:
    """Parameters of every size, so that some fall where the neuron bends, whatever the scale of x."""
    return ndtri(np.random.default_rng(0).random((size, 64))) * np.logspace(-5, 1, 64)


@cache
def _unit_probes(size: int, mirrored: bool) -> Floats:
    """Evenly spread points of the shells, of shape (size, shells × directions)."""
    count = _DIRECTIONS[size]
    index = np.arange(count) + 0.5
    if size == 3:  # A Fibonacci spiral.
        height, angle = 1 - 2 * index / count, np.pi * (1 + 5**0.5) * index
        points = np.vstack([height, np.sqrt(1 - height**2) * np.array([np.cos(angle), np.sin(angle)])])
    else:
        points = np.array([np.sin(2 * np.pi * index / count), np.cos(2 * np.pi * index / count)])[:size]
    points = points[:, points[0] > 0] if mirrored else points
    return (points[:, None] * _SHELLS[:, None]).reshape(size, -1)


def _ceiling(values: Floats) -> Floats:
    """The most that a smooth function reaches in each inner cell, from its values at the cells' centres."""
    inner = (slice(1, -1),) * values.ndim
    top = values[inner].copy()
    for axis in range(values.ndim):
        before, after = (
            values[(*inner[:axis], part, *inner[axis + 1 :])] for part in (slice(-2), slice(2, None))
        )
        top += np.abs(after - before) / 4 + np.abs(after + before - 2 * values[inner]) / 6
    return top


def _prior_reach(dual: Dual) -> Floats:
    """How far along each axis the prior has mass."""
    objective, size = dual.objective, dual.objective.hidden_size
    if objective.quadratic:
        return np.full(size, _FIRST_REACH * (dual.temperature / objective.hidden_decay) ** 0.5)
    directions = np.hstack([_unit_probes(size, False)[:, : _DIRECTIONS[size]], np.eye(size), -np.eye(size)])
    z = (directions[:, :, None] * np.logspace(-6, 5, 89)).reshape(size, -1)
    energies = potential_at(objective, z) / dual.temperature
    reach = np.abs(z[:, energies <= energies.min() + _FIRST_REACH**2 / 2]).max(axis=1)
    if reach.max() > 4e4:
        raise ValueError("potential must be confining, but it does not grow in every direction of z.")
    return np.maximum(1.4 * reach, reach.max() * 1e-6)


class _Box:
    """Cells that reach `reach` from the origin, and probes round them. Cell i spans [i, i + 1]·`spacing`."""

    def __init__(self, dual: Dual, reach: Floats, spacing: Floats, mirrored: bool, most_nodes: int) -> None:
        counts, size = np.ceil(reach / spacing - 1e-9), len(reach)
        if not (2 * counts + 2).prod() <= most_nodes * (1 + mirrored) or reach.max() > _FARTHEST:
            raise TooManyNodesError(_TOO_WIDE + ("" if dual.traits.bounded else _UNBOUNDED))
        self.reach, self.spacing = counts * spacing, spacing
        self.first = -counts.astype(np.intp)[:, None]
        self.first[0] *= not mirrored
        # One more cell at each end gives the outer cells their neighbours.
        self.shape = tuple((counts - self.first[:, 0] + 2).astype(int).tolist())
        mesh = (np.indices(self.shape).reshape(size, -1) + (self.first - 0.5)) * spacing[:, None]
        self.probes, self.inside = _unit_probes(size, mirrored) * self.reach[:, None], mesh.shape[1]
        z = np.hstack([mesh, self.probes])
        self.field = dual.field_on(z)
        energies = np.minimum(potential_at(dual.objective, z) / dual.temperature, 1e100)
        self.log_prior = np.log(spacing.prod() * (1 + mirrored)) - energies

    def holding(self, points: Floats) -> Mask:
        """Which cells hold one of these points."""
        cells = np.zeros(np.subtract(self.shape, 2), bool)
        cells[tuple(np.floor(points / self.spacing[:, None]).astype(np.intp) - self.first)] = True
        return cells

    def extent(self, cells: Mask) -> Floats:
        """How far a box must reach along each axis to hold these cells with a margin."""
        return (
            np.abs(np.array(np.nonzero(cells)) + (self.first + 0.5)).max(axis=1, initial=0) + 1
        ) * self.spacing


class HiddenSupport:
    """The cells that hold more than `negligible` of the mass, under the latest field.

    Where the density is the same at z and −z, only cells with z₀ > 0 are used, and each counts twice.
    """

    def __init__(self, dual: Dual, negligible: float, most_nodes: int) -> None:
        objective = dual.objective
        self._dual, self._cutoff, self._most_nodes = dual, np.log(negligible), most_nodes
        self._bounded, mirrored = dual.traits
        self.mirrored = mirrored and objective.quadratic
        size, rows = objective.hidden_size, dual.x[systematic_sample(dual.root**2, 32, 0.5)]
        lengths = np.asarray(_feature_lengths(objective.form, rows, _trial_parameters(size)))
        self._widest = _CELL_IN_FEATURE_LENGTHS * lengths
        self._box = self._box_of(_prior_reach(dual))
        self._centres = np.empty((size, 0))
        self.spacing = self._box.spacing  # The sides of the chosen cells.

    def _box_of(self, reach: Floats) -> _Box:
        spacing = np.minimum(self._widest, reach / _FEWEST_CELLS)
        return _Box(self._dual, reach, spacing, self.mirrored, self._most_nodes)

    def update(self, residual: Floats, log_mass: float | None) -> Coverage:
        """Choose the cells anew, and say how well the last choice held the mass.

        Unless it held all, its cells are kept too, so that the choice cannot go round in circles.

        Args:
            residual: The last solution.
            log_mass: The logarithm of ∫exp(s²/(2λβ) − V/β) that it found, or `None` at the start.
        """
        while True:
            box = self._box
            ceiling, suspected = self._mass_bounds(residual, log_mass)
            earlier = box.holding(self._centres)
            coverage = self._coverage(ceiling[~earlier].max(initial=-np.inf))
            short = np.maximum(box.extent(ceiling > self._cutoff), suspected) > box.reach
            if short.any():
                self._box = self._box_of(box.reach * np.where(short, _GROWTH, 1))
            # A field that left much mass out is too wrong to size the box by: solve again first.
            if not short.any() or (coverage == "poor" and log_mass is not None):
                break
        # A solve on too few cells is wasted, and one on too many is cheap.
        heavy = ceiling > (1.5 if coverage == "poor" else 1) * self._cutoff
        self._cells = np.array(np.nonzero(heavy if coverage == "all" else heavy | earlier)) + box.first
        self.spacing = box.spacing
        self._centres = (self._cells + 0.5) * box.spacing[:, None]
        return coverage

    def _coverage(self, log_missed: float) -> Coverage:
        if log_missed <= self._cutoff + _SLACK:
            return "all"
        return "most" if log_missed < _LOG_SMALL_MASS else "poor"

    def _mass_bounds(self, residual: Floats, log_mass: float | None) -> tuple[Floats, Floats]:
        """The most log mass that each cell can hold, and how far out the probes suspect mass."""
        dual, box, densities = self._dual, self._box, []
        if log_mass is not None:
            log_tilt = dual.gain * box.field(residual) ** 2
            if self._bounded:
                shells = log_tilt[box.inside :].reshape(len(_SHELLS), -1)
                shells[:] = _UNSEEN_FIELD * shells.max(axis=1, keepdims=True)
            else:  # Far out, s² and V may grow alike, and the slightest excess between probes wins.
                log_tilt[-box.probes.shape[1] // len(_SHELLS) :] *= _UNSEEN_SLOPE
            densities.append(box.log_prior + log_tilt - log_mass)
        if log_mass is None or not dual.objective.quadratic:  # The prior's own mass must be integrated too.
            densities.append(box.log_prior - log_sum_exp(box.log_prior[: box.inside]))
        ceiling = reduce(np.maximum, (_ceiling(one[: box.inside].reshape(box.shape)) for one in densities))
        suspect = ~(reduce(np.maximum, densities)[box.inside :] <= self._cutoff)
        return ceiling, np.abs(box.probes[:, suspect]).max(axis=1, initial=0)

    def nodes(self, step: Floats) -> Floats:
        """The points (k + ½)·`step`, for whole k, that fall in the chosen cells."""
        index, spacing = self._cells, self.spacing
        size, fineness = len(index), spacing / step
        if index.shape[1] * fineness.prod() > self._most_nodes:
            raise TooManyNodesError(f"sharp; {TOO_COLD}")
        # Along each axis a cell holds ⌈fineness⌉ points, or one fewer.
        low, high = (np.ceil((index + face) * fineness[:, None] - 0.5) for face in (0, 1))
        points = low[:, :, None] + np.indices(np.ceil(fineness).astype(int).tolist()).reshape(size, 1, -1)
        within = (points < high[:, :, None]).all(axis=0).ravel()
        return (points.reshape(size, -1).compress(within, axis=1) + 0.5) * step[:, None]
