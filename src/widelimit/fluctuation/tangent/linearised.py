"""What the tangent form needs of trained networks, whatever their architecture."""

from typing import NamedTuple, Protocol

from widelimit.runtime.arrays import Floats, Mask

KERNEL_NETWORKS, SOURCE_NETWORKS = 3, 8  # How many networks share the kernel, and how many lend neurons.
JITTER_RANK = 128


class Tangents(NamedTuple):
    """Networks linearised at some sites. Each array has one row for each site, in float32.

    Attributes:
        columns: The kernel of slow responses, against the landmarks.
        plain: The kernel of single steps, against the first `JITTER_RANK` landmarks.
        contributions: What each independent source of randomness would add to the output, if training
            cancelled nothing.
    """

    columns: Floats
    plain: Floats
    contributions: Floats


class Linearised(Protocol):
    """A few networks, and the fixed sites, called landmarks, that their kernel is read against."""

    @property
    def is_neuron(self) -> Mask:
        """For each source, whether it is a neuron; the others are random displacements of the weights."""

    def gram(self) -> Floats:
        """The kernel of slow responses between the landmarks."""

    def at(self, x: Floats, directions: Floats) -> Tangents:
        """At rows `x`, each with its `directions` (rows, sites, outputs)."""
