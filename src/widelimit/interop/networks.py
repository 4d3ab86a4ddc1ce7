"""Users' trained networks with their table, as a `Problem`.

A network that is one of ours becomes a `TrainedMLP`, so that its recipe can be replayed. Any other stays
where it is, and is called there.
"""

from collections.abc import Iterator, Sequence, ValuesView
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from widelimit.dynamics.members import train
from widelimit.dynamics.network import Trained, TrainedMLP, TrainedNetwork
from widelimit.estimate.training_rows import CHECKED_ROWS, form_shown_by, no_better_than_a_constant, refusal
from widelimit.law.labels import class_numbers, holds_text
from widelimit.law.predictions import Form, Predictions
from widelimit.problem.data import Data, Table, require_data
from widelimit.problem.networks import MLP, Network
from widelimit.problem.recipes import Recipe
from widelimit.problem.spec import LossName, Problem
from widelimit.runs.protocol import Differentiable, is_estimator, is_from, is_module
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import Columns, input_rows
from widelimit.runtime.errors import DivergenceError

if TYPE_CHECKING:
    from widelimit.interop.scikit_learn import Preprocessing

AnyNetwork = Trained | Differentiable

_FEW_ROWS = 32
_MOST_STEPS_TO_CONFIRM = 10**6


@dataclass(frozen=True)
class InPlace(MLP):
    """The architecture of `networks` that we cannot train. Only the width of their last layer is known."""

    networks: tuple[AnyNetwork, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class UserNetworks:
    """Retrainings of one recipe.

    Attributes:
        problem: Their architecture, table, loss and recipe, which is None if unknown.
        networks: They take the rows of that table.
        departure: Why runs of `problem` would not follow their law; empty if they might.
        transform: From the user's rows to those of `problem`, if these differ.
    """

    problem: Problem
    networks: tuple[AnyNetwork, ...]
    departure: str = ""
    transform: "Preprocessing | None" = None
    _columns: Columns = ()
    _seen: tuple[Floats, dict[Any, Floats]] | None = None

    def rows(self, name: str, x: Any) -> Floats:
        """The user's argument `name`, checked, as the inputs of `networks`."""
        if self._seen is not None:
            rows, outputs = self._seen
            if not all(
                np.allclose(each.predict(rows), was := outputs[each], atol=1e-3 * was.std())
                for each in self.networks
            ):
                raise ValueError(
                    "The modules have changed since linearise, which reads them in place; call it again."
                )
        data = self.problem.data
        return input_rows(name, self.transform(name, x) if self.transform else x, data.dim, self._columns)


def as_list(models: Any) -> list[Any]:
    """One model or several. A `Sequential` or a `Pipeline` can be iterated over, but is one."""
    several = isinstance(models, list | tuple | Iterator | ValuesView)
    return list(models) if several or is_from("torch.nn", "ModuleList", models) else [models]


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Network {number} cannot be used: {str(error).rstrip('.')}.") from error


def _sample(data: Data) -> tuple[Floats, NDArray[Any]]:
    """Some rows and their labels, in full precision."""
    rng = np.random.default_rng(0)
    if not isinstance(data, Table):
        x, y = data.draw(rng, CHECKED_ROWS)
        return x.astype(np.float64), y.astype(np.float64)
    rows = rng.permutation(np.flatnonzero(data.weights))[:CHECKED_ROWS]
    return data.X[rows], data.labels[rows]


def _as_table(data: Data, kind: str) -> Table:
    if not isinstance(data, Table):
        raise ValueError(f"{kind} need the Table that they were fitted on.")
    return data


def _one_architecture(networks: Sequence[Trained]) -> MLP | Network:
    first, *_ = each = [
        n.architecture if isinstance(n, TrainedMLP) else Network(n.width, n.neuron) for n in networks
    ]
    for number, other in enumerate(each):
        if other != first:
            raise ValueError(
                f"The networks must share one architecture, but network {number} differs from network 0: "
                f"{other} and {first}."
            )
    return first


def _problem(
    network: MLP | Network, data: Data, training: Recipe | None, loss: LossName, classes: Any = None
) -> Problem:
    """With the networks' own classes, some of which the table may lack."""
    outputs = (network if isinstance(network, MLP) else network.neuron).outputs or 1
    if loss == "cross_entropy" and isinstance(data, Table):
        labels = data.labels
        if classes is None and data.classes is None and np.isin(data.y, np.arange(max(outputs, 2))).all():
            classes = np.arange(max(outputs, 2))
        if classes is not None and classes.dtype.kind in "OU" and data.classes is None:
            labels = classes[class_numbers("y", data.y, classes.astype(np.float64))[1]]  # "7" was read as 7.
        if classes is not None:
            data = data.with_labels(labels, classes)
    return Problem(network, data, training, loss).pinned()


def _shown_loss(outputs: Floats, y: NDArray[Any]) -> LossName:
    classifies = holds_text(y) or form_shown_by(y, outputs, aligned=True) in ("logits", "probabilities")
    return "cross_entropy" if classifies else "squared"


def _of_ours(models: list[Any], data: Data, training: Recipe | None, loss: LossName | None) -> UserNetworks:
    networks, (x, y) = [], _sample(data)
    for number, model in enumerate(models):
        with _blaming(number):
            if model.inputs not in (None, data.dim):
                raise ValueError(f"it takes {model.inputs} inputs, but data has {data.dim}")
            if data.columns and model.columns not in ((), data.columns):
                raise ValueError(f"it takes the columns {model.columns}, but X has {data.columns}")
        plain = isinstance(model, TrainedMLP)
        networks.append(
            model if plain else TrainedNetwork(model.weights, model.neuron, data.dim, columns=model.columns)
        )
    architecture, outputs = _one_architecture(networks), networks[0].predict(x)
    if loss is None:  # The papers' networks regress, even on targets of 0 and 1.
        loss = (
            "squared"
            if isinstance(architecture, Network) and outputs.ndim == 1 and not holds_text(y)
            else _shown_loss(outputs, y)
        )
    return UserNetworks(
        _problem(architecture, data, training, loss),
        tuple(networks),
        _columns=data.columns or models[0].columns,
    )


def _of_estimators(models: list[Any], data: Data, loss: LossName | None) -> UserNetworks:
    from widelimit.interop import scikit_learn

    table, networks, inputs = _as_table(data, "scikit-learn's networks"), [], []
    transforms = [scikit_learn.Preprocessing(model) for model in models]
    for number, (model, transform) in enumerate(zip(models, transforms, strict=True)):
        with _blaming(number):
            networks.append(scikit_learn.read_weights(model))
            inputs.append(input_rows("X", transform("X", table.given), networks[-1].inputs))
    networks = [_on_inputs(inputs[0], *each) for each in zip(inputs, networks, strict=True)]
    shape, classes = _one_architecture(networks), getattr(models[0], "classes_", None)
    own: LossName = "squared" if classes is None else "cross_entropy"
    if loss not in (None, own):
        raise ValueError(f"loss={loss!r} was given, but the networks are built for loss={own!r}.")
    assert isinstance(shape, MLP)
    table = Table(inputs[0], table.labels, table.weights, classes=table.classes).with_relative_weights()
    # The models' own record outranks the user's memory.
    training = scikit_learn.read_recipe(models, len(table.epoch))
    problem = _problem(
        scikit_learn.GlorotMLP(shape.hidden, shape.activation, outputs=shape.outputs),
        table,
        training,
        own,
        classes,
    )
    departure = next(filter(None, map(scikit_learn.departure, models)), "")
    return UserNetworks(problem, tuple(networks), departure, transforms[0])


def _on_inputs(first: Floats, own: Floats, network: TrainedMLP) -> TrainedMLP:
    """Each pipeline may scale its inputs by its own statistics; fold the difference into the weights."""
    if np.array_equal(first, own):
        return network
    varies = np.ptp(first, axis=0) > 0
    scale = np.where(varies, own.std(axis=0) / np.where(varies, first.std(axis=0), 1), 1)
    shift = np.mean(own - scale * first, axis=0)
    if np.abs(first * scale + shift - own).max() > 1e-6 * np.abs(own).max():
        raise ValueError(
            "The pipelines transform their inputs differently; stability takes them as they are."
        )
    (weight, bias), *rest = network.layers
    return TrainedMLP(
        [(scale[:, None] * weight, shift @ weight + bias), *rest], network.architecture.activation
    )


def _of_modules(
    models: list[Any],
    data: Data,
    training: Recipe | None,
    loss: LossName | None,
    stated: MLP | Network | None,
) -> UserNetworks:
    from widelimit.interop.pytorch import as_mlp
    from widelimit.runs.derivatives import ModuleNetwork
    from widelimit.runs.pytorch import ModuleRun

    if isinstance(data, Table):
        data = data.with_relative_weights()  # PyTorch divides a weighted loss by the sum of the weights.
    (x, y), shape = _sample(data), data.row_shape if isinstance(data, Table) else (data.dim,)
    embeds = any("Embedding" in type(part).__name__ for part in models[0].modules())
    networks = [ModuleNetwork(ModuleRun(model), shape, embeds and not (x % 1).any()) for model in models]
    with _blaming(0):
        outputs = networks[0].predict(x)
    loss = loss or _shown_loss(outputs, y)
    if loss == "cross_entropy" and form_shown_by(np.arange(len(x)) % 2, outputs) == "probabilities":
        networks = [replace(network, chances=True) for network in networks]
    few, ours, widths = x[:_FEW_ROWS], [], []
    for number, network in enumerate(networks):
        with _blaming(number):
            ours.append(as_mlp(network, few, stated.activations if isinstance(stated, MLP) else ()))
            found = (
                network.layers_at(few, np.ones((len(few), 1, outputs[0].size))) if ours[-1] is None else None
            )
            widths.append(found and [each.shape[1] for each in (*found.inputs, *found.signals)])
            if widths[-1] != widths[0]:
                raise ValueError("its layers differ from network 0's, and all must share one architecture")
    if plain := [each for each in ours if each is not None]:
        return UserNetworks(
            _problem(_one_architecture(plain), data, training, loss), tuple(plain), _columns=data.columns
        )
    assert found is not None
    architecture = InPlace(
        [max(each.shape[1] for each in found.inputs[-2:])], networks=tuple(networks), outputs=outputs[0].size
    )
    seen = few[:4], {network: network.predict(few[:4]) for network in networks}
    departure = "anything but linear layers and the usual activations, all of them trained"
    return UserNetworks(
        _problem(architecture, data, training, loss), tuple(networks), departure, None, data.columns, seen
    )


def _require_fit(users: UserNetworks) -> None:
    problem, (x, y) = users.problem, _sample(users.problem.data)

    def at_rows(networks: Sequence[AnyNetwork]) -> Predictions:
        form: Form = "logits" if problem.classifies else "values"
        return Predictions.of(
            [each.predict(x) for each in networks], form, problem.output_kind.classes, "Network"
        )

    (runs := at_rows(users.networks)).require_distinct("Network")
    if not (failed := no_better_than_a_constant(runs, y)):
        return
    # Brief training also leaves a poor fit. A run of the stated recipe tells the two apart.
    trainable = problem.training and not isinstance(problem.network, InPlace)
    if trainable and problem.schedule.steps <= _MOST_STEPS_TO_CONFIRM:
        with suppress(DivergenceError):
            if no_better_than_a_constant(at_rows([train(problem)]), y):
                return
    raise refusal("Network", failed)


def read_networks(
    models: Any,
    data: Data,
    training: Recipe | None = None,
    loss: LossName | None = None,
    stated: MLP | Network | None = None,
) -> UserNetworks:
    """One or several models of the user's, trained on `data`. Their loss is worked out if it is not given.

    Raises:
        ValueError: They are copies, differ in their architecture, or do no better than a constant on `data`.
    """
    if not (models := as_list(models)):
        raise ValueError("networks is empty; give two or more, trained alike from different seeds.")
    require_data(data)
    if all(isinstance(model, Trained) for model in models):
        users = _of_ours(models, data, training, loss)
    elif all(map(is_module, models)):
        users = _of_modules(models, data, training, loss, stated)
    elif all(map(is_estimator, models)):
        users = _of_estimators(models, data, loss)
    else:
        raise ValueError(
            "The networks must all be PyTorch modules, scikit-learn MLPs, TrainedMLPs or "
            f"TrainedNetwork(weights, neuron)s; got {sorted({type(each).__name__ for each in models})}."
        )
    _require_fit(users)
    return users


def runs_of(problem: Problem, models: Any) -> tuple[Trained, ...]:
    """The user's `models`, which must be able to stand as runs of `problem`."""
    users = read_networks(models, problem.data, problem.training, problem.loss, problem.network)
    theirs, ours = users.problem.network, problem.network
    if isinstance(theirs, MLP) and type(theirs) is not MLP:
        raise ValueError(
            f"The networks are not the problem's {ours}: they have other layers, or scikit-learn's initial "
            "weights. Give them to linearise or to stability."
        )
    if theirs != (replace(ours, init=None) if isinstance(ours, Network) else ours):
        raise ValueError(f"The networks' architecture is {theirs}, but the problem's is {ours}.")
    return tuple(each for each in users.networks if isinstance(each, Trained))
