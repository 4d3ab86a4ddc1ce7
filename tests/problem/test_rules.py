"""Rules for targets with jumps and narrow features, against integrals in closed form."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm

import widelimit as wl
from widelimit.problem.rules import resolving_rule


@pytest.mark.parametrize("edge", [0.3, 0.2871, -0.0113])
@pytest.mark.parametrize(
    ("inputs", "first_moment", "tolerance"),
    [
        (wl.Uniform(-1, 1), lambda edge: (1 - edge**2) / 2, 2e-4),
        (wl.Normal(1.0), lambda edge: 2 * norm.pdf(edge), 2e-4),
        (wl.Uniform(-1, 1, dim=2), lambda edge: (1 - edge**2) / 2, 3e-3),
    ],
)
def test_a_jump_is_integrated(edge, inputs, first_moment, tolerance):
    data = wl.Population(lambda x: jnp.sign(x[0] - edge), inputs, noise=0.5)
    rule = resolving_rule(data, 32**data.dim, np.random.default_rng(0), 1e-4)
    assert rule.weights @ (rule.target * rule.x[:, 0]) == pytest.approx(first_moment(edge), abs=tolerance)
    assert rule.weights @ rule.target**2 + rule.noise_variance == pytest.approx(1.25)


def test_a_smooth_target_needs_no_more_nodes():
    assert len(resolving_rule(wl.paper_problem().data, 24, np.random.default_rng(0), 1e-4).x) == 24
