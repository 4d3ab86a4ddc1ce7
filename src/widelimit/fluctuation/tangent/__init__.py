"""The tangent form: the law of training, from the linearisation round a few trained networks."""

from widelimit.fluctuation.tangent.cloud import Dynamics
from widelimit.fluctuation.tangent.effort import forecast
from widelimit.fluctuation.tangent.form import TangentForm
from widelimit.fluctuation.tangent.given import linearise, linearise_own
from widelimit.fluctuation.tangent.solve import solve_tangent

__all__ = ["Dynamics", "TangentForm", "forecast", "linearise", "linearise_own", "solve_tangent"]
