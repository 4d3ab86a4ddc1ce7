"""Quadrature, resampling, low rank and spectra, each against a closed form or SciPy."""

import numpy as np
import pytest
from numpy.polynomial.legendre import leggauss
from scipy.integrate import quad
from scipy.special import logsumexp
from scipy.stats import norm

from widelimit.numerics.quadrature import match_moments, sobol, tensor_rule
from widelimit.numerics.resampling import log_sum_exp, systematic_sample
from widelimit.numerics.spectral import leading_modes, relaxation
from widelimit.numerics.tempering import tempered_sample


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


def test_sobol_points_fill_every_stratum_and_beat_random_ones(rng):
    points = sobol(rng, 1024, 3)
    assert points.min() > 0 and points.max() < 1
    np.testing.assert_array_equal(np.sort((points * 1024).astype(int), axis=0).T, [np.arange(1024)] * 3)
    assert np.exp(points.sum(axis=1)).mean() == pytest.approx((np.e - 1) ** 3, rel=1e-3)  # Random: 1.6e-2.
    assert sobol(rng, 100, 2).shape == (100, 2)


def test_a_product_rule_is_exact_for_polynomials(rng):
    nodes, weights = leggauss(4)
    points, masses = tensor_rule((nodes + 1) / 2, weights / 2, 3)
    powers = rng.integers(8, size=3)
    assert masses @ (points**powers).prod(axis=1) == pytest.approx(1 / (powers + 1).prod(), rel=1e-12)


def test_matched_points_have_the_moments_and_barely_move(rng):
    mean, deviation = rng.normal(size=3), np.array([2.0, 0.0, 0.1])
    points = mean + deviation * rng.normal(size=(400, 3))
    matched = match_moments(points, mean, deviation)
    np.testing.assert_allclose(matched.mean(axis=0), mean, atol=1e-12)
    np.testing.assert_allclose(np.cov(matched.T, bias=True), np.diag(deviation**2), atol=1e-12)
    assert ((matched - points).std(axis=0) <= 0.15 * deviation + 1e-12).all()
    np.testing.assert_array_equal(match_moments(points[:3], mean, deviation), points[:3])


@pytest.mark.parametrize("scale", [1, 1e4])
def test_log_sum_exp_is_scipys(rng, scale):
    values = np.r_[scale * rng.normal(size=50), -np.inf]
    assert log_sum_exp(values) == pytest.approx(logsumexp(values), rel=1e-14)


def test_a_systematic_sample_is_within_one_copy_and_unbiased(rng):
    weights = rng.exponential(size=12) * (rng.random(12) < 0.7)
    shares = 37 * weights / weights.sum()
    offsets = (np.arange(500) + 0.5) / 500
    copies = np.array([np.bincount(systematic_sample(weights, 37, one), minlength=12) for one in offsets])
    assert (np.abs(copies - shares) < 1).all() and not copies[:, weights == 0].any()
    np.testing.assert_allclose(copies.mean(axis=0), shares, atol=0.005)


@pytest.mark.parametrize("rate", [0, 1e-20, 0.3, 50, -0.5])
def test_relaxation_is_its_integral(rate):
    assert relaxation(rate, 2.0) == pytest.approx(quad(lambda s: np.exp(-rate * s), 0, 2)[0], rel=1e-10)


def test_leading_modes_recover_a_planted_spectrum(rng):
    basis, planted = np.linalg.qr(rng.normal(size=(20, 4)))[0], np.array([5, 1, 1e-3, 1e-6])
    values, vectors = leading_modes((basis * planted) @ basis.T)
    np.testing.assert_allclose(values, planted, rtol=1e-7)
    np.testing.assert_allclose(np.abs(vectors.T @ basis), np.eye(4), atol=1e-7)
    assert len(leading_modes((basis * planted) @ basis.T, 1e-2)[0]) == 2
    assert leading_modes(np.zeros((3, 3)))[1].shape == (3, 0)


def test_tempering_weighs_two_distant_wells_of_unequal_width(rng):
    def log_density(z):  # Masses 1 and 3.
        wide, narrow = norm.logpdf(z, -4, 1).sum(axis=0), norm.logpdf(z, 5, 0.3).sum(axis=0)
        return np.logaddexp(wide, np.log(3) + narrow)

    z, log_mass = tempered_sample(log_density, 5.0, (2, 8000), rng)
    assert log_mass == pytest.approx(np.log(4), abs=0.15)
    assert np.mean(z[0] > 0.5) == pytest.approx(0.75, abs=0.05)
    assert z[:, z[0] > 0.5].std() == pytest.approx(0.3, rel=0.05)
