"""`kill -9` at random moments, 50 times in all."""

import os
import random
import signal
import subprocess
import time
import zipfile
from contextlib import contextmanager

import pyarrow.parquet as pq

from support.dashboard import CHECKOUT, free_port, listening
from support.jobs import acknowledged, counting, pid_of, until, whole_batches
from wavescope.jobs import control
from wavescope.resources import DATA


@contextmanager
def killed_afterwards(*args):
    with subprocess.Popen([*CHECKOUT, *map(str, args)], stdout=subprocess.DEVNULL) as process:
        try:
            yield
            assert process.poll() is None, "it ended by itself"
        finally:
            process.kill()


def until_more_is_stored(store, run):
    told = len(acknowledged(store, run))
    until(lambda: len(acknowledged(store, run)) > told)


def check(store, run):
    """Nothing acknowledged is lost, and no batch is torn."""
    told = acknowledged(store, run)
    assert told == sorted(set(told))
    assert whole_batches(store, run) > max(told, default=-1)


def kill_the_job(store, run, rng):
    if rng.random() < 0.8:  # mostly while it writes, otherwise while it starts
        until_more_is_stored(store, run)
    time.sleep(rng.uniform(0, 0.15))
    os.kill(pid_of(store, run), signal.SIGKILL)
    assert control.wait(store, run.id).status == "interrupted"


def kill_the_command_that_resumes_it(store, run, rng):
    control.cancel(store, run.id)
    with killed_afterwards("resume", run.id):
        if rng.random() < 0.8:  # mostly around its own write, which follows the worker's start
            until(lambda: pid_of(store, run))
        time.sleep(rng.uniform(0, 0.15))


def test_32_kills_of_a_job_and_12_of_the_command_that_resumes_it(jobs, tmp_path):
    rng, enough = random.Random(0), tmp_path / "enough"
    run = control.submit(jobs, counting(10**6, enough=enough))
    for kill in rng.sample([kill_the_job] * 32 + [kill_the_command_that_resumes_it] * 12, 44):
        kill(jobs, run, rng)
        check(jobs, run)
        if not control.current_run(jobs, run.id).active:
            control.resume(jobs, run.id)
    enough.touch()
    assert control.wait(jobs, run.id).status == "done"
    check(jobs, run)
    assert whole_batches(jobs, run) >= 20


def sample_row_counts():
    for path in (DATA / "samples").glob("*.wavescope"):
        with zipfile.ZipFile(path) as bundle:
            tables = {
                name[7:-8]: pq.read_table(bundle.open(name))
                for name in bundle.namelist()
                if "tables/" in name
            }
        run_id = tables.pop("runs")["id"][0].as_py()
        yield run_id, {name: len(rows) for name, rows in tables.items()}


def stored_row_counts(store):
    with store.read() as db:
        counts = {run.id: {} for run in db.runs()}
        for name in db.tables():
            for run_id, count in db.execute(f"SELECT run_id, count(*) FROM {name} GROUP BY 1"):
                counts[run_id][name] = count
    return counts


def test_6_kills_of_the_dashboard_while_it_makes_its_database_loads_the_samples_and_serves(store):
    rng, whole, port = random.Random(0), dict(sample_row_counts()), free_port()

    def another_sample():
        return len(store.runs()) >= min(len(stored) + 1, len(whole))

    for reached in (store.folder.exists, *[another_sample] * 4, lambda: listening(port)):
        with killed_afterwards("dashboard", "--port", port):
            until(reached, pause_s=0.1)
            time.sleep(rng.uniform(0, 0.3) * store.path.exists())
        stored = stored_row_counts(store)
        assert stored.items() <= whole.items()
    assert stored == whole
