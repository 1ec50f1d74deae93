import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

from support.jobs import add_counting_tables
from support.runs import HOSTILE, ended_run, run_here, running_run
from wavescope.jobs.control import enqueue
from wavescope.jobs.job import Outcome
from wavescope.store import migrations
from wavescope.store.bundles import export_bundle, import_bundle, read_bundle
from wavescope.store.connection import StoreError
from wavescope.store.runs import RunRequest
from wavescope.store.store import RunError, Store


def test_a_run_is_found_by_id_prefix_name_or_latest(store):
    first, second = (ended_run(store, "cycles", name=name) for name in (HOSTILE, "second"))
    assert [store.run(ref).id for ref in (first.id, first.id[:7].upper(), HOSTILE)] == [first.id] * 3
    assert store.run("latest") == second
    for unknown in ("", "%", "' OR true --"):
        with pytest.raises(RunError, match="`wavescope runs` lists them"):
            store.run(unknown)


def test_a_failed_transaction_stores_nothing(store):
    add_counting_tables(store)
    run = ended_run(store, "cycles")

    def half_a_write():
        with store.write() as db:
            db.append(run.id, "counted_rows", pa.table({"batch": [1]}))
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        half_a_write()
    assert store.query("SELECT * FROM counted_rows").empty
    assert store.run(run.id).revision == run.revision


def test_threads_lose_no_write(store):
    add_counting_tables(store)
    run = ended_run(store, "cycles")

    def write(batch):
        with Store().write() as db:
            db.append(run.id, "counted_rows", pa.table({"batch": [batch]}))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(12)))
    assert sorted(store.query("SELECT batch FROM counted_rows")["batch"]) == list(range(12))
    assert store.run(run.id).revision == run.revision + 12


def test_a_read_lets_go_of_the_file_and_the_next_sees_what_another_process_wrote(tmp_path):
    store = Store(tmp_path / "it's; --.duckdb")
    run = ended_run(store, "cycles")
    rename = "import duckdb, sys; duckdb.connect(sys.argv[1]).execute('UPDATE runs SET name=?', sys.argv[2:])"
    assert store.runs() == [run]
    subprocess.run([sys.executable, "-c", rename, store.path, "after a read"], check=True)
    assert store.run(run.id).name == "after a read"
    with pytest.raises(duckdb.Error, match="read-only"), store.read() as db:
        db.execute("DELETE FROM runs")
    subprocess.run([sys.executable, "-c", rename, store.path, "after a failed one"], check=True)
    assert store.run(run.id).name == "after a failed one"


def test_a_forked_child_can_read(store):
    ended_run(store, "cycles")
    script = """if True:
        import os, sys
        from wavescope.store.store import Store
        Store(sys.argv[1]).runs()
        if not os.fork():
            os._exit(len(Store(sys.argv[1]).runs()))
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) + 10)
    """
    assert subprocess.run([sys.executable, "-c", script, store.path], timeout=60).returncode == 11


def test_deleting_a_run_keeps_the_files_that_another_uses(store, tmp_path):
    source = tmp_path / "trace.vcd"
    source.write_text("shared")
    request = RunRequest("cycles", "x", "x", inputs={"trace.vcd": source})
    first, second = (run_here(store, request, lambda job: Outcome("")) for _ in range(2))
    store.delete(first.id)
    kept = store.file(second.id, "trace.vcd")
    assert kept.read_text() == "shared"
    store.delete(second.id)
    assert (store.runs(), kept.exists()) == ([], False)


def test_a_running_job_cannot_be_deleted(store):
    with running_run(store, "cycles") as run, pytest.raises(RunError, match="Cancel it first"):
        store.delete(run.id)


def test_each_kind_has_one_baseline(store):
    runs = [ended_run(store, kind) for kind in ("cycles", "tuning", "cycles")]
    for run in runs:
        store.set_baseline(run, True)
    assert [store.run(run.id).pinned for run in runs] == [False, True, True]


def test_the_file_is_in_a_format_that_duckdb_1_reads(store):
    [[tags]] = store.query("SELECT tags FROM duckdb_databases() WHERE path IS NOT NULL").values
    assert tags["storage_version"].startswith("v1.4")


@pytest.mark.parametrize("name", ["runs.csv", "runs.duckdb"])
def test_a_file_that_is_no_database_is_left_alone(tmp_path, name):
    path = tmp_path / name
    path.write_text("m,n\n1,2\n" * 1000)
    with pytest.raises(StoreError, match="not a valid DuckDB database"):
        Store(path).runs()
    assert path.read_text() == "m,n\n1,2\n" * 1000


def test_someone_elses_database_is_left_alone(store):
    with duckdb.connect(store.path) as theirs:
        theirs.execute("CREATE TABLE sales (amount INTEGER)")
    with pytest.raises(StoreError, match="is not a Wavescope database"):
        ended_run(store, "cycles")


@pytest.fixture
def next_version(tmp_path, monkeypatch):
    """Makes this process a later release, whose one new migration is the given SQL."""

    def release(sql):
        schema = shutil.copytree(migrations.SCHEMA, tmp_path / "schema")
        step = schema / str(migrations.current_version() + 1)
        step.mkdir()
        (step / "step.sql").write_text(sql)
        monkeypatch.setattr(migrations, "SCHEMA", schema)

    return release


def test_a_migration_reaches_databases_and_bundles_alike(store, tmp_path, next_version):
    run = ended_run(store, "cycles", name="old")
    export_bundle(store, run, tmp_path / "old.wavescope")
    next_version("ALTER TABLE run_files ADD COLUMN note VARCHAR; UPDATE runs SET name = upper(name);")
    assert store.run(run.id).name == "OLD"
    assert import_bundle(Store(tmp_path / "new.duckdb"), tmp_path / "old.wavescope").name == "OLD"


def test_a_migration_that_fails_changes_nothing(store, next_version, monkeypatch):
    run, schema = ended_run(store, "cycles"), migrations.SCHEMA
    next_version("DELETE FROM runs; SELECT no_such_column;")
    with pytest.raises(duckdb.BinderException):
        store.runs()
    monkeypatch.setattr(migrations, "SCHEMA", schema)
    assert store.runs() == [run]


def test_a_newer_database_or_bundle_is_refused_and_unchanged(store, tmp_path, next_version, monkeypatch):
    schema, bundle = migrations.SCHEMA, tmp_path / "new.wavescope"
    next_version("CREATE TABLE later (run_id VARCHAR NOT NULL, x INTEGER);")
    export_bundle(store, ended_run(store, "cycles"), bundle)
    monkeypatch.setattr(migrations, "SCHEMA", schema)
    before = store.path.read_bytes()
    older = Store(tmp_path / "older.duckdb")
    for action in (store.runs, lambda: ended_run(store, "cycles"), lambda: import_bundle(older, bundle)):
        with pytest.raises(migrations.FormatError, match="Upgrade Wavescope"):
            action()
    assert store.path.read_bytes() == before
    assert older.runs() == []


def test_the_start_of_two_ids_is_refused(store):
    for run_id in ("same1", "same2"):
        enqueue(store, run_id, RunRequest("cycles", "x", "x"))
    with pytest.raises(RunError, match=r"'same' starts 2 run ids \(same2, same1\)"):
        store.run("same")


def test_a_sample_is_never_the_latest_run(store):
    own = ended_run(store, "cycles")
    ended_run(store, "cycles", origin="sample")
    assert store.run("latest") == own


def test_a_blank_name_is_refused(store):
    run = ended_run(store, "cycles")
    with pytest.raises(RunError, match="cannot be empty"):
        store.annotate(run.id, name=" ", notes="lost")
    assert store.runs() == [run]


def test_the_default_baseline_survives_a_bundle_but_never_replaces_another(store, tmp_path):
    run, bundle = ended_run(store, "cycles", pinned=True), tmp_path / "run.wavescope"
    export_bundle(store, run, bundle)
    store.delete(run.id)
    back = read_bundle(store, bundle)
    assert back.run.pinned
    assert "is the default baseline" in back.notes[0]
    other = Store(tmp_path / "other.duckdb")
    theirs = ended_run(other, "cycles", name="theirs", pinned=True)
    assert f"Here that is still {theirs.id} (theirs)" in read_bundle(other, bundle).notes[0]
    assert [run.id for run in other.runs() if run.pinned] == [theirs.id]


@pytest.mark.parametrize(
    ("device", "byline"),
    [("H100", "H100"), ("cpu", "AMD EPYC, 2 cores"), ("AMD EPYC (znver3)", "AMD EPYC, 2 cores")],
)
def test_a_runs_byline_is_what_its_results_were_measured_on(store, device, byline):
    run = ended_run(store, "tuning", environment={"machine": "AMD EPYC, 2 cores", "device": device})
    assert run.machine == byline
