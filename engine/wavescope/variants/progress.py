"""What a search in the user's own process is doing, on stderr."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

Show = Callable[[float, str], None]
"""Takes the share that is done, and what is being done now."""

_REDRAW_S = 0.25
_LINE_S = 3.0  # between lines, where there is no terminal to draw a bar on


@contextmanager
def progress_bar(enabled: bool) -> Iterator[Show]:
    console = Console(stderr=True)
    live = console.is_terminal or console.is_jupyter
    columns = (
        bars.BarColumn(bar_width=24),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False),
    )
    # No thread redraws the bar: it would disturb the timings.
    bar = bars.Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    task = bar.add_task("", total=1)
    due = 0.0

    def show(share: float, message: str) -> None:
        nonlocal due
        news = live and message != bar.tasks[0].description
        if not enabled or (time.monotonic() < due and not news):
            return
        due = time.monotonic() + (_REDRAW_S if live else _LINE_S)
        if live:
            bar.update(task, completed=min(share, 0.99), description=message, refresh=True)
        else:
            console.out(f"wavescope {min(share, 0.99):4.0%} {message}", highlight=False)

    if enabled and live:
        with bar:
            yield show
    else:
        yield show


def part(show: Show, start: float, stop: float) -> Show:
    """For a stage that takes the bar from `start` to `stop`."""
    return lambda share, message: show(start + (stop - start) * min(share, 1.0), message)
