"""Temporary folders that a later command removes if their owner was killed.

The owner holds a lock in its folder. The system frees that however the owner dies, so a folder whose lock
can be taken is abandoned, and one that is in use is never touched.
"""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_NAME = re.compile(r"\.?wavescope-[0-9a-f]{16}")  # no folder that a user named
_SETUP_S = 60  # a folder with no `files` may be about to get its lock


class TemporaryFolder:
    """`path` is empty at first. It goes with `remove`, with this object, or with the process."""

    def __init__(self, parent: Path | None = None) -> None:
        _sweep_once()
        name = f"wavescope-{secrets.token_hex(8)}"
        root = parent.absolute() / f".{name}" if parent else Path(tempfile.gettempdir(), name)
        root.mkdir(mode=0o700)
        lock = os.open(root / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        self.remove = weakref.finalize(self, _release, root, lock, os.getpid())
        with suppress(OSError):  # a disk without locks, where no sweep can take one either
            fcntl.flock(lock, fcntl.LOCK_EX)
        if parent:
            with suppress(OSError):  # so that a sweep finds it
                Path(tempfile.gettempdir(), root.name).symlink_to(root)
        self.path = root / "files"
        self.path.mkdir()


@contextmanager
def temporary_folder(parent: Path | None = None) -> Iterator[Path]:
    """In the system's temporary folder; or hidden in `parent`, for a draft that is then moved into place."""
    folder = TemporaryFolder(parent)
    try:
        yield folder.path
    finally:
        folder.remove()


@cache
def process_folder() -> TemporaryFolder:
    """One for the life of the process."""
    return TemporaryFolder()


def sweep_temporary(parent: Path | None = None) -> None:
    """Remove this user's abandoned folders in `parent`; by default, wherever they were made."""
    with suppress(OSError):
        for entry in (parent or Path(tempfile.gettempdir())).glob("*wavescope-*"):
            with suppress(OSError):  # in use, or another sweep was first
                _sweep(entry)


@cache
def _sweep_once() -> None:
    sweep_temporary()


def _sweep(entry: Path) -> None:
    root = entry.readlink() if entry.is_symlink() else entry
    if not _NAME.fullmatch(entry.name) or entry.lstat().st_uid != os.getuid() or root.name != entry.name:
        return
    if not root.exists():
        entry.unlink()
    elif (root / "files").exists() or time.time() - root.stat().st_mtime > _SETUP_S:
        with (root / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _remove(root)


def _release(root: Path, lock: int, owner: int) -> None:
    os.close(lock)  # first, since NFS keeps an open file's folder
    if os.getpid() == owner:  # and not a fork of it
        _remove(root)


def _remove(root: Path) -> None:
    shutil.rmtree(root, ignore_errors=True)
    with suppress(OSError):
        Path(tempfile.gettempdir(), root.name).unlink()
