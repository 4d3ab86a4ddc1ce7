"""The second term of (4.1): the covariance of r·G over the data, summed along a sweep."""

import numpy as np

from widelimit.fluctuation.adjoint.sweep import Sweep
from widelimit.numerics.spectral import relaxation
from widelimit.runtime.arrays import Floats
from widelimit.runtime.errors import UnresolvedError

_MOST_FEEDBACK = 0.3


class BatchNoise:
    """Cov(rG) over the data during one sweep, with label noise in closed form (the paper's Remark 10).

    At finite steps the prediction jitters, and that jitter is itself part of the residual. It lives in the
    kernel's leading modes, and is taken to first order from the frozen features at the sweep's start.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._rule = sweep, sweep.path.forces.rule
        modes, rates, weights = sweep.modes, sweep.rates, self._rule.weights
        self._jitter, self._floor = np.zeros((len(rates), len(rates))), self._rule.noise_variance
        step_over_batch = 4 * sweep.path.forces.finite.penalty
        build_up = relaxation(rates[:, None] + rates, sweep.times[0]) * np.outer(rates, rates)
        self._jitter = step_over_batch * build_up * self._between_modes()
        weighted = np.einsum("nm,nm->n", modes @ self._jitter, modes)
        if weighted.sum() > _MOST_FEEDBACK * (weights @ sweep.final_residual**2 + self._floor):
            raise UnresolvedError(
                "Batch noise feeds on itself at this step_size and batch_size, and the adjoint holds only "
                "for small steps; lower step_size, raise batch_size, or use method='tangent'."
            )
        self._floor = self._floor + np.divide(
            weighted, weights, out=np.zeros_like(weighted), where=weights > 0
        )

    def covariance(self, responses: Floats, residuals: Floats, weights: Floats) -> Floats:
        """Σ over steps of weight·Cov(rG), for `responses` of shape (steps, functions, rows)."""
        responses = responses.transpose(1, 0, 2).astype(np.float64, order="C")
        # The mean of rG is taken off both for the residual itself and for each mode of its jitter.
        means = np.einsum("fsn,sn->fs", responses, residuals * np.sqrt(self._rule.weights))
        in_modes = responses @ self._sweep.modes
        return (
            _contract(responses * (weights[:, None] * (residuals**2 + self._floor)), responses)
            - _contract(means * weights, means)
            - _contract(in_modes @ self._jitter * weights[:, None], in_modes)
        )

    def _between_modes(self) -> Floats:
        return self.covariance(self._sweep.modes.T[None], self._sweep.final_residual[None], np.ones(1))

    def in_layer(self) -> Floats:
        """The part of ∫Cov(rG) ds that lies in the sweep's boundary layer, between its steps."""
        amplitudes = self._sweep.amplitudes
        return amplitudes @ (self._between_modes() * self._sweep.missed_layer()) @ amplitudes.T


def _contract(left: Floats, right: Floats) -> Floats:
    return left.reshape(len(left), -1) @ right.reshape(len(right), -1).T
