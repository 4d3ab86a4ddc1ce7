"""Reach a stationary network by two routes, and certify both beside an untrained one."""

import numpy as np

import widelimit as wl

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (60, 2))
data = wl.Table(X, np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 0])
penalties = {"amplitude_decay": 0.003, "hidden_decay": 0.003}
weights = rng.normal(size=(16, 4))  # Rows (a, w, b), as if they came from another library.

descent = wl.gradient_flow(data, start=weights, **penalties)
print(f"J falls from {descent.objectives[0]:.4f} to {descent.objectives[-1]:.4f}")

networks = {
    "untrained": weights,
    "gradient flow": descent.network,
    "projection and Newton": wl.stationary(data, start=weights, **penalties),
}
for name, network in networks.items():
    print(f"{name:>22}: worst residual {wl.certify(network, data, **penalties).worst:.1e}")
