"""A tangent form as named arrays, and back."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from widelimit.dynamics.network import TrainedMLP, TrainedNetwork, trained
from widelimit.fluctuation.tangent.accuracy import Accuracy
from widelimit.fluctuation.tangent.jitter import jitter_root
from widelimit.fluctuation.tangent.layers import LinearisedLayers
from widelimit.fluctuation.tangent.linearised import SOURCE_NETWORKS, Linearised
from widelimit.fluctuation.tangent.neurons import LandmarkKernel, LinearisedNeurons, centred_neurons
from widelimit.fluctuation.tangent.probed import Probed
from widelimit.fluctuation.tangent.response import Response
from widelimit.fluctuation.tangent.runs import Run, predict_run
from widelimit.interop.networks import AnyNetwork, InPlace
from widelimit.problem.activations import ACTIVATIONS
from widelimit.problem.networks import MLP, Model
from widelimit.problem.neurons import AnyNeuron
from widelimit.problem.spec import Problem
from widelimit.runtime.arrays import Floats

Parts = tuple[Sequence[Run], Response, Accuracy | Probed]

_CHECKED_ROWS = 16
_KERNEL = ("theta", "landmarks", "mobility")
_LAYERS = ("inputs", "signals", "landmarks", "directions")
_RESPONSE = ("cancelled", "scales", "jitter", "resampling", "ridge", "leverage")


def _fingerprint(problem: Problem, networks: Sequence[AnyNetwork]) -> Floats:
    """The networks' outputs at a few rows, which tell whether they are the ones that a form was made from."""
    x = problem.data.draw(np.random.default_rng(0), _CHECKED_ROWS)[0]
    return np.array([predict_run(problem, (network,), x) for network in networks])


def _alike(found: Floats, wanted: Floats) -> bool:
    return found.shape == wanted.shape and np.allclose(found, wanted, rtol=0, atol=0.02 * wanted.std())


def write_parts(
    problem: Problem, runs: Sequence[Run], response: Response, accuracy: Accuracy | Probed
) -> dict[str, Floats]:
    """The arrays of a form's parts."""
    linearised = response.linearised
    groups: dict[str, tuple[object, tuple[str, ...]]] = {"response": (response, _RESPONSE)}
    if isinstance(linearised, LinearisedNeurons):
        groups["cloud"] = linearised, ("layers",)
        groups |= {
            "response_kernel": (linearised.kernel, _KERNEL),
            "jitter_kernel": (linearised.plain, _KERNEL),
        }
    else:
        groups["cloud"] = linearised, _LAYERS
    weights = [
        jax.tree.leaves(each.layers if isinstance(each, TrainedMLP) else each.weights.T)
        for run in runs
        for each in run
        if isinstance(each, TrainedMLP | TrainedNetwork)  # Modules stay with the problem.
    ]
    arrays = {
        f"{prefix}.{name}": getattr(part, name) for prefix, (part, names) in groups.items() for name in names
    }
    for index, leaves in enumerate(zip(*weights, strict=True)):
        arrays[f"runs.{index}"] = np.reshape(leaves, (len(runs), -1, *leaves[0].shape))
    if isinstance(problem.network, InPlace):
        arrays["modules"] = _fingerprint(problem, problem.network.networks)
    # Version 3 keeps the probes, from which the regression follows, where version 2 kept `accuracy`.
    arrays |= {"probes": accuracy.probes} if isinstance(accuracy, Probed) else {"accuracy": accuracy}
    return {key: np.asarray(value) for key, value in arrays.items()}


def _kernels(arrays: Mapping[str, Floats], neuron: AnyNeuron) -> list[LandmarkKernel]:
    prefixes = ("response_kernel", "jitter_kernel")
    return [LandmarkKernel(neuron, *(arrays[f"{prefix}.{name}"] for name in _KERNEL)) for prefix in prefixes]


def _read_runs(arrays: Mapping[str, Floats], problem: Problem) -> list[Run]:
    leaves = [arrays[f"runs.{index}"] for index in range(sum(key.startswith("runs.") for key in arrays))]

    def network(model: Model, *own: Floats) -> AnyNetwork:
        weights = list(zip(own[::2], own[1::2], strict=True)) if len(own) > 1 else own[0]
        return trained(model, weights, problem.data.dim)

    def stored(model: Model) -> list[Run]:
        return [tuple(map(partial(network, model), *run)) for run in zip(*leaves, strict=True)]

    if not isinstance(problem.network, InPlace):
        if leaves:
            return stored(problem.model)
    elif not leaves:
        if _alike(_fingerprint(problem, modules := problem.network.networks), arrays["modules"]):
            return [(each,) for each in modules]
    else:  # Version 2 kept a plain copy of the modules, and left its activation to the problem.
        first = _fingerprint(problem, problem.network.networks[:1])
        for name in ACTIVATIONS:
            runs = stored(MLP((1,), activation=name))
            if _alike(_fingerprint(problem, runs[0][:1]), first):
                return runs
    raise ValueError(
        "These arrays are not of this problem's networks. Give the problem of linearise on the same modules "
        "and table; for arrays of widelimit 0.2, a Problem whose MLP has their activations also serves."
    )


def read_parts(arrays: Mapping[str, Floats], problem: Problem) -> Parts:
    """The parts that gave these `arrays`."""
    if "weights" in arrays:
        return _read_version_1(arrays, problem)
    runs = _read_runs(arrays, problem)
    linearised: Linearised
    if "cloud.layers" in arrays:
        kernel, plain = _kernels(arrays, problem.network.neuron)
        linearised = LinearisedNeurons(kernel, plain, arrays["cloud.layers"], problem.network.width)
    else:
        networks = [run[0] for run in runs[:SOURCE_NETWORKS]]
        linearised = LinearisedLayers(networks, *(arrays[f"cloud.{name}"] for name in _LAYERS))
    parts: list[Any] = [arrays[f"response.{name}"][()] for name in _RESPONSE]
    response = Response(linearised, *parts)
    if "accuracy" in arrays:
        return runs, response, Accuracy(*arrays["accuracy"])
    values = [predict_run(problem, run, arrays["probes"]) for run in runs]
    return runs, response, Probed.of(problem, response, arrays["probes"], values)


def _read_version_1(arrays: Mapping[str, Floats], problem: Problem) -> Parts:
    """Version 0.1 kept one network, neurons that were neither centred nor scaled, and the jitter's kicks."""
    problem.require_mean_field("A form from version 0.1")
    sgd, layers, width = problem.training, arrays["response.layers"], problem.network.width
    (count, _, neurons), leverage = layers.shape, float(arrays["response.leverage"])
    shares = 0.42 * count / np.array([1] + [count - 1] * (count - 1)) if count > 1 else np.ones(1)
    kernel, plain = _kernels(arrays, problem.network.neuron)
    response = Response(
        LinearisedNeurons(kernel, plain, layers, width),
        centred_neurons(arrays["response.cancelled"], count) * (width * count * max(neurons - 1, 1)) ** -0.5,
        np.repeat(np.sqrt(shares), neurons).astype(np.float32),
        arrays["jitter.basis"] @ jitter_root(arrays["jitter.kicks"], arrays["jitter.contractions"], sgd),
        arrays["response.resampling"],
        1.0,
        leverage,
    )
    network = TrainedNetwork(arrays["weights"], kernel.neuron, problem.data.dim)
    accuracy = Accuracy.usual(
        width, len(kernel.landmarks), float(arrays["response.fullness"]), leverage * (count == 1)
    )
    return [(network,)], response, accuracy
