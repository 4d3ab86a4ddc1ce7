"""The default `solve` against real runs, on problems where a method alone would be wrong."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.fluctuation import cost
from widelimit.fluctuation.observables import observe
from widelimit.fluctuation.planner import Planner

RANDOM = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "random_problems.py"))
SINE, X = wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.1), [-0.9, -0.4, 0.05, 0.5, 0.95]
SLICE = (0, 1, 2, 6, 7, 8)  # The first two shapes that train quickly.
HARD = {
    "a large step": (wl.Network(64), wl.SGD(1.65, 300, 8)),
    "three large steps": (wl.Network(64), wl.SGD(1.3, 3, 8)),
    "one neuron": (wl.Network(1), wl.SGD(0.1, 300, 8)),
    "growth from tiny weights": (wl.Network(2000, init=wl.Normal(1e-3)), wl.SGD(0.5, 30, 8)),
    "growth from small weights": (wl.Network(2000, init=wl.Normal(0.1)), wl.SGD(0.3, 15, 8)),
    "wide, with few steps": (wl.Network(2000), wl.SGD(0.3, 10, 8)),
}


@pytest.mark.parametrize("case", HARD)
def test_the_stated_errors_hold_where_the_flow_is_far_off(case):
    problem = wl.Problem(HARD[case][0], SINE, HARD[case][1])
    law, runs = wl.solve(problem, X), wl.ensemble(problem, X, members=600, seed=7)
    assert np.max(RANDOM["misses"](law, runs)) < 3
    assert np.median(law.error) < 0.3  # One neuron has heavy tails.


def test_a_slice_of_the_random_problems():
    misses, errors = [], []
    for seed in SLICE:
        problem, x, truth = RANDOM["checked"](seed)
        law = wl.solve(problem, x)
        misses.append(RANDOM["misses"](law, truth))
        errors.append(law.error)
    assert np.all(np.mean(np.array(misses) <= 3, axis=(0, 2)) >= 0.96)
    assert np.median(errors) < 0.11


def test_a_network_that_decay_kills_has_no_variance():
    problem = wl.Problem(wl.Network(64, init=wl.Normal(1.5)), SINE, wl.SGD(1.0, 138, 8, weight_decay=0.9))
    law = wl.solve(problem, X)
    assert law.variance.max() < 1e-20


def test_noisy_steps_are_answered_rightly_and_the_seed_fixes_the_answer():
    noisy = wl.Population(SINE.target, noise=2.0)
    problem = wl.Problem(wl.Network(64), noisy, wl.SGD(0.8, 300, 8))
    first, again, other = (wl.solve(problem, X, seed=seed) for seed in (0, 0, 1))
    assert np.max(RANDOM["misses"](first, wl.ensemble(problem, X, members=600))) < 3
    np.testing.assert_array_equal(first.variance, again.variance)
    assert np.all(first.variance != other.variance)


def test_long_work_starts_with_its_estimated_time(monkeypatch, capsys):
    problem = wl.Problem(HARD["one neuron"][0], SINE, HARD["one neuron"][1])
    wl.solve(problem, X)
    assert not capsys.readouterr().err
    monkeypatch.setattr(cost, "_LONG_SECONDS", 0.0)
    wl.solve(problem, X, progress=False)
    assert not capsys.readouterr().err
    wl.solve(problem, X)
    assert "Training" in capsys.readouterr().err


def test_an_mlp_goes_to_the_tangent_method_which_takes_the_users_networks():
    x = np.random.default_rng(0).normal(size=(128, 3))
    problem = wl.Problem(wl.MLP((64,)), wl.Table(x, np.sin(x[:, 0])), wl.Adam(0.01, 200, 32, 0.01, "cosine"))
    assert wl.solve(problem, x[:5] + 0.1).method == "tangent"
    networks = [wl.train(problem, seed=seed) for seed in (5, 6)]
    assert "given networks" in wl.solve(problem, x[:5] + 0.1, networks=networks).reason
    with pytest.raises(ValueError, match="finished runs"):
        wl.solve(problem, x[:5], networks=networks, times=[1])


def test_a_test_function_with_a_jump_is_not_differentiated():
    problem = wl.Problem(wl.Network(64), SINE, wl.SGD(0.05, 300, 8))
    law = wl.solve(problem, lambda theta: jnp.abs(theta[0]) < 0.5)
    assert law.method == "runs"
    assert 0.1 < law.variance[0] * 64 / (law.mean[0] * (1 - law.mean[0])) < 3  # Like a binomial share.
    assert not observe(problem, lambda theta: jnp.abs(theta[0]), None).jumps  # A kink does no harm.
    for call in (wl.solve, wl.backward):
        with pytest.raises(ValueError, match="has a jump"):
            call(problem, lambda theta: jnp.sign(theta[0]), limit=True)


def test_real_runs_correct_a_tangent_form_that_fails(monkeypatch):
    monkeypatch.setattr(Planner, "tangent_pays", lambda _: True)  # As if runs were costly.
    law = wl.solve(wl.Problem(HARD["one neuron"][0], SINE, HARD["one neuron"][1]), X)
    assert np.max(RANDOM["misses"](law, wl.ensemble(law.problem, X, members=600))) < 3


def test_rare_giant_neurons_are_left_to_plain_runs():
    def rare(uniform):
        return np.where(uniform > 1 - 1e-4, 300.0, uniform - 0.5)

    neuron, table = wl.Neuron(lambda x, theta: theta[0], 1), wl.Table(np.zeros(2), [-1.0, 1.0])
    problem = wl.Problem(wl.Network(256, neuron, wl.Quantiles(rare)), table, wl.SGD(0.001, 50, 1))
    # One network in 40 holds a giant, and those carry 99% of the variance.
    variance = 0.999**100 * (300**2 * 1e-4 + 1 / 12) / 256
    laws = [wl.solve(problem, [0.0], seed=seed) for seed in range(5)]
    assert all(abs(np.log(law.variance[0] / variance)) < 3 * law.error[0] for law in laws)


@pytest.mark.parametrize("inputs", [wl.Normal(1.0, dim=4), wl.Uniform(-4.1008, 4.1008, dim=4)])
def test_a_rare_region_of_a_population_is_counted(inputs):
    """A constant neuron learns the mean of the targets, whose variance is mostly that of the rare region."""
    data = wl.Population(lambda x: 60.0 * (x[0] > 4.1), inputs, noise=0.1)
    chance = 2.07e-5 if isinstance(inputs, wl.Normal) else 0.0008 / 8.2016
    network = wl.Network(4096, wl.Neuron(lambda x, theta: theta[0], 1), wl.Normal(0.0))
    law = wl.solve(wl.Problem(network, data, wl.SGD(0.001, 1000, 16)), np.zeros((1, 4)))
    variance = 0.001 / 16 * (0.01 + 3600 * chance) * (1 - 0.999**2000) / 1.999
    assert abs(np.log(law.variance[0] / variance)) < 3 * law.error[0] < 1.5
