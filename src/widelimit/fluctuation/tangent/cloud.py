"""What the tangent form needs of trained networks, whatever their architecture, and of their training."""

from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from widelimit.numerics.spectral import relaxation
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

KERNEL_NETWORKS, CLOUD_NETWORKS = 3, 8  # How many networks share the kernel, and how many lend neurons.
JITTER_RANK = 128


class Tangents(NamedTuple):
    """Networks linearised at some sites. Each array has one row for each site, in float32.

    Attributes:
        columns: The kernel of slow responses, against the landmarks.
        plain: The kernel of single steps, against the first `JITTER_RANK` landmarks.
        contributions: What each independent source of randomness would add to the output, if training
            cancelled nothing.
    """

    columns: Floats
    plain: Floats
    contributions: Floats


class Cloud(Protocol):
    """The neurons of a few networks, and fixed landmarks to read their kernel against."""

    @property
    def is_neuron(self) -> NDArray[np.bool_]:
        """For each source, whether it is a neuron; the others are random displacements of the weights."""

    def gram(self) -> Floats:
        """The kernel of slow responses between the landmarks."""

    def at(self, x: Floats, directions: Floats) -> Tangents:
        """At rows `x`, each with its `directions` (rows, sites, outputs)."""


class Dynamics(NamedTuple):
    """All that the theory reads of training in mean-field units.

    Attributes:
        duration: The training time.
        decay: The pull of every parameter towards zero.
        step_size: The length of a step.
        batch_size: Rows in each step.
        weight_noise: The standard deviation of the noise that each step adds to every parameter.
        averaged_steps: How many of the last iterates are averaged.
        inherited: The share of the neurons' spread that the initial weights gave, and not injected noise.
    """

    duration: float
    decay: float
    step_size: float
    batch_size: int
    weight_noise: float
    averaged_steps: int
    inherited: float

    @classmethod
    def of(cls, problem: Problem) -> Self | None:
        """None outside the papers' setting, where only real networks can set the scales."""
        if not problem.mean_field:
            return None
        sgd, inherited = problem.training, 1.0
        if sgd.weight_noise and sgd.steps:
            start = problem.init.sample(np.random.default_rng(0), 1024, problem.parameters)
            rate = 2 * sgd.step_size * sgd.weight_decay
            kept = start.var(axis=0).mean() * np.exp(-rate * sgd.steps)
            inherited = float(kept / (kept + sgd.weight_noise**2 * relaxation(rate, sgd.steps)))
        steps = sgd.step_size, sgd.batch_size, sgd.weight_noise, sgd.averaged_steps
        return cls(sgd.duration, sgd.weight_decay, *steps, inherited)
