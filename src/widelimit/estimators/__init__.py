"""scikit-learn regressors: model selection, the noise model and intervals, on top of the core."""

from widelimit.estimators.base import load
from widelimit.estimators.mean_field import MeanFieldRegressor

__all__ = ["MeanFieldRegressor", "load"]
