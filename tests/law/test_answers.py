"""Flips, churn and metrics, against draws from a normal law that is known exactly."""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import stats

import widelimit as wl
from widelimit.law.law import Details

QUERIES = 300


@dataclass
class Factored(Details):
    factor: np.ndarray  # (*shape, rank)

    def covariance(self):
        return np.tensordot(self.factor, self.factor, (-1, -1))

    def init_variance(self):
        return (self.factor**2).sum(axis=-1) / 4

    data_variance = data_error = influence = init_variance

    def draws(self, count, rng):
        return np.moveaxis(self.factor @ rng.normal(size=(self.factor.shape[-1], count)), -1, 0)


def known_law(classes, loss="cross_entropy"):
    rng = np.random.default_rng(classes)
    labels = np.array(list("abcd"))[:classes] if loss == "cross_entropy" else np.arange(2)
    problem = wl.Problem(wl.MLP(), wl.Table(np.arange(classes), labels), None, loss=loss)
    shape = (QUERIES, classes) if classes > 2 else (QUERIES,)
    mean = problem.criterion.centred(2 * rng.normal(size=shape), 1)
    factor = problem.criterion.centred(0.15 * rng.normal(size=(*shape, 12)), 1)
    law = wl.Law(problem, mean, (factor**2).sum(axis=-1), 0 * mean, 0 * mean, "known", Factored(factor))
    return law, mean + law.details.draws(4000, np.random.default_rng(9))


def chosen(logits):
    return logits.argmax(axis=2) if logits.ndim == 3 else (logits > 0).astype(int)


def churn_of(runs):
    return np.mean(chosen(runs[::2]) != chosen(runs[1::2]))


@pytest.mark.parametrize("classes", [2, 4])
def test_flips_and_churn_are_those_of_the_draws(classes):
    law, runs = known_law(classes)
    shares = (chosen(runs)[..., None] == np.arange(classes)).mean(axis=0)
    assert np.abs(law.flip_probability - (1 - shares.max(axis=1))).max() < 0.04
    assert law.churn == pytest.approx(churn_of(runs), rel=0.05)
    sure = law.flip_probability < 0.4
    np.testing.assert_array_equal(law.labels[sure], np.array(list("abcd"))[shares.argmax(axis=1)][sure])
    count = law.networks_for(churn=law.churn / 2)
    averaged = [law.mean + (runs - law.mean) / np.sqrt(k) for k in (count - 1, count)]
    assert churn_of(averaged[0]) > 0.95 * law.churn / 2 > 0.9 * churn_of(averaged[1])


@pytest.mark.parametrize("error", [0, 0.5])
def test_flips_from_the_mean_of_three_runs_are_calibrated(error):
    rng, law = np.random.default_rng(0), known_law(2)[0]
    seen, ones = rng.uniform(-8, 8, 100_000), np.ones(100_000)
    true_std = np.sqrt(rng.lognormal(0, np.sqrt(np.log1p(error**2)), len(seen)))
    truth = seen / true_std + rng.normal(size=len(seen)) / np.sqrt(3)
    law = replace(law, mean=seen, variance=ones, error=error * ones, mean_error=ones / np.sqrt(3))
    stated = law.flip_probability
    for low, high in [(0.005, 0.02), (0.02, 0.1), (0.1, 0.25), (0.25, 0.5)]:
        among = (low < stated) & (stated <= high)
        assert stated[among].mean() == pytest.approx(stats.norm.cdf(-np.abs(truth[among])).mean(), rel=0.06)


def test_the_spread_of_accuracy_is_that_of_the_draws():
    law, runs = known_law(4)
    y = chosen(runs)[0]
    scores = (chosen(runs[1:]) == y).mean(axis=1)
    spread = law.spread("accuracy", np.array(list("abcd"))[y])
    assert spread.mean == pytest.approx(scores.mean(), abs=0.003)
    assert spread.std == pytest.approx(scores.std(), rel=0.08)
    assert law.spread(lambda y, logits: np.mean(logits.argmax(axis=1) == y), y) == spread


def test_the_level_of_a_metric_allows_for_the_error_of_the_mean():
    law, runs = known_law(2, "squared")
    y, wanted = law.mean, np.mean((runs - law.mean) ** 2)
    estimates = (
        replace(law, mean=runs[k : k + 2].mean(0), mean_error=law.std / 2**0.5) for k in range(0, 60, 2)
    )
    levels = [each.spread(lambda y, outputs: np.mean((y - outputs) ** 2), y).mean for each in estimates]
    assert np.mean(levels) == pytest.approx(wanted, rel=0.1)
    std = law.spread("rmse", y).std
    assert std == pytest.approx(np.sqrt(np.mean((runs - y) ** 2, axis=1)).std(), rel=0.08)
    assert law.networks_for(std / 2.9, metric="rmse", y=y) == 9


def test_a_law_prints_its_least_stable_rows_first():
    law = known_law(4)[0]
    first = next(line for line in str(law).splitlines() if line[0].isdigit()).split()
    worst = law.flip_probability.argmax()
    assert first[:3] == [str(worst), law.labels[worst], f"{law.flip_probability[worst]:.1%}"]
    assert f"{law.churn:.2%}" in str(law)
    np.testing.assert_array_equal(law.to_frame()["mean"], law.mean.max(axis=1))


def test_the_figure_shows_the_least_stable_rows_under_their_own_names(tmp_path):
    law, names = known_law(4)[0], [f"${row} or $\\frac" for row in range(QUERIES)]
    figure, worst = wl.plot_stability(law, rows=7, names=names), np.argsort(-law.flip_probability)[:7]
    figure.savefig(tmp_path / "figure.png")
    np.testing.assert_array_equal(
        [bar.get_width() for bar in figure.axes[0].patches], law.flip_probability[worst]
    )
    assert figure.axes[0].get_yticklabels()[0].get_text() == f"{names[worst[0]]}: {law.labels[worst[0]]}"
    numbers = known_law(2, "squared")[0]
    assert wl.plot_stability(numbers).axes[0].patches[0].get_width() == numbers.std.max()


def test_a_what_if_can_be_pickled():
    law = known_law(2, "squared")[0]
    other = pickle.loads(pickle.dumps(law.what_if(rows=4, networks=5)))
    np.testing.assert_allclose([other.variance, other.data_variance], [law.variance / 5, law.variance / 8])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda law: law.churn, "needs loss='cross_entropy'"),
        (lambda law: law.spread("accuracy", law.mean), "metric must be 'rmse', 'mae'"),
        (lambda law: law.spread("rmse", law.mean[1:]), "y must hold the target of each query"),
        (lambda law: law.what_if(width=9), "Only a Network under SGD"),
        (lambda law: law.networks_for(), "either std or churn"),
    ],
)
def test_a_question_that_does_not_apply_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(known_law(2, "squared")[0])
