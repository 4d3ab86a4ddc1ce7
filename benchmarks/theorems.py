"""The paper's Theorems 1 and 2 on real ensembles, and the law under injected noise."""

import argparse

import jax.numpy as jnp
import numpy as np
from common import print_table

import widelimit as wl

X, WIDTHS = np.linspace(-1, 1, 5), (32, 128, 512, 2048)
DATA = wl.Population(lambda x: jnp.sin(2 * x[0]), noise=0.2)


def problem(width, beta=None):
    training = wl.SGD.from_scaling(width=width, alpha=4, t=1, beta=beta, batch_size=1)
    return wl.Problem(wl.Network(width), DATA, training)


def spread_about_the_flow(members):
    """Root mean square of ŷ − flow, which holds a bias as well as the variance, for each β and width."""
    flow, limit = wl.flow(problem(WIDTHS[0])).predict(X), wl.solve(problem(WIDTHS[-1]), X, limit=True)
    wanted = WIDTHS[-1] * limit.variance.mean()
    for beta in (None, 1.0, 0.8, 0.6):
        runs = [wl.ensemble(problem(width, beta), X, members=members) for width in WIDTHS]
        squares = np.array([np.mean(run.variance + (run.mean - flow) ** 2) for run in runs])
        slope = np.polyfit(np.log(WIDTHS), np.log(squares) / 2, 1)[0]
        yield beta or "no noise", *(f"{ratio:.2f}" for ratio in squares * WIDTHS / wanted), f"{slope:.3f}"


def injected_noise(members):
    """On the paper's problem: how far noise moves real networks, and how much of that `solve` misses."""
    x = np.linspace(-1, 1, 25)
    quiet = wl.solve(wl.paper_problem(), x)
    for beta in (1.0, 0.8):
        noisy = wl.paper_problem(beta=beta)
        law, runs = wl.solve(noisy, x), wl.ensemble(noisy, x, members=members)
        means = (np.abs((it.mean - runs.mean) / np.sqrt(runs.variance)).max() for it in (quiet, law))
        gaps = (f"{np.sqrt(np.mean((it.variance / runs.variance - 1) ** 2)):.0%}" for it in (quiet, law))
        yield beta, law.method, *means, *gaps, f"{np.median(runs.error):.0%}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--members", type=int, default=1000)
    members = parser.parse_args().members
    print_table(("β", *(f"Width {width}" for width in WIDTHS), "Slope"), spread_about_the_flow(members))
    header = (
        "β",
        "Method",
        "Mean, noise ignored",
        "Mean",
        "Variance, noise ignored",
        "Variance",
        "Runs' error",
    )
    print_table(header, injected_noise(members // 5))
