"""The paper's grid scheme on the paper's problem: its error and time by mesh, beside the particle method."""

import argparse
import time

import numpy as np
from common import cpu_seconds, print_table

import widelimit as wl


def rows(meshes):
    problem, x = wl.paper_problem(), np.linspace(-1, 1, 25)
    exact = wl.solve(problem, x, limit=True, rtol=0.001, seed=1)

    def errors(law):
        gap = np.abs(law.variance / exact.variance - 1)
        return f"{gap.max():.1%}", f"{np.median(gap):.1%}", np.median(law.init_variance / exact.init_variance)

    particles, law = cpu_seconds(lambda: wl.solve(problem, x, limit=True))
    yield "particles", *errors(law), particles, 1
    for mesh in meshes:
        start = time.process_time()
        law = wl.solve_grid(problem, x, mesh=mesh)
        seconds = time.process_time() - start
        yield f"grid, mesh {mesh}", *errors(law), round(seconds), f"{seconds / particles:,.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshes", type=float, nargs="+", default=[0.08, 0.04, 0.02, 0.0125])
    header = "Method", "Worst error", "Median error", "Share of initial part found", "CPU s", "Times slower"
    print_table(header, rows(parser.parse_args().meshes))
