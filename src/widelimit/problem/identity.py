"""Telling whether two jobs are the same, also across processes, where functions cannot be compared."""

import hashlib
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from widelimit.problem.data import Table
from widelimit.problem.neurons import neuron_values
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import precision

_ROWS, _NEURONS = 1024, 64


class Identity(NamedTuple):
    """A digest of a job's numbers, and what its functions give at fixed points."""

    digest: str
    behaviour: Floats

    @classmethod
    def of(cls, problem: Problem, x: Floats, *settings: object) -> "Identity":
        """The identity of `problem`, asked at `x`, with further plain `settings`."""
        data = problem.data
        plain = (problem.network.width, problem.parameters, astuple(problem.training), x.shape, settings)
        digest = hashlib.sha256(repr(plain).encode())
        for array in (x, data.X, data.y, data.weights) if isinstance(data, Table) else (x,):
            digest.update(np.ascontiguousarray(array).data)
        rng = np.random.default_rng(0)
        rows, labels = data.draw(rng, _ROWS)
        initial = problem.init.sample(rng, _NEURONS, problem.parameters).T
        # Trained weights lie far from the initial ones, and two neurons may differ only there.
        theta = np.hstack([initial, 3 * rng.standard_normal(initial.shape)])
        with precision(np.float64):
            values = np.asarray(
                neuron_values(problem.network.neuron, rows[:_NEURONS].astype(np.float64), theta)
            )
        parts = (rows[:, :8], labels, initial, values)
        return cls(digest.hexdigest(), np.concatenate([part.ravel() for part in parts]))

    def matches(self, other: "Identity") -> bool:
        """Whether both are one job. Functions may round differently on another machine."""
        if self.digest != other.digest or self.behaviour.shape != other.behaviour.shape:
            return False
        return bool(np.allclose(self.behaviour, other.behaviour, rtol=1e-5, atol=1e-6, equal_nan=True))
