"""The tangent form: the law of training, from the linearisation round a few trained networks."""

from widelimit.fluctuation.tangent.solve import solve_tangent

__all__ = ["solve_tangent"]
