import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from widelimit.problem.losses import CrossEntropy, Squared
from widelimit.problem.recipes import Adam

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("loss", "f", "y"),
    [
        (Squared(2.0), RNG.normal(size=5), RNG.normal(size=5)),
        (Squared(2 / 3), RNG.normal(size=(5, 3)), RNG.normal(size=(5, 3))),
        (CrossEntropy(), 3 * RNG.normal(size=5), np.array([0.0, 1, 1, 0, 1])),
        (CrossEntropy(), 3 * RNG.normal(size=(5, 3)), np.array([0.0, 2, 1, 1, 2])),
    ],
)
def test_the_residual_and_the_curvature_are_derivatives_of_the_value(loss, f, y):
    def row(f, y):
        return loss.value(f[None], y[None])[0]

    with jax.enable_x64(True):
        slope, bend = jax.jit(jax.vmap(lambda f, y: (jax.grad(row)(f, y), jax.hessian(row)(f, y))))(f, y)
    root = loss.curvature_root(f)
    np.testing.assert_allclose(loss.residual(f, y), -np.asarray(slope), atol=1e-12)
    np.testing.assert_allclose(root**2 if f.ndim == 1 else root @ root.transpose(0, 2, 1), bend, atol=1e-12)


def test_huge_logits_keep_their_digits():
    logits = np.array([[900.0, 0, -900], [0, 30, 1]])
    np.testing.assert_allclose(CrossEntropy().log_probabilities(logits), log_softmax(logits, axis=1))
    np.testing.assert_allclose(CrossEntropy().value(np.array([900.0, -900]), np.zeros(2)), [900, 0])


@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_the_total_is_the_sum_of_the_rates(schedule):
    rates = Adam(0.3, 7, 4, schedule=schedule).schedule_on(10)
    assert rates.steps == 21
    assert rates.total == pytest.approx(rates(np.arange(21)).sum())
