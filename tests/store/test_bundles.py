import io
import zipfile
from contextlib import suppress
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.cli import wavescope, wavescope_json
from support.fuzzing import damaged_bytes, rounds
from support.runs import HOSTILE, ended_run, run_here, running_run
from wavescope.errors import WavescopeError
from wavescope.exporting import export_html, export_run
from wavescope.jobs.job import Outcome
from wavescope.jsontext import to_json
from wavescope.store.bundles import export_bundle, import_bundle, is_bundle
from wavescope.store.runs import RUN_COLUMNS, RunFile, RunRequest
from wavescope.store.store import RunError, Store

CELLS = [
    None,
    -1,
    1e308,
    2**62,
    True,
    [1],
    b"\xff",
    "",
    "..",
    "\0",
    "{}",
    '{"a": NaN}',
    "infinity",
    "99999-01-01",
]


@pytest.fixture
def bundle(store, tmp_path):
    script = tmp_path / "kernel.py"
    script.write_text(f"open({str(tmp_path / 'executed')!r}, 'w')")
    request = RunRequest("tuning", "tune", HOSTILE, {"m": 1}, 7, {"kernel.py": script}, ["tune"], "python")
    run = run_here(store, request, lambda job: Outcome("fast", {"us": 1.5}))
    export_bundle(store, run, tmp_path / "run.wavescope")
    return tmp_path / "run.wavescope"


@pytest.fixture
def laptop(tmp_path):
    return Store(tmp_path / "laptop.duckdb")


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def set_cell(table, column, value):
    def change(members):
        rows = pq.read_table(io.BytesIO(members[f"tables/{table}.parquet"])).to_pylist()
        pq.write_table(pa.Table.from_pylist([rows[0] | {column: value}]), changed := io.BytesIO())
        members[f"tables/{table}.parquet"] = changed.getvalue()

    return change


def test_a_run_arrives_whole_once_and_without_running_its_code(store, laptop, bundle, tmp_path):
    original = store.run("latest")
    arrived = import_bundle(laptop, bundle)
    assert replace(arrived, revision=0, queued_at=None) == replace(
        original, revision=0, queued_at=None, origin="bundle"
    )
    assert laptop.file(arrived.id, "kernel.py").read_bytes() == (tmp_path / "kernel.py").read_bytes()
    assert import_bundle(laptop, bundle).id == arrived.id
    assert len(laptop.runs()) == 1
    assert not (tmp_path / "executed").exists()
    assert is_bundle(bundle.rename(tmp_path / "renamed.zip"))


def test_importing_a_run_that_is_here_says_so(store, bundle):
    run = store.run("latest")
    store.annotate(run.id, name="renamed", notes="")
    assert wavescope("import", bundle).stdout.splitlines() == [
        f"Run {run.id} (renamed) is already here. Nothing was imported.",
        "It keeps the name and notes that it has here, which differ from the bundle's.",
    ]
    assert wavescope_json("import", bundle)["already_here"] == [run.id]


def test_a_later_state_of_a_run_overwrites_nothing(store, laptop, bundle):
    first = import_bundle(laptop, bundle)
    with store.write() as db:
        db.update_run(first.id, finished_at="2030-01-01", headline="faster")
    export_bundle(store, store.run(first.id), bundle)
    assert import_bundle(laptop, bundle).id != first.id
    assert sorted(run.headline for run in laptop.runs()) == ["fast", "faster"]


def test_latest_is_the_run_just_imported_however_old_it_is(laptop, bundle):
    ended_run(laptop, "cycles")
    assert import_bundle(laptop, bundle) == laptop.run("latest")


def test_inputs_are_left_out_on_request_and_a_full_bundle_adds_them_later(store, laptop, bundle, tmp_path):
    run, bare = store.run("latest"), tmp_path / "bare.wavescope"
    for slip in ({"inputs": "false"}, {"input": "no"}):
        with pytest.raises(RunError, match="takes inputs=yes or inputs=no"):
            export_run(store, run, "bundle", bare, slip)
    export_run(store, run, "bundle", bare, {"Inputs": "No"})
    assert laptop.files(import_bundle(laptop, bare).id) == []
    assert laptop.files(import_bundle(laptop, bundle).id) == store.files(run.id) != []


def test_no_export_overwrites_the_database(store, bundle):
    run = store.run("latest")
    with pytest.raises(RunError, match="part of the database"):
        export_run(store, run, "bundle", store.path, {})
    with pytest.raises(RunError, match="part of the database"):
        export_html(store, [run, run], store.path)


def test_a_running_job_is_not_exported(store, tmp_path):
    with running_run(store, "tuning") as run, pytest.raises(RunError, match="has not ended"):
        export_bundle(store, run, tmp_path / "run.wavescope")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (set_cell("runs", "id", "../../escape"), "run record is not valid"),
        (set_cell("runs", "kind", "os"), "run record is not valid"),
        (set_cell("runs", "status", "queued"), "run record is not valid"),
        (set_cell("runs", "params", "[]"), "run record is not valid"),
        (set_cell("runs", "params", "[" * 100_000), "not a whole run bundle"),
        (set_cell("run_files", "name", "../../escape.py"), "points outside its folder"),
        (lambda m: m.update({next(n for n in m if n.startswith("files/")): b"x"}), "does not match its hash"),
        (lambda m: m.update({"tables/extra.parquet": b""}), "unknown tables"),
        (lambda m: m.pop("wavescope-bundle.json"), "not a whole run bundle"),
        (lambda m: m.pop("tables/runs.parquet"), "not a whole run bundle"),
    ],
)
def test_a_forged_bundle_is_refused(laptop, bundle, change, message):
    rewrite(bundle, change)
    with pytest.raises(WavescopeError, match=message):
        import_bundle(laptop, bundle)
    assert laptop.runs() == []


def test_a_damaged_bundle_imports_whole_or_gets_a_message(laptop, bundle):
    whole, refused = bundle.read_bytes(), 0
    for rng in rounds(15):
        bundle.write_bytes(damaged_bytes(whole, rng))
        try:
            assert import_bundle(laptop, bundle).headline == "fast"
        except WavescopeError:
            refused += 1
    assert refused


def test_a_bundle_with_a_damaged_member_imports_or_gets_a_message(laptop, bundle):
    whole = bundle.read_bytes()
    for rng in rounds(8):

        def damage(members, rng=rng):
            name = rng.choice([name for name in members if not name.startswith("files/")])
            members[name] = damaged_bytes(members[name], rng)

        table, columns = rng.choice([("runs", RUN_COLUMNS)] * 4 + [("run_files", RunFile.__slots__)])
        cell = set_cell(table, rng.choice(columns), rng.choice(CELLS))
        bundle.write_bytes(whole)
        rewrite(bundle, rng.choice([damage, cell]))
        with suppress(WavescopeError):
            run = import_bundle(laptop, bundle)
            assert to_json(asdict(run))
            assert f"{run.created_at:%Y}"
            assert all(laptop.file(run.id, file.name).exists() for file in laptop.files(run.id))
            laptop.delete(run.id)
        assert laptop.runs() == []
