"""Our copy of one user's model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from widelimit.dynamics.network import Trained
from widelimit.problem.spec import LossName
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import Columns


@dataclass(frozen=True, eq=False)
class ModelCopy:
    """A network, and what else its model tells.

    Attributes:
        network: It takes the model's inputs after `transform`.
        transform: What the model does to its inputs before its first weights, if anything.
        departure: What makes its training differ from any recipe of ours, in words, if anything.
        loss: The loss, if the model shows it.
        classes: The label of each class, if the model knows them.
        columns: The name of each input, likewise.
    """

    network: Trained
    transform: Callable[[Floats], Floats] | None = None
    departure: str = ""
    loss: LossName | None = None
    classes: NDArray[Any] | None = None
    columns: Columns = ()


def require_same_outputs(ours: Floats, theirs: Floats, resolution: float) -> None:
    """Raise unless our copy gives the model's own outputs, which have this relative `resolution`."""
    if ours.size != theirs.size:
        raise ValueError(f"it gives outputs of shape {theirs.shape} for {len(ours)} rows")
    gap = np.abs(ours.ravel() - theirs.ravel()).max()
    # Rounding adds up over a layer's terms, which are larger than their sum.
    if not gap <= max(1e-3, 16 * resolution) * max(np.abs(theirs).max(), np.finfo(np.float32).tiny):
        raise ValueError(f"our copy of it is off by {gap:.3g}, so it does something that we did not see")
