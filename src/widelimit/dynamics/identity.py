"""Telling whether two ensembles answer one question, also across processes, machines and releases.

Checkpoints store these results. Each setting is therefore listed by hand, and a new one must leave the
digest as it is while it has its default.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from widelimit.dynamics.network import member_outputs, outputs
from widelimit.problem.data import Population, Table
from widelimit.problem.networks import MLP
from widelimit.problem.recipes import SGD
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

_ROWS, _NEURONS = 1024, 64


class Question(NamedTuple):
    """What an ensemble was asked."""

    problem: Problem
    x: Floats
    seed: int
    bootstrap: bool

    def matches(self, other: "Question") -> bool:
        """Whether both ask the same."""
        same = digest(self) == digest(other)
        return same and same_behaviour(behaviour(self.problem), behaviour(other.problem))


def digest(question: Question) -> str:
    """SHA-256 of the settings, the queries and the table."""
    problem = question.problem
    network, data, r = problem.network, problem.data, problem.recipe
    size = ("mlp", network.hidden) if isinstance(network, MLP) else (network.width, problem.parameters)
    training: tuple[object, ...]
    if isinstance(r, SGD):
        training = (r.step_size, r.steps, r.batch_size, r.weight_decay, r.weight_noise, r.average)
    else:
        name = "adam" if r.adaptive else "momentum"
        training = (name, r.learning_rate, r.epochs, r.batch_size, r.weight_decay, r.schedule)
    loss = () if problem.mean_field else (problem.loss, problem.outputs)
    total = hashlib.sha256(
        repr((*size, training, question.x.shape, (question.seed, question.bootstrap), *loss)).encode()
    )
    for array in (question.x, data.X, data.y, data.weights) if isinstance(data, Table) else (question.x,):
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


def behaviour(problem: Problem) -> Floats:
    """What the problem's functions give at fixed points, since they have no digest. No table is read."""
    rng, data, network = np.random.default_rng(0), problem.data, problem.network
    parts = [*data.draw(rng, _ROWS)] if isinstance(data, Population) else []
    x = parts[0][:_NEURONS] if parts else rng.standard_normal((_NEURONS, data.dim))
    if isinstance(network, MLP):
        layers = network.initial(rng, data.dim)
        return _joined(*parts, outputs(network, layers, x), outputs(network, layers, 30 * x))
    return _joined(*parts, *_neurons(problem, rng, x))


def behaviour_in_version_1(problem: Problem) -> Floats:
    """As `behaviour`, but version 1 read a sample of a table's rows."""
    rng = np.random.default_rng(0)
    rows, labels = problem.data.draw(rng, _ROWS)
    return _joined(rows, labels, *_neurons(problem, rng, rows[:_NEURONS]))


def _neurons(problem: Problem, rng: np.random.Generator, x: Floats) -> tuple[Floats, Floats]:
    """Some initial weights, and single neurons' values."""
    initial = problem.init.sample(rng, _NEURONS, problem.parameters).T
    # Trained weights lie far from the initial ones, and two neurons may differ only there.
    theta = np.hstack([initial, 3 * rng.standard_normal(initial.shape)])
    return initial.ravel(), member_outputs(problem.model, theta.T[:, :, None], x).T.ravel()


def _joined(*parts: Floats) -> Floats:
    """One flat array, with at most eight columns of each matrix."""
    return np.concatenate([part.reshape(len(part), -1)[:, :8].ravel() for part in parts])


def same_behaviour(first: Floats, second: Floats) -> bool:
    """Equal to five digits: functions may round differently on another machine."""
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-5, atol=1e-6, equal_nan=True)
