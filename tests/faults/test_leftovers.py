"""No child outlives its job, and a later command removes the files that a kill has left."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from support.calyx import IMPORTS, compiler
from support.cli import wavescope
from support.jobs import counting, pid_of, until
from support.runs import ended_run, run_here, running_run
from wavescope.calyx.run.requests import profile_request
from wavescope.files.temporary import temporary_folder
from wavescope.jobs import control
from wavescope.jobs.job import Outcome
from wavescope.jobs.liveness import JobFiles
from wavescope.jobs.sweeping import sweep
from wavescope.processes import run_child
from wavescope.store.runs import RunRequest

FOREVER = f"""{IMPORTS} component main() -> () {{ cells {{ r = std_reg(1); }}
  wires {{ group wait {{ wait[done] = r.out; }} }} control {{ wait; }} }}"""
WITH_GRANDCHILD = ["sh", "-c", "touch $TMPDIR/partial; sleep 600 & sleep 600"]


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    """The system's temporary folder, for this test and its commands."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def descendants_once_running(pid, program, count=1):
    def found():
        with suppress(psutil.NoSuchProcess):
            processes = psutil.Process(pid).children(recursive=True)
            return processes if sum(each.name() == program for each in processes) >= count else None

    return until(found)


def ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(script):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment)


@pytest.mark.parametrize("stop", ["kill", "cancel"])
def test_a_simulator_ends_with_its_job_and_the_next_command_clears_up(store, tmp_path, temporary, stop):
    compiler()
    (tmp_path / "p.futil").write_text(FOREVER)
    request = profile_request(tmp_path / "p.futil", None, simulator="icarus", max_cycles=10**8)
    run = control.submit(store, request)
    try:
        children = descendants_once_running(pid_of(store, run), "vvp")
        if stop == "kill":
            os.kill(pid_of(store, run), signal.SIGKILL)
            control.wait(store, run.id)
    finally:
        control.cancel(store, run.id)
    until(lambda: all(map(ended, children)))
    assert list(temporary.iterdir()) or stop == "cancel"
    wavescope("runs")
    assert [*temporary.iterdir(), *store.folder.glob("jobs/*")] == []
    assert store.file(run.id, "p.futil").read_text() == FOREVER


CALLERS = {
    "program": f"from wavescope.processes import run_child; run_child({WITH_GRANDCHILD})",
    "forked-caller": f"""
import os, sys, time
from wavescope.processes import child
with child({WITH_GRANDCHILD}):
    if not (fork := os.fork()):
        time.sleep(600)
    print(fork, flush=True)
    time.sleep(600)""",
    "library-in-a-worker": f"""
import os, subprocess
from wavescope.processes import guard_own_group
os.setsid()
guard_own_group()
subprocess.run({WITH_GRANDCHILD})""",
    "executor": """
from support.workers import Obedient
from wavescope.jobs.executors.choose import open_executor
with open_executor(Obedient, timeout_s=600) as executor:
    list(executor.map(["spin"]))""",
}


@pytest.mark.parametrize("caller", CALLERS)
def test_nothing_outlives_a_killed_caller(temporary, caller):
    with python(CALLERS[caller]) as process:
        spared = int(process.stdout.readline()) if caller == "forked-caller" else None
        children = descendants_once_running(process.pid, "sleep", 2)
        process.kill()
    try:
        until(lambda: all(ended(each) for each in children if each.pid != spared))
    finally:
        for each in children:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def test_what_a_program_leaves_running_ends_with_it(temporary):
    left = run_child(["sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!"]).stdout
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(left))
        until(lambda: ended(process))
    with pytest.raises(subprocess.TimeoutExpired):
        run_child(WITH_GRANDCHILD, timeout_s=0.1)
    assert list(temporary.iterdir()) == []


def files_in(folder):
    return {path for path in folder.rglob("*") if not path.name.endswith(".lock")}


def test_partial_copies_and_unreferenced_files_are_swept_but_not_while_their_owner_lives(
    store, tmp_path, temporary
):
    (given := tmp_path / "given").write_text("kept")
    run_here(store, RunRequest("cycles", "none", "kept", inputs={"given": given}), lambda job: Outcome(""))
    store.log_path("any").parent.mkdir()
    for name in ("wavescope-examples", "wavescope-0123456789abcdef.txt"):  # a user's own
        (temporary / name / "files").mkdir(parents=True)
    before = files_in(tmp_path)
    script = f"""
import io, time
from pathlib import Path
from wavescope.files.paths import replacing
from wavescope.jobs.liveness import JobFiles
from wavescope.store.store import Store
class Stuck(io.BytesIO):
    def read(self, size):
        return super().read(size) or print(flush=True) or time.sleep(600)
store = Store()
with store.arriving(), replacing(Path({str(tmp_path / "export.csv")!r})) as draft:
    draft.write_text("half")
    JobFiles(store.folder, "never").begin(0)
    store.log_path("never").touch()
    store.content.add(io.BytesIO(b"whole, but of no run yet"))
    store.content.add(Stuck(b"half"))"""
    with python(script) as process:
        process.stdout.readline()
        during = files_in(tmp_path)
        sweep(store)
        untouched = files_in(tmp_path) == during
        process.kill()
    assert untouched
    assert len(during - before) > 10
    sweep(store)
    assert files_in(tmp_path) == before


def test_constant_sweeping_takes_nothing_from_runs_that_arrive_or_work(jobs, tmp_path, temporary):
    def work(number):
        (given := tmp_path / f"{number}.txt").write_text(str(number))
        with temporary_folder() as folder:
            run = control.complete(jobs, counting(3, {"given": given}))
            assert folder.is_dir()
        return run.summary["inputs"]["given"], "acknowledged 2" in control.read_log(jobs, run.id)

    with ThreadPoolExecutor(3) as pool:
        results = [pool.submit(work, number) for number in range(3)]
        while not all(result.done() for result in results):
            sweep(jobs)
            time.sleep(0.005)
    assert [result.result() for result in results] == [(str(number), True) for number in range(3)]


def test_a_running_jobs_scratch_stays(store):
    with running_run(store, "cycles") as run:
        (files := JobFiles(store.folder, run.id)).begin(0)
        sweep(store)
        assert files.scratch.is_dir()
        assert files.alive()


def test_the_files_of_a_database_that_was_moved_away_wait_for_its_return(store, tmp_path):
    (given := tmp_path / "given").write_text("kept")
    run = control.enqueue(store, "moved", RunRequest("cycles", "none", "moved", inputs={"given": given}))
    os.utime(store.file(run.id, "given"), (1, 1))
    away = store.path.rename(tmp_path / "away")
    ended_run(store, "cycles")
    sweep(store)
    away.replace(store.path)
    assert store.file(run.id, "given").read_text() == "kept"
