"""Start programs that cannot outlive their caller, however it dies, and stop them with all that they started.

Each runs in a process group with a watchdog: a shell that waits on a pipe which only the caller holds. The
system closes that pipe when the caller dies, and the watchdog then kills the group. Linux's parent-death
signal would not reach grandchildren, such as the compilers under `make`.
"""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, CompletedProcess, Popen

from wavescope.files.temporary import temporary_folder

Command = Sequence[str | Path]
_WATCHDOG = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r line; kill -s KILL 0", "wavescope-watchdog")
_watchdogs: set[Popen[bytes]] = set()


def _watch(group: int) -> Popen[bytes]:
    watchdog = Popen(_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, cwd="/", process_group=group)
    _watchdogs.add(watchdog)
    return watchdog


def _leave_watchdogs_to_the_parent() -> None:
    """A fork that kept their pipes open would keep the dead caller's programs alive."""
    while _watchdogs:
        if pipe := _watchdogs.pop().stdin:
            pipe.close()


os.register_at_fork(after_in_child=_leave_watchdogs_to_the_parent)


def guard_own_group() -> None:
    """For the leader of a process group: whatever a library starts in it ends when this process does."""
    if os.getpgrp() == os.getpid():
        _watch(os.getpid())


@contextmanager
def process_group() -> Iterator[int]:
    """A new process group, which is killed when the block ends or this process dies."""
    with _watch(0) as watchdog:
        try:
            yield watchdog.pid
        finally:
            _kill_group(watchdog.pid)
            _watchdogs.discard(watchdog)


@contextmanager
def child(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    show_errors: bool = False,
) -> Iterator[Popen[str]]:
    """A running program with its output piped. `show_errors` lets its stderr through to the caller's."""
    # Compilers leave files in TMPDIR when they are killed.
    with temporary_folder() as folder, process_group() as group:
        process = Popen(
            command,
            cwd=cwd,
            env={**(os.environ if env is None else env), "TMPDIR": str(folder)},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=None if show_errors else PIPE,
            text=True,
            errors="replace",
            process_group=group,
        )
        with process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    kill_tree(process.pid)


def run_child(
    command: Command,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout_s: float | None = None,
    show_errors: bool = False,
) -> CompletedProcess[str]:
    """Run a `child` to its end, or raise `subprocess.TimeoutExpired`."""
    with child(command, cwd=cwd, env=env, show_errors=show_errors) as process:
        output = process.communicate(timeout=timeout_s)
    return CompletedProcess(command, process.returncode, *output)


def kill_tree(pid: int) -> None:
    """Kill a process and its descendants, even those that have left its group."""
    import psutil  # not needed by `--help`, which imports this module

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                # A group holds what was started since the tree was listed, too.
                if process.is_running() and os.getpgid(process.pid) == process.pid:
                    _kill_group(process.pid)
                process.kill()


def _kill_group(group: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(group, signal.SIGKILL)
