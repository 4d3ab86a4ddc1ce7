"""What both regressors share: scikit-learn's conventions, error bars and the model file."""

import os
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.dynamics.network import outputs
from widelimit.dynamics.sgd import train
from widelimit.estimators.rows import Rows, assign_folds
from widelimit.problem.neurons import Dense
from widelimit.problem.spec import SGD, Network, Problem
from widelimit.runtime.archive import read_archive, write_archive
from widelimit.runtime.executors import ordered_map
from widelimit.runtime.progress import progress_bar

PARTS = ["noise_variance", "data_variance", "init_variance", "sgd_variance", "distance_variance"]


class FoldRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    def __init__(self, *, random_state: Any = None, progress: bool = False) -> None:
        self.random_state, self.progress = random_state, progress

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, dtype=np.float64, ensure_min_samples=2)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        binary = ((X == 0) | (X == 1)).all(axis=0)
        s = {"centre": X.mean(0), "scale": np.where(binary | (X.std(0) == 0), 1, X.std(0))}
        s["y"] = np.array([y.mean(), y.std() or 1])
        s["x"] = x = (X - s["centre"]) / s["scale"]
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight)
        rows = Rows(x, (y - y.mean()) / s["y"][1], weights, assign_folds(x, y, np.random.default_rng(seed)))
        training = SGD(min(0.15, 1 / X.shape[1]), 5000, 32, 1e-4, average=0.2)

        def member(fold: int) -> Any:
            return train(
                Problem(Network(128), rows[rows.fold != fold].table(), training), seed=seed, member=fold
            )

        networks, held = [], np.empty(len(y))
        with progress_bar("Fitting", rows.folds, show=self.progress) as advance:
            for fold, network in enumerate(ordered_map(member, range(rows.folds))):
                networks.append(network.weights.T)
                held[rows.fold == fold] = network.predict(x[rows.fold == fold])
                advance(1)
        s["theta"], s["residuals"] = np.stack(networks), rows.y - held
        self._state = s
        self.validation_ = self.explain(X).drop(columns="outside")
        shift = held * s["y"][1] + s["y"][0] - self.validation_["prediction"]
        for name in ("prediction", "lower", "upper"):
            self.validation_[name] += shift
        self.validation_.insert(0, "target", y)
        return self

    def _scaled(self, X: Any) -> Any:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=np.float64)
        return (X - self._state["centre"]) / self._state["scale"]

    def explain(self, X: Any, level: float = 0.9) -> pd.DataFrame:
        x, s = self._scaled(X), self._state
        members = np.stack([outputs(Dense(), theta, x) for theta in s["theta"]])
        distance = np.maximum(KDTree(s["x"]).query(x)[0] / np.sqrt(x.shape[1]) - 0.5, 0)
        spread, noise = members.var(axis=0), np.mean(s["residuals"] ** 2)
        parts = np.stack([np.full(len(x), noise), spread, spread / 10, spread / 10, distance**2])
        parts *= s["y"][1] ** 2
        mean, std = members.mean(axis=0) * s["y"][1] + s["y"][0], np.sqrt(parts.sum(axis=0))
        half = std * np.quantile(np.abs(s["residuals"]), level) / np.sqrt(noise)
        columns = {"prediction": mean, "std": std, "lower": mean - half, "upper": mean + half}
        return pd.DataFrame({**columns, **dict(zip(PARTS, parts, strict=True)), "outside": distance > 0})

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        mean, std = self.explain(X)[["prediction", "std"]].to_numpy().T
        return (mean, std) if return_std else (mean, np.diag(std**2)) if return_cov else mean

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        return tuple(self.explain(X, level)[["lower", "upper"]].to_numpy().T)

    def influential_rows(self, X: Any, count: int = 5) -> Any:
        count = min(count, len(self._state["x"]))
        rows = KDTree(self._state["x"]).query(self._scaled(X), range(1, count + 1))[1]
        return rows, self._state["residuals"][rows] * self._state["y"][1] / count

    def save(self, path: str | os.PathLike[str], metadata: Any = None) -> None:
        names = list(getattr(self, "feature_names_in_", []))
        header = {"metadata": metadata, "names": names, "columns": list(self.validation_)}
        write_archive(path, "model", 1, header, {**self._state, "validation": self.validation_.to_numpy()})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        header, arrays = read_archive(path, "model", 1)
        model = cls()
        model.validation_ = pd.DataFrame(arrays.pop("validation"), columns=header["columns"])
        model._state, model.metadata_, model.n_features_in_ = arrays, header["metadata"], len(arrays["scale"])
        if header["names"]:
            model.feature_names_in_ = np.array(header["names"], dtype=object)
        return model


def load(path: str | os.PathLike[str]) -> FoldRegressor:
    from widelimit.estimators.mean_field import MeanFieldRegressor

    return MeanFieldRegressor.load(path)
