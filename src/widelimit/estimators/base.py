"""What both regressors share: scikit-learn's conventions, error bars and the model file."""

import os
from abc import ABCMeta, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from widelimit.estimators.committee import Learnt
from widelimit.estimators.inputs import check_frame, checked_weights
from widelimit.estimators.rows import Indices, Rows, Scaling, TrainingRows, deal_folds, distinct_rows
from widelimit.estimators.storage import flatten, restore
from widelimit.estimators.target import COLUMNS, TargetModel
from widelimit.numerics.threads import single_blas_thread
from widelimit.problem.checks import real_number, whole_number
from widelimit.runtime.archive import read_archive, write_archive
from widelimit.runtime.arrays import Floats, chunks
from widelimit.runtime.memory import require_memory
from widelimit.runtime.progress import progress_bar

FORMAT_VERSION = 1
_ROWS_AT_ONCE = 4096
_ENTRIES_AT_ONCE = 2**21
_BYTES_PER_ENTRY = 160
_PROGRESS_STEPS = 100
Advance = Callable[[float], None]


class TableRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator, metaclass=ABCMeta):
    """The methods of both regressors. With several targets, each gets a model of its own.

    Attributes:
        settings_: What the fit chose, as a dict; with several targets, a list of them.
        metadata_: What `save` was given, on a loaded model.
        n_features_in_: The number of inputs.
        feature_names_in_: Their names, if `X` had any.
    """

    _kinds: ClassVar[dict[str, type["TableRegressor"]]] = {}
    random_state: Any
    progress: bool

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if TableRegressor in cls.__bases__:
            cls._kinds[cls.__name__] = cls

    @abstractmethod
    def _learn(self, rows: Rows, seed: int, advance: Advance) -> Learnt:
        """Fit one standardised target, telling `advance` the share of the work that each stage was."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the settings out of fold, train on all rows, and calibrate the error bars.

        Args:
            X: Numeric inputs, of shape (rows, inputs). Columns of 0s and 1s are taken for categories.
            y: Targets, of shape (rows,) or (rows, targets).
            sample_weight: Only ratios matter: weight 2 is a duplicated row, and weight 0 a dropped one.
        """
        self._models: list[TargetModel] = []  # A failed refit must not leave the old model under new names.
        check_frame(X)
        inputs, y = validate_data(
            self, X, y, dtype=np.float64, multi_output=True, y_numeric=True, ensure_min_samples=2
        )
        require_memory(_BYTES_PER_ENTRY * inputs.size, "Fitting", "use fewer rows or inputs")
        training, weights = distinct_rows(
            inputs, np.asarray(y, np.float64), checked_weights(sample_weight, len(inputs))
        )
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        targets, x = training.y.reshape(len(weights), -1).T, training.x.astype(np.float64)
        models, settings = [], []
        with (
            single_blas_thread(),
            progress_bar("Fitting", _PROGRESS_STEPS * len(targets), show=self.progress) as bar,
        ):
            for target in targets:
                scaling = Scaling.fit(target, weights, inputs=False)
                rows = Rows(x, scaling(target), weights, deal_folds(scaling(target)))
                learnt = self._learn(rows, seed, _in_whole_steps(bar))
                models.append(TargetModel.fit(rows, scaling, learnt))
                settings.append(learnt.settings)
        self._training, self._models = training, models
        self.settings_, self.metadata_ = settings if training.y.ndim == 2 else settings[0], None
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return bool(getattr(self, "_models", None))

    def _checked(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        check_frame(X, getattr(self, "feature_names_in_", None))
        return validate_data(self, X, reset=False, dtype=[np.float64, np.float32])

    def _streamed(self, X: Floats, columns: int, answer: Callable[[int, Floats], Floats]) -> Floats:
        """`answer(target, standardised rows)` for all rows, in flat memory: (columns, rows, targets)."""
        result = np.empty((columns, len(X), len(self._models)))
        with single_blas_thread():
            for part in chunks(len(X), int(np.clip(_ENTRIES_AT_ONCE // X.shape[1], 256, _ROWS_AT_ONCE))):
                x = self._training.scaling(X[part])
                for target in range(len(self._models)):
                    result[:, part, target] = answer(target, x)
        return result

    def _explained(self, X: Floats, level: float, columns: slice) -> Floats:
        if real_number("level", level, positive=True, most=1) == 1:
            raise ValueError("level must be below 1; for a 90% interval it is 0.9.")
        factors = [model.calibration.factors(level) for model in self._models]
        count = len(range(len(COLUMNS) + 1)[columns])
        return self._streamed(
            X, count, lambda target, x: self._models[target].explain(x, factors[target])[columns]
        )

    def _shaped(self, array: Any) -> Any:
        """Drop the last axis, which is the targets', if `y` had none."""
        return array if self._training.y.ndim == 2 else array[..., 0]

    def _framed(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(dict(enumerate(frames)), axis=1) if self._training.y.ndim == 2 else frames[0]

    def predict(self, X: ArrayLike, return_std: bool = False, return_cov: bool = False) -> Any:
        """The predictions, of shape (rows,) or (rows, targets).

        Args:
            X: Inputs, of shape (rows, inputs).
            return_std: Also return the standard deviation of a new label round each, noise included.
            return_cov: Also return the covariance of new labels, (rows, rows) or (rows, rows, targets).
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both; std² is the covariance's diagonal.")
        rows = self._checked(X)
        if return_std:
            return tuple(self._shaped(self._explained(rows, 0.9, slice(0, 2))))
        mean = self._shaped(self._streamed(rows, 1, lambda target, x: self._models[target].predict(x))[0])
        if not return_cov:
            return mean
        require_memory((48 + 16 * len(self._models)) * len(rows) ** 2, "The covariance", "use return_std")
        x = self._training.scaling(rows)
        return mean, self._shaped(np.stack([model.covariance(x) for model in self._models], axis=-1))

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of intervals that hold a share `level` of new labels."""
        lower, upper = self._shaped(self._explained(self._checked(X), level, slice(2, 4)))
        return lower, upper

    def explain(self, X: ArrayLike, level: float = 0.9) -> pd.DataFrame:
        """A table with a row for each row of `X`; with several targets, `explain(X)[k]` is the kth's.

        Its columns are `prediction`, `std`, `lower` and `upper`; then `noise_variance`, `data_variance`,
        `init_variance`, `sgd_variance` and `distance_variance`, which sum to `std`²; and `outside`.
        """
        index = X.index if isinstance(X, pd.DataFrame) else None
        tables = self._explained(self._checked(X), level, slice(None)).T
        return self._framed(
            [pd.DataFrame(table, index, [*COLUMNS, "outside"]).astype({"outside": bool}) for table in tables]
        )

    def influential_rows(self, X: ArrayLike, count: int = 5) -> tuple[Indices, Floats]:
        """The training rows that move each prediction most, strongest first.

        Returns:
            Their numbers in the `X` given to `fit`, and their effects: to first order, the prediction minus
            what it would be without that row and its copies. Each is (rows, count) or (rows, count, targets).
        """
        rows, training = self._checked(X), self._training
        count, x = min(whole_number("count", count), len(training.x)), training.scaling(rows)
        with single_blas_thread():
            found = [
                model.committee.influential(x, training.x.astype(np.float64), count) for model in self._models
            ]
        numbers, effects = (np.stack(part, axis=-1) for part in zip(*found, strict=True))
        scales = [model.scaling.scale for model in self._models]
        return self._shaped(training.first[numbers]), self._shaped(effects * scales)

    @property
    def targets_(self) -> pd.Series | pd.DataFrame:
        """The training targets, indexed by row number; rows of weight 0 are absent."""
        check_is_fitted(self)
        targets = self._training.y[self._training.distinct]
        return (pd.Series if targets.ndim == 1 else pd.DataFrame)(targets, self._training.given)

    @property
    def validation_(self) -> pd.DataFrame:
        """Out-of-fold results, indexed by row number: `target`, then as in `explain` at level 0.9.

        Each comes from one network that never saw the row, so it is a little worse than the final model.
        Past 12,000 distinct rows, only a sample is held out.
        """
        check_is_fitted(self)
        training, frames = self._training, []
        for target, model in zip(training.y.reshape(len(training.y), -1).T, self._models, strict=True):
            table = np.vstack([target[model.held], model.validation]).T
            listed = np.isin(training.distinct, model.held)
            places = np.searchsorted(model.held, training.distinct[listed])
            frames.append(pd.DataFrame(table[places], training.given[listed], ["target", *COLUMNS]))
        return self._framed(frames)

    def save(self, path: str | os.PathLike[str], metadata: Any = None) -> None:
        """Write one file, atomically and with no pickle in it. It holds the training rows.

        Args:
            path: Where to write.
            metadata: Any JSON value, which comes back as `metadata_`; by default the model's own.
        """
        check_is_fitted(self)
        names = getattr(self, "feature_names_in_", None)
        kind = next(name for name, kind in self._kinds.items() if isinstance(self, kind))
        parameters = {name: getattr(self, name) for name in self._kinds[kind]().get_params()}
        header = {
            "estimator": kind,
            "parameters": {name: _plain(value) for name, value in parameters.items()},
            "feature_names": None if names is None else list(names),
            "settings": self.settings_,
            "metadata": self.metadata_ if metadata is None else metadata,
        }
        parts = {"training": self._training, **{f"target{k}": model for k, model in enumerate(self._models)}}
        write_archive(path, "model", FORMAT_VERSION, header, flatten(parts))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote. It runs no code from the file.

        Raises:
            ValueError: The file is damaged, is not a model of this class, or comes from a newer version.
        """
        header, arrays = read_archive(path, "model", FORMAT_VERSION)
        try:
            model = cls._kinds[header["estimator"]](**header["parameters"])
            model._training = training = restore(TrainingRows, arrays, "training")
            targets = training.y.shape[1] if training.y.ndim == 2 else 1
            model._models = [restore(TargetModel, arrays, f"target{k}") for k in range(targets)]
            model.settings_, model.metadata_ = header["settings"], header["metadata"]
            model.n_features_in_ = training.x.shape[1]
            if header["feature_names"] is not None:
                model.feature_names_in_ = np.array(header["feature_names"], dtype=object)
            model._explained(training.scaling.centre[None], 0.9, slice(None))  # Do the arrays fit together?
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged: a part of the model is missing or malformed.") from error
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a model of class {type(model).__name__}; use widelimit.load.")
        return model


def _in_whole_steps(bar: Callable[[int], None]) -> Advance:
    done = 0.0

    def advance(share: float) -> None:
        nonlocal done
        before, done = done, done + share * _PROGRESS_STEPS
        bar(round(done) - round(before))

    return advance


def _plain(value: Any) -> Any:
    """A parameter as JSON; a random generator has no such form, and is not needed to predict."""
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, Integral | float) else None


def load(path: str | os.PathLike[str]) -> TableRegressor:
    """Read a model that either regressor's `save` wrote. It runs no code from the file.

    Raises:
        ValueError: The file is damaged, is not a model, or comes from a newer version.
    """
    return TableRegressor.load(path)
