"""Narrow networks that stand in for wide ones, against closed forms and real runs."""

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation.narrow import narrowed, solve_narrow
from widelimit.fluctuation.observables import observe
from widelimit.fluctuation.runs import PlainRuns

Y, STEP, STEPS, WIDTH = np.random.default_rng(0).normal(size=6), 0.05, 20, 2**15
LEFT = (1 - STEP) ** STEPS
SGD = STEP**2 * Y.var() * (1 - LEFT**2) / (1 - (1 - STEP) ** 2)
NEURON = wl.Neuron(lambda x, theta: theta[0], 1)


def constant(init_variance):
    """Constant neurons learn the mean of Y, so the law has a closed form."""
    init = wl.Normal(np.sqrt(init_variance * WIDTH) / LEFT)
    return wl.Problem(wl.Network(WIDTH, NEURON, init), wl.Table(np.zeros(6), Y), wl.SGD(STEP, STEPS, 1))


def with_stand_ins(problem, x, seed=0, rtol=None):
    problem = problem.pinned()
    runs = PlainRuns(problem, observe(problem, x, None), seed)
    return solve_narrow(runs, narrowed(runs), rtol)


def test_the_stated_errors_are_the_real_ones():
    laws = [with_stand_ins(constant(0.05 * SGD), [0.0], seed) for seed in range(24)]
    assert np.median([len(law.details.runs) for law in laws]) < 64
    variances = np.array([np.log(law.variance[0] / (1.05 * SGD)) / law.error[0] for law in laws])
    means = np.array([(law.mean[0] - (1 - LEFT) * Y.mean()) / law.mean_error[0] for law in laws])
    for scores in (variances, means):
        assert abs(scores.mean()) < 0.6
        assert 0.65 < scores.std() < 1.4
    assert max(law.mean_error[0] / law.std[0] for law in laws) < 0.11  # 32 runs alone give 0.18.


def test_rtol_is_met_and_the_other_parts_come_from_wide_runs():
    law = cloudpickle.loads(cloudpickle.dumps(with_stand_ins(constant(0.05 * SGD), [0.0], rtol=0.06)))
    assert law.error[0] <= 0.06
    assert abs(law.variance[0] / (1.05 * SGD) - 1) < 3 * law.error[0]
    assert len(law.details.runs) < 200  # Plain runs need 557.
    assert law.init_variance[0] == pytest.approx(0.05 * SGD, rel=0.25)
    np.testing.assert_allclose(law.covariance, [law.variance])


@pytest.mark.parametrize("init_variance", [0.5 * SGD, 20 * SGD])
def test_they_give_way_where_the_initial_weights_matter(init_variance):
    with pytest.raises(wl.UnresolvedError, match="Narrow networks"):
        with_stand_ins(constant(init_variance), [0.0])


def test_the_default_takes_them_where_growth_from_small_weights_defeats_the_adjoint():
    data = wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.5)
    problem, x = (
        wl.Problem(wl.Network(3000, init=wl.Normal(0.03)), data, wl.SGD(0.5, 12, 4)),
        [-0.8, 0.1, 0.6],
    )
    law, runs = wl.solve(problem, x), wl.ensemble(problem, x, members=1000, seed=7)
    assert "of the full width" in law.reason
    assert np.all(np.abs(np.log(law.variance / runs.variance)) < 3 * np.hypot(law.error, runs.error))
    assert np.all(np.abs(law.mean - runs.mean) < 3 * np.hypot(law.mean_error, runs.mean_error))
    assert np.median(law.error) < 0.15  # Its tails are heavy.
