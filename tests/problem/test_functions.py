"""Users' functions are read afresh at each call, whatever they close over."""

import pickle
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl
from widelimit.problem.functions import pin

TABLE, STILL = wl.Table([[0.0, 1], [1, 0]], [0, 1]), wl.SGD(0.2, 0, 2)


@dataclass
class Line:
    slope: float

    def __call__(self, x):
        return self.slope * x[0]


def test_one_problem_follows_its_targets_changing_state():
    target = Line(1.0)
    problem = wl.Problem(wl.Network(32), wl.Population(target), wl.SGD(0.2, 400, 8))
    for target.slope in (1.0, -1.0):
        assert wl.train(problem).predict([0.5])[0] == pytest.approx(target.slope / 2, abs=0.05)
        assert wl.ensemble(problem, [0.5], members=2).mean[0] == pytest.approx(target.slope / 2, abs=0.05)
        assert wl.solve(problem, [0.5]).mean[0] == pytest.approx(target.slope / 2, abs=0.05)


def test_a_float64_array_is_read_in_full_and_a_result_keeps_its_old_value():
    scales, x = np.array([0.7, 0.2]), np.array([0.5, 0.3])
    neuron = wl.Neuron(lambda x, theta: theta[0] * jnp.tanh(theta[1:] @ (x * scales)), 3)
    problem, found = wl.Problem(wl.Network(16, neuron), TABLE, wl.SGD(0.2, 5, 2)), []
    for scales[0] in (0.7, -2.1):
        found.append((wl.train(problem), scales.copy()))
    for network, used in found:
        wanted = np.mean(network.weights[:, 0] * np.tanh(network.weights[:, 1:] @ (x * used)))
        assert network.predict([x])[0] == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("build", [lambda f: wl.Network(8, wl.Dense(f)), lambda f: wl.MLP((8,), f)])
def test_an_activation_follows_its_variable(build):
    gain = 1.0
    problem = wl.Problem(build(lambda z: gain * jnp.tanh(z)), TABLE, STILL)
    before = np.diff(wl.train(problem).predict(TABLE.X))
    gain = 3.0
    np.testing.assert_allclose(np.diff(wl.train(problem).predict(TABLE.X)), 3 * before)


def test_functions_are_equal_exactly_when_they_compute_the_same():
    def inner(table):
        return pin("f", lambda x: jax.jit(lambda x: x @ table)(x), (3,))

    def straight_through(slope):
        function = jax.custom_jvp(lambda x: x[0])
        function.defjvp(lambda at, along: (at[0][0], slope * along[0][0]))
        return pin("f", function, (1,))

    assert inner(np.arange(3.0)) == inner(np.arange(3.0)) != inner(np.ones(3))
    assert pin("f", Line(1.0), (1,)) != pin("f", Line(1 + 1e-12), (1,))
    assert straight_through(1.0) != straight_through(2.0)
    assert pickle.loads(pickle.dumps(pin("f", Line(2.0), (1,)))) == pin("f", Line(2.0), (1,))


def test_a_custom_derivative_follows_its_variable():
    slope, activation = 1.0, jax.custom_jvp(jnp.tanh)
    activation.defjvps(lambda along, *_: slope * along)
    problem = wl.Problem(wl.Network(4, wl.Dense(activation, amplitude=False)), TABLE, wl.SGD(0.2, 1, 2))
    start = wl.train(replace(problem, training=STILL)).weights
    moved = wl.train(problem).weights - start
    slope = 3.0
    assert moved.any()
    np.testing.assert_allclose(wl.train(problem).weights - start, 3 * moved, atol=1e-6)


def test_a_result_refuses_to_read_a_changed_numpy_function():
    scale = 1.0
    network = wl.Network(4, init=wl.Quantiles(lambda u: scale * (u - 0.5)))
    problem = wl.Problem(network, TABLE, STILL)
    law = wl.solve(problem, [[1.0, 1]], method="runs")
    settings = {"amplitude_decay": 1, "hidden_decay": 1, "temperature": 1}
    measure = wl.gibbs(wl.Table([0.0, 1], [0, 1]), field=lambda z: scale * np.tanh(z[:, 0]), **settings)
    first = wl.train(problem).weights
    scale = 2.0
    np.testing.assert_allclose(wl.train(problem).weights, 2 * first)
    for read in (lambda: law.init_variance, lambda: measure.density([[0.0, 1]])):
        with pytest.raises(ValueError, match="has changed"):
            read()
