"""What the regressors and the classifier share: scikit-learn's conventions round one fitted model."""

import copy
import os
from abc import ABCMeta, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from widelimit import estimators
from widelimit.estimators import arguments
from widelimit.estimators.model import TableModel
from widelimit.estimators.model_file.contents import WIDTH, ModelFile
from widelimit.estimators.model_file.layout import read_model, write_model
from widelimit.estimators.training_rows import GivenRows, TrainingRows
from widelimit.runtime.arrays import Floats, Indices
from widelimit.runtime.checks import whole_number
from widelimit.tables.frame import Frame, Table
from widelimit.tables.schema import Schema

PerRow = ArrayLike | None


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(BaseEstimator, metaclass=ABCMeta):
    """The methods of every estimator.

    Attributes:
        settings_: What the fit chose, as a dict; with several targets, a list of them.
        metadata_: What `save` was given, on a loaded model.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: Their names, if `X` had any.
    """

    _kind: ClassVar[str]  # Its name in a model file, which users' subclasses inherit.
    _file: ModelFile = field(init=False)
    width: int = WIDTH
    detect: bool = True
    random_state: arguments.Seed = None
    progress: bool = False
    n_jobs: int | None = None
    executor: Executor | None = None

    @abstractmethod
    def _read_target(self, y: ArrayLike, rows: int) -> NDArray[Any]:
        """`y` checked: labels, or numbers of shape (rows,) or (rows, targets)."""

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: PerRow = None,
        groups: PerRow = None,
        times: PerRow = None,
    ) -> Self:
        """Choose the settings on held-out rows, train on all rows, and calibrate the error bars.

        Args:
            X: A pandas, Polars or Arrow table, with numbers, text, categories, dates, durations, booleans and
                gaps; or an array or a sparse matrix of shape (rows, columns).
            y: The targets, of shape (rows,). A regressor also takes (rows, targets).
            sample_weight: Only ratios matter: weight 2 is a duplicated row, and weight 0 a dropped one.
            groups: A label for each row, shared by rows of one subject, site or sample. The settings and
                the first score are then those for new subjects.
            times: A number or date for each row, if later rows are to be predicted. The settings and the
                first score are then those for later rows too.
        """
        from widelimit.estimators.fitting import fit_model  # Slow to import; a loaded model does without.

        self.__dict__.pop("_file", None)  # A failed refit must not leave the old model in place.
        given, rng = self._given(X, y, sample_weight, groups, times), check_random_state(self.random_state)
        if getattr(self, "check_codes", True):
            arguments.check_codes(given)
        return self._holding(fit_model(given, self._kind, self._parameters(), rng, self.executor))

    def _parameters(self) -> dict[str, Any]:
        """Those that a file stores, and none that a user's subclass adds."""
        names = getattr(estimators, self._kind)().get_params()
        return {name: getattr(self, name) for name in names if name != "executor"}

    def _given(
        self,
        X: Table,
        y: PerRow,
        weights: PerRow,
        groups: PerRow,
        times: PerRow,
        schema: Schema | None = None,
    ) -> GivenRows:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        frame = arguments.table(X, least_rows=2)
        weights, y = arguments.weights(weights, len(frame)), self._read_target(y, len(frame))
        groups, times = arguments.groups(groups, len(frame)), arguments.times(times, len(frame))
        return GivenRows.read(frame, y, weights, groups, times, labels=is_classifier(self), schema=schema)

    def _holding(self, file: ModelFile) -> Self:
        schema, settings = file.model.schema, [target.settings for target in file.model.targets]
        self._file, self.metadata_, self.n_features_in_ = file, file.metadata, len(schema.names)
        self.settings_ = settings if file.model.target_axis else settings[0]
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(schema.names, dtype=object)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_file")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """An executor belongs to its process: a pickle leaves it out, and a clone shares it."""
        return {**super().__getstate__(), "executor": None}

    def __sklearn_clone__(self) -> Self:
        return BaseEstimator.__sklearn_clone__(copy.copy(self)).set_params(executor=self.executor)

    @property
    def _model(self) -> TableModel:
        check_is_fitted(self)
        return self._file.model

    def _queries(self, X: Table) -> Frame | Floats:
        frame, schema = arguments.table(X), self._model.schema
        from_an_old_command = self._file.source and not self._model.digest
        if from_an_old_command and not frame.origin.named and frame.shape[1] == schema.width:
            from widelimit.estimators.model_file.migrations import values_of_inputs

            return values_of_inputs(schema, np.asarray(X, np.float64))
        if not (frame.origin.named and schema.named) and frame.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return frame

    def _stacked(self, answers: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """One array for each target as one array, whose last axis is the targets' if `y` had such an axis."""
        return np.stack(answers, axis=-1) if self._model.target_axis else answers[0]

    def _framed(self, frames: list[pd.DataFrame], X: Table | None = None) -> pd.DataFrame:
        frame = pd.concat(dict(enumerate(frames)), axis=1) if self._model.target_axis else frames[0]
        return frame.set_axis(X.index) if isinstance(X, pd.DataFrame) else frame

    def _explain(self, X: Table, level: float, y: NDArray[Any] | None) -> pd.DataFrame:
        return self._framed(self._model.explain(self._queries(X), arguments.level(level), y=y), X)

    def attributions(self, X: Table) -> pd.DataFrame:
        """How far each column moves each row's prediction from `baseline_`; a row's entries sum to that.

        They are integrated gradients, averaged over made-up rows that are spread as the training rows are.
        They say what the model uses, which need not be what causes the target.

        Returns:
            A table with the columns given to `fit`. With several targets, `attributions(X)[k]` is the kth's.
            For classes, `attributions(X)[label]` is that of the label's probability.
        """
        model, shares = self._model, self._model.attributions(self._queries(X))
        names = model.schema.names if model.schema.named else None
        frames = [pd.DataFrame(output.T, columns=names) for target in shares for output in target.T]
        if model.classes is not None:
            frames = [pd.concat(frames, axis=1, keys=model.classes)]
        return self._framed(frames, X)

    @property
    def columns_(self) -> dict[str, str]:
        """How each column of `X` was read, or why it was left out."""
        schema = self._model.schema
        found = {column.name: f"left out, as {column.reason}" for column in schema.left_out}
        return {column.name: column.describe() for column in schema.inputs} | found

    @property
    def baseline_(self) -> Any:
        """What `attributions` start from: the mean prediction, or probabilities, over typical rows."""
        return self._stacked([target.baseline for target in self._model.targets])[()]

    @property
    def feature_importances_(self) -> Floats:
        """For each column of `X`, its share of the mean absolute attribution; they sum to 1."""
        return self._model.importances()

    def _rows(self, wanted: str) -> TrainingRows:
        check_is_fitted(self)
        if self._file.rows is None:
            raise arguments.RowsNotStoredError(
                f"{wanted} needs the training rows, which this model's file left out. Give them again with "
                "restore_rows(X, y), or save the model with store_rows=True."
            )
        return self._file.rows

    def restore_rows(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: PerRow = None,
        groups: PerRow = None,
        times: PerRow = None,
    ) -> Self:
        """Give a loaded model what `fit` was given, so that `influential_rows` and `targets_` work again.

        Raises:
            ValueError: These rows do not have the digest that the model holds.
        """
        given = self._given(X, y, sample_weight, groups, times, self._model.schema)
        rows = TrainingRows.again(self._model, given)
        self._file = replace(self._file, rows=self._file.rows or rows)
        return self

    def influential_rows(self, X: Table, count: int = 5) -> tuple[Indices, Floats]:
        """The training rows that move each prediction most, strongest first.

        Returns:
            Their numbers in the `X` given to `fit`, and their effects: to first order, the prediction minus
            what it would be without that row and its copies. For classes, the effect is on the probability of
            the likeliest one. Each is (rows, count) or (rows, count, targets).
        """
        rows = self._rows("influential_rows")
        found = rows.influential(self._model, self._queries(X), whole_number("count", count))
        numbers, effects = map(self._stacked, zip(*found, strict=True))
        return numbers, effects

    @property
    def targets_(self) -> pd.Series | pd.DataFrame:
        """The training targets, indexed by row number; rows of weight 0 are absent."""
        targets = self._rows("targets_").targets(self._model.classes)
        return targets if self._model.target_axis else targets[0].rename(None)

    @property
    def validation_(self) -> pd.DataFrame:
        """Results on held-out rows, indexed by row number, as `explain` gives them at level 0.9 with `y`.

        Each comes from one network that never saw the row, so it is a little worse than the final model.
        On a large table, only a sample is held out. `dependence_` says how they were chosen.
        """
        check_is_fitted(self)
        if (rows := self._file.rows) is None or not rows.held_out:
            raise arguments.RowsNotStoredError(
                "validation_ has a result for each training row, so only a file saved with store_rows=True "
                "holds it. The overall errors are in dependence_."
            )
        return self._framed([rows.validation(target) for target in range(len(rows.held_out))])

    @property
    def dependence_(self) -> dict[str, Any] | list[dict[str, Any]]:
        """How the rows depend on each other, as a dict; with several targets, a list of them.

        `findings` says in words what was stated or found. `scores` has the error and the coverage for each
        way of holding rows out: "random", "new subject" or "later". The first is that of `validation_`;
        it is "random" unless `fit` was given `groups` or `times`.
        """
        found = [{"findings": it.findings, "scores": it.scores} for it in self._model.targets]
        return found if self._model.target_axis else found[0]

    def save(self, path: str | os.PathLike[str], metadata: Any = None, *, store_rows: bool = False) -> None:
        """Write one file, atomically and with no pickle in it. Only its owner can read it.

        Args:
            path: Where to write.
            metadata: Any JSON value, which comes back as `metadata_`; by default the model's own.
            store_rows: Also store the training rows and their held-out results, for `influential_rows`,
                `targets_` and `validation_`. Share such a file only with those who may see the table.
        """
        check_is_fitted(self)
        rows = self._rows("store_rows=True") if store_rows else None
        metadata = self.metadata_ if metadata is None else metadata
        write_model(path, replace(self._file, parameters=self._parameters(), rows=rows, metadata=metadata))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` or `widelimit fit` wrote. It runs no code from the file.

        Raises:
            ValueError: The file is damaged, is not a model of this class, or comes from a newer version.
        """
        estimator = load(path)
        if not isinstance(estimator, cls):
            raise ValueError(f"{path} holds a model of class {type(estimator).__name__}; use widelimit.load.")
        return estimator


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that any estimator's `save`, or `widelimit fit`, wrote. It runs no code from the file.

    Returns:
        A fitted `MeanFieldRegressor`, `AdaptiveKernelRegressor` or `MeanFieldClassifier`.

    Raises:
        ValueError: The file is damaged, is not a model, or comes from a newer version.
    """
    file = read_model(path)
    estimator = getattr(estimators, file.estimator)()
    known = {name: value for name, value in file.parameters.items() if name in estimator.get_params()}
    return estimator.set_params(**known)._holding(file)
