"""What one real run costs, beside a bare vmapped JAX loop and eager PyTorch."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from common import print_table, seconds_of
from network_cases import pytorch_run

import widelimit as wl

ROWS, INPUTS = 900, 8
RNG = np.random.default_rng(0)
X = RNG.normal(size=(ROWS, INPUTS)).astype(np.float32)
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def compare(problem, members, peer, its_members):
    """Warm CPU ms a member, ours and the peer's, and their ratio. They take turns, as machines drift."""
    calls = partial(wl.ensemble, problem, X[:5], members=members), peer
    times = np.array([[seconds_of(call, 0.2) for call in calls] for _ in range(10)])[1:] / [
        members,
        its_members,
    ]
    return *np.median(1e3 * times, axis=0), f"{np.median(np.divide(*times.T)):.3g}"


def bare_loop(width, steps, batch, members):
    """Members under vmap, with every batch drawn before the loop, which is the fastest plain way."""

    def member(key):
        start, rows = jax.random.split(key)
        theta = jax.random.normal(start, (INPUTS + 2, width)) / jnp.array([1] + [3] * (INPUTS + 1))[:, None]

        def output(theta, x):
            return jnp.tanh(x @ theta[1:-1] + theta[-1]) @ theta[0] / width

        def step(theta, rows):
            x, y = jnp.asarray(X)[rows], jnp.asarray(Y)[rows]
            gradient = jax.grad(lambda theta: jnp.mean((y - output(theta, x)) ** 2) / 2)(theta)
            return theta - 0.1 * width * gradient, None

        return output(jax.lax.scan(step, theta, jax.random.randint(rows, (steps, batch), 0, ROWS))[0], X[:5])

    run, keys = jax.jit(jax.vmap(member)), jax.random.split(jax.random.key(0), members)
    return lambda: run(keys).block_until_ready()


def rows():
    table = wl.Table(X, Y)
    for width, steps, batch, members in [(64, 100, 8, 1024), (256, 1000, 32, 16)]:
        problem = wl.Problem(wl.Network(width), table, wl.SGD(0.1, steps, batch))
        figures = compare(problem, members, bare_loop(width, steps, batch, members), members)
        yield f"Width {width}, {steps:,} steps, batches of {batch}", "Bare vmapped JAX", *figures
    for hidden, epochs, batch in [((128,), 50, 32), ((64, 64), 50, 32), ((100,), 200, 200)]:
        problem = wl.Problem(wl.MLP(hidden), table, wl.Adam(3e-3, epochs, batch, 0.01))
        figures = compare(problem, 16, partial(pytorch_run, problem), 1)
        yield f"MLP {hidden}, Adam, {epochs} epochs, batches of {batch}", "Eager PyTorch", *figures


if __name__ == "__main__":
    torch.set_num_threads(1)
    print_table(["Member", "Peer", "Ours, CPU ms", "The peer's", "Ours over the peer"], rows())
