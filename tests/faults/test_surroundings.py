"""A notebook on the database, a full disk and a read-only folder."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import duckdb
import pytest

from support.cli import wavescope
from support.jobs import acknowledged, counting, until, whole_batches
from support.runs import ended_run
from wavescope.jobs import control
from wavescope.store import migrations
from wavescope.store.connection import StoreError
from wavescope.store.store import Store


@contextmanager
def notebook(store):
    script = (
        "import duckdb, sys; held = duckdb.connect(sys.argv[1], read_only=True); print(); sys.stdin.read()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-uc", script, store.path], stdin=pipe, stdout=pipe) as process:
        assert process.stdout.readline()
        yield process


def test_beside_a_notebook_reads_work_a_job_waits_and_a_command_names_the_cause(jobs, tmp_path):
    gate = tmp_path / "gate"
    run = control.submit(jobs, counting(gate=gate))
    until(lambda: len(acknowledged(jobs, run)) == 2)
    with notebook(jobs) as holder:
        refusal = wavescope("cancel", run.id, status=1).stderr
        assert "such as a notebook" in refusal
        assert f"PID {holder.pid}" in refusal
        gate.touch()
        time.sleep(0.5)
        # The job now waits to record its end, and must not shut readers out meanwhile.
        assert jobs.run(run.id).status == "running"
    assert control.wait(jobs, run.id).status == "done"
    assert whole_batches(jobs, run) == 2


def test_a_notebook_that_also_calls_the_library_gets_the_same_message(store):
    store.runs()
    with duckdb.connect(store.path), pytest.raises(StoreError, match="such as a notebook"):
        ended_run(Store(busy_timeout_s=0), "cycles")


@pytest.fixture
def disk(tmp_path):
    """A small file system of its own, and a function that remounts it."""
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs Linux and root")
    yield folder, lambda option: subprocess.run(["mount", "-o", f"remount,{option}", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with (folder / "ballast").open("ab") as ballast:
        ballast.write(bytes(shutil.disk_usage(folder).free))


def test_a_full_disk_is_named_and_the_job_resumes_once_there_is_room(jobs, disk, tmp_path):
    (folder, remount), enough = disk, tmp_path / "enough"
    store = Store(shutil.copy(jobs.path, folder))
    run = control.submit(store, counting(10**6, enough=enough))
    until(lambda: acknowledged(store, run))
    with store.write():  # holds the job still
        fill(folder)
    stopped = wavescope("wait", run.id, "--db", store.path, status=1).stderr
    assert "No space left on device" in stopped
    fill(folder)  # the job's own files have been cleared since
    assert "No space left on device" in wavescope("samples", "--db", store.path, status=1).stderr
    assert run.id in wavescope("runs", "--db", store.path).stdout
    remount("size=128m")
    assert whole_batches(store, run) > max(acknowledged(store, run))
    enough.touch()
    assert control.wait(store, control.resume(store, run.id).id).status == "done"
    assert whole_batches(store, run) > 1


def test_a_read_only_folder_can_be_read_and_exported_but_not_written(disk, tmp_path):
    folder, remount = disk
    store = Store(folder / "runs.duckdb")
    run = ended_run(store, "cycles")
    remount("ro")
    wavescope("export", run.id, "--format", "bundle", "-o", tmp_path / "run.wavescope", "--db", store.path)
    assert (
        "Read-only file system" in wavescope("delete", run.id, "--yes", "--db", store.path, status=1).stderr
    )
    assert "Read-only file system" in wavescope("runs", "--db", folder / "new.duckdb", status=1).stderr
    assert store.runs() == [run]


def test_a_database_of_the_first_format_is_read_where_it_cannot_be_migrated(disk, monkeypatch):
    folder, remount = disk
    store = Store(folder / "runs.duckdb")
    with monkeypatch.context() as released:
        released.setattr(migrations, "current_version", lambda: 1)
        run = ended_run(store, "tuning")
    stored = store.path.read_bytes()
    with notebook(store):
        assert store.runs() == [run]
    remount("ro")
    assert run.id in wavescope("runs", "--db", store.path).stdout
    assert store.query("SELECT crashed FROM tuning_trials").empty
    assert store.path.read_bytes() == stored
