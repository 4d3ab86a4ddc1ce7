"""The two regressors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from widelimit.estimators import arguments
from widelimit.estimators.base import TableEstimator
from widelimit.estimators.model_file.contents import MEMBERS, STEPS
from widelimit.estimators.uncertainty.bars import ErrorBars
from widelimit.estimators.uncertainty.bounds import Stated
from widelimit.runtime.arrays import Floats
from widelimit.runtime.memory import require_memory
from widelimit.tables.frame import Table


@dataclass(kw_only=True, eq=False, repr=False)
class TableRegressor(MultiOutputMixin, RegressorMixin, TableEstimator):
    """The methods of both regressors. With several targets, each gets a model of its own.

    The mean, `std`, intervals, quantiles and density all come from one predictive distribution.
    """

    bounds: Stated = "auto"
    check_codes: bool = True

    def _read_target(self, y: ArrayLike, rows: int) -> Floats:
        return arguments.numeric_targets(y, rows)

    def _truth(self, y: ArrayLike, rows: int) -> Floats:
        truth = arguments.numeric_targets(y, rows).reshape(rows, -1)
        if truth.shape[1] != len(self._model.targets):
            raise ValueError(f"y has {truth.shape[1]} columns, and the model has {len(self._model.targets)}.")
        return truth

    @property
    def bounds_(self) -> Floats:
        """The least and the greatest value that can be predicted, ±∞ for none: (2,) or (2, targets)."""
        bars = [it.bars for it in self._model.targets if isinstance(it.bars, ErrorBars)]
        return self._stacked([np.array([it.bounds.low, it.bounds.high]) for it in bars])

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² of the predictions. `y` is read as in `fit`, so a duration is in seconds."""
        return float(super().score(X, self._truth(y, len(self._queries(X))), sample_weight))

    def predict(self, X: Table, return_std: bool = False, return_cov: bool = False) -> Any:
        """The predictions, of shape (rows,) or (rows, targets).

        Args:
            X: Rows with the columns given to `fit`. A table's columns are matched by name.
            return_std: Also return the standard deviation of a new label round each, noise included.
            return_cov: Also return the covariance of new labels, (rows, rows) or (rows, rows, targets).
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both; std² is the covariance's diagonal.")
        model, rows = self._model, self._queries(X)
        if return_std:
            both = self._stacked(model.from_distribution(rows, lambda it: np.column_stack([it.mean, it.std])))
            return both[:, 0], both[:, 1]
        mean = self._stacked(model.means(rows))
        if not return_cov:
            return mean
        require_memory((48 + 16 * len(model.targets)) * len(rows) ** 2, "The covariance", "use return_std")
        return mean, self._stacked(model.covariances(rows))

    def predict_quantiles(self, X: Table, levels: ArrayLike) -> Floats:
        """The values that a new label stays below with each chance in `levels`, such as [0.1, 0.5, 0.9].

        Returns:
            An array of shape (rows, levels) or (rows, levels, targets).
        """
        shares = [arguments.level(level, "Each of levels") for level in np.ravel(levels)]
        if not shares:
            raise ValueError("levels is empty; give shares between 0 and 1, such as [0.1, 0.5, 0.9].")
        return self._stacked(self._model.from_distribution(self._queries(X), lambda it: it.quantiles(shares)))

    def predict_interval(self, X: Table, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals that hold a share `level` of new labels."""
        level = arguments.level(level)
        ends = self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2])
        return ends[:, 0], ends[:, 1]

    def predict_log_density(self, X: Table, y: ArrayLike) -> Floats:
        """The logarithm of the predictive density at each row's `y`, in the shape of `predict`.

        Minus its mean over test rows is the negative log-likelihood. At a bound that has a mass, such as
        costs of exactly zero, it is the logarithm of that mass.
        """
        rows = self._queries(X)
        results = self._model.explain(rows, 0.9, y=self._truth(y, len(rows)))
        return self._stacked([result["log_density"].to_numpy() for result in results])

    def explain(self, X: Table, level: float = 0.9, y: ArrayLike | None = None) -> pd.DataFrame:
        """A table with a row for each row of `X`; with several targets, `explain(X)[k]` is the kth's.

        Its columns are `prediction`, `std`, `lower` and `upper`; then `noise_variance`, `data_variance`,
        `init_variance`, `sgd_variance`, `distance_variance` and `unknown_input_variance`, which sum to
        `std`²; and `outside`. Given the true `y`, it adds `target`, `log_density`, and `covering_level`, the
        least level whose interval holds the target.
        """
        return self._explain(X, level, None if y is None else self._truth(y, len(self._queries(X))))


@dataclass(kw_only=True, eq=False, repr=False)
class MeanFieldRegressor(TableRegressor):
    """The mean of a few wide two-layer networks, with error bars that say where they come from.

    It needs no tuning: how it reads the columns and how it trains are chosen on held-out rows.

    Args:
        width: The number of neurons in each network.
        members: How many networks are averaged.
        bounds: What the target can take, which no prediction, interval or quantile leaves. `"auto"` finds
            amounts that are never negative, shares and ratings. `(low, high)` states the ends, each a number,
            `None` or `"auto"`; `None` lifts both.
        check_codes: Whether `fit` stops at a target such as -9999, which lies far from all others and looks
            like a code for "no reading", and warns of one in `X`. Turn it off if such values are real.
        detect: Whether `fit` looks for subjects and time that were not stated. What it finds widens the
            error bars of new subjects and later rows, and changes no prediction.
        random_state: Chooses the networks' initial weights and batches.
        progress: Whether `fit` shows a progress bar.
        n_jobs: How many threads `fit` uses; by default, one for each core.
        executor: A `concurrent.futures` executor, such as Dask's, to train folds and members on instead.
            A clone shares it; a pickle or a model file leaves it out.

    Example:
        ```python
        model = wl.MeanFieldRegressor(random_state=0).fit(houses.drop(columns="price"), houses["price"])
        lower, upper = model.predict_interval(new_houses, level=0.9)
        ```
    """

    _kind = "MeanFieldRegressor"
    members: int = MEMBERS


@dataclass(kw_only=True, eq=False, repr=False)
class AdaptiveKernelRegressor(TableRegressor):
    """Kernel ridge regression with the kernel k(x, x') = meanⱼ φ(x, zⱼ) φ(x', zⱼ), whose zⱼ are learnt.

    They descend ½·mean (ŷ − y)² + meanⱼ (λaⱼ² + κ|zⱼ|²)/2, with the amplitudes aⱼ always at their ridge
    solution. λ and κ are chosen on held-out rows.

    Args:
        width: The number of features φ.
        steps: The most L-BFGS steps for the features, which start from a trained network's.

    The other arguments are those of `MeanFieldRegressor`.
    """

    _kind = "AdaptiveKernelRegressor"
    steps: int = STEPS
