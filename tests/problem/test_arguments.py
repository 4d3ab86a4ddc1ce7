import jax
import jax.numpy as jnp
import numpy as np
import pytest

import widelimit as wl

X, Y = np.arange(6.0).reshape(3, 2), np.arange(3.0)
TABLE, SHORT = wl.Table(X / 5, Y), wl.SGD(0.1, 5, 2)
PROBLEM = wl.Problem(wl.Network(8), TABLE, SHORT)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wl.Table([[0, 1], [np.nan, 2]], [1, 2]), r"X holds nan at index \(1, 0\); remove"),
        (lambda: wl.Table(X, [1, np.inf, 2]), "y holds inf at index 1"),
        (lambda: wl.Table(X, [1, 1e300, 2]), "y holds 1e.300 at index 1; rescale"),
        (lambda: wl.Table(X, [1, 2]), r"y must have shape \(3,\)"),
        (lambda: wl.Table(np.empty((0, 2)), []), "X has no rows"),
        (lambda: wl.Table([["a", "b"]], [1]), "X must be an array of real numbers"),
        (lambda: wl.Table(X + 1j, Y), "X must be an array of real numbers"),
        (lambda: wl.Table(X, Y, [1, -1, 1]), "weights .* cannot be negative; row 1"),
        (lambda: wl.Table(X, Y, [0, 0, 0]), "weights are all zero"),
        (lambda: wl.SGD(-0.1, 5, 1), "step_size must be a finite number above 0"),
        (lambda: wl.SGD(np.nan, 5, 1), "step_size must be"),
        (lambda: wl.SGD(0.1, -5, 1), "steps must be a whole number"),
        (lambda: wl.SGD(0.1, 2.5, 1), "steps must be a whole number"),
        (lambda: wl.SGD(0.1, 5, 0), "batch_size must be"),
        (lambda: wl.SGD(0.1, 5, 1, average=2), "average must be .* at most 1"),
        (lambda: wl.SGD(0.5, 5, 1, weight_decay=4), "lower weight_decay"),
        (lambda: wl.Network(0), "width must be"),
        (lambda: wl.Network(4, "tanh"), "neuron must be Dense"),
        (lambda: wl.MLP(()), "at least one hidden layer"),
        (lambda: wl.MLP((4, 4), ["relu"]), "one for each of the 2"),
        (lambda: wl.Adam(0.1, 2, 2, schedule="linear"), "schedule must be"),
        (lambda: wl.Problem(wl.MLP(), TABLE, SHORT, loss="hinge"), "loss must be"),
        (lambda: wl.Problem(wl.MLP(), wl.Table(X, list("abc")), SHORT), "need loss='cross_entropy'"),
        (lambda: wl.Problem(wl.MLP(), wl.Table(X, Y / 2), SHORT, "cross_entropy"), "0.5, which is no label"),
        (lambda: wl.Problem(wl.MLP(), wl.Table(X, 0 * Y), SHORT, "cross_entropy"), "two classes or more"),
        (lambda: wl.Problem(wl.MLP(), wl.Table(X, np.eye(3)), SHORT, "cross_entropy"), "one-hot"),
        (lambda: wl.Table(X, np.array(["a", None, "b"])), "give every row a label"),
        (lambda: wl.Problem(wl.MLP(outputs=2), TABLE, SHORT), "has 2 outputs"),
        (lambda: wl.Problem(wl.MLP(), wl.paper_problem().data, wl.Adam(0.1, 2, 2)), "train with SGD"),
        (lambda: wl.train(wl.Problem(wl.MLP(), TABLE, None)), "needs the training settings"),
        (lambda: wl.flow(wl.Problem(wl.MLP(), TABLE, SHORT)), "flow needs a Network"),
        (lambda: wl.TrainedMLP([(X, Y), (X, Y[:2])]), "Each layer needs a weight"),
        (lambda: wl.Dense("swish"), "activation must be one of tanh"),
        (lambda: wl.Normal(-1), "scale .* cannot be negative"),
        (lambda: wl.Normal([1, 2], dim=3), "one number per coordinate"),
        (lambda: wl.Uniform(1, 0), "low must not exceed high"),
        (lambda: wl.Population(lambda x: np.sin(x[0])), "target must be a function written with jax.numpy"),
        (lambda: wl.Population(lambda x: x[0] * x[1]), r"target reads past the end .* \(1,\).*dim"),
        (lambda: wl.Problem(wl.Network(4, wl.Neuron(lambda x, t: t[2], 2)), TABLE, SHORT), "reads past"),
        (lambda: wl.solve(PROBLEM, lambda theta: theta[4]), "test function x reads past"),
        (lambda: wl.flow(PROBLEM, particles=16).predict(X, [0.1, 0.2]), "time must be a finite number"),
        (lambda: wl.Population(lambda x: x, wl.Uniform(dim=2)), "target must return one number"),
        (lambda: wl.Problem(wl.Network(4, init=wl.Normal([1, 1])), TABLE, SHORT), "init has 2 .* has 4"),
        (lambda: wl.Problem(wl.Network(4, wl.Neuron(jnp.dot, 3)), TABLE, SHORT), "neuron's function must"),
        (lambda: wl.Problem(wl.Network(4), (X, Y), SHORT), "data must be a Table or a Population"),
        (lambda: wl.solve(PROBLEM, [1.0, 2.0]), r"x must have shape \(rows, 2\)"),
        (lambda: wl.solve(PROBLEM, [[1.0, np.nan]]), "x holds nan"),
        (lambda: wl.solve(PROBLEM, X, method="magic"), "method must be one of"),
        (lambda: wl.solve(PROBLEM, X, rtol=0), "rtol must be"),
        (lambda: wl.solve(PROBLEM, X, times=[0.6]), "times must lie between 0 and step_size·steps = 0.5"),
        (lambda: wl.solve(PROBLEM, X, times=[0.2], method="tangent"), "need method='adjoint'"),
        (lambda: wl.solve(PROBLEM, X, method="grid"), "2 parameters, not 4"),
        (lambda: wl.ensemble(PROBLEM, X, members=1), "members must be"),
        (lambda: wl.ensemble(PROBLEM, X, members=2, seed=-1), "seed must be"),
        (lambda: wl.ensemble(wl.paper_problem(), [0], members=2, bootstrap=True), "resamples a Table"),
        (lambda: wl.TrainedNetwork(np.ones((4, 2))), r"weights must have shape \(width, 3\)"),
    ],
)
def test_bad_input_names_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_target_that_is_not_finite_is_named():
    problem = wl.Problem(wl.Network(4), wl.Population(lambda x: jnp.log(x[0])), SHORT)
    with pytest.raises(ValueError, match="target is not finite at x"):
        wl.train(problem)


@pytest.mark.parametrize(
    "neuron",
    [
        wl.Dense("relu"),
        wl.Dense(jax.nn.relu),
        wl.Dense(lambda z: jax.nn.leaky_relu(z, 0.8)),
        wl.Neuron(lambda x, theta: theta[0] * jnp.abs(x @ theta[1:]), 3),
    ],
)
def test_a_kink_trains_but_has_no_law(neuron):
    problem = wl.Problem(wl.Network(8, neuron), TABLE, SHORT)
    assert np.isfinite(wl.train(problem).weights).all()
    with pytest.raises(ValueError, match="kink"):
        wl.solve(problem, X, method="adjoint")


def test_work_too_large_for_memory_is_refused_with_an_estimate():
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*reduce width"):
        wl.train(wl.Problem(wl.Network(10**12), TABLE, SHORT))


def test_the_papers_scaling():
    assert wl.SGD.from_scaling(width=100, alpha=5, t=0.29, beta=1) == wl.SGD(0.05, 29, 1, weight_noise=0.01)
    assert wl.paper_problem().training == wl.SGD(0.3, 20_000, 20)


def test_a_table_keeps_its_own_copy():
    rows = X.copy()
    table = wl.Table(rows, Y)
    rows[:] = 0
    np.testing.assert_array_equal(table.X, X)
