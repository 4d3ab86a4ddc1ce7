"""The learner behind its seam, against real refits and known truths."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from widelimit.estimators.networks.layers import Networks
from widelimit.estimators.selection.design import Design
from widelimit.estimators.selection.influence import influential
from widelimit.estimators.selection.learn import learn
from widelimit.estimators.selection.recipe import Recipe, Targets, capped
from widelimit.estimators.selection.search import Search
from widelimit.estimators.selection.training import Job, Task, Workers
from widelimit.estimators.uncertainty.rows import Fold, Rows
from widelimit.runtime.errors import DivergenceError


def rows_of(x, y, classes=0):
    fold = np.arange(len(y)) % 5
    folds = tuple(Fold(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(5))
    return Rows(x, y, np.ones(len(y)), classes, np.arange(x.shape[1]), folds)


def sample(seed, count=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 4))
    return rows_of(x, np.sin(2 * x[:, 0]) + 0.5 * x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=count))


def workers():
    return Workers(lambda share: None)


@pytest.fixture(scope="module")
def rows():
    return sample(0)


@pytest.fixture(scope="module")
def learnt(rows):
    return learn(rows, width=32, members=4, seed=0)


@pytest.fixture(scope="module")
def task(rows):
    """The winning recipe, with which to train real networks again."""
    return Search(rows, 32, workers(), 0).run().task


def retrained(task, jobs, x):
    networks = map(task.network, workers().train(task, jobs))
    return np.array([task.targets.link(network(x))[:, 0] for network in networks])


def test_the_seed_parts_match_real_retrainings(rows, task):
    x, everything = sample(1).x, np.arange(300)
    real = retrained(task, [Job(everything, (7, k), (7, k)) for k in range(32)], x).var(axis=0, ddof=1) / 4
    # Four members measure the level only to about a third, so its mean over seeds is what can be checked.
    committees = [learn(rows, width=32, members=4, seed=seed).committee for seed in range(4)]
    init, sgd, _ = np.mean([committee.moments(x).variances for committee in committees], axis=0)
    assert np.median((init + sgd) / real) == pytest.approx(1, rel=0.3)
    assert np.corrcoef(np.log(init + sgd), np.log(real))[0, 1] > 0.5


def test_the_data_part_matches_fresh_samples(learnt, task):
    x, fresh = sample(1).x, sample(2, 300 * 24)
    design = Design.of(fresh, ramps=False, decorrelated=False) if not task.design.ramps else None
    design = design or replace(task.design, matrix=matrix_of(task.design, fresh.x))
    other = Task(design, Targets.of(fresh, task.recipe), task.recipe, 32)
    jobs = [Job(np.arange(300) + 300 * k, (7, k), (7, k)) for k in range(24)]
    real, stated = retrained(other, jobs, x).var(axis=0, ddof=1), learnt.committee.moments(x).member
    assert np.median(stated / real) == pytest.approx(1, rel=0.3)
    assert np.corrcoef(np.log(stated), np.log(real))[0, 1] > 0.6


def matrix_of(design, x):
    columns = (design.encoding(x) - design.centre) * design.gain
    return np.pad(columns, ((0, 0), (0, design.matrix.shape[1] - len(design.gain)))).astype(np.float32)


@pytest.mark.parametrize("warp", [lambda y: y, np.exp], ids=["straight", "curved"])
def test_influence_finds_planted_rows_and_their_effects(warp):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (124, 1))
    planted, signs = [5, 37, 60, 99], np.array([1, -1, 1, -1])
    x[planted, 0] = [-1.5, -0.5, 0.5, 1.5]
    noise = 0.1 * rng.normal(size=124)
    noise[planted] = 0.45 * signs
    rows = rows_of(x, warp(1.5 * np.sin(2 * x[:, 0]) + noise))
    committee = learn(rows, width=32, members=4, seed=0).committee
    numbers, effects = influential(committee, x[planted], x, rows.y, rows.weights, 3)
    assert list(numbers[:, 0]) == planted and (np.diff(np.abs(effects)) <= 0).all()
    task, everything = Search(rows, 32, workers(), 0).run().task, np.arange(124)
    with_them, without = (
        retrained(task, [Job(kept, (7, k), (7, k)) for k in range(4)], x[planted]).mean(axis=0)
        for kept in (everything, np.delete(everything, planted))
    )
    assert signs @ effects[:, 0] == pytest.approx(signs @ (with_them - without), rel=0.3)
    assert bool(committee.link.rate) == (warp is np.exp)


def test_held_out_predictions_never_saw_their_rows():
    rng = np.random.default_rng(0)
    rows = rows_of(rng.normal(size=(200, 40)), rng.normal(size=200))
    held = learn(rows, width=32, members=1, seed=0).held
    errors = [each.prediction - rows.y[fold.held] for each, fold in zip(held, rows.folds, strict=True)]
    assert np.mean(np.square(errors)) > 0.95 * rows.y.var()  # Nothing here can be learnt.


def test_only_the_folds_that_select_choose_the_settings(rows, learnt):
    extra = Fold(np.arange(100), np.arange(200, 300), "later", selects=False)
    more = learn(replace(rows, folds=(*rows.folds, extra)), width=32, members=4, seed=1)
    assert more.settings == learnt.settings and more.held[5].prediction.shape == (100,)
    np.testing.assert_array_equal(more.held[0].prediction, learnt.held[0].prediction)
    assert (more.committee.predict(rows.x) != learnt.committee.predict(rows.x)).all()


def test_any_executor_gives_the_same_networks_and_progress_adds_up(rows, learnt):
    shares = []
    with ThreadPoolExecutor(1) as executor:
        again = learn(rows, width=32, members=4, seed=0, executor=executor, advance=shares.append)
    np.testing.assert_array_equal(again.committee.networks.hidden, learnt.committee.networks.hidden)
    assert sum(shares) == pytest.approx(1) and 0 <= min(shares) <= max(shares) < 0.5


def test_relevance_ranks_the_inputs(learnt):
    assert learnt.relevance.argmax() == 0 and learnt.relevance[3] < 0.2 * learnt.relevance[1:3].min()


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
    committee = replace(learnt.committee, link=replace(learnt.committee.link, rate=0.0))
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
    link, outputs = Targets.of(rows, Recipe(32, 1.0, skew=skew)).link, 3 * rng.normal(size=100)
    np.testing.assert_allclose(
        link.slope(outputs), (link(outputs + 1e-6) - link(outputs - 1e-6)) / 2e-6, 1e-4
    )
    assert np.sign(link.rate) == skew and link(np.zeros(1)) == pytest.approx(rows.y.mean())


@pytest.mark.parametrize("seed", range(5))
def test_no_knot_is_a_value_that_few_rows_have(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(8, 400)
    x = np.c_[rng.normal(size=count), rng.poisson(3, count) + 50.0 * (np.arange(count) == 0)]
    encoding = Design.of(rows_of(x, x[:, 0]), ramps=True, decorrelated=False).encoding
    ends = np.r_[encoding.start, encoding.start + 1 / encoding.slope]
    assert len(ends) and not np.isclose(ends[:, None], x[:, 0], rtol=0, atol=1e-6).any() and ends.max() < 50


def test_only_a_dominant_weight_is_capped():
    fair = np.resize([1.0, 1.0, 1.0, 12.0], 1000)
    np.testing.assert_array_equal(capped(fair), fair)
    heavy = capped(np.r_[1e6, np.ones(999)])
    assert (heavy[1:] == 1).all() and heavy[0] / heavy.sum() == pytest.approx(0.02, rel=0.05)


def test_weights_that_are_not_finite_stop_the_fit(task):
    broken = replace(task, design=replace(task.design, matrix=np.nan * task.design.matrix))
    with pytest.raises(DivergenceError, match="not finite"):
        workers().train(broken, [Job(np.arange(300), (0,), (0,))])


def test_members_are_averaged(task, rows):
    jobs = [Job(np.arange(300), (k,), (k,)) for k in range(3)]
    members = [*map(task.network, workers().train(task, jobs))]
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
    committee = learn(rows_of(x[:1000], labels[:1000], classes), width=32, members=4, seed=0).committee
    truth, moments = softmax(logits[1000:], axis=1), committee.moments(x[1000:])
    shares = np.log(truth.mean(axis=0))

    def divergence(logits):
        return np.mean((truth * (np.log(truth) - log_softmax(logits, axis=-1))).sum(axis=1))

    assert divergence(moments.prediction) < 0.15 * divergence(shares)
    assert moments.variances.shape == (3, 4000, classes) and (moments.variances > 0).all()
    np.testing.assert_allclose(moments.prediction.sum(axis=1), 0, atol=1e-4)
