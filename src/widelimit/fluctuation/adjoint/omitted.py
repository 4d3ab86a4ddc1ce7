"""How far the flow's law may be from that of real networks, by the size of the terms that it leaves out.

Nothing here counts on training forgetting an early error, so these are upper estimates.
"""

import numpy as np

from widelimit.dynamics.flow import Path, Rates
from widelimit.dynamics.network import outputs
from widelimit.fluctuation.adjoint.cloud import Answer
from widelimit.problem.data import Rule, Table
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats, ratio

# Fitted factors on terms whose form the expansion gives; `benchmarks/solve.py flow` checks them.
_GROWTH, _STIFFNESS, _UNSETTLED_NOISE, _WIDTH = 1.0, 0.3, 4.0, 2.0
_DRIFT_LEFT, _MEAN_SHIFT = 0.3, 0.7
_JACKKNIFE = 4.0  # Checked against bootstrap runs in tests/fluctuation/test_pathwise.py.
_FEWEST_DENSE_NODES, _DENSER = 512, 4
_ROUNDING = float(np.finfo(np.float32).eps)


def _until(path: Path, rate: Floats, times: Floats) -> Floats:
    return np.interp(times, path.times, np.r_[0, np.cumsum(rate * np.diff(path.times))])


def along_path(problem: Problem, path: Path, times: Floats) -> tuple[Floats, Floats]:
    """Relative errors of any variance at each of `times`: from the steps' size, and from their noise."""
    step, batch = problem.training.step_size, problem.training.batch_size
    rates = Rates(*path.rates.T.astype(np.float64))
    # A step multiplies by 1 + step·curvature, where the flow multiplies by its exponential.
    growth = _GROWTH * step * _until(path, rates.curvature**2, times)
    # The lag is exact only while the kernel stands still, and for many steps.
    reach = step * path.top_rate
    stiffness = _STIFFNESS * (reach / (2 - reach)) ** 2 + ratio(np.minimum(reach, 1) * step, times)
    # The penalty is the first term of a series, and only where the kernel settles faster than neurons move.
    unsettled = np.minimum(ratio(rates.curvature + 1 / path.times[1:], rates.top, 1.0), 1)
    flattening = _until(path, rates.flattening, times) ** 2
    flattening += _UNSETTLED_NOISE * _until(path, unsettled**2 * rates.flattening, times)
    feedback = step * rates.trace.max(initial=0) / (2 * batch)
    return np.hypot(growth, stiffness * (times > 0)), np.hypot(flattening, feedback * (times > 0))


def omitted(problem: Problem, path: Path, times: Floats, answer: Answer) -> tuple[Floats, Floats]:
    """The relative error of the variance and the error of the mean, for an `answer` of (times, queries)."""
    training, variance = problem.training, answer.init + answer.sgd
    steps, noise = (part[:, None] for part in along_path(problem, path, times))
    when = times[:, None]
    # A network's neurons are a sample, whose kernel is off by a share of about √(kurtosis/width).
    narrowness = _WIDTH * (3 + ratio(answer.init, variance) * answer.kurtosis) / problem.network.width
    randomness = noise + narrowness * (when > 0)
    # Real runs round at every step, and that can be all the variance that is left.
    rounding = np.minimum(
        ratio((_ROUNDING * answer.mean) ** 2 * training.steps / problem.network.width, variance), 1
    )
    # What is of second order in a fluctuation changes the variance by ε², and shifts the mean by ε·std.
    shift = _MEAN_SHIFT * np.sqrt(randomness * np.maximum(variance, 0))
    lateness = ratio(np.full_like(when, training.step_size**2), when)
    drift = np.hypot((_DRIFT_LEFT + steps) * answer.drift, lateness * answer.speed)
    return np.sqrt(steps**2 + randomness**2 + rounding**2), np.hypot(shift, drift)


def rule_gap(problem: Problem, path: Path, time: float, rng: np.random.Generator, variant: int) -> Floats:
    """What a denser rule adds to E[r], and as a share to E[r²], for the network at this `time`.

    Clouds agree with each other where all their rules step over a narrow feature of the target.
    """
    if isinstance(problem.data, Table):
        return np.zeros(2)
    theta, rule = path.at(time).astype(path.thetas.dtype), path.forces.rule

    def moments(rule: Rule) -> Floats:
        residual = rule.target - outputs(path.neuron, theta, rule.x)
        return np.array([residual, residual**2 + rule.noise_variance]) @ rule.weights

    nodes = max(_DENSER * len(rule.x), _FEWEST_DENSE_NODES)
    own, dense = moments(rule), moments(problem.data.rule(nodes, rng, variant))
    return ratio(dense - own, np.array([1, own[1]]))


def jackknife_error(problem: Problem) -> float:
    """The relative error of taking the squares of the rows' influences for a bootstrap's variance.

    That is the first term of a series in parameters/rows.
    """
    data = problem.data
    return min(_JACKKNIFE * problem.parameters / data.count, 1.0) if isinstance(data, Table) else 0.0
