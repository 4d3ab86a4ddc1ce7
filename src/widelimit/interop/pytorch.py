"""Recognising a PyTorch module that is one of our own `MLP`s, whose recipe we can therefore replay."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import jax
import numpy as np
import torch
from scipy.special import logsumexp
from torch import nn

from widelimit.dynamics.network import TrainedMLP
from widelimit.law.predictions import as_array
from widelimit.problem.activations import ACTIVATIONS, Activation
from widelimit.runs.derivatives import ModuleNetwork
from widelimit.runtime.arrays import Floats

_FAR = 30  # Rows this many times as large tell an activation from one that agrees with it near 0.


@dataclass(frozen=True)
class _Leaky:
    slope: float

    def __call__(self, z: jax.Array) -> jax.Array:
        return jax.nn.leaky_relu(z, self.slope)


def _activation(before: torch.Tensor, after: torch.Tensor, module: nn.Module) -> Activation | None:
    known: dict[Activation, Callable[[torch.Tensor], torch.Tensor]] = {
        name: getattr(torch, name, None) or getattr(nn.functional, name, torch.clone) for name in ACTIVATIONS
    }
    known |= {
        _Leaky(part.negative_slope): part for part in module.modules() if isinstance(part, nn.LeakyReLU)
    }
    fitting = (
        name for name, function in known.items() if torch.allclose(function(before.clone()), after, atol=1e-6)
    )
    return next(fitting, None) if before.shape == after.shape else None


def as_mlp(network: ModuleNetwork, x: Floats, stated: tuple[Activation, ...] = ()) -> TrainedMLP | None:
    """The module's weights, if it is just linear layers with biases, and known or `stated` activations."""
    module, parts = network.run.module, network.run.layers
    weights = list(module.parameters())
    if (
        len(parts) < 2
        or len(weights) != 2 * len(parts)
        or any(type(part) is not nn.Linear for part in parts)
        or len({weight.requires_grad for weight in weights}) > 1
        or weights[0].element_size() < 4
        or any("Dropout" in type(part).__name__ and part.p for part in module.modules())
        or network.tokens
    ):
        return None
    calls = network.calls(rows := np.vstack([x, _FAR * x]))[0]
    found = stated or [_activation(a.output.detach(), b.inputs, module) for a, b in pairwise(calls)]
    layers = [(as_array(call.layer.weight).T, as_array(call.layer.bias)) for call in calls]
    sizes = [x.shape[1], *(len(bias) for _, bias in layers)]
    if len(calls) != len(found) + 1 or None in found or [w.shape for w, _ in layers] != list(pairwise(sizes)):
        return None
    ours = TrainedMLP(layers, [each for each in found if each])
    last, mine = as_array(calls[-1].output), ours.predict(rows).reshape(len(rows), -1)
    # After the last layer, a softmax only shifts a row's logits, and saturates far from the rows.
    gaps = network.predict(x).reshape(len(x), -1) - last[: len(x)]
    moderate = np.abs(last[: len(x)]).max(axis=1) < (8 if network.chances else np.inf)
    shifted = gaps.shape[1] > 1 and np.allclose(logsumexp(gaps + last[: len(x)], axis=1), 0, atol=1e-4)
    gaps = (gaps - shifted * gaps.mean(axis=1, keepdims=True))[moderate]
    scales = 1e-3 * np.abs(last).max(axis=1, keepdims=True) + 1e-3 * np.abs(last[: len(x)]).max()
    return (
        ours
        if (np.abs(mine - last) <= scales).all() and (np.abs(gaps) <= scales[: len(x)][moderate]).all()
        else None
    )
