"""The predictive distribution against the laws that made the labels."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, ndtr, ndtri

from widelimit.estimators.uncertainty.normal import normal_cdf, normal_score

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
LAWS = {
    "normal": lambda X: stats.norm(X[:, 0], 0.3),
    "changing noise": lambda X: stats.norm(X[:, 0], 0.1 + 0.2 * np.abs(X[:, 1])),
    "heavy tails": lambda X: stats.t(5, X[:, 0], 0.3),
    "skewed": lambda X: stats.gumbel_r(X[:, 0], 0.3),
    "prices": lambda X: stats.lognorm(0.5, scale=np.exp(5 + X[:, 0])),
    "shares": lambda X: stats.beta(12 * expit(X[:, 0]), 12 * expit(-X[:, 0])),
}


def inputs(seed, rows):
    return np.random.default_rng(seed).uniform(-1.7, 1.7, (rows, 2))


def covered(law, y, level=0.9):
    lower, upper = law.quantiles([(1 - level) / 2, (1 + level) / 2]).T
    return (lower <= y) & (y <= upper)


def spend(rng, X):
    return (rng.random(len(X)) < expit(2 * X[:, 0] - 1)) * rng.gamma(2, 50 * np.exp(X[:, 1] / 2))


def mean_spend(X):
    return expit(2 * X[:, 0] - 1) * 100 * np.exp(X[:, 1] / 2)


def test_the_normal_law_matches_scipy():
    scores = np.linspace(-8, 5, 1001)
    np.testing.assert_allclose(normal_cdf(scores), ndtr(scores), rtol=3e-6)
    np.testing.assert_allclose(normal_score(ndtr(scores)), ndtri(ndtr(scores)), atol=1e-5)


@pytest.mark.parametrize("name", LAWS)
def test_it_recovers_the_law_of_the_labels(calibrated, name):
    X, new = inputs(0, 3000), inputs(1, 3000)
    fitted = calibrated(X, LAWS[name](X).rvs(random_state=0), lambda x: LAWS[name](x).mean())
    law, truth = fitted.at(new), LAWS[name](new)
    np.testing.assert_allclose(law.mean, truth.mean(), rtol=1e-6, atol=1e-9)
    assert np.median(np.abs(law.std / truth.std() - 1)) < 0.07
    np.testing.assert_allclose(truth.cdf(law.quantiles(LEVELS).T).mean(axis=1), LEVELS, atol=0.02)
    y = truth.rvs(random_state=1)
    assert -0.01 < np.mean(truth.logpdf(y) - law.log_density(y)) < 0.03


@pytest.mark.parametrize("noisy", [lambda u: u > 1.1, lambda u: np.abs(u - 0.2) < 0.3], ids=["jump", "band"])
def test_a_sharp_change_in_the_noise_is_covered_on_both_sides(calibrated, noisy):
    def labels(X, seed):
        return stats.norm(X[:, 0], np.where(noisy(X[:, 1]), 1.0, 0.07)).rvs(random_state=seed)

    X, new = inputs(0, 1200), inputs(1, 6000)
    inside = covered(calibrated(X, labels(X, 0), lambda x: x[:, 0]).at(new), labels(new, 1))
    assert 0.85 < inside[noisy(new[:, 1])].mean() < 0.94
    assert 0.87 < inside[~noisy(new[:, 1])].mean() < 0.94


def test_two_modes_leave_a_valley_between_them(calibrated):
    rng, X = np.random.default_rng(0), inputs(0, 2000)
    y = X[:, 0] + rng.choice([-1, 1], 2000) + 0.15 * rng.normal(size=2000)
    law = calibrated(X, y, lambda x: x[:, 0]).at(np.zeros((3, 2)))
    valley, *peaks = np.exp(law.log_density([0.0, -1.0, 1.0]))
    assert peaks == pytest.approx([0.5 * stats.norm(0, 0.15).pdf(0)] * 2, rel=0.2)
    assert valley < 0.05


def test_errors_that_are_biased_and_hardly_scatter_are_covered(calibrated):
    """As on a price that moves in steps, where each step is predicted a little too high or too low."""
    rng, X = np.random.default_rng(0), inputs(0, 6000)
    y = np.round(X[:, 0]) + 0.1 * (-1) ** np.round(X[:, 0]) + 0.02 * rng.normal(size=6000)
    assert (
        covered(calibrated(X[:3000], y[:3000], lambda x: np.round(x[:, 0])).at(X[3000:]), y[3000:]).mean()
        > 0.85
    )


def test_a_mass_at_zero_has_its_chance(calibrated):
    rng, X, new = np.random.default_rng(0), inputs(0, 3000), inputs(1, 3000)
    law, chances = calibrated(X, spend(rng, X), mean_spend).at(new), expit(1 - 2 * new[:, 0])
    assert np.abs(law.cdfs(np.zeros(3000))[1] - chances).mean() < 0.04
    np.testing.assert_allclose(
        np.exp(law.log_density(np.zeros(3000))), law.cdfs(np.zeros(3000))[1], atol=1e-4
    )
    assert (law.quantiles([0.5])[chances > 0.65] == 0).all()
    assert np.mean(spend(rng, new) > law.quantiles([0.95])[:, 0]) == pytest.approx(0.05, abs=0.015)


def test_a_mass_at_zero_does_not_widen_rows_far_from_zero(calibrated):
    X = inputs(0, 1000)
    y = np.maximum(X[:, 0] + 0.02 * np.random.default_rng(5).normal(size=1000), 0)
    law = calibrated(X, y, lambda x: np.maximum(x[:, 0], 0)).at(np.array([[1.0, 0.0], [-1.0, 0.0]]))
    assert law.std[0] == pytest.approx(0.02, rel=0.2) and law.quantiles([0.95])[1, 0] == 0


def test_a_target_of_zeros_and_ones_is_a_coin(calibrated):
    X = inputs(0, 500)
    y = 1.0 * (np.random.default_rng(5).random(500) < expit(2 * X[:, 0]))
    law = calibrated(X, y, lambda x: 0.5 + 0.35 * x[:, 0]).at(inputs(1, 200))
    assert law.mean.min() > 0 and law.mean.max() < 1
    np.testing.assert_allclose(law.std**2, law.mean * (1 - law.mean), rtol=1e-6)
    np.testing.assert_array_equal(law.quantiles([0.3])[:, 0], law.mean > 0.7)


@pytest.mark.parametrize("seed", range(12))
def test_every_answer_is_of_one_law_within_the_bounds(calibrated, seed):
    """Whatever the target and the bounds, and with a predictor that is biased and runs past them."""
    rng = np.random.default_rng(seed)
    X = inputs(seed, [12, 80, 600][seed % 3])
    signal = X[:, 0] + 0.5 * rng.normal(size=len(X))
    y, low, high = [
        (signal, -np.inf, np.inf),
        (np.maximum(signal, 0) * 3, 0, np.inf),
        (np.clip(0.5 + signal / 2, 0, 1), 0, 1),
        (-np.exp(signal), -np.inf, 0),
    ][seed % 4]
    fitted, new = calibrated(X, y, lambda x: y.mean() + x[:, 0], own=0.01), 2 * inputs(99, 40)
    law, edges = fitted.at(new), ndtr(np.linspace(-6, 6, 12_001))
    levels, masses = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    for each in (law, law.pooled(4)):
        quantiles = each.quantiles(levels)
        assert low <= quantiles.min() and quantiles.max() <= high and (np.diff(quantiles) >= 0).all()
        assert (np.abs(quantiles @ masses - each.mean) < 0.01 * each.std).all()
        np.testing.assert_allclose(
            np.sqrt((quantiles - each.mean[:, None]) ** 2 @ masses), each.std, rtol=0.02
        )
        np.testing.assert_allclose(sum(each.parts.values()), each.std**2)
        assert min(part.min() for part in each.parts.values()) >= 0
        inside = (low + 1e-12 < quantiles[:, 5500]) & (quantiles[:, 5500] < high - 1e-12)
        np.testing.assert_allclose(each.cdfs(quantiles[:, 5500])[1][inside], levels[5500], atol=1e-3)
    np.testing.assert_array_equal(fitted.bars.mean(new, fitted.moments(new).prediction, new), law.mean)
    np.testing.assert_allclose(law.pooled(4).mean, law.mean.reshape(-1, 4).mean(axis=1))


def test_bounds_can_be_stated_or_lifted(calibrated):
    X, far = inputs(0, 200), np.array([[-9.0, 0.0], [9.0, 0.0]])
    y = (3 + X[:, 0]) * (1 + 0.02 * np.random.default_rng(5).normal(size=200))

    def means(bounds):
        return calibrated(X, y, lambda x: 3 + x[:, 0], bounds=bounds).at(far).mean

    np.testing.assert_allclose(means(None), [-6, 12])
    assert 0 < means("auto")[0] <= y.mean() + 1e-6 and means("auto")[1] == pytest.approx(12)
    assert means((None, 5))[0] == pytest.approx(-6) and 2.9 < means((None, 5))[1] < 5
    for bounds, message in [
        ((2, 9), "runs from 1.*beyond the bounds 2 and 9"),
        ((5, 1), "low below"),
        ("no", "pair"),
        (3, "pair"),
        ((0, np.nan), "pair"),
    ]:
        with pytest.raises(ValueError, match=message):
            means(bounds)


@pytest.mark.parametrize("weight", [1, 200])
def test_one_odd_or_heavy_row_widens_nothing_and_is_named(calibrated, weight):
    X, weights = inputs(0, 300), np.r_[weight, np.ones(299)]
    y = X[:, 0] + 0.3 * np.random.default_rng(5).normal(size=300)
    usual = calibrated(X, y, lambda x: x[:, 0])
    y[0] = X[0, 0] + (40 if weight == 1 else 0.7)
    fitted = calibrated(X, y, lambda x: x[:, 0], weights=weights)
    np.testing.assert_allclose(np.median(fitted.at(X).std), np.median(usual.at(X).std), rtol=0.1)
    named = [list(fitted.odd), list(np.flatnonzero(weights > 2 * fitted.rows.capped))]
    assert named == ([[0], []] if weight == 1 else [[], [0]]) and not len(usual.odd)


def test_weights_choose_whose_errors_count(calibrated):
    rng, X = np.random.default_rng(5), inputs(0, 2000)
    noisy = rng.random(2000) < 0.5
    y = X[:, 0] + np.where(noisy, 1.0, 0.5) * rng.normal(size=2000)
    law = calibrated(X, y, lambda x: x[:, 0], weights=np.where(noisy, 1.0, 9.0)).at(X)
    assert np.median(law.std) == pytest.approx(np.sqrt(0.1 + 0.9 * 0.25), rel=0.07)


def test_the_networks_variance_is_not_counted_twice(calibrated):
    X = inputs(0, 2000)
    y = X[:, 0] + np.random.default_rng(5).normal(size=2000)
    parts = calibrated(X, y, lambda x: x[:, 0], own=[0.15, 0.05, 0.1]).at(X).parts
    found = [np.median(parts[f"{name}_variance"]) for name in ("init", "sgd", "data")]
    assert found == pytest.approx([0.15, 0.05, 0.1])
    assert np.median(parts["noise_variance"]) == pytest.approx(0.7, rel=0.08)


def test_validation_can_miss(calibrated):
    """With four rows in five all quiet, calibrating on a row's own error would cover the loud one."""
    X = inputs(0, 40)
    y = X[:, 0] + np.r_[3.0, 0.1 * np.random.default_rng(5).normal(size=39)]
    fitted = calibrated(X, y, lambda x: x[:, 0])
    law, held = fitted.laws["random"], fitted.evidence.answers["random"].row
    assert law.covering_level(y[held])[held == 0] > 0.999
    assert covered(law, y[held]).mean() == pytest.approx(0.9, abs=0.08)


@pytest.mark.parametrize(
    ("mean", "noise", "ends"),
    [
        (lambda u: 500 - 270 * u, lambda rng, m: rng.normal(m, 8), (-np.inf, np.inf)),
        (lambda u: 500 - 270 * u, lambda rng, m: rng.normal(m, 8).round(), (-np.inf, np.inf)),
        (lambda u: 0.9 + 0.05 * u, lambda rng, m: rng.normal(m, 0.003), (-np.inf, np.inf)),
        (lambda u: 500 - 270 * u, lambda rng, m: rng.poisson(m) * 1.0, (0, np.inf)),
        (lambda u: 19.5 + 11 * u, lambda rng, m: rng.normal(m, 0.1).round(), (0, np.inf)),
        (lambda u: 500 - 270 * u, lambda rng, m: rng.gamma(400, m / 400), (0, np.inf)),
        (lambda u: 0.5 + 0.1 * u, lambda rng, m: rng.binomial(200, m) / 200, (0, 1)),
        (lambda u: expit(0.9 * u), lambda rng, m: rng.binomial(200, m) / 200, (0, 1)),
        (lambda u: 3.6 + ndtri(0.5 + u / 3.43), lambda rng, m: rng.normal(m, 0.3), (-np.inf, np.inf)),
        (lambda u: expit(2 * u), lambda rng, m: rng.beta(50 * m, 50 - 50 * m), (0, 1)),
    ],
    ids=[
        "balance",
        "whole balance",
        "rate",
        "count",
        "count from one",
        "price",
        "middling share",
        "wider share",
        "temperature",
        "share",
    ],
)
def test_a_bound_is_inferred_unless_the_rows_run_at_it_unchecked(calibrated, mean, noise, ends):
    X = inputs(0, 300)
    bounds = calibrated(
        X, noise(np.random.default_rng(1), mean(X[:, 0])), lambda x: mean(x[:, 0])
    ).bars.bounds
    assert (bounds.low, bounds.high) == ends


def test_a_few_whole_numbers_get_whole_ends_that_cover(calibrated):
    X, rng = inputs(0, 2300), np.random.default_rng(1)
    y = np.array([1.0, 3, 2])[np.digitize(X[:, 0] + 0.4 * rng.normal(size=2300), [-0.5, 0.5])]
    law = calibrated(X[:300], y[:300], lambda x: np.interp(x[:, 0], [-1, 0, 1], [1.1, 2.6, 2.1])).at(X[300:])
    assert set(law.quantiles([0.05, 0.5, 0.95]).ravel()) == {1, 2, 3} and covered(law, y[300:]).mean() > 0.89
    assert np.mean(covered(law, y[300:]) == (law.covering_level(y[300:]) <= 0.9)) > 0.995


def test_later_rows_of_random_walks_are_covered(calibrated):
    times, coverages, ratios = np.linspace(-1.7, 2.8, 320)[:, None], [], []
    for seed in range(40):
        y = np.cumsum(np.random.default_rng(seed).normal(size=320))

        def interpolate(train, y=y):
            return lambda x: np.interp(x[:, 0], times[:240][train, 0], y[:240][train])

        law = calibrated(times[:240], y[:240], interpolate, learns=True, bounds=None, names=["t"]).at(
            times[240:]
        )
        coverages.append(covered(law, y[240:]).mean())
        ratios.append(law.std[-1] / np.sqrt(80))
    assert np.mean(coverages) == pytest.approx(0.92, abs=0.05)
    assert 1 < np.median(ratios) < 1.45  # The walk's own spread, and the doubt about its rate.


def test_a_heavy_tail_goes_on_past_the_largest_error(calibrated):
    X, truth = inputs(0, 4000), stats.t(2.5)
    y = X[:, 0] + truth.rvs(4000, random_state=0)
    rare = calibrated(X, y, lambda x: x[:, 0]).at(np.zeros((1, 2))).quantiles([1e-4, 1 - 1e-4])
    assert np.sqrt(-rare.prod()) == pytest.approx(truth.ppf(1 - 1e-4), rel=0.3)
