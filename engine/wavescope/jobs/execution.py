"""A run's life inside the process that does it: wait in line, work, record how it ended."""

import os
import pkgutil
import time
from collections.abc import Callable
from contextlib import ExitStack

from wavescope.engines import engine_of
from wavescope.environment import describe_machine
from wavescope.errors import WavescopeError
from wavescope.jobs.control import current_runs, end_run, enqueue, queue_of
from wavescope.jobs.job import Job, Outcome, replace_rows
from wavescope.jobs.liveness import JobFiles, Progress
from wavescope.jobs.sweeping import sweep
from wavescope.store.runs import Run, RunRequest, new_run_id, utc_now
from wavescope.store.store import RunError, Store

Task = Callable[[Job], Outcome]


def execute(store: Store, run_id: str, task: Task | None = None) -> None:
    """Do a queued run, whose lock the caller holds. A failure is recorded and raised again."""
    if not _wait_for_turn(store, run_id):
        return
    try:
        with store.write() as db:
            [run] = db.runs("id = ?", run_id)
            if run.status != "queued":
                return
            db.update_run(run_id, status="running", started_at=run.started_at or utc_now())
            db.describe(run_id, describe_machine())
            [run] = db.runs("id = ?", run_id)
        print(f"{time.strftime('%H:%M:%S')} started {run.task}: {run.name}")
        outcome = (task or _task_of(run))(Job(store, run))
        with store.write() as db:
            if end_run(db, run_id, "done", headline=outcome.headline, summary=outcome.summary):
                replace_rows(db, run_id, outcome.tables)
    except (Exception, SystemExit) as error:
        with store.write() as db:
            end_run(db, run_id, "failed", error=_explain(error, run_id))
            if isinstance(error, WavescopeError) and error.of_input:
                db.describe(run_id, {"failed_on": "input"})
        raise
    print(f"{time.strftime('%H:%M:%S')} done: {outcome.headline}")


def execute_here(store: Store, request: RunRequest, task: Task | None = None) -> Run:
    """Record work that must happen in the caller's process, such as a search over a live model."""
    run_id = new_run_id()
    files = JobFiles(store.folder, run_id)
    sweep(store)
    with ExitStack() as held:
        with store.arriving():
            held.enter_context(files.lock())
            held.callback(files.clean)
            files.begin(0)  # no pid: cancelling must not kill the user's own program
            enqueue(store, run_id, request)
        execute(store, run_id, task)
    return store.run(run_id)


def _wait_for_turn(store: Store, run_id: str) -> bool:
    """Wait for every run that was queued earlier, since two timing jobs at once spoil both."""
    while True:
        ids = [run.id for run in queue_of(current_runs(store))]
        if run_id not in ids:
            return False
        files = JobFiles(store.folder, run_id)
        if (place := ids.index(run_id)) == 0:
            files.report(Progress(message="Starting"))
            return True
        files.report(Progress(message=f"Queued behind {ids[place - 1]}"))
        JobFiles(store.folder, ids[place - 1]).watch()


def _task_of(run: Run) -> Task:
    tasks = engine_of(run.kind).tasks
    if run.task not in tasks:
        raise RunError(f"This Wavescope has no {run.kind} task {run.task!r}.")
    task: Task = pkgutil.resolve_name(tasks[run.task])
    return task


def _explain(error: BaseException, run_id: str) -> str:
    if isinstance(error, WavescopeError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return f"{os.strerror(error.errno)}: {error.filename or 'a file that the job needs'}."
    return f"Unexpected {type(error).__name__}: {error}. `wavescope log {run_id}` shows the traceback."
