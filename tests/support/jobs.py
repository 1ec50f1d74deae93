"""Real job processes that run the engine in `counting/`."""

import re
import time
from pathlib import Path

from wavescope.jobs import control
from wavescope.jobs.liveness import JobFiles
from wavescope.store.runs import RunRequest

COUNTING = Path(__file__).with_name("counting")


def add_counting_tables(store):
    with store.write() as db:
        for table in ("counted_batches", "counted_rows"):
            db.execute(f"CREATE TABLE {table} (run_id VARCHAR NOT NULL, batch INTEGER NOT NULL)")


def counting(batches=2, inputs=None, **params):
    params = {"batches": batches} | {name: str(value) for name, value in params.items()}
    return RunRequest("counting", "count", "counting", params, inputs=inputs or {})


def until(condition, timeout_s=120, pause_s=0.02):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause_s)
    return value


def acknowledged(store, run):
    return [int(batch) for batch in re.findall(r"acknowledged (\d+)\n", control.read_log(store, run.id))]


def pid_of(store, run):
    return JobFiles(store.folder, run.id).pid()


def whole_batches(store, run):
    """How many batches are stored, after checking that none is torn, doubled or skipped."""
    with store.read() as db:
        batches = db.execute("SELECT batch FROM counted_batches WHERE run_id = ? ORDER BY 1", run.id)
        rows = db.execute(
            "SELECT batch, count(*) FROM counted_rows WHERE run_id = ? GROUP BY 1 ORDER BY 1", run.id
        )
    assert batches == [(batch,) for batch in range(len(batches))]
    assert rows == [(batch, 500) for batch in range(len(batches))]
    return len(batches)
