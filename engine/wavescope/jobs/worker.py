"""The process of one job: `python -m wavescope.jobs.worker`. See `control._worker`."""

import gc
import importlib
import json
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from wavescope.errors import WavescopeError
from wavescope.jobs.liveness import JobFiles
from wavescope.processes import guard_own_group

# Measurements are worth more than a prompt error: wait for a notebook to let go of the database.
_BUSY_TIMEOUT_S = 3600
_LOCK_WAIT_S = 10  # others take the lock for an instant, to see whether the job is alive


def main(*modules: str) -> None:
    """With modules to load, it was forked ahead, and its caller is still loading DuckDB too."""
    gc.disable()  # imports make no garbage, and searching for it takes a fifth of their time
    guard_own_group()
    if modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on the caller's core
        _load("wavescope.jobs.execution", "numpy")
    if not (order := sys.stdin.readline()):
        return
    database, run_id, log_path = json.loads(order)
    files = JobFiles(Path(f"{database}.files"), run_id)
    with files.lock().acquire(timeout=_LOCK_WAIT_S):
        files.begin(os.getpid())
        with Path(log_path).open("ab") as log:
            os.write(sys.stdout.fileno(), b"ready\n")
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
        # Imported late, so that the caller is not kept waiting for DuckDB.
        from wavescope.jobs.execution import execute
        from wavescope.store.store import Store

        store = Store(database, busy_timeout_s=_BUSY_TIMEOUT_S)
        if modules:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(store.runs)  # starts DuckDB's engine, which needs no interpreter meanwhile
                _load(*modules)
        gc.freeze()
        gc.enable()
        sys.stdin.read()
        try:
            execute(store, run_id)
        except WavescopeError as error:
            print(f"Failed: {error}")
        except Exception:
            traceback.print_exc()
        finally:
            files.clean()


def _load(*modules: str) -> None:
    for module in modules:
        with suppress(Exception):  # the run will meet the same error, and record it
            importlib.import_module(module)


if __name__ == "__main__":
    main()
