"""The classifier."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from widelimit.estimators import arguments
from widelimit.estimators.base import TableEstimator
from widelimit.estimators.model_file.contents import MEMBERS
from widelimit.runtime.arrays import Floats
from widelimit.tables.frame import Table


@dataclass(kw_only=True, eq=False, repr=False)
class MeanFieldClassifier(ClassifierMixin, TableEstimator):
    """The mean of a few wide two-layer networks, with calibrated probabilities and conformal sets.

    It reads tables, chooses its settings and follows the rows' dependence as `MeanFieldRegressor` does.
    Its arguments are the regressor's too.

    Example:
        ```python
        model = wl.MeanFieldClassifier(random_state=0).fit(loans.drop(columns="status"), loans["status"])
        chances = model.predict_proba(new_loans)
        ```
    """

    _kind = "MeanFieldClassifier"
    members: int = MEMBERS

    def _read_target(self, y: ArrayLike, rows: int) -> NDArray[Any]:
        labels = _labels(y, rows)
        check_classification_targets(labels)
        return labels

    @property
    def classes_(self) -> Any:
        """The labels in rising order, which is that of the columns of `predict_proba` and `predict_set`."""
        return self._model.classes

    def predict(self, X: Table) -> NDArray[Any]:
        """The likeliest label for each row."""
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def predict_proba(self, X: Table) -> Floats:
        """Calibrated probabilities, of shape (rows, classes)."""
        return self._model.means(self._queries(X))[0]

    def predict_set(self, X: Table, level: float = 0.9) -> NDArray[np.bool_]:
        """Sets of labels that hold the true one for a share `level` of the new rows of each class.

        Returns:
            Booleans of shape (rows, classes); a row's labels are `classes_[sets[row]]`.
        """
        level = arguments.level(level)
        return self._model.from_distribution(self._queries(X), lambda it: it.sets(level))[0]

    def explain(self, X: Table, level: float = 0.9, y: ArrayLike | None = None) -> pd.DataFrame:
        """A table with a row for each row of `X`.

        Its columns are `prediction` and its `probability`; `set`, a tuple of labels; `probability_<label>`
        for each class; `flip_probability`, the chance that fitting again would give another label; the parts
        of a regressor's `explain`, which here sum to 1 − Σp²; and `outside`. Given the true `y`, it adds
        `target`, `log_density`, and `covering_level`, the least level whose set holds the target.
        """
        return self._explain(X, level, None if y is None else _labels(y, len(self._queries(X)))[:, None])


def _labels(y: ArrayLike, rows: int) -> NDArray[Any]:
    labels = arguments.one_for_each_row("y", column_or_1d(np.asarray(y), warn=True), rows)
    if (gaps := pd.isna(np.asarray(y, dtype=object))).any():  # Among words, NumPy would make NaN a word.
        raise ValueError(f"y has no label (NaN) in row {gaps.argmax()}; leave such rows out.")
    if labels.dtype.kind == "f":
        assert_all_finite(labels, input_name="y")
    return labels
