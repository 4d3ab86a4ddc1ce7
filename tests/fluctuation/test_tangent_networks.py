"""The tangent form of ordinary networks, against automatic derivatives and real ensembles."""

import pickle
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation.tangent import layers
from widelimit.fluctuation.tangent.accuracy import Accuracy
from widelimit.fluctuation.tangent.agreement import contradiction
from widelimit.fluctuation.tangent.runs import nearby_steps, predict_run, train_runs
from widelimit.fluctuation.tangent.sites import Sites, split_loss
from widelimit.runtime.archive import read_archive, write_archive

RNG = np.random.default_rng(5)
X, QUERIES = RNG.normal(size=(256, 5)), RNG.normal(size=(60, 5))
SIGNALS = np.column_stack([np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2, np.abs(X[:, 3]) - X[:, 4], X[:, 0]])
NOISY = SIGNALS + 0.3 * RNG.normal(size=SIGNALS.shape)
NUMBERS, LABELS = wl.Table(X, NOISY[:, 0]), wl.Table(X, NOISY.argmax(axis=1))
COSINE = wl.Adam(1e-2, 50, 32, 0.01, "cosine")
PROBLEMS = {
    "cosine": wl.Problem(wl.MLP((96,)), NUMBERS, COSINE),
    "constant rate": wl.Problem(wl.MLP((96,)), NUMBERS, wl.Adam(2e-2, 50, 32)),
    "classes": wl.Problem(wl.MLP((96,)), LABELS, replace(COSINE, epochs=25), "cross_entropy"),
    "two layers and targets": wl.Problem(
        wl.MLP((48, 48), "tanh"), wl.Table(X, NOISY[:, :2]), wl.Momentum(0.05, 40, 32, schedule="cosine")
    ),
    "mean-field classes": wl.Problem(
        wl.Network(96, wl.Dense("relu")), LABELS, wl.SGD(0.5, 400, 32), "cross_entropy"
    ),
}
PROBLEM = PROBLEMS["cosine"]


def members(problem, count, seed=0):
    """Through the program that `ensemble` and `solve` use; `train` would compile another."""
    return [run[0] for run in train_runs(problem, seed, range(count), [], None)]


@cache
def truth(name):
    return wl.ensemble(PROBLEMS[name], QUERIES, members=160, seed=100)


@cache
def three(name, seed=0):
    return members(PROBLEMS[name], 3, seed)


def sample_variance(networks, x):
    return np.var([network.predict(x) for network in networks], axis=0, ddof=1)


def ratios(law, name):
    return law.std / np.sqrt(truth(name).variance)


def error(law, name):
    return np.median(np.abs(ratios(law, name) - 1))


@pytest.mark.parametrize("name", PROBLEMS)
def test_three_networks_give_the_law_without_settings(name):
    """Jitter lies in a few modes, so three networks tell less of it; the stated error must say so."""
    laws = [wl.linearise(three(name, seed), PROBLEMS[name].data).law(QUERIES) for seed in range(4)]
    level = np.median([ratios(law, name) for law in laws])
    assert 0.8 < level < 1.2
    if PROBLEMS[name].schedule.last_share == 0:
        assert np.mean([error(law, name) for law in laws]) < 0.14
        assert 0.88 < level < 1.12
    shapes = [ratios(law, name) / np.median(ratios(law, name)) for law in laws]
    assert np.median(np.abs(np.subtract(shapes, 1))) < 0.17
    gaps = np.abs([(truth(name).variance / law.variance - 1) / law.error for law in laws])
    assert np.mean(gaps < 3) > 0.94
    assert np.median(gaps) > 0.3
    misses = np.abs([(truth(name).mean - law.mean) / law.mean_error for law in laws])
    assert 0.45 < np.median(misses) < 0.9  # 0.67 for a normal law.


def test_the_level_of_jitter_is_that_of_many_networks():
    """Twelve trials are held against their own plain variances, which are unbiased and share their luck."""
    trials, real = [three("constant rate", seed) for seed in range(12)], truth("constant rate").variance
    ours = np.mean([wl.linearise(networks, NUMBERS).law(QUERIES).variance / real for networks in trials])
    plain = np.mean([sample_variance(networks, QUERIES) / real for networks in trials])
    assert 0.72 < ours / plain < 1.12  # Jitter comes in bursts, of which the fit takes a little too little.


def test_class_weights_that_we_are_not_told_of_are_neither_refused_nor_overstated():
    rare = NOISY[:, 0] > 1.2
    weighted = wl.Table(X, rare, 0.25 + 3.5 * rare)
    problem = wl.Problem(wl.MLP((96,)), weighted, wl.Adam(3e-3, 25, 32), "cross_entropy")
    real = wl.ensemble(problem, QUERIES, members=64, seed=100).variance
    laws = [wl.linearise(members(problem, 3, seed), wl.Table(X, rare)).law(QUERIES) for seed in range(5)]
    assert 0.85 < np.mean([np.median(law.std / np.sqrt(real)) for law in laws]) < 1.15
    assert np.mean([np.abs(real / law.variance - 1) < 3 * law.error for law in laws]) > 0.9


def test_networks_that_agree_by_luck_on_unscaled_inputs_get_a_wide_error():
    """One mode carries the spread, so the luckiest quarter of the triples show a small part of it."""
    scales, offsets = [10, 3, 1, 20, 1], [50, 0, 0, 100, 0]
    table, x = wl.Table(X * scales + offsets, 20 + 8 * NUMBERS.y), QUERIES * scales + offsets
    problem = replace(PROBLEM, data=table, training=wl.Adam(3e-3, 25, 32))
    networks = members(problem, 96)
    real = sample_variance(networks, x)
    triples = [networks[start : start + 3] for start in range(0, 96, 3)]
    luckiest = sorted(triples, key=lambda each: sample_variance(each, x).mean())[:8]
    laws = [wl.linearise(each, table).law(x) for each in luckiest]
    assert np.median([law.variance / real for law in laws]) < 0.4
    # One triple in twenty may miss, which is a fifth of these.
    assert np.mean([np.abs(real / law.variance - 1) < 3 * law.error for law in laws]) > 0.7
    assert all("more networks" in law.reason for law in laws)
    assert "more networks" not in wl.linearise(three("cosine"), NUMBERS).reason


def test_jitter_is_found_only_at_a_constant_rate():
    def share(name):
        law = wl.linearise(three(name), NUMBERS).law(QUERIES)
        return np.median(law.sgd_variance / law.variance)

    assert share("cosine") < 0.05
    # One run's iterates, a few epochs apart, differ by the jitter alone.
    problem = PROBLEMS["constant rate"]
    runs = np.array(
        [
            predict_run(problem, run, QUERIES)
            for run in train_runs(problem, 9, range(40), nearby_steps(problem), None)
        ]
    )
    real = np.mean((runs[:, 1] - runs[:, -1]) ** 2) / 2
    laws = [wl.linearise(three("constant rate", seed), NUMBERS).law(QUERIES) for seed in range(12)]
    assert np.mean([law.sgd_variance for law in laws]) == pytest.approx(real, rel=0.3)


@pytest.mark.parametrize("name", ["constant rate", "classes"])
def test_solve_delivers_its_rtol(name):
    law = wl.solve(PROBLEMS[name], QUERIES, method="tangent", rtol=0.2)
    assert law.error.max() <= 0.2
    assert np.mean((law.variance / truth(name).variance - 1) ** 2 - truth(name).error ** 2) < 0.2**2


def test_covariance_and_draws_match_real_runs():
    problem, x = PROBLEMS["classes"], QUERIES[:12]
    law = wl.linearise(three("classes"), LABELS).law(x)
    covariance = law.covariance.reshape(36, 36)
    np.testing.assert_allclose(np.diag(covariance), law.variance.ravel(), rtol=1e-3)
    np.testing.assert_allclose(law.covariance.sum(axis=1), 0, atol=0.05 * law.variance.max())
    scale = np.outer(law.std, law.std)
    np.testing.assert_allclose(
        np.cov(law.sample(8000).reshape(-1, 36).T) / scale, covariance / scale, atol=0.07
    )
    real = np.array([network.predict(x) for network in members(problem, 100, seed=100)])
    real = np.corrcoef((real - real.mean(axis=2, keepdims=True)).reshape(-1, 36).T)
    apart = np.arange(36) // 3 != np.arange(36)[:, None] // 3
    assert np.corrcoef((covariance / scale)[apart], real[apart])[0, 1] > 0.6
    assert np.sqrt(np.mean((covariance / scale - real)[~apart] ** 2)) < 0.15


@pytest.mark.parametrize("name", ["cosine", "classes"])
def test_data_variance_and_influence_match_retraining(name):
    problem, rng = PROBLEMS[name], np.random.default_rng(0)
    law, *others = (wl.linearise(three(name, seed), problem.data).law(QUERIES) for seed in range(3))
    real = (
        wl.ensemble(problem, QUERIES, members=100, seed=100, bootstrap=True).variance - truth(name).variance
    )
    assert 0.8 < np.median([each.data_variance / real for each in (law, *others)]) < 1.3
    gaps = np.abs(real / law.data_variance - 1) / law.data_error
    assert np.mean(gaps < 3) > 0.9
    assert 0.1 < np.median(gaps) < 0.7  # It is generous here, and twice as wide would fail.

    def mean(weights):
        lighter = replace(problem, data=wl.Table(X, problem.data.labels, weights))
        return wl.ensemble(lighter, QUERIES, members=8).mean

    dropped = np.array([rng.permutation(256) < 16 for _ in range(6)])
    changes = (np.array([mean(1.0 - gone) for gone in dropped]) - mean(None)).ravel()
    forecast = -np.tensordot(dropped, law.influence, (1, -1)).ravel()
    assert np.corrcoef(forecast, changes)[0, 1] > 0.7
    assert 0.7 < np.polyfit(forecast, changes, 1)[0] < 1.4


LONG = replace(PROBLEM, training=replace(COSINE, epochs=250))


def test_true_settings_add_replays_and_false_ones_are_left_out():
    networks = members(LONG, 3)
    bare, replayed = (wl.linearise(networks, NUMBERS, each).law(QUERIES) for each in (None, LONG.training))
    assert "replays" in replayed.reason
    assert np.median(replayed.error) < 0.85 * np.median(bare.error)
    with pytest.warns(UserWarning, match="contradict the training settings"):
        wrong = wl.linearise(networks, NUMBERS, replace(LONG.training, learning_rate=2e-3))
    assert wrong.problem.training is None
    np.testing.assert_allclose(wrong.law(QUERIES).variance, bare.variance)


def test_one_network_needs_settings_that_it_agrees_with():
    network = three("cosine")[0]
    with pytest.raises(ValueError, match=r"no training settings\. Train a second"):
        wl.linearise([network], NUMBERS)
    with pytest.raises(ValueError, match=r"contradict the training settings.*Train a second"):
        wl.linearise(network, NUMBERS, replace(COSINE, learning_rate=1e-3))
    assert error(wl.linearise(network, NUMBERS, COSINE).law(QUERIES), "cosine") < 0.14


def test_solve_counts_the_users_networks_and_checks_the_recipe():
    theirs = three("cosine", 1)
    law = wl.solve(PROBLEM, QUERIES, networks=theirs)
    runs = round(np.median(law.variance / law.mean_error**2))
    ours = members(PROBLEM, runs - 3, seed=2**62)  # The seeds of solve's own runs.
    np.testing.assert_allclose(
        law.mean, np.mean([each.predict(QUERIES) for each in theirs + ours], 0), atol=2e-3
    )
    with pytest.raises(ValueError, match="not trained as the problem says"):
        wl.solve(PROBLEM, QUERIES, networks=three("constant rate"))


def test_true_runs_are_not_taken_for_a_contradiction():
    problem, rng = PROBLEMS["constant rate"], np.random.default_rng(0)
    networks = np.array(members(problem, 30))
    draws = (rng.permutation(networks) for _ in range(20))
    assert not any(contradiction(problem, each[:3], each[3 : rng.integers(8, 30)]) for each in draws)


def test_probes_set_the_level_where_they_lie():
    far = 3 * np.random.default_rng(1).normal(size=(300, 5))
    real = wl.ensemble(PROBLEM, far[:60], members=100, seed=100).variance
    laws = [wl.linearise(three("cosine", seed), NUMBERS, probes=far[60:]).law(far[:60]) for seed in range(4)]
    assert 0.8 < np.median([law.variance / real for law in laws]) < 1.25
    with pytest.raises(ValueError, match=r"probes must have shape \(rows, 5\)"):
        wl.linearise(three("cosine"), NUMBERS, probes=far[:, :2])


def test_real_pytorch_networks():
    torch = pytest.importorskip("torch")
    inputs, targets, models = torch.tensor(X).float(), torch.tensor(NUMBERS.y).float(), []
    for seed in range(3):
        torch.manual_seed(seed)
        model = torch.nn.Sequential(torch.nn.Linear(5, 96), torch.nn.ReLU(), torch.nn.Linear(96, 1))
        optimiser = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=0.01)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 400)
        for batch in (batch for _ in range(50) for batch in torch.randperm(256).split(32)):
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(inputs[batch])[:, 0], targets[batch]).backward()
            optimiser.step()
            schedule.step()
        models.append(model)
    assert error(wl.linearise(models, NUMBERS).law(QUERIES), "cosine") < 0.14
    assert error(wl.solve(PROBLEM, QUERIES, networks=models), "cosine") < 0.12


def test_form_survives_a_file_and_a_pickle(tmp_path):
    form = wl.linearise(three("classes"), LABELS)
    write_archive(tmp_path / "form", "form", 1, {}, form.to_arrays())
    stored = wl.TangentForm.from_arrays(read_archive(tmp_path / "form", "form", 1)[1], form.problem)
    for loaded in (stored, pickle.loads(pickle.dumps(form))):
        np.testing.assert_allclose(loaded.variances(QUERIES), form.variances(QUERIES), rtol=1e-3)


def test_layer_kernel_matches_the_jacobian(monkeypatch):
    problem, rng = PROBLEMS["two layers and targets"], np.random.default_rng(0)
    network = three("two layers and targets")[0]
    sites, directions = Sites.of(problem, [network]).thinned(10), rng.normal(size=(7, 1, 2))
    monkeypatch.setattr(
        layers, "_rates", lambda a, d, _: (np.full(a.shape[1], 4.0), np.full(d.shape[1], 0.5))
    )
    monkeypatch.setattr(layers, "_DISPLACEMENTS", 20_000)
    linearised = layers.LinearisedLayers.of([network], sites)
    found = linearised.at(QUERIES[:7], directions)

    def jacobian(x, along):
        each = jax.jit(
            jax.jacobian(lambda weights: (problem.model.forward(weights, x)[0] * along).sum(axis=1))
        )
        return np.hstack([leaf.reshape(len(x), -1) for leaf in jax.tree.leaves(each(network.layers))])

    ours = jacobian(QUERIES[:7], directions[:, 0])
    np.testing.assert_allclose(found.columns, 2 * ours @ jacobian(sites.x, sites.directions).T, atol=1e-2)
    displaced, exact = found.contributions[:, ~linearised.is_neuron], 2 * ours @ ours.T
    np.testing.assert_allclose(displaced @ displaced.T / 20_000, exact, atol=0.05 * exact.max())


@pytest.mark.parametrize("seed", range(6))
def test_sites_hold_the_whole_curvature_and_residual(seed):
    rng, classes = np.random.default_rng(seed), 2 + seed
    labels = np.arange(256) % classes
    problem = wl.Problem(wl.MLP((4,)), wl.Table(X, labels), None, "cross_entropy")
    logits = rng.uniform(-2, 2, size=(256, classes)) * (np.arange(classes) > 0)
    chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    hessians, forces = (
        chances[:, :, None] * (np.eye(classes) - chances[:, None]),
        np.eye(classes)[labels] - chances,
    )
    kept = slice(classes == 2, None)
    directions, curvatures, residuals = split_loss(problem, logits[:, kept].squeeze(), labels)
    found = np.einsum("ns,nsa,nsb->nab", curvatures, directions, directions)
    np.testing.assert_allclose(found, hessians[:, kept, kept], atol=1e-6)
    np.testing.assert_allclose(
        np.einsum("ns,nsa->na", curvatures * residuals, directions), forces[:, kept], atol=1e-6
    )


@pytest.mark.parametrize(("runs", "iterates"), [(3, 1), (10, 5), (60, 1), (60, 5)])
def test_blend_states_its_error_and_drops_a_theory_that_is_far_off(runs, iterates):
    rng = np.random.default_rng(0)
    real = np.exp(0.25 * rng.normal(size=4000))
    halves = rng.normal(size=(runs, 1, 4000)) + rng.normal(size=(runs, iterates, 4000))
    values, accuracy, half = halves * np.sqrt(real / 2), Accuracy(0.25**2, 0, 0), np.full(4000, 0.5)
    variance, stated, _ = accuracy.blend(half, half, values)
    assert 0.8 < np.sqrt(np.mean(((real / variance - 1) / stated) ** 2)) < 1.1
    for factor in (1e-6, 1e10):
        assert 0.6 < np.median(accuracy.blend(factor * half, factor * half, values).variance / real) < 1.2
