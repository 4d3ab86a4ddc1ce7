from .base import load as load
from .classifier import MeanFieldClassifier as MeanFieldClassifier
from .regressors import AdaptiveKernelRegressor as AdaptiveKernelRegressor
from .regressors import MeanFieldRegressor as MeanFieldRegressor
