"""Particles and Langevin dynamics against the lattice, and against each other."""

import numpy as np
import pytest

import widelimit as wl

SETTINGS = {"amplitude_decay": 0.01, "hidden_decay": 0.01, "temperature": 0.01}
QUERIES = [-0.9, -0.5, 0.25, 0.75]


def rms(values):
    return np.sqrt(np.mean(values**2))


@pytest.mark.parametrize(
    "settings", [SETTINGS, {"amplitude_decay": 1e-3, "hidden_decay": 1e-3, "temperature": 1e-4}]
)
def test_particles_match_the_lattice_even_behind_barriers(sine, settings):
    exact, rough = wl.gibbs(sine, **settings), wl.gibbs(sine, method="particles", **settings)
    assert (exact.method, rough.method) == ("lattice", "particles")
    assert rms(rough.predict(sine.X) - exact.predict(sine.X)) < min(3 * rough.error, 0.003)
    assert abs(rough.free_energy - exact.free_energy) < 3 * rough.free_energy_error < exact.free_energy
    expected = exact.covariance(QUERIES, width=1)
    assert np.linalg.norm(rough.covariance(QUERIES, width=1) - expected) < 0.05 * np.linalg.norm(expected)


def test_particles_state_the_error_of_wells_whose_shares_have_frozen(sine):
    table = wl.Table(sine.X, sine.y + 0.3 * sine.X[:, 0] ** 2 + 10)
    exact, rough = wl.gibbs(table, **SETTINGS), wl.gibbs(table, method="particles", **SETTINGS)
    gap = rms(rough.predict(table.X) - exact.predict(table.X))
    assert gap > 0.01
    assert rough.error == pytest.approx(gap, rel=0.3)
    assert rms(rough.prediction_error(table.X)) == pytest.approx(rough.error, rel=0.02)


@pytest.mark.parametrize(
    ("offset", "temperature", "steps"),
    [(0, 0.01, 100), (0, 1e-4, 16), (10, 0.01, 10_000)],
    ids=["drifting", "on the saddle", "trapped"],
)
def test_an_unsettled_langevin_run_states_its_distance_from_equilibrium(sine, offset, temperature, steps):
    table, settings = wl.Table(sine.X, sine.y + offset), SETTINGS | {"temperature": temperature}
    run = wl.langevin(table, QUERIES, width=256, step_size=0.1, steps=steps, **settings)
    gaps = np.abs(run.mean - wl.gibbs(table, **settings).predict(QUERIES))
    assert rms(gaps) > 10 * rms(run.standard_error)
    assert (gaps < 2 * run.error).all() and rms(run.error) < 1.5 * rms(gaps)


def test_particles_on_one_row_and_an_own_potential():
    table = wl.Table([0.3], [1.0])
    settings = {
        "amplitude_decay": 0.01,
        "potential": lambda z: 0.001 * ((z - 1) @ (z - 1)) ** 2,
        "temperature": 0.01,
    }
    exact, rough = wl.gibbs(table, **settings), wl.gibbs(table, method="particles", **settings)
    assert rough.free_energy == pytest.approx(exact.free_energy, rel=0.03)
    assert rough.moments == pytest.approx(exact.moments, rel=0.05)
    with pytest.raises(ValueError, match="log_density_ratio"):
        rough.density([[0.0, 0.0]])


@pytest.mark.slow
def test_particles_match_langevin_on_many_inputs(random_table):
    table, queries = random_table(0, inputs=5, rows=120), np.random.default_rng(1).uniform(-1, 1, (20, 5))
    result = wl.gibbs(table, **SETTINGS)
    run = wl.langevin(table, queries, width=512, step_size=0.3, steps=15_000, record_every=3, **SETTINGS)
    stated = rms(np.hypot(result.prediction_error(queries), run.standard_error))
    assert rms(result.predict(queries) - run.mean) < 2 * stated < 0.02


def test_particles_refuse_what_is_out_of_reach(sine):
    with pytest.raises(wl.UnresolvedError, match="out of reach"):
        wl.gibbs(sine, method="particles", tolerance=1e-6, **SETTINGS)
    with pytest.raises(wl.UnresolvedError, match="at most 50,000 rows"):
        wl.gibbs(wl.Table(np.ones((50_001, 4)), np.ones(50_001)), **SETTINGS)
    with pytest.raises(ValueError, match="method='particles'"):
        wl.gibbs(wl.Table(np.ones((5, 4)), np.ones(5)), method="lattice", **SETTINGS)


def test_langevin_has_the_mean_and_covariance_of_the_limit(sine):
    run = wl.langevin(sine, QUERIES, width=256, step_size=0.5, steps=300_000, **SETTINGS)
    limit = wl.gibbs(sine, **SETTINGS)
    np.testing.assert_allclose(run.mean, limit.predict(QUERIES), atol=2e-3)
    assert (run.standard_error < 1e-3).all() and (run.error < 5e-3).all()
    expected = limit.covariance(QUERIES, width=256)
    assert np.linalg.norm(run.covariance - expected) < 0.06 * np.linalg.norm(expected)


def test_records_are_steps_of_one_run(sine):
    every, some = (
        wl.langevin(sine, QUERIES, width=256, step_size=0.5, steps=2100, record_every=n, **SETTINGS)
        for n in (1, 7)
    )
    np.testing.assert_array_equal(some.predictions, every.predictions[6::7])
    np.testing.assert_allclose(every.predictions[-1], every.network.predict(QUERIES), atol=1e-5)


@pytest.mark.parametrize("step_size", [4.0, 1e3])
def test_langevin_refuses_an_unstable_step(sine, step_size):
    with pytest.raises(wl.DivergenceError, match="lower step_size"):
        wl.langevin(sine, QUERIES, width=256, step_size=step_size, steps=2000, **SETTINGS)


def test_particles_and_langevin_take_a_population(monkeypatch):
    monkeypatch.setattr("widelimit.equilibrium.particles._POPULATION_ROWS", 16)
    population = wl.Population(lambda x: x[0] ** 3, noise=0.1)
    exact = wl.gibbs(population, **SETTINGS).predict(QUERIES)
    run = wl.langevin(population, QUERIES, width=256, step_size=0.5, steps=60_000, **SETTINGS)
    np.testing.assert_allclose(run.mean, exact, atol=4e-3)
    rough = wl.gibbs(population, method="particles", **SETTINGS)
    np.testing.assert_allclose(rough.predict(QUERIES), exact, atol=4e-3)
    assert wl.gibbs(population, method="particles", **SETTINGS).error == rough.error
