"""What a model file holds, as objects."""

from dataclasses import dataclass
from typing import Any

from widelimit.estimators.model import TableModel
from widelimit.estimators.training_rows import TrainingRows
from widelimit.tables.training import TrainingFile

ESTIMATORS = ("MeanFieldRegressor", "AdaptiveKernelRegressor", "MeanFieldClassifier")
WIDTH, MEMBERS, STEPS = 128, 4, 30  # The defaults of the parameters, for Python and the command line alike.


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A fitted model, and all that is kept beside it.

    Attributes:
        estimator: One of `ESTIMATORS`.
        parameters: Its constructor's arguments.
        rows: The training rows, if they are at hand.
        source: How `widelimit fit` read the training file.
        metadata: The user's own JSON value.
    """

    estimator: str
    parameters: dict[str, Any]
    model: TableModel
    rows: TrainingRows | None = None
    source: TrainingFile | None = None
    metadata: Any = None
