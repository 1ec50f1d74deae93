"""`kill -9` at random moments."""

import os
import random
import signal
import subprocess
import time

from support.dashboard import CHECKOUT, free_port
from support.jobs import acknowledged, counting, pid_of, until, whole_batches
from wavescope.jobs import control
from wavescope.resources import DATA
from wavescope.store.samples import load_samples_once
from wavescope.store.store import Store


def kill_after(seconds, *args):
    with subprocess.Popen([*CHECKOUT, *map(str, args)], stdout=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        process.kill()


def check(store, run):
    """Nothing acknowledged is lost, and no batch is torn."""
    told = acknowledged(store, run)
    assert told == sorted(set(told))
    assert whole_batches(store, run) > max(told, default=-1)


def test_30_kills_of_a_job_and_12_of_the_command_that_resumes_it(jobs, tmp_path):
    rng, enough = random.Random(0), tmp_path / "enough"
    run = control.submit(jobs, counting(10**6, enough=enough))
    for victim in rng.sample(["job"] * 30 + ["command"] * 12, 42):
        if victim == "command":
            control.cancel(jobs, run.id)
            kill_after(rng.uniform(0.3, 1.5), "resume", run.id)
        else:
            if rng.random() < 0.8:  # mostly while it writes, otherwise while it starts
                told = len(acknowledged(jobs, run))
                until(lambda told=told: len(acknowledged(jobs, run)) > told)
            time.sleep(rng.uniform(0, 0.15))
            os.kill(pid_of(jobs, run), signal.SIGKILL)
            assert control.wait(jobs, run.id).status == "interrupted"
        check(jobs, run)
        if not control.current_run(jobs, run.id).active:
            control.resume(jobs, run.id)
    enough.touch()
    assert control.wait(jobs, run.id).status == "done"
    check(jobs, run)
    assert whole_batches(jobs, run) >= 20


def test_8_kills_of_the_dashboard_while_it_makes_its_database_and_loads_the_samples(tmp_path):
    def contents(store):
        with store.read() as db:
            return {(run.id, name): len(db.rows(run.id, name)) for run in db.runs() for name in db.tables()}

    rng, clean, hurt = random.Random(0), Store(tmp_path / "clean.duckdb"), Store(tmp_path / "hurt.duckdb")
    load_samples_once(clean)
    whole = contents(clean)
    for _ in range(8):
        kill_after(rng.uniform(0.8, 2.5), "dashboard", "--port", free_port(), "--db", hurt.path)
        assert contents(hurt).items() <= whole.items()
    load_samples_once(hurt)
    assert contents(hurt) == whole
    assert len(hurt.runs()) == len(list((DATA / "samples").glob("*.wavescope")))
