"""One member of a `Network`, read as (parameters, neurons)."""

import numpy as np

from widelimit.dynamics.members import Members
from widelimit.dynamics.network import TrainedNetwork
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats


class Run:
    """One training run that can be paused and read at any step."""

    def __init__(self, problem: Problem, seed: int = 0, member: int = 0, *, bootstrap: bool = False) -> None:
        self.problem = problem
        self._members = Members(problem.pinned(), seed, [member], bootstrap=bootstrap, lanes=1)
        self.check = self._members.check

    @property
    def step(self) -> int:
        return self._members.step

    @property
    def theta(self) -> Floats:
        return self._members.weights[0]

    @theta.setter
    def theta(self, theta: Floats) -> None:
        self._members.restart(theta[None])

    def advance(self, until: int, *, average: bool = True) -> Floats:
        return self._members.advance(until, average=average)[0].astype(np.float64)

    def finish(self) -> TrainedNetwork:
        members = self._members
        return TrainedNetwork(members.finish()[0].T, members.problem.network.neuron, self.problem.data.dim)
