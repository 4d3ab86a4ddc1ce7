"""Checking what users pass, with errors that name the column."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_array

from widelimit.runtime.arrays import Floats

_SHOWN = 5
_IN_A_PIPELINE = "in a Pipeline before the regressor, or use `widelimit fit`, which does it for you"


def _listed(names: Any) -> str:
    shown = ", ".join(repr(name) for name in names[:_SHOWN])
    return shown + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")


def check_frame(X: Any, fitted_names: Any = None) -> None:
    """Name the columns of a DataFrame that scikit-learn would refuse without saying which."""
    if not isinstance(X, pd.DataFrame):
        return
    names = list(X.columns)
    if fitted_names is not None and len(names) == len(fitted_names) and set(names) == set(fitted_names):
        for place, (name, fitted) in enumerate(zip(names, fitted_names, strict=True)):
            if name != fitted:
                # The first two lines are scikit-learn's own, which its checks look for.
                raise ValueError(
                    "The feature names should match those that were passed during fit.\n"
                    "Feature names must be in the same order as they were in fit.\n"
                    f"Column {place} is {name!r} and was {fitted!r}; pass X[model.feature_names_in_]."
                )
    if other := [name for name, column in X.items() if not _numeric(column)]:
        raise ValueError(
            f"X has text or dates in column {_listed(other)}; turn them into numbers, with OneHotEncoder "
            f"for example, {_IN_A_PIPELINE}."
        )
    if gaps := [name for name, column in X.items() if not np.isfinite(_numbers(column)).all()]:
        raise ValueError(
            f"X has missing (NaN) or infinite values in column {_listed(gaps)}; fill them, with "
            f"SimpleImputer for example, {_IN_A_PIPELINE}."
        )


def _numbers(column: pd.Series) -> Floats:
    return column.to_numpy(np.float64, na_value=np.nan)


def _numeric(column: pd.Series) -> bool:
    if column.dtype.kind in "biufcmM":
        return column.dtype.kind in "biuf"
    try:
        _numbers(column)
    except (TypeError, ValueError):
        return False
    return True


def checked_weights(sample_weight: Any, rows: int) -> Floats:
    """One weight for each row, none negative and not all zero."""
    if sample_weight is None or np.isscalar(sample_weight):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight must have shape ({rows},), one weight per row; got {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight cannot be negative; row {weights.argmin()} has {weights.min()}.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; give at least two rows a non-zero weight.")
    return weights
