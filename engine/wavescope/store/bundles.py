"""A run as one file: a zip of a manifest, Parquet tables and kept files. Importing runs no code."""

import json
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import duckdb
import pyarrow.parquet as pq

from wavescope.engines import KINDS
from wavescope.errors import LimitError, WavescopeError
from wavescope.files.archives import MAX_MEMBERS, open_zip
from wavescope.files.parquet import DAMAGE, Allowance
from wavescope.files.paths import relative_name, replacing
from wavescope.files.temporary import temporary_folder
from wavescope.store import migrations
from wavescope.store.connection import CONFIG
from wavescope.store.runs import JSON_COLUMNS, Origin, Run, Status, new_run_id, utc_now
from wavescope.store.session import Rows, Session
from wavescope.store.store import RunError, Store

SUFFIX = ".wavescope"
MAX_ROWS = 200_000_000
MAX_TABLE_BYTES = 4 << 30
_MANIFEST = "wavescope-bundle.json"
_MAX_MANIFEST_BYTES = 1 << 16  # it holds one number; the bound is against a zip bomb
_LOG = "log.txt"


class BundleError(WavescopeError):
    """A file is not a whole run bundle."""


@dataclass(frozen=True, slots=True)
class Imported:
    run: Run
    new: bool  # False if the run was here already
    notes: tuple[str, ...]  # for the user to read


def is_bundle(path: Path) -> bool:
    if path.suffix.lower() == SUFFIX:
        return True
    if not zipfile.is_zipfile(path):
        return False
    with open_zip(path) as archive:
        return _MANIFEST in archive.namelist()


def export_bundle(store: Store, run: Run, path: Path, *, inputs: bool = True, log: bool = True) -> None:
    with store.read() as db:
        if any(stored.active for stored in db.runs("id = ?", run.id)):
            raise RunError(f"Run {run.id} has not ended. Wait for it, or cancel it, then export.")
        tables = {name: db.rows(run.id, name) for name in db.tables()}
        tables["runs"] = db.arrow("SELECT * FROM runs WHERE id = ?", run.id)
    kept = [inputs or role != "input" for role in tables["run_files"]["role"].to_pylist()]
    if kept:
        tables["run_files"] = tables["run_files"].filter(kept)
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST, json.dumps({"format_version": migrations.current_version()}))
        for name, rows in tables.items():
            if len(rows):
                with archive.open(f"tables/{name}.parquet", "w", force_zip64=True) as member:
                    pq.write_table(rows, member, compression="zstd")
        for sha256 in sorted(set(tables["run_files"]["sha256"].to_pylist())):
            archive.write(store.content.path(sha256), f"files/{sha256}")
        if log and store.log_path(run.id).exists():
            archive.write(store.log_path(run.id), _LOG)


def import_bundle(store: Store, path: Path, origin: Origin = "bundle") -> Run:
    return read_bundle(store, path, origin).run


def read_bundle(store: Store, path: Path, origin: Origin = "bundle") -> Imported:
    """Add the bundle's run. Importing it again adds no second run; another state of it gets a new id."""
    store.runs()  # an unusable database is reported before anything is written beside it
    with open_zip(path) as archive, _staged(archive, path.name) as (run, staging), store.arriving():
        tables = {name: staging.rows(run.id, name) for name in _filled_tables(staging)}
        files = staging.files(run.id)
        for file in files:
            relative_name(file.name)
        for sha256, name in {file.sha256: file.name for file in files}.items():
            with archive.open(f"files/{sha256}") as member:
                if store.content.add(member)[0] != sha256:
                    raise ValueError(f"{name!r} does not match its hash")
        with store.write() as db:
            run_id, new = _place(db, replace(run, origin=origin, pinned=False), tables)
            known = {file.name for file in db.files(run_id)}
            # An earlier bundle of this run may have left its inputs out.
            added = [file for file in files if file.name not in known]
            for file in added:
                store.record(db, run_id, file)
            [here] = db.runs("id = ?", run_id)
            notes = _restore_baseline(db, here) if new and run.pinned else []
            notes += [] if new else _already_here(run, here, len(added))
        if _LOG in archive.namelist() and not store.log_path(run_id).exists():
            with replacing(store.log_path(run_id)) as draft, draft.open("wb") as log:
                shutil.copyfileobj(archive.open(_LOG), log)
    return Imported(store.run(run_id), new, tuple(notes))


def _restore_baseline(db: Session, run: Run) -> list[str]:
    """A run that was its kind's default baseline is so again, unless that would undo a choice made here."""
    if others := db.runs("pinned AND kind = ?", run.kind):
        return [
            f"Run {run.id} was the default baseline when it was exported. "
            f"Here that is still {others[0].id} ({others[0].name})."
        ]
    db.update_run(run.id, pinned=True)
    return [f"Run {run.id} is the default baseline, as it was when it was exported."]


def _already_here(sent: Run, here: Run, files_added: int) -> list[str]:
    added = f"Only the files that it lacked were added ({files_added})."
    outcome = added if files_added else "Nothing was imported."
    notes = [f"Run {here.id} ({here.name}) is already here. {outcome}"]
    if (sent.name, sent.notes) != (here.name, here.notes):
        notes.append("It keeps the name and notes that it has here, which differ from the bundle's.")
    return notes


def _filled_tables(staging: Session) -> list[str]:
    filled = {
        name for (name,) in staging.execute("SELECT table_name FROM duckdb_tables() WHERE estimated_size")
    }
    return [name for name in staging.tables() if name in filled and name != "run_files"]


def _place(db: Session, run: Run, tables: Mapping[str, Rows]) -> tuple[str, bool]:
    """Store a run unless this very state of it is here already. Returns its id here, and if it is new."""
    same = "created_at = ? AND finished_at IS NOT DISTINCT FROM ?"
    if copies := db.runs(same, run.created_at, run.finished_at):
        db.update_run(copies[0].id, queued_at=utc_now())
        return copies[0].id, False
    run_id = new_run_id() if db.runs("id = ?", run.id) else run.id
    db.add_run(replace(run, id=run_id, queued_at=utc_now()))
    for name, rows in tables.items():
        db.append(run_id, name, rows)
    return run_id, True


@contextmanager
def _staged(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[Run, Session]]:
    """Load into a scratch database of the bundle's own version, so that the store's migrations serve."""
    config = CONFIG | {"memory_limit": f"{MAX_TABLE_BYTES}B", "temp_directory": ""}
    try:
        with archive.open(_MANIFEST) as manifest:
            version = int(json.loads(manifest.read(_MAX_MANIFEST_BYTES))["format_version"])
        migrations.refuse_newer(version, name)
        with duckdb.connect(config=config) as connection:
            migrations.migrate(connection, 0, version)
            staging = Session(connection)
            _load_tables(archive, staging, name)
            migrations.migrate(connection, version, migrations.current_version())
            yield _checked_run(staging), staging
    except duckdb.OutOfMemoryException as error:
        raise LimitError(f"{name} unpacks to more than the limit of {MAX_TABLE_BYTES >> 30} GiB.") from error
    except (KeyError, ValueError, TypeError, OverflowError, RecursionError, duckdb.Error) as error:
        raise BundleError(f"{name} is not a whole run bundle: {error}. Export it again.") from error


def _load_tables(archive: zipfile.ZipFile, staging: Session, name: str) -> None:
    members = {member for member in archive.namelist() if member.startswith("tables/")}
    allowance = Allowance(name, MAX_TABLE_BYTES)
    with temporary_folder() as folder:
        for table in ("runs", *staging.tables()):
            member = f"tables/{table}.parquet"
            if member not in members:
                continue
            members.remove(member)
            file = archive.extract(member, folder)
            _check_size(Path(file), table, allowance)
            owner = "" if table == "runs" else "(SELECT min(id) FROM runs) AS run_id, "
            staging.execute(f"INSERT INTO {table} BY NAME SELECT {owner}* FROM read_parquet(?)", file)
    if unknown := members - {"tables/"}:
        raise ValueError(f"it has unknown tables: {', '.join(sorted(unknown))}")


def _check_size(file: Path, table: str, allowance: Allowance) -> None:
    limit = MAX_MEMBERS if table in ("runs", "run_files") else MAX_ROWS
    try:
        if (count := pq.read_metadata(file).num_rows) > limit:
            raise LimitError(f"{allowance.what}: {table} has {count:,} rows; the limit is {limit:,}.")
        allowance.charge(file)
    except DAMAGE as error:
        raise ValueError(f"{table} is damaged ({str(error).strip()})") from error


def _checked_run(staging: Session) -> Run:
    [run] = staging.runs()
    valid = (
        re.fullmatch(r"[a-z0-9]{1,32}", run.id)  # the id names files
        and run.kind in KINDS
        and run.status in get_args(Status)
        and not run.active
        and all(isinstance(getattr(run, column), dict) for column in JSON_COLUMNS)
    )
    if not valid:
        raise ValueError("its run record is not valid")
    return run
