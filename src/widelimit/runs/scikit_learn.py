"""A fitted scikit-learn estimator or pipeline, read through its own methods."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.extmath import safe_sparse_dot

from widelimit.law.predictions import Form, look_like_probabilities
from widelimit.runs.protocol import NEURONS, Reading
from widelimit.runs.rows import count_rows, take_rows
from widelimit.runtime.arrays import Floats, chunks

_BATCH = 2**14
_ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "tanh": np.tanh,
    "logistic": expit,
    "identity": np.asarray,
}


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def transformed(model: Any, rows: Any) -> Any:
    """What the last step of a pipeline sees."""
    if not isinstance(model, Pipeline):
        return rows
    rows = copy.copy(rows)  # A step with copy=False would write into the user's rows.
    for _, step in model.steps[:-1]:
        rows = step.transform(rows) if hasattr(step, "transform") else rows
    return transformed(model[-1], rows)


@dataclass(frozen=True)
class EstimatorRun:
    """A `Run`. `form` asks a classifier for other outputs than its best."""

    model: Any
    form: Form | None = None

    def _method(self) -> tuple[str, Form]:
        if not is_classifier(self.model):
            return "predict", self.form or "values"
        # With a threshold of its own, the label is not the likeliest class.
        if self.form == "labels" or {"threshold", "best_threshold_"} & set(vars(last_step(self.model))):
            return "predict", "labels"
        if hasattr(self.model, "predict_proba"):
            return "predict_proba", "probabilities"
        return ("decision_function", "logits") if self.form == "logits" else ("predict", "labels")

    def _neurons(self, rows: Any) -> Floats:
        mlp, signal = last_step(self.model), transformed(self.model, rows)
        signal = signal if hasattr(signal, "tocsr") else np.asarray(signal, np.float64)
        for depth, (weight, bias) in enumerate(zip(mlp.coefs_[:-1], mlp.intercepts_, strict=False), 2):
            some = slice(NEURONS if depth == len(mlp.coefs_) else None)
            signal = _ACTIVATIONS[mlp.activation](safe_sparse_dot(signal, weight[:, some]) + bias[some])
        return np.asarray(signal, np.float32)

    def read(self, rows: Any, *, most: int | None = None) -> Reading:
        (method, form), outputs, neurons = self._method(), [], []
        for part in chunks(count_rows("The rows", rows), _BATCH):
            batch = take_rows(rows, part)
            outputs.append(np.asarray(getattr(self.model, method)(copy.copy(batch))))
            if len(getattr(last_step(self.model), "coefs_", ())) > 1:
                neurons.append(self._neurons(batch))
        found, classes = np.concatenate(outputs), getattr(self.model, "classes_", None)
        if form == "probabilities" and (isinstance(classes, list) or not look_like_probabilities(found)):
            raise ValueError("it has several targets with classes; give each one's predictions alone")
        if form == "probabilities" and found.shape[1] == 2:
            found = found[:, 1].astype(np.float64)
        return Reading(found, np.vstack(neurons) if neurons else None, form, classes)
