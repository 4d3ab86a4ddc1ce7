"""Trial values of the hidden parameters, at every scale, which show what a neuron or a potential is like."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from widelimit.equilibrium.design import DesignMatrix, potential_at
from widelimit.equilibrium.objective import Form, Objective
from widelimit.problem.neurons import Dense
from widelimit.runtime.arrays import Floats

_RADII = np.logspace(-6, 6, 97)


@cache
def directions(size: int) -> Floats:
    """Unit vectors, as columns: along each axis, and random ones."""
    random = np.random.default_rng(0).standard_normal((size, 4 * 4 ** min(size, 3)))
    return np.hstack([np.eye(size), -np.eye(size), random / np.linalg.norm(random, axis=0)])


def probes(size: int, count: int, largest: float = 1e6) -> Floats:
    """Points (size, count) in random directions, whose lengths rise evenly in the logarithm."""
    return np.random.default_rng(0).standard_normal((size, count)) * np.geomspace(1e-5, largest, count)


def bound(values: Floats) -> float:
    """The largest of `values` (..., probes) in size, or infinity if they still grow in the last quarter."""
    largest, nearer = np.abs(values).max(), np.abs(values[..., : values.shape[-1] * 3 // 4]).max()
    return float(largest) if largest <= 1.5 * nearer else np.inf


class FieldTraits(NamedTuple):
    """What a neuron φ, and so any field of it, is like as a function of z."""

    bounded: bool
    mirrored: bool  # φ at −z is φ at z, or minus it.


@lru_cache(maxsize=64)
def traits(form: Form, inputs: int) -> FieldTraits:
    """Found by trying the neuron on random inputs."""
    x, z = (
        np.random.default_rng(0).normal(size=(32, inputs)),
        probes(form.neuron.parameters(inputs) - 1, 1024),
    )
    values, mirror = (DesignMatrix(form, x, nodes).dense() for nodes in (z, -z))
    # Only for Dense do random inputs speak for all inputs.
    mirrored = isinstance(form.neuron, Dense) and any(
        np.allclose(mirror, sign * values, rtol=1e-13, atol=0) for sign in (1, -1)
    )
    return FieldTraits(bound(values) < np.inf, mirrored)


def prior_reach(objective: Objective, energy: float) -> Floats:
    """How far along each axis V stays within this `energy` of its least value."""
    size = objective.hidden_size
    if objective.quadratic:
        return np.full(size, np.sqrt(2 * energy / objective.hidden_decay))
    z = (directions(size)[:, :, None] * _RADII).reshape(size, -1)
    potentials = potential_at(objective, z)
    reach = np.abs(z[:, potentials <= potentials.min() + energy]).max(axis=1)
    if reach.max() > _RADII[-1] / 10:
        raise ValueError("potential must be confining, but it does not grow in every direction of z.")
    return np.maximum(reach, reach.max() * _RADII[0]) * _RADII[1] / _RADII[0]
