"""A PyTorch module, evaluated in place: on its own device and in its own precision, and watched by hooks."""

import inspect
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import data

from widelimit.law.predictions import Form, as_array
from widelimit.runs.protocol import NEURONS, Reading
from widelimit.runs.rows import count_rows, each_part, is_loader, take_rows
from widelimit.runtime.arrays import Floats, chunks, evenly

LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_FIRST_BATCH, _MOST_BATCH, _NUMBERS_IN_A_LAYER = 32, 8192, 2**22
_RANDOM_SAMPLERS = (data.RandomSampler, data.SubsetRandomSampler, data.WeightedRandomSampler)
_TARGET_KEYS = ("labels", "label")


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Eval mode, without compiling. The modes, the frozen weights and the random state are put back."""
    modes = [(part, part.training) for part in module.modules() if hasattr(part, "training")]
    learning = [(weight, weight.requires_grad) for weight in module.parameters()]
    devices = {weight.device for weight, _ in learning if weight.device.type == "cuda"}
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(0)  # So that every run sees the same order of a stream, and the same random crops.
        if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        try:
            if any(training for _, training in modes):
                with suppress(NotImplementedError):  # An exported module has its mode built in.
                    module.eval()
            yield
        finally:
            for part, training in modes:  # Through train(), which users override; parents come first.
                if part.training != training:
                    part.train(training)
            for weight, learns in learning:
                if weight.requires_grad != learns:
                    weight.requires_grad = learns


@contextmanager
def watching(layers: list[nn.Module], watch: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    """Call `watch(layer, inputs, output)` after each of these layers."""
    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(watch))
        yield


def by_position(layer: nn.Module, tensor: torch.Tensor, rows: int) -> torch.Tensor | None:
    """A layer's inputs or outputs as (rows, positions, channels), if each row has its own."""
    if not isinstance(tensor, torch.Tensor) or tensor.is_nested or tensor.ndim < 2:
        return None
    if not isinstance(layer, nn.Linear):
        tensor = tensor.movedim(1, -1)
    elif tensor.ndim == 3 and len(tensor) != rows:  # Sequences may come first.
        tensor = tensor.transpose(0, 1)
    return tensor.reshape(rows, -1, tensor.shape[-1]) if len(tensor) == rows else None


def _split_batch(batch: Any, forward: inspect.Signature) -> tuple[Any, Any]:
    """A `DataLoader`'s batch as inputs and targets. Its last entry is the target, unless it is a mask."""
    if isinstance(batch, Mapping):
        return batch, next((batch[key] for key in _TARGET_KEYS if key in batch), None)
    if not isinstance(batch, list | tuple) or len(batch) == 1:
        return batch[0] if isinstance(batch, list | tuple) else batch, None
    places = [each for each in forward.parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    first, last = (getattr(each, "shape", ())[:2] for each in (batch[0], batch[-1]))
    if len(places) >= len(batch) and (
        places[len(batch) - 1].default is forward.empty or first == last != last[:1]
    ):
        return tuple(batch), None
    return batch[0] if len(batch) == 2 else tuple(batch[:-1]), batch[-1]


def _first_output(result: Any) -> torch.Tensor:
    """The logits of a Hugging Face model, or the first entry of a tuple that is not a loss."""
    if isinstance(result, Mapping):
        result = (
            result["logits"] if "logits" in result else list(result.values()) if len(result) == 1 else result
        )
    result = getattr(result, "logits", result)
    if isinstance(result, tuple | list):
        result = next((each for each in result if isinstance(each, torch.Tensor) and each.ndim), result)
    if not isinstance(result, torch.Tensor):
        raise ValueError(
            f"it returns a {type(result).__name__}, not a tensor, a tuple or anything with logits"
        )
    return result


class ModuleRun:
    """A `Run` of any architecture."""

    def __init__(self, module: nn.Module) -> None:
        self.module: Any = getattr(module, "_orig_mod", module)  # torch.compile keeps it there.
        self.layers = [part for part in self.module.modules() if isinstance(part, LAYERS)]
        weights = (each for each in self.module.parameters() if each.is_floating_point())
        self._like, self._integers = next(weights, torch.zeros(0)), True
        scripted = isinstance(self.module, torch.jit.ScriptModule)
        self._forward = inspect.signature((lambda *args, **kwargs: 0) if scripted else self.module.forward)

    def _tensor(self, part: Any) -> Any:
        if not isinstance(part, torch.Tensor):
            if (array := np.array(part)).dtype.kind in "US":
                return part
            part = torch.from_numpy(array.astype(np.float64) if array.dtype == object else array)
        floats = part.is_floating_point() or not self._integers
        # A copy, since a module may work in place on its input.
        return part.to(self._like.device, self._like.dtype if floats else None, copy=True)

    def _call(self, rows: Any) -> Any:
        rows, names = each_part(self._tensor, rows), self._forward.parameters
        if isinstance(rows, Mapping):
            rest = any(each.kind == each.VAR_KEYWORD for each in names.values())
            known = {
                key: part for key, part in rows.items() if (rest or key in names) and key not in _TARGET_KEYS
            }
            return self.module(**known) if known else self.module(rows)
        spread = len(names) > 1 or any(each.kind == each.VAR_POSITIONAL for each in names.values())
        return (
            self.module(*rows)
            if isinstance(rows, tuple) and (spread or len(rows) == 1)
            else self.module(rows)
        )

    def call(self, rows: Any) -> tuple[torch.Tensor, Any]:
        """The outputs at one batch, and all that the module returned."""
        try:
            try:
                result = self._call(rows)
            except RuntimeError:  # Whole numbers are tokens to an embedding, and values to a linear layer.
                self._integers = not self._integers
                try:
                    result = self._call(rows)
                except RuntimeError:
                    self._integers = not self._integers
                    result = self._call(rows)
        except (RuntimeError, TypeError, IndexError) as error:
            raise ValueError(f"it cannot be run on these rows: {error}") from error
        output, count = _first_output(result), count_rows("A batch", rows)
        if count == 1 and output.shape[:1] != (1,):  # After a bare squeeze().
            output = output[None]
        if output.shape[:1] != (count,):
            raise ValueError(f"it gives outputs of shape {tuple(output.shape)} for {count} rows")
        return output, result

    def _survey(self, rows: Any) -> tuple[nn.Module | None, int, Form | None]:
        """From a few rows: the last layer, how many rows make a batch, and the form of the outputs."""
        count, called, sizes, last = count_rows("A batch", rows), [], [1], list[nn.Module]()
        leaves = [
            part for part in self.module.modules() if isinstance(part, (*LAYERS, nn.Softmax, nn.LogSoftmax))
        ]

        def watch(layer: nn.Module, inputs: Any, output: Any) -> None:
            last[:] = [layer]
            if isinstance(layer, LAYERS) and inputs and by_position(layer, inputs[0], count) is not None:
                called.append(layer)
                sizes.append(output.numel() // count)

        with watching(leaves, watch):
            output, result = self.call(rows)
        # An adapter or a second head may come after the one that gives the outputs.
        heads = [each for each in called[-4:] if len(each.weight) == output[0].numel()]
        head = (
            max(heads[::-1], key=lambda each: each.weight.shape[1]) if heads else next(reversed(called), None)
        )
        form: Form | None = None
        problem = getattr(getattr(self.module, "config", None), "problem_type", None)
        if problem in ("regression", "multi_label_classification"):
            form = "values"
        elif hasattr(result, "logits") and output[0].numel() > 1:
            form = "logits"
        elif last and not isinstance(last[0], LAYERS) and output.ndim == 2:
            form = "probabilities" if output.min() >= 0 else "logits"
        size = _NUMBERS_IN_A_LAYER // max(sizes) if called else _FIRST_BATCH
        return head, int(np.clip(size, 1, _MOST_BATCH)), form

    def _batches(self, rows: Any, most: int | None) -> Iterator[tuple[Any, Any]]:
        if not is_loader(rows):
            yield rows, None
            return
        sampler = getattr(rows.batch_sampler, "sampler", rows.sampler)
        if most is None and (isinstance(sampler, _RANDOM_SAMPLERS) or rows.drop_last):
            raise ValueError("the queries' DataLoader shuffles or drops rows; turn off shuffle and drop_last")
        if most is not None and rows.batch_size and not isinstance(rows.dataset, data.IterableDataset):
            # The same rows for every run, from the whole of what the loader visits.
            visited = getattr(sampler, "indices", range(len(rows.dataset)))
            some = [int(visited[place]) for place in evenly(len(visited), most)]
            rows = data.DataLoader(rows.dataset, rows.batch_size, sampler=some, collate_fn=rows.collate_fn)
        for batch in rows:
            yield _split_batch(batch, self._forward)

    def read(self, rows: Any, *, most: int | None = None) -> Reading:
        outputs, neurons, targets, survey, done = list[Floats](), dict[int, Floats](), [], None, 0

        def watch(layer: nn.Module, inputs: Any, _: Any) -> None:
            if (found := by_position(layer, inputs[0], len_batch)) is not None:
                some = found[:, :, :: -(-found.shape[2] // NEURONS)]
                neurons[len(outputs)] = as_array(some.float().mean(dim=1))

        with evaluating(self.module), torch.no_grad():
            for given, target in self._batches(rows, most):
                count = count_rows("The rows", given)
                head, size, form = survey = survey or self._survey(take_rows(given, slice(3)))
                with watching([head] if head else [], watch):
                    for part in chunks(count, -(-count // -(-count // size))):
                        len_batch = part.stop - part.start
                        outputs.append(as_array(self.call(take_rows(given, part))[0]).copy())
                targets += [] if target is None else [as_array(target)]
                if (done := done + count) >= (most or np.inf):
                    break
        if not outputs:
            raise ValueError("the DataLoader has no rows")
        whole = np.vstack(list(neurons.values())) if len(neurons) == len(outputs) else None
        return Reading(
            np.concatenate(outputs), whole, form, None, np.concatenate(targets) if targets else None
        )
