"""Laws of initial weights and of a population's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, roots_legendre

from widelimit.problem.functions import Watched
from widelimit.runtime.arrays import Floats
from widelimit.runtime.checks import finite_array, settle, whole_number

_PROBES = 16
_legendre_rule = lru_cache(maxsize=32)(roots_legendre)


class VectorDistribution(ABC):
    """A law of vectors, given as a map from the unit cube so that Sobol points can stand in for draws."""

    @abstractmethod
    def from_uniform(self, uniform: Floats) -> Floats:
        """Map (count, size) points of the open unit cube to (count, size) points of this law."""

    def sample(self, rng: np.random.Generator, count: int, size: int) -> Floats:
        """Independent draws, of shape (count, size)."""
        return self.sample_each([rng], count, size)[0]

    def sample_each(self, rngs: Sequence[np.random.Generator], count: int, size: int) -> Floats:
        """`sample` from each generator, stacked. Few large calls spare threads turns at Python's lock."""
        uniform = np.empty((len(rngs), count, size))
        for rng, part in zip(rngs, uniform, strict=True):
            rng.random(out=part)
        np.maximum(uniform, 2.0**-53, out=uniform)
        return self.from_uniform(uniform.reshape(-1, size)).reshape(uniform.shape)

    def pinned(self, size: int) -> Self:
        """With any function of the user's held to what it now computes for vectors of this size."""
        return self


class Independent(VectorDistribution):
    """A law with independent coordinates, whose moments and quadrature rule are known."""

    dim: int | None

    @abstractmethod
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation, for all coordinates or for each."""

    @abstractmethod
    def unit_rule(self, nodes: int) -> tuple[Floats, Floats]:
        """Nodes in (0, 1) and weights that integrate smooth functions of one coordinate."""

    def _settle_dim(self, **settings: Floats) -> None:
        lengths = {len(value) for value in settings.values() if value.ndim == 1}
        if self.dim is not None:
            lengths.add(whole_number("dim", self.dim))
        if len(lengths) > 1 or 0 in lengths or any(value.ndim > 1 for value in settings.values()):
            raise ValueError(
                f"{' and '.join(settings)} must be one number, or one number per coordinate; got shapes "
                f"{[value.shape for value in settings.values()]} with dim={self.dim}."
            )
        plain = {
            name: tuple(value.tolist()) if value.ndim else float(value) for name, value in settings.items()
        }
        settle(self, dim=next(iter(lengths), None), **plain)


@dataclass(frozen=True)
class Normal(Independent):
    """Independent centred normals.

    Args:
        scale: The standard deviation, one for all coordinates or one for each.
        dim: The number of coordinates. A population's inputs need it, unless there is just one.
    """

    scale: ArrayLike = 1.0
    dim: int | None = field(default=None, kw_only=True)  # So that Normal(0, 1) is not taken for N(0, 1).

    def __post_init__(self) -> None:
        scale = finite_array("scale", self.scale)
        if (scale < 0).any():
            raise ValueError(f"scale is a standard deviation and cannot be negative; got {self.scale!r}.")
        self._settle_dim(scale=scale)

    def from_uniform(self, uniform: Floats) -> Floats:
        return ndtri(uniform) * np.asarray(self.scale)

    def moments(self) -> tuple[Floats, Floats]:
        return np.zeros(()), np.asarray(self.scale)

    def unit_rule(self, nodes: int) -> tuple[Floats, Floats]:
        # Gauss-Hermite spends most nodes in the tails; for a steep tanh an even grid converges faster.
        reach = min(1.6 * nodes ** (1 / 3), 7.0)
        points = np.linspace(-reach, reach, nodes)
        weights = np.exp(-(points**2) / 2)
        weights /= weights.sum()
        return ndtr(points / np.sqrt(weights @ points**2)), weights


@dataclass(frozen=True)
class Uniform(Independent):
    """Independent uniform coordinates.

    Args:
        low: The lower end, one for all coordinates or one for each.
        high: The upper end, likewise.
        dim: The number of coordinates. A population's inputs need it, unless there is just one.
    """

    low: ArrayLike = -1.0
    high: ArrayLike = 1.0
    dim: int | None = None

    def __post_init__(self) -> None:
        low, high = finite_array("low", self.low), finite_array("high", self.high)
        self._settle_dim(low=low, high=high)
        if (low > high).any():
            raise ValueError(f"low must not exceed high; got low={self.low} and high={self.high}.")

    def from_uniform(self, uniform: Floats) -> Floats:
        low = np.asarray(self.low)
        return low + uniform * (np.asarray(self.high) - low)

    def moments(self) -> tuple[Floats, Floats]:
        low, high = np.asarray(self.low), np.asarray(self.high)
        return (low + high) / 2, (high - low) / np.sqrt(12)

    def unit_rule(self, nodes: int) -> tuple[Floats, Floats]:
        points, weights = _legendre_rule(nodes)
        return (points + 1) / 2, weights / 2


@dataclass(frozen=True)
class Quantiles(VectorDistribution):
    """Your own law of initial weights, such as `Quantiles(scipy.stats.laplace(scale=0.1).ppf)`.

    Args:
        function: Maps a NumPy array (neurons, parameters) of independent uniform numbers in (0, 1) to
            weights of the same shape. It may mix the columns of a row, to make parameters dependent.
    """

    function: Callable[[Floats], ArrayLike]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"function must be callable; got {self.function!r}.")

    def pinned(self, size: int) -> Self:
        probes = np.random.default_rng(0).random((_PROBES, size))
        return replace(self, function=Watched.of("init's function", self.function, probes))

    def sample_each(self, rngs: Sequence[np.random.Generator], count: int, size: int) -> Floats:
        # The user's function may count on seeing one network's neurons, and no more.
        return np.concatenate([VectorDistribution.sample_each(self, [rng], count, size) for rng in rngs])

    def from_uniform(self, uniform: Floats) -> Floats:
        weights = finite_array("The result of init's function", self.function(uniform))
        if weights.shape != uniform.shape:
            raise ValueError(f"init's function must keep the shape {uniform.shape}; it gave {weights.shape}.")
        return weights
