"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta


def time_left(elapsed: float, finished: float, remaining: float, expected: float | None) -> str:
    """The bar's estimate: from the mean speed so far, or from `expected` seconds until there is a speed."""
    if not remaining:
        return f"took {timedelta(seconds=round(elapsed))}"
    if finished:
        return f"{timedelta(seconds=round(elapsed * remaining / finished))} left"
    if expected is not None and expected > elapsed:
        return f"about {timedelta(seconds=round(expected - elapsed))} left"
    return "estimating the time left"


@contextmanager
def progress_bar(
    description: str, total: int, *, show: bool, done: int = 0, expected_seconds: float | None = None
) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar on standard error, or does nothing unless `show`.

    Args:
        description: What is being done.
        total: The amount of work, in any unit.
        show: Whether to draw anything.
        done: The part of `total` that an earlier run did, which says nothing of the speed.
        expected_seconds: The time to announce before any work has finished.
    """
    if not show:
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, Task, TextColumn
    from rich.text import Text

    class TimeLeftColumn(ProgressColumn):
        # Rich's own column needs two advances within 30 s, so it stays blank on just the long jobs.
        def render(self, task: Task) -> Text:
            finished, remaining = task.completed - done, max(total - task.completed, 0)
            return Text(time_left(task.elapsed or 0.0, finished, remaining, expected_seconds))

    console = Console(stderr=True)
    if expected_seconds is not None and not (console.is_terminal or console.is_jupyter):
        # A log gets the bar only at the end.
        console.print(Text(f"{description}: {time_left(0.0, 0, total - done, expected_seconds)}"))
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeLeftColumn(), console=console, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total, completed=done)
        yield lambda amount: bar.advance(task, amount)
