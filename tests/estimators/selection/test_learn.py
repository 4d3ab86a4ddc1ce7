"""The learner behind its seam, against real refits and known truths."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.selection import learn as learning
from widelimit.estimators.selection.design import Design
from widelimit.estimators.selection.influence import influential
from widelimit.estimators.selection.recipe import Recipe, Targets
from widelimit.estimators.selection.ridge import Ridge
from widelimit.estimators.selection.search import Search
from widelimit.estimators.selection.training import Workers
from widelimit.estimators.uncertainty.rows import Fold, Rows, capped_weights
from widelimit.estimators.uncertainty.support import relevance
from widelimit.runtime.errors import DivergenceError


def rows_of(x, y, classes=0):
    fold, inputs = np.arange(len(y)) % 5, np.arange(x.shape[1])
    folds = tuple(Fold(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5))
    return Rows(x, y, np.ones(len(y)), classes, inputs, x, [], np.arange(len(y)), folds=folds)


def sample(seed, count=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    return rows_of(x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=count))


def workers():
    return Workers(lambda ticks: None)


def learn(rows, **settings):
    return learning.learn(rows, workers(), width=32, **settings)


@pytest.fixture(scope="module")
def rows():
    return sample(0)


@pytest.fixture(scope="module")
def learnt(rows):
    return learn(rows, members=4, seed=0)


@pytest.fixture(scope="module")
def search(rows):
    """It holds the winning recipe, with which to train real networks again."""
    return Search(rows, 32, workers())


def retrained(search, x, seeds, train=None):
    """The predictions of one network for each pair of seeds: of its initial weights, and of its batches."""
    task, fold = search.best.task, search.everything if train is None else Fold(train, train[:0])
    jobs = [search.job(task, fold, (7, init))._replace(order=(8, order)) for init, order in seeds]
    share = search.share(search.best)
    return np.array(
        [search.predictor(task, it, fold, share).predict(x) for it in workers().train(task, jobs)]
    )


def test_the_data_part_matches_fresh_samples(learnt, search):
    x, real = sample(1).x, []
    for seed in range(2, 22):
        other = Search.__new__(Search)  # The same recipe on other rows.
        vars(other).update(vars(search), rows=(fresh := sample(seed)), _lines={})
        other._ridges = {False: Ridge(fresh.x, fresh.y, fresh.weights)}
        recipe, share = search.recipe, search.share(search.best)
        design = Design.of(
            fresh, ramps=recipe.ramps, decorrelated=False, emphasis=recipe.emphasis, levels=True
        )
        task = replace(search.best.task, design=design)
        (weights,) = workers().train(task, [other.job(task, other.everything, (7, seed))])
        real.append(other.predictor(task, weights, other.everything, share).predict(x))
    real, stated = np.var(real, axis=0, ddof=1), learnt.committee.moments(x).member
    assert np.median(stated / real) == pytest.approx(1, rel=0.3)
    assert np.corrcoef(np.log(stated), np.log(real))[0, 1] > 0.6


@pytest.mark.parametrize("warp", [lambda y: y, np.exp], ids=["straight", "curved"])
def test_influence_finds_planted_rows_and_their_effects(warp):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (124, 1))
    planted, signs = [5, 37, 60, 99], np.array([1, -1, 1, -1])
    x[planted, 0] = [-1.5, -0.5, 0.5, 1.5]
    noise = 0.1 * rng.normal(size=124)
    noise[planted] = 0.45 * signs
    rows = rows_of(x, warp(1.5 * np.sin(2 * x[:, 0]) + noise))
    committee = learn(rows, members=4, seed=0).committee
    numbers, effects = influential(committee, x[planted], x, rows.y, rows.weights, 3)
    assert list(numbers[:, 0]) == planted and (np.diff(np.abs(effects)) <= 0).all()
    search, everything = Search(rows, 32, workers()), np.arange(124)
    with_them, without = (
        retrained(search, x[planted], [(k, k) for k in range(4)], kept).mean(axis=0)
        for kept in (everything, np.delete(everything, planted))
    )
    assert signs @ effects[:, 0] == pytest.approx(signs @ (with_them - without), rel=0.3)


def test_held_out_predictions_never_saw_their_rows():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(200, 40)), rng.normal(size=200))
    held = learn(rows, members=1, seed=0).held
    errors = [each.prediction - rows.y[fold.held] for each, fold in zip(held, rows.folds, strict=True)]
    assert np.mean(np.square(errors)) > 0.95 * rows.y.var()  # Nothing here can be learnt.


def test_only_the_folds_that_select_choose_the_settings(rows, learnt):
    extra = Fold(np.arange(100), np.arange(200, 300), "later", selects=False)
    more = learn(replace(rows, folds=(*rows.folds, extra)), members=4, seed=1)
    assert more.settings == learnt.settings and more.held[5].prediction.shape == (100,)
    np.testing.assert_array_equal(more.held[0].prediction, learnt.held[0].prediction)
    assert (more.committee.predict(rows.x) != learnt.committee.predict(rows.x)).all()


def test_any_executor_gives_the_same_networks_and_progress_adds_up(rows, learnt):
    ticks = []
    with ThreadPoolExecutor(1) as executor:
        again = learning.learn(rows, Workers(ticks.append, executor, ticks=100), width=32, members=4, seed=0)
    np.testing.assert_array_equal(again.committee.networks.hidden, learnt.committee.networks.hidden)
    assert 80 < sum(ticks) <= 100 and 0 <= min(ticks) <= max(ticks) < 50


def test_relevance_ranks_the_inputs(learnt, rows):
    found = relevance(learnt.committee, rows.x)
    assert found.argmax() == 0 and found[3] < 0.2 * found[1:3].min()


def test_ridge_leaves_each_row_out(rows):
    ridge, everything = Ridge(rows.x, rows.y, rows.weights), np.arange(300)
    real = [rows.y[row] - ridge.line(np.delete(everything, row))(rows.x[row]) for row in range(20)]
    np.testing.assert_allclose(ridge.errors[:20], real, atol=1e-3)


def test_a_row_is_the_same_alone_and_in_any_batch(learnt, rows):
    batch = learnt.committee.moments(rows.x)
    for row in range(0, 300, 37):
        alone = learnt.committee.moments(rows.x[[row]])
        np.testing.assert_allclose(alone.prediction, batch.prediction[[row]], rtol=1e-12)
        np.testing.assert_allclose(alone.variances, batch.variances[:, [row]], rtol=1e-12)


def test_the_covariance_has_the_variances_on_its_diagonal(learnt, rows):
    covariance, variances = learnt.committee.covariance(rows.x), learnt.committee.moments(rows.x).variances
    np.testing.assert_allclose(np.diag(covariance), variances.sum(axis=0), rtol=1e-4)


def test_contributions_are_integrated_gradients(learnt, rows):
    committee = replace(learnt.committee, link=replace(learnt.committee.link, rate=0.0), slopes=None)
    networks, x, reference = committee.networks, rows.x[:20], rows.x[20:40]
    start, end = networks.encoding(reference), networks.encoding(x)
    gradient = np.zeros(start.shape)
    for share in (np.arange(200) + 0.5) / 200:
        z = networks.preactivations(start + share * (end - start)).astype(np.float64)
        slopes = (1 + z / (1 + np.exp(z))) / (1 + np.exp(-z))
        gradient += slopes * networks.amplitudes.T @ networks.hidden.T / len(networks.biases) / 200
    inputs = np.r_[np.arange(4), networks.encoding.source]
    expected = committee.link.factor * (gradient * (end - start)) @ (inputs[:, None] == np.arange(4))
    np.testing.assert_allclose(committee.contributions(x, reference), expected, atol=1e-3)


@pytest.mark.parametrize("rate", [0.0, 0.7, -2.0])
def test_contributions_add_up_through_any_link(learnt, rows, rate):
    committee = replace(learnt.committee, link=replace(learnt.committee.link, rate=rate, top=0.5))
    x, reference = rows.x[:150], np.r_[rows.x[:1], rows.x[151:]]
    whole = committee.predict(x) - committee.predict(reference)
    np.testing.assert_allclose(committee.contributions(x, reference).sum(axis=1), whole, atol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_a_link_starts_at_the_mean_and_its_slope_matches_differences(seed):
    rng = np.random.default_rng(seed)
    skew = (-1) ** seed
    rows = rows_of(np.zeros((50, 1)), skew * np.exp(rng.normal(size=50)))
    link, outputs = Targets.of(rows, Recipe(32, 1.0, 64, skew=skew), rows.y).link, 3 * rng.normal(size=100)
    np.testing.assert_allclose(
        link.slope(outputs), (link(outputs + 1e-5) - link(outputs - 1e-5)) / 2e-5, 1e-4
    )
    assert np.sign(link.rate) == skew and link(np.zeros(1)) == pytest.approx(rows.y.mean())


@pytest.mark.parametrize("seed", range(5))
def test_no_knot_is_a_value_that_few_rows_have(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(8, 400)
    x = np.c_[rng.normal(size=count), rng.poisson(3, count) + 50.0 * (np.arange(count) == 0)]
    encoding = Design.of(
        rows_of(x, x[:, 0]), ramps=True, decorrelated=False, emphasis=None, levels=True
    ).encoding
    ends = np.r_[encoding.start, encoding.start + 1 / encoding.slope]
    assert len(ends) and not np.isclose(ends[:, None], x[:, 0], rtol=0, atol=1e-6).any() and ends.max() < 50


def test_only_a_dominant_weight_is_capped():
    fair = np.resize([1.0, 1.0, 1.0, 12.0], 1000)
    np.testing.assert_array_equal(capped_weights(fair, fair), fair)
    heavy = capped_weights(np.r_[1e6, np.ones(999)], fair)
    assert (heavy[1:] == 1).all() and heavy[0] / heavy.sum() == pytest.approx(0.02, rel=0.05)


def test_weights_that_are_not_finite_stop_the_fit(search):
    task = search.best.task
    broken = replace(task, design=replace(task.design, matrix=np.nan * task.design.matrix))
    with pytest.raises(DivergenceError, match="not finite"):
        workers().train(broken, search.jobs(task, [search.everything]))


def test_members_are_averaged(search, rows):
    task = search.best.task
    members = [task.design.network(weights, "silu") for weights in search.best.weights]
    each = np.mean([member(rows.x) for member in members], axis=0)
    np.testing.assert_allclose(Networks.joined(members)(rows.x), each, atol=1e-5)


@pytest.mark.parametrize(
    "shifts", [[0, -4], [0, 0, 0, -1, -1, -3, -5, -30]], ids=["imbalanced", "rare classes"]
)
def test_class_probabilities_are_near_the_true_ones(shifts):
    rng, classes = np.random.default_rng(0), len(shifts)
    x = rng.normal(size=(5000, 4))
    logits = np.c_[np.abs(x[:, 0]) - 1, x[:, 1:3]] @ rng.normal(size=(3, classes)) * 1.5 + shifts
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    labels[0] = classes - 1  # With a shift of −30 it is that class's only row, which one fold lacks.
    committee = learn(rows_of(x[:1000], labels[:1000], classes), members=4, seed=0).committee
    truth, moments = softmax(logits[1000:], axis=1), committee.moments(x[1000:])
    shares = np.log(truth.mean(axis=0))

    def divergence(logits):
        return np.mean((truth * (np.log(truth) - log_softmax(logits, axis=-1))).sum(axis=1))

    assert divergence(moments.prediction) < 0.15 * divergence(shares)
    assert moments.variances.shape == (3, 4000, classes) and (moments.variances > 0).all()
    np.testing.assert_allclose(moments.prediction.sum(axis=1), 0, atol=1e-4)
