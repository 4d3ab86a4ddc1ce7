"""What the estimate asks of a run, whatever made it."""

import sys
from typing import Any, NamedTuple, Protocol, runtime_checkable

from numpy.typing import NDArray

from widelimit.law.predictions import Form
from widelimit.runtime.arrays import Floats

NEURONS = 64  # They are a sample of their own law, so this many of a layer serve as well as all.


class Reading(NamedTuple):
    """One run at some rows.

    Attributes:
        outputs: Of shape (rows, ...), as the model gave them.
        neurons: Some of those that feed its last layer, (rows, neurons), if it has any.
        form: What the outputs are, if the model says so.
        classes: The label of each output, likewise.
        targets: Those that came with the rows, as they do from a `DataLoader`.
    """

    outputs: NDArray[Any]
    neurons: Floats | None = None
    form: Form | None = None
    classes: NDArray[Any] | None = None
    targets: NDArray[Any] | None = None


class Run(Protocol):
    """A trained model."""

    def read(self, rows: Any, *, most: int | None = None) -> Reading:
        """At rows in whatever form the model takes. A stream of batches may be left after `most` rows."""


class Layers(NamedTuple):
    """A network's derivatives at some sites, which are rows, each with directions in the space of outputs.

    Attributes:
        inputs: Of each layer, with a 1 for the bias: (rows, inputs + 1).
        signals: The derivatives in each layer's outputs: (sites, outputs).
        shares: What each hidden neuron adds to the output, to first order: (sites, neurons).
    """

    inputs: list[Floats]
    signals: list[Floats]
    shares: list[Floats]


@runtime_checkable
class Differentiable(Protocol):
    """A network of any architecture that takes flat rows of numbers, and shows its derivatives."""

    def predict(self, x: Floats) -> Floats: ...

    def layers_at(self, x: Floats, directions: Floats) -> Layers: ...


def is_from(library: str, base: str, thing: object) -> bool:
    """A library that is not loaded has made nothing, so it is not imported to ask."""
    return library in sys.modules and isinstance(thing, getattr(sys.modules[library], base))


def is_module(model: object) -> bool:
    return is_from("torch.nn", "Module", model)


def is_estimator(model: object) -> bool:
    return is_from("sklearn.base", "BaseEstimator", model)
