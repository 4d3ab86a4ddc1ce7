"""Any of a user's models as a `Run`."""

from dataclasses import dataclass
from typing import Any

from widelimit.law.predictions import Form
from widelimit.runs.protocol import Reading, Run, is_estimator, is_module


@dataclass(frozen=True)
class PredictorRun:
    """Our own trained networks, and anything else with a `predict` method."""

    model: Any

    def read(self, rows: Any, *, most: int | None = None) -> Reading:
        neurons = self.model.neurons(rows) if callable(getattr(self.model, "neurons", None)) else None
        return Reading(self.model.predict(rows), neurons)


def as_run(model: object, form: Form | None = None) -> Run | None:
    """None if it is no model, and so should be an array of predictions."""
    if is_module(model):
        from widelimit.runs.pytorch import ModuleRun

        return ModuleRun(model)
    if is_estimator(model):
        from widelimit.runs.scikit_learn import EstimatorRun

        return EstimatorRun(model, form)
    return PredictorRun(model) if hasattr(model, "predict") else None
