"""The weights and the recipe of scikit-learn's `MLPRegressor` and `MLPClassifier`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.neural_network import MLPClassifier, MLPRegressor

from widelimit.dynamics.network import TrainedMLP
from widelimit.problem.networks import MLP, Layer
from widelimit.problem.recipes import Adam, Momentum, Schedule
from widelimit.runs.scikit_learn import last_step, transformed
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import column_names

if TYPE_CHECKING:
    import optax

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


@dataclass(frozen=True)
class PenalisedAdam(Adam):
    """Its `weight_decay` is added to the weights' gradient, so it erases those that no row pulls on."""

    @staticmethod
    def optimiser(schedule: Schedule) -> "optax.GradientTransformation":
        import optax

        decay = optax.add_decayed_weights(
            schedule.decay, lambda layers: type(layers)(Layer(True, False) for _ in layers)
        )
        return optax.chain(decay, optax.adam(schedule))


class Preprocessing:
    """The steps of a pipeline before its network, as they are now: the user may fit the pipeline again."""

    def __init__(self, model: Any) -> None:
        self.has_steps = model is not last_step(model)
        self._model, self._columns = copy.deepcopy(model), list(getattr(model, "feature_names_in_", ()))

    def __call__(self, name: str, rows: Any) -> Floats:
        if given := column_names(rows) if self._columns else ():
            if missing := [column for column in self._columns if column not in given]:
                raise ValueError(f"{name} lacks the column {missing[0]!r}, which the training rows have.")
            rows = pd.DataFrame({column: np.asarray(rows[column]) for column in self._columns})
        else:
            rows = pd.DataFrame(np.array(rows), columns=self._columns) if self._columns else np.array(rows)
        found = transformed(self._model, rows)
        return np.asarray(found.toarray() if issparse(found) else found, np.float64)


def read_weights(model: Any) -> TrainedMLP:
    """Of a fitted MLP, alone or at the end of a pipeline."""
    mlp = last_step(model)
    if not isinstance(mlp, MLPRegressor | MLPClassifier):
        raise ValueError(f"it is a {type(mlp).__name__}, which has no layers; stability takes any estimator")
    if len(getattr(mlp, "coefs_", ())) < 2:
        raise ValueError("it has not been fitted, or has no hidden layer")
    if mlp.out_activation_ == "exp" or (mlp.out_activation_ == "logistic" and mlp.n_outputs_ > 1):
        raise ValueError("its loss is multi-label or Poisson; give its predictions to stability")
    layers = list(zip(mlp.coefs_, mlp.intercepts_, strict=True))
    return TrainedMLP(layers, "sigmoid" if mlp.activation == "logistic" else mlp.activation)


def departure(model: Any) -> str:
    """What makes its training differ from the recipe that `read_recipe` gives, if anything."""
    mlp = last_step(model)
    if mlp.solver != "adam" or (mlp.beta_1, mlp.beta_2, mlp.epsilon) != (0.9, 0.999, 1e-8):
        return f"scikit-learn's {mlp.solver} settings"
    if mlp.early_stopping or mlp.n_iter_ != mlp.max_iter:
        return "a stopping rule"
    return "" if mlp.shuffle else "unshuffled rows"


def read_recipe(models: Sequence[Any], rows: int) -> Adam | Momentum | None:
    """The nearest recipe of ours, on a table of this many rows; None if there is none."""
    first, *others = map(last_step, models)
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
    size = min(200 if first.batch_size == "auto" else first.batch_size, rows)
    # t_ counts the rows seen, over all calls of partial_fit too.
    epochs = max(round(np.mean([mlp.t_ for mlp in (first, *others)]) / rows), 1)
    # Its squared loss is half of PyTorch's, and is summed over the outputs.
    scale = first.n_outputs_ / 2 if isinstance(first, MLPRegressor) else 1.0
    decay = first.alpha / size / scale
    if first.solver == "adam":
        return PenalisedAdam(first.learning_rate_init, epochs, size, decay)
    # What counts in the long run is rate/(1 − momentum).
    rate = first.learning_rate_init * scale * (1 - Momentum.momentum) / max(1 - first.momentum, 1e-3)
    return Momentum(rate, epochs, size, decay)
