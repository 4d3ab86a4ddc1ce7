"""The second term of (4.1): the covariance of r·G over the data, summed along a sweep."""

import numpy as np

from widelimit.fluctuation.adjoint.flow_sweep import Sweep
from widelimit.fluctuation.batches import batch_covariance
from widelimit.numerics.spectral import relaxation
from widelimit.runtime.arrays import Floats, ratio
from widelimit.runtime.errors import UnresolvedError

_MOST_FEEDBACK = 0.3


class BatchNoise:
    """Cov(rG) over the data during one sweep.

    At finite steps the prediction jitters, and that jitter is itself part of the residual. It lives in the
    kernel's leading modes, and is taken to first order from the frozen features at the sweep's start.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._rule = sweep, sweep.path.forces.rule
        modes, rates, weights = sweep.modes, sweep.rates, self._rule.weights
        self._jitter = np.zeros((len(rates), len(rates)))
        step_over_batch = 4 * sweep.path.forces.finite.penalty
        build_up = relaxation(rates[:, None] + rates, sweep.times[0]) * np.outer(rates, rates)
        self._jitter = step_over_batch * build_up * self._between_modes()
        weighted = np.einsum("nm,nm->n", modes @ self._jitter, modes)
        if weighted.sum() > _MOST_FEEDBACK * (weights @ sweep.final_residual**2 + self._rule.noise_variance):
            raise UnresolvedError(
                "Batch noise feeds on itself at this step_size and batch_size, and the adjoint holds only "
                "for small steps; lower step_size, raise batch_size or, for final predictions, use "
                "method='tangent'."
            )
        self._rule = self._rule._replace(noise_variance=self._rule.noise_variance + ratio(weighted, weights))

    def covariance(self, responses: Floats, residuals: Floats, weights: Floats) -> Floats:
        """Σ over steps of weight·Cov(rG), for `responses` of shape (steps, functions, rows)."""
        in_modes = responses.astype(np.float64) @ self._sweep.modes
        # The mean of rG is taken off for each mode of the jitter, as it is for the residual itself.
        means = np.tensordot(
            in_modes @ self._jitter * weights[:, None, None], in_modes, axes=([0, 2], [0, 2])
        )
        return batch_covariance(self._rule, responses, residuals, weights) - means

    def _between_modes(self) -> Floats:
        return self.covariance(self._sweep.modes.T[None], self._sweep.final_residual[None], np.ones(1))

    def in_layer(self) -> Floats:
        """The part of ∫Cov(rG) ds that lies in the sweep's boundary layer, between its steps."""
        amplitudes = self._sweep.amplitudes
        return amplitudes @ (self._between_modes() * self._sweep.missed_layer()) @ amplitudes.T
