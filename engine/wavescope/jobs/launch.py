"""Start a worker's process. This imports nothing heavy, so a command can do it before its own imports."""

import os
import pkgutil
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NoReturn

_WORKER = "wavescope.jobs.worker"


@dataclass(frozen=True, slots=True)
class Worker:
    """Its standard input and output. It ends if `orders` is closed with no run given."""

    orders: IO[bytes]
    replies: IO[bytes]


def launch() -> Worker:
    command = [sys.executable, "-P", "-u", "-m", _WORKER]
    pipe = subprocess.PIPE
    process = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, start_new_session=True
    )
    threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie in the dashboard
    assert process.stdin and process.stdout
    return Worker(process.stdin, process.stdout)


@contextmanager
def forked(*modules: str) -> Iterator[Worker]:
    """A worker that loads these modules while the caller loads its own. It need not start Python again.

    Only for a command that has just started: a fork must copy no thread, and no open database.
    """
    (its_input, orders), (replies, its_output) = os.pipe(), os.pipe()
    if not os.fork():
        _become_worker(its_input, its_output, modules)
    os.close(its_input)
    os.close(its_output)
    with os.fdopen(orders, "wb") as writer, os.fdopen(replies, "rb") as reader:
        yield Worker(writer, reader)


def _become_worker(its_input: int, its_output: int, modules: tuple[str, ...]) -> NoReturn:
    try:
        os.setsid()
        for standard, pipe in enumerate((its_input, its_output, its_output)):
            os.dup2(pipe, standard)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        sys.stdin = os.fdopen(0, closefd=False)
        sys.stdout = sys.stderr = os.fdopen(1, "w", 1, errors="backslashreplace", closefd=False)
        pkgutil.resolve_name(f"{_WORKER}:main")(*modules)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # the rest of the command is the parent's to run
