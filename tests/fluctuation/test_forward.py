"""Paths of the forward equation (3.5) against the law that the backward equation gives."""

import jax.numpy as jnp
import numpy as np

import widelimit as wl


def test_paths_of_the_forward_equation_have_the_backward_law():
    data = wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.2)
    problem, x, times = wl.Problem(wl.Network(256), data, wl.SGD(0.02, 1000, 1)), [-1.0, 0.4], [0, 2.0, 20.0]
    law, count = wl.solve(problem, x, times=times, limit=True), 1024
    paths = wl.forward(problem, x, times, paths=count, particles=256)
    assert paths.shape == (count, 3, 2)

    covariance, variance = 256 * law.covariance.reshape(6, 6), 256 * law.variance.ravel()
    error = np.sqrt((covariance**2 + np.outer(variance, variance)) / count)
    assert np.all(np.abs(np.cov(paths.reshape(count, 6).T) - covariance) < 3.5 * error)
    assert np.all(np.abs(paths.mean(axis=0).ravel()) < 3.5 * np.sqrt(variance / count))
    # Both sources matter here, and the times really are correlated.
    assert np.all(
        (law.sgd_variance[1] > 0.2 * law.variance[1]) & (law.init_variance[1] > 0.05 * law.variance[1])
    )
    assert np.abs(covariance / error)[:2, 2:4].max() > 5
