"""scikit-learn regressors: model selection, the noise model and intervals, on top of the core."""

from widelimit.estimators.adaptive_kernel import AdaptiveKernelRegressor
from widelimit.estimators.base import TableRegressor, load
from widelimit.estimators.mean_field import MeanFieldRegressor

__all__ = ["AdaptiveKernelRegressor", "MeanFieldRegressor", "TableRegressor", "load"]
