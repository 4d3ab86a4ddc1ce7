"""The penalised objective J = ½E(ŷ − y)² + meanⱼ(λaⱼ²/2 + V(zⱼ)) of neurons σ = a·φ_z(x)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from widelimit.dynamics.network import TrainedNetwork, outputs
from widelimit.problem.data import Data, Table, require_data
from widelimit.problem.features import Features
from widelimit.problem.functions import pin_scalar
from widelimit.problem.neurons import AnyNeuron, Dense, Neuron, require_neuron
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import checked_seed, real_number, whole_number

Potential = Callable[[Array], Array]


def half_square(z: Array) -> Array:
    """The potential of weight decay."""
    return z @ z / 2


class Decays(NamedTuple):
    """λ, and the factor on the form's potential."""

    amplitude: float
    hidden: float


class Form(NamedTuple):
    """The functions in the objective: a static argument of programs. `z` is (hidden parameters, neurons)."""

    neuron: AnyNeuron
    potential: Potential

    def unit(self, x: Array, z: Array) -> Features:
        """Neurons of amplitude 1: `values` is φ, and `force` stacks E[r·φ] on its gradient in z."""
        return self.neuron.at(x, jnp.concatenate([jnp.ones_like(z[:1]), z]))

    def potentials(self, z: Array) -> Array:
        """The potential of each neuron."""
        return jax.vmap(self.potential, in_axes=1)(z).astype(z.dtype)

    def penalty(self, theta: Array, decays: Decays) -> Array:
        """λa²/2 + V(z) of each neuron."""
        return decays.amplitude * theta[0] ** 2 / 2 + decays.hidden * self.potentials(theta[1:])

    def penalty_gradient(self, theta: Array, decays: Decays) -> Array:
        """Of shape (parameters, neurons)."""
        return jax.grad(lambda theta: self.penalty(theta, decays).sum())(theta)

    def penalty_hessian(self, theta: Array, decays: Decays) -> Array:
        """Of shape (parameters, parameters, neurons)."""
        single = jax.hessian(lambda one: self.penalty(one[:, None], decays)[0])
        return jax.vmap(single, in_axes=1, out_axes=-1)(theta)


@dataclass(frozen=True, eq=False)
class Objective:
    """J on some data. V is `hidden_decay` times the form's potential, so a new κ does not compile again."""

    data: Data
    form: Form
    amplitude_decay: float
    hidden_decay: float

    @classmethod
    def checked(
        cls,
        data: Data,
        neuron: AnyNeuron | None,
        amplitude_decay: float,
        hidden_decay: float | None,
        potential: Potential | None,
        network: object = None,
    ) -> "Objective":
        """The objective that a user's arguments describe. A trained `network` brings its own neuron."""
        require_data(data)
        data = data.one_target() if isinstance(data, Table) else data.pinned()
        neuron = checked_neuron(neuron, data.dim, network)
        amplitude_decay = real_number("amplitude_decay", amplitude_decay, positive=True)
        if (hidden_decay is None) == (potential is None):
            raise ValueError("Give either hidden_decay, for V(z) = hidden_decay·|z|²/2, or a potential V.")
        if potential is None:
            strength = real_number("hidden_decay", hidden_decay, positive=True)
            return cls(data, Form(neuron, half_square), amplitude_decay, strength)
        potential = pin_scalar("potential", potential, (neuron.parameters(data.dim) - 1,))
        return cls(data, Form(neuron, potential), amplitude_decay, 1.0)

    @property
    def decays(self) -> Decays:
        """The numbers that `Form.penalty` takes."""
        return Decays(self.amplitude_decay, self.hidden_decay)

    @property
    def hidden_size(self) -> int:
        """The length of z."""
        return self.form.neuron.parameters(self.data.dim) - 1

    @property
    def quadratic(self) -> bool:
        """Whether V is plain weight decay."""
        return self.form.potential is half_square

    def network(self, theta: Floats) -> TrainedNetwork:
        """The network of weights (parameters, neurons)."""
        return TrainedNetwork(theta.T, self.form.neuron, self.data.dim, columns=self.data.columns)

    def start(self, width: int | None, start: TrainedNetwork | Floats | None, seed: int) -> Floats:
        """The first weights (parameters, neurons) that a user's arguments describe."""
        if start is not None:
            network = as_network(start, self.form.neuron, self.data.dim)
            if width not in (None, network.width):
                raise ValueError(f"start has width {network.width}, not width={width}; leave width out.")
            return network.weights.T.copy()
        if width is None:
            raise ValueError("Give the width of a new network, or a network to start from.")
        rng, init = np.random.default_rng(checked_seed(seed)), self.form.neuron.default_init(self.data.dim)
        return init.sample(rng, whole_number("width", width), self.hidden_size + 1).T.copy()


def checked_neuron(neuron: AnyNeuron | None, inputs: int, network: object = None) -> AnyNeuron:
    """`neuron`, a trained `network`'s or the default one, pinned and checked to be a·φ_z(x) with a first."""
    own = network.neuron if isinstance(network, TrainedNetwork) else None
    require_neuron(neuron := neuron or own or Dense())
    if (neuron := neuron.pinned(inputs)) != (own or neuron).pinned(inputs):
        raise ValueError(f"The network has the neuron {own}, but neuron={neuron} was given.")
    if not (neuron.amplitude if isinstance(neuron, Dense) else _has_amplitude(neuron, inputs)):
        raise ValueError(
            "The neuron must be an amplitude, its first parameter, times a function of the others, "
            "as Dense(activation) is."
        )
    return neuron


@lru_cache(maxsize=64)
def _has_amplitude(neuron: Neuron, inputs: int) -> bool:
    rng = np.random.default_rng(0)
    x, theta = rng.normal(size=(8, inputs)), rng.normal(size=(neuron.parameters(inputs), 8))
    scaled = np.vstack([-2.5 * theta[:1], theta[1:]])
    return neuron.size > 1 and np.allclose(outputs(neuron, scaled, x), -2.5 * outputs(neuron, theta, x))


def as_network(network: TrainedNetwork | Floats, neuron: AnyNeuron, inputs: int) -> TrainedNetwork:
    """A user's network, or bare weights (width, parameters), checked against the neuron and the inputs."""
    return TrainedNetwork(network.weights if isinstance(network, TrainedNetwork) else network, neuron, inputs)


def prior_draw(objective: Objective, temperature: float, width: int, rng: np.random.Generator) -> Floats:
    """Weights (parameters, neurons) from the prior, except that z ~ N(0, I) if V is not quadratic."""
    variances = [
        temperature / objective.amplitude_decay,
        temperature / objective.hidden_decay if objective.quadratic else 1,
    ]
    deviations = np.sqrt(np.repeat(variances, [1, objective.hidden_size]))
    return deviations[:, None] * rng.standard_normal((len(deviations), width))
