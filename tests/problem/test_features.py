import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import widelimit as wl
from widelimit.problem.smoothness import require_smooth

FORMULAS = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "softplus": lambda z: np.logaddexp(0, z),
    "gelu": lambda z: z * special.ndtr(z),
    "erf": special.erf,
    jnp.sin: np.sin,
}
CASES = [
    (wl.Dense(name), lambda x, t, f=f: t[0] * f(x @ t[1:-1] + t[-1]), 3) for name, f in FORMULAS.items()
] + [
    (wl.Dense("tanh", amplitude=False), lambda x, t: np.tanh(x @ t[:-1] + t[-1]), 40),
    (wl.Neuron(lambda x, t: t[0] * jnp.cos(x @ t[1:]), 3), lambda x, t: t[0] * np.cos(x @ t[1:]), 2),
]


def differences(function, theta, step):
    """Central differences in each parameter, on a new axis before that of the neurons."""
    moves = step * np.eye(len(theta))[:, :, None]
    return np.stack([function(theta + move) - function(theta - move) for move in moves], axis=-2) / (2 * step)


@pytest.mark.parametrize(("neuron", "formula", "inputs"), CASES)
def test_every_kernel_matches_finite_differences(neuron, formula, inputs):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(14, inputs)) / np.sqrt(inputs), rng.normal(size=14)
    theta = rng.normal(size=(neuron.parameters(inputs), 5))
    moves, pulls = rng.normal(size=(3, *theta.shape)), rng.normal(size=(3, 14))

    def jacobian(at):
        return differences(lambda t: formula(x, t), at, 1e-4)

    def kernels(x, theta):
        at = neuron.at(x, theta)
        first = at.values(), at.output(), at.jacobian(), at.gradient(weights), at.kernel(at)
        products = at.push(moves), at.push(moves[:1]), at.pull(pulls), at.pull(pulls[:1])
        products += (at.curve(weights, moves),)
        return *first, at.hessian(weights), at.sharpening(weights), *products

    expected = (
        formula(x, theta),
        formula(x, theta).mean(axis=1),
        jacobian(theta),
        np.tensordot(weights, jacobian(theta), 1),
        np.einsum("npj,mpj->nm", jacobian(theta), jacobian(theta)) / 5,
        differences(lambda t: np.tensordot(weights, jacobian(t), 1), theta, 1e-4),
        differences(lambda t: weights @ (jacobian(t) ** 2).sum(axis=1), theta, 1e-4),
        *(np.einsum("npj,qpj->qn", jacobian(theta), some) / 5 for some in (moves, moves[:1])),
        *(np.tensordot(some, jacobian(theta), 1) for some in (pulls, pulls[:1])),
        [
            np.tensordot(weights, jacobian(theta + 1e-4 * move) - jacobian(theta - 1e-4 * move), 1) / 2e-4
            for move in moves
        ],
    )
    with jax.enable_x64(True):
        for found, wanted in zip(jax.jit(kernels)(x, theta), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("activation", [jax.nn.silu, jax.nn.elu, lambda z: z, lambda z: jnp.tanh(20 * z)])
def test_smooth_activations_are_not_taken_for_kinked(activation):
    assert require_smooth(wl.Dense(activation), 2) is None


@pytest.mark.parametrize(
    ("inputs", "nodes", "exact", "tolerance"),
    [
        (wl.Uniform(0, 2), 24, np.sin(2) / 2, 1e-12),
        (wl.Normal(1.5), 32, np.exp(-(1.5**2) / 2), 1e-5),
        (wl.Normal(1, dim=2), 256, np.exp(-1), 1e-3),
        (wl.Uniform(-1, 1, dim=6), 512, np.sin(1) ** 6, 2e-2),
    ],
)
def test_a_populations_rule_integrates_its_target(inputs, nodes, exact, tolerance):
    rule = wl.Population(lambda x: jnp.cos(x.sum()), inputs).rule(nodes, np.random.default_rng(0))
    assert rule.weights @ rule.target == pytest.approx(exact, abs=tolerance)


@pytest.mark.parametrize("weights", [[1, 0, 3], [0.25, 0, 0.75], [1e6, 0, 3e6]])
def test_rows_are_drawn_in_proportion_to_their_weights(weights):
    _, y = wl.Table([0, 1, 2], [0, 1, 2], weights).draw(np.random.default_rng(0), 20_000)
    assert 1 not in y
    assert np.mean(y == 2) == pytest.approx(0.75, abs=0.01)
