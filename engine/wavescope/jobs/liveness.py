"""A job's files: the lock that shows it is alive, its progress, and its scratch folder.

The system releases a lock however its holder dies, so there are no heartbeats to time out.
"""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

PROGRESS_EVERY_S = 0.1  # smooth to the eye, and too seldom to disturb a timing
_ESTIMATE_FROM_SHARE = 0.1
_BRIEF_JOB_S, _BRIEF_POLL_S = 1, 0.01  # a job that ends at once is not waited for much longer than it takes


@dataclass(frozen=True, slots=True)
class Progress:
    done: float = 0
    total: float = 0
    message: str = ""
    left_s: float | None = None

    @property
    def fraction(self) -> float:
        return min(max(self.done / self.total, 0.0), 1.0) if self.total else 0.0

    def describe(self) -> str:
        if self.left_s is None:
            return self.message
        minutes, seconds = divmod(round(self.left_s), 60)
        left = f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
        return f"{self.message} ({left} left)".lstrip()


def time_left_s(done: float, to_do: float, elapsed_s: float, pace_s: float | None = None) -> float | None:
    """From the time that `done` steps took, and perhaps a forecast of the time for each step.

    The first steps load and compile, so they say little about the rest. A forecast therefore gives way to
    the measured pace only as the work gets done, and without one there is no estimate at first.
    """
    if to_do <= 0 or done < 0:
        return None
    share = done / (done + to_do)
    if pace_s is not None:
        return float((1 - share) * (elapsed_s + to_do * pace_s))
    return float(elapsed_s * to_do / done) if share >= _ESTIMATE_FROM_SHARE else None


class JobFiles:
    def __init__(self, store_folder: Path, run_id: str) -> None:
        self._folder = store_folder / "jobs" / run_id
        self._lock = store_folder / "jobs" / f"{run_id}.lock"
        self.scratch = self._folder / "scratch"

    @classmethod
    def all_in(cls, store_folder: Path) -> list[Self]:
        return [cls(store_folder, run_id) for run_id in {path.stem for path in store_folder.glob("jobs/*")}]

    def lock(self) -> FileLock:
        self._lock.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._lock)

    def alive(self) -> bool:
        if not self._lock.exists():
            return False
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only folder, where no job can be running
            return False

    def watch(self, on_progress: Callable[[Progress], None] = lambda _: None) -> None:
        """Block while the job is alive. It polls small files and not the database, to leave timings alone."""
        started = time.monotonic()
        while self.alive():
            on_progress(self.progress())
            time.sleep(_BRIEF_POLL_S if time.monotonic() - started < _BRIEF_JOB_S else PROGRESS_EVERY_S)

    def begin(self, pid: int) -> None:
        self.clean()
        self.scratch.mkdir(parents=True)
        self._publish("pid", str(pid))

    def pid(self) -> int | None:
        """The job's process, while it holds the lock; afterwards the number may be anyone's."""
        with suppress(FileNotFoundError):
            pid = int((self._folder / "pid").read_text())
            return pid if self.alive() else None
        return None

    def report(self, progress: Progress) -> None:
        with suppress(OSError):  # a lost progress report is no reason to stop measuring
            self._publish("progress.json", json.dumps(asdict(progress)))

    def _publish(self, name: str, text: str) -> None:
        """Other processes read these files at any moment, so none may be seen half written."""
        draft = self._folder / f"{name}.new"
        draft.write_text(text)
        draft.replace(self._folder / name)

    def progress(self) -> Progress:
        try:
            return Progress(**json.loads((self._folder / "progress.json").read_text()))
        except FileNotFoundError:
            return Progress()

    def clean(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def remove_if_dead(self) -> None:
        """Only while the store is `sweeping`, so that no worker is about to take the lock."""
        with suppress(Timeout), FileLock(self._lock, timeout=0):
            self.clean()
            self._lock.unlink(missing_ok=True)
