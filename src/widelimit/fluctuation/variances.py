"""Estimates of a variance from real runs, and two ways to get more from each run than one sample."""

from typing import NamedTuple

import numpy as np

from widelimit.fluctuation.cost import run_seconds
from widelimit.fluctuation.observables import Observables
from widelimit.numerics.moments import Moments
from widelimit.problem.distributions import Quantiles
from widelimit.problem.networks import Network
from widelimit.problem.neurons import neuron_values
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, chunks, pad, ratio
from widelimit.runtime.compilation import precision

_NEARBY_DISAGREEMENT = 3.0  # Standard errors past which nearby iterates describe other times, not this one.
_CHANCE_BEND = 2.0  # Squared standard errors of the parabola that are put down to chance.
LEAST_EXPLAINED = 0.5  # With a smaller share of the variance, a control saves under a quarter of the runs.
INITIAL_NEURONS, _QUERIES_PER_CALL = 8192, 8
_SECONDS_PER_QUERY = 3e-4
# A giant shows in about one of the usual runs, and outweighs more neurons than a normal law's extreme does.
_GIANT_CHANCE, _FEWEST_OUTWEIGHED = 1 / 256, 40


class Variance(NamedTuple):
    """An estimate, and its relative standard error."""

    value: Floats
    error: Floats

    @classmethod
    def of(cls, samples: Floats) -> "Variance":
        """The sample variance along the first axis."""
        moments = Moments.of(samples)
        return cls(moments.variance, moments.error)

    def where(self, better: Floats, other: "Variance") -> "Variance":
        """This estimate, but `other` where that is `better`."""
        return Variance(*(np.where(better, theirs, ours) for ours, theirs in zip(self, other, strict=True)))


def with_nearby(samples: Floats, offsets: Floats) -> Variance:
    """The variance at the first of the `offsets` of `samples` (runs, offsets, ...), helped by the others.

    The last batches shake a prediction afresh at every few steps, so nearby iterates are further samples.
    The offsets are symmetric, so a mean of logarithms cancels steady growth or decay. A peak or a trough
    would bias it, so it moves to the middle of a fitted parabola as far as the runs show one.
    """
    runs, alone = len(samples), Variance.of(samples[:, 0])
    squares = (samples - samples.mean(axis=0)) ** 2 * (runs / (runs - 1))
    each = squares.mean(axis=0)
    shares, varies = ratio(squares, each), each.min(axis=0) > 0
    logs = np.log(np.where(varies, each, 1)) + shares.var(axis=1).mean(axis=0) / (2 * runs)

    def noise(weights: Floats) -> Floats:
        return np.tensordot(weights, shares, (0, 1)).std(axis=0, ddof=1) / runs**0.5

    flat = np.full(len(offsets), 1 / len(offsets))
    bend = np.linalg.pinv(np.column_stack([np.ones_like(offsets), offsets**2]))[0] - flat
    seen = float(np.mean(ratio(np.tensordot(bend, logs, 1) ** 2, noise(bend) ** 2)))
    weights = flat + bend * (1 - _CHANCE_BEND / max(seen, _CHANCE_BEND))
    value, apart = np.exp(np.tensordot(weights, logs, 1)), noise(weights - (offsets == 0))
    agree = varies & (np.abs(ratio(alone.value, value) - 1) <= _NEARBY_DISAGREEMENT * apart)
    return alone.where(agree, Variance(value, np.maximum(noise(weights), alone.error / len(offsets) ** 0.5)))


def has_giant_neurons(problem: Problem) -> bool:
    """Whether the user's law of weights has such tails that a few runs' neurons would agree, and mislead."""
    network = problem.network
    if not isinstance(network, Network) or not isinstance(network.init, Quantiles):
        return False
    return network.init.has_giants(max(network.width, _FEWEST_OUTWEIGHED), problem.parameters, _GIANT_CHANCE)


def start_is_cheap(problem: Problem, observables: Observables) -> bool:
    """Whether `initial_variance` exists, and costs little beside a few dozen runs."""
    queries = len(observables.queries)
    return problem.mean_field and queries * _SECONDS_PER_QUERY <= 32 * run_seconds(problem, queries)


def initial_variance(problem: Problem, observables: Observables, seed: int, count: int) -> Variance:
    """That of an untrained `Network` at each query. Its neurons are independent, so `count` of them tell."""
    neurons = problem.init.sample(np.random.default_rng([seed, 0]), count, problem.parameters)
    theta, queries = np.ascontiguousarray(neurons.T, np.float32), observables.queries.astype(np.float32)
    parts = []
    with precision(np.float32):
        for part in chunks(len(queries), _QUERIES_PER_CALL):
            values = neuron_values(
                observables.neuron, pad(queries[part], _QUERIES_PER_CALL, repeat=True), theta
            )
            parts.append(Variance.of(np.asarray(values, np.float64).T))
    value, error = np.concatenate(parts, axis=1)[:, : len(queries)]
    return Variance(value / problem.network.width, error)


def explained_share(samples: Floats, controls: Floats) -> Floats:
    """The squared correlation, over the first axis, of the runs' values with their `controls`."""
    own, controls = samples - samples.mean(axis=0), controls - controls.mean(axis=0)
    return ratio((own * controls).sum(axis=0) ** 2, (own**2).sum(axis=0) * (controls**2).sum(axis=0))


def regression(samples: Floats, controls: Floats) -> tuple[Floats, Floats]:
    """The slope of the runs' values on their `controls`, and each run's residual."""
    own, controls = samples - samples.mean(axis=0), controls - controls.mean(axis=0)
    slope = ratio((own * controls).sum(axis=0), (controls**2).sum(axis=0))
    return slope, own - slope * controls


def with_control(samples: Floats, controls: Floats, known: Variance) -> Variance:
    """The variance of `samples` (runs, ...), where that of their `controls` is `known` from elsewhere.

    A control is a run's untrained value, or a narrow network's on its batches. Where a run is mostly a
    multiple of it, only the rest needs to be sampled.
    """
    runs, (slope, rest), seen = len(samples), regression(samples, controls), controls.var(axis=0, ddof=1)
    controls, explained = controls - controls.mean(axis=0), slope**2 * known.value
    value = explained + (rest**2).sum(axis=0) / (runs - 2)
    # Each run's effect on the estimate: through the rest, and through the slope.
    effects = rest**2 + 2 * slope * controls * rest * np.maximum(ratio(known.value, seen), 1)
    error = np.hypot(effects.std(axis=0, ddof=2) / runs**0.5, explained * known.error)
    return Variance(value, ratio(error, value))
