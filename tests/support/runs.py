"""Make runs in any state, without a job process."""

from contextlib import contextmanager

from wavescope.jobs.control import end_run, enqueue
from wavescope.jobs.execution import execute_here
from wavescope.jobs.liveness import JobFiles
from wavescope.store.runs import RunRequest, new_run_id

HOSTILE = "=top.__a__*b* <b>x</b> ![i](x.png) :smile: $a$ '\"; DROP TABLE runs; -- 波形"


def run_here(store, request, task=None):
    """Do a request in this process, which is quicker than a job. `task` replaces the engine's own."""
    return execute_here(store, request, task)


def ended_run(store, kind, status="failed", name="ended", task="none", **changes):
    run = enqueue(store, new_run_id(), RunRequest(kind, task, name))
    with store.write() as db:
        end_run(db, run.id, status, **changes)
    return store.run(run.id)


@contextmanager
def running_run(store, kind, name="running", task="none"):
    run_id = new_run_id()
    with JobFiles(store.folder, run_id).lock():
        enqueue(store, run_id, RunRequest(kind, task, name))
        with store.write() as db:
            db.update_run(run_id, status="running")
        yield store.run(run_id)
