"""`widelimit reproduce`: the paper's Figure 1, by all three estimators, in as many sittings as it takes."""

import time
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Option

from widelimit.cli.options import FigureFile, Seed
from widelimit.cli.output import check_figure, check_outputs, print_columns, save_figure, tell, timed

if TYPE_CHECKING:
    from widelimit.cli.experiment import Experiment


class Preset(StrEnum):
    QUICK = "quick"
    PAPER = "paper"


class Workload(NamedTuple):
    """How much of the experiment is wanted."""

    members: int
    proxies: int
    proxy_width: int
    mesh: float


_PRESETS = {Preset.QUICK: Workload(600, 4, 4_000, 0.08), Preset.PAPER: Workload(20_000, 16, 10_000, 0.02)}
_PAPERS_CHECKPOINT = Path("widelimit-paper.checkpoint")


def reproduce(
    preset: Annotated[
        Preset, Option(help="quick takes a few minutes; paper has the paper's settings and takes hours.")
    ] = Preset.QUICK,
    members: Annotated[
        int | None, Option(min=2, help="Networks in the ensemble, if not the preset's.")
    ] = None,
    proxies: Annotated[int | None, Option(min=0, help="Grid runs, if not the preset's.")] = None,
    mesh: Annotated[float | None, Option(min=0.001, help="The grid's spacing, if not the preset's.")] = None,
    checkpoint: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Keep the ensemble here and the grid runs in FILE.grids, and resume from them. "
            f"The paper preset uses {_PAPERS_CHECKPOINT} by default.",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(
            min=0, help="Start no more work after this long, and report on what has been run. 0 only reports."
        ),
    ] = None,
    plot: FigureFile = Path("widelimit-figure-1.png"),
    seed: Seed = 0,
) -> None:
    """Redraw the paper's Figure 1 by ensemble, grid and particles."""
    deadline = time.monotonic() + 60 * (float("inf") if minutes is None else minutes)
    checkpoint = checkpoint or (_PAPERS_CHECKPOINT if preset == Preset.PAPER else None)
    check_figure(plot)
    check_outputs([plot, checkpoint, checkpoint and Path(f"{checkpoint}.grids")])
    from widelimit.cli.experiment import Experiment

    given = {"members": members, "proxies": proxies, "mesh": mesh}
    wanted = _PRESETS[preset]._replace(**{name: it for name, it in given.items() if it is not None})  # type: ignore[arg-type]
    with TemporaryDirectory() as folder:
        experiment = Experiment(*wanted, seed, checkpoint or Path(folder) / "checkpoint")
        if checkpoint:
            tell(f"progress is kept in {checkpoint}; stop at any time, and the same command resumes.")
        experiment.run(deadline)
        _report(experiment, wanted, plot, seed)


def _report(experiment: "Experiment", wanted: Workload, plot: Path, seed: int) -> None:
    import numpy as np

    import widelimit as wl
    from widelimit.plots.fluctuations import plot_variance

    problem, x, some = experiment.problem, experiment.x, experiment.grid_queries
    runs, grids = experiment.ensemble(), experiment.grids()
    exact = wl.solve(problem, x, seed=seed + 1, limit=True, rtol=0.002)
    references = {"worst gap to the limit": exact.variance[some]}
    wl.solve(problem, x, seed=seed, method="adjoint")  # Compile first, so that the times are the methods'.
    limit, limit_time = timed(lambda: wl.solve(problem, x, seed=seed, limit=True))
    law, law_time = timed(lambda: wl.solve(problem, x, seed=seed, method="adjoint"))
    estimators = {}
    if runs is not None:
        references["to the ensemble"] = runs.variance[some]
        estimators[f"ensemble of {runs.members:,}"] = runs.variance[some], experiment.ensemble_seconds
    if grids:
        name = f"grid, mesh {wanted.mesh:g}, {len(grids)} proxies"
        estimators[name] = np.mean(grids, axis=0), experiment.grid_seconds()
    estimators["particles, limit"] = limit.variance[some], limit_time
    estimators["particles, finite steps"] = law.variance[some], law_time
    gaps = {
        name: [f"{np.abs(variance / other - 1).max():.1%}" for variance, _ in estimators.values()]
        for name, other in references.items()
    }
    print_columns(
        {"estimator": list(estimators), **gaps, "CPU s": [f"{t:,.2f}" for _, t in estimators.values()]}
    )
    save_figure(plot_variance(x, law, limit=limit, runs=runs, grids=grids, grid_x=x[some]), plot)
    trained = 0 if runs is None else runs.members
    print(
        f"\nRun so far: {trained:,} of {wanted.members:,} networks, {len(grids)} of {wanted.proxies} grids."
    )
    if runs is not None:
        print(f"The ensemble's own standard error is {np.median(runs.error):.1%}.")
    if experiment.resumed:
        print(f"Its time leaves out the {experiment.resumed:,} networks that the checkpoint already held.")
    print(f"The figure is in {plot}.")
