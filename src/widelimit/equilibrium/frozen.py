"""Gradient flow of the amplitudes alone, in closed form."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.network import TrainedNetwork
from widelimit.equilibrium.bounds import Bound
from widelimit.equilibrium.design import DesignMatrix, double_precision
from widelimit.equilibrium.finite import require_table
from widelimit.equilibrium.objective import Form, as_network, checked_neuron, half_square
from widelimit.numerics.spectral import relaxation
from widelimit.problem.data import Table
from widelimit.problem.neurons import AnyNeuron
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import finite_array, input_rows, real_number
from widelimit.runtime.memory import require_memory


def _norm(amplitudes: Floats) -> float:
    return float(np.sqrt(np.mean(amplitudes**2)))


@dataclass(frozen=True, eq=False, repr=False)
class FrozenFlow:
    """The flow dγ/dt = −(B + λ)γ + S*y of the amplitudes γ, from `frozen_flow`.

    Sγ = meanⱼ γⱼφⱼ is the prediction at the rows, S*r = E[r φⱼ], and B = S*S. Norms of amplitudes are root
    mean squares over neurons. A time may be `math.inf`.

    Attributes:
        start: The network at time 0.
        amplitude_decay: λ.
        rates: The eigenvalues of B above `cutoff` times the largest, largest first.
        cutoff: Slower modes count as the null space of S, in everything that names it.
    """

    start: TrainedNetwork
    amplitude_decay: float
    rates: Floats
    cutoff: float
    _data: Table
    _singular: Floats  # Every singular value of S, the rates being their squares.
    _right: Floats  # Its singular vectors (modes, neurons), of Euclidean length 1.
    _left: Floats  # (rows, modes)
    _target: Floats  # √width·y along `_left`.

    def __repr__(self) -> str:
        return f"FrozenFlow(width={self.start.width}, rank={self.rank}, sigma_min={self.sigma_min:.3g})"

    @property
    def rank(self) -> int:
        """The rank of S at the cutoff; the null space has width − rank dimensions."""
        return len(self.rates)

    @property
    def sigma_min(self) -> float:
        """The slowest of `rates`: how fast the flow without decay converges. Infinite if S is zero."""
        return float(self.rates.min(initial=np.inf))

    @property
    def _gains(self) -> Floats:
        """The endpoint along each mode, per unit of y. Without decay, modes below the cutoff stay put."""
        singular = self._singular
        if self.amplitude_decay:
            return singular / (singular**2 + self.amplitude_decay)
        return np.concatenate([1 / singular[: self.rank], np.zeros(len(singular) - self.rank)])

    @property
    def minimum_norm(self) -> Floats:
        """S†y: the smallest amplitudes that fit y as well as any can. It depends on the cutoff."""
        return (self._target[: self.rank] / self._singular[: self.rank]) @ self._right[: self.rank]

    @property
    def ridge(self) -> Floats:
        """γ_λ = (B + λ)⁻¹S*y, which is `minimum_norm` at λ = 0."""
        return (self._gains * self._target) @ self._right

    @property
    def endpoint(self) -> Floats:
        """The amplitudes as time grows: `ridge`, plus at λ = 0 the start's null component."""
        return self.ridge + self.null_component(np.inf)

    def _survival(self, time: float) -> float:
        """exp(−λt)."""
        time = time if time == np.inf else real_number("time", time)
        return float(np.exp(-self.amplitude_decay * time)) if self.amplitude_decay else 1.0

    def _without_null(self, amplitudes: Floats) -> Floats:
        return (self._right[: self.rank] @ amplitudes) @ self._right[: self.rank]

    def null_component(self, time: float = 0.0) -> Floats:
        """The start's part in the null space of S, which the loss cannot see, shrunk by exp(−λt)."""
        first = self.start.weights[:, 0]
        return self._survival(time) * (first - self._without_null(first))

    def expected_null_square(self, variance: float, test: ArrayLike | None = None) -> float:
        """The mean square of the null component, over random starts on these same hidden parameters.

        Args:
            variance: τ² of the initial amplitudes, which are centred and uncorrelated.
            test: A vector q with one number for each neuron, to measure the component along.

        Returns:
            E‖Pγ₀‖² = τ²(1 − rank/width), where P projects on the null space. With `test`,
            E⟨q, Pγ₀⟩² = τ²‖Pq‖²/width, which vanishes as the network widens.
        """
        variance, width = real_number("variance", variance), self.start.width
        if test is None:
            return variance * (1 - self.rank / width)
        if (vector := finite_array("test", test)).shape != (width,):
            raise ValueError(
                f"test must have shape ({width},), one number for each neuron; got {vector.shape}."
            )
        return variance * _norm(vector - self._without_null(vector)) ** 2 / width

    def amplitudes(self, time: float) -> Floats:
        """γ at this time."""
        survival, first = self._survival(time), self.start.weights[:, 0]
        if time == np.inf:
            return self.endpoint
        singular = self._singular if self.amplitude_decay else self._singular[: self.rank]
        modes, rates = self._right[: len(singular)], singular**2 + self.amplitude_decay
        driven = relaxation(rates, time) * singular * self._target[: len(singular)]
        return survival * first + (driven + (np.exp(-rates * time) - survival) * (modes @ first)) @ modes

    def network(self, time: float = np.inf) -> TrainedNetwork:
        """The network at this time."""
        weights = np.column_stack([self.amplitudes(time), self.start.weights[:, 1:]])
        return TrainedNetwork(weights, self.start.neuron, self.start.inputs, columns=self._data.columns)

    def ridgelet(self, z: ArrayLike) -> Floats:
        """The empirical ridgelet transform S*(SS* + λ)⁻¹y at any rows z = (w, b) of act(w·x + b).

        At the network's own neurons it is `ridge`. At λ = 0 the inverse is the pseudo-inverse.
        """
        hidden, rule = input_rows("z", z, self.start.weights.shape[1] - 1).T, self._data.rule()
        root, decay = np.sqrt(rule.weights), self.amplitude_decay
        target = self._target / np.sqrt(self.start.width)
        if decay:
            dual = (root * rule.target - self._left @ (self._gains * self._singular * target)) / decay
        else:
            dual = self._left @ (self._gains**2 * target)
        with double_precision():
            return DesignMatrix(Form(self.start.neuron, half_square), rule.x, hidden).over_rows(root * dual)

    def bounds(self, time: float) -> dict[str, Bound]:
        """The theory's bounds, as (`value`, `limit`).

        `distance_to_endpoint` falls at the rate λ, or at λ = 0 the rate `sigma_min`. `ridge_bias` is the
        distance from `ridge` to `minimum_norm` outside the null space.
        """
        endpoint, decay = self.endpoint, self.amplitude_decay
        distance = _norm(self.amplitudes(time) - endpoint)
        shrinkage = float(np.exp(-(decay or self.sigma_min) * time)) if time else 1.0
        bias = _norm(self._without_null(self.ridge) - self.minimum_norm)
        return {
            "distance_to_endpoint": Bound(distance, shrinkage * _norm(self.start.weights[:, 0] - endpoint)),
            "ridge_bias": Bound(bias, decay * _norm(self.minimum_norm) / self.sigma_min),
        }


def frozen_flow(
    network: TrainedNetwork | Floats,
    data: Table,
    *,
    amplitude_decay: float = 0.0,
    neuron: AnyNeuron | None = None,
    cutoff: float = 1e-12,
) -> FrozenFlow:
    """Train only the amplitudes of `network`, by gradient flow with weight decay λ ≥ 0.

    Args:
        network: A `TrainedNetwork`, or weights (width, parameters) with rows (a, w, b), for neurons
            a·act(w·x + b). Negate b if yours are act(w·x − b).
        data: The table.
        amplitude_decay: λ, at least 0.
        neuron: What bare weights mean; `Dense("tanh")` by default.
        cutoff: Eigenvalues of B at or below this share of the largest count as zero. Those of smooth
            neurons fall to rounding level, so some cutoff is needed. With λ > 0 the amplitudes ignore it.

    Returns:
        The flow, which can be read at any time.
    """
    data = require_table(data)
    form = Form(checked_neuron(neuron, data.dim, network), half_square)
    network = as_network(network, form.neuron, data.dim)
    decay = real_number("amplitude_decay", amplitude_decay)
    cutoff = real_number("cutoff", cutoff, positive=True, most=1.0)
    require_memory(40 * len(data.y) * network.width, "The frozen flow", "use fewer rows or neurons")
    root = np.sqrt(data.rule().weights)
    with double_precision():
        matrix = DesignMatrix(form, data.X, network.weights[:, 1:].T).dense(root / np.sqrt(network.width))
        # Decomposing S itself, not B, keeps eigenvalues of 1e-12 and their vectors accurate.
        left, singular, right = np.linalg.svd(matrix, full_matrices=False)
    rates = singular[singular**2 > cutoff * singular[0] ** 2] ** 2
    target = np.sqrt(network.width) * (root * data.y) @ left
    return FrozenFlow(network, decay, rates, cutoff, data, singular, right, left, target)
