"""The store: one DuckDB file, and a folder beside it for kept files, logs and locks."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal

import duckdb
import platformdirs

from wavescope.errors import WavescopeError
from wavescope.files.paths import relative_name
from wavescope.files.temporary import sweep_temporary
from wavescope.store.compaction import compact
from wavescope.store.connection import CREATED, StoreError, connect, unusable
from wavescope.store.files import ContentStore
from wavescope.store.runs import Run, RunFile
from wavescope.store.session import Session

if TYPE_CHECKING:
    import pandas as pd

_IDS_LISTED = 5  # keeps the message about an ambiguous id to one line
_DRAFT_S = 24 * 3600  # no copy takes this long
_LAST_TO_ARRIVE = "queued_at = (SELECT max(queued_at) FROM runs WHERE origin <> 'sample')"


class RunError(WavescopeError):
    """A run cannot be found, or cannot do what was asked."""


class Store:
    """Holds no connection between calls, so any number of processes and threads can share the file.

    `busy_timeout_s` is how long to wait for a foreign program, such as a notebook, to let go of it.
    """

    def __init__(self, path: str | Path | None = None, *, busy_timeout_s: float = 3) -> None:
        chosen = path or os.environ.get("WAVESCOPE_DB")
        default = platformdirs.user_data_path("wavescope") / "wavescope.duckdb"
        self.path = Path(chosen or default).expanduser().resolve()
        self.folder = self.path.with_name(f"{self.path.name}.files")
        self.content = ContentStore(self.folder / "content")
        self._busy_timeout_s = busy_timeout_s
        self._shared: Callable[[], Session] | None = None

    @contextmanager
    def read(self) -> Iterator[Session]:
        if self._shared:
            yield self._shared()
            return
        with self._connect(write=False) as connection:
            yield Session(connection)

    @contextmanager
    def reading(self) -> Iterator["Store"]:
        """A store whose reads share one turn at the file, since opening it costs more than most queries.

        The turn lasts from the first read to the end of the block, so keep that short and write nothing.
        """
        with ExitStack() as held:
            reader = Store(self.path)
            reader._shared = cache(lambda: held.enter_context(self.read()))
            yield reader

    @contextmanager
    def write(self) -> Iterator[Session]:
        """One transaction: all of it is stored, or none."""
        with self._connect(write=True) as connection:
            connection.begin()
            yield Session(connection)
            connection.commit()

    def query(self, sql: str, *params: object) -> "pd.DataFrame":
        with self.read() as db:
            return db.query(sql, *params)

    def runs(self, kind: str | None = None) -> list[Run]:
        """Newest first, as stored. `jobs.control.current_runs` also notices jobs that have died."""
        with self.read() as db:
            return db.runs("kind = ?", kind) if kind else db.runs()

    def run(self, reference: str) -> Run:
        """Find a run by id, by `latest`, by name (the newest that has it) or by the start of its id."""
        with self.read() as db:
            exact = (
                db.runs("id = ?", reference)
                or (db.runs(_LAST_TO_ARRIVE) if reference == "latest" else [])
                or db.runs("name = ?", reference)
            )
            found = exact[:1] or db.runs("starts_with(id, ?) AND ? <> ''", reference.lower(), reference)
        if not found:
            raise RunError(f"No run {reference!r} in {self.path}. `wavescope runs` lists them.")
        if len(found) > 1:
            ids = ", ".join(run.id for run in found[:_IDS_LISTED])
            raise RunError(f"{reference!r} starts {len(found)} run ids ({ids}). Give more of the id.")
        return found[0]

    def files(self, run_id: str) -> list[RunFile]:
        with self.read() as db:
            return db.files(run_id)

    def file(self, run_id: str, name: str) -> Path:
        """Where a run's input or output is kept. Read it only; its file name is its hash."""
        for file in self.files(run_id):
            if file.name == name and self.content.path(file.sha256).exists():
                return self.content.path(file.sha256)
        raise RunError(f"Run {run_id} has no file {name!r} in {self.content.folder}.")

    @contextmanager
    def arriving(self) -> Iterator[None]:
        """Hold this from making a run's files until the database names them, so that no sweep takes them."""
        with ExitStack() as held:
            try:
                fcntl.flock(held.enter_context(self._arrivals()), fcntl.LOCK_SH)
            except OSError as error:
                raise unusable(self.folder, error) from error
            yield

    @contextmanager
    def sweeping(self) -> Iterator[bool]:
        """Whether there is a database with nothing `arriving`. If so, arrivals wait for the block to end."""
        with ExitStack() as held:
            alone = False
            with suppress(OSError):
                if self.path.exists() and self.folder.exists():
                    fcntl.flock(held.enter_context(self._arrivals()), fcntl.LOCK_EX | fcntl.LOCK_NB)
                    alone = True
            yield alone

    def _arrivals(self) -> IO[str]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return (self.folder / "arrivals.lock").open("a+")

    def keep(self, role: Literal["input", "output"], name: str, path: Path) -> RunFile:
        """Copy a file in. `record` it before the `arriving` block ends."""
        name = relative_name(name)
        try:
            source = path.open("rb")
        except OSError as error:
            raise RunError(f"Cannot read {path}: {error.strerror}.") from error
        with source:
            return RunFile(role, name, *self.content.add(source))

    def record(self, db: Session, run_id: str, file: RunFile) -> None:
        """Give a kept file to a run, unless deleting another run has just taken it away."""
        if not self.content.path(file.sha256).exists():
            raise RunError(f"{file.name} was deleted with another run while this one was stored. Try again.")
        db.add_file(run_id, file)

    def log_path(self, run_id: str) -> Path:
        return self.folder / "logs" / f"{run_id}.log"

    def annotate(self, run_id: str, *, name: str, notes: str) -> None:
        if not name.strip():
            raise RunError("A run's name cannot be empty.")
        with self.write() as db:
            db.update_run(run_id, name=name.strip(), notes=notes)

    def set_baseline(self, run: Run, baseline: bool) -> None:
        """Make a run the baseline of its kind, or stop it being so."""
        with self.write() as db:
            for other in db.runs("pinned AND kind = ?", run.kind):
                db.update_run(other.id, pinned=False)
            db.update_run(run.id, pinned=baseline)

    def delete(self, *run_ids: str) -> None:
        """Remove runs that have ended, with their rows, their logs, and the files that no other run uses."""
        hashes: set[str] = set()
        with self.write() as db:
            tables = db.tables()
            for run_id in run_ids:
                if any(run.active for run in db.runs("id = ?", run_id)):
                    raise RunError(f"Run {run_id} has not ended. Cancel it first.")
                hashes |= {file.sha256 for file in db.files(run_id)}
                for table in tables:
                    db.clear(run_id, table)
                db.execute("DELETE FROM runs WHERE id = ?", run_id)
        # After the commit, and with the database held again: a run stored meanwhile may use these files.
        with self.read() as db:
            for sha256 in hashes - _hashes(db):
                self.content.path(sha256).unlink(missing_ok=True)
        for run_id in run_ids:
            self.log_path(run_id).unlink(missing_ok=True)
        # The runs are gone either way, and the next deletion tries again.
        with suppress(StoreError, duckdb.Error), self._connect(write=True) as connection:
            compact(connection, self.path)

    def remove_unreferenced(self) -> None:
        """Remove partial copies, and the files and logs of no run. Only while `sweeping`."""
        logs = self.log_path("any").parent
        for folder in (self.content.folder, logs):
            sweep_temporary(folder)
            for draft in folder.glob("tmp*/"):  # Wavescope 0.1.0 held no lock in these
                if time.time() - draft.stat().st_mtime > _DRAFT_S:
                    shutil.rmtree(draft)
        if not (files := [*self.content.folder.glob("[0-9a-f]" * 64), *logs.glob("*.log")]):
            return
        with self.read() as db:
            used = _hashes(db) | {run_id for (run_id,) in db.execute("SELECT id FROM runs")}
        # Older files belong to a database that was moved away, and may come back.
        created = self.folder / CREATED
        since = created.stat().st_mtime_ns if created.exists() else 0
        for file in files:
            if file.stem not in used and file.stat().st_mtime_ns >= since:
                file.unlink()

    def _connect(self, *, write: bool) -> AbstractContextManager[duckdb.DuckDBPyConnection]:
        return connect(self.path, self.folder, write=write, busy_timeout_s=self._busy_timeout_s)


def _hashes(db: Session) -> set[str]:
    return {sha256 for (sha256,) in db.execute("SELECT sha256 FROM run_files")}
