from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl

NETWORK, X = wl.Network(200, wl.Dense(amplitude=False), wl.Normal(0.5)), np.linspace(-1, 1, 5)
PROBLEM = wl.Problem(
    NETWORK, wl.Population(lambda x: jnp.sin(2 * x[0]) / 2, noise=0.1), wl.SGD(0.1, 200, 4, 0.01)
)


def test_the_grid_converges_to_the_particles_and_states_its_error():
    exact, gaps = wl.solve(PROBLEM, X, limit=True), []
    for mesh in (0.4, 0.1, 0.025):
        law = wl.solve_grid(PROBLEM, X, mesh=mesh, time_step=mesh)
        gaps.append(np.abs(law.variance / exact.variance - 1).max())
        assert law.error.max() == pytest.approx(gaps[-1], abs=0.01)
    assert gaps[0] > 2.5 * gaps[1] > 6 * gaps[2]
    np.testing.assert_allclose(law.init_variance, exact.init_variance, rtol=0.1)
    np.testing.assert_allclose(law.covariance, exact.covariance, atol=0.03 * exact.variance.max())
    np.testing.assert_allclose(law.mean, exact.mean, atol=1e-3)


def test_a_proxy_network_stands_in_for_the_flow():
    flow, proxy = wl.solve(PROBLEM, X, method="grid"), wl.solve_grid(PROBLEM, X, proxy_width=4000)
    assert flow.method == "grid"
    assert not np.array_equal(flow.mean, proxy.mean)
    np.testing.assert_allclose(proxy.variance, flow.variance, rtol=0.1)
    assert (np.abs(proxy.mean - flow.mean) < 2 * (proxy.mean_error + flow.mean_error)).all()
    assert 3 * flow.mean_error.max() < proxy.mean_error.max() < 2 * np.abs(proxy.mean - flow.mean).max()


def test_the_initial_part_comes_from_draws_of_its_own():
    # After so short a time f is φ, whose variance the proxy's own 8 neurons would miss by half.
    problem = replace(PROBLEM, training=wl.SGD(1e-6, 200, 4))
    law = wl.solve_grid(problem, X, proxy_width=8, time_step=1e-4)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    expected = np.tanh(0.5 * np.hypot(X, 1)[:, None] * nodes) ** 2 @ weights / weights.sum()
    np.testing.assert_allclose(200 * law.init_variance, expected, rtol=0.025)


def test_influence_on_a_table_matches_the_particles():
    x = np.linspace(-1, 1, 20)
    problem = wl.Problem(NETWORK, wl.Table(x, x**3 / 2), PROBLEM.training)
    grid, exact = wl.solve(problem, X, method="grid"), wl.solve(problem, X, limit=True)
    np.testing.assert_allclose(grid.influence, exact.influence, atol=0.03 * np.abs(exact.influence).max())
    np.testing.assert_allclose(grid.data_variance, exact.data_variance, rtol=0.05)
    assert (np.abs(grid.data_variance / exact.data_variance - 1) <= grid.data_error).all()
    np.testing.assert_allclose(grid.data_error, exact.data_error, atol=0.05)


def test_a_grid_that_cannot_work_is_refused():
    with pytest.raises(ValueError, match="particles leave the grid"):
        wl.solve_grid(PROBLEM, X, bounds=[[-1, 1], [-1, 1]])
    with pytest.raises(MemoryError, match=r"GB.*coarser mesh"):
        wl.solve_grid(PROBLEM, X, mesh=1e-5)
    with pytest.raises(ValueError, match="time_step must be"):
        wl.solve_grid(PROBLEM, X, time_step=50)
