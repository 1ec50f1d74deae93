"""Options and steps that verbs share. The store is imported on use, so that `--help` stays instant."""

import atexit
import gc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wavescope.cli.output import print_json, printable, say
from wavescope.environment import MAX_THREADS

if TYPE_CHECKING:
    from wavescope.jobs.launch import Worker
    from wavescope.jobs.liveness import Progress
    from wavescope.store.runs import Run, RunRequest
    from wavescope.store.store import Store

Db = Annotated[
    Path | None,
    typer.Option("--db", dir_okay=False, help="Database file. Default: WAVESCOPE_DB, or your data folder."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="Seed of every random choice.")]
Name = Annotated[str | None, typer.Option("--name", help="A name for the run.")]
Detach = Annotated[bool, typer.Option("--detach", help="Queue the job and return at once.")]
Ray = Annotated[str | None, typer.Option("--ray", metavar="ADDRESS", help="Fan out over this Ray cluster.")]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, max=MAX_THREADS, help="CPU threads. Default: PyTorch's.")
]
RunRef = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, the start of it, its name, or `latest`.")
]


def open_store(db: Path | None) -> "Store":
    from wavescope.jobs.sweeping import sweep
    from wavescope.store.store import Store

    store = Store(db)
    sweep(store)
    return store


def key_values(pairs: Sequence[str] | None) -> dict[str, str]:
    """Arguments such as `m=512`, as a dict."""
    split = [pair.partition("=") for pair in pairs or ()]
    for key, equals, _ in split:
        if not (key and equals):
            raise typer.BadParameter(f"expected NAME=VALUE, not {key + equals!r}.")
    return {key: value for key, _, value in split}


def run_job(
    store: "Store",
    request: "RunRequest",
    *,
    as_json: bool,
    detach: bool = False,
    details: "Callable[[Run], None] | None" = None,
    worker: "Worker | None" = None,
) -> "Run":
    """Start a job, follow it, and print its result. `details` prints more for people after the headline."""
    from wavescope.jobs.control import submit

    # On exit Python would search every loaded library for garbage, which takes a tenth of a second.
    atexit.register(gc.freeze)

    return follow(store, submit(store, request, worker), as_json=as_json, detach=detach, details=details)


def follow(
    store: "Store",
    run: "Run",
    *,
    as_json: bool,
    detach: bool = False,
    details: "Callable[[Run], None] | None" = None,
) -> "Run":
    if not detach:
        run = _wait_with_bar(store, run)
    print_run(run, as_json=as_json)
    if details and run.status == "done" and not as_json:
        details(run)
    return run


def print_run(run: "Run", *, as_json: bool) -> None:
    if as_json:
        print_json({**run.summary, "run": run.id, "status": run.status})
    else:
        say(f"Run {run.id} ({run.name}): {run.headline or run.status}")


def _wait_with_bar(store: "Store", run: "Run") -> "Run":
    from rich import progress as bars
    from rich.console import Console

    from wavescope.jobs import control

    console = Console(stderr=True)
    columns = (
        bars.BarColumn(bar_width=24),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.fields[status]}", markup=False),
    )
    say(f"Run {run.id} is queued. Ctrl-C cancels it.", err=True)
    # Redrawn seldom, since the job may be timing on these same cores.
    with bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None, status="")
        tenths_told: set[int] = set()

        def show(progress: "Progress") -> None:
            status = printable(progress.describe())
            bar.update(task, completed=progress.done, total=progress.total or None, status=status)
            tenth = int(10 * progress.fraction)
            if not console.is_terminal and progress.total and tenth not in tenths_told:
                tenths_told.add(tenth)
                say(f"{progress.fraction:4.0%} {status}", err=True)

        try:
            return control.succeeded(control.wait(store, run.id, show))
        except KeyboardInterrupt:
            return control.succeeded(control.cancel(store, run.id))
