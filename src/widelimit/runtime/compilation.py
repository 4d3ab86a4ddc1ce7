"""How programs are compiled and at what precision they run. Nothing here sets a global flag."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import methodcaller
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from widelimit.runtime.forks import require_unforked

_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Our loops take microseconds a step: splitting one over threads doubles CPU time and gains nothing.
    # Cores are used by running whole members or replicates side by side.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # Likewise for handing a step's independent kernels to other threads, which this order rules out.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def compiled(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` with our compiler options. JAX allows those only on the outermost compiled function."""
    return lambda function: jax.jit(
        function, static_argnames=static_argnames, compiler_options=_COMPILER_OPTIONS
    )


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
