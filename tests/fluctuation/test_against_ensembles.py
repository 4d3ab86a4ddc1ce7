"""The adjoint against real training runs."""

import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.dynamics.members import map_members
from widelimit.fluctuation.adjoint.coarse import CoarseAdjoint
from widelimit.fluctuation.observables import observe

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 6))
TABLE = wl.Table(X, np.tanh(X[:, 0] * X[:, 1]) + 0.2 * RNG.normal(size=30), RNG.integers(0, 3, 30))
SINE, LINE = wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.2), np.linspace(-1, 1, 5)
CASES = {
    "batches of one": (wl.Network(256), SINE, wl.SGD(0.02, 400, 1), LINE),
    "weight decay": (wl.Network(256), SINE, wl.SGD(0.03, 400, 1, 0.1), LINE),
    "six inputs": (wl.Network(256, wl.Dense("gelu")), TABLE, wl.SGD(0.03, 200, 4), RNG.normal(size=(4, 6))),
    "averaged weights": (wl.Network(256), SINE, wl.SGD(0.05, 600, 1, average=0.3), LINE),
    "injected noise": (wl.Network(256), SINE, wl.SGD(0.1, 100, 32, 0.02, weight_noise=0.05), LINE),
}


def adjoint(problem, x, times=None):
    """The theory alone, with no real runs blended in."""
    problem = problem.pinned()
    return CoarseAdjoint(problem, observe(problem, x, times), seed=0).extended(12, np.inf)


@pytest.mark.parametrize("case", CASES)
def test_variances_agree_within_their_stated_errors(case):
    *parts, x = CASES[case]
    problem = wl.Problem(*parts)
    law, runs = adjoint(problem, x).estimate, wl.ensemble(problem, x, members=1000)
    # The stated error leans high, so the adjoint is held to 4% where it states more.
    assert np.all(
        np.abs(law.variance / runs.variance - 1) < 3 * np.hypot(np.minimum(law.error, 0.04), runs.error)
    )
    assert np.all(np.abs(law.mean - runs.mean) < 3 * np.hypot(law.mean_error, runs.mean_error))
    assert np.all(np.abs(law.mean - runs.mean) < 0.25 * np.sqrt(runs.variance))


@pytest.mark.slow
def test_the_gap_to_the_limit_shrinks_with_width():
    gaps = []
    for width in (4, 16, 256):
        problem = wl.Problem(wl.Network(width), SINE, wl.SGD.from_scaling(width=width, alpha=2, t=2))
        runs = wl.ensemble(problem, LINE, members=2000)
        gaps.append(np.abs(np.log(wl.solve(problem, LINE, limit=True).variance / runs.variance)).mean())
    assert gaps[0] > 2 * gaps[1]
    assert gaps[1] > gaps[2]
    assert gaps[2] < 0.05


def test_covariances_across_inputs_times_and_test_functions():
    def statistics(theta):
        a, w, b = theta
        return jnp.array([a * jnp.tanh(b - w), a * jnp.tanh(w / 2 + b), w**2])

    problem, members = wl.Problem(wl.Network(256), SINE, wl.SGD(0.02, 300, 1)), 1500
    law = wl.solve(problem, statistics, times=[2.0, 6.0], method="adjoint")

    def read(runs):
        return np.stack([runs.advance(step) for step in (100, 300)], axis=1)

    weights = np.concatenate(list(map_members(read, problem, 0, range(members))))
    samples = np.asarray(statistics(weights.transpose(2, 0, 1, 3))).mean(axis=-1).transpose(1, 2, 0)
    covariance, variance = law.covariance.reshape(6, 6), law.variance.ravel()
    error = np.sqrt((covariance**2 + np.outer(variance, variance)) / members)
    assert np.all(np.abs(np.cov(samples.reshape(members, 6).T) - covariance) < 3.5 * error)
    assert np.abs(covariance / error)[:3, 3:].max() > 10  # The times really are correlated.
