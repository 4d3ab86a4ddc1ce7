"""Reading a PyTorch module by watching the functions that its forward pass calls.

That serves `Sequential` and hand-written `forward` methods alike. Only a user's module brings us here, so
PyTorch is no dependency.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from widelimit.dynamics.network import TrainedMLP
from widelimit.interop.copy import ModelCopy, require_same_outputs
from widelimit.problem.activations import Activation
from widelimit.problem.losses import CrossEntropy
from widelimit.problem.networks import Layer
from widelimit.runtime.arrays import Floats

_RESHAPES = {
    *("flatten", "view", "reshape", "squeeze", "unsqueeze", "getitem", "contiguous", "clone"),
    *("to", "type", "float", "double", "cpu", "as_tensor"),
}
_DROPOUTS = {"dropout", "dropout1d", "alpha_dropout"}
_UNIT_BY_UNIT = {"batch_norm", "add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "neg"}
_NAMED = {"relu", "tanh", "sigmoid", "silu", "erf"}
_UNNAMED = {
    "selu": jax.nn.selu,
    "mish": jax.nn.mish,
    "relu6": jax.nn.relu6,
    "hardswish": jax.nn.hard_swish,
    "softsign": jax.nn.soft_sign,
    "sin": jnp.sin,
}
# PyTorch's arguments and their defaults, and the function that they give.
_WITH_SETTINGS: dict[str, tuple[dict[str, Any], Callable[..., Any]]] = {
    "leaky_relu": ({"negative_slope": 0.01}, jax.nn.leaky_relu),
    "elu": ({"alpha": 1.0}, jax.nn.elu),
    "celu": ({"alpha": 1.0}, jax.nn.celu),
    "gelu": ({"approximate": "none"}, lambda z, approximate: jax.nn.gelu(z, approximate == "tanh")),
    "softplus": ({"beta": 1.0}, lambda z, beta: jax.nn.softplus(beta * z) / beta),
    "hardtanh": (
        {"min_val": -1.0, "max_val": 1.0},
        lambda z, min_val, max_val: jnp.clip(z, min_val, max_val),
    ),
}


@dataclass(frozen=True)
class _WithSettings:
    name: str
    settings: tuple[Any, ...]

    def __call__(self, z: jax.Array) -> jax.Array:
        return _WITH_SETTINGS[self.name][1](z, *self.settings)


_with_settings = cache(_WithSettings)  # One object for equal settings, so that they share programs.


def _activation(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Activation | None:
    if name not in _WITH_SETTINGS:
        return name if name in _NAMED else _UNNAMED.get(name)
    defaults = _WITH_SETTINGS[name][0]
    given = defaults | dict(zip(defaults, arguments[1:], strict=False)) | keywords
    settings = tuple(given[key] for key in defaults)
    usual = settings == tuple(defaults.values()) and name not in ("celu", "hardtanh")
    return name if usual else _with_settings(name, settings)


def _numpy(tensor: torch.Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()


def _scaled(scaling: Layer, x: Floats) -> Floats:
    return x * scaling.weight + scaling.bias


class _Watcher(TorchFunctionMode):
    """Follows the rows through a forward pass, and writes down the layers that they meet."""

    def __init__(self, rows: torch.Tensor) -> None:
        super().__init__()
        self.signal, self._earlier = rows, [rows]
        self.layers: list[Layer] = []
        self.activations: list[Activation] = []
        self.input_scaling: Layer | None = None
        self.departure = self.ending = ""
        self._waiting: Layer | None = None  # A map of each unit alone, to be folded into the next layer.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        derived = [
            value
            for value in jax.tree.leaves((args, kwargs))
            if isinstance(value, torch.Tensor) and any(value is earlier for earlier in self._earlier)
        ]
        result = func(*args, **kwargs)
        if not derived or not any(isinstance(part, torch.Tensor) for part in jax.tree.leaves(result)):
            return result
        name = getattr(func, "__name__", repr(func)).strip("_")
        if len(derived) > 1 or derived[0] is not self.signal:
            raise ValueError(f"its {name} joins two paths, as a skip connection does; we read one chain")

        def replay(value: float) -> Floats:
            same = torch.full_like(self.signal, value)
            again = jax.tree.map(lambda part: same if part is self.signal else part, (args, kwargs))
            return _numpy(func(*again[0], **again[1])).reshape(len(same), -1)[0]

        self._note(name, args, kwargs, replay)
        self.signal = result
        self._earlier.append(result)
        return result

    def _note(self, name: str, args: Any, kwargs: Any, replay: Callable[[float], Floats]) -> None:
        if name in _RESHAPES:
            return
        if self.ending:
            raise ValueError(f"it applies {name} after {self.ending}")
        if name in _DROPOUTS:
            if kwargs.get("training"):
                raise ValueError("its dropout stays on in eval mode; pass training=self.training to it")
            self.departure = "dropout" if kwargs.get("p", 1) else self.departure
        elif name in ("linear", "matmul", "mm") and args[0] is self.signal:
            weight = _numpy(args[1] if len(args) > 1 else kwargs["weight"])
            self._add_layer(
                Layer((weight.T if name == "linear" else weight).reshape(-1, replay(0).size), replay(0))
            )
            if name == "linear" and len(args) > 2 and args[2] is None:
                self.departure = "layers without a bias"
        elif name in _UNIT_BY_UNIT:
            if kwargs.get("training"):
                raise ValueError("its batch_norm keeps no running statistics, so it has no fixed output")
            shift = replay(0)
            self._fold(Layer(replay(1) - shift, shift))
            self.departure = "normalisation or scaling"
        elif name in ("softmax", "log_softmax"):
            self.ending = name
        elif (activation := _activation(name, args, kwargs)) is not None:
            if len(self.activations) == len(self.layers):
                raise ValueError(f"its {name} does not follow a linear layer")
            self.activations.append(activation)
        else:
            raise ValueError(
                f"it calls {name}, and we know only linear layers, the usual activations, dropout, "
                "and batch normalisation or other fixed scaling. For a larger model, give us its head, "
                "with the head's inputs as X"
            )

    def _add_layer(self, layer: Layer) -> None:
        if len(self.activations) < len(self.layers):
            self.activations.append("identity")
        if self._waiting is not None and self.layers:
            scale, shift = self._waiting
            layer = Layer(scale[:, None] * layer.weight, shift @ layer.weight + layer.bias)
        elif not self.layers:
            self.input_scaling = self._waiting
        self.layers.append(layer)
        self._waiting = None

    def _fold(self, scaling: Layer) -> None:
        def after(layer: Layer) -> Layer:
            return Layer(layer.weight * scaling.weight, _scaled(scaling, layer.bias))

        if len(self.layers) > len(self.activations):
            self.layers[-1] = after(self.layers[-1])
        else:
            self._waiting = scaling if self._waiting is None else after(self._waiting)


def _watch(module: torch.nn.Module, x: Floats) -> tuple[_Watcher, torch.Tensor]:
    """Run the module in eval mode, and leave it in the mode that it had."""
    if (first := next(module.parameters(), None)) is None:
        raise ValueError("it has no weights")
    modes = [(part, part.training) for part in module.modules()]
    rows = torch.tensor(x, dtype=first.dtype, device=first.device)
    try:
        module.eval()
        with torch.no_grad(), _Watcher(rows) as watcher:
            return watcher, module(rows)
    except (RuntimeError, TypeError, IndexError) as error:
        raise ValueError(f"it cannot be run on rows of {x.shape[1]} inputs, as X has: {error}") from error
    finally:
        for part, training in modes:
            part.training = training


def copy_module(module: torch.nn.Module, x: Floats) -> ModelCopy:
    """The module in eval mode, checked on rows `x`. A last sigmoid or softmax is left off."""
    if isinstance(module, torch.jit.ScriptModule):
        raise ValueError(
            "it is TorchScript, whose layers cannot be watched; give the module it was made from"
        )
    watcher, output = _watch(getattr(module, "_orig_mod", module), x)  # torch.compile keeps it there.
    if output is not watcher.signal:
        raise ValueError("its forward must return one tensor, made from its input")
    layers, activations, ending = watcher.layers, watcher.activations, watcher.ending
    if layers and len(activations) == len(layers):
        if (last := activations.pop()) != "sigmoid" or len(layers[-1].bias) > 1 or ending:
            raise ValueError(f"it ends in the activation {last}; the last layer must be linear")
        ending = "sigmoid"
    if len(layers) < 2:
        raise ValueError("it has no hidden layer")
    network = TrainedMLP(layers, activations)
    transform = None if watcher.input_scaling is None else partial(_scaled, watcher.input_scaling)
    ours = network.predict(transform(x) if transform else x)
    if ending:
        ours = CrossEntropy().log_probabilities(ours)[:, ending == "sigmoid" :]
        ours = ours if ending == "log_softmax" else np.exp(ours)
    require_same_outputs(ours, _numpy(output), torch.finfo(output.dtype).eps)
    return ModelCopy(network, transform, watcher.departure, "cross_entropy" if ending else None)
