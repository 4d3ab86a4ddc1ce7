"""Where the hidden density has mass: the cells of a coarse mesh, in a box that grows to hold them."""

from itertools import count

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.equilibrium.design import potential_at
from widelimit.equilibrium.dual import TOO_COLD, Dual, Tilt
from widelimit.equilibrium.objective import Form
from widelimit.equilibrium.probes import directions, prior_reach, probes
from widelimit.numerics.resampling import log_sum_exp, systematic_sample
from widelimit.runtime.arrays import Floats, Mask
from widelimit.runtime.compilation import compiled

_FIRST_ENERGY = 60.0  # The first box holds the prior down to exp(−60) of its peak.
_GROWTH = 1.7
_FEWEST_CELLS = 12  # From the centre of the box to a face.
# Probes lie on shells of these sizes, in units of the box, to see mass that the box does not touch.
_SHELLS = np.array([1.3, 1.8, 3.0, 8.0])
# Between probes, s² is taken to reach so many times the most on their shell; or, where it is unbounded and
# may grow as fast as V, so many times its value at each.
_UNSEEN_FIELD, _UNSEEN_SLOPE = 1.25, 1.05
_SLACK = 3.0  # A solve is repeated if it left out a cell whose log mass is this far above the cutoff.

_TOO_WIDE = "wide; raise hidden_decay or amplitude_decay, or scale the data to about unit variance"
_UNBOUNDED = ". With an unbounded activation, mass can escape to infinity unless V grows faster than |z|²"


class TooManyNodesError(Exception):
    """A lattice would be larger than the budget. The message completes "the density is too"."""


@compiled("form")
def _feature_lengths(form: Form, x: Array, z: Array) -> Array:
    """The distance along each axis of z over which φ bends: its steepest slope over its sharpest bend."""

    def steepest(row: Array) -> tuple[Array, Array]:
        features, one = form.unit(row[None], z), jnp.ones(1)
        bends = jnp.einsum("ppj->pj", features.hessian(one))
        return (features.gradient(one)[1:] ** 2).max(axis=1), (bends[1:] ** 2).max(axis=1)

    slopes, bends = jax.vmap(steepest)(x)
    return jnp.where(bends.sum(axis=0) > 0, jnp.sqrt(slopes.sum(axis=0) / bends.sum(axis=0)), jnp.inf)


def _ceiling(values: Floats) -> Floats:
    """The most that a smooth function reaches in each inner cell, from its values at the cells' centres."""
    inner = (slice(1, -1),) * values.ndim
    top = values[inner].copy()
    for axis in range(values.ndim):
        before, after = (values[(*inner[:axis], part, *inner[axis + 1 :])] for part in np.s_[:-2, 2:])
        top += np.abs(after - before) / 4 + np.abs(after + before - 2 * values[inner]) / 6
    return top


class HiddenSupport:
    """The cells that hold more than `negligible` of the mass, under the latest field.

    Cell i spans [i, i + 1]·`spacing`. Where the density is `mirrored`, the same at z and −z, only cells with
    z₀ > 0 are used, and each counts twice.
    """

    def __init__(self, dual: Dual, negligible: float, most_nodes: int) -> None:
        objective, size = dual.objective, dual.objective.hidden_size
        self._dual, self._cutoff, self._most_nodes = dual, np.log(negligible), most_nodes
        self.mirrored = dual.traits.mirrored and objective.quadratic
        rows = dual.x[systematic_sample(dual.root**2, 32, 0.5)]
        self._widest = np.asarray(_feature_lengths(objective.form, rows, probes(size, 64, 10.0))) / 2
        self._set_box(prior_reach(objective, _FIRST_ENERGY * dual.temperature))
        self._centres = np.empty((size, 0))
        self.update(np.zeros(len(dual.x)), None, self._centres)

    def _set_box(self, reach: Floats) -> None:
        """Lay a mesh that reaches this far from the origin, and probes round it."""
        dual, size = self._dual, len(reach)
        self.spacing = spacing = np.minimum(self._widest, reach / _FEWEST_CELLS)
        counts = np.ceil(reach / spacing - 1e-9)
        if not (2 * counts + 2).prod() <= self._most_nodes * (1 + self.mirrored) or reach.max() > 1e12:
            raise TooManyNodesError(_TOO_WIDE + ("" if dual.traits.bounded else _UNBOUNDED))
        self._reach, self._first = counts * spacing, -counts.astype(np.intp)[:, None]
        self._first[0] *= not self.mirrored
        # One more cell at each end gives the outer cells their neighbours.
        self._shape = (counts - self._first[:, 0] + 2).astype(int).tolist()
        mesh = (np.indices(self._shape).reshape(size, -1) + (self._first - 0.5)) * spacing[:, None]
        self._probes = np.kron(_SHELLS, directions(size)) * self._reach[:, None]
        z = np.hstack([mesh, self._probes])
        self._field = dual.field_on(z)
        energies = np.minimum(potential_at(dual.objective, z) / dual.temperature, 1e100)
        self._log_prior = np.log(spacing.prod() * (1 + self.mirrored)) - energies

    def update(self, residual: Floats, log_mass: float | None, wanted: Floats) -> bool:
        """Choose the cells anew, and say whether the last choice held the mass.

        If it did not, its cells are kept too, so that the choice cannot go round in circles.

        Args:
            residual: The last solution.
            log_mass: The logarithm of ∫exp(s²/(2λβ) − V/β) that it found, or `None` at the start.
            wanted: Points whose cells hold mass, whatever the coarse mesh says.
        """
        for growths in count():
            ceiling, suspects = self._log_masses(residual, log_mass)
            earlier = self._holding(self._centres)
            ceiling[self._holding(wanted)] = 0
            held = bool(ceiling[~earlier].max(initial=-np.inf) <= self._cutoff + _SLACK)
            edges = np.abs(self._centres_of(ceiling > self._cutoff)) + self.spacing[:, None]
            short = np.abs(np.hstack([edges, suspects])).max(axis=1, initial=0) > self._reach
            # The field of a solve that left mass out is too wrong to grow the box by more than once.
            if not short.any() or (growths and not held and log_mass is not None):
                break
            self._set_box(self._reach * np.where(short, _GROWTH, 1))
        # A solve on too few cells is wasted, so after one, take lighter cells too.
        chosen = ceiling > self._cutoff if held else earlier | (ceiling > 1.5 * self._cutoff)
        self._centres = self._centres_of(chosen)
        return held

    def _centres_of(self, cells: Mask) -> Floats:
        return (np.argwhere(cells).T + self._first + 0.5) * self.spacing[:, None]

    def _holding(self, points: Floats) -> Mask:
        cells = np.zeros(np.subtract(self._shape, 2), bool)
        index = (points / self.spacing[:, None] - self._first).astype(np.intp)
        cells.flat[np.ravel_multi_index(tuple(index), cells.shape, mode="clip")] = True
        return cells

    def beside_mass(self, tilt: Tilt, step: Floats) -> Floats:
        """The neighbours of heavy nodes, which follow a ridge that is too thin for the mesh to show."""
        per_cell = (self.spacing / step).prod()
        if (self.spacing / step).min() < 8:  # On a coarser one, light cells lie beside heavy nodes.
            return tilt.nodes[:, :0]
        heavy = tilt.nodes[:, tilt.weights * per_cell > np.exp(self._cutoff + 2 * _SLACK)]
        return np.hstack([heavy + shift[:, None] for shift in (*np.diag(step), *np.diag(-step))])

    def _log_masses(self, residual: Floats, log_mass: float | None) -> tuple[Floats, Floats]:
        """The most that each cell can hold, and the probes that may lie near mass."""
        dual, inside, densities = self._dual, np.prod(self._shape), []
        if log_mass is not None:
            log_tilt = dual.gain * self._field(residual) ** 2
            shells = log_tilt[inside:].reshape(len(_SHELLS), -1)
            most = shells.max(axis=1, keepdims=True)
            shells[:] = _UNSEEN_FIELD * most if dual.traits.bounded else _UNSEEN_SLOPE * shells
            densities.append(self._log_prior + log_tilt - log_mass)
        if log_mass is None or not dual.objective.quadratic:  # The prior's own mass must be integrated too.
            densities.append(self._log_prior - log_sum_exp(self._log_prior[:inside]))
        ceiling = np.max([_ceiling(one[:inside].reshape(self._shape)) for one in densities], axis=0)
        return ceiling, self._probes[:, ~(np.max(densities, axis=0)[inside:] <= self._cutoff)]

    def nodes(self, step: Floats) -> Floats:
        """The points (k + ½)·`step`, for whole k, that fall in the chosen cells."""
        index, size, fineness = (
            np.floor(self._centres / self.spacing[:, None]),
            len(step),
            self.spacing / step,
        )
        if index.shape[1] * fineness.prod() > self._most_nodes:
            raise TooManyNodesError(f"sharp; {TOO_COLD}")
        # Along each axis a cell holds ⌈fineness⌉ points, or one fewer.
        low, high = (np.ceil((index + face) * fineness[:, None] - 0.5) for face in (0, 1))
        points = low[:, :, None] + np.indices(np.ceil(fineness).astype(int).tolist()).reshape(size, 1, -1)
        within = (points < high[:, :, None]).all(axis=0).ravel()
        return (points.reshape(size, -1).compress(within, axis=1) + 0.5) * step[:, None]
