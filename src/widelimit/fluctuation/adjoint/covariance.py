"""The covariance formula (4.1) on one set of particles, whether they follow the flow or a coarse run."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from widelimit.fluctuation.observables import Observables, Probe, evaluate
from widelimit.problem.data import Rule
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks, pad, ratio

_QUERIES_PER_PASS = 256


class Carried(NamedTuple):
    """What the backward equation gives over a span of time.

    Attributes:
        probe: The test functions at its start.
        noise: ∫Cov(rG) ds, between each two of them.
        shift: How far any noise that was given to the particles moved each one's mean, to first order.
        row_effects: ∫rG ds at each row of a table, if that was asked for: (functions, rows).
        fourths: ∫E[(rG)⁴] ds, for each of the mixtures of them that were asked about.
    """

    probe: Probe
    noise: Floats
    shift: Floats
    row_effects: Floats
    fourths: Floats | float = 0.0


class Course(Protocol):
    """The particles' course through training, along which the backward equation can be solved."""

    @property
    def block(self) -> int:
        """How many test functions go through its program at once."""

    @property
    def precision(self) -> float:
        """How closely, in relative terms, a few test functions must span the others to replace them."""

    @property
    def rows(self) -> int:
        """At how many rows it gives `Carried.row_effects`."""

    def average(self, start: float, end: float) -> Floats:
        """The particles averaged over these times, which may be equal."""

    def carry_back(
        self, probe: Probe, start: float, end: float, source: Floats | None, mix: Floats
    ) -> Carried:
        """Go back from `end` to `start`, while gradients enter at the rate `source`."""


class Answer(NamedTuple):
    """Arrays are (times, queries), and `row_effects` has a last axis for the rows."""

    mean: Floats
    init: Floats
    sgd: Floats
    init_cumulant: Floats  # The fourth cumulants of the two parts, which are 0 for a normal law.
    sgd_cumulant: Floats
    row_effects: Floats

    @classmethod
    def stacked(cls, answers: Iterable["Answer"]) -> "Answer":
        """Several answers, along a new first axis."""
        return cls(*map(np.array, zip(*answers, strict=True)))

    @property
    def variance(self) -> Floats:
        return self.init + self.sgd


def batch_covariance(rule: Rule, responses: Floats, residuals: Floats, weights: Floats) -> Floats:
    """Σ over steps of weight·Cov(rG) over the data, with label noise in closed form (Remark 10).

    `responses` (steps, functions, rows) is G times the square root of each row's weight in `rule`.
    """
    responses = responses.transpose(1, 0, 2).astype(np.float64, order="C")
    means = np.einsum("fsn,sn->fs", responses, residuals * np.sqrt(rule.weights))
    flat = responses.reshape(len(responses), -1)
    squares = weights[:, None] * (residuals**2 + rule.noise_variance)
    return (flat * squares.ravel()) @ flat.T - (means * weights) @ means.T


def in_blocks(functions: Probe | Floats | None, size: int) -> list[Any]:
    """Test functions in blocks of this `size`, with the last one padded. None gives no blocks."""
    parts = chunks(max(map(len, jax.tree.leaves(functions)), default=0), size)
    return [jax.tree.map(lambda array, part=part: pad(array[part], size), functions) for part in parts]


def _spanning(probe: Probe, precision: float) -> tuple[Floats, Floats]:
    """A few mixtures of the test functions, and how to mix those to get each back to this `precision`."""
    rows = np.hstack([probe.values, probe.gradients.reshape(len(probe.values), -1)], dtype=np.float64)
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    units = ratio(rows, lengths)
    squares, vectors = np.linalg.eigh(units @ units.T)
    vectors = vectors[:, min(np.searchsorted(squares, precision**2), len(squares) - 1) :]
    return ratio(vectors, lengths).T, vectors * lengths


class _Bundle:
    """Test functions on their way back in time, as `mix` times a few that are really carried."""

    def __init__(self, course: Course, total: int, joint: bool) -> None:
        self.course, self.joint = course, joint
        self.probe: Probe | None = None
        self.mix = np.zeros((total, 0))
        self.noise = np.zeros((total, total) if joint else total)
        self.shift, self.fourths = np.zeros((2, total))
        self.row_effects = np.zeros((total, course.rows))

    def spread(self, covariance: Floats) -> Floats:
        """A covariance between the carried functions, as that of all: whole if `joint`, else its diagonal."""
        left = self.mix @ covariance
        return left @ self.mix.T if self.joint else np.einsum("fc,fc->f", left, self.mix)

    def add(self, new: Probe, first: int) -> None:
        """Take on new test functions, numbered from `first`."""
        # Constants do not fluctuate.
        probe = Probe(new.values - new.values.mean(axis=1, keepdims=True), new.gradients)
        self.mix = np.hstack([self.mix, np.eye(len(self.mix), len(new.values), -first)])
        if self.probe is not None:
            probe = Probe(*map(np.concatenate, zip(self.probe, probe, strict=True)))
        self.probe, block = probe, self.course.block
        if len(probe.values) > block:
            basis, mix = _spanning(probe, self.course.precision)
            if math.ceil(len(basis) / block) < math.ceil(len(mix) / block):
                self.probe = Probe(*(np.tensordot(basis, part, 1).astype(part.dtype) for part in probe))
                self.mix = self.mix @ mix

    def carry_back(self, start: float, end: float, *, averaging: bool = False) -> None:
        """Go back from `end` to `start`. While `averaging`, the gradients enter evenly over that time."""
        if self.probe is None or end <= start:
            return
        probe, source = self.probe, None
        if averaging:
            probe, source = Probe(probe.values, 0 * probe.gradients), probe.gradients / (end - start)
        carried = self.course.carry_back(probe, start, end, source, self.mix)
        self.probe = carried.probe
        self.noise += self.spread(carried.noise)
        self.shift += self.mix @ carried.shift
        self.fourths += carried.fourths
        self.row_effects += self.mix @ carried.row_effects


def reading_times(problem: Problem, observables: Observables) -> Floats:
    """For each reading, the start and the end of the time over which it averages the weights."""
    if observables.times is not None:
        return observables.times[:, None].repeat(2, axis=1)
    training = problem.training
    averaged = training.averaged_steps if training.averaged_steps > 1 else 0
    return training.step_size * np.array([[training.steps - averaged, training.steps]])


def _solve(problem: Problem, course: Course, observables: Observables, joint: bool) -> Answer:
    training, width, count = problem.training, problem.network.width, len(observables.queries)
    times = reading_times(problem, observables)
    bundle, mean, now = _Bundle(course, len(times) * count, joint), np.zeros((len(times), count)), 0.0
    for index in np.argsort(-times[:, 1]):
        start, end = times[index]
        bundle.carry_back(end, now)
        probe = evaluate(observables, course.average(start, end))
        mean[index] = probe.values.mean(axis=1, dtype=np.float64)
        bundle.add(probe, index * count)
        bundle.carry_back(now := start, end, averaging=True)
    bundle.carry_back(0.0, now)

    assert bundle.probe is not None
    values = bundle.probe.values.astype(np.float64)
    values -= values.mean(axis=1, keepdims=True)
    scale, temperature = 1 / (values.shape[1] * width), training.step_size / training.batch_size
    init, sgd = bundle.spread(values @ values.T * scale), bundle.noise * temperature
    if training.weight_noise:
        # The second half of the particles start as the first, and get the opposite noise. What differs
        # between the halves is the effect of that noise, to first order.
        odd = np.subtract(*np.split(values, 2, axis=1))
        injected = bundle.spread(odd @ odd.T * (scale / 2))
        init, sgd = init - injected, sgd + injected
    cumulants = np.square((bundle.mix @ values) ** 2).mean(axis=1) / width**3, bundle.fourths * temperature**3
    if not joint:
        init, sgd = init.reshape(mean.shape), sgd.reshape(mean.shape)
    shift, *rest = (part.reshape(mean.shape) for part in (bundle.shift, *cumulants))
    return Answer._make(
        [mean - shift, init, sgd, *rest, bundle.row_effects.reshape(*mean.shape, course.rows)]
    )


def answer(problem: Problem, course: Course, observables: Observables) -> Answer:
    """Solve (T) for all `observables`, a bounded number of queries at a time."""
    parts = (observables.queries[part] for part in chunks(len(observables.queries), _QUERIES_PER_PASS))
    passes = [_solve(problem, course, observables._replace(queries=part), joint=False) for part in parts]
    return Answer(*(np.concatenate(arrays, axis=1) for arrays in zip(*passes, strict=True)))


def covariance(
    problem: Problem, courses: Iterable[Course], observables: Observables, variance: Floats
) -> Floats:
    """The covariance between all `observables` that these courses give, scaled to have this `variance`."""
    total = np.sum([_solve(problem, course, observables, joint=True).variance for course in courses], axis=0)
    scales = np.sqrt(ratio(variance.ravel(), np.diag(total)))
    return ((total + total.T) / 2 * np.outer(scales, scales)).reshape(variance.shape * 2)
