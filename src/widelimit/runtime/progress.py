"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta


@contextmanager
def progress_bar(
    description: str, total: int | None, *, show: bool, done: int = 0, expected_seconds: float | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar on standard error, or does nothing unless `show`.

    Args:
        description: What is being done.
        total: The amount of work, in any unit.
        show: Whether to draw anything.
        done: The part of `total` that an earlier run did, which says nothing of the speed.
        expected_seconds: The time to announce at the start.
    """
    if not show:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if expected_seconds is not None:
        console.print(f"{description}: about {timedelta(seconds=round(expected_seconds))} left", markup=False)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    left = TimeRemainingColumn(elapsed_when_finished=True)
    # By default Rich forgets advances after 30 s, and so gives no estimate on just the long jobs.
    with Progress(*columns, left, console=console, redirect_stdout=False, speed_estimate_period=1e9) as bar:
        task = bar.add_task(description, total=total, completed=done)
        bar.advance(task, 0)  # The speed counts from here.
        yield lambda amount: bar.advance(task, amount)
