"""Reading scikit-learn's `MLPRegressor` and `MLPClassifier`, alone or at the end of a `Pipeline`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from widelimit.dynamics.network import TrainedMLP
from widelimit.interop.copy import ModelCopy, require_same_outputs
from widelimit.problem.losses import CrossEntropy
from widelimit.problem.networks import MLP, Layer
from widelimit.problem.recipes import Adam, Momentum
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import Columns

# The settings that may differ between retrainings of one recipe.
_FREE = {"random_state", "verbose", "warm_start"}


@dataclass(frozen=True)
class GlorotMLP(MLP):
    """An `MLP` with scikit-learn's initial weights."""

    def initial(self, rng: np.random.Generator, inputs: int) -> tuple[Layer, ...]:
        factor = 2 if self.activation == "sigmoid" else 6
        draws = [
            rng.uniform(-1, 1, (rows + 1, columns)) * (factor / (rows + columns)) ** 0.5
            for rows, columns in self.shapes(inputs)
        ]
        return tuple(Layer(draw[:-1], draw[-1]) for draw in draws)


def _last_step(model: Any) -> Any:
    return model[-1] if isinstance(model, Pipeline) else model


def _on_array(method: Callable[[Any], Any], columns: Columns, x: Floats) -> Floats:
    """A model that was fitted on a data frame may pick its `columns` by name."""
    result = method(pd.DataFrame(x, columns=columns) if columns else x)
    return np.asarray(result.toarray() if issparse(result) else result, np.float64)


def copy_estimator(model: Any, x: Floats) -> ModelCopy:
    """A fitted MLP, checked on rows `x`."""
    mlp = _last_step(model)
    if not isinstance(mlp, MLPRegressor | MLPClassifier):
        raise ValueError(f"it is a {type(mlp).__name__}, not an MLPRegressor or an MLPClassifier")
    if not hasattr(mlp, "coefs_"):
        raise ValueError("it has not been fitted")
    if len(mlp.coefs_) < 2:
        raise ValueError("it has no hidden layer")
    classifies = isinstance(mlp, MLPClassifier)
    if mlp.out_activation_ == "exp" or (mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1):
        raise ValueError(f"its loss is {'multi-label' if classifies else 'Poisson'}, which we do not know")
    if model.n_features_in_ != x.shape[1]:
        raise ValueError(f"it takes {model.n_features_in_} inputs, but X has {x.shape[1]}")
    layers = list(zip(mlp.coefs_, mlp.intercepts_, strict=True))
    network = TrainedMLP(layers, "sigmoid" if mlp.activation == "logistic" else mlp.activation)
    columns, has_steps = tuple(getattr(model, "feature_names_in_", ())), model is not mlp and len(model) > 1
    transform = partial(_on_array, model[:-1].transform, columns) if has_steps else None
    ours = network.predict(transform(x) if transform else x)
    if classifies:
        ours = np.exp(CrossEntropy().log_probabilities(ours))
    theirs = _on_array(model.predict_proba if classifies else model.predict, columns, x)
    require_same_outputs(ours, theirs, float(np.finfo(np.float32).eps))
    loss, classes = ("cross_entropy", mlp.classes_) if classifies else ("squared", None)
    return ModelCopy(network, transform, _departure(mlp), loss, classes, columns)  # type: ignore[arg-type]


def _departure(mlp: Any) -> str:
    if mlp.solver != "adam" or (mlp.beta_1, mlp.beta_2, mlp.epsilon) != (0.9, 0.999, 1e-8):
        return f"scikit-learn's {mlp.solver} settings"
    if mlp.early_stopping or mlp.n_iter_ != mlp.max_iter:
        return "a stopping rule"
    if mlp.alpha > MLPRegressor().alpha:
        return "scikit-learn's penalty alpha"
    return "" if mlp.shuffle else "unshuffled rows"


def _batch_size(mlp: Any, rows: int) -> int:
    return min(200 if mlp.batch_size == "auto" else mlp.batch_size, rows)


def read_recipe(models: Sequence[Any], rows: int) -> Adam | Momentum | None:
    """The nearest recipe of ours, on a table of this many rows; None if there is none."""
    first, *others = map(_last_step, models)
    settings = first.get_params()
    for other in others:
        for name, value in other.get_params().items():
            if name not in _FREE and not np.array_equal(value, settings[name]):
                raise ValueError(
                    f"The networks differ in {name} ({settings[name]} and {value}); give retrainings of one "
                    "recipe, which differ only in random_state."
                )
    if first.solver == "lbfgs" or (first.solver == "sgd" and first.learning_rate != "constant"):
        return None
    size = _batch_size(first, rows)
    # t_ counts the rows seen, over all calls of partial_fit too.
    epochs = max(round(np.mean([mlp.t_ for mlp in (first, *others)]) / rows), 1)
    if first.solver == "adam":
        return Adam(first.learning_rate_init, epochs, size)
    # Its squared loss is half of PyTorch's, and what counts in the long run is rate/(1 − momentum).
    scale = 0.5 if isinstance(first, MLPRegressor) else 1.0
    rate = first.learning_rate_init * scale * (1 - Momentum.momentum) / max(1 - first.momentum, 1e-3)
    return Momentum(rate, epochs, size, first.alpha / size / scale)


def _last_loss(mlp: Any, rows: int) -> float:
    """That of the last epoch, without the penalty, under which a poor fit could hide."""
    loss, size = mlp.loss_, rows
    if mlp.solver != "lbfgs":
        size = _batch_size(mlp, rows)
        if mlp.early_stopping:  # The weights are an earlier epoch's, at most n_iter_no_change + 1 back.
            loss = max(mlp.loss_curve_[-mlp.n_iter_no_change - 2 :])
    # Each batch adds the whole penalty to the epoch's sum.
    return loss - mlp.alpha / 2 * sum(np.sum(weight**2) for weight in mlp.coefs_) * -(-rows // size) / rows


def recorded_loss(models: Sequence[Any], rows: int) -> float | None:
    """The mean loss that the models reached on a table of this many rows, in PyTorch's units."""
    steps = [_last_step(model) for model in models]
    if not all(hasattr(mlp, "loss_") for mlp in steps):
        return None
    loss = float(np.mean([_last_loss(mlp, rows) for mlp in steps]))
    return loss * (2 if isinstance(steps[0], MLPRegressor) else 1)
