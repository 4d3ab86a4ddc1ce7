"""Training rows as the learners see them, and their folds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from widelimit.problem.data import Table
from widelimit.runtime.arrays import Floats

Indices = NDArray[np.intp]
FOLDS = 5


@dataclass(frozen=True)
class Rows:
    """Scaled inputs and targets, with each row's weight and the fold that holds it out."""

    x: Floats
    y: Floats
    weights: Floats
    fold: Indices

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: Indices | NDArray[np.bool_] | slice) -> Self:
        return type(self)(self.x[which], self.y[which], self.weights[which], self.fold[which])

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    def table(self) -> Table:
        return Table(self.x, self.y, self.weights)


def assign_folds(x: Floats, y: Floats, rng: np.random.Generator) -> Indices:
    """Folds that each span the targets' range, and never part the copies of a row."""
    _, group = np.unique(np.column_stack([y, x]), axis=0, return_inverse=True)
    groups = int(group.max()) + 1
    folds = min(FOLDS, groups)
    deals = rng.permuted(np.tile(np.arange(folds), (-(-groups // folds), 1)), axis=1)
    return deals.ravel()[group]
