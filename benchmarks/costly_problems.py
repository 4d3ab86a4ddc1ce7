"""Wide networks with long training, drawn at random, and the real ensembles that they are held against.

`python costly_problems.py` trains the ensembles that `reference/costly.json` lacks. Tune on lower seeds.
"""

import argparse
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from random_problems import log_uniform, stable_step, with_smaller_step

import widelimit as wl

QUERIES, SEEDS, FILE = 16, range(1000, 1040), Path(__file__).parent / "reference" / "costly.json"
# In multiplications of a matrix product. A run takes up to about 0.12 s, and an ensemble about 25 s.
MOST_RUN_WORK, ENSEMBLE_WORK, MEMBERS = 4e9, 8e11, (256, 1024)
ACTIVATIONS = ["tanh", "tanh", "tanh", "erf", "sigmoid", "softplus", "gelu", "silu"]
# Neurons must pass a saddle to learn the product and the square.
TARGETS = {
    "sine": lambda x: jnp.sin(2 * x[0]) + x[-1] / 2,
    "teacher": lambda x: jnp.tanh(2 * x[0]) - 0.7 * jnp.tanh(x.sum(axis=0) / len(x) ** 0.5 + 0.5),
    "bump": lambda x: jnp.exp(-((x[0] + x[-1] / 2) ** 2)),
    "ramp": lambda x: jnp.logaddexp(0, 3 * x[0]) / 2 - x[-1] / 3,
    "product": lambda x: x[0] * x[-1] + jnp.tanh(x.sum(axis=0)) / 2,
    "square": lambda x: (x[0] ** 2 - 1) / 2,
}


@dataclass(frozen=True)
class Target:
    name: str

    def __call__(self, x):
        return TARGETS[self.name](x)


def run_work(width, steps, batch, inputs, activation):
    return (
        steps * batch * (width * (inputs + (70 if activation in ("softplus", "gelu") else 15)) + 400 * inputs)
    )


def draw(seed):
    """A problem, its queries, the name of its target, and the work of one run. Every third is a table."""
    rng = np.random.default_rng([2, seed])
    inputs, activation = round(log_uniform(rng, 0.8, 30)), str(rng.choice(ACTIVATIONS))
    work = np.inf
    while work > MOST_RUN_WORK:
        width, steps, batch = (
            round(log_uniform(rng, *ends)) for ends in ((500, 5000), (1000, 20000), (4, 64))
        )
        work = run_work(width, steps, batch, inputs, activation)
    target, noise = Target(str(rng.choice(list(TARGETS)))), float(rng.choice([0.03, 0.1, 0.1, 0.3]))
    law = wl.Normal(1.0, dim=inputs) if rng.random() < 0.4 else wl.Uniform(-1.0, 1.0, dim=inputs)
    data, queries = wl.Population(target, law, noise), law.sample(rng, QUERIES, inputs)
    if seed % 3 == 2:
        x = law.sample(rng, round(log_uniform(rng, 200, 3000)), inputs)
        data = wl.Table(x, np.asarray(target(x.T)) + noise * rng.normal(size=len(x)))
    init = None if rng.random() < 0.5 else wl.Normal(log_uniform(rng, 0.1, 1))
    network = wl.Network(width, wl.Dense(activation), init)
    step = min(log_uniform(rng, 0.02, 0.3), stable_step(network, data, batch, rng) / 4)
    decay = 0.0 if rng.random() < 0.7 else log_uniform(rng, 1e-4, 1e-2)
    average = 0.0 if rng.random() < 0.9 else rng.uniform(0.05, 0.5)
    problem = wl.Problem(network, data, wl.SGD(step, steps, batch, decay, average=average))
    return problem, queries, target.name, work


def reference(seed, ensemble_work=ENSEMBLE_WORK):
    """The moments of real runs. If one diverges, the step is cut by 30% and they start again."""
    problem, x, _, work = draw(seed)
    members = int(np.clip(ensemble_work / work, *MEMBERS))
    for cuts in range(20):
        with suppress(wl.DivergenceError):
            runs = wl.ensemble(with_smaller_step(problem, cuts), x, members=members, seed=1000)
            moments = ("mean", "variance", "error", "mean_error")
            rounded = {name: [float(f"{each:.6g}") for each in getattr(runs, name)] for name in moments}
            return {"members": members, "cuts": cuts, **rounded}
    raise wl.DivergenceError(f"Problem {seed} diverges at any step size.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[SEEDS.start, SEEDS.stop])
    parser.add_argument("--file", type=Path, default=FILE)
    parser.add_argument("--work", type=float, default=ENSEMBLE_WORK)
    arguments = parser.parse_args()
    known = json.loads(arguments.file.read_text()) if arguments.file.exists() else {}
    for seed in range(*arguments.seeds):
        if str(seed) not in known:
            known[str(seed)] = reference(seed, arguments.work)
            lines = (f'"{key}": {json.dumps(value)}' for key, value in known.items())
            arguments.file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
