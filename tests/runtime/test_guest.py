"""Living in somebody else's process: imports and forks."""

import os
import subprocess
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="forks")


def python(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return subprocess.run(
        [sys.executable, "-c", code],
        env=inherited | environment,
        capture_output=True,
        text=True,
        check=True,
        timeout=300,
    )


def test_what_prediction_needs_imports_nothing_heavy():
    loaded = python("""
import sys
from widelimit.runtime import archive, arrays, files, memory, progress
from widelimit.numerics.threads import single_blas_thread
with single_blas_thread():
    print(*sys.modules)
""").stdout.split()
    assert "numpy" in loaded
    assert not {"jax", "scipy", "sklearn", "joblib", "rich"} & set(loaded)


@linux_only
def test_a_forked_worker_works_before_jax_has_run_and_says_to_spawn_after():
    lines = python("""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import widelimit as wl

fork = multiprocessing.get_context("fork")
def predict():
    return wl.TrainedNetwork([[2.0, 0.0, 100.0]]).predict([0.0])[0]

with fork.Pool(1) as pool:
    print(pool.apply_async(predict).get(200))
predict()
with fork.Pool(1) as pool:
    try:
        pool.apply_async(predict).get(60)
    except RuntimeError as error:
        print(error)
problem = wl.Problem(wl.Network(4), wl.Table([0.0, 1.0], [0.0, 1.0]), wl.SGD(0.1, 2, 1))
with ProcessPoolExecutor(1, mp_context=fork) as executor:
    try:
        wl.ensemble(problem, [0.0], members=2, executor=executor)
    except RuntimeError as error:
        print(error)
""").stdout.splitlines()
    assert lines[0] == "2.0"
    assert ["Start workers with spawn" in line for line in lines[1:]] == [True, True]
