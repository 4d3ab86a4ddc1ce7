"""An ensemble on one and on two single-core Dask workers. Pinning workers to cores needs Linux."""

import os
import time

import numpy as np
from common import print_table
from distributed import Client, LocalCluster

import widelimit as wl

MEMBERS = 60


def wall_seconds(workers):
    options = {"n_workers": workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        for process, core in zip(
            client.run(os.getpid).values(), sorted(os.sched_getaffinity(0)), strict=False
        ):
            for thread in os.listdir(f"/proc/{process}/task"):
                os.sched_setaffinity(int(thread), {core})
        for members in (8, MEMBERS):  # The first round compiles.
            start = time.perf_counter()
            wl.ensemble(
                wl.paper_problem(), np.linspace(-1, 1, 25), members=members, executor=client.get_executor()
            )
        return time.perf_counter() - start


if __name__ == "__main__":
    one, two = wall_seconds(1), wall_seconds(2)
    print_table(
        ("Workers", f"Wall s for {MEMBERS} members", "Speed-up"), [(1, one, 1.0), (2, two, one / two)]
    )
