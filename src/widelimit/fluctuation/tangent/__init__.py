"""The tangent form: a stable law for long training, from the linearisation round a trained network."""

from widelimit.fluctuation.tangent.form import TangentForm, linearise
from widelimit.fluctuation.tangent.solve import solve_tangent

__all__ = ["TangentForm", "linearise", "solve_tangent"]
