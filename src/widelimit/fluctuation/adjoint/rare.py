"""Neurons and inputs that are too rare for a coarse run to draw, but that real runs meet and are moved by."""

import numpy as np

from widelimit.fluctuation.adjoint.coarse_run import CoarseRun
from widelimit.fluctuation.observables import Observables, evaluate
from widelimit.problem.data import Population
from widelimit.problem.distributions import Normal, Quantiles
from widelimit.problem.neurons import neuron_values
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import bucket, ratio
from widelimit.runtime.compilation import precision
from widelimit.runtime.errors import UnresolvedError

_NUMBERS, _MOST_INPUTS, _EXTREME_INPUTS = 2**19, 2**16, 32  # These take a few milliseconds.
_NETWORKS, _RARE, _MOST_RARE_SHARE = 256, 1 / 1024, 0.2


class RareEventsError(UnresolvedError):
    """Rare events carry the variance, so that only many real runs will do."""


def require_no_rare_neurons(problem: Problem, observables: Observables) -> None:
    """Raise if the rarest of many networks' initial neurons, under the user's own law, carry much of it."""
    if not problem.mean_field or not isinstance(problem.init, Quantiles):
        return
    count = min(bucket(_NETWORKS * problem.network.width), 8 * _NUMBERS // problem.parameters)
    theta = problem.init.sample(np.random.default_rng(0), count, problem.parameters).T.astype(np.float32)
    with precision(np.float32):
        values = neuron_values(observables.neuron, observables.queries[:4].astype(np.float32), theta)
    both = np.concatenate([theta, values], dtype=np.float64)
    squares, rare = (both - both.mean(axis=1, keepdims=True)) ** 2, max(int(_RARE * count), 1)
    if (
        ratio(np.partition(squares, -rare)[:, -rare:].sum(axis=1), squares.sum(axis=1)) > _MOST_RARE_SHARE
    ).any():
        raise RareEventsError("It would miss rare initial neurons that outweigh the others.")


def missed_inputs(run: CoarseRun, rng: np.random.Generator) -> float:
    """The share of the last mean squared residual that a population's most extreme targets would add."""
    problem, data = run.problem, run.problem.data
    if not isinstance(data, Population) or not run.legs:
        return 0.0
    count = min(bucket(_NUMBERS // data.dim), _MOST_INPUTS)
    if isinstance(data.inputs, Normal):  # A wider law reaches further into the tails.
        x, wider = rng.standard_normal((count, data.dim), np.float32), 1 + data.dim**-0.5
        weights = np.exp(np.einsum("ni,ni->n", x, x) * (1 - wider**2) / 2) * wider**data.dim / count
        x *= wider * np.asarray(data.inputs.scale, np.float32)
    else:
        x, weights = data.inputs.sample(rng, count, data.dim).astype(np.float32), np.full(count, 1 / count)
    y = data.labels(x)
    # Squaring twice is much quicker than a fourth power.
    rows = np.argpartition(weights * np.square((y - y.mean()) ** 2), -_EXTREME_INPUTS)[-_EXTREME_INPUTS:]
    end = max(run.legs)
    fitted = evaluate(Observables(problem.model, x[rows], None), run.thetas[end]).values.mean(axis=1)
    leg = run.legs[end][-1]
    usual = np.median((leg.steps.squares * leg.nodes.weights).sum(axis=1)[: leg.taken][-8:])
    if (share := float(ratio(weights[rows] @ (y[rows] - fitted) ** 2, usual))) > 2 * _MOST_RARE_SHARE:
        raise RareEventsError("It would miss rare inputs with large residuals.")
    return share
