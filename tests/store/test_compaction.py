"""Deleting runs gives disk back, and costs the other runs nothing."""

import signal
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from support.jobs import add_counting_tables
from support.runs import ended_run
from wavescope.jobs.sweeping import sweep
from wavescope.store import compaction


@pytest.fixture
def runs(store):
    add_counting_tables(store)
    made = [ended_run(store, "cycles") for _ in range(5)]
    for seed, run in enumerate(made):
        with store.write() as db:
            values = np.random.default_rng(seed).integers(0, 2**31, 400_000)
            db.append(run.id, "counted_rows", pa.table({"batch": values}))
    return [run.id for run in made]


def everything_of(store, run_id):
    with store.read() as db:
        return db.runs("id = ?", run_id), {name: db.rows(run_id, name) for name in db.tables()}


def test_the_file_shrinks_and_keeps_the_rest_with_a_users_own_tables_and_its_mode(store, runs):
    with duckdb.connect(store.path) as notebook:
        notebook.execute('CREATE SCHEMA mine; CREATE TABLE mine."a ""b" AS SELECT 7 AS n')
        notebook.execute("CREATE VIEW names AS SELECT name FROM runs")
    store.path.chmod(0o640)
    kept, size = everything_of(store, runs[4]), store.path.stat().st_size
    for run_id in (*runs[:4], *runs[5:]):
        store.delete(run_id)
    assert store.path.stat().st_size < size / 3
    assert store.path.stat().st_mode & 0o777 == 0o640
    assert everything_of(store, runs[4]) == kept
    assert store.query('SELECT * FROM mine."a ""b", names').to_numpy().tolist() == [[7, "ended"]]
    assert ended_run(store, "cycles").status == "failed"
    assert sorted(store.path.parent.iterdir()) == [store.path, store.folder]


def test_a_copy_that_fails_leaves_the_database_and_the_deletion_as_they_were(store, runs, monkeypatch):
    def refuse(descriptor):
        raise OSError(28, "No space left on device")

    kept = everything_of(store, runs[0])
    monkeypatch.setattr(compaction.os, "fsync", refuse)
    store.delete(*runs[1:])
    assert [run.id for run in store.runs()] == runs[:1]
    assert everything_of(store, runs[0]) == kept
    assert sorted(store.path.parent.iterdir()) == [store.path, store.folder]


def test_a_kill_during_the_copy_loses_nothing_and_its_draft_is_swept(store, runs):
    kept = everything_of(store, runs[0])
    script = f"""
import os
from wavescope.store.store import Store
os.fsync = lambda _: os.kill(os.getpid(), 9)
Store().delete(*{runs[1:]})"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert everything_of(store, runs[0]) == kept
    sweep(store)
    assert sorted(store.path.parent.iterdir()) == [store.path, store.folder]
