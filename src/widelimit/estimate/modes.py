"""The modes that rows share, such as a run's bias between classes or the scale of its logits.

However many rows show such a mode, three runs give it two degrees of freedom. So these modes set the error of
the variance's level, and the correlation between rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from widelimit.law.details import PLAIN_LEVEL_ERROR
from widelimit.law.spread import upper_bound
from widelimit.numerics.spectral import leading_modes
from widelimit.runtime.arrays import Floats, evenly, ratio

_SAMPLES = 512


@dataclass(frozen=True, eq=False)
class SharedModes:
    """Standardised deviations are a linear function of the mean outputs, plus a part of each row's own.

    Attributes:
        loadings: Map a row's coordinates to the modes, scaled by their standard deviations.
        own: The variance of a row's own part.
        samples: Some rows' standardised deviations, (samples, outputs), which show how outputs correlate.
        level_error: The relative error of the variance's level.
    """

    loadings: Floats
    own: float
    samples: Floats
    level_error: float

    @classmethod
    def of(cls, standard: Floats, coordinates: Floats) -> Self:
        """From deviations over the fitted standard deviation, (runs, iterates, rows, outputs)."""
        runs, iterates, rows, outputs = standard.shape
        # A row that the fit missed by far would pass for a mode.
        sizes = np.sqrt(np.square(standard).sum(axis=(0, 1)).mean(axis=1, keepdims=True))
        standard = (standard / np.maximum(sizes / 3, 1)).reshape(runs * iterates, rows, outputs)
        total = float(np.square(standard).sum()) + 1e-300
        variances, axes = leading_modes(coordinates.T @ coordinates, 1e-8)
        whitening = axes / np.sqrt(variances)
        shares = np.square((coordinates @ whitening).T @ standard).sum(axis=(0, 2)) / total
        samples = standard.reshape(-1, outputs)[evenly(runs * iterates * rows, _SAMPLES)]

        gram = samples.T @ samples if outputs < len(samples) else samples @ samples.T
        freedom = (runs - 1) * max(ratio(np.trace(gram) ** 2, np.square(gram).sum()).item(), 1)
        # With two degrees of freedom, a mode's 95% bound is 19 times its size. Three errors reach that for
        # the whole variance, and half way for the smooth modes, which are only a part of it.
        smooth = np.linalg.norm(shares) * (upper_bound(freedom) - 1) / 6
        rough = (upper_bound((runs - 1) * _mode_count(standard[::iterates])) - 1) / 3
        error = np.hypot(max(smooth, rough), PLAIN_LEVEL_ERROR * np.sqrt(2 / (runs - 1)))
        excess = np.maximum(shares - (1 - shares.sum()) / max(rows - len(shares), 1), 0)
        loadings = whitening * np.sqrt(rows * excess)
        return cls(loadings, max(1 - float(excess.sum()), 1e-6), samples, float(error))

    @cached_property
    def _outputs_root(self) -> Floats:
        """A root of the correlation between the outputs of a row, (outputs, rank)."""
        root = np.asarray(np.linalg.qr(self.samples, "r")).T
        return ratio(root, np.linalg.norm(root, axis=1, keepdims=True))

    def _parts(self, coordinates: Floats) -> tuple[Floats, Floats]:
        shared = coordinates @ self.loadings
        lengths = np.sqrt(np.square(shared).sum(axis=1, keepdims=True) + self.own)
        return shared / lengths, np.sqrt(self.own) / lengths

    def correlation(self, coordinates: Floats) -> Floats:
        """Between all the outputs at these rows."""
        shared, own = self._parts(coordinates)
        return np.kron(shared @ shared.T + np.diag(own[:, 0] ** 2), self._outputs_root @ self._outputs_root.T)

    def draws(self, coordinates: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Standard normals with that correlation: (count, rows, outputs)."""
        (shared, own), rank = self._parts(coordinates), self._outputs_root.shape[1]
        modes, rest = (rng.standard_normal((count, size, rank)) for size in shared.shape[::-1])
        return (shared @ modes + own * rest) @ self._outputs_root.T


def _mode_count(standard: Floats) -> float:
    """How many equal modes would make the runs' deviations as nearly parallel as they are."""
    freedom, flat = len(standard) - 1, standard.reshape(len(standard), -1)
    gram = flat @ flat.T
    if freedom == 1 or not gram.any():
        return flat.shape[1]
    # With k equal modes, the Gram matrix is Wishart, and this has the mean (freedom + k + 1)/(freedom·k + 2).
    purity = float(np.sum((gram / np.trace(gram)) ** 2))
    return float(np.clip((freedom + 1 - 2 * purity) / max(freedom * purity - 1, 1e-9), 1, flat.shape[1]))
