"""How much the choice of one row moves a test function: the integrand of (4.1)."""

import numpy as np

from widelimit.problem.data import Rule
from widelimit.runtime.arrays import Floats


def batch_covariance(rule: Rule, responses: Floats, residuals: Floats, weights: Floats) -> Floats:
    """Σ over steps of weight·Cov(rG) over the data, with label noise in closed form (Remark 10).

    `responses` (steps, functions, rows) is G times the square root of each row's weight in `rule`.
    """
    responses = responses.transpose(1, 0, 2).astype(np.float64, order="C")
    means = np.einsum("fsn,sn->fs", responses, residuals * np.sqrt(rule.weights))
    flat = responses.reshape(len(responses), -1)
    squares = weights[:, None] * (residuals**2 + rule.noise_variance)
    return (flat * squares.ravel()) @ flat.T - (means * weights) @ means.T
