"""What a task is given, and what it hands back."""

import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wavescope.jobs.liveness import PROGRESS_EVERY_S, JobFiles, Progress, time_left_s
from wavescope.store.runs import Code, Run
from wavescope.store.session import Rows, Session
from wavescope.store.store import RunError, Store

_LOG_EVERY_S = 5  # keeps an hour's log under a thousand lines


@dataclass(frozen=True, slots=True)
class Outcome:
    """`headline` is the main result in a few words; `summary` is what `--json` prints beside `run`.

    `tables` replace the run's rows in the transaction that ends it, which saves a turn at the database.
    """

    headline: str
    summary: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Rows] = field(default_factory=dict)


class Job:
    """A task's view of its run. The process can be killed at any moment, and each call is all or nothing."""

    def __init__(self, store: Store, run: Run) -> None:
        self.store = store
        self.run = run
        self.params = run.params
        self.seed = run.seed
        self._files = JobFiles(store.folder, run.id)
        self.scratch = self._files.scratch
        self._last = Progress()
        self._stage = (0.0, time.monotonic())
        self._reported_at = self._logged_at = 0.0

    def inputs(self) -> dict[str, Path]:
        """Every input under its own name, in the order given, in one folder. Read them only."""
        found = {}
        with self.store.reading() as store:
            names = [file.name for file in store.files(self.run.id) if file.role == "input"]
            kept = {name: store.file(self.run.id, name) for name in names}
        for name, content in kept.items():
            found[name] = path = self.scratch / "inputs" / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                _link(content, path)
        return found

    def input(self, name: str) -> Path:
        inputs = self.inputs()
        if name not in inputs:
            raise RunError(f"Run {self.run.id} was not given the file {name!r}.")
        return inputs[name]

    def permit(self, code: Code) -> None:
        """Call before executing a user's code. A bundle can bring parameters, but never permission."""
        if self.run.executes != code:
            raise RunError(f"This run has no permission to execute {code} code. Start it by its command.")

    def progress(self, done: float, total: float, message: str = "", expected_s: float | None = None) -> None:
        """Cheap enough for an inner loop. Time left is estimated anew whenever `done` goes back.

        `expected_s` is a forecast of the time for all of `total`.
        """
        now = time.monotonic()
        if done < self._last.done or not self._last.total:
            self._stage = (done, now)
        first_done, since = self._stage
        pace_s = expected_s / total if expected_s and total else None
        left_s = time_left_s(done - first_done, total - done, now - since, pace_s)
        news = message != self._last.message
        self._last = Progress(float(done), float(total), message, left_s)
        if news or now - self._reported_at > PROGRESS_EVERY_S:
            self._files.report(self._last)
            self._reported_at = now
        if news and now - self._logged_at > _LOG_EVERY_S:
            print(f"{time.strftime('%H:%M:%S')} {self._last.fraction:4.0%} {message}")
            self._logged_at = now

    def append(self, **tables: Rows) -> None:
        """Add a batch to each named table, in one transaction."""
        with self._write() as db:
            for table, rows in tables.items():
                db.append(self.run.id, table, rows)

    def replace(self, **tables: Rows) -> None:
        """Like `append`, after dropping the run's earlier rows of those tables."""
        with self._write() as db:
            replace_rows(db, self.run.id, tables)

    def describe(self, **facts: object) -> None:
        """Record facts such as `device` or `threads` in the run's environment."""
        with self._write() as db:
            db.describe(self.run.id, facts)

    def attach(self, name: str, path: Path) -> None:
        """Keep an output file with the run."""
        with self.store.arriving():
            file = self.store.keep("output", name, path)
            with self._write() as db:
                self.store.record(db, self.run.id, file)

    @contextmanager
    def _write(self) -> Iterator[Session]:
        with self.store.write() as db:
            # A run in the user's own process is not killed by a cancel; it stops here.
            if not db.runs("id = ? AND status = 'running'", self.run.id):
                raise RunError(f"Run {self.run.id} was cancelled.")
            yield db


def replace_rows(db: Session, run_id: str, tables: Mapping[str, Rows]) -> None:
    # A profile has dozens of tables, and they hold nothing of this run unless it is resumed.
    tests = [f"(SELECT '{table}' FROM {table} WHERE run_id = $1 LIMIT 1)" for table in tables]
    for (table,) in db.execute(" UNION ALL ".join(tests), run_id) if tests else ():
        db.clear(run_id, table)
    for table, rows in tables.items():
        db.append(run_id, table, rows)


def _link(kept: Path, path: Path) -> None:
    try:
        path.hardlink_to(kept)  # traces run to gigabytes
    except OSError:
        shutil.copyfile(kept, path)
