"""What a model's outputs are: numbers, or the logits of some classes."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Outputs:
    """Arrays of predictions have an axis for the outputs only if there are several.

    Attributes:
        count: How many outputs each row has. Two classes may have one, the logit of the second.
        classes: The label of each class, or None for numbers.
    """

    count: int
    classes: NDArray[Any] | None = None

    def require_classes(self, wanted: str) -> NDArray[Any]:
        """The classes, without which what is `wanted` has no meaning."""
        if self.classes is None:
            raise ValueError(
                f"{wanted} is about classes, and needs loss='cross_entropy', or runs whose outputs are "
                "logits, probabilities or labels."
            )
        return self.classes
