"""Solve for the end of noisy training, check it against a simulation, and draw it in gibbs.png."""

import numpy as np

import widelimit as wl

x = np.linspace(-1, 1, 32)
data = wl.Table(x, np.sin(np.pi * x))
queries = [-0.9, -0.5, 0.25, 0.75]
penalties = {"amplitude_decay": 0.01, "hidden_decay": 0.001}

limit = wl.gibbs(data, temperature=0.001, **penalties)
run = wl.langevin(data, queries, temperature=0.001, width=256, step_size=1.0, steps=100_000, **penalties)

np.set_printoptions(precision=4)
print("prediction, solved:   ", limit.predict(queries))
print("prediction, simulated:", run.mean)
print("deviation, solved:    ", np.sqrt(np.diag(limit.covariance(queries, width=256))))
print("deviation, simulated: ", np.sqrt(np.diag(run.covariance)))
for name, (value, bound) in limit.bounds.items():
    print(f"{name:>26} {value:10.4g} <= {bound:.4g}")

wl.plot_gibbs(limit, network=run.network).savefig("gibbs.png")
