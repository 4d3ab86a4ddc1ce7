"""The activations that have a name."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from widelimit.problem.functions import pin_scalar

Activation = str | Callable[[Array], Array]

SMOOTH: dict[str, Callable[[Array], Array]] = {
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "softplus": jax.nn.softplus,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "erf": jax.lax.erf,
    "silu": jax.nn.silu,
    "mish": jax.nn.mish,
    "sin": jnp.sin,
    "identity": jax.nn.identity,
}
ACTIVATIONS = SMOOTH | {
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "elu": jax.nn.elu,
    "selu": jax.nn.selu,
    "relu6": jax.nn.relu6,
    "hardswish": jax.nn.hard_swish,
    "softsign": jax.nn.soft_sign,
}


def checked_activation(activation: Activation) -> Activation:
    """A user's argument as a name in `ACTIVATIONS`, or as the function that it is."""
    if callable(activation):
        pinned_activation(activation)
        return activation
    if (name := str(activation).lower()) not in ACTIVATIONS:
        raise ValueError(
            f"activation must be one of {', '.join(ACTIVATIONS)}, or a function; got {activation!r}."
        )
    return name


def pinned_activation(activation: Activation) -> Activation:
    """The activation with a user's function pinned to what it computes now."""
    return activation if isinstance(activation, str) else pin_scalar("activation", activation, ())


def as_function(activation: Activation) -> Callable[[Array], Array]:
    """The elementwise JAX function."""
    return ACTIVATIONS[activation] if isinstance(activation, str) else activation
