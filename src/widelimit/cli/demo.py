"""`widelimit demo`: the paper's experiment from one solve."""

from pathlib import Path
from typing import Annotated

from typer import Option

from widelimit.cli.options import FigureFile, Seed
from widelimit.cli.output import check_figure, check_outputs, print_columns, save_figure, timed


def demo(
    members: Annotated[
        int | None, Option(min=2, help="Also train this many real networks, to compare.")
    ] = None,
    plot: FigureFile = Path("widelimit-demo.png"),
    seed: Seed = 0,
) -> None:
    """Get the variance of a large ensemble from one solve."""
    check_figure(plot)
    check_outputs([plot])
    import numpy as np

    import widelimit as wl
    from widelimit.plots.fluctuations import plot_variance

    problem, x = wl.paper_problem(), np.linspace(-1, 1, 97)
    width, training = problem.network.width, problem.training
    limit, first = timed(lambda: wl.solve(problem, x, seed=seed, limit=True))
    law, seconds = timed(lambda: wl.solve(problem, x, seed=seed))
    columns = {
        "x": ("+.3f", x),
        "mean": ("+.5f", law.mean),
        "variance": (".5f", width * law.variance),
        "initial weights": (".5f", width * law.init_variance),
        "batch order": (".5f", width * law.sgd_variance),
        "error": (".1%", law.error),
        "limit": (".5f", width * limit.variance),
    }
    runs, remarks = None, [f"One solve took {seconds:.2f} CPU s ({first:.1f} s the first time, with set-up)."]
    if members:
        runs, spent = timed(lambda: wl.ensemble(problem, x, members=members, seed=seed, progress=True))
        columns |= {"ensemble": (".5f", width * runs.variance), "its error": (".0%", runs.error)}
        remarks.append(
            f"Training {members:,} networks took {spent:.1f} CPU s: {spent / seconds:,.0f} times as long."
        )

    print(f"y = x^3 + noise, learnt by {width:,} tanh neurons in {training.steps:,} steps of SGD.")
    print("Variances are over retrainings, times the width.\n")
    print_columns(
        {name: [format(value, style) for value in values[::4]] for name, (style, values) in columns.items()}
    )
    save_figure(plot_variance(x, law, limit=limit, runs=runs), plot)
    print("", *remarks, f"The figure is in {plot}.", sep="\n")
