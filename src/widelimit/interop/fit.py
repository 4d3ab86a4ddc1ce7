"""Whether networks were trained on the table that came with them, and if not, what seems to differ."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from widelimit.dynamics.network import Trained, TrainedMLP, TrainedNetwork
from widelimit.problem.activations import ACTIVATIONS
from widelimit.problem.losses import CrossEntropy
from widelimit.problem.neurons import Dense
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

ROWS = 512
_SWAPPED_COLUMNS = 8  # All pairs of the columns that the residuals point to are tried.
# A change is the cause if it removes this share of the loss, by this many standard errors, and if that is
# this share of a constant's loss: jitter and weight decay leave small gains on any table.
_SWAP_GAIN, _ACTIVATION_GAIN, _SCALE_GAIN = 0.2, 0.5, 0.75
_STANDARD_ERRORS, _LEAST_GAIN, _LEAST_SCALE_GAIN = 3.0, 0.002, 0.03
# Training is slow to learn from a column that is far smaller than others, so enlarging it by a swap can help.
_ALIKE, _UNLIKE_SWAP_GAIN = 3.0, 0.5
_SWEEPS, _FLOOR = 20, 1e-3


def fits_as_numbers(outputs: Floats, classes: Floats) -> bool:
    """Whether outputs lie near 0/1 codes of these class numbers, as a squared loss leaves them."""
    codes = classes if outputs.ndim == 1 else (classes[:, None] == np.arange(outputs.shape[1])) * 1.0
    return bool(np.mean((outputs - codes) ** 2) < 0.9 * codes.var(axis=0).mean())


def _rebalanced(logits: Floats, classes: Floats) -> Floats:
    """The logits, shifted towards each class's true share. Class weights or resampling shift them away."""
    chances = np.exp(CrossEntropy().log_probabilities(logits))
    counts = np.bincount(classes.astype(np.intp), minlength=chances.shape[1]) + _FLOOR
    factors = np.ones(len(counts))
    for _ in range(_SWEEPS):  # Iterative scaling, which never raises the loss.
        factors = counts / (chances.T @ (1 / (chances @ factors)) + _FLOOR)
    shifts = np.log(factors)
    return logits + (shifts if logits.ndim > 1 else shifts[1] - shifts[0])


class Fit:
    """The networks' losses on a sample of the rows."""

    def __init__(self, problem: Problem, networks: Sequence[Trained]) -> None:
        self._problem, self._networks = problem, networks
        self._x, self._y = (a.astype(np.float64) for a in problem.data.draw(np.random.default_rng(0), ROWS))
        self._each = [network.predict(self._x) for network in networks]
        self._outputs = np.mean(self._each, axis=0)
        if problem.classifies:
            shares = np.bincount(self._y.astype(np.intp)) / ROWS
            self._constant = float(-np.log(shares[self._y.astype(np.intp)]).mean())
        else:
            self._constant = float(self._losses(0 * self._y + self._y.mean(axis=0)).mean())

    def _losses(self, outputs: Floats) -> Floats:
        if self._problem.classifies:
            outputs = _rebalanced(outputs, self._y)
        return self._problem.criterion.value(outputs, self._y)

    def resembles(self, loss: float) -> bool:
        """Whether these networks fit no worse than ones that are known to have reached `loss`."""
        ours = np.mean([self._losses(outputs) for outputs in self._each], axis=0)
        least = ours.mean() - _STANDARD_ERRORS * ours.std() / ROWS**0.5
        return bool(least <= 1.2 * loss + _LEAST_GAIN * self._constant)

    def loss_of(self, network: Trained) -> float:
        """The mean loss of another network."""
        return float(self._losses(network.predict(self._x)).mean())

    def _improves(self, before: Floats, after: Floats, share: float, least: float = _LEAST_GAIN) -> bool:
        gains = self._losses(before) - self._losses(after)
        wanted = max(share * self._losses(before).mean(), least * self._constant)
        return bool(gains.mean() > max(wanted, _STANDARD_ERRORS * gains.std() / ROWS**0.5))

    def fault(self, *, by_hand: bool) -> str:
        """What does not fit, in words, if anything. Weights copied `by_hand` can have a wrong activation."""
        # A swap of two columns can mimic part of a shift or a scale, so the scale is tried first.
        found = self._wrong_loss() or (by_hand and self._wrong_activation()) or self._rescaled_target()
        if found := found or self._swapped_columns():
            return found
        ours = self._losses(self._outputs).mean()
        if ours > 1.1 * self._constant > 0:
            return (
                f"their loss on it is {ours:.3g}, and a constant's is {self._constant:.3g}. Give the rows as "
                "training saw them: the same columns in the same order, with inputs and targets scaled alike"
            )
        return ""

    def _wrong_loss(self) -> str:
        outputs, y = self._outputs, self._y
        if self._problem.classifies:
            wrong = fits_as_numbers(outputs, y)
            return "their outputs lie near 0 and 1, as loss='squared' leaves them, and are no logits" * wrong
        if not np.isin(y, (0, 1)).all() or np.mean((outputs - y) ** 2) <= y.var(axis=0).mean():
            return ""
        agree = (outputs > 0) == y if y.ndim == 1 else outputs.argmax(axis=1) == y.argmax(axis=1)
        return "their outputs look like logits; pass loss='cross_entropy'" * bool(agree.mean() > 0.6)

    def _rescaled_target(self) -> str:
        if self._problem.classifies:  # Larger logits always fit separable classes better.
            return ""
        outputs, y = self._outputs - self._outputs.mean(axis=0), self._y
        slope = np.mean(outputs * y, axis=0) / np.maximum(outputs.var(axis=0), np.finfo(float).tiny)
        if not self._improves(
            self._outputs, y.mean(axis=0) + slope * outputs, _SCALE_GAIN, _LEAST_SCALE_GAIN
        ):
            return ""
        rescaled = self._losses(y.mean(axis=0) + slope * outputs).mean()
        if rescaled > 0.5 * self._constant:  # Any outputs can be scaled down to a constant.
            return ""
        return (
            f"the target y has mean {y.mean():.3g} and standard deviation {y.std():.3g}, and their outputs "
            f"have {self._outputs.mean():.3g} and {self._outputs.std():.3g}. Scale y as it was in training"
        )

    def _swapped_columns(self) -> str:
        x, network, outputs = self._x, self._networks[0], self._each[0]
        suspects = np.arange(x.shape[1])
        if len(suspects) > _SWAPPED_COLUMNS:
            standard = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), np.finfo(float).tiny)
            residuals = self._problem.criterion.residual(outputs, self._y).reshape(ROWS, -1)
            suspects = np.argsort(-np.abs(standard.T @ residuals).max(axis=1))[:_SWAPPED_COLUMNS]

        def swapped(pair: tuple[int, int]) -> Floats:
            rows = x.copy()
            rows[:, pair] = rows[:, pair[::-1]]
            return rows

        pairs = list(combinations(sorted(suspects.tolist()), 2))
        if not pairs:
            return ""
        best = min(pairs, key=lambda pair: self._losses(network.predict(swapped(pair))).mean())
        after = np.mean([each.predict(swapped(best)) for each in self._networks], axis=0)
        # Where much is wrong, some swap helps by chance, and still leaves a poor fit.
        sizes = np.sort(np.linalg.norm(x[:, best], axis=0))
        gain = _SWAP_GAIN if sizes[1] <= _ALIKE * sizes[0] else _UNLIKE_SWAP_GAIN
        if self._losses(after).mean() > self._constant or not self._improves(self._outputs, after, gain):
            return ""
        return f"they fit it far better with columns {best[0]} and {best[1]} of X swapped (counted from 0)"

    def _wrong_activation(self) -> str:
        network, outputs = self._networks[0], self._each[0]
        if self._losses(outputs).mean() < 0.1 * self._constant:
            return ""  # Each activation costs a compilation.
        others: dict[str, Trained] = {}
        if isinstance(network, TrainedMLP):
            others = {name: TrainedMLP(network.layers, name) for name in ACTIVATIONS}
        elif isinstance(neuron := network.neuron, Dense):
            others = {n: TrainedNetwork(network.weights, replace(neuron, activation=n)) for n in ACTIVATIONS}
        best = min(others, key=lambda name: self.loss_of(others[name]), default=None)
        if best is None or self.loss_of(others[best]) > self._constant:
            return ""
        found = self._improves(outputs, others[best].predict(self._x), _ACTIVATION_GAIN)
        return f"their weights fit it far better with the activation {best!r}" * found
