"""The one way in for users' trained networks: copied, compared with each other, and held to their table."""

import sys
from collections.abc import Callable, Iterator, Sequence, ValuesView
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from widelimit.dynamics.members import train
from widelimit.dynamics.network import Trained, TrainedMLP, TrainedNetwork
from widelimit.interop.copy import ModelCopy
from widelimit.interop.fit import ROWS, Fit, fits_as_numbers
from widelimit.law.labels import class_numbers, holds_text
from widelimit.problem.data import Data, Population, Table, require_data
from widelimit.problem.networks import MLP, Network
from widelimit.problem.recipes import Recipe
from widelimit.problem.spec import LossName, Problem
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import Columns, input_rows
from widelimit.runtime.errors import DivergenceError

_CHECKED_ROWS = 64
_MOST_STEPS_TO_CONFIRM = 10**6


@dataclass(frozen=True, eq=False)
class UserNetworks:
    """Retrainings of one recipe.

    Attributes:
        problem: Their architecture, table, loss and recipe, which is None if unknown.
        networks: Our copies.
        departure: Why runs of `problem` would not follow their law, such as "dropout"; empty if they might.
        transform: From the user's inputs to those of `problem` and `networks`, if these differ.
    """

    problem: Problem
    networks: tuple[Trained, ...]
    departure: str
    transform: Callable[[Floats], Floats] | None
    _inputs: int
    _columns: Columns

    def rows(self, name: str, x: ArrayLike) -> Floats:
        """The user's argument `name`, checked, as the inputs of `networks`."""
        rows = input_rows(name, x, self._inputs, self._columns)
        return rows if self.transform is None else input_rows(name, self.transform(rows))


def _is_from(library: str, base: str, model: Any) -> bool:
    """A library that is not loaded has made no model, so it is not imported to ask."""
    return library in sys.modules and isinstance(model, getattr(sys.modules[library], base))


def as_list(models: Any) -> list[Any]:
    """One model or several. A `Sequential` or a `Pipeline` can be iterated over, but is one."""
    several = isinstance(models, list | tuple | Iterator | ValuesView)
    return list(models) if several or _is_from("torch.nn", "ModuleList", models) else [models]


def _copy(number: int, model: Any, x: Floats) -> ModelCopy:
    try:
        if isinstance(model, Trained):
            if model.inputs not in (None, x.shape[1]):
                raise ValueError(f"it takes {model.inputs} inputs, but data has {x.shape[1]}")
            if isinstance(model, TrainedNetwork):
                model = TrainedNetwork(model.weights, model.neuron, x.shape[1], columns=model.columns)
            return ModelCopy(model, columns=model.columns)
        if _is_from("torch.nn", "Module", model):
            from widelimit.interop.pytorch import copy_module

            return copy_module(model, x)
        if _is_from("sklearn.base", "BaseEstimator", model):
            from widelimit.interop.scikit_learn import copy_estimator

            return copy_estimator(model, x)
    except ValueError as error:
        raise ValueError(f"Network {number} cannot be used: {str(error).rstrip('.')}.") from None
    raise ValueError(
        "Each network must be a PyTorch module, a scikit-learn MLP, a TrainedMLP or a "
        f"TrainedNetwork(weights, neuron); got {type(model).__name__}."
    )


def _architecture(network: Trained) -> MLP | Network:
    return network.architecture if isinstance(network, TrainedMLP) else Network(network.width, network.neuron)


def _on_first_inputs(copies: Sequence[ModelCopy], x: Floats) -> list[Trained]:
    """Each model scales its inputs by its own statistics; fold what differs from the first's into weights."""
    if (transform := copies[0].transform) is None:
        return [copy.network for copy in copies]
    first = transform(x)
    networks: list[Trained] = []
    centred = first - first.mean(axis=0)
    for copy in copies:
        assert copy.transform is not None and isinstance(copy.network, TrainedMLP)
        own, variance = copy.transform(x), np.mean(centred**2, axis=0)
        scale = np.divide(
            np.mean(centred * own, axis=0), variance, out=np.ones_like(variance), where=variance > 1e-20
        )
        shift = np.mean(own - scale * first, axis=0)
        if np.abs(first * scale + shift - own).max() > 1e-4 * np.abs(own).max():
            raise ValueError("The networks transform their inputs differently; fit one transform for all.")
        (weight, bias), *rest = copy.network.layers
        layers = [(scale[:, None] * weight, shift @ weight + bias), *rest]
        networks.append(TrainedMLP(layers, copy.network.architecture.activation))
    return networks


def _require_retrainings(networks: Sequence[Trained], x: Floats) -> None:
    """Networks that share their start differ far less than those of other seeds."""
    outputs = [network.predict(x) for network in networks]
    neurons = [n.layers[0].weight.T if isinstance(n, TrainedMLP) else n.weights for n in networks]
    neurons = [each - each.mean(axis=0) for each in neurons]
    chance = max(0.5, 5 / len(neurons[0]) ** 0.5)  # Independent neurons correlate by up to 1/√width.
    for (a, first), (b, second) in combinations(enumerate(neurons), 2):
        if np.abs(outputs[a] - outputs[b]).max() <= 1e-7 * np.abs(outputs[a]).max():
            raise ValueError(f"Networks {a} and {b} are copies of one network; train each with its own seed.")
        if np.vdot(first, second) > chance * np.linalg.norm(first) * np.linalg.norm(second):
            raise ValueError(
                f"Networks {a} and {b} have nearly the same weights, as copies or stages of one run have, "
                "and runs from one start; build and train each with its own seed."
            )


def _require_same_columns(names: Sequence[Columns]) -> None:
    for place, each in enumerate(zip(*filter(None, names), strict=True)):
        if len(distinct := list(dict.fromkeys(each))) > 1:
            raise ValueError(
                f"X and the networks must have the same columns in the same order, but column {place} is "
                f"named both {distinct[0]!r} and {distinct[1]!r}."
            )


def _shown_loss(copy: ModelCopy, data: Data) -> LossName:
    """The loss that a network and its targets point to."""
    if copy.loss or isinstance(data, Population) or data.y.ndim > 1:
        return copy.loss or "squared"
    rows, y = data.draw(np.random.default_rng(0), ROWS)
    outputs = copy.network.predict(copy.transform(rows) if copy.transform else rows)
    if outputs.ndim > 1 or (data.classes is not None and holds_text(data.classes)):
        return "cross_entropy"
    binary = np.isin(data.labels, (0, 1)).all() and isinstance(copy.network, TrainedMLP)
    return "cross_entropy" if binary and not fits_as_numbers(outputs, y) else "squared"


def _with_classes(data: Table, copy: ModelCopy, outputs: int) -> Table:
    """The table with the networks' own classes, some of which it may lack."""
    classes = copy.classes
    if classes is None and data.classes is None and np.isin(data.y, np.arange(max(outputs, 2))).all():
        classes = np.arange(max(outputs, 2))
    if classes is None:
        return data
    if data.classes is None and classes.dtype.kind in "OU" and not holds_text(classes):
        # Labels such as "7" were read as numbers.
        positions = class_numbers("y", data.y, classes.astype(np.float64))[1]
        return Table(data.X, classes[positions], data.weights, classes=classes)
    return Table(data.X, data.labels, data.weights, classes=classes)


def _require_fit(users: UserNetworks, recorded_loss: float | None, *, by_hand: bool) -> None:
    problem = users.problem
    fit = Fit(problem, users.networks)
    if recorded_loss is not None and fit.resembles(recorded_loss):
        return
    if not (fault := fit.fault(by_hand=by_hand)):
        return
    # Brief training also leaves a poor fit. A run of the stated recipe tells the two apart.
    if recorded_loss is None and problem.training and problem.schedule.steps <= _MOST_STEPS_TO_CONFIRM:
        with suppress(DivergenceError):
            if fit.resembles(fit.loss_of(train(problem))):
                return
    raise ValueError(f"The networks do not fit this data: {fault}.")


def read_networks(
    models: Any, data: Data, training: Recipe | None = None, loss: LossName | None = None
) -> UserNetworks:
    """One or several models of the user's, trained on `data`. Their loss is worked out if it is not given.

    Raises:
        ValueError: They have layers that we do not know, are not retrainings of one architecture, or do not
            fit the data.
    """
    if not (models := as_list(models)):
        raise ValueError("networks is empty; give two or more, trained alike from different seeds.")
    require_data(data)
    x = data.draw(np.random.default_rng(0), _CHECKED_ROWS)[0].astype(np.float64)
    first, *_ = copies = [_copy(number, model, x) for number, model in enumerate(models)]
    network = _architecture(first.network)
    for number, copy in enumerate(copies):
        other = _architecture(copy.network)
        if other != network or (copy.transform is None, copy.loss) != (first.transform is None, first.loss):
            raise ValueError(
                f"The networks must share one architecture, but network {number} differs from network 0: "
                f"{other} and {network}."
            )
    if loss and first.loss and loss != first.loss:
        raise ValueError(f"loss={loss!r} was given, but the networks are built for loss={first.loss!r}.")
    _require_same_columns([data.columns, *(copy.columns for copy in copies)])
    loss, inputs, columns = loss or _shown_loss(first, data), data.dim, data.columns or first.columns
    networks = _on_first_inputs(copies, x)
    _require_retrainings(networks, first.transform(x) if first.transform else x)

    if first.transform is not None:
        if not isinstance(data, Table):
            raise ValueError("Networks that scale their own inputs need a Table.")
        data = Table(first.transform(data.X), data.labels, data.weights, classes=data.classes)
    if loss == "cross_entropy" and isinstance(data, Table):
        data = _with_classes(
            data, first, (network if isinstance(network, MLP) else network.neuron).outputs or 1
        )
    recorded_loss = None
    if all(_is_from("sklearn.base", "BaseEstimator", model) for model in models):
        from widelimit.interop import scikit_learn

        assert isinstance(network, MLP)
        if not isinstance(data, Table):
            raise ValueError("scikit-learn's networks need the Table that they were fitted on.")
        network = scikit_learn.GlorotMLP(network.hidden, network.activation, outputs=network.outputs)
        # Its own record outranks the user's memory.
        training = scikit_learn.read_recipe(models, rows := len(data.epoch))
        recorded_loss = scikit_learn.recorded_loss(models, rows)
    departure = next((copy.departure for copy in copies if copy.departure), "")
    problem = Problem(network, data, training, loss).pinned()
    users = UserNetworks(problem, tuple(networks), departure, first.transform, inputs, columns)
    _require_fit(users, recorded_loss, by_hand=isinstance(models[0], Trained))
    return users


def runs_of(problem: Problem, models: Any) -> tuple[Trained, ...]:
    """The user's `models`, which must be able to stand as runs of `problem`."""
    users = read_networks(models, problem.data, problem.training, problem.loss)
    theirs, ours = users.problem.network, problem.network
    if isinstance(theirs, MLP) and type(theirs) is not MLP:
        raise ValueError(
            "scikit-learn starts from other weights than an MLP does; give its models to linearise."
        )
    if theirs != (replace(ours, init=None) if isinstance(ours, Network) else ours):
        raise ValueError(f"The networks' architecture is {theirs}, but the problem's is {ours}.")
    if users.departure:
        raise ValueError(
            f"The networks have {users.departure}, which the problem does not describe; use linearise."
        )
    return users.networks
