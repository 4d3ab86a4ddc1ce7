"""One way of training: the choices that the search makes, and the `Problem` that they give."""

from dataclasses import dataclass

import numpy as np

from widelimit.estimators.activations import NEURONS
from widelimit.estimators.encoding import Encoding
from widelimit.estimators.link import Link
from widelimit.estimators.rows import Rows, spaced
from widelimit.problem.data import Table
from widelimit.problem.distributions import Normal
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.arrays import Floats

MOST_RAMPS = 256
_BATCH_SIZE = 32
_LARGEST_STEP = 0.5
_MOST_ENTRIES = 24_000_000  # Ramps may widen a table only this far: training holds it at 12 bytes each.
_PROBE_ROWS = 512


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to train on a table, or on all of it but a fold.

    Attributes:
        relevance: A weight for each input, of shape (folds, inputs). Each fold has its own, learnt without
            the rows that it holds out: a shared one would find signal in pure noise, and seem to be right.
        trust: A factor on each row's weight, below 1 for gross outliers.
        decay: The weight decay.
        pieces: How many ramps an input gets.
        activation: A key of `NEURONS`.
        whiten: Whether inputs are decorrelated.
        bend: How strongly a skewed target is compressed; see `Link.fit`.
        spread: The size of the initial weights; small ones keep a network close to linear.
        pace: The step size, as a share of the largest that is safe at the start.
    """

    relevance: Floats
    trust: Floats
    decay: float
    pieces: int = 0
    activation: str = "gelu"
    whiten: bool = False
    bend: float = 0.0
    spread: float = 1.4
    pace: float = 1.0

    def encoding(self, rows: Rows, fold: int | None) -> Encoding:
        """The encoding for one fold's network, or with `None` for the networks of all rows."""
        relevance = self.relevance.mean(axis=0) if fold is None else self.relevance[fold]
        most = min(MOST_RAMPS, _MOST_ENTRIES // len(rows) - rows.x.shape[1])
        return Encoding.fit(rows.x, relevance, pieces=self.pieces, most_ramps=most, whiten=self.whiten)

    def targets(self, rows: Rows) -> tuple[Link, Floats]:
        """The link and the outputs to train for. One draw of an unclipped outlier could wreck a run."""
        trusted = rows.y[self.trust == 1]
        return Link.fit(np.clip(rows.y, trusted.min(), trusted.max()), rows.weights * self.trust, self.bend)

    def problem(self, rows: Rows, encoding: Encoding, width: int, fold: int | None) -> Problem:
        """Training on all rows but one fold, for no steps yet."""
        kept = slice(None) if fold is None else rows.fold != fold
        x = encoding(rows.x[kept])
        table = Table(x, self.targets(rows)[1][kept], (rows.weights * self.trust)[kept])
        norms = np.einsum("ij,ij->i", x, x, dtype=np.float64)
        # The step must be stable along the inputs' main direction, and on the batch that holds the
        # longest row. The tangent kernel at the start is about (1 + x·x')/2.
        sample = table.X[spaced(len(x), _PROBE_ROWS)]
        gram = sample @ sample.T if len(sample) < x.shape[1] else sample.T @ sample
        stiffness = (
            1 + np.linalg.eigvalsh(gram)[-1] / len(sample) + (norms.mean() + norms.max()) / _BATCH_SIZE
        )
        step_size = self.pace * min(_LARGEST_STEP, 2.5 / stiffness)
        used = np.arange(encoding.columns) < len(encoding.gain)
        init = Normal(np.r_[1, self.spread * used / np.sqrt(1 + norms.mean()), 0.7])
        training = SGD(step_size, 0, _BATCH_SIZE, self.decay, average=0.5)
        return Problem(Network(width, NEURONS[self.activation], init), table, training)
