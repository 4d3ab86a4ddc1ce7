"""`widelimit reproduce`: the paper's Figure 1, by all three estimators."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Option

from widelimit.cli.options import FigureFile, Seed
from widelimit.cli.output import check_figure, check_outputs, print_columns, save_figure, timed


class Preset(StrEnum):
    QUICK = "quick"
    PAPER = "paper"


class _Effort(NamedTuple):
    members: int
    proxies: int
    proxy_width: int
    mesh: float


_EFFORTS = {Preset.QUICK: _Effort(600, 4, 4_000, 0.08), Preset.PAPER: _Effort(20_000, 16, 10_000, 0.02)}
_TIME_STEP = 600 * 6e-4  # The paper's α·Δs.
_INPUTS, _GRID_INPUTS = 200, 25


def reproduce(
    preset: Annotated[
        Preset, Option(help="quick takes a few minutes; paper has the paper's settings and takes hours.")
    ] = Preset.QUICK,
    members: Annotated[
        int | None, Option(min=2, help="Networks in the ensemble, if not the preset's.")
    ] = None,
    proxies: Annotated[int | None, Option(min=2, help="Grid runs, if not the preset's.")] = None,
    mesh: Annotated[float | None, Option(min=0.001, help="The grid's spacing, if not the preset's.")] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Keep the ensemble here, and resume from it.")
    ] = None,
    plot: FigureFile = Path("widelimit-figure-1.png"),
    seed: Seed = 0,
) -> None:
    """Redraw the paper's Figure 1 by ensemble, grid and particles."""
    check_figure(plot)
    check_outputs([plot, checkpoint])
    import numpy as np

    import widelimit as wl
    from widelimit.plots.fluctuations import plot_variance

    usual = _EFFORTS[preset]
    effort = _Effort(
        members or usual.members, proxies or usual.proxies, usual.proxy_width, mesh or usual.mesh
    )
    problem, x = wl.paper_problem(), np.linspace(-1, 1, _INPUTS)
    some = np.linspace(0, _INPUTS - 1, _GRID_INPUTS).round().astype(int)
    resumed = checkpoint is not None and checkpoint.exists()
    runs, runs_time = timed(
        lambda: wl.ensemble(
            problem, x, members=effort.members, seed=seed, checkpoint=checkpoint, progress=True
        )
    )
    exact = wl.solve(problem, x, seed=seed + 1, limit=True, rtol=0.002).variance[some]
    wl.solve(problem, x, seed=seed)  # Compile first, so that the times below are those of the methods.
    limit, limit_time = timed(lambda: wl.solve(problem, x, seed=seed, limit=True))
    law, law_time = timed(lambda: wl.solve(problem, x, seed=seed))
    settings = {"mesh": effort.mesh, "time_step": _TIME_STEP, "proxy_width": effort.proxy_width}
    grids, grid_time = timed(
        lambda: [
            wl.solve_grid(problem, x[some], seed=seed + run, progress=True, **settings)  # type: ignore[arg-type]
            for run in range(effort.proxies)
        ]
    )

    estimators = {
        f"ensemble of {effort.members:,}": (runs.variance[some], runs_time),
        f"grid, mesh {effort.mesh:g}, {effort.proxies} proxies": (
            np.mean([g.variance for g in grids], 0),
            grid_time,
        ),
        "particles, limit": (limit.variance[some], limit_time),
        "particles, finite steps": (law.variance[some], law_time),
    }
    references = {"worst gap to the limit": exact, "to the ensemble": runs.variance[some]}
    gaps = {
        name: [f"{np.abs(variance / reference - 1).max():.1%}" for variance, _ in estimators.values()]
        for name, reference in references.items()
    }
    print_columns(
        {"estimator": list(estimators), **gaps, "CPU s": [f"{t:,.2f}" for _, t in estimators.values()]}
    )
    save_figure(plot_variance(x, law, limit=limit, runs=runs, grids=grids, grid_x=x[some]), plot)
    print(f"\nThe ensemble's own standard error is {np.median(runs.error):.1%}. The figure is in {plot}.")
    if resumed:
        print(f"The ensemble's time leaves out the members that {checkpoint} already held.")
