"""A problem: a network, its data and its training."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from jax import Array

from widelimit.problem.checks import real_number, settle, whole_number
from widelimit.problem.data import Data, Population, Table
from widelimit.problem.distributions import Distribution, Independent, Normal, Uniform
from widelimit.problem.neurons import AnyNeuron, Dense, require_neuron


@dataclass(frozen=True)
class Network:
    """ŷ(x) = (1/width) Σ σ(x, θᵢ), with independent initial weights.

    Args:
        width: The number of neurons.
        neuron: `Dense` or `Neuron`.
        init: `Normal`, `Uniform` or `Quantiles`. By default amplitudes are N(0, 1), and every other
            parameter is N(0, 1/(inputs + 1)).
    """

    width: int
    neuron: AnyNeuron = field(default_factory=Dense)
    init: Distribution | None = None

    def __post_init__(self) -> None:
        settle(self, width=whole_number("width", self.width))
        require_neuron(self.neuron)
        if not isinstance(self.init, Distribution | None):
            raise ValueError(f"init must be Normal, Uniform or Quantiles; got {self.init!r}.")


@dataclass(frozen=True)
class SGD:
    """θ += step_size·(batch mean of (y − ŷ)∇σ − weight_decay·θ) + weight_noise·N(0, I).

    Args:
        step_size: The step of each neuron. In a framework that differentiates the mean squared error
            over two, this is the learning rate divided by the width.
        steps: The number of steps.
        batch_size: Rows drawn, with replacement, for each step.
        weight_decay: The pull of every parameter towards zero.
        weight_noise: The standard deviation of the noise added to every parameter at every step.
        average: The share of last steps whose weights are averaged into the returned network.
    """

    step_size: float
    steps: int
    batch_size: int
    weight_decay: float = 0.0
    weight_noise: float = 0.0
    average: float = 0.0

    def __post_init__(self) -> None:
        settle(
            self,
            step_size=real_number("step_size", self.step_size, positive=True),
            steps=whole_number("steps", self.steps, least=0),
            batch_size=whole_number("batch_size", self.batch_size),
            weight_decay=real_number("weight_decay", self.weight_decay),
            weight_noise=real_number("weight_noise", self.weight_noise),
            average=real_number("average", self.average, most=1.0),
        )
        if self.step_size * self.weight_decay >= 1:
            raise ValueError(
                f"step_size·weight_decay is {self.step_size * self.weight_decay:g}, so each step would "
                "erase the weights; lower weight_decay or step_size until the product is far below 1."
            )

    @classmethod
    def from_scaling(
        cls,
        *,
        width: int,
        alpha: float,
        t: float,
        beta: float | None = None,
        batch_size: int = 1,
        weight_decay: float = 0.0,
        average: float = 0.0,
    ) -> Self:
        """The paper's settings: step_size = α/width, steps = ⌊width·t⌋ and weight_noise = width^−β.

        With `beta=None`, no noise is injected.
        """
        width = whole_number("width", width)
        step_size = real_number("alpha", alpha, positive=True) / width
        steps = math.floor(round(width * real_number("t", t), 6))  # 100 * 0.29 is 28.999...
        noise = 0.0 if beta is None else width ** -real_number("beta", beta, positive=True)
        return cls(step_size, steps, batch_size, weight_decay, noise, average)

    @property
    def duration(self) -> float:
        """The training time step_size·steps, which is the paper's α·t."""
        return self.step_size * self.steps

    @property
    def averaged_steps(self) -> int:
        """How many of the last iterates are averaged; 1 means the last one alone."""
        return max(1, round(self.average * self.steps))


@dataclass(frozen=True)
class Problem:
    """Everything that defines a training run, except its seed."""

    network: Network
    data: Data
    training: SGD

    def __post_init__(self) -> None:
        for name, kind, wanted in (
            ("network", Network, "a Network"),
            ("data", Table | Population, "a Table or a Population"),
            ("training", SGD, "an SGD"),
        ):
            if not isinstance(getattr(self, name), kind):
                raise ValueError(f"{name} must be {wanted}; got {type(getattr(self, name)).__name__}.")
        size, init = self.parameters, self.init
        if isinstance(init, Independent) and init.dim not in (None, size):
            raise ValueError(
                f"init has {init.dim} coordinates, but each neuron has {size} parameters; "
                f"give it one value for all, or {size} values."
            )

    @cached_property
    def parameters(self) -> int:
        """How many parameters one neuron has."""
        return self.network.neuron.parameters(self.data.dim)

    @cached_property
    def init(self) -> Distribution:
        """The law of one neuron's initial weights."""
        return self.network.init or self.network.neuron.default_init(self.data.dim)


def _cube(x: Array) -> Array:
    return x[0] ** 3


def paper_problem(width: int = 2000, beta: float | None = None) -> Problem:
    """The experiment of Descours et al.: y = x³ + 0.05·N(0, 1), with α = 600, t = 10 and batches of 20."""
    return Problem(
        Network(width, Dense("tanh", amplitude=False), Normal(0.1)),
        Population(_cube, Uniform(-1.0, 1.0, dim=1), noise=0.05),
        SGD.from_scaling(width=width, alpha=600, t=10, beta=beta, batch_size=20),
    )
