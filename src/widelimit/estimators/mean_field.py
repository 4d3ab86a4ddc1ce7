"""The regressor made of wide networks trained by SGD."""

from widelimit.estimators.base import FoldRegressor


class MeanFieldRegressor(FoldRegressor):
    """First version: it fixes the interface, and its variance parts are not yet the tangent form's."""
