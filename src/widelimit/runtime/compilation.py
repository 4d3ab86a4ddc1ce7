"""How programs are compiled and at what precision they run. Nothing here sets a global flag."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import wraps
from inspect import signature
from operator import methodcaller
from threading import Lock
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax import Array
from jax.stages import Compiled
from numpy.typing import DTypeLike

from widelimit.runtime.forks import require_unforked
from widelimit.runtime.programs import load_or_compile

_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Our loops take microseconds a step: splitting one over threads doubles CPU time and gains nothing.
    # Cores are used by running whole members or replicates side by side.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # Likewise for handing a step's independent kernels to other threads, which this order rules out.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


@dataclass
class _Slot:
    """A trace's program, and a lock so that threads which need it at once compile it once."""

    program: Compiled | None = None
    lock: Lock = field(default_factory=Lock)


# By trace, so JAX decides which calls share a program, and `jax.clear_caches()` frees these too.
_slots: WeakKeyDictionary[object, _Slot] = WeakKeyDictionary()


def _left_to_jax() -> bool:
    """Whether the user has set up JAX's own cache or turned it off, or runs on more than one plain CPU."""
    config: Any = jax.config  # Its options have no annotations.
    if config.jax_compilation_cache_dir or not config.jax_enable_compilation_cache or config.jax_disable_jit:
        return True
    return jax.default_backend() != "cpu" or jax.device_count() > 1


def compiled(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with our compiler options, whose programs are kept for later processes.

    JAX allows compiler options only on the outermost compiled function, so one cannot call another.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        jitted = jax.jit(
            function, static_argnames=static_argnames, keep_unused=True, compiler_options=_COMPILER_OPTIONS
        )
        static = {at for at, name in enumerate(signature(function).parameters) if name in static_argnames}

        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            if _left_to_jax():
                return jitted(*arguments, **keywords)
            traced = jitted.trace(*arguments, **keywords)
            slot = _slots.get(traced.jaxpr) or _slots.setdefault(traced.jaxpr, _Slot())
            with slot.lock:
                slot.program = slot.program or load_or_compile(traced, _COMPILER_OPTIONS)
            return slot.program(
                *(value for at, value in enumerate(arguments) if at not in static),
                **{name: value for name, value in keywords.items() if name not in static_argnames},
            )

        return call

    return decorate


@contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Compute in float32 or float64, whatever the caller's JAX settings. Holds for this thread only."""
    require_unforked()
    # GPUs would otherwise round the factors of a float32 product to ten bits.
    # A CPU's are exact anyway, and asking for that makes XLA 0.12 emit scalar loops.
    products = "default" if jax.default_backend() == "cpu" else "highest"
    with jax.enable_x64(np.dtype(dtype) == np.float64), jax.default_matmul_precision(products):
        yield


def as_dtype(tree: Any, dtype: DTypeLike) -> Any:
    """Each array of the `tree`, on the host and in this precision."""
    return jax.tree.map(lambda array: np.asarray(array, dtype), tree)


def over_members(function: Callable[..., Any], *trees: Any, axes: tuple[int, ...] = (0,)) -> Any:
    """`vmap(function, axes)(*trees)`. One member skips `vmap`, since XLA's batched products are slower."""
    if jax.tree.leaves(trees)[0].shape[axes[0]] > 1:
        return jax.vmap(function, axes)(*trees)
    alone = (
        jax.tree.map(methodcaller("squeeze", axis), tree) for tree, axis in zip(trees, axes, strict=True)
    )
    return jax.tree.map(lambda array: array[None], function(*alone))


def loop_over(step: Callable[[Array, Any, Any], Any], inputs: Any, start: Any, stop: Any, state: Any) -> Any:
    """`state = step(index, inputs[index], state)` for each index of a range that is known only at run time.

    Each step fetches the next one's inputs. Sliced in place, they would fuse with the arithmetic that
    reads them, and XLA does not vectorise such a fusion on a CPU.
    """

    def fetch(index: Array) -> Any:
        return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, index, keepdims=False), inputs)

    def body(index: Array, carry: Any) -> Any:
        return step(index, carry[1], carry[0]), fetch(index + 1)

    return jax.lax.fori_loop(start, stop, body, (state, fetch(start)))[0]
