"""The measure ρ_s of any bounded field, against closed forms and plain sums."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import foldnorm, ncx2, norm

import widelimit as wl

SETTINGS = {"amplitude_decay": 0.1, "hidden_decay": 0.1, "temperature": 0.1}  # The prior is N(0, I).
GAIN = 50  # 1/(2λβ)


def wave(z):
    return 0.3 * np.sin(z[:, 0] - 0.4) * np.cos(2 * z[:, 1])


def test_marginal_mean_amplitude_and_prediction_of_a_smooth_field(sine, phi):
    result = wl.gibbs(sine, field=wave, **SETTINGS)
    # The definition itself, exp(−a·s/β) times the prior, summed over a as well as z.
    axis, a = np.linspace(-8, 8, 161), np.linspace(-12, 12, 97)
    z = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    tilt = -np.outer(wave(z), a) / 0.1
    log_joint = tilt + norm.logpdf(z).sum(axis=1)[:, None] + norm.logpdf(a) + np.log(0.01 * 0.25)
    log_partition = logsumexp(log_joint)
    joint = np.exp(log_joint - log_partition)
    marginal, prediction = joint.sum(axis=1), phi(sine.X, z) @ joint @ a
    assert result.log_partition == pytest.approx(log_partition, abs=1e-6)
    np.testing.assert_allclose(result.density(z) * 0.01, marginal, rtol=1e-5)
    means, variance = result.amplitude_law(z)
    np.testing.assert_allclose(means, joint @ a / marginal, atol=1e-9)
    np.testing.assert_allclose(joint @ a**2 / marginal - means**2, variance)
    np.testing.assert_allclose(result.predict(sine.X), prediction, atol=1e-6)
    energy = np.mean((prediction - sine.y) ** 2) / 2 + 0.1 * np.sum(joint * (tilt - log_partition))
    assert result.free_energy == pytest.approx(energy, abs=1e-6)
    largest_ratio = np.abs(
        GAIN * wave(result.nodes) ** 2 - log_partition
    ).max()  # It is taken over the nodes.
    expected = {
        "mean_absolute_amplitude": (marginal @ foldnorm.mean(np.abs(means)), 3 + np.sqrt(2 / np.pi)),
        "mean_square_amplitude": (joint.sum(axis=0) @ a**2, 9 + 1),
        "log_partition": (log_partition, GAIN * 0.09),
        "largest_log_density_ratio": (largest_ratio, GAIN * 0.09),
    }
    assert result.bounds.keys() == expected.keys()
    for name, (value, limit) in expected.items():
        assert result.bounds[name] == pytest.approx((value, limit), rel=2e-3) and 0 < value < limit


def test_only_the_minimisers_field_implies_itself(sine):
    best, z = wl.gibbs(sine, **SETTINGS), np.random.default_rng(0).normal(size=(20, 2))
    same = wl.gibbs(sine, field=best.field, **SETTINGS)
    np.testing.assert_allclose(same.predict(sine.X), best.predict(sine.X), atol=1e-6)
    assert same.free_energy == pytest.approx(best.free_energy, abs=1e-6)
    np.testing.assert_allclose(best.implied_field(z), best.field(z), atol=1e-7)
    for field in (wave, lambda z: 1.1 * best.field(z)):
        other = wl.gibbs(sine, field=field, **SETTINGS)
        assert np.abs(other.implied_field(z) - field(z)).max() > 0.01
        assert other.free_energy > best.free_energy + 1e-4
    with pytest.raises(ValueError, match="minimiser only"):
        same.covariance([0.0], width=10)


@pytest.mark.parametrize(("inputs", "method"), [(1, "lattice"), (1, "particles"), (4, "particles")])
def test_a_field_with_a_jump_round_a_far_ball(random_table, phi, inputs, method):
    table, centre = random_table(0, inputs), np.r_[4.5, np.zeros(inputs)]
    chance = ncx2.cdf(2.3**2, inputs + 1, 4.5**2)
    height = np.sqrt(np.log(1 / chance) / GAIN)  # The ball gets about half the mass.

    def ball(z):
        return height * (np.linalg.norm(z - centre, axis=1) < 2.3)

    result = wl.gibbs(table, field=ball, method=method, **SETTINGS)
    assert abs(result.log_partition - np.log(2 - chance)) < min(3 * result.free_energy_error / 0.1, 0.1)
    assert result.weights @ (ball(result.nodes) > 0) == pytest.approx(1 / (2 - chance), abs=0.05)
    draws = np.random.default_rng(0).normal(size=(200_000, inputs + 1)) + np.r_[2.6, np.zeros(inputs)]
    inside = draws[ball(draws) > 0]
    shares = np.exp(-2.6 * inside[:, 0])  # Back from the shifted law to the prior.
    expected = -height / 0.1 / (2 - chance) * phi(table.X, inside) @ shares / shares.sum()
    gap = np.sqrt(np.average((result.predict(table.X) - expected) ** 2, weights=table.weights))
    assert gap < 3 * np.hypot(result.error, 0.002) < 0.2


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (lambda z: z[:, 0], "must be bounded"),
        (lambda z: np.tanh(z[0]), "one number for each row"),
        (lambda z: np.where(z[:, 0] > 1, np.nan, 0), "not finite"),
        (0.3, "must be a function"),
    ],
)
def test_bad_fields(sine, field, message):
    with pytest.raises(ValueError, match=message):
        wl.gibbs(sine, field=field, **SETTINGS)
