"""What figures call a neuron's parameters."""

from widelimit.problem.neurons import AnyNeuron, Dense


def parameter_names(neuron: AnyNeuron, inputs: int) -> list[str]:
    """An axis label for each parameter, in their order."""
    if not isinstance(neuron, Dense):
        return [f"parameter θ[{index}]" for index in range(neuron.size)]

    def numbered(name: str, count: int) -> list[str]:
        return [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]

    return [
        *numbered("amplitude a", neuron.amplitude * neuron.outputs),
        *numbered("weight w", inputs),
        "bias b",
    ]
