"""Training recipes: named records that build an optax update, and tell the theory their rates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from widelimit.runtime.checks import real_number, settle, whole_number

if TYPE_CHECKING:
    import optax  # Slow to import, and the theory needs only a recipe's numbers.


class Schedule(NamedTuple):
    """The numbers of a recipe. Programs take them as values, so that new ones compile nothing."""

    rate: float  # The first learning rate.
    decay: float
    steps: int
    last_share: float  # The last rate over the first: 1 for a constant rate, and 0 for the cosine.

    def __call__(self, step: Any) -> Any:
        """The rate of this step, counted from 0. Past the end it stays at the last one."""
        xp = step.__array_namespace__()
        cosine = (1 + xp.cos(xp.pi * xp.minimum(step / xp.maximum(self.steps, 1), 1))) / 2
        return self.rate * (self.last_share + (1 - self.last_share) * cosine)

    @property
    def total(self) -> float:
        """The sum of the rates."""
        cosine = (self.steps + (self.steps > 0)) / 2
        return float(self.rate * (self.last_share * self.steps + (1 - self.last_share) * cosine))


@dataclass(frozen=True)
class SGD:
    """θ += step_size·(batch mean of (y − ŷ)∇σ − weight_decay·θ) + weight_noise·N(0, I).

    Args:
        step_size: The step of each neuron of a `Network`. In a framework that differentiates the mean
            squared error over two, this is the learning rate divided by the width. For an `MLP`, it is
            PyTorch's learning rate.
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

    momentum: ClassVar[float] = 0.0
    adaptive: ClassVar[bool] = False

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

    def schedule_on(self, rows: int) -> Schedule:
        """The rates, which do not depend on the `rows` of an epoch."""
        return Schedule(self.step_size, self.weight_decay, self.steps, 1.0)

    @staticmethod
    def optimiser(schedule: Schedule) -> optax.GradientTransformation:
        """The update, for a `schedule` whose numbers may be traced."""
        import optax

        return optax.chain(optax.add_decayed_weights(schedule.decay), optax.sgd(schedule.rate))


@dataclass(frozen=True)
class EpochRecipe:
    """Training on shuffled epochs, each with a short last batch."""

    learning_rate: float
    epochs: int
    batch_size: int
    weight_decay: float = 0.0
    schedule: Literal["constant", "cosine"] = "constant"

    weight_noise: ClassVar[float] = 0.0
    averaged_steps: ClassVar[int] = 1

    def __post_init__(self) -> None:
        settle(
            self,
            learning_rate=real_number("learning_rate", self.learning_rate, positive=True),
            epochs=whole_number("epochs", self.epochs, least=0),
            batch_size=whole_number("batch_size", self.batch_size),
            weight_decay=real_number("weight_decay", self.weight_decay),
        )
        if self.schedule not in ("constant", "cosine"):
            raise ValueError(f"schedule must be 'constant' or 'cosine'; got {self.schedule!r}.")

    def schedule_on(self, rows: int) -> Schedule:
        """The rates, when an epoch has this many rows."""
        steps = self.epochs * math.ceil(rows / self.batch_size)
        return Schedule(self.learning_rate, self.weight_decay, steps, float(self.schedule == "constant"))


@dataclass(frozen=True)
class Adam(EpochRecipe):
    """PyTorch's `AdamW` with its default betas and eps, on shuffled epochs with a short last batch.

    Args:
        learning_rate: PyTorch's `lr`.
        epochs: Passes over the table. A row of weight 2 comes twice in each.
        batch_size: Rows in each step.
        weight_decay: Decoupled, as in `AdamW`, whose own default is 0.01. At 0 this is `torch.optim.Adam`.
        schedule: `"constant"`, or `"cosine"`, which falls to zero over all the steps.
    """

    momentum: ClassVar[float] = 0.0  # Adam averages past gradients, where momentum sums them.
    adaptive: ClassVar[bool] = True

    @staticmethod
    def optimiser(schedule: Schedule) -> optax.GradientTransformation:
        """The update, for a `schedule` whose numbers may be traced."""
        import optax

        return optax.adamw(schedule, weight_decay=schedule.decay)


@dataclass(frozen=True)
class Momentum(EpochRecipe):
    """PyTorch's `SGD(momentum=0.9)`, on shuffled epochs with a short last batch.

    The arguments are those of `Adam`, but `weight_decay` is added to the gradient, as in PyTorch's `SGD`.
    """

    momentum: ClassVar[float] = 0.9
    adaptive: ClassVar[bool] = False

    @classmethod
    def optimiser(cls, schedule: Schedule) -> optax.GradientTransformation:
        """The update, for a `schedule` whose numbers may be traced."""
        import optax

        return optax.chain(optax.add_decayed_weights(schedule.decay), optax.sgd(schedule, cls.momentum))


Recipe = SGD | Adam | Momentum
