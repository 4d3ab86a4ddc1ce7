import numpy as np
import pytest
from scipy.integrate import solve_ivp

import widelimit as wl
from widelimit.dynamics.flow import integrate_flow


@pytest.mark.parametrize("rows", [12, 60])  # Every row implicit, then only the leading modes.
def test_the_integrator_converges_to_scipys_at_third_order(rows):
    rng = np.random.default_rng(rows)
    x, start = rng.normal(size=(rows, 2)), rng.normal(size=(4, 10))
    table, ones = wl.Table(x, np.sin(2 * x[:, 0])), np.column_stack([x, np.ones(rows)])

    def velocity(_, flat):
        a, hidden = flat[:10], flat[10:].reshape(3, 10)
        active = np.tanh(ones @ hidden)
        r = (table.y - active @ a / 10) / rows
        return np.r_[r @ active, (a * ((ones.T * r) @ (1 - active**2))).ravel()] - 0.01 * flat

    exact = solve_ivp(velocity, (0, 60), start.ravel(), "DOP853", rtol=1e-12, atol=1e-12, dense_output=True)
    paths = [integrate_flow(wl.Dense(), table.rule(), start, 0.01, 60.0, tol) for tol in (1e-5, 1e-6, 1e-7)]
    errors = [np.abs(path.thetas[-1].ravel() - exact.y[:, -1]).max() for path in paths]
    assert np.polyfit(np.log([len(path.times) for path in paths]), np.log(errors), 1)[0] < -2.7
    np.testing.assert_allclose(paths[-1].at(17.3).ravel(), exact.sol(17.3), atol=2e-5)
    mean = exact.sol(np.linspace(20, 50, 3001)[1:] - 0.005).mean(axis=1)
    np.testing.assert_allclose(paths[-1].average(20, 50).ravel(), mean, atol=2e-5)


def test_a_very_wide_network_follows_the_flow_at_any_time():
    data, x = wl.Population(lambda x: x[0] ** 2, noise=0.1), np.linspace(-1, 1, 5)
    flow = wl.flow(wl.Problem(wl.Network(10), data, wl.SGD(0.05, 600, 32)))
    for steps in (0, 100, 600):
        network = wl.train(wl.Problem(wl.Network(20_000), data, wl.SGD(0.05, steps, 32)))
        np.testing.assert_allclose(flow.predict(x, 0.05 * steps), network.predict(x), atol=0.02)
    losses = [flow.loss(time) for time in np.linspace(0, flow.duration, 8)]
    assert losses[0] == pytest.approx((1 / 5 + 0.01) / 2, rel=0.01)
    assert np.all(np.diff(losses) < 0)
