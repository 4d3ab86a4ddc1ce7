"""Time and memory of every public function and command: cold, warm, and at ten times each size."""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from common import cpu_seconds, print_table
from survey_jobs import JOBS, Size


class Measure(NamedTuple):
    cold: float
    warm: float
    megabytes: float
    recompiled: int | None


def measure(name, size, check_recompilation):
    """Runs in a process of its own, so that the first call is cold and the peak memory is this job's."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    import jax

    import widelimit as wl

    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        call, times, recompiled = JOBS[name][0](wl, size, 0), [], None
        try:
            while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 0.5):
                start = time.process_time()
                call()
                times.append(time.process_time() - start)
        except wl.UnresolvedError:
            return None
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        if check_recompilation:
            call = JOBS[name][0](wl, size, 1)
            events.clear()
            call()
            recompiled = sum(event.endswith("backend_compile_duration") for event in events)
    return Measure(times[0], min(times[1:]), megabytes, recompiled)


def survey(names, pool):
    pending = {}
    for name in names:
        _, axes, usual = JOBS[name]
        pending[name, None] = pool.submit(measure, name, usual, True)
        for axis in axes:
            pending[name, axis] = pool.submit(
                measure, name, usual._replace(**{axis: 10 * getattr(usual, axis)}), False
            )
    for name in names:
        usual, growth = pending[name, None].result(), dict.fromkeys(Size._fields, "")
        for axis in JOBS[name][1]:
            large = pending[name, axis].result()
            growth[axis] = (
                f"{large.warm / usual.warm:.1f} / {large.megabytes / usual.megabytes:.1f}"
                if large
                else "refused"
            )
        yield (
            name,
            f"{usual.cold:.2g}",
            f"{usual.warm:.2g}",
            round(usual.megabytes),
            usual.recompiled,
            *growth.values(),
        )


def kernel_rates():
    """The hot kernels' rates beside the best that JAX gets from one core of this machine."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax
    import jax.numpy as jnp

    import widelimit as wl
    from widelimit.runtime.compilation import compiled

    tanh = compiled()(lambda z: jax.lax.fori_loop(0, 5000, lambda _, z: jnp.tanh(z + 1), z))
    product, matrix = compiled()(jnp.matmul), np.ones((2048, 2048), np.float32)
    best_tanh = 5000 * 8192 / cpu_seconds(lambda: tanh(np.ones(8192, np.float32)).block_until_ready())[0]
    best_product = 2 * 2048**3 / cpu_seconds(lambda: product(matrix, matrix).block_until_ready())[0]

    paper = 20_000 * 20 * 2000 / cpu_seconds(lambda: wl.train(wl.paper_problem()))[0]
    yield "SGD, the paper's problem", "tanh", paper / 1e9, best_tanh / 1e9, f"{paper / best_tanh:.0%}"
    x = np.random.default_rng(0).normal(size=(1000, 100)) / 10
    wide = wl.Problem(wl.Network(512), wl.Table(x, x[:, 0]), wl.SGD(0.05, 1000, 128))
    rate = 1000 * 4 * 128 * 100 * 512 / cpu_seconds(lambda: wl.train(wide))[0]
    yield "SGD, 100 inputs", "flop", rate / 1e9, best_product / 1e9, f"{rate / best_product:.0%}"
    # A step of the adjoint multiplies the Jacobian by 48 test functions twice, and by 16 stiff modes twice.
    short = wl.Problem(wl.Network(256), wl.Table(x[:, :8] * 10, x[:, 0]), wl.SGD(0.1, 200, 32))
    seconds, solution = cpu_seconds(lambda: wl.backward(short, x[:48, :8], particles=512), 1)
    rate = len(solution.times) * 2 * (2 * 48 + 2 * 16) * 1000 * 10 * 512 / seconds
    yield "The adjoint, 1,000 rows", "flop", rate / 1e9, best_product / 1e9, f"{rate / best_product:.0%}"


def list_kernel_rates():
    return list(kernel_rates())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="survey only the entries whose names hold one of these words")
    parser.add_argument("--processes", type=int, default=1, help="how many entries to measure at once")
    arguments = parser.parse_args()
    chosen = [name for name in JOBS if not arguments.only or any(word in name for word in arguments.only)]
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, context, max_tasks_per_child=1) as processes:
        header = (
            "Entry",
            "Cold s",
            "Warm s",
            "Peak MB",
            "Recompiled",
            *(f"10× {axis}" for axis in Size._fields),
        )
        print_table(header, survey(chosen, processes))
        if not arguments.only or "kernels" in arguments.only:
            header = "Kernel", "Unit", "Billions a second", "This core's best", "Share"
            print_table(header, processes.submit(list_kernel_rates).result())
