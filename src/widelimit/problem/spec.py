"""A problem: a network, its data, its training and its loss."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar

from jax import Array
from numpy.typing import NDArray

from widelimit.law.outputs import Outputs
from widelimit.problem.data import Data, Population, Table
from widelimit.problem.distributions import Independent, Normal, Uniform, VectorDistribution
from widelimit.problem.losses import CrossEntropy, Loss, Squared
from widelimit.problem.networks import MLP, Model, Network
from widelimit.problem.neurons import Dense
from widelimit.problem.recipes import SGD, EpochRecipe, Recipe, Schedule
from widelimit.runtime.checks import settle

AnyNetwork = TypeVar("AnyNetwork", bound=Network | MLP)
AnyRecipe = TypeVar("AnyRecipe", bound=Recipe | None)
LossName = Literal["squared", "cross_entropy"]


@dataclass(frozen=True)
class Problem(Generic[AnyNetwork, AnyRecipe]):
    """Everything that defines a training run, except its seed.

    Args:
        network: A `Network` in mean-field units, or an `MLP` in PyTorch's.
        data: A `Table` or a `Population`.
        training: `SGD`, `Adam` or `Momentum`. It is `None` only in the law of networks that came without one.
        loss: `"squared"` or `"cross_entropy"`. For an `MLP`, they are scaled as PyTorch's `mse_loss` and
            `cross_entropy` are. For a `Network`, the squared loss is |y − ŷ|²/2.

    Example:
        ```python
        Problem(MLP((128,)), Table(X, labels), Adam(3e-3, epochs=100, batch_size=32), loss="cross_entropy")
        ```
    """

    network: AnyNetwork
    data: Data
    training: AnyRecipe
    loss: LossName = "squared"

    def __post_init__(self) -> None:
        for name, kind, wanted in (
            ("network", Network | MLP, "a Network or an MLP"),
            ("data", Table | Population, "a Table or a Population"),
            ("training", Recipe | None, "an SGD, an Adam or a Momentum"),
        ):
            if not isinstance(getattr(self, name), kind):
                raise ValueError(f"{name} must be {wanted}; got {type(getattr(self, name)).__name__}.")
        if self.loss not in ("squared", "cross_entropy"):
            raise ValueError(f"loss must be 'squared' or 'cross_entropy'; got {self.loss!r}.")
        if isinstance(self.data, Table):
            settle(self, data=self.data.as_classes() if self.classifies else self.data.as_numbers())
        elif self.classifies:
            raise ValueError("loss='cross_entropy' needs a Table of labels; a Population's are numbers.")
        elif isinstance(self.training, EpochRecipe):
            raise ValueError("Epochs are passes over a Table. For a Population, train with SGD.")
        settle(self, network=self._with_outputs())
        if isinstance(self.network, MLP):
            return
        size, init = self.parameters, self.init
        if isinstance(init, Independent) and init.dim not in (None, size):
            raise ValueError(
                f"init has {init.dim} coordinates, but each neuron has {size} parameters; "
                f"give it one value for all, or {size} values."
            )

    def _with_outputs(self) -> Network | MLP:
        network: Network | MLP = self.network
        fitting = self.data.outputs
        stated = network.outputs if isinstance(network, MLP) else None
        if stated is None and isinstance(network, Network) and network.neuron.outputs > 1:
            stated = network.neuron.outputs
        if stated is not None and stated not in fitting:
            raise ValueError(f"The network has {stated} outputs, but this data and loss need {fitting[0]}.")
        outputs = stated or fitting[0]
        if isinstance(network, MLP):
            return replace(network, outputs=outputs)
        if outputs == network.neuron.outputs:
            return network
        if not isinstance(network.neuron, Dense):
            raise ValueError(f"A Neuron has one output, and this data needs {outputs}; use Dense or an MLP.")
        return replace(network, neuron=replace(network.neuron, outputs=outputs))

    def pinned(self) -> Self:
        """With the user's functions pinned to what they compute now. Every public call starts with this."""
        if "_is_pinned" in vars(self):
            return self
        network: Any = self.network  # mypy cannot tell that its kind stays the same.
        if isinstance(network, MLP):
            network = network.pinned()
        else:
            init = network.init and network.init.pinned(self.parameters)
            network = replace(network, neuron=network.neuron.pinned(self.data.dim), init=init)
        problem = replace(self, network=network, data=self.data.pinned())
        settle(problem, _is_pinned=True)
        return problem

    @property
    def classifies(self) -> bool:
        """Whether the outputs are logits."""
        return self.loss == "cross_entropy"

    def require_classes(self, wanted: str) -> None:
        """Raise `ValueError` unless the outputs are logits."""
        if not self.classifies:
            raise ValueError(f"{wanted} is about classes, and needs loss='cross_entropy'.")

    @property
    def classes(self) -> NDArray[Any]:
        """The label of each class."""
        self.require_classes("A label")
        assert isinstance(self.data, Table) and self.data.classes is not None
        return self.data.classes

    @property
    def model(self) -> Model:
        """What turns weights into outputs: the neuron, or the `MLP`."""
        network: Network | MLP = self.network
        return network if isinstance(network, MLP) else network.neuron

    @property
    def outputs(self) -> int:
        """The number of outputs. Arrays of predictions have an axis for them only if there are several."""
        return self.model.outputs or 1

    @property
    def output_kind(self) -> Outputs:
        """The number of outputs, and the classes if they are logits."""
        return Outputs(self.outputs, self.classes if self.classifies else None)

    @property
    def table_rows(self) -> int:
        """The number of rows of the `Table`; 0 for a `Population`."""
        return len(self.data.y) if isinstance(self.data, Table) else 0

    def size_of(self, setting: Literal["width", "batch_size", "rows"]) -> float:
        """The value of a setting, if a part of the variance is known to fall in proportion to it."""
        if setting == "rows":
            if not isinstance(self.data, Table):
                raise ValueError("rows is the size of a Table; a Population gives fresh rows at every step.")
            return self.data.count
        remedy = f"solve again with the other {setting}."
        if not (isinstance(self.network, Network) and isinstance(self.training, SGD)):
            raise ValueError(f"Only a Network under SGD follows a known power of {setting}; {remedy}")
        if self.training.weight_noise:
            raise ValueError(
                f"With weight_noise, sgd_variance mixes two parts that follow {setting} differently; {remedy}"
            )
        return self.network.width if setting == "width" else self.training.batch_size

    @property
    def criterion(self) -> Loss:
        """The loss itself, in the network's units."""
        if self.classifies:
            return CrossEntropy()
        return Squared(2 / self.outputs if isinstance(self.network, MLP) else 1.0)

    @property
    def recipe(self) -> Recipe:
        """`training`, for work that cannot do without it."""
        if self.training is None:
            raise ValueError("This needs the training settings; give training= an Adam, Momentum or SGD.")
        return self.training

    @cached_property
    def schedule(self) -> Schedule:
        """The rates, the decay and the number of steps."""
        return self.recipe.schedule_on(len(self.data.epoch) if isinstance(self.data, Table) else 0)

    @property
    def mean_field(self) -> bool:
        """Whether this is the papers' setting: a `Network` with one output, squared loss and `SGD`."""
        plain = isinstance(self.network, Network) and isinstance(self.training, SGD)
        return plain and not self.classifies and self.outputs == 1

    def require_mean_field(self, method: str) -> None:
        """Raise `ValueError` unless this is the papers' setting."""
        if not self.mean_field:
            raise ValueError(
                f"{method} needs a Network with one output, squared loss and SGD; "
                "solve's default method, ensemble and train take any problem."
            )

    @cached_property
    def parameters(self) -> int:
        """How many parameters one neuron of a `Network` has."""
        assert isinstance(self.network, Network)
        return self.network.neuron.parameters(self.data.dim)

    @cached_property
    def init(self) -> VectorDistribution:
        """The law of one neuron's initial weights, in a `Network`."""
        assert isinstance(self.network, Network)
        return self.network.init or self.network.neuron.default_init(self.data.dim)


def checked_problem(problem: Problem) -> Problem:
    """A user's argument, pinned."""
    if not isinstance(problem, Problem):
        raise ValueError(f"problem must be a Problem(network, data, training); got {type(problem).__name__}.")
    return problem.pinned()


def _cube(x: Array) -> Array:
    return x[0] ** 3


def paper_problem(width: int = 2000, beta: float | None = None) -> Problem:
    """The experiment of Descours et al.: y = x³ + 0.05·N(0, 1), with α = 600, t = 10 and batches of 20.

    Args:
        width: N, which also sets step_size = α/N and steps = N·t.
        beta: Inject noise of N^−β into every weight at every step; by default, none.
    """
    return Problem(
        Network(width, Dense("tanh", amplitude=False), Normal(0.1)),
        Population(_cube, Uniform(-1.0, 1.0, dim=1), noise=0.05),
        SGD.from_scaling(width=width, alpha=600, t=10, beta=beta, batch_size=20),
    )
