"""Whatever stops an ensemble, resuming it must end with the moments of an undisturbed run."""

import errno
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, replace
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import widelimit as wl
from widelimit.runtime.archive import read_archive

SOURCE = "wl.Problem(wl.Network(64), wl.Population(lambda x: x[0] ** 2, noise=0.1), wl.SGD(0.1, 4000, 4))"
PROBLEM, X, MEMBERS = eval(SOURCE), [-0.5, 0.7], 200


@pytest.fixture(scope="module")
def undisturbed():
    return wl.ensemble(PROBLEM, X, members=MEMBERS)


def assert_same(runs, undisturbed):
    for found, wanted in zip(astuple(runs.moments), astuple(undisturbed.moments), strict=True):
        np.testing.assert_array_equal(found, wanted)


def saved(path):
    return read_archive(path, "checkpoint", 2)[0]["members"]


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_process_resumes(tmp_path, undisturbed, stop):
    path = tmp_path / "runs"
    script = (
        "import signal, widelimit as wl; signal.signal(signal.SIGINT, signal.default_int_handler); "
        f"wl.ensemble({SOURCE}, {X}, members={MEMBERS}, checkpoint={str(path)!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        wait_for(path)
        process.send_signal(stop)
    assert 0 < saved(path) < MEMBERS
    assert_same(wl.ensemble(PROBLEM, X, members=MEMBERS, checkpoint=path), undisturbed)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, undisturbed, monkeypatch):
    path = tmp_path / "runs"
    wl.ensemble(PROBLEM, X, members=20, checkpoint=path)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space left"):
            wl.ensemble(PROBLEM, X, members=MEMBERS, checkpoint=path)
    assert (list(tmp_path.iterdir()), saved(path)) == ([path], 20)
    assert_same(wl.ensemble(PROBLEM, X, members=MEMBERS, checkpoint=path), undisturbed)


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"x": [-0.5, 0.8]},
        {"problem": replace(PROBLEM, training=wl.SGD(0.1, 4001, 4))},
        {"problem": replace(PROBLEM, data=wl.Population(lambda x: x[0] ** 4, noise=0.1))},
        {"problem": replace(PROBLEM, data=replace(PROBLEM.data, noise=0.11))},
        {"problem": replace(PROBLEM, network=wl.Network(64, wl.Dense("erf")))},
        {"problem": replace(PROBLEM, network=wl.Network(64, init=wl.Normal(0.7)))},
    ],
)
def test_another_problems_checkpoint_is_refused_and_kept(tmp_path, change):
    call = {"problem": PROBLEM, "x": X, "members": 2, "checkpoint": tmp_path / "runs"}
    wl.ensemble(**call)
    before = call["checkpoint"].read_bytes()
    with pytest.raises(ValueError, match="checkpoint of another problem"):
        wl.ensemble(**call | change)
    assert call["checkpoint"].read_bytes() == before


def test_a_foreign_file_or_a_larger_ensemble_is_not_overwritten(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match="not a widelimit checkpoint"):
        wl.ensemble(PROBLEM, X, members=2, checkpoint=tmp_path / "notes")
    wl.ensemble(PROBLEM, X, members=3, checkpoint=tmp_path / "runs")
    with pytest.raises(ValueError, match="already holds 3 members"):
        wl.ensemble(PROBLEM, X, members=2, checkpoint=tmp_path / "runs")


def test_a_checkpoint_of_version_1_resumes(tmp_path, undisturbed):
    path = tmp_path / "runs"
    path.write_bytes(Path(__file__).with_name("version-1.checkpoint").read_bytes())
    assert saved(path) == 150
    runs = wl.ensemble(PROBLEM, X, members=MEMBERS, checkpoint=path)
    np.testing.assert_allclose(
        runs.variance, undisturbed.variance, rtol=1e-3
    )  # Another CPU rounds otherwise.


def test_dask_survives_a_killed_worker_and_serves_solve(tmp_path, undisturbed):
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as caller:
        victim, path = next(iter(client.run(os.getpid).values())), tmp_path / "runs"
        call = {"members": MEMBERS, "executor": client.get_executor(), "checkpoint": path}
        running = caller.submit(wl.ensemble, PROBLEM, X, **call)
        wait_for(path)
        os.kill(victim, signal.SIGKILL)
        assert not running.done()
        assert_same(running.result(), undisturbed)
        remote = wl.solve(PROBLEM, X, method="tangent", executor=client.get_executor())
    np.testing.assert_allclose(remote.variance, wl.solve(PROBLEM, X, method="tangent").variance, rtol=1e-6)


def test_a_tables_checkpoint_of_version_1_resumes_and_then_holds_no_row(tmp_path):
    rows, path = np.linspace(-1, 1, 24).reshape(12, 2) ** 3, tmp_path / "runs"
    table = wl.Table(rows, np.sin(3 * rows[:, 0]))
    problem = wl.Problem(wl.Network(16), table, wl.SGD(0.1, 40, 3))
    call = {"x": rows[:2], "members": 30, "bootstrap": True, "seed": 1}

    def values_held():
        stored = np.concatenate([array.ravel() for array in read_archive(path, "checkpoint", 2)[1].values()])
        return np.isin(np.r_[rows[1:-1].ravel(), table.y].astype(np.float32), stored.astype(np.float32)).sum()

    path.write_bytes(Path(__file__).with_name("version-1-table.checkpoint").read_bytes())
    assert values_held() == 32
    with pytest.raises(ValueError, match="checkpoint of another problem"):
        wl.ensemble(replace(problem, network=wl.Network(16, wl.Dense("erf"))), checkpoint=path, **call)
    runs, fresh = wl.ensemble(problem, checkpoint=path, **call), wl.ensemble(problem, **call)
    np.testing.assert_allclose([runs.variance, runs.error], [fresh.variance, fresh.error], rtol=1e-4)
    assert values_held() == 0


@pytest.mark.parametrize(
    "change",
    [
        {"training": wl.Momentum(0.01, 2, 4)},
        {"training": wl.Adam(0.01, 2, 4, schedule="cosine")},
        {"network": wl.MLP((8,), "leaky_relu")},
        {"loss": "cross_entropy"},
    ],
)
def test_another_recipes_checkpoint_is_refused(tmp_path, change):
    problem = wl.Problem(wl.MLP((8,)), wl.Table(np.arange(8), np.arange(8) % 2), wl.Adam(0.01, 2, 4))
    wl.ensemble(problem, X, members=2, checkpoint=tmp_path / "runs")
    with pytest.raises(ValueError, match="checkpoint of another problem"):
        wl.ensemble(replace(problem, **change), X, members=3, checkpoint=tmp_path / "runs")
