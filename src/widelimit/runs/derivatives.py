"""A PyTorch module as a function of plain rows, with its layers' inputs and backward signals."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from widelimit.law.predictions import as_array
from widelimit.runs.protocol import Layers
from widelimit.runs.pytorch import ModuleRun, by_position, evaluating, watching
from widelimit.runtime.arrays import Floats, chunks

_MOST_LAYERS, _MOST_CHANNELS, _ROWS_AT_ONCE = 8, 1024, 256


class Call(NamedTuple):
    """One pass through a linear or convolutional layer."""

    layer: Any
    inputs: torch.Tensor
    output: torch.Tensor


@dataclass(frozen=True, eq=False)
class ModuleNetwork:
    """The module itself, which is never copied.

    Attributes:
        run: Calls it.
        row_shape: That of one row, as it takes them.
        tokens: Whether it takes whole numbers.
        chances: Whether it gives probabilities, which are then turned into logits.
    """

    run: ModuleRun
    row_shape: tuple[int, ...]
    tokens: bool = False
    chances: bool = False

    def _outputs(self, x: Floats) -> torch.Tensor:
        rows = x.reshape(-1, *self.row_shape)
        found = self.run.call(rows.round().astype(np.int64) if self.tokens else rows)[0]
        found = found.reshape(len(x), -1).double()
        if not self.chances:
            return found
        return found.logit(2.0**-25) if found.shape[1] == 1 else found.clamp(min=2.0**-150).log()

    def predict(self, x: Floats) -> Floats:
        """The outputs or logits: (rows,), or (rows, outputs)."""
        with evaluating(self.run.module), torch.no_grad():
            found = np.vstack([as_array(self._outputs(x[part])) for part in chunks(len(x), _ROWS_AT_ONCE)])
        return found if found.shape[1] > 1 else found[:, 0]

    def calls(self, x: Floats) -> tuple[list[Call], torch.Tensor]:
        """Its passes through layers, and its outputs, with the graph that joins them."""
        calls = []

        def watch(layer: nn.Module, inputs: Any, output: torch.Tensor) -> torch.Tensor | None:
            if not inputs or by_position(layer, inputs[0], len(x)) is None:
                return None
            # A frozen layer's output has no graph, and an activation may overwrite it in place.
            output = output if output.requires_grad else output.detach().requires_grad_()
            calls.append(Call(layer, inputs[0].detach().clone(), output))
            return output.clone()

        # cuDNN's recurrent layers have no backward pass in eval mode.
        plain = torch.backends.cudnn.flags(enabled=False)
        with evaluating(self.run.module), torch.enable_grad(), plain, watching(self.run.layers, watch):
            return calls, self._outputs(x)

    def layers_at(self, x: Floats, directions: Floats) -> Layers:
        """At rows `x`, each with its `directions` (rows, sites, outputs)."""
        parts = [self._layers(x[part], directions[part]) for part in chunks(len(x), _ROWS_AT_ONCE)]
        return Layers(
            *([np.vstack(each) for each in zip(*part, strict=True)] for part in zip(*parts, strict=True))
        )

    def _layers(self, x: Floats, directions: Floats) -> Layers:
        """A layer that acts at many positions counts as one that acts on their mean."""
        calls, outputs = self.calls(x)
        calls, ones, found = calls[-_MOST_LAYERS:], np.ones((len(x), 1), np.float32), Layers([], [], [])
        if not calls or not outputs.requires_grad:  # Nothing to hook, so it counts as a linear model.
            signals = directions.reshape(-1, directions.shape[2]).astype(np.float32)
            return Layers([np.hstack([x[:, :_MOST_CHANNELS], ones], dtype=np.float32)], [signals], [])
        hooked, along = [call.output for call in calls], outputs.new_tensor(np.array(directions)).unbind(1)
        gradients = [
            torch.autograd.grad(outputs, hooked, each, True, materialize_grads=True) for each in along
        ]

        def some(call: Call, tensor: torch.Tensor) -> torch.Tensor:
            return by_position(call.layer, tensor.detach(), len(x))[:, :, :_MOST_CHANNELS].float()  # type: ignore[index]

        for call, each in zip(calls, zip(*gradients, strict=True), strict=True):
            signals = torch.stack([some(call, gradient) for gradient in each], dim=1)
            found.inputs.append(np.hstack([as_array(some(call, call.inputs).mean(dim=1)), ones]))
            found.signals.append(as_array(signals.sum(dim=2).flatten(0, 1)))
            if call is not calls[-1]:
                found.shares.append(
                    as_array((signals * some(call, call.output)[:, None]).sum(dim=2).flatten(0, 1))
                )
        return found
