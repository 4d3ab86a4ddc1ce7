"""Users' JAX functions, pinned to what they compute at the moment of a call.

JAX knows a function by its identity, so a compiled program would go on using the old value of any variable
that the function reads. A pinned function is known by its trace instead.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from numpy.typing import ArrayLike

from widelimit.runtime.arrays import Floats
from widelimit.runtime.compilation import compiled, precision
from widelimit.runtime.programs import digest

Shape = tuple[int, ...]


class Pinned:
    """A function's trace in both precisions. Two that compute the same are equal, and share programs."""

    def __init__(self, function: Callable[..., ArrayLike], shapes: tuple[Shape, ...]) -> None:
        self._function, self.shapes = function, shapes
        self._traces = {np.dtype(kind): _trace(function, shapes, kind) for kind in (np.float64, np.float32)}
        trace = self._traces[np.dtype(np.float64)]
        self.shape: Shape = tuple(trace.out_avals[0].shape)
        text = str(trace)
        self.indexes = "gather" in text or "dynamic_slice" in text
        self._key: tuple[object, ...] = (digest(trace, text),)
        if "custom_" in text:  # A trace names a custom derivative, but does not show what it is.
            self._key += (id(function),)
            with suppress(Exception):  # A target need not have a gradient.
                slope = _trace(jax.jacrev(function, len(shapes) - 1), shapes, np.float64)
                self._key += (digest(slope, str(slope)),)

    def __call__(self, *values: ArrayLike) -> Array:
        kind = jnp.result_type(float)
        arguments = [jnp.asarray(value, kind) for value in values]

        def once(*arguments: Array) -> Array:
            return jaxpr_as_fun(self._traces[kind])(*arguments)[0]

        return jnp.vectorize(once)(*arguments) if self.shapes == ((),) else once(*arguments)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[object, ...]:
        return Pinned, (self._function, self.shapes)

    def __repr__(self) -> str:
        return getattr(self._function, "__name__", None) or repr(self._function)


def _trace(
    function: Callable[..., ArrayLike], shapes: tuple[Shape, ...], kind: type[np.floating]
) -> ClosedJaxpr:
    with precision(kind):
        # JAX would remember a trace of `function` itself, so it gets a new wrapper.
        trace = jax.make_jaxpr(lambda *at: jnp.asarray(function(*at), kind))(
            *(jax.ShapeDtypeStruct(shape, kind) for shape in shapes)
        )
    # Copies: the user may edit an array in place, and JAX shares one conversion between the precisions.
    constants = [
        np.array(value, variable.aval.dtype) if isinstance(value, np.ndarray) else value
        for variable, value in zip(trace.jaxpr.constvars, trace.consts, strict=True)
    ]
    return ClosedJaxpr(trace.jaxpr, constants)


@lru_cache(maxsize=256)
def _reads_past_the_end(function: Pinned) -> bool:
    """JAX answers an index past the end with the last entry, which would silently change the problem."""
    from jax.experimental import checkify  # Slow to import, and few functions index.

    with precision(np.float32):
        checked = compiled()(checkify.checkify(function, checkify.index_checks))
        return bool(checked(*(np.ones(shape, np.float32) for shape in function.shapes))[0].get())


def pin(name: str, function: Callable[..., ArrayLike], *shapes: Shape) -> Pinned:
    """The user's argument `name`, once it is known to work on arguments of these shapes."""
    if isinstance(function, Pinned) and function.shapes == shapes:
        return function
    described = " and ".join(map(str, shapes))
    try:
        pinned = Pinned(function, shapes)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"{name} must be a function written with jax.numpy that takes arguments of shape {described}; "
            f"calling it failed with: {reason}"
        ) from error
    if pinned.indexes and _reads_past_the_end(pinned):
        raise ValueError(
            f"{name} reads past the end of arguments of shape {described}; check the number of inputs "
            "(a population's dim) and the neuron's size."
        )
    return pinned


def pin_scalar(name: str, function: Callable[..., ArrayLike], *shapes: Shape) -> Pinned:
    """As `pin`, for a function that must give one number."""
    pinned = pin(name, function, *shapes)
    if pinned.shape:
        raise ValueError(f"{name} must return one number (shape ()); got shape {pinned.shape}.")
    return pinned


@dataclass(frozen=True, eq=False)
class Watched:
    """A user's NumPy function that a result calls later. It has no trace to keep, so a change is refused."""

    name: str
    function: Callable[[Floats], ArrayLike]
    probes: Floats
    values: Floats

    @classmethod
    def of(
        cls, name: str, function: Callable[[Floats], ArrayLike], probes: Floats
    ) -> Callable[[Floats], ArrayLike]:
        """`function`, held to its present values at `probes`; unless it draws random numbers of its own."""
        if isinstance(function, cls):
            return function
        watched = cls(name, function, probes, np.array(function(probes.copy()), float))
        return watched if watched._unchanged() else function

    def _unchanged(self) -> bool:
        now = np.asarray(self.function(self.probes.copy()), float)
        return np.allclose(now, self.values, rtol=1e-9, atol=0, equal_nan=True)

    def __call__(self, points: Floats) -> ArrayLike:
        if not self._unchanged():
            raise ValueError(
                f"This result needs {self.name} again, but a variable that it reads has changed since. Bind "
                "the value to the function, as in `lambda u, scale=scale: ...`, and solve again."
            )
        return self.function(points)

    def __repr__(self) -> str:
        return repr(self.function)
