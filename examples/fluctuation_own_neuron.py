"""Check the law of a network of Gaussian bumps against 500 trained networks, in quantiles.png."""

import jax.numpy as jnp
import numpy as np

import widelimit as wl


def bump(x, theta):
    height, centre = theta
    return height * jnp.exp(-((x[0] - centre) ** 2))


problem = wl.Problem(
    wl.Network(256, wl.Neuron(bump, size=2), init=wl.Uniform(-2, 2)),
    wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.2),
    wl.SGD.from_scaling(width=256, alpha=12, t=1, batch_size=4),
)
x = [-0.8, 0.0, 0.5]
law = wl.solve(problem, x)
predictions = np.array([wl.train(problem, member=member).predict(x) for member in range(500)])

print("standard deviation, solved: ", np.sqrt(law.variance))
print("standard deviation, trained:", predictions.std(axis=0, ddof=1))
wl.plot_quantiles(predictions, law).savefig("quantiles.png")
