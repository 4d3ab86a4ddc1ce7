"""The identities and bounds of the Gibbs minimiser, on random problems, by plain sums over a grid."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import foldnorm

import widelimit as wl


@pytest.fixture(params=range(6))
def case(request, random_table, phi):
    table, rng = random_table(request.param), np.random.default_rng(request.param)
    decay, hidden = 10 ** rng.uniform(-2, -1, 2)
    beta = hidden * rng.uniform(0.3, 1)
    result = wl.gibbs(table, amplitude_decay=decay, hidden_decay=hidden, temperature=beta, tolerance=1e-9)
    axis = np.linspace(-9, 9, 181)
    z = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    shares, features = table.weights / table.count, phi(table.X, z)
    residual = result.predict(table.X) - table.y
    return SimpleNamespace(
        table=table,
        result=result,
        decay=decay,
        beta=beta,
        z=z,
        shares=shares,
        features=features,
        residual=residual,
        field=(shares * residual) @ features,
        mass=result.density(z) * 0.01,
        log_prior=np.log(0.01 * hidden / (2 * np.pi * beta)) - hidden * (z**2).sum(axis=1) / (2 * beta),
        size=np.sqrt(shares @ table.y**2),
    )


def test_density_is_the_prior_tilted_by_the_field(case):
    lift = case.field**2 / (2 * case.decay * case.beta)
    log_partition = logsumexp(case.log_prior + lift)
    np.testing.assert_allclose(case.result.field(case.z), case.field, atol=1e-9)
    assert case.result.log_partition == pytest.approx(log_partition, abs=1e-6)
    np.testing.assert_allclose(case.result.log_density_ratio(case.z), lift - log_partition, atol=1e-5)
    np.testing.assert_allclose(case.mass, np.exp(case.log_prior + lift - log_partition), rtol=1e-5)
    assert case.mass.sum() == pytest.approx(1, abs=1e-7)


def test_amplitudes_are_normal_round_the_ridgelet_transform(case):
    means, variance = case.result.amplitude_law(case.z)
    assert variance == case.beta / case.decay
    np.testing.assert_allclose(means, -case.field / case.decay, atol=1e-7)
    # Completing the square: exp(−(a·s + λa²/2)/β) has this mean.
    a, node = np.linspace(-30, 30, 6001), case.mass.argmax()
    tilted = np.exp(-(a * case.field[node] + case.decay * a**2 / 2) / case.beta)
    assert np.average(a, weights=tilted) == pytest.approx(means[node], abs=1e-6)
    coefficients = case.result.coefficient_density(case.z) * 0.01
    np.testing.assert_allclose(case.features @ coefficients, case.residual + case.table.y, atol=1e-7)


def test_it_is_kernel_ridge_regression_and_a_fixed_point(case):
    kernel = (case.features * case.mass) @ case.features.T
    np.testing.assert_allclose(case.result.kernel(case.table.X), kernel, atol=1e-7)
    np.testing.assert_allclose(case.result.kernel(case.table.X[:2], case.table.X), kernel[:2], atol=1e-7)
    alpha = np.linalg.solve(kernel * case.shares + case.decay * np.eye(len(kernel)), case.table.y)
    np.testing.assert_allclose(case.residual, -case.decay * alpha, atol=1e-7)
    np.testing.assert_allclose(case.field, -case.decay * (case.shares * alpha) @ case.features, atol=1e-7)
    assert case.result.loss == pytest.approx(case.decay**2 / 2 * case.shares @ alpha**2, abs=1e-8)


def test_free_energy_is_least_and_other_fields_are_no_fixed_points(case):
    def primal(field):
        logs = case.log_prior + field**2 / (2 * case.decay * case.beta)
        logs -= logsumexp(logs)
        mass = np.exp(logs)
        residual = case.features @ (mass * -field / case.decay) - case.table.y
        entropy = mass @ (logs - case.log_prior + field**2 / (2 * case.decay * case.beta))
        return case.shares @ residual**2 / 2 + case.beta * entropy, (case.shares * residual) @ case.features

    assert primal(case.field)[0] == pytest.approx(case.result.free_energy, abs=1e-8)
    for shift in np.random.default_rng(0).normal(size=(3, len(case.shares))):
        other = case.field + 0.05 * (case.shares * shift) @ case.features
        energy, image = primal(other)
        assert energy > case.result.free_energy + 1e-7
        assert np.abs(image - other).max() > 1e-4


def test_moments_and_bounds(case):
    means, deviation, size = -case.field / case.decay, np.sqrt(case.beta / case.decay), case.size
    absolute = case.mass @ foldnorm.mean(np.abs(means) / deviation, scale=deviation)
    moments = [absolute, case.mass @ means**2 + deviation**2, case.mass @ (case.z**2).sum(axis=1)]
    np.testing.assert_allclose(list(case.result.moments.values()), moments, rtol=1e-6)
    exponent, folded = size**2 / (2 * case.decay * case.beta), deviation * np.sqrt(2 / np.pi)
    assert absolute <= case.mass @ np.abs(means) + folded
    limits = {
        "residual_norm": (np.sqrt(case.shares @ case.residual**2), size),
        "loss": (case.shares @ case.residual**2 / 2, size**2 / 2),
        "largest_field": (np.abs(case.field).max(), size),
        "largest_mean_amplitude": (np.abs(means).max(), size / case.decay),
        "mean_amplitude_norm": (np.sqrt(case.mass @ means**2), size / (2 * np.sqrt(case.decay))),
        "mean_absolute_amplitude": (absolute, size / case.decay + folded),
        "mean_square_amplitude": (
            moments[1],
            size**2 * min(case.decay**-2, 0.25 / case.decay) + deviation**2,
        ),
        "log_partition": (case.result.log_partition, exponent),
        "largest_log_density_ratio": (np.abs(case.result.log_density_ratio(case.z)).max(), exponent),
    }
    bounds = case.result.bounds
    assert bounds.keys() == limits.keys()
    for name, (value, limit) in limits.items():
        assert 0 <= value <= limit
        assert bounds[name].limit == pytest.approx(limit)
        # Largest values are over the nodes, which stop where the mass does.
        assert bounds[name].value == pytest.approx(value, rel=0.4 if "largest" in name else 1e-6)


def test_sampled_networks_follow_the_law(case):
    width = 200_000
    network, moments = case.result.sample(width, seed=1), case.result.moments
    scatter = np.sqrt(moments["mean_square_amplitude"] / width)
    np.testing.assert_allclose(network.predict(case.table.X), case.residual + case.table.y, atol=5 * scatter)
    assert np.mean(network.weights[:, 0] ** 2) == pytest.approx(moments["mean_square_amplitude"], rel=0.02)
    np.testing.assert_allclose(network.weights[:, 1:].mean(axis=0), case.mass @ case.z, atol=0.03)
