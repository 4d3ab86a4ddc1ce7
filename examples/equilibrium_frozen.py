"""Without decay, the amplitudes keep for ever what the data cannot see. Draws frozen.png."""

import numpy as np

import widelimit as wl

x = np.linspace(-1, 1, 8)
data = wl.Table(x, np.sin(np.pi * x))
weights = np.random.default_rng(0).normal(size=(200, 3)) * [1, 4, 2]

flows = [wl.frozen_flow(weights, data, amplitude_decay=decay) for decay in (0, 0.01)]
for flow in flows:
    left = np.sqrt(np.mean(flow.null_component(np.inf) ** 2))
    print(f"decay {flow.amplitude_decay:g}: rank {flow.rank} of 200, null component at the end {left:.3f}")

wl.plot_frozen_flows(*flows, times=np.logspace(-1, 4, 100)).savefig("frozen.png")
