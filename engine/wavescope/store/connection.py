"""Take turns at the database file: lock, open, one transaction, close.

DuckDB lets one process hold a file and fails the others at once, so every access waits on a side-car lock.
"""

import errno
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout

from wavescope.errors import WavescopeError
from wavescope.files.temporary import TemporaryFolder
from wavescope.store import migrations

_LOCK_WAIT_S = 600  # longer than the import of the largest bundle
_POLL_S = 0.005  # about as long as a short read holds the lock
_RETRY_S = 0.2  # a foreign program holds the file for seconds or hours, so there is no hurry
_OPEN_IN_THIS_PROCESS = "Resource In Use"  # the type of DuckDB's error
CREATED = "created"  # a file beside the locks, as old as the database
CONFIG: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "storage_compatibility_version": "v1.4.0",  # so that a user's DuckDB 1.x opens the file
}


class StoreError(WavescopeError):
    """The database or its folder cannot be used."""


class _HeldError(StoreError):
    """A program that does not take turns has the file open."""


@contextmanager
def connect(
    path: Path, locks: Path, *, write: bool, busy_timeout_s: float
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection at the current format version, creating or migrating the file first."""
    deadline = time.monotonic() + busy_timeout_s
    try:
        while True:
            try:
                held, connection = _take(path, locks, write)
                break
            except _HeldError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_S)  # with the turn given back, so that others can still read
        with held:
            yield connection
    except Timeout as error:
        raise StoreError(f"Another Wavescope process has held {path} for {_LOCK_WAIT_S} s.") from error
    except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException, OSError) as error:
        raise unusable(path, error) from error


def _take(path: Path, locks: Path, write: bool) -> tuple[ExitStack, duckdb.DuckDBPyConnection]:
    # Nobody can be writing in a folder that is read-only, and no lock could be made there.
    unlocked = (
        not write and path.exists() and not os.access(locks if locks.exists() else path.parent, os.W_OK)
    )
    with ExitStack() as held:
        if not unlocked:
            held.enter_context(_turn(locks))
        if not path.exists():
            _create(path, locks)
        connection = held.enter_context(_open_current(path, write))
        return held.pop_all(), connection


def unusable(path: Path, cause: Exception | str) -> StoreError:
    return StoreError(
        f"Cannot use {path}: {cause}. What was stored is unchanged. "
        "Check that its folder is writable and has free space, or choose another database with --db."
    )


@contextmanager
def _turn(locks: Path) -> Iterator[None]:
    locks.mkdir(parents=True, exist_ok=True)
    lock = FileLock(locks / "database.lock", timeout=_LOCK_WAIT_S)
    # A polled lock favours its last holder; the turnstile makes that holder line up again.
    with FileLock(locks / "turnstile.lock").acquire(_LOCK_WAIT_S, poll_interval=_POLL_S):
        lock.acquire(poll_interval=_POLL_S)
    try:
        yield
    finally:
        lock.release()


def _create(path: Path, locks: Path) -> None:
    # Built under another name, so that a kill cannot leave half a database.
    draft = path.with_name(f"{path.name}.new")
    for leftover in (draft, draft.with_name(f"{draft.name}.wal")):
        leftover.unlink(missing_ok=True)
    with duckdb.connect(draft, config=CONFIG) as connection:
        migrations.migrate(connection, 0, migrations.current_version())
        connection.execute("CHECKPOINT")
    (locks / CREATED).touch()
    draft.replace(path)


@contextmanager
def _open_current(path: Path, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    with _open(path, write) as connection:
        version = _version(connection, path)
        migrations.refuse_newer(version, str(path))
        if version == migrations.current_version():
            yield connection
            return
    try:
        _migrate(path, version)
    except (StoreError, duckdb.IOException, duckdb.TransactionException):
        if write:
            raise
        # A read-only or full disk, or a notebook's hold, need not stop a read.
        path = _migrated_copy(path, version, path.stat().st_mtime_ns).path / path.name
    with _open(path, write) as connection:
        yield connection


def _migrate(path: Path, version: int) -> None:
    with _open(path, True) as writer:
        migrations.migrate(writer, version, migrations.current_version())


@lru_cache(maxsize=1)
def _migrated_copy(path: Path, version: int, modified_ns: int) -> TemporaryFolder:
    """The folder goes when the file changes, or with the process."""
    folder = TemporaryFolder()
    for file in filter(Path.exists, (path, path.with_name(f"{path.name}.wal"))):
        shutil.copyfile(file, folder.path / file.name)
    _migrate(folder.path / path.name, version)
    return folder


@contextmanager
def _open(path: Path, write: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Reads share running engines, since starting one takes ten times as long as attaching the file to it."""
    idle = [] if write else _idle_engines(path)
    try:
        engine = idle.pop()
    except IndexError:
        engine = duckdb.connect(config=CONFIG | {"temp_directory": f"{path}.tmp"})
        engine.execute("SET SESSION errors_as_json = true")  # for `_attach`; cursors do not inherit it
    with ExitStack() as closing:
        closing.enter_context(engine)
        _attach(engine, path, write)
        with engine.cursor() as connection:
            yield connection.execute("USE store")
        if not write:
            idle.append(engine.execute("DETACH store"))
            closing.pop_all()


def _attach(engine: duckdb.DuckDBPyConnection, path: Path, write: bool) -> None:
    # The prefix stops DuckDB from reading another kind of file as a table.
    literal = duckdb.ConstantExpression(f"duckdb:{path}")
    try:
        engine.execute(f"ATTACH {literal} AS store ({'READ_WRITE' if write else 'READ_ONLY'})")
    except duckdb.Error as error:
        report = json.loads(str(error).partition(": ")[2])
        cause = report["exception_message"]
        if report.get("errno") == str(errno.EAGAIN) or report["exception_type"] == _OPEN_IN_THIS_PROCESS:
            raise _HeldError(
                f"Another program, such as a notebook, has {path} open. "
                f"Close its connection and try again. DuckDB says: {cause}"
            ) from error
        raise unusable(path, cause) from error


@lru_cache(maxsize=2)
def _idle_engines(path: Path) -> list[duckdb.DuckDBPyConnection]:
    """They hold no file."""
    return []


os.register_at_fork(before=_idle_engines.cache_clear)  # a child would have an engine without its threads


def _version(connection: duckdb.DuckDBPyConnection, path: Path) -> int:
    try:
        [(version,)] = connection.execute("SELECT format_version FROM meta").fetchall()
    except (duckdb.CatalogException, duckdb.BinderException, ValueError) as error:
        raise StoreError(f"{path} is not a Wavescope database. Choose another file with --db.") from error
    return int(version)
