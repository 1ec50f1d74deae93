"""Start, watch, cancel and resume jobs. The CLI and the dashboard both come through here."""

import json
import os
import shlex
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from wavescope.files.temporary import sweep_temporary
from wavescope.jobs.launch import Worker, launch
from wavescope.jobs.liveness import JobFiles, Progress
from wavescope.processes import kill_tree
from wavescope.store.connection import StoreError, unusable
from wavescope.store.runs import Run, RunRequest, Status, new_run_id, utc_now
from wavescope.store.session import Session
from wavescope.store.store import RunError, Store

_MAX_SEED = 2**63 - 1  # the column is a BIGINT
_LOG_TAIL_BYTES = 200_000  # a page still draws this much at once
_FULL_BELOW_BYTES = 4 << 20  # a failed write gives back a few blocks, so a full disk is not quite empty


def submit(store: Store, request: RunRequest, worker: Worker | None = None) -> Run:
    """Queue a run in a process of its own, which outlives the caller. That may have been forked ahead."""
    run_id = new_run_id()
    with _worker(store, run_id, worker):
        return enqueue(store, run_id, request)


def enqueue(store: Store, run_id: str, request: RunRequest) -> Run:
    """Store a request. Whoever will do it must already hold the job's lock, and be `arriving`."""
    if not 0 <= request.seed <= _MAX_SEED:
        raise RunError(f"The seed must be between 0 and {_MAX_SEED}, not {request.seed}.")
    files = [store.keep("input", name, path) for name, path in request.inputs.items()]
    with store.write() as db:
        now = utc_now()
        run = Run(
            id=run_id,
            kind=request.kind,
            task=request.task,
            name=request.name,
            params=dict(request.params),
            seed=request.seed,
            parent_id=request.parent_id,
            executes=request.executes,
            command=shlex.join(["wavescope", *request.command]) if request.command else "",
            created_at=now,
            queued_at=now,
        )
        db.add_run(run)
        for file in files:
            store.record(db, run_id, file)
        return db.runs("id = ?", run_id)[0]


def resume(store: Store, run_id: str) -> Run:
    """Queue a run that stopped early again. Its task goes on from what is stored."""
    run = current_run(store, run_id)
    if not run.resumable:
        state = run.status if run.origin == "local" else "from another machine"
        raise RunError(f"Run {run.id} is {state}, so it cannot be resumed. Use `wavescope rerun {run.id}`.")
    with _worker(store, run.id), store.write() as db:
        if db.runs("id = ?", run.id)[0].resumable:
            db.update_run(run.id, status="queued", queued_at=utc_now(), finished_at=None, error=None)
        return db.runs("id = ?", run.id)[0]


def cancel(store: Store, run_id: str) -> Run:
    """Stop a job now. Batches are atomic, so a kill is safe and needs no help from the task."""
    files = JobFiles(store.folder, run_id)
    with store.write() as db:
        # While the database is held, the job cannot be in the middle of a write.
        pid = files.pid() if end_run(db, run_id, "cancelled") else None
        if pid:
            kill_tree(pid)
    if pid:
        with files.lock():
            files.clean()
        sweep_temporary()
    return store.run(run_id)


def end_run(db: Session, run_id: str, status: Status, **changes: object) -> bool:
    """End a run unless it has ended already, and say whether it had not."""
    active = any(run.active for run in db.runs("id = ?", run_id))
    if active:
        db.update_run(run_id, status=status, finished_at=utc_now(), **changes)
    return active


def current_runs(store: Store, kind: str | None = None) -> list[Run]:
    """The stored runs, newest first, with those whose process has died marked as interrupted."""
    return [_checked(store, run) for run in store.runs(kind)]


def current_run(store: Store, reference: str) -> Run:
    return _checked(store, store.run(reference))


def queue_of(runs: list[Run]) -> list[Run]:
    """The runs that have not ended, in the order in which they take their turns."""
    return sorted((run for run in runs if run.active), key=lambda run: (run.queued_at, run.id))


def progress_of(store: Store, run: Run) -> Progress:
    return JobFiles(store.folder, run.id).progress()


def read_log(store: Store, run_id: str) -> str:
    """The end of what the job has printed."""
    path = store.log_path(run_id)
    if not path.exists():
        return ""
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _LOG_TAIL_BYTES))
        return log.read().decode(errors="replace")


def wait(store: Store, run_id: str, on_progress: Callable[[Progress], None] = lambda _: None) -> Run:
    """Block until the run has ended."""
    while True:
        JobFiles(store.folder, run_id).watch(on_progress)
        run = current_run(store, run_id)
        if not run.active:
            return run


def complete(store: Store, request: RunRequest) -> Run:
    """Submit, wait, and raise unless the run succeeds."""
    return succeeded(wait(store, submit(store, request).id))


def succeeded(run: Run) -> Run:
    if run.status == "failed":
        raise RunError(run.error)
    if run.status != "done":
        cause = f" {run.error}" if run.error else ""
        raise RunError(f"Run {run.id} was {run.status}.{cause} `wavescope resume {run.id}` goes on with it.")
    return run


def _checked(store: Store, run: Run) -> Run:
    if not run.active or (files := JobFiles(store.folder, run.id)).alive():
        return run
    # A job that runs out of disk cannot record why it stopped.
    full = shutil.disk_usage(store.path).free < _FULL_BELOW_BYTES
    cause = "No space left on device." if full else "The job's process was killed or crashed."
    error = f"{cause} What it had measured is kept."
    try:
        with store.write() as db:
            # Asked again with the database held: the run may have been resumed since.
            if not files.alive() and end_run(db, run.id, "interrupted", error=error):
                files.clean()
            return next(iter(db.runs("id = ?", run.id)), run)
    except StoreError:  # full, read-only or held: still tell the truth, and record it another time
        stored = store.run(run.id)
        return replace(stored, status="interrupted", error=error) if stored.active else stored


@contextmanager
def _worker(store: Store, run_id: str, launched: Worker | None = None) -> Iterator[None]:
    """Start a worker that holds the job's lock during the block, and looks for its run afterwards.

    So a queued run never lacks a live process, even if the caller is killed half way.
    """
    store.runs()  # an unusable database is reported before anything is written beside it
    with store.arriving(), _started(store, run_id, launched):
        yield


@contextmanager
def _started(store: Store, run_id: str, launched: Worker | None) -> Iterator[None]:
    log_path = store.log_path(run_id)
    try:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log_path.touch()
        worker = launched or launch()
    except OSError as error:
        raise unusable(store.folder, error) from error
    with worker.orders, worker.replies:
        with suppress(BrokenPipeError):  # it has ended, and its last words say why
            os.write(
                worker.orders.fileno(), json.dumps([str(store.path), run_id, str(log_path)]).encode() + b"\n"
            )
        cause = "is the disk full?"
        while (line := worker.replies.readline()) != b"ready\n":
            if not line:
                raise StoreError(f"The job could not start in {store.folder}: {cause}")
            cause = line.decode(errors="replace").strip() or cause
        yield
